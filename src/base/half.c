#include "base/half.h"

#include <string.h>

/* The conversions have no branch and work on blocks of a fixed size, so that -O2 vectorises them.
 */
enum { YD__HALF_BLOCK = 64 };

static inline uint32_t yd__half_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float yd__half_bits_float(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t yd__half_choose(bool condition, uint32_t yes, uint32_t no)
{
    uint32_t mask = 0u - (uint32_t)condition;
    return (yes & mask) | (no & ~mask);
}

static inline uint16_t yd__half_from_float(float value)
{
    uint32_t bits = yd__half_float_bits(value), size = bits & 0x7FFFFFFFu;
    /* Moves the exponent's bias from 127 to 15, and rounds 13 bits away. */
    uint32_t half = (size - (112u << 23) + 0xFFFu + ((size >> 13) & 1)) >> 13;
    /* Floats from 0.5 up are 2^-24 apart, as subnormal halves are, so the addition rounds. */
    uint32_t subnormal = yd__half_float_bits(yd__half_bits_float(size) + 0.5f) & 0x7FFu;
    half = yd__half_choose(size < 113u << 23, subnormal, half);
    half = yd__half_choose(size >= 143u << 23, 0x7C00u, half);
    half = yd__half_choose(size > 255u << 23, 0x7E00u, half);
    return (uint16_t)(half | ((bits >> 16) & 0x8000u));
}

static inline float yd__half_to_float(uint32_t half)
{
    uint32_t size = half & 0x7FFFu;
    uint32_t bits = (size << 13) + yd__half_choose(size >= 0x7C00u, 224u << 23, 112u << 23);
    uint32_t subnormal = yd__half_float_bits((float)(int32_t)size * 0x1p-24f);
    bits = yd__half_choose(size < 0x400u, subnormal, bits);
    return yd__half_bits_float(bits | ((half & 0x8000u) << 16));
}

void yd__halves_from_floats(void *halves, const float *floats, size_t count)
{
    char *out = (char *)halves;
    uint16_t block[YD__HALF_BLOCK];
    size_t at = 0;
    for (; count - at >= YD__HALF_BLOCK; at += YD__HALF_BLOCK) {
        for (int i = 0; i < YD__HALF_BLOCK; i++) block[i] = yd__half_from_float(floats[at + i]);
        memcpy(out + at * sizeof *block, block, sizeof block);
    }
    for (; at < count; at++) {
        block[0] = yd__half_from_float(floats[at]);
        memcpy(out + at * sizeof *block, block, sizeof *block);
    }
}

void yd__halves_to_floats(float *floats, const void *halves, size_t count)
{
    const char *in = (const char *)halves;
    uint16_t block[YD__HALF_BLOCK];
    size_t at = 0;
    for (; count - at >= YD__HALF_BLOCK; at += YD__HALF_BLOCK) {
        memcpy(block, in + at * sizeof *block, sizeof block);
        for (int i = 0; i < YD__HALF_BLOCK; i++) floats[at + i] = yd__half_to_float(block[i]);
    }
    for (; at < count; at++) {
        memcpy(block, in + at * sizeof *block, sizeof *block);
        floats[at] = yd__half_to_float(block[0]);
    }
}

void yd__round_through_half(float *values, size_t count)
{
    uint16_t halves[YD__HALF_BLOCK];
    for (size_t at = 0; at < count; at += YD__HALF_BLOCK) {
        size_t length = YD__MIN(count - at, (size_t)YD__HALF_BLOCK);
        yd__halves_from_floats(halves, values + at, length);
        yd__halves_to_floats(values + at, halves, length);
    }
}
