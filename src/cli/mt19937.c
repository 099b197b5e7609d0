#include "cli/mt19937.h"

enum { YD__MT19937_SHIFT = 397 };

static uint32_t yd__mt19937_fold(uint32_t word)
{
    return word ^ word >> 30;
}

/* Python seeds by an array, here of one number: two passes mix it into a fixed state. */
void yd__mt19937_seed(yd__mt19937 *random, uint32_t seed)
{
    uint32_t *words = random->words, at = 1;
    words[0] = 19650218;
    for (uint32_t i = 1; i < YD__MT19937_WORDS; i++)
        words[i] = 1812433253u * yd__mt19937_fold(words[i - 1]) + i;
    for (int step = 0; step < 2 * YD__MT19937_WORDS - 1; step++) {
        const uint32_t folded = yd__mt19937_fold(words[at - 1]);
        words[at] = step < YD__MT19937_WORDS ? (words[at] ^ folded * 1664525u) + seed
                                             : (words[at] ^ folded * 1566083941u) - at;
        if (++at < YD__MT19937_WORDS) continue;
        words[0] = words[YD__MT19937_WORDS - 1];
        at = 1;
    }
    words[0] = 0x80000000u;
    random->next = 0;
}

static uint32_t yd__mt19937_bits(yd__mt19937 *random)
{
    uint32_t *words = random->words;
    const int at = random->next, after = (at + 1) % YD__MT19937_WORDS;
    const uint32_t joined = (words[at] & 0x80000000u) | (words[after] & 0x7FFFFFFFu);
    uint32_t bits = words[(at + YD__MT19937_SHIFT) % YD__MT19937_WORDS] ^ joined >> 1 ^
                    (joined & 1 ? 0x9908B0DFu : 0);
    words[at] = bits;
    random->next = after;
    bits ^= bits >> 11;
    bits ^= bits << 7 & 0x9D2C5680u;
    bits ^= bits << 15 & 0xEFC60000u;
    return bits ^ bits >> 18;
}

double yd__mt19937_draw(yd__mt19937 *random)
{
    const uint64_t high = yd__mt19937_bits(random) >> 5, low = yd__mt19937_bits(random) >> 6;
    return (double)(high << 26 | low) / (double)(UINT64_C(1) << 53);
}
