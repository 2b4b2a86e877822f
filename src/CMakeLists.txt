set(include_directories ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
set(objects $<TARGET_OBJECTS:treadle_objects> $<TARGET_OBJECTS:treadle_executor>)

include(${PROJECT_SOURCE_DIR}/cmake/kernels.cmake)
set(TREADLE_ISAS ${TREADLE_ISAS} PARENT_SCOPE)

# Usage: add_sources(TARGET GROUP SOURCE...). Most of these files compile faster than the standard
# headers that they include, so those of a group are compiled as one.
function(add_sources target group)
  target_sources(${target} PRIVATE ${ARGN})
  set_source_files_properties(${ARGN} PROPERTIES UNITY_GROUP ${group})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${TREADLE_UNITY} UNITY_BUILD_MODE GROUP)
endfunction()

add_library(treadle_objects OBJECT ${CMAKE_CURRENT_BINARY_DIR}/isa_entries.cpp)
# The one file that knows of OpenMP.
add_library(treadle_executor OBJECT runtime/executor.cpp)

foreach(target treadle_objects treadle_executor)
  treadle_compile_options(${target})
  target_include_directories(${target} PRIVATE ${include_directories})
  # These copy code to speed up loops, and the loops that count are in the kernels.
  target_compile_options(${target} PRIVATE
    "$<$<CXX_COMPILER_ID:GNU>:-fno-ipa-cp-clone;-fno-unswitch-loops;-fno-peel-loops>")
endforeach()

add_sources(treadle_objects runtime
  base/checks.cpp
  base/fail.cpp
  base/tensor.cpp
  kernels/contraction_list.cpp
  kernels/isa_list.cpp
  platform/cpu_features.cpp
  platform/cpu_quota.cpp
  platform/file.cpp
  platform/pages.cpp
  platform/process.cpp
  runtime/cache.cpp
  runtime/cpu.cpp
  runtime/team.cpp
  runtime/thread_pool.cpp
  runtime/trace.cpp
  runtime/version.cpp)
if(TREADLE_SIMDE) # For tests only: AMX's tiles are a model too.
  set(stand_ins ${PROJECT_SOURCE_DIR}/tests/cpp/simde)
  add_sources(treadle_objects tile_model ${stand_ins}/tile_model.cpp ${stand_ins}/tile_permission.cpp)
else()
  add_sources(treadle_objects runtime platform/tile_permission.cpp)
endif()
add_sources(treadle_objects products
  ops/epilogue.cpp
  ops/linear/backward.cpp
  ops/linear/block_format.cpp
  ops/linear/forward.cpp
  ops/linear/linear.cpp
  ops/matmul/matmul.cpp
  ops/packed_memory.cpp
  ops/preactivation_gradient.cpp
  ops/product/a_stage.cpp
  ops/product/b_access.cpp
  ops/product/packed_layer.cpp
  ops/product/packed_matrix.cpp
  ops/product/plan.cpp
  ops/product/run.cpp
  ops/product/sharing.cpp)
add_sources(treadle_objects integers
  ops/conv/integer.cpp
  ops/conv/integer_weights.cpp
  ops/conv/quantized_images.cpp
  ops/integer/arguments.cpp
  ops/integer/columns.cpp
  ops/integer/conversion.cpp
  ops/integer/integer_plan.cpp
  ops/integer/integer_run.cpp
  ops/integer/rounded_rows.cpp)
add_sources(treadle_objects conv
  ops/conv/backward.cpp
  ops/conv/bias_gradient.cpp
  ops/conv/conv.cpp
  ops/conv/correlator.cpp
  ops/conv/depthwise.cpp
  ops/conv/direct.cpp
  ops/conv/few_outputs.cpp
  ops/conv/forward.cpp
  ops/conv/geometry.cpp
  ops/conv/image.cpp
  ops/conv/magnitude_map.cpp
  ops/conv/patch.cpp
  ops/conv/regions.cpp
  ops/conv/tile_grid.cpp
  ops/conv/weight_gradient.cpp
  ops/conv/winograd.cpp
  ops/conv/winograd_fallback.cpp
  ops/conv/winograd_guard.cpp
  ops/conv/winograd_tiles.cpp)
add_sources(treadle_objects attention
  ops/attention/attention.cpp
  ops/attention/backward.cpp
  ops/attention/backward_plan.cpp
  ops/attention/blocks.cpp
  ops/attention/dots.cpp
  ops/attention/pass.cpp
  ops/attention/plan.cpp
  ops/attention/rotary.cpp)
add_sources(treadle_objects rnn
  ops/rnn/backward.cpp
  ops/rnn/backward_layers.cpp
  ops/rnn/forward.cpp
  ops/rnn/forward_layers.cpp
  ops/rnn/hidden_product.cpp
  ops/rnn/model.cpp
  ops/rnn/rnn.cpp
  ops/rnn/schedule.cpp
  ops/rnn/step_product.cpp
  ops/rnn/workspace.cpp)
add_sources(treadle_objects capi
  capi/arguments.cpp
  capi/attention.cpp
  capi/conv.cpp
  capi/elementwise.cpp
  capi/embedding.cpp
  capi/linear.cpp
  capi/matmul.cpp
  capi/model.cpp
  capi/norm.cpp
  capi/pool.cpp
  capi/rnn.cpp
  capi/runtime.cpp
  capi/softmax.cpp
  capi/status.cpp)

add_sources(treadle_objects graph
  graph/arena.cpp
  graph/gated_call.cpp
  graph/graph.cpp
  graph/integer_calls.cpp
  graph/layer_calls.cpp
  graph/plan.cpp
  graph/plan_update.cpp
  graph/program.cpp
  graph/reads.cpp
  graph/recipe.cpp
  graph/rounding_calls.cpp
  graph/run.cpp
  graph/sizes.cpp
  graph/step.cpp
  graph/strides.cpp
  runtime/kept_memory.cpp)
add_sources(treadle_objects definitions graph/definition.cpp)
add_sources(treadle_objects builder
  graph/builder.cpp
  graph/constant.cpp
  graph/expressions.cpp
  graph/folding.cpp
  graph/symbolic.cpp)
add_sources(treadle_objects passes
  graph/passes/attention.cpp
  graph/passes/chains.cpp
  graph/passes/decoders.cpp
  graph/passes/integers.cpp
  graph/passes/neighbours.cpp
  graph/passes/padding.cpp
  graph/passes/passes.cpp
  graph/passes/patterns.cpp
  graph/passes/rewriter.cpp
  graph/passes/rounding.cpp
  graph/passes/tidy.cpp
  graph/passes/training.cpp
  graph/passes/weights.cpp)
add_sources(treadle_objects operators
  ops/conv/bands.cpp
  ops/rearrange/concat.cpp
  ops/rearrange/copy.cpp
  ops/rearrange/pad.cpp
  ops/rearrange/resize.cpp)
add_sources(treadle_objects elementwise
  ops/elementwise/chain.cpp
  ops/elementwise/elementwise.cpp
  ops/elementwise/interpreter.cpp
  ops/elementwise/loops.cpp
  ops/embedding/backward.cpp
  ops/embedding/embedding.cpp
  ops/embedding/forward.cpp
  ops/embedding/lookups.cpp)
add_sources(treadle_objects pool
  ops/pool/backward.cpp
  ops/pool/forward.cpp
  ops/pool/geometry.cpp
  ops/pool/pool.cpp)
add_sources(treadle_objects norms
  ops/norm/arguments.cpp
  ops/norm/axes.cpp
  ops/norm/channel_norm.cpp
  ops/norm/channel_norm_gradient.cpp
  ops/norm/channels.cpp
  ops/norm/lines.cpp
  ops/norm/norm.cpp
  ops/norm/reduction.cpp
  ops/norm/row_norm.cpp
  ops/norm/rows.cpp
  ops/norm/softmax.cpp
  ops/norm/tensor_block.cpp)
add_sources(treadle_objects scalars
  ops/scalar/along_rows.cpp
  ops/scalar/elements.cpp
  ops/scalar/fill.cpp
  ops/scalar/indexing.cpp
  ops/scalar/scalar.cpp)

add_sources(treadle_objects importer
  model/caches.cpp
  model/model.cpp
  model/pasts.cpp
  model/segments.cpp
  model/session.cpp
  onnx/call.cpp
  onnx/log_softmax.cpp
  onnx/operators.cpp
  onnx/order.cpp
  onnx/proto.cpp
  onnx/script.cpp
  onnx/translation.cpp
  onnx/weights.cpp
  onnx/wire.cpp)
add_sources(treadle_objects translations
  onnx/operators/convolution.cpp
  onnx/operators/elementwise.cpp
  onnx/operators/indexing.cpp
  onnx/operators/norms.cpp
  onnx/operators/pooling.cpp
  onnx/operators/products.cpp
  onnx/operators/recurrent.cpp
  onnx/operators/reductions.cpp
  onnx/operators/resizing.cpp
  onnx/operators/shapes.cpp
  onnx/operators/signals.cpp
  onnx/operators/windows.cpp)
add_sources(treadle_objects compound_translations
  onnx/operators/attention.cpp
  onnx/operators/blocks.cpp
  onnx/operators/decoding.cpp
  onnx/operators/einsum.cpp
  onnx/operators/fused.cpp
  onnx/operators/fused_attention.cpp
  onnx/operators/fused_integers.cpp
  onnx/operators/integer_layers.cpp
  onnx/operators/quantization.cpp)

# These run once for a model, so they are built to be small and quick to compile.
foreach(group builder importer translations compound_translations)
  set_property(SOURCE ${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/treadle_objects.dir/Unity/unity_${group}_cxx.cxx
    PROPERTY COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O1>)
endforeach()

find_package(Threads REQUIRED)
set(runtimes Threads::Threads)
if(TREADLE_OPENMP)
  find_package(OpenMP REQUIRED COMPONENTS CXX)
  list(APPEND runtimes OpenMP::OpenMP_CXX)
endif()
target_link_libraries(treadle_executor PRIVATE ${runtimes})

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

# The same objects with the private headers, for the tests and for Python.
add_library(treadle_static STATIC EXCLUDE_FROM_ALL ${objects})
treadle_compile_options(treadle_static)
target_include_directories(treadle_static PUBLIC ${include_directories})
target_link_libraries(treadle_static PRIVATE ${runtimes})
