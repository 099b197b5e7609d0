/* The weight gradient through cuBLAS. */
#include "cuda/infer/conv_cublas.cuh"
#include "cuda/train/wgrad.cuh"

/* cuBLAS splits a long sum among blocks, and on the H100 some releases are reported to drop the
 * terms past a multiple of this. Those get a product of their own, which is too short to split. */
enum { YD__BLAS_SPLIT_TERMS = 64 };

int yd__blas_wgrad(yd__cuda *cuda, const yd__conv_op *op)
{
    const yd__cuda_igemm igemm = yd__conv_forward_igemm(cuda, op);
    const int most = yd__blas_chunk_cells(cuda, igemm, !yd__blas_reads_in_place(cuda, igemm));
    float *sums = (float *)op->workspace, *room = sums + yd__conv_partials_pitch(cuda, op->conv);
    for (yd__blas_chunk chunk = {0, 0}; chunk.first < igemm.cells; chunk.first += chunk.cells) {
        chunk.cells = YD__MIN(most, igemm.cells - chunk.first);
        if (chunk.cells > YD__BLAS_SPLIT_TERMS) chunk.cells -= chunk.cells % YD__BLAS_SPLIT_TERMS;
        const yd__view patches = yd__blas_patches(cuda, igemm, chunk, room);
        yd__blas_gemm(cuda, patches.c, op->y.c, chunk.cells,
                      {patches.data, patches.pitch, YD__CUBLAS_OP_N},
                      {yd__blas_pixel(cuda, op->y, chunk.first), op->y.pitch, YD__CUBLAS_OP_T},
                      sums, igemm.length, CUDA_R_32F, chunk.first > 0);
    }
    return 1;
}
