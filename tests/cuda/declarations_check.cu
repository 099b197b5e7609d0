/* Holds our declarations of cuBLAS and NCCL to their real headers, as it compiles. When it runs, it
 * loads the real libraries and prints their versions, which needs no GPU. */
#include "cuda/comm/nccl.cuh"
#include "cuda/infer/cublas.cuh"

#include <cublas_v2.h>
#include <nccl.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <type_traits>

/* The library's type for one of ours. */
template <typename Ours> struct theirs {
    using type = Ours;
};

template <typename Ours> struct theirs<Ours *> {
    using type = typename theirs<Ours>::type *;
};

template <typename Result, typename... Parameters> struct theirs<Result(Parameters...)> {
    using type = typename theirs<Result>::type(typename theirs<Parameters>::type...);
};

#define SAME_TYPE(ours, real)                                                                      \
    template <> struct theirs<ours> {                                                              \
        using type = real;                                                                         \
        static_assert(sizeof(ours) == sizeof(real) && alignof(ours) == alignof(real), #ours);      \
    }

SAME_TYPE(yd__cublas_status, cublasStatus_t);
SAME_TYPE(yd__cublas_operation, cublasOperation_t);
SAME_TYPE(yd__cublas_math, cublasMath_t);
SAME_TYPE(yd__cublas_compute_type, cublasComputeType_t);
SAME_TYPE(yd__cublas_gemm_algo, cublasGemmAlgo_t);
SAME_TYPE(yd__cublas_handle, cublasHandle_t);
SAME_TYPE(yd__nccl_result, ncclResult_t);
SAME_TYPE(yd__nccl_data_type, ncclDataType_t);
SAME_TYPE(yd__nccl_red_op, ncclRedOp_t);
SAME_TYPE(yd__nccl_comm, ncclComm_t);
SAME_TYPE(yd__nccl_unique_id, ncclUniqueId);
SAME_TYPE(yd__nccl_config *, ncclConfig_t *);

/* The cast picks among overloads, and does not compile unless one has exactly that type. */
#define SAME_FUNCTION(table, member, name)                                                         \
    static_assert(sizeof(static_cast<theirs<decltype(table::member)>::type>(&(name))) > 0, #name);
#define SAME_CUBLAS_FUNCTION(member, name) SAME_FUNCTION(yd__cublas, member, name)
#define SAME_NCCL_FUNCTION(member, name) SAME_FUNCTION(yd__nccl, member, name)

YD__CUBLAS_FUNCTIONS(SAME_CUBLAS_FUNCTION)
YD__NCCL_FUNCTIONS(SAME_NCCL_FUNCTION)

#define SAME_VALUE(ours, real) static_assert((int)(ours) == (int)(real), #ours)

SAME_VALUE(YD__CUBLAS_STATUS_SUCCESS, CUBLAS_STATUS_SUCCESS);
SAME_VALUE(YD__CUBLAS_OP_N, CUBLAS_OP_N);
SAME_VALUE(YD__CUBLAS_OP_T, CUBLAS_OP_T);
SAME_VALUE(YD__CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION,
           CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
SAME_VALUE(YD__CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F);
SAME_VALUE(YD__CUBLAS_GEMM_DEFAULT, CUBLAS_GEMM_DEFAULT);
SAME_VALUE(YD__NCCL_SUCCESS, ncclSuccess);
SAME_VALUE(YD__NCCL_IN_PROGRESS, ncclInProgress);
SAME_VALUE(YD__NCCL_FLOAT32, ncclFloat32);
SAME_VALUE(YD__NCCL_FLOAT64, ncclFloat64);
SAME_VALUE(YD__NCCL_FLOAT16, ncclFloat16);
SAME_VALUE(YD__NCCL_BFLOAT16, ncclBfloat16);
SAME_VALUE(YD__NCCL_UINT8, ncclUint8);
SAME_VALUE(YD__NCCL_INT32, ncclInt32);
SAME_VALUE(YD__NCCL_INT64, ncclInt64);
SAME_VALUE(YD__NCCL_SUM, ncclSum);
SAME_VALUE(YD__NCCL_MAX, ncclMax);
SAME_VALUE(YD__NCCL_AVG, ncclAvg);

/* Ours is the start of theirs, which has grown since. */
#define SAME_FIELD(field)                                                                          \
    static_assert(                                                                                 \
        offsetof(yd__nccl_config, field) == offsetof(ncclConfig_t, field) &&                       \
            std::is_same_v<decltype(yd__nccl_config::field), decltype(ncclConfig_t::field)>,       \
        #field)

SAME_FIELD(size);
SAME_FIELD(magic);
SAME_FIELD(version);
SAME_FIELD(blocking);

constexpr ncclConfig_t real_config = NCCL_CONFIG_INITIALIZER;
SAME_VALUE(yd__nccl_config().magic, real_config.magic);
SAME_VALUE(yd__nccl_config().version, NCCL_VERSION(2, 14, 0));

static void print(const char *name, const yd__library_origin &origin)
{
    printf("%s %d.%d.%d from %s\n", name, origin.major, origin.minor, origin.patch, origin.path);
}

int main()
{
    yd__cublas cublas;
    yd__nccl nccl;
    yd_error error;
    if (yd__cublas_load(&cublas, &error) != YD_OK || yd__nccl_load(&nccl, &error) != YD_OK) {
        fprintf(stderr, "%s\n", error.text);
        return EXIT_FAILURE;
    }
    print("cuBLAS", cublas.origin);
    print("NCCL", nccl.origin);
    return cublas.origin.major >= 12 && nccl.origin.major == 2 ? EXIT_SUCCESS : EXIT_FAILURE;
}
