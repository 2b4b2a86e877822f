# A project that never enables C++, so the package must name the C++ runtime.
cmake_minimum_required(VERSION 3.25)
project(c_only LANGUAGES C)

find_package(treadle 0.1 REQUIRED)
add_executable(streaming_lstm ../../../examples/streaming_lstm.c)
target_link_libraries(streaming_lstm PRIVATE treadle::treadle m)
