/* cuBLAS's matrix products, column-major, with single-precision sums. */
#include "memory.h"
#include "vectors.h"
#include "work.h"

#include <algorithm>
#include <cublas_v2.h>

struct cublasContext {
    emu::Gpu *gpu;
    cudaStream_t stream;
    void *workspace;
    size_t workspace_bytes;
    bool splits_in_output_type;
};

namespace emu
{

static auto &handles = *new Handles<cublasContext>;

/* As the product sees it: A as (m, k), B as (n, k), and C as (m, n). */
struct Matrix {
    char *data;
    cudaDataType type;
    int rows, columns;
    bool rows_adjacent;
    long long leading, batch_stride;

    size_t element_bytes() const
    {
        return type == CUDA_R_32F ? 4 : 2;
    }
    size_t bytes() const
    {
        return (size_t)rows * columns * element_bytes();
    }
    char *at(int batch, long long row, long long column) const
    {
        long long offset = rows_adjacent ? row + column * leading : row * leading + column;
        return data + (batch * batch_stride + offset) * (long long)element_bytes();
    }
    float load(const char *element) const
    {
        if (type == CUDA_R_32F) return *(const float *)element;
        return type == CUDA_R_16F ? __half2float(*(const __half *)element)
                                  : __bfloat162float(*(const __nv_bfloat16 *)element);
    }
    void store(char *element, float value) const
    {
        if (type == CUDA_R_32F)
            *(float *)element = value;
        else if (type == CUDA_R_16F)
            *(__half *)element = __float2half_rn(value);
        else
            *(__nv_bfloat16 *)element = __float2bfloat16_rn(value);
    }
};

struct Product {
    Matrix a, b, c;
    float alpha, beta;
    int batch_count;

    size_t traffic() const
    {
        return batch_count * (a.bytes() + b.bytes() + c.bytes() * (beta == 0 ? 1 : 2));
    }
};

constexpr int TILE_ROWS = 16, TILE_COLUMNS = 4;

/* Panels of `width` rows, each stored (column, row), the last padded with zeros. */
static std::vector<float> pack(const Matrix &matrix, int batch, int width)
{
    size_t columns = matrix.columns, panels = (matrix.rows + width - 1) / width;
    std::vector<float> packed(panels * width * columns);
    for (int top = 0; top < matrix.rows; top += width)
        for (size_t column = 0; column < columns; column++)
            for (int i = 0; i < std::min(width, matrix.rows - top); i++)
                packed[top * columns + column * width + i] =
                    matrix.load(matrix.at(batch, top + i, column));
    return packed;
}

static void multiply_tile(float (&tile)[TILE_COLUMNS][TILE_ROWS], const float *a, const float *b,
                          size_t depth)
{
    /* Long sums go in pieces, as a GPU's do, or they would lose more digits than on one. */
    for (size_t start = 0; start < depth; start += 256) {
        Floats sums[TILE_COLUMNS][2] = {};
        for (size_t k = start; k < std::min(depth, start + 256); k++) {
            Floats upper, lower;
            memcpy(&upper, a + k * TILE_ROWS, sizeof upper);
            memcpy(&lower, a + k * TILE_ROWS + 8, sizeof lower);
#pragma GCC unroll 4
            for (int j = 0; j < TILE_COLUMNS; j++) {
                sums[j][0] += upper * b[k * TILE_COLUMNS + j];
                sums[j][1] += lower * b[k * TILE_COLUMNS + j];
            }
        }
#pragma GCC unroll 4
        for (int j = 0; j < TILE_COLUMNS; j++) {
            ((Floats *)tile[j])[0] += sums[j][0];
            ((Floats *)tile[j])[1] += sums[j][1];
        }
    }
}

static void multiply(const Product &product, int batch)
{
    const Matrix &c = product.c;
    size_t depth = product.a.columns;
    std::vector<float> a = pack(product.a, batch, TILE_ROWS);
    std::vector<float> b = pack(product.b, batch, TILE_COLUMNS);
    for (int left = 0; left < c.columns; left += TILE_COLUMNS) {
        for (int top = 0; top < c.rows; top += TILE_ROWS) {
            alignas(Floats) float tile[TILE_COLUMNS][TILE_ROWS] = {};
            multiply_tile(tile, a.data() + top * depth, b.data() + left * depth, depth);
            if (settings.corrupts_cublas) tile[0][0] += 1;
            for (int j = 0; j < std::min(TILE_COLUMNS, c.columns - left); j++) {
                for (int i = 0; i < std::min(TILE_ROWS, c.rows - top); i++) {
                    char *element = c.at(batch, top + i, left + j);
                    float kept = product.beta == 0 ? 0 : product.beta * c.load(element);
                    c.store(element, product.alpha * tile[j][i] + kept);
                }
            }
        }
    }
}

static cublasStatus_t reject(cublasStatus_t status, const char *why)
{
    note("cuBLAS: %s", why);
    return status;
}

static cublasStatus_t check_arguments(const Product &product, const Gpu &gpu)
{
    const Matrix &a = product.a, &b = product.b, &c = product.c;
    if (c.rows < 0 || c.columns < 0 || a.columns < 0 || product.batch_count < 0)
        return reject(CUBLAS_STATUS_INVALID_VALUE, "a size is negative");
    for (const Matrix *matrix : {&a, &b, &c})
        if (matrix->leading < std::max(1, matrix->rows_adjacent ? matrix->rows : matrix->columns))
            return reject(CUBLAS_STATUS_INVALID_VALUE, "a leading dimension is too small");
    if (a.type != b.type || (c.type != a.type && c.type != CUDA_R_32F))
        return reject(CUBLAS_STATUS_NOT_SUPPORTED, "A and B need one type, and C that or fp32");
    if (a.type == CUDA_R_16BF && gpu.architecture < 80)
        return reject(CUBLAS_STATUS_NOT_SUPPORTED, "bf16 needs sm_80");
    return CUBLAS_STATUS_SUCCESS;
}

static void require_on_gpu(const char *what, const Matrix &matrix, int batch_count, const Gpu &gpu)
{
    if (matrix.rows == 0 || matrix.columns == 0) return;
    for (int batch : {0, batch_count - 1}) {
        const char *first = matrix.at(batch, 0, 0);
        const char *last = matrix.at(batch, matrix.rows - 1, matrix.columns - 1);
        require_device_range(what, gpu, first, last - first + matrix.element_bytes(),
                             matrix.element_bytes());
    }
}

static cublasStatus_t queue_product(const Call &call, const cublasContext &context,
                                    const Product &product)
{
    const Gpu &gpu = *context.gpu;
    if (&gpu != &call.gpu()) fault("a cuBLAS handle was used while another GPU was current");
    if (cublasStatus_t status = check_arguments(product, gpu)) return status;
    if (settings.cublas_fails) return CUBLAS_STATUS_NOT_SUPPORTED;
    if (product.c.rows == 0 || product.c.columns == 0 || product.batch_count == 0)
        return CUBLAS_STATUS_SUCCESS;
    if (observer) observer->gemm(product.traffic());
    require_on_gpu("cuBLAS's A", product.a, product.batch_count, gpu);
    require_on_gpu("cuBLAS's B", product.b, product.batch_count, gpu);
    require_on_gpu("cuBLAS's C", product.c, product.batch_count, gpu);
    if (product.batch_count > 1 && std::abs(product.c.batch_stride) < product.c.rows)
        fault("the results of a cuBLAS batch overlap");
    if (context.splits_in_output_type && product.c.type != CUDA_R_32F)
        fault("cuBLAS may add this product's partial sums in 16 bits; set "
              "CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION");
    Stream &stream = stream_of(call, context.stream);
    if (stream.capture && !context.workspace)
        fault("a cuBLAS product was captured with no workspace, so the graph may allocate; "
              "cublasSetStream discards the workspace");
    cudaError_t code = submit(call, stream, [product, context] {
        DeviceWork work(*context.gpu, "a cuBLAS product");
        counters.gemms++;
        if (settings.dry) return true;
        if (context.workspace)
            memset(context.workspace, POISON, std::min<size_t>(context.workspace_bytes, 64 << 10));
        for (int batch = 0; batch < product.batch_count; batch++) multiply(product, batch);
        return true;
    });
    return code == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

} // namespace emu

using namespace emu;

const char *cublasGetStatusString(cublasStatus_t status)
{
    switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "success";
    case CUBLAS_STATUS_NOT_INITIALIZED: return "not initialized";
    case CUBLAS_STATUS_INVALID_VALUE: return "invalid value";
    case CUBLAS_STATUS_EXECUTION_FAILED: return "execution failed";
    case CUBLAS_STATUS_NOT_SUPPORTED: return "not supported";
    }
    return "unknown status";
}

cublasStatus_t cublasGetProperty(libraryPropertyType property, int *value)
{
    *value = property == MAJOR_VERSION ? CUDART_VERSION / 1000 : 0;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasCreate(cublasHandle_t *handle)
{
    Call call(__func__);
    if (call.usable() || check_outside_capture(call)) return CUBLAS_STATUS_NOT_INITIALIZED;
    *handle = handles.add(new cublasContext{&call.gpu(), nullptr, nullptr, 0, true});
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle)
{
    Call call(__func__);
    finish_gpu(call, *handles.get(call, handle).gpu);
    handles.destroy(handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream)
{
    Call call(__func__);
    cublasContext &context = handles.get(call, handle);
    context.stream = stream;
    context.workspace = nullptr;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t bytes)
{
    Call call(__func__);
    cublasContext &context = handles.get(call, handle);
    if ((uintptr_t)workspace % 256 != 0)
        return reject(CUBLAS_STATUS_INVALID_VALUE, "a workspace must be aligned to 256 bytes");
    require_device_range("cuBLAS's workspace", *context.gpu, workspace, bytes, 1);
    context.workspace = workspace;
    context.workspace_bytes = bytes;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode)
{
    Call call(__func__);
    handles.get(call, handle).splits_in_output_type =
        !(mode & CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t a_operation,
                                          cublasOperation_t b_operation, int m, int n, int k,
                                          const void *alpha, const void *a, cudaDataType a_type,
                                          int lda, long long a_stride, const void *b,
                                          cudaDataType b_type, int ldb, long long b_stride,
                                          const void *beta, void *c, cudaDataType c_type, int ldc,
                                          long long c_stride, int batch_count, cublasComputeType_t,
                                          cublasGemmAlgo_t)
{
    Call call("a cuBLAS product");
    const cublasContext &context = handles.get(call, handle);
    return queue_product(call, context,
                         {{(char *)a, a_type, m, k, a_operation == CUBLAS_OP_N, lda, a_stride},
                          {(char *)b, b_type, n, k, b_operation != CUBLAS_OP_N, ldb, b_stride},
                          {(char *)c, c_type, m, n, true, ldc, c_stride},
                          *(const float *)alpha,
                          *(const float *)beta,
                          batch_count});
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_operation,
                            cublasOperation_t b_operation, int m, int n, int k, const void *alpha,
                            const void *a, cudaDataType a_type, int lda, const void *b,
                            cudaDataType b_type, int ldb, const void *beta, void *c,
                            cudaDataType c_type, int ldc, cublasComputeType_t compute,
                            cublasGemmAlgo_t algorithm)
{
    return cublasGemmStridedBatchedEx(handle, a_operation, b_operation, m, n, k, alpha, a, a_type,
                                      lda, 0, b, b_type, ldb, 0, beta, c, c_type, ldc, 0, 1,
                                      compute, algorithm);
}
