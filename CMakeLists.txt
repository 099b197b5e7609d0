# yolodist::yolodist, a static library of the two packed files, for other projects to link.
# docs/vendoring.md explains it. yolodist itself is built and tested by ./build.sh.
cmake_minimum_required(VERSION 3.24)

if(CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_CURRENT_BINARY_DIR)
    message(FATAL_ERROR "Building here would overwrite the Makefile. Remove CMakeCache.txt and "
        "CMakeFiles, and name a build folder: cmake -B build/cmake")
endif()

file(STRINGS yolodist.h version REGEX "^#define YOLODIST_VERSION ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(yolodist VERSION ${version} LANGUAGES C)

option(YOLODIST_CUDA "Use GPUs too" OFF)
option(YOLODIST_ONLY_DIST "Only the host logic; with YOLODIST_ONLY_DETECT, both" OFF)
option(YOLODIST_ONLY_DETECT "Only the detector; with YOLODIST_ONLY_DIST, both" OFF)
option(YOLODIST_INSTALL "Install the library with the project" ${PROJECT_IS_TOP_LEVEL})
set(YOLODIST_OPTIMISATION -O2 CACHE STRING "Also in debug builds, which would train very slowly")

set(size_macros "")
foreach(macro YOLODIST_ONLY_DIST YOLODIST_ONLY_DETECT)
    if(${macro})
        list(APPEND size_macros ${macro})
    endif()
endforeach()

# A copy, so that no other file of this project gets on the host's include path.
configure_file(yolodist.h include/yolodist.h COPYONLY)
file(CONFIGURE OUTPUT yolodist.c CONTENT "#define YOLODIST_IMPLEMENTATION\n#include \"yolodist.h\"\n")

add_library(yolodist STATIC "${PROJECT_BINARY_DIR}/yolodist.c")
add_library(yolodist::yolodist ALIAS yolodist)
target_include_directories(yolodist PUBLIC "${PROJECT_BINARY_DIR}/include")
target_compile_definitions(yolodist PUBLIC ${size_macros})
# These follow the host's flags, and so override them. With MinGW, LTO misaligns AVX registers.
target_compile_options(yolodist PRIVATE ${YOLODIST_OPTIMISATION} -fno-fast-math -fno-lto)
set_target_properties(yolodist PROPERTIES C_STANDARD 11 POSITION_INDEPENDENT_CODE ON)
set(libraries -lm -lpthread)

if(NOT size_macros)
    if(NOT STB_DIR AND EXISTS "${PROJECT_SOURCE_DIR}/third_party/stb") # the source archive has it
        set(STB_DIR "${PROJECT_SOURCE_DIR}/third_party/stb")
    endif()
    find_path(STB_DIR stb_image.h PATH_SUFFIXES stb DOC "The folder of stb's headers")
    if(NOT EXISTS "${STB_DIR}/stb_image.h" OR NOT EXISTS "${STB_DIR}/stb_image_write.h")
        message(FATAL_ERROR "yolodist needs stb_image.h and stb_image_write.h (STB_DIR is "
            "${STB_DIR}). Install libstb-dev, or pass -DSTB_DIR=FOLDER. With "
            "-DYOLODIST_ONLY_DIST=ON or -DYOLODIST_ONLY_DETECT=ON it needs neither.")
    endif()
    target_include_directories(yolodist SYSTEM PRIVATE "${STB_DIR}")
endif()

if(YOLODIST_CUDA)
    include(cmake/cuda.cmake)
endif()
target_link_libraries(yolodist PRIVATE ${libraries})

if(YOLODIST_INSTALL)
    include(cmake/install.cmake)
endif()
