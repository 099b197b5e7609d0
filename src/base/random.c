#include "base/random.h"

#include <math.h>

/* SplitMix64's step and finaliser: a bijection in which each input bit reaches every output bit. */
static uint64_t yd__random_mix(uint64_t x)
{
    x += 0x9E3779B97F4A7C15u;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9u;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBu;
    return x ^ (x >> 31);
}

yd__random yd__random_stream(uint64_t seed, yd__random_purpose purpose, uint64_t epoch,
                             uint64_t position)
{
    yd__random random = YD__ZERO;
    random.key = yd__random_mix(yd__random_mix(seed) ^ (uint64_t)purpose);
    random.key = yd__random_mix(yd__random_mix(random.key ^ epoch) ^ position);
    return random;
}

uint64_t yd__random_bits(yd__random *random)
{
    return yd__random_mix(random->key ^ yd__random_mix(random->counter++));
}

int yd__random_below(yd__random *random, int bound)
{
    return (int)(yd__random_bits(random) % (uint64_t)bound);
}

double yd__random_uniform(yd__random *random, double low, double high)
{
    return low + (high - low) * ((double)(yd__random_bits(random) >> 11) * 0x1p-53);
}

double yd__random_normal(yd__random *random)
{
    double radius = sqrt(-2 * log(1 - yd__random_uniform(random, 0, 1)));
    return radius * cos(yd__random_uniform(random, 0, 2 * YD__PI));
}

void yd__random_shuffle(yd__random *random, int *items, int count)
{
    for (int i = count - 1; i > 0; i--) {
        int other = yd__random_below(random, i + 1), item = items[i];
        items[i] = items[other];
        items[other] = item;
    }
}

uint64_t yd__hash(uint64_t hash, const void *bytes, size_t size)
{
    const unsigned char *at = (const unsigned char *)bytes;
    for (size_t i = 0; i < size; i++) hash = (hash ^ at[i]) * 0x100000001B3u;
    return yd__random_mix(hash ^ size);
}
