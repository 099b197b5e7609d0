/* Eight floats at a time, for the matrix products. */
#ifndef TESTS_GPU_EMULATOR_VECTORS_H
#define TESTS_GPU_EMULATOR_VECTORS_H

#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace emu
{

typedef float Floats __attribute__((vector_size(32)));

/* `count` is a multiple of 8. */
inline void widen(float *to, const uint16_t *from, int count, bool bfloat)
{
    if (bfloat) {
        for (int i = 0; i < count; i++) to[i] = __bfloat162float({from[i]});
        return;
    }
#ifdef __F16C__
    for (int i = 0; i < count; i += 8) {
        Floats wide;
        asm("vcvtph2ps %1, %0" : "=x"(wide) : "m"(*(const uint16_t(*)[8])(from + i)));
        memcpy(to + i, &wide, sizeof wide);
    }
#else
    for (int i = 0; i < count; i++) to[i] = __half2float({from[i]});
#endif
}

} // namespace emu

#endif
