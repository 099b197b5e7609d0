# yolodist in a CMake project:
#
#     cmake -S examples/cmake -B build/cmake [-DYOLODIST_CUDA=ON] && cmake --build build/cmake
cmake_minimum_required(VERSION 3.24)
project(trainer C)

set(YOLODIST_DIR "${CMAKE_CURRENT_SOURCE_DIR}/../.." CACHE PATH "The folder of the two files")
set(YOLODIST_OPTIMISATION -O2 CACHE STRING "Also in debug builds, which would train very slowly")
option(YOLODIST_CUDA "Train on GPUs too" OFF)

find_package(Threads REQUIRED)
find_path(STB_DIR stb_image.h PATH_SUFFIXES stb REQUIRED)

file(CONFIGURE OUTPUT yolodist.c CONTENT "#define YOLODIST_IMPLEMENTATION\n#include \"yolodist.h\"\n")
add_library(yolodist STATIC "${CMAKE_CURRENT_BINARY_DIR}/yolodist.c")
target_compile_options(yolodist PRIVATE ${YOLODIST_OPTIMISATION})
target_include_directories(yolodist PUBLIC "${YOLODIST_DIR}" PRIVATE "${STB_DIR}")
target_link_libraries(yolodist PRIVATE Threads::Threads m)

if(YOLODIST_CUDA)
    set(CMAKE_CUDA_ARCHITECTURES native CACHE STRING "Such as 80, on a machine without a GPU")
    enable_language(CUDA)
    target_sources(yolodist PRIVATE "${YOLODIST_DIR}/yolodist_cuda.cu")
    target_compile_definitions(yolodist PRIVATE YOLODIST_CUDA)
    set_target_properties(yolodist PROPERTIES CUDA_STANDARD 17
        CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")
endif()

add_executable(trainer main.c)
target_link_libraries(trainer PRIVATE yolodist)
