/* The arithmetic of NCCL's all-reduce. */
#ifndef TESTS_GPU_EMULATOR_REDUCE_H
#define TESTS_GPU_EMULATOR_REDUCE_H

#include <cmath>
#include <cstring>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <nccl.h>

namespace emu
{

inline size_t element_bytes(ncclDataType_t type)
{
    if (type == ncclFloat64 || type == ncclInt64) return 8;
    if (type == ncclFloat32 || type == ncclInt32) return 4;
    return type == ncclFloat16 || type == ncclBfloat16 ? 2 : 1;
}

template <typename T> static T widen(T value)
{
    return value;
}

inline float widen(__half value)
{
    return __half2float(value);
}

inline float widen(__nv_bfloat16 value)
{
    return __bfloat162float(value);
}

template <typename T, typename Wide> static T narrow(Wide value)
{
    if constexpr (std::is_same_v<T, __half>)
        return __float2half_rn(value);
    else if constexpr (std::is_same_v<T, __nv_bfloat16>)
        return __float2bfloat16_rn(value);
    else
        return (T)value;
}

/* For an average, NCCL scales floating-point terms before it adds, and divides integer sums. */
template <typename T> static T reduce_value(T sum, T term, ncclRedOp_t op, int rank, int ranks)
{
    if constexpr (std::is_integral_v<T>) {
        if (rank > 0) term = op == ncclMax ? std::max(sum, term) : (T)((uint64_t)sum + term);
        return op == ncclAvg && rank == ranks - 1 ? (T)(term / ranks) : term;
    } else {
        using Wide = decltype(widen(term));
        if (op == ncclAvg) term = narrow<T>(widen(term) * widen(narrow<T>((Wide)(1.0 / ranks))));
        if (rank == 0) return term;
        return narrow<T>(op == ncclMax ? std::fmax(widen(sum), widen(term))
                                       : widen(sum) + widen(term));
    }
}

/* Takes one rank's values into `to`. The ranks come in order. */
inline void reduce(void *to, const char *from, size_t bytes, ncclDataType_t type, ncclRedOp_t op,
                   int rank, int ranks)
{
    const auto as = [&](auto term) {
        auto *sums = (decltype(term) *)to;
        for (size_t i = 0; i < bytes / sizeof term; i++) {
            memcpy(&term, from + i * sizeof term, sizeof term);
            sums[i] = reduce_value(sums[i], term, op, rank, ranks);
        }
    };
    switch (type) {
    case ncclInt8: return as(int8_t());
    case ncclUint8: return as(uint8_t());
    case ncclInt32: return as(int32_t());
    case ncclInt64: return as(int64_t());
    case ncclFloat16: return as(__half());
    case ncclBfloat16: return as(__nv_bfloat16());
    case ncclFloat32: return as(float());
    case ncclFloat64: return as(double());
    }
}

} // namespace emu

#endif
