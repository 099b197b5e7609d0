# Adds yolodist_cuda.cu to the library, and the CUDA runtime to `libraries`.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES native)
endif()
enable_language(CUDA)

add_library(yolodist_cuda OBJECT yolodist_cuda.cu)
target_compile_definitions(yolodist_cuda PRIVATE ${size_macros})
# Without exceptions and guarded statics, the C compiler can link the result.
target_compile_options(yolodist_cuda PRIVATE ${YOLODIST_OPTIMISATION}
    -Xcompiler=-fno-fast-math,-fno-exceptions,-fno-threadsafe-statics)
set_target_properties(yolodist_cuda PROPERTIES CUDA_STANDARD 17 CUDA_SEPARABLE_COMPILATION OFF
    POSITION_INDEPENDENT_CODE ON)

# CMake does not know the language of a copy, so the host need not enable CUDA to link it.
add_custom_command(OUTPUT yolodist_cuda.o
    COMMAND "${CMAKE_COMMAND}" -E copy $<TARGET_OBJECTS:yolodist_cuda> yolodist_cuda.o
    DEPENDS yolodist_cuda $<TARGET_OBJECTS:yolodist_cuda> VERBATIM)
target_sources(yolodist PRIVATE "${PROJECT_BINARY_DIR}/yolodist_cuda.o")
target_compile_definitions(yolodist PRIVATE YOLODIST_CUDA)

find_library(YOLODIST_CUDART cudart_static REQUIRED
    HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} "${CMAKE_CUDA_COMPILER_TOOLKIT_ROOT}/lib")
list(PREPEND libraries "${YOLODIST_CUDART}" -ldl -lrt)
