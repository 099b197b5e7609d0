/* Convolutions through cuBLAS, a chunk of cells at a time: unfold their patches, multiply, and
 * finish. A 1x1 convolution needs no im2col, and many need no finishing.
 *
 * cuBLAS is column-major, so it sees a view as channels by pixels. It gets only operands that are
 * aligned to packs; the rest go through the workspace. */
#ifndef YD__CUDA_INFER_CONV_CUBLAS_CUH
#define YD__CUDA_INFER_CONV_CUBLAS_CUH

#include "cuda/infer/conv_algos.cuh"
#include "cuda/infer/cublas.cuh"

struct yd__blas_matrix {
    const void *data;
    int pitch;
    yd__cublas_operation operation;
};

struct yd__blas_chunk {
    int first, cells;
};

/* c = a b, or c += a b, with sums in single precision. */
YD__SHARED void yd__blas_gemm(yd__cuda *cuda, int rows, int columns, int terms, yd__blas_matrix a,
                              yd__blas_matrix b, void *c, int c_pitch, cudaDataType c_type,
                              bool accumulate);

YD__SHARED char *yd__blas_pixel(const yd__cuda *cuda, const yd__view &view, int pixel);

/* Whether the source already is the matrix of patches. */
YD__SHARED bool yd__blas_reads_in_place(const yd__cuda *cuda, const yd__cuda_igemm &igemm);

/* The patches of a chunk, as a view with a channel per term. */
YD__SHARED yd__view yd__blas_patches(yd__cuda *cuda, const yd__cuda_igemm &igemm,
                                     yd__blas_chunk chunk, void *room);

/* The most cells of a chunk; the batch does not change it. Without the workspace, only the kernels'
 * indices bound it. */
YD__SHARED int yd__blas_chunk_cells(const yd__cuda *cuda, const yd__cuda_igemm &igemm,
                                    bool in_workspace);

#endif
