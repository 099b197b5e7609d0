# yolodist in a CMake project:
#
#     cmake -S examples/cmake -B build/cmake [-DYOLODIST_CUDA=ON] && cmake --build build/cmake
cmake_minimum_required(VERSION 3.24)
project(trainer C)

add_subdirectory(../.. yolodist)

add_executable(trainer main.c)
target_link_libraries(trainer PRIVATE yolodist::yolodist)
