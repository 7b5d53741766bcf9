cmake_minimum_required(VERSION 3.18)
project(engine CXX)

find_package(tutti 0.1 REQUIRED)
add_executable(engine hello.cpp)
target_link_libraries(engine PRIVATE tutti::tutti)
