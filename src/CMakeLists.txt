# Only the kernels are compiled with ISA flags: one object library for each table.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(TREADLE_ISAS portable avx2 avx512 avx512_bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  set(TREADLE_ISAS portable neon neon_bf16)
else()
  set(TREADLE_ISAS portable)
endif()
set(TREADLE_ISAS ${TREADLE_ISAS} PARENT_SCOPE)

set(flags_avx2 -mavx2 -mfma)
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
set(flags_avx512_bf16 ${flags_avx512} -mavx512bf16)
set(flags_neon_bf16 -march=armv8.2-a+bf16)

if(TREADLE_SIMDE) # For tests only: the AVX-512 kernels on a CPU that has just AVX2.
  set(flags_avx512 ${flags_avx2} -Og -Wno-psabi -isystem${PROJECT_SOURCE_DIR}/tests/cpp/simde)
  set(flags_avx512_bf16 ${flags_avx512})
  set_source_files_properties(runtime/cpu.cpp PROPERTIES COMPILE_DEFINITIONS TREADLE_SIMDE)
endif()

set(include_directories ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
set(objects $<TARGET_OBJECTS:treadle_objects> $<TARGET_OBJECTS:treadle_executor>)

foreach(isa IN LISTS TREADLE_ISAS)
  add_library(treadle_isa_${isa} OBJECT kernels/isa/${isa}.cpp)
  treadle_compile_options(treadle_isa_${isa})
  target_include_directories(treadle_isa_${isa} PRIVATE ${include_directories})
  # g++'s scheduling before register allocation hoists loads until the tile's sums spill.
  target_compile_options(treadle_isa_${isa} PRIVATE
    ${flags_${isa}} -fno-exceptions -fno-math-errno $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
  # A sanitizer's build skips the tables that it does not run, each of which would take minutes.
  if(isa IN_LIST TREADLE_UNSANITIZED_ISAS)
    target_compile_options(treadle_isa_${isa} PRIVATE -O0 -g0 -fno-sanitize=all)
  endif()
  list(APPEND objects $<TARGET_OBJECTS:treadle_isa_${isa}>)
endforeach()

add_library(treadle_objects OBJECT
  base/checks.cpp
  base/fail.cpp
  base/memory.cpp
  base/tensor.cpp
  capi/arguments.cpp
  capi/conv.cpp
  capi/linear.cpp
  capi/matmul.cpp
  capi/rnn.cpp
  capi/runtime.cpp
  capi/status.cpp
  ops/conv/backward.cpp
  ops/conv/bias_gradient.cpp
  ops/conv/conv.cpp
  ops/conv/correlator.cpp
  ops/conv/depthwise.cpp
  ops/conv/direct.cpp
  ops/conv/forward.cpp
  ops/conv/geometry.cpp
  ops/conv/image.cpp
  ops/conv/last_layer.cpp
  ops/conv/magnitude_map.cpp
  ops/conv/patch.cpp
  ops/conv/regions.cpp
  ops/conv/tile_grid.cpp
  ops/conv/weight_gradient.cpp
  ops/conv/winograd.cpp
  ops/conv/winograd_fallback.cpp
  ops/conv/winograd_guard.cpp
  ops/conv/winograd_tiles.cpp
  ops/linear/backward.cpp
  ops/linear/forward.cpp
  ops/linear/linear.cpp
  ops/matmul/matmul.cpp
  ops/packed_memory.cpp
  ops/preactivation_gradient.cpp
  ops/product/factors.cpp
  ops/product/packed_layer.cpp
  ops/product/plan.cpp
  ops/product/run.cpp
  ops/rnn/backward.cpp
  ops/rnn/backward_layers.cpp
  ops/rnn/forward.cpp
  ops/rnn/forward_layers.cpp
  ops/rnn/hidden_product.cpp
  ops/rnn/model.cpp
  ops/rnn/rnn.cpp
  ops/rnn/schedule.cpp
  ops/rnn/step_product.cpp
  ops/rnn/workspace.cpp
  runtime/cache.cpp
  runtime/cpu.cpp
  runtime/team.cpp
  runtime/thread_pool.cpp
  runtime/trace.cpp
  runtime/version.cpp)

# The one file that knows of OpenMP.
add_library(treadle_executor OBJECT runtime/executor.cpp)

# The graph compiler, and what only it uses. It is private, so the installed library goes without.
add_library(treadle_graph OBJECT EXCLUDE_FROM_ALL
  graph/arena.cpp
  graph/describe.cpp
  graph/graph.cpp
  graph/layer_calls.cpp
  graph/operations.cpp
  graph/passes/chains.cpp
  graph/passes/neighbours.cpp
  graph/passes/patterns.cpp
  graph/passes/rewriter.cpp
  graph/passes/tidy.cpp
  graph/passes/weights.cpp
  graph/plan.cpp
  graph/program.cpp
  graph/recipe.cpp
  graph/sizes.cpp
  graph/step.cpp
  graph/strides.cpp
  ops/attention/plan.cpp
  ops/attention/run.cpp
  ops/conv/bands.cpp
  ops/elementwise/chain.cpp
  ops/elementwise/interpreter.cpp
  ops/elementwise/loops.cpp
  ops/norm/axes.cpp
  ops/norm/group_norm.cpp
  ops/norm/lines.cpp
  ops/norm/norm.cpp
  ops/norm/reduction.cpp
  ops/norm/rows.cpp
  ops/norm/softmax.cpp
  ops/pool/plan.cpp
  ops/pool/pool.cpp
  ops/rearrange/concat.cpp
  ops/rearrange/copy.cpp
  ops/rearrange/embedding.cpp
  ops/rearrange/pad.cpp
  ops/rearrange/resize.cpp
  runtime/kept_memory.cpp)

foreach(target treadle_objects treadle_executor treadle_graph)
  treadle_compile_options(${target})
  target_include_directories(${target} PRIVATE ${include_directories})
endforeach()

find_package(Threads REQUIRED)
set(runtimes Threads::Threads)
if(TREADLE_OPENMP)
  find_package(OpenMP REQUIRED COMPONENTS CXX)
  list(APPEND runtimes OpenMP::OpenMP_CXX)
endif()
target_link_libraries(treadle_executor PRIVATE ${runtimes})
target_link_libraries(treadle_graph PRIVATE ${runtimes})

add_library(treadle ${objects})
add_library(treadle::treadle ALIAS treadle)
treadle_compile_options(treadle)
target_include_directories(treadle PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(treadle PRIVATE "$<BUILD_INTERFACE:${runtimes}>")
# Hidden visibility does not cover instances of the standard library's templates.
target_link_options(treadle PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(treadle PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

if(TREADLE_INSTALL)
  include(${PROJECT_SOURCE_DIR}/cmake/install.cmake)
endif()

# The same objects with the graph compiler and the private headers, for the tests and for Python.
add_library(treadle_static STATIC EXCLUDE_FROM_ALL ${objects} $<TARGET_OBJECTS:treadle_graph>)
treadle_compile_options(treadle_static)
target_include_directories(treadle_static PUBLIC ${include_directories})
target_link_libraries(treadle_static PRIVATE ${runtimes})
