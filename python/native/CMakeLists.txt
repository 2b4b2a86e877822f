find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE
  COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NOMINSIZE LTO NB_SUPPRESS_WARNINGS NB_DOMAIN treadle
  array.cpp call.cpp census.cpp conv.cpp frozen.cpp graph.cpp growing.cpp integers.cpp linear.cpp
  matmul.cpp model.cpp module.cpp open_calls.cpp program.cpp rnn.cpp rnn_weights.cpp structure.cpp
  checklist.cpp torch_storage.cpp
  elementwise.cpp embedding.cpp pool.cpp
  attention.cpp norm.cpp)
treadle_compile_options(_native)
set_target_properties(_native PROPERTIES UNITY_BUILD ${TREADLE_UNITY} UNITY_BUILD_BATCH_SIZE 5)
target_link_libraries(_native PRIVATE treadle_static ${CMAKE_DL_LIBS})
# The extension's copy of the library must not bind to another one in the same process.
target_link_options(_native PRIVATE "LINKER:--exclude-libs,ALL")

install(TARGETS _native LIBRARY DESTINATION treadle COMPONENT python EXCLUDE_FROM_ALL)
