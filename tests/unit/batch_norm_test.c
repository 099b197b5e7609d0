#include "support/oracle.h"

typedef struct problem {
    yd__activation activation;
    int n, h, w, c, margin;
    size_t count;
    double *z, *gamma, *beta, *residual;
} problem;

static void moments(const problem *p, int c, double *mean, double *variance)
{
    const double pixels = (double)p->n * p->h * p->w;
    *mean = *variance = 0;
    for (size_t i = c; i < p->count; i += p->c) *mean += p->z[i] / pixels;
    for (size_t i = c; i < p->count; i += p->c)
        *variance += (p->z[i] - *mean) * (p->z[i] - *mean) / pixels;
}

static void forward(const void *context, double *y)
{
    const problem *p = context;
    for (int c = 0; c < p->c; c++) {
        double mean, variance;
        moments(p, c, &mean, &variance);
        double scale = p->gamma[c] / sqrt(variance + 1e-3);
        for (size_t i = c; i < p->count; i += p->c)
            y[i] = oracle_activation(p->activation, (p->z[i] - mean) * scale + p->beta[c]) +
                   p->residual[i];
    }
}

static yd__view view(yd__device *device, const problem *p, const float *values)
{
    return test_view(device, values, p->n, p->h, p->w, p->c, p->margin);
}

static float *channels_to_device(yd__device *device, const problem *p, const float *values)
{
    return test_to_device(device, values, p->c * sizeof(float));
}

static float *channels_from_device(yd__device *device, const problem *p, const float *values)
{
    return test_from_device(device, values, p->c * sizeof(float));
}

/* Draws the problem's arrays. The running mean starts as the beta, and the variance as the gamma.
 */
static yd__bn_op pose(yd__device *device, problem *p, yd__random *random)
{
    p->count = (size_t)p->n * p->h * p->w * p->c;
    const float *z = test_random_floats(random, p->count, 3),
                *residual = test_random_floats(random, p->count, 1);
    const float *gamma = test_random_floats(random, p->c, 2),
                *beta = test_random_floats(random, p->c, 1);
    p->z = oracle_widen(z, p->count), p->residual = oracle_widen(residual, p->count);
    p->gamma = oracle_widen(gamma, p->c), p->beta = oracle_widen(beta, p->c);
    double *sums = test_alloc(2 * (size_t)p->c, sizeof *sums);
    for (size_t i = 0; i < p->count; i++)
        sums[i % p->c] += p->z[i], sums[p->c + i % p->c] += p->z[i] * p->z[i];

    yd__bn_op op = {
        .z = view(device, p, z), .y = view(device, p, NULL), .residual = view(device, p, residual)};
    op.activation = p->activation;
    op.gamma = channels_to_device(device, p, gamma), op.beta = channels_to_device(device, p, beta);
    op.running_mean = channels_to_device(device, p, beta);
    op.running_variance = channels_to_device(device, p, gamma);
    op.stats = test_to_device(device, sums, 2 * sizeof(double) * p->c);
    op.count = (double)p->n * p->h * p->w;
    op.saved_stats = test_to_device(device, NULL, 2 * sizeof(float) * p->c);
    yd__conv_op conv = {.conv = {p->c, p->c, 1, 1, 0, 1, 1}, .x = op.z, .y = op.z};
    op.workspace =
        test_to_device(device, NULL, device->train->conv_backward_workspace(device, &conv));
    return op;
}

static void check_forward(yd__device *device, const problem *p, const yd__bn_op *op)
{
    double *y = test_alloc(p->count, sizeof *y);
    forward(p, y);
    device->train->bn_forward(device, op);
    oracle_check(device->description, test_view_values(device, &op->y), y, p->count, 2e-6);
    test_check_margins(device, &op->y);
    const float *means = channels_from_device(device, p, op->running_mean);
    const float *variances = channels_from_device(device, p, op->running_variance);
    for (int c = 0; c < p->c; c++) {
        double mean, variance;
        moments(p, c, &mean, &variance);
        CHECK_NEAR(means[c], 0.97 * p->beta[c] + 0.03 * mean, 1e-6);
        CHECK_NEAR(variances[c], 0.97 * p->gamma[c] + 0.03 * variance * op->count / (op->count - 1),
                   1e-6);
    }
}

static void check_backward(yd__device *device, const problem *p, yd__bn_op op, yd__random *random)
{
    const char *name = test_format("%s, %d channels", device->description, p->c);
    const float *dy = test_random_floats(random, p->count, 1),
                *start = test_random_floats(random, p->count, 1);
    op.accumulate = p->margin > 0;
    op.y = view(device, p, dy);
    op.residual = view(device, p, op.accumulate ? start : NULL);
    op.gamma_gradient = channels_to_device(device, p, start);
    op.beta_gradient = channels_to_device(device, p, start);
    device->train->bn_backward_reduce(device, &op);
    device->train->bn_backward(device, &op);
    test_check_margins(device, &op.z);
    test_check_margins(device, &op.residual);

    const float *residual = test_view_values(device, &op.residual);
    const float *gamma =
        oracle_added(channels_from_device(device, p, op.gamma_gradient), start, p->c);
    const float *beta =
        oracle_added(channels_from_device(device, p, op.beta_gradient), start, p->c);
    if (op.accumulate) residual = oracle_added(residual, start, p->count);
    oracle_check_gradient(name, forward, p, dy, p->count, p->z, test_view_values(device, &op.z),
                          p->count);
    oracle_check_gradient(name, forward, p, dy, p->count, p->residual, residual, p->count);
    oracle_check_gradient(name, forward, p, dy, p->count, p->gamma, gamma, p->c);
    oracle_check_gradient(name, forward, p, dy, p->count, p->beta, beta, p->c);
}

static void check_cases(yd__device *device)
{
    problem cases[] = {
        {{YD__ACT_SILU, 0}, .n = 2, .h = 13, .w = 9, .c = 16, .margin = 0},
        {{YD__ACT_SILU, 0}, .n = 3, .h = 1, .w = 1, .c = 1, .margin = 2},
        {{YD__ACT_SILU, 0}, .n = 1, .h = 2, .w = 3, .c = 277, .margin = 1},
        {{YD__ACT_LEAKY_RELU, 0.1f}, .n = 2, .h = 5, .w = 3, .c = 7, .margin = 0},
        {{YD__ACT_HARDSWISH, 0}, .n = 1, .h = 11, .w = 10, .c = 21, .margin = 3},
        {{YD__ACT_NONE, 0}, .n = 2, .h = 3, .w = 3, .c = 9, .margin = 0},
    };
    yd__random random = yd__random_stream(1, YD__RANDOM_SYNTHETIC, 0, 0);
    for (int i = 0; i < YD__COUNT(cases); i++) {
        yd__bn_op op = pose(device, &cases[i], &random);
        check_forward(device, &cases[i], &op);
        check_backward(device, &cases[i], op, &random);
    }
}

TEST(forward_matches_the_definition_and_backward_its_differences)
{
    test_each_device(check_cases);
}

static void check_no_image(yd__device *device)
{
    problem p = {{YD__ACT_SILU, 0}, .n = 0, .h = 2, .w = 2, .c = 5};
    yd__random random = yd__random_stream(2, YD__RANDOM_SYNTHETIC, 0, 0);
    yd__bn_op op = pose(device, &p, &random);
    op.stats = test_to_device(device, NULL, 2 * sizeof(double) * p.c);
    device->train->bn_forward(device, &op);
    device->train->bn_backward_reduce(device, &op);
    device->train->bn_backward(device, &op);
    oracle_check("running mean", channels_from_device(device, &p, op.running_mean), p.beta, p.c, 0);
    const double *sums = test_from_device(device, op.stats, 2 * sizeof(double) * p.c);
    for (int i = 0; i < 2 * p.c; i++) CHECK_EQ(sums[i], 0);
}

TEST(no_image_adds_nothing_and_keeps_the_statistics)
{
    test_each_device(check_no_image);
}

/* Each value by itself, so that a large one cannot hide the error of a small one. */
static void check_silu(yd__device *device)
{
    enum { COUNT = 4001 };
    float x[COUNT], one = 1;
    for (int i = 0; i < COUNT; i++) x[i] = (float)(i - 2000) / 20;
    x[0] = NAN;
    yd__conv_op op = {.conv = {1, 1, 1, 1, 0, 1, 1}, .activation.kind = YD__ACT_SILU};
    void *packed = test_to_device(device, NULL, device->ops->packed_bytes(device, &op.conv));
    const yd__pack_op pack = {op.conv, test_to_device(device, &one, sizeof one), false, packed};
    device->ops->pack(device, &pack, 1);
    op.packed = packed;
    op.x = test_view(device, x, 1, 1, COUNT, 1, 0);
    op.y = test_view(device, NULL, 1, 1, COUNT, 1, 0);
    op.workspace =
        test_to_device(device, NULL, device->train->conv_backward_workspace(device, &op));
    device->ops->conv_forward(device, &op);
    const float *y = test_view_values(device, &op.y);
    CHECK(isnan(y[0]));
    for (int i = 1; i < COUNT; i++) {
        double wanted = oracle_activation(op.activation, x[i]);
        CHECK_NEAR(y[i], wanted, 5e-7 * fabs(wanted) + 1e-8);
    }
}

TEST(silu_is_accurate_everywhere_and_keeps_nan)
{
    test_each_device(check_silu);
}
