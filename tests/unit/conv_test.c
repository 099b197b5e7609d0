#include "support/oracle.h"

typedef struct conv_case {
    yd__conv conv; /* in, out, kernel, stride, padding, dilation, groups */
    int n, h, w, margin;
} conv_case;

/* Small enough to differentiate. */
static const conv_case awkward[] = {
    {{3, 16, 6, 2, 2, 1, 1}, 2, 10, 12, 0}, /* the stem, whose tap rows are read whole */
    {{1, 1, 1, 1, 0, 1, 1}, 1, 1, 1, 0},
    {{5, 7, 3, 1, 1, 1, 1}, 2, 1, 9, 0},
    {{7, 19, 3, 1, 1, 1, 1}, 1, 5, 1, 3},
    {{17, 9, 3, 2, 1, 1, 1}, 2, 7, 5, 0},
    {{6, 5, 1, 2, 0, 1, 1}, 1, 5, 6, 1}, /* three of the four phases have no tap */
    {{4, 6, 5, 3, 2, 1, 1}, 1, 8, 2, 0},
    {{4, 6, 3, 2, 2, 2, 1}, 1, 7, 8, 0},
    {{6, 9, 3, 1, 3, 3, 3}, 1, 5, 4, 2},
    {{8, 8, 3, 2, 1, 1, 8}, 2, 4, 5, 0},
    {{3, 4, 2, 1, 0, 1, 1}, 1, 3, 3, 0},
    {{2, 3, 7, 1, 5, 1, 1}, 1, 2, 2, 0},
    {{4, 3, 3, 4, 3, 3, 1}, 1, 9, 10, 0},
    {{3, 16, 3, 2, 1, 1, 1}, 2, 10, 12, 0}, /* the anchor-free models' stem */
    {{21, 21, 5, 1, 2, 1, 21}, 2, 6, 7, 3}, /* depthwise */
    {{5, 5, 1, 2, 0, 1, 5}, 1, 5, 4, 0},
    {{12, 24, 3, 2, 1, 1, 12}, 1, 5, 6, 1}, /* narrow groups, in bundles */
    {{20, 10, 3, 1, 1, 1, 10}, 1, 4, 3, 0},
};

/* Every tile shape, and several blocks and shards. */
static const conv_case large[] = {
    {{16, 16, 3, 1, 1, 1, 1}, 3, 33, 35, 0},
    {{32, 64, 3, 2, 1, 1, 1}, 2, 13, 15, 8},
    {{48, 255, 1, 1, 0, 1, 1}, 2, 7, 9, 0},
    {{110, 40, 3, 1, 1, 1, 1}, 1, 6, 5, 4},
    {{26, 300, 1, 1, 0, 1, 1}, 1, 4, 5, 1},
    {{4, 12, 1, 1, 0, 1, 1}, 2, 120, 110, 0},
    {{8, 8, 3, 1, 1, 1, 1}, 0, 4, 4, 0},
    {{80, 80, 3, 1, 1, 1, 80}, 3, 33, 35, 0},
    {{150, 150, 3, 2, 2, 2, 150}, 1, 9, 12, 2},
    {{40, 140, 3, 1, 1, 1, 2}, 1, 5, 6, 0},
    {{8, 8, 3, 1, 1, 1, 8}, 0, 4, 4, 0},
    /* Phases with no tap, in whole blocks, which are prefetched. */
    {{24, 40, 1, 2, 0, 1, 1}, 2, 30, 34, 0},
    {{8, 12, 2, 3, 0, 1, 1}, 2, 40, 41, 0},
    {{20, 20, 1, 2, 0, 1, 20}, 2, 30, 34, 0},
    /* Each of Winograd's schemes, with tiles that overhang. */
    {{16, 48, 3, 1, 1, 1, 1}, 2, 1, 2, 0},
    {{32, 80, 3, 1, 1, 1, 1}, 2, 7, 9, 5},
    {{16, 16, 3, 1, 1, 1, 1}, 5, 50, 53, 0},
    {{272, 256, 3, 1, 1, 1, 1}, 1, 3, 5, 0},
    {{64, 80, 3, 2, 1, 1, 1}, 2, 9, 14, 3},
    {{64, 64, 3, 2, 1, 1, 1}, 1, 1, 7, 0},
    {{136, 248, 3, 2, 1, 1, 1}, 1, 5, 3, 0},
    {{19, 66, 3, 1, 1, 1, 1}, 1, 14, 18, 1}, /* partial vectors */
    {{35, 41, 3, 2, 1, 1, 1}, 1, 13, 14, 0},
    {{16, 16, 3, 1, 1, 1, 1}, 0, 4, 4, 0},
    /* The stem's bands and blocks, and its direct form for views with gaps. */
    {{3, 16, 6, 2, 2, 1, 1}, 2, 19, 203, 0},
    {{3, 75, 6, 2, 2, 1, 1}, 1, 2, 97, 0},
    {{3, 16, 6, 2, 2, 1, 1}, 1, 8, 6, 1},
    {{3, 16, 6, 2, 2, 1, 1}, 0, 4, 4, 0},
};

typedef struct problem {
    conv_case c;
    const char *name;
    int out_h, out_w;
    size_t inputs, outputs, weight_count;
    float *x, *weights, *dy;
    double *wide_x, *wide_weights;
    yd__conv_op op;
} problem;

/* Visits every product. With `dx` and `dw`, it also sends `dy` back along each. */
static void convolve(const problem *p, double *y, double *dx, double *dw)
{
    const yd__conv *conv = &p->c.conv;
    const int in = conv->in_channels / conv->groups, out = conv->out_channels / conv->groups;
    const int taps = conv->kernel * conv->kernel;
    for (size_t at = 0; at < p->outputs; at++) {
        int o = (int)(at % conv->out_channels), cell = (int)(at / conv->out_channels);
        int image = cell / (p->out_w * p->out_h), row = cell / p->out_w % p->out_h;
        y[at] = 0;
        for (int tap = 0; tap < taps; tap++) {
            int sy = row * conv->stride - conv->padding + tap / conv->kernel * conv->dilation;
            int sx = cell % p->out_w * conv->stride - conv->padding +
                     tap % conv->kernel * conv->dilation;
            if (sy < 0 || sy >= p->c.h || sx < 0 || sx >= p->c.w) continue;
            for (int i = 0; i < in; i++) {
                int source =
                    ((image * p->c.h + sy) * p->c.w + sx) * conv->in_channels + o / out * in + i;
                int weight = (o * in + i) * taps + tap;
                y[at] += p->wide_x[source] * p->wide_weights[weight];
                if (!dx) continue;
                dx[source] += p->dy[at] * p->wide_weights[weight];
                dw[weight] += p->dy[at] * p->wide_x[source];
            }
        }
    }
}

static void forward(const void *context, double *y)
{
    convolve(context, y, NULL, NULL);
}

static yd__view input_view(yd__device *device, const problem *p, const float *values)
{
    return test_view(device, values, p->c.n, p->c.h, p->c.w, p->c.conv.in_channels, p->c.margin);
}

static yd__view output_view(yd__device *device, const problem *p, const float *values)
{
    return test_view(device, values, p->c.n, p->out_h, p->out_w, p->c.conv.out_channels,
                     p->c.margin);
}

static problem pose(yd__device *device, const conv_case *c, yd__random *random)
{
    const yd__conv *conv = &c->conv;
    problem p = {.c = *c, .op.conv = *conv};
    p.name = test_format("%s, %d to %d, kernel %d, stride %d", device->description,
                         conv->in_channels, conv->out_channels, conv->kernel, conv->stride);
    p.out_h = yd__conv_output_side(conv, c->h);
    p.out_w = yd__conv_output_side(conv, c->w);
    p.inputs = (size_t)c->n * c->h * c->w * conv->in_channels;
    p.outputs = (size_t)c->n * p.out_h * p.out_w * conv->out_channels;
    p.weight_count =
        (size_t)conv->out_channels * conv->in_channels / conv->groups * conv->kernel * conv->kernel;
    p.x = test_random_floats(random, p.inputs, 1);
    p.weights = test_random_floats(random, p.weight_count, 0.3);
    p.dy = test_random_floats(random, p.outputs, 1);
    p.wide_x = oracle_widen(p.x, p.inputs);
    p.wide_weights = oracle_widen(p.weights, p.weight_count);

    void *packed = test_to_device(device, NULL, device->ops->packed_bytes(device, conv));
    const yd__pack_op pack = {
        *conv, test_to_device(device, p.weights, p.weight_count * sizeof(float)), true, packed};
    device->ops->pack(device, &pack, 1);
    p.op.packed = packed;
    p.op.x = input_view(device, &p, p.x);
    p.op.y = output_view(device, &p, NULL);
    p.op.workspace =
        test_to_device(device, NULL, device->train->conv_backward_workspace(device, &p.op));
    return p;
}

static void check_training_forward(yd__device *device, const problem *p, const double *y)
{
    const int channels = p->c.conv.out_channels;
    yd__conv_op op = p->op;
    op.stats = test_to_device(device, NULL, 2 * sizeof(double) * channels);
    device->ops->conv_forward(device, &op);
    oracle_check(p->name, test_view_values(device, &op.y), y, p->outputs, 2e-6);
    test_check_margins(device, &op.y);

    const double *sums = test_from_device(device, op.stats, 2 * sizeof(double) * channels);
    for (int c = 0; c < channels; c++) {
        double sum = 0, size = 0, squares = 0;
        for (size_t i = c; i < p->outputs; i += channels)
            sum += y[i], size += fabs(y[i]), squares += y[i] * y[i];
        CHECK_NEAR(sums[c], sum, 1e-5 * size);
        CHECK_NEAR(sums[channels + c], squares, 1e-5 * squares);
    }
}

static void check_fused_forward(yd__device *device, const problem *p, const double *y,
                                yd__random *random)
{
    const size_t channels = (size_t)p->c.conv.out_channels;
    const float *affine = test_random_floats(random, 2 * channels, 1);
    yd__conv_op op = p->op;
    op.scale = test_to_device(device, affine, 2 * channels * sizeof(float));
    op.shift = op.scale + channels;
    op.activation.kind = YD__ACT_SILU;
    op.residual = output_view(device, p, p->dy);
    device->ops->conv_forward(device, &op);
    double *wanted = test_alloc(p->outputs, sizeof *wanted);
    for (size_t i = 0; i < p->outputs; i++)
        wanted[i] =
            p->dy[i] + oracle_activation(op.activation, y[i] * affine[i % channels] +
                                                            affine[channels + i % channels]);
    oracle_check(p->name, test_view_values(device, &op.y), wanted, p->outputs, 3e-6);
    test_check_margins(device, &op.y);
}

/* With `start`, the gradient is added to it, and it is taken off again. */
static float *data_gradient(yd__device *device, const problem *p, const float *start)
{
    yd__conv_op op = p->op;
    op.x = input_view(device, p, start);
    op.y = output_view(device, p, p->dy);
    op.accumulate = start != NULL;
    device->train->conv_backward_data(device, &op);
    test_check_margins(device, &op.x);
    float *got = test_view_values(device, &op.x);
    return start ? oracle_added(got, start, p->inputs) : got;
}

static float *weight_gradient(yd__device *device, const problem *p)
{
    const size_t channels = (size_t)p->c.conv.out_channels;
    yd__conv_op op = p->op;
    op.y = output_view(device, p, p->dy);
    op.weight_gradient = test_to_device(device, p->weights, p->weight_count * sizeof(float));
    op.bias_gradient = test_to_device(device, p->weights, channels * sizeof(float));
    device->train->conv_backward_weights(device, &op);

    double *bias = oracle_widen(p->weights, channels);
    for (size_t i = 0; i < p->outputs; i++) bias[i % channels] += p->dy[i];
    oracle_check(p->name, test_from_device(device, op.bias_gradient, channels * sizeof(float)),
                 bias, channels, 3e-6);
    return oracle_added(
        test_from_device(device, op.weight_gradient, p->weight_count * sizeof(float)), p->weights,
        p->weight_count);
}

static void check_case(yd__device *device, const conv_case *c)
{
    yd__random random = yd__random_stream(1, YD__RANDOM_SYNTHETIC, 0, 0);
    problem p = pose(device, c, &random);
    double *y = test_alloc(p.outputs, sizeof *y), *dx = test_alloc(p.inputs, sizeof *dx);
    double *dw = test_alloc(p.weight_count, sizeof *dw);
    convolve(&p, y, dx, dw);
    check_training_forward(device, &p, y);
    check_fused_forward(device, &p, y, &random);
    oracle_check(p.name, data_gradient(device, &p, NULL), dx, p.inputs, 3e-6);
    oracle_check(p.name, data_gradient(device, &p, p.x), dx, p.inputs, 3e-6);
    oracle_check(p.name, weight_gradient(device, &p), dw, p.weight_count, 3e-6);
}

static void check_all_cases(yd__device *device)
{
    for (int i = 0; i < YD__COUNT(awkward); i++) check_case(device, &awkward[i]);
    for (int i = 0; i < YD__COUNT(large); i++) check_case(device, &large[i]);
}

TEST(all_three_passes_match_the_definition)
{
    test_each_device(check_all_cases);
}

static void check_differences(yd__device *device)
{
    yd__random random = yd__random_stream(2, YD__RANDOM_SYNTHETIC, 0, 0);
    for (int i = 0; i < YD__COUNT(awkward); i++) {
        problem p = pose(device, &awkward[i], &random);
        oracle_check_gradient(p.name, forward, &p, p.dy, p.outputs, p.wide_x,
                              data_gradient(device, &p, NULL), p.inputs);
        oracle_check_gradient(p.name, forward, &p, p.dy, p.outputs, p.wide_weights,
                              weight_gradient(device, &p), p.weight_count);
    }
}

TEST(gradients_match_finite_differences)
{
    test_each_device(check_differences);
}

/* A BN of `z` whose statistics are made up, and whose sums have yet to be taken. */
static yd__bn_op made_up_bn(yd__device *device, yd__view z, void *workspace, yd__random *random)
{
    const size_t channels = (size_t)z.c, bytes = device->train->bn_accumulator_bytes(device, z.c);
    const float *terms =
        test_to_device(device, test_random_floats(random, 4 * channels, 1), 16 * channels);
    return (yd__bn_op){.z = z,
                       .activation.kind = YD__ACT_SILU,
                       .gamma = terms,
                       .beta = terms + channels,
                       .saved_stats = (float *)terms + 2 * channels,
                       .count = (double)yd__view_pixels(&z),
                       .accumulator = test_to_device(device, test_alloc(bytes, 1), bytes),
                       .workspace = workspace};
}

typedef struct layer_gradients {
    float *weights, *earlier_z;
} layer_gradients;

/* The backward pass of a convolution with BN, and that of the BN which made its input. */
static layer_gradients layer_backward(yd__device *device, const problem *p, bool fuses)
{
    yd__random random = yd__random_stream(4, YD__RANDOM_SYNTHETIC, 0, 0);
    const yd__view z = output_view(device, p, test_random_floats(&random, p->outputs, 1));
    yd__conv_bn_op op = {made_up_bn(device, z, p->op.workspace, &random), p->op, p->op};
    yd__bn_op earlier = made_up_bn(device, input_view(device, p, p->x), p->op.workspace, &random);
    op.bn.y = output_view(device, p, p->dy);
    op.wgrad.y = op.dgrad.y = z;
    op.wgrad.weight_gradient = test_to_device(device, p->weights, p->weight_count * sizeof(float));
    op.dgrad.x = earlier.y = input_view(device, p, p->x);
    op.dgrad.accumulate = true;
    op.bn.may_overwrite_y = earlier.may_overwrite_y = earlier.is_summed = fuses;
    const int split = earlier.z.c / 3;
    const yd__bn_ranges ranges = {
        {{earlier, split, earlier.z.c - split, split}, {earlier, 0, split, 0}}};

    device->train->bn_backward_reduce(device, &op.bn);
    if (fuses) {
        op.dgrad.bn_ranges = &ranges;
        CHECK(device->train->conv_bn_backward(device, &op));
    } else {
        device->train->bn_backward(device, &op.bn);
        device->train->conv_backward_weights(device, &op.wgrad);
        device->train->conv_backward_data(device, &op.dgrad);
    }
    device->train->bn_backward_reduce(device, &earlier);
    device->train->bn_backward(device, &earlier);
    test_check_margins(device, &op.dgrad.x);
    test_check_margins(device, &op.bn.y);
    return (layer_gradients){
        test_from_device(device, op.wgrad.weight_gradient, p->weight_count * sizeof(float)),
        test_view_values(device, &earlier.z)};
}

static void check_fused_layers(yd__device *device)
{
    yd__random random = yd__random_stream(5, YD__RANDOM_SYNTHETIC, 0, 0);
    for (int i = 0; i < YD__COUNT(awkward) + YD__COUNT(large); i++) {
        const conv_case *c = i < YD__COUNT(awkward) ? &awkward[i] : &large[i - YD__COUNT(awkward)];
        if (c->n == 0) continue;
        const problem p = pose(device, c, &random);
        const layer_gradients apart = layer_backward(device, &p, false);
        const layer_gradients fused = layer_backward(device, &p, true);
        CHECK_BYTES(fused.weights, apart.weights, p.weight_count * sizeof(float));
        oracle_check(p.name, fused.earlier_z, oracle_widen(apart.earlier_z, p.inputs), p.inputs,
                     2e-6);
    }
}

TEST(fusing_batch_norm_into_the_gradients_changes_only_the_order_of_its_sums)
{
    test_each_device(check_fused_layers);
}

static uint64_t hash_passes(int threads)
{
    yd__device *device = test_cpu(NULL, threads);
    yd__random random = yd__random_stream(3, YD__RANDOM_SYNTHETIC, 0, 0);
    uint64_t hash = 0;
    for (int i = 0; i < YD__COUNT(large); i++) {
        problem p = pose(device, &large[i], &random);
        size_t sum_bytes = 2 * sizeof(double) * p.op.y.c;
        p.op.stats = test_to_device(device, NULL, sum_bytes);
        device->ops->conv_forward(device, &p.op);
        hash = yd__hash(hash, test_view_values(device, &p.op.y), p.outputs * sizeof(float));
        hash = yd__hash(hash, test_from_device(device, p.op.stats, sum_bytes), sum_bytes);
        hash = yd__hash(hash, data_gradient(device, &p, NULL), p.inputs * sizeof(float));
        hash = yd__hash(hash, weight_gradient(device, &p), p.weight_count * sizeof(float));
        if (p.c.n == 0) continue;
        const layer_gradients fused = layer_backward(device, &p, true);
        hash = yd__hash(hash, fused.weights, p.weight_count * sizeof(float));
        hash = yd__hash(hash, fused.earlier_z, p.inputs * sizeof(float));
    }
    test_close_device(device);
    return hash;
}

TEST(threads_change_no_bit)
{
    uint64_t alone = hash_passes(1);
    CHECK_EQ(hash_passes(2), alone);
    CHECK_EQ(hash_passes(13), alone);
}
