# A project of its own, which finds an installed Treadle as any other would.
cmake_minimum_required(VERSION 3.25)
project(treadle_examples LANGUAGES C CXX)

find_package(treadle 0.2 REQUIRED)
find_package(Threads REQUIRED)

add_executable(shared_operators shared_operators.cpp)
target_link_libraries(shared_operators PRIVATE treadle::treadle Threads::Threads)

add_executable(host_pool host_pool.cpp)
target_link_libraries(host_pool PRIVATE treadle::treadle Threads::Threads)

add_executable(streaming_lstm streaming_lstm.c)
target_link_libraries(streaming_lstm PRIVATE treadle::treadle m)

add_executable(classify_image classify_image.cpp)
target_link_libraries(classify_image PRIVATE treadle::treadle)
