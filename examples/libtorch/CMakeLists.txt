cmake_minimum_required(VERSION 3.22)
project(reshard_torch_example LANGUAGES CXX)

find_package(reshard 0.1 REQUIRED COMPONENTS torch)

add_executable(example main.cpp)
target_link_libraries(example PRIVATE reshard::torch)
