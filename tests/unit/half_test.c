#include "base/half.h"
#include "support/test.h"

static unsigned to_half(float value)
{
    uint16_t half = 0;
    yd__halves_from_floats(&half, &value, 1);
    return half;
}

static float *every_half(void)
{
    uint16_t *halves = (uint16_t *)test_alloc(0x10000, sizeof *halves);
    float *floats = (float *)test_alloc(0x10000, sizeof *floats);
    for (int i = 0; i < 0x10000; i++) halves[i] = (uint16_t)i;
    yd__halves_to_floats(floats, halves, 0x10000);
    return floats;
}

TEST(every_half_widens_exactly)
{
    const float *floats = every_half();
    for (int i = 0; i < 0x7C00; i++) {
        int exponent = i >> 10, fraction = i & 0x3FF;
        double wanted = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
        CHECK_EQ(floats[i], wanted);
        CHECK_EQ(floats[i + 0x8000], -wanted);
    }
    CHECK(signbit(floats[0x8000]));
    CHECK_EQ(floats[0xFC00], -INFINITY);
    CHECK(isnan(floats[0x7C01]));
}

TEST(halves_round_to_nearest_and_ties_to_even)
{
    const float *floats = every_half();
    for (unsigned i = 0; i < 0x7C00; i++) {
        float middle = (floats[i] + (i + 1 < 0x7C00 ? floats[i + 1] : 65536)) / 2;
        CHECK_INT(to_half(nextafterf(middle, 0)), i);
        CHECK_INT(to_half(-middle), 0x8000 + i + i % 2);
        CHECK_INT(to_half(nextafterf(middle, INFINITY)), i + 1);
    }
    CHECK_INT(to_half(1e30f), 0x7C00);
    CHECK_INT(to_half(-INFINITY), 0xFC00);
    CHECK_INT(to_half(1e-40f), 0);
    CHECK_INT(to_half(NAN) & 0x7FFF, 0x7E00);
}

TEST(rounding_through_half_keeps_to_its_count)
{
    float values[301];
    for (int i = 0; i < 301; i++) values[i] = 2049.5f;
    yd__round_through_half(values, 300);
    CHECK_EQ(values[0], 2050);
    CHECK_EQ(values[299], 2050);
    CHECK_EQ(values[300], 2049.5f);
}
