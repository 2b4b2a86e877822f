# A host that vendors Treadle, has no build type, and brings its own threads.
cmake_minimum_required(VERSION 3.25)
project(host VERSION 1.0 LANGUAGES CXX)

function(read_settings result)
  set(${result} "")
  foreach(name BUILD_SHARED_LIBS CMAKE_BUILD_TYPE CMAKE_CXX_FLAGS CMAKE_INSTALL_LIBDIR)
    string(APPEND ${result} " ${name}=${${name}}")
  endforeach()
  return(PROPAGATE ${result})
endfunction()

read_settings(before)
set(TREADLE_OPENMP OFF)
add_subdirectory(../../.. treadle)
read_settings(after)
if(NOT after STREQUAL before)
  message(FATAL_ERROR "Treadle changed${before} to${after}")
endif()

add_executable(host_pool ../../../examples/host_pool.cpp)
target_link_libraries(host_pool PRIVATE treadle::treadle)
install(TARGETS host_pool)
