/* What kernels do with activations: move them in packs, compute on them as floats, and add them up
 * in a fixed order. */
#ifndef YD__CUDA_RUNTIME_ELEMENT_CUH
#define YD__CUDA_RUNTIME_ELEMENT_CUH

#include "cuda/runtime/device.cuh"

#include <string.h>

#define YD__ON_DEVICE static __device__ __forceinline__
#define YD__WHOLE_WARP 0xffffffffu

enum { YD__WARP = 32, YD__PACK_BYTES = 16 };

/* The elements in a full pack. */
template <typename T> constexpr int yd__pack_lanes = YD__PACK_BYTES / (int)sizeof(T);

/* Rounding is to nearest. Too large a value becomes infinite, which loss scaling relies on. */
template <typename T> struct yd__element;

template <> struct yd__element<float> {
    YD__ON_DEVICE float widen(float value)
    {
        return value;
    }
    YD__ON_DEVICE float round(float value)
    {
        return value;
    }
    YD__ON_DEVICE float2 round(float first, float second)
    {
        return make_float2(first, second);
    }
};

template <> struct yd__element<__half> {
    YD__ON_DEVICE float widen(__half value)
    {
        return __half2float(value);
    }
    YD__ON_DEVICE __half round(float value)
    {
        return __float2half_rn(value);
    }
    YD__ON_DEVICE __half2 round(float first, float second)
    {
        return __floats2half2_rn(first, second);
    }
};

template <> struct yd__element<__nv_bfloat16> {
    YD__ON_DEVICE float widen(__nv_bfloat16 value)
    {
        return __bfloat162float(value);
    }
    YD__ON_DEVICE __nv_bfloat16 round(float value)
    {
        return __float2bfloat16_rn(value);
    }
    YD__ON_DEVICE __nv_bfloat162 round(float first, float second)
    {
        return __floats2bfloat162_rn(first, second);
    }
};

template <typename T> YD__ON_DEVICE float yd__to_float(T value)
{
    return yd__element<T>::widen(value);
}

template <typename T> YD__ON_DEVICE T yd__from_float(float value)
{
    return yd__element<T>::round(value);
}

/* clang-format off */
template <int Bytes> struct yd__word;
template <> struct yd__word<1> { using type = uint8_t; };
template <> struct yd__word<2> { using type = uint16_t; };
template <> struct yd__word<4> { using type = uint32_t; };
template <> struct yd__word<8> { using type = uint2; };
template <> struct yd__word<16> { using type = uint4; };
/* clang-format on */

/* N adjacent elements, which one instruction moves. Their address is a multiple of their size. */
template <typename T, int N = yd__pack_lanes<T>> struct yd__pack {
    using word = typename yd__word<N *(int)sizeof(T)>::type;
    word bits;
};

template <int N, typename T> YD__ON_DEVICE yd__pack<T, N> yd__load_pack(const T *from)
{
    return {*(const typename yd__pack<T, N>::word *)from};
}

template <int N, typename T> YD__ON_DEVICE void yd__store_pack(T *to, yd__pack<T, N> pack)
{
    *(typename yd__pack<T, N>::word *)to = pack.bits;
}

template <int N, typename T> YD__ON_DEVICE void yd__unpack(yd__pack<T, N> pack, float (&values)[N])
{
    T lanes[N];
    memcpy((void *)lanes, &pack.bits, sizeof lanes);
#pragma unroll
    for (int i = 0; i < N; i++) values[i] = yd__to_float(lanes[i]);
}

template <typename T, int N> YD__ON_DEVICE yd__pack<T, N> yd__pack_of(const float (&values)[N])
{
    yd__pack<T, N> pack;
    if constexpr (N == 1) {
        const T lane = yd__from_float<T>(values[0]);
        memcpy(&pack.bits, &lane, sizeof lane);
    } else {
        decltype(yd__element<T>::round(0, 0)) pairs[N / 2];
#pragma unroll
        for (int i = 0; i < N / 2; i++)
            pairs[i] = yd__element<T>::round(values[2 * i], values[2 * i + 1]);
        memcpy(&pack.bits, pairs, sizeof pairs);
    }
    return pack;
}

template <int N, typename T> YD__ON_DEVICE void yd__load_floats(const T *from, float (&values)[N])
{
    yd__unpack(yd__load_pack<N>(from), values);
}

template <int N, typename T> YD__ON_DEVICE void yd__store_floats(T *to, const float (&values)[N])
{
    yd__store_pack(to, yd__pack_of<T>(values));
}

template <int N, typename T> YD__ON_DEVICE void yd__add_pack(yd__pack<T, N> pack, float (&sums)[N])
{
    float values[N];
    yd__unpack(pack, values);
#pragma unroll
    for (int i = 0; i < N; i++) sums[i] += values[i];
}

template <typename T> YD__ON_DEVICE T *yd__view_at(const yd__view &view, size_t pixel, int channel)
{
    return (T *)view.data + pixel * view.pitch + channel;
}

/* Whether every pixel begins at a multiple of `lanes` elements. */
template <typename T>
YD__PORTABLE bool yd__view_is_aligned(const yd__view &view, int lanes = yd__pack_lanes<T>)
{
    return (uintptr_t)view.data % (lanes * sizeof(T)) == 0 && view.pitch % lanes == 0;
}

/* Whether a view is made of full packs, or absent. */
template <typename T> YD__PORTABLE bool yd__view_is_packed(const yd__view &view)
{
    return !view.data || (yd__view_is_aligned<T>(view) && view.c % yd__pack_lanes<T> == 0);
}

/* The whole block clears `count` pixels from `first` on, and leaves their padding alone. */
template <typename T>
YD__ON_DEVICE void yd__clear_pixels(const yd__view &view, size_t first, int count)
{
    constexpr int N = yd__pack_lanes<T>;
    const int packs = yd__view_is_aligned<T>(view) ? view.c / N : 0, rest = view.c - packs * N;
    for (int i = (int)threadIdx.x; i < count * packs; i += (int)blockDim.x)
        yd__store_pack(yd__view_at<T>(view, first + i / packs, i % packs * N), yd__pack<T>{});
    for (int i = (int)threadIdx.x; i < count * rest; i += (int)blockDim.x)
        *yd__view_at<T>(view, first + i / rest, packs * N + i % rest) = yd__from_float<T>(0);
}

YD__ON_DEVICE float yd__fast_sigmoid(float u)
{
    return __fdividef(1.0f, 1.0f + __expf(-u));
}

/* These two take arrays so that the kind is tested once for all the values. */
template <int N> YD__ON_DEVICE void yd__activate(yd__activation activation, float (&u)[N])
{
    if (activation.kind == YD__ACT_SILU) {
#pragma unroll
        for (int i = 0; i < N; i++) u[i] *= yd__fast_sigmoid(u[i]);
    } else if (activation.kind == YD__ACT_LEAKY_RELU) {
#pragma unroll
        for (int i = 0; i < N; i++) u[i] *= u[i] > 0 ? 1.0f : activation.slope;
    } else if (activation.kind == YD__ACT_HARDSWISH) {
#pragma unroll
        for (int i = 0; i < N; i++) u[i] *= fminf(fmaxf(u[i] + 3.0f, 0.0f), 6.0f) * (1.0f / 6);
    }
}

/* Turns the gradient of activation(u) into that of u. It always multiplies, even by 0, so that a
 * gradient which has overflowed stays non-finite. */
template <int N>
YD__ON_DEVICE void yd__activate_backward(yd__activation activation, const float (&u)[N],
                                         float (&gradient)[N])
{
    if (activation.kind == YD__ACT_SILU) {
#pragma unroll
        for (int i = 0; i < N; i++) {
            const float s = yd__fast_sigmoid(u[i]);
            gradient[i] *= s * (u[i] * (1.0f - s) + 1.0f);
        }
    } else if (activation.kind == YD__ACT_LEAKY_RELU) {
#pragma unroll
        for (int i = 0; i < N; i++) gradient[i] *= u[i] > 0 ? 1.0f : activation.slope;
    } else if (activation.kind == YD__ACT_HARDSWISH) {
#pragma unroll
        for (int i = 0; i < N; i++)
            gradient[i] *= u[i] <= -3 ? 0.0f : u[i] < 3 ? u[i] * (1.0f / 3) + 0.5f : 1.0f;
    }
}

/* All 32 lanes call it, and all get the same bits. */
template <typename V> YD__ON_DEVICE V yd__warp_sum(V value)
{
#pragma unroll
    for (int away = YD__WARP / 2; away > 0; away /= 2)
        value += __shfl_xor_sync(YD__WHOLE_WARP, value, away);
    return value;
}

/* The same for a block of whole warps. `shared` has a place per warp, and is free again after. */
template <typename V> YD__ON_DEVICE V yd__block_sum(V value, V *shared)
{
    value = yd__warp_sum(value);
    if (threadIdx.x % YD__WARP == 0) shared[threadIdx.x / YD__WARP] = value;
    __syncthreads();
    value = shared[0];
    for (unsigned warp = 1; warp < blockDim.x / YD__WARP; warp++) value += shared[warp];
    __syncthreads();
    return value;
}

/* An element type, and how many of them a thread moves at once. */
template <typename T, int N> struct yd__packing {
    using type = T;
    static constexpr int lanes = N;
};

/* The instance of a kernel template for a packing. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a template's name takes none */
#define YD__KERNEL_FOR(kernel, packing)                                                            \
    (&kernel<typename decltype(packing)::type, decltype(packing)::lanes>)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Calls `run` with the device's packing: full packs if `fits(T())`, and otherwise single elements.
 */
template <typename Fits, typename Run>
static void yd__cuda_by_packing(const yd__cuda *cuda, Fits fits, Run run)
{
    yd__cuda_by_element(cuda, [&](auto element) {
        using T = decltype(element);
        if (fits(element))
            run(yd__packing<T, yd__pack_lanes<T>>());
        else
            run(yd__packing<T, 1>());
    });
}

#endif
