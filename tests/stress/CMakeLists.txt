# What scripts/stress.sh runs beside the quick suite's own tests. No default build includes it.
add_executable(treadle_stress EXCLUDE_FROM_ALL
  ../cpp/conv_case.cpp
  ../cpp/graph_case.cpp
  ../cpp/linear_case.cpp
  ../cpp/onnx_writer.cpp
  ../cpp/rnn_case.cpp
  allocation_test.cpp
  bands_test.cpp
  crowd_test.cpp
  jobs.cpp
  large_test.cpp
  operator_jobs.cpp
  soak_test.cpp)
treadle_compile_options(treadle_stress)
target_compile_options(treadle_stress PRIVATE -O0)
target_link_libraries(treadle_stress PRIVATE test_support)
target_link_options(treadle_stress PRIVATE LINKER:--wrap=mmap,--wrap=munmap)
if(TREADLE_UNITY)
  set_target_properties(treadle_stress PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()

add_executable(treadle_fuzz EXCLUDE_FROM_ALL
  ../cpp/support/guarded_buffer.cpp
  capi_fuzz.cpp
  fuzz_input.cpp
  fuzz_layers.cpp
  fuzz_operators.cpp)
treadle_compile_options(treadle_fuzz)
target_compile_options(treadle_fuzz PRIVATE -O0)
target_include_directories(treadle_fuzz PRIVATE ../cpp)
target_link_libraries(treadle_fuzz PRIVATE treadle_static)
target_link_options(treadle_fuzz PRIVATE -fsanitize=fuzzer)
if(TREADLE_FUZZ)
  # Just counters, and none in the kernels, so that the same objects serve the random problems.
  foreach(target treadle_objects treadle_fuzz)
    target_compile_options(${target} PRIVATE -fsanitize-coverage=inline-8bit-counters,pc-table)
  endforeach()
  # With these checks, clang takes many minutes over a table. `make test-sanitizers` has them.
  foreach(isa IN LISTS TREADLE_ISAS)
    target_compile_options(treadle_isa_${isa} PRIVATE
      -fno-sanitize=undefined -fno-sanitize-address-use-after-scope)
  endforeach()
endif()
