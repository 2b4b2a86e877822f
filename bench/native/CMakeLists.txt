# Two libraries that the Python harness loads with ctypes. oneDNN has its own, so it may be missing.
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_custom_target(bench_native)

function(add_bench_library target)
  add_library(${target} MODULE ${ARGN})
  treadle_compile_options(${target})
  add_dependencies(bench_native ${target})
endfunction()

add_bench_library(bench_treadle job.cpp limits.cpp treadle_conv.cpp treadle_linear.cpp
  treadle_matmul.cpp treadle_operators.cpp treadle_rnn.cpp)
target_link_libraries(bench_treadle PRIVATE treadle_static OpenMP::OpenMP_CXX)
# The Python package, in the same process, holds another copy of Treadle.
target_link_options(bench_treadle PRIVATE LINKER:--exclude-libs,ALL)
set_source_files_properties(limits.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)

find_package(dnnl 3.13 CONFIG QUIET)
if(dnnl_FOUND)
  add_bench_library(bench_onednn onednn.cpp onednn_conv.cpp onednn_linear.cpp onednn_matmul.cpp
    onednn_operators.cpp onednn_rnn.cpp)
  target_include_directories(bench_onednn PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(bench_onednn PRIVATE DNNL::dnnl)
endif()
