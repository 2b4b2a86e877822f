# From source, since a cross build cannot use the host's library.
set(TREADLE_GOOGLETEST /usr/src/googletest/googletest CACHE PATH "GoogleTest's sources")
find_package(Threads REQUIRED)
add_library(googletest STATIC ${TREADLE_GOOGLETEST}/src/gtest-all.cc)
target_compile_features(googletest PUBLIC cxx_std_20)
target_compile_options(googletest PRIVATE -O0)
target_include_directories(googletest SYSTEM
  PUBLIC ${TREADLE_GOOGLETEST}/include PRIVATE ${TREADLE_GOOGLETEST})
target_link_libraries(googletest PUBLIC Threads::Threads)

# The tests spend their time in these loops, so these alone are optimised.
add_library(test_support OBJECT
  support/allocations.cpp
  support/attention_reference.cpp
  support/compare.cpp
  support/conv_reference.cpp
  support/executors.cpp
  support/guarded_buffer.cpp
  support/main.cpp
  support/quantize_reference.cpp
  support/random.cpp
  support/reference.cpp
  support/rnn_reference.cpp
  support/suite.cpp
  support/tensor.cpp)
treadle_compile_options(test_support)
target_compile_definitions(test_support PRIVATE $<$<BOOL:${TREADLE_SIMDE}>:TREADLE_SIMDE>)
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC googletest treadle_static)

add_executable(treadle_tests
  amx_test.cpp
  attention_case.cpp
  attention_test.cpp
  attention_training_test.cpp
  builder_test.cpp
  capi_attention_test.cpp
  capi_errors_test.cpp
  capi_integers_test.cpp
  capi_model_test.cpp
  capi_norm_test.cpp
  capi_pool_test.cpp
  capi_test.cpp
  chain_test.cpp
  contraction_test.cpp
  conv_case.cpp
  conv_errors_test.cpp
  conv_promises_test.cpp
  conv_test.cpp
  conv_winograd_test.cpp
  cpu_quota_test.cpp
  decoding_test.cpp
  elementwise_test.cpp
  embedding_test.cpp
  errors_test.cpp
  graph_case.cpp
  graph_passes_test.cpp
  graph_test.cpp
  integer_test.cpp
  kept_memory_test.cpp
  kernels_test.cpp
  linear_case.cpp
  linear_test.cpp
  matmul_case.cpp
  matmul_test.cpp
  memory_test.cpp
  model_fuzz_test.cpp
  model_test.cpp
  norm_case.cpp
  norm_test.cpp
  onnx_writer.cpp
  pool_test.cpp
  quantize_four_bits_test.cpp
  quantize_test.cpp
  rearrange_test.cpp
  reduction_test.cpp
  rnn_case.cpp
  rnn_errors_test.cpp
  rnn_promises_test.cpp
  rnn_test.cpp
  runtime_test.cpp
  softmax_test.cpp
  threads_test.cpp
  tile_model_test.cpp
  tiles_test.cpp)
treadle_compile_options(treadle_tests)
target_compile_options(treadle_tests PRIVATE -O0)
target_link_libraries(treadle_tests PRIVATE test_support)
target_link_options(treadle_tests PRIVATE LINKER:--wrap=mmap) # To bound the memory of fuzzed models.
if(TREADLE_SIMDE) # The library then holds the model of AMX.
  target_compile_definitions(treadle_tests PRIVATE TREADLE_SIMDE)
else()
  target_sources(test_support PRIVATE simde/tile_model.cpp)
endif()

# GoogleTest's header takes longer to compile than most files here.
if(TREADLE_UNITY)
  set_target_properties(test_support treadle_tests PROPERTIES
    UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 10)
  set_source_files_properties(capi_errors_test.cpp capi_integers_test.cpp capi_model_test.cpp
    capi_test.cpp cpu_quota_test.cpp model_fuzz_test.cpp model_test.cpp onnx_writer.cpp
    capi_attention_test.cpp capi_norm_test.cpp capi_pool_test.cpp
    support/allocations.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()

add_executable(treadle_probe probe.cpp)
treadle_compile_options(treadle_probe)
target_link_libraries(treadle_probe PRIVATE treadle)

set(scripts ${CMAKE_CURRENT_SOURCE_DIR}/scripts)
add_custom_target(treadle_kernel_objects)

foreach(isa IN LISTS TREADLE_ISAS)
  set(filter) # One here would override a preset's GTEST_FILTER.
  if(isa MATCHES "_(vnni|dot|i8mm)$") # These add nothing but an int8 kernel.
    set(filter "--gtest_filter=*Integers.*:*Quantize.*:Contraction.*")
  endif()
  add_test(NAME suite.${isa} COMMAND treadle_tests --gtest_brief=1 ${filter})
  set_tests_properties(suite.${isa} PROPERTIES
    LABELS suite
    ENVIRONMENT "TREADLE_MAX_ISA=${isa};TREADLE_TEST_ISA=${isa}"
    SKIP_RETURN_CODE 77)

  add_dependencies(treadle_kernel_objects treadle_isa_${isa})
  add_test(NAME symbols.${isa}
    COMMAND ${scripts}/kernel_symbols.sh ${CMAKE_NM} ${isa} $<TARGET_OBJECTS:treadle_isa_${isa}>
    COMMAND_EXPAND_LISTS)
  set_tests_properties(symbols.${isa} PROPERTIES LABELS binary)
endforeach()

add_test(NAME first_fork COMMAND treadle_tests --gtest_filter=Memory.TheFirstFork*)

list(JOIN TREADLE_ISAS " " isas)
add_test(NAME environment
  COMMAND ${scripts}/environment.sh ${isas} ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:treadle_probe>)

if(amx IN_LIST TREADLE_ISAS)
  add_test(NAME tile_permission
    COMMAND ${scripts}/tile_permission.sh ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:treadle_probe>)
endif()

if(BUILD_SHARED_LIBS)
  add_test(NAME shared_library
    COMMAND ${scripts}/shared_library.sh ${CMAKE_NM} ${CMAKE_READELF} $<TARGET_FILE:treadle>)
  set_tests_properties(shared_library PROPERTIES LABELS binary)
endif()
