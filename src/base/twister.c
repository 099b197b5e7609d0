#include "base/twister.h"

enum { YD__TWISTER_REACH = 397 };

static uint32_t yd__twister_fold(uint32_t word)
{
    return word ^ word >> 30;
}

/* Python seeds by an array, here of one number: two passes stir it into a fixed state. */
void yd__twister_seed(yd__twister *twister, uint32_t seed)
{
    uint32_t *words = twister->words, at = 1;
    words[0] = 19650218;
    for (uint32_t i = 1; i < YD__TWISTER_WORDS; i++)
        words[i] = 1812433253u * yd__twister_fold(words[i - 1]) + i;
    for (int step = 0; step < 2 * YD__TWISTER_WORDS - 1; step++) {
        const uint32_t folded = yd__twister_fold(words[at - 1]);
        words[at] = step < YD__TWISTER_WORDS ? (words[at] ^ folded * 1664525u) + seed
                                             : (words[at] ^ folded * 1566083941u) - at;
        if (++at < YD__TWISTER_WORDS) continue;
        words[0] = words[YD__TWISTER_WORDS - 1];
        at = 1;
    }
    words[0] = 0x80000000u;
    twister->next = 0;
}

static uint32_t yd__twister_bits(yd__twister *twister)
{
    uint32_t *words = twister->words;
    const int at = twister->next, after = (at + 1) % YD__TWISTER_WORDS;
    const uint32_t joined = (words[at] & 0x80000000u) | (words[after] & 0x7FFFFFFFu);
    uint32_t bits = words[(at + YD__TWISTER_REACH) % YD__TWISTER_WORDS] ^ joined >> 1 ^
                    (joined & 1 ? 0x9908B0DFu : 0);
    words[at] = bits;
    twister->next = after;
    bits ^= bits >> 11;
    bits ^= bits << 7 & 0x9D2C5680u;
    bits ^= bits << 15 & 0xEFC60000u;
    return bits ^ bits >> 18;
}

double yd__twister_draw(yd__twister *twister)
{
    const uint64_t high = yd__twister_bits(twister) >> 5, low = yd__twister_bits(twister) >> 6;
    return (double)(high << 26 | low) / (double)(UINT64_C(1) << 53);
}
