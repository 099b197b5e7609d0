/* What nvcc gives a kernel without being asked: qualifiers, vector types, indices, intrinsics. */
#ifndef TESTS_GPU_EMULATED_KERNEL_H
#define TESTS_GPU_EMULATED_KERNEL_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Device code, for no one GPU: the GPU is chosen when the program runs. */
#define __CUDA_ARCH__ 0

#define __host__
#define __device__
#define __global__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

/* The build checks every access against its type's alignment. */
#define EMU_VECTORS(name, type)                                                                    \
    struct alignas(2 * sizeof(type)) name##2                                                       \
    {                                                                                              \
        type x, y;                                                                                 \
    };                                                                                             \
    struct alignas(4 * sizeof(type)) name##4                                                       \
    {                                                                                              \
        type x, y, z, w;                                                                           \
    };                                                                                             \
    inline name##2 make_##name##2(type x, type y)                                                  \
    {                                                                                              \
        return {x, y};                                                                             \
    }                                                                                              \
    inline name##4 make_##name##4(type x, type y, type z, type w)                                  \
    {                                                                                              \
        return {x, y, z, w};                                                                       \
    }
EMU_VECTORS(uchar, unsigned char)
EMU_VECTORS(int, int)
EMU_VECTORS(uint, unsigned)
EMU_VECTORS(float, float)
#undef EMU_VECTORS

struct uint3 {
    unsigned x, y, z;
};

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned vx = 1, unsigned vy = 1, unsigned vz = 1) : x(vx), y(vy), z(vz)
    {
    }
};

namespace emu
{

/* Where the running thread is. One kernel runs at a time. */
struct Position {
    uint3 thread, block;
    dim3 block_size, grid_size;
    int lane;
    char *shared;
};
extern Position position;

/* As a default argument, this is the caller's line. */
struct Site {
    const char *file;
    int line;
    Site(const char *in = __builtin_FILE(), int at = __builtin_LINE()) : file(in), line(at)
    {
    }
};

void sync_block(Site site);
void sync_warp(unsigned mask, Site site);
unsigned ballot(unsigned mask, bool vote, Site site);
uint64_t shuffle_bits(unsigned mask, uint64_t bits, int source_lane, int width, Site site);
[[noreturn]] void trap(Site site);
/* On a realistic GPU, moves a maths function's result by up to `ulps`. */
float approximate(float result, int ulps);

template <typename To, typename From> inline To bit_cast(From from)
{
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

template <typename T> inline T shuffle(unsigned mask, T value, int source, int width, Site site)
{
    static_assert(sizeof(T) == 4 || sizeof(T) == 8);
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = shuffle_bits(mask, bits, source, width, site);
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Keeps the compiler from fusing the operation that made `value` with the next. */
inline float rounded(float value)
{
    volatile float kept = value;
    return kept;
}

} // namespace emu

static const uint3 &threadIdx = emu::position.thread, &blockIdx = emu::position.block;
static const dim3 &blockDim = emu::position.block_size, &gridDim = emu::position.grid_size;

inline void __syncthreads(emu::Site site = {})
{
    emu::sync_block(site);
}

inline void __syncwarp(unsigned mask = ~0u, emu::Site site = {})
{
    emu::sync_warp(mask, site);
}

inline unsigned __ballot_sync(unsigned mask, int vote, emu::Site site = {})
{
    return emu::ballot(mask, vote != 0, site);
}

[[noreturn]] inline void __trap(emu::Site site = {})
{
    emu::trap(site);
}

template <typename T>
inline T __shfl_sync(unsigned mask, T value, int lane, int width = 32, emu::Site site = {})
{
    int first = emu::position.lane & -width;
    return emu::shuffle(mask, value, first + (lane & (width - 1)), width, site);
}

template <typename T>
inline T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32, emu::Site site = {})
{
    int lane = emu::position.lane, source = lane - (int)(delta & 31);
    return emu::shuffle(mask, value, source < (lane & -width) ? lane : source, width, site);
}

template <typename T>
inline T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32,
                          emu::Site site = {})
{
    int lane = emu::position.lane, source = lane + (int)(delta & 31);
    return emu::shuffle(mask, value, source > (lane | (width - 1)) ? lane : source, width, site);
}

template <typename T>
inline T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32, emu::Site site = {})
{
    int lane = emu::position.lane, source = lane ^ (flip & 31);
    return emu::shuffle(mask, value, source > (lane | (width - 1)) ? lane : source, width, site);
}

/* There are none for floating point, whose sums would have no fixed order. */
#define EMU_ATOMIC(name, type, result)                                                             \
    inline type name(type(*address), type value)                                                   \
    {                                                                                              \
        type old = *address;                                                                       \
        *address = (type)(result);                                                                 \
        return old;                                                                                \
    }
#define EMU_ATOMICS(type)                                                                          \
    EMU_ATOMIC(atomicAdd, type, (unsigned long long)old + (unsigned long long)value)               \
    EMU_ATOMIC(atomicMin, type, value < old ? value : old)                                         \
    EMU_ATOMIC(atomicMax, type, value > old ? value : old)
EMU_ATOMICS(int)
EMU_ATOMICS(unsigned)
EMU_ATOMICS(unsigned long long)
#undef EMU_ATOMICS
#undef EMU_ATOMIC

#define EMU_FUNCTION(type, name, parameters, result)                                               \
    inline type name parameters                                                                    \
    {                                                                                              \
        return result;                                                                             \
    }
#define EMU_MIN_MAX(type)                                                                          \
    EMU_FUNCTION(type, min, (type a, type b), a < b ? a : b)                                       \
    EMU_FUNCTION(type, max, (type a, type b), a > b ? a : b)
EMU_MIN_MAX(int)
EMU_MIN_MAX(unsigned)
EMU_MIN_MAX(long)
EMU_MIN_MAX(unsigned long)
EMU_MIN_MAX(long long)
EMU_MIN_MAX(unsigned long long)
EMU_FUNCTION(float, min, (float a, float b), fminf(a, b))
EMU_FUNCTION(float, max, (float a, float b), fmaxf(a, b))
EMU_FUNCTION(double, min, (double a, double b), fmin(a, b))
EMU_FUNCTION(double, max, (double a, double b), fmax(a, b))
EMU_FUNCTION(int, __popc, (unsigned x), __builtin_popcount(x))
EMU_FUNCTION(int, __ffs, (int x), __builtin_ffs(x))
EMU_FUNCTION(unsigned, __umulhi, (unsigned a, unsigned b), (unsigned)((uint64_t)a *b >> 32))
EMU_FUNCTION(unsigned, __float_as_uint, (float x), emu::bit_cast<unsigned>(x))
EMU_FUNCTION(float, __uint_as_float, (unsigned x), emu::bit_cast<float>(x))
EMU_FUNCTION(float, __fmul_rn, (float a, float b), emu::rounded((a) * (b)))
EMU_FUNCTION(float, __fdividef, (float a, float b),
             fabsf(b) > 0x1p126f ? a * copysignf(0, b) : emu::approximate(a / b, 2))
#undef EMU_MIN_MAX
#undef EMU_FUNCTION

namespace emu
{

inline float fast_exp(float x)
{
    return approximate(expf(x), 2 + (int)fminf(fabsf(1.173f * x), 128));
}

} // namespace emu

/* With about the largest errors that CUDA documents. Macros, since the C library declares these
 * names for itself. */
#define __expf(x) emu::fast_exp(x)
#define expf(x) emu::approximate(expf(x), 2)
#define log1pf(x) emu::approximate(log1pf(x), 1)
#define atan2f(y, x) emu::approximate(atan2f(y, x), 3)
#define powf(x, y) emu::approximate(powf(x, y), 4)

#endif
