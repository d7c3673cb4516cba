cmake_minimum_required(VERSION 3.22)
project(reshard_example LANGUAGES CXX)

find_package(reshard 0.1 REQUIRED)
find_package(MPI REQUIRED COMPONENTS CXX)

add_executable(example main.cpp)
target_link_libraries(example PRIVATE reshard::reshard MPI::MPI_CXX)
