/* Every algorithm and tile of the CUDA convolutions, against the CPU. Inputs are -1, 0 and 1, so
 * that all results are exact. */
#include "cuda/infer/conv_reduce.cuh"
#include "cuda/infer/self_check.cuh"
#include "cuda/train/backward_check.cuh"
#include "cuda/train/conv_backward.cuh"

#include <emulator.h>
#include <initializer_list>
#include <stdio.h>
#include <stdlib.h>

extern "C" {
#include "support/devices.h"
}

struct shape {
    const char *name;
    yd__conv conv;
    int n, h, w;
};

/* clang-format off */
static const shape awkward_shapes[] = {
    /* in, out, kernel, stride, padding, dilation, groups */
    {"two tiles each way",      {136, 136, 1, 1, 0, 1, 1},   1, 3,  43},
    {"Detect",                  {24,  255, 1, 1, 0, 1, 1},   3, 2,  3},
    {"stem",                    {3,   16,  6, 2, 2, 1, 1},   2, 10, 14},
    {"taps shorter than steps", {8,   24,  3, 1, 1, 1, 1},   5, 3,  2},
    {"stride 2 of odd sides",   {40,  20,  3, 2, 1, 1, 1},   2, 7,  5},
    {"phases without taps",     {12,  8,   1, 2, 0, 1, 1},   1, 4,  5},
    {"phases without cells",    {8,   8,   5, 3, 4, 2, 1},   2, 2,  7},
    {"a padded 1x1",            {8,   8,   1, 1, 1, 1, 1},   1, 2,  3},
    {"several splits",          {8,   8,   3, 1, 1, 1, 1},   3, 13, 15},
    {"3x3 stem of stride 2",    {3,   16,  3, 2, 1, 1, 1},   2, 9,  14},
    {"5x5 stem of stride 2",    {3,   8,   5, 2, 2, 1, 1},   1, 6,  8},
    {"groups",                  {12,  18,  3, 2, 1, 1, 3},   2, 5,  4},
    {"one value",               {1,   1,   1, 1, 0, 1, 1},   1, 1,  1},
};

static const shape slow_shapes[] = {
    {"stem of an odd width",    {3,   16,  6, 2, 2, 1, 1},   1, 8,  9},
    {"3x3 stem",                {3,   8,   3, 1, 1, 1, 1},   2, 5,  4},
    {"odd 3x3 stem, stride 2",  {3,   8,   3, 2, 1, 1, 1},   1, 4,  7},
    {"depthwise",               {20,  20,  3, 2, 1, 1, 20},  2, 5,  7},
};
/* clang-format on */

static yd_status try_gpu(const char *architecture, yd__precision precision, const char *kernels,
                         yd__device **device)
{
    setenv("YOLODIST_EMU_ARCH", architecture, 1);
    yd__device_settings settings = {};
    settings.precision = precision;
    settings.kernels = kernels;
    settings.world_size = 1;
    settings.log = &test_log;
    return yd_cuda_train_driver()->open(&settings, device, &test_error);
}

static yd__cuda *open_gpu(const char *architecture, yd__precision precision, const char *kernels)
{
    yd__device *device = nullptr;
    CHECK_OK(try_gpu(architecture, precision, kernels, &device));
    return yd__cuda_of(device);
}

static float *trits(uint64_t seed, size_t count)
{
    yd__random random = yd__random_stream(seed, YD__RANDOM_SYNTHETIC, 0, 0);
    float *values = (float *)test_alloc(count, sizeof(float));
    for (size_t i = 0; i < count; i++) values[i] = (float)(yd__random_below(&random, 3) - 1);
    return values;
}

static float *trits_on(yd__device *device, uint64_t seed, size_t count)
{
    return (float *)test_to_device(device, trits(seed, count), count * sizeof(float));
}

enum { MARGIN = 8 };

/* An aligned slice with NaN all around it. A seed of 0 leaves NaN in it too. */
static yd__view slice(yd__device *device, uint64_t seed, yd__view view)
{
    view.pitch = YD__ROUND_UP(view.c, 8) + 2 * MARGIN;
    return test_slice(device, seed ? trits(seed, test_view_count(&view)) : nullptr, view, MARGIN);
}

static yd__view image(yd__device *device, uint64_t seed, yd__view view)
{
    const float *colours = trits(seed, test_view_count(&view));
    view.c = view.pitch = device->image_pitch;
    float *padded = (float *)test_alloc(test_view_count(&view), sizeof(float));
    for (int pixel = 0; pixel < yd__conv_pixels(view); pixel++)
        memcpy(padded + pixel * view.pitch, colours + pixel * YD__IMAGE_CHANNELS,
               YD__IMAGE_CHANNELS * sizeof(float));
    view = test_slice(device, padded, view, 0);
    view.c = YD__IMAGE_CHANNELS;
    return view;
}

static size_t weight_count(const yd__conv &conv)
{
    return (size_t)conv.out_channels * conv.in_channels / conv.groups * conv.kernel * conv.kernel;
}

static yd__conv_op shapes_of(const shape &of)
{
    yd__conv_op op = {};
    op.conv = of.conv;
    op.x = {nullptr, of.n, of.h, of.w, of.conv.in_channels, YD__ROUND_UP(of.conv.in_channels, 4)};
    op.y = {nullptr,
            of.n,
            yd__conv_output_side(&of.conv, of.h),
            yd__conv_output_side(&of.conv, of.w),
            of.conv.out_channels,
            YD__ROUND_UP(of.conv.out_channels, 8)};
    return op;
}

/* All but y. */
static yd__conv_op op_of(yd__device *device, const shape &of, const float *weights)
{
    yd__conv_op op = shapes_of(of);
    op.x = (op.x.c == YD__IMAGE_CHANNELS ? image : slice)(device, 1, op.x);
    op.workspace =
        test_to_device(device, nullptr, device->train->conv_backward_workspace(device, &op));
    void *packed = test_to_device(device, nullptr, device->ops->packed_bytes(device, &op.conv));
    const yd__pack_op pack = {op.conv, weights, true, packed};
    device->ops->pack(device, &pack, 1);
    op.packed = packed;
    return op;
}

static const yd__conv_runner runners[] = {yd__conv_fprop(), yd__conv_dgrad(), yd__conv_wgrad()};

/* With no choice, it goes through the table. */
static void run(yd__device *device, const yd__conv_op &op, yd__conv_pass pass,
                const yd__conv_choice *choice)
{
    const yd__infer_ops *ops = device->ops;
    if (choice)
        runners[pass].run(yd__cuda_of(device), &op, *choice);
    else
        (pass == YD__CONV_FPROP   ? ops->conv_forward
         : pass == YD__CONV_DGRAD ? device->train->conv_backward_data
                                  : device->train->conv_backward_weights)(device, &op);
}

struct outcome {
    struct {
        const char *name;
        double *values;
        size_t count;
    } results[8];
    int count;

    template <typename T> void keep(const char *name, const T *values, size_t size)
    {
        results[count] = {name, (double *)test_alloc(size, sizeof(double)), size};
        for (size_t i = 0; i < size; i++) results[count].values[i] = values[i];
        count++;
    }
    template <typename T>
    void keep(yd__device *device, const char *name, const T *values, size_t size)
    {
        keep(name, (const T *)test_from_device(device, values, size * sizeof(T)), size);
    }
    void keep(yd__device *device, const char *name, const yd__view &view)
    {
        keep(name, test_view_values(device, &view), test_view_count(&view));
        test_check_slice_margins(device, &view, MARGIN);
    }
};

static void run_for_training(yd__device *device, yd__conv_op op, const yd__conv_choice *choice,
                             outcome *out)
{
    op.y = slice(device, 0, op.y);
    op.stats = (double *)test_to_device(device, nullptr, 2 * op.y.c * sizeof(double));
    run(device, op, YD__CONV_FPROP, choice);
    out->keep(device, "z", op.y);
    out->keep(device, "the sums", op.stats, 2 * op.y.c);
}

static outcome run_passes(yd__device *device, const shape &of, const yd__conv_choice *choice)
{
    const yd__conv_op base = op_of(device, of, trits_on(device, 2, weight_count(of.conv)));
    outcome out = {};
    run_for_training(device, base, choice, &out);

    yd__conv_op op = base;
    op.y = slice(device, 0, op.y);
    op.scale = trits_on(device, 3, op.y.c);
    op.shift = trits_on(device, 4, op.y.c);
    op.activation = {YD__ACT_LEAKY_RELU, 0.5f};
    op.residual = slice(device, 5, op.y);
    run(device, op, YD__CONV_FPROP, choice);
    out.keep(device, "y", op.y);

    op = base;
    op.y = slice(device, 6, op.y);
    op.weight_gradient = trits_on(device, 7, weight_count(op.conv));
    op.bias_gradient = trits_on(device, 8, op.y.c);
    run(device, op, YD__CONV_WGRAD, choice);
    out.keep(device, "the weight gradient", op.weight_gradient, weight_count(op.conv));
    out.keep(device, "the bias gradient", op.bias_gradient, op.y.c);
    for (int adds = 0; adds < 2; adds++) {
        op.x = slice(device, adds ? 9 : 0, op.x);
        op.accumulate = adds;
        run(device, op, YD__CONV_DGRAD, choice);
        out.keep(device, adds ? "the added data gradient" : "the data gradient", op.x);
    }
    return out;
}

static void check_equal(const char *what, const outcome &got, const outcome &wanted)
{
    CHECK_INT(got.count, wanted.count);
    for (int r = 0; r < got.count; r++)
        for (size_t i = 0; i < got.results[r].count; i++)
            if (got.results[r].values[i] != wanted.results[r].values[i])
                FAIL("%s: value %zu of %s is %g, not %g", what, i, got.results[r].name,
                     got.results[r].values[i], wanted.results[r].values[i]);
}

static outcome on_the_cpu(const shape &of)
{
    static yd__device *cpu = test_direct_cpu(1);
    return run_passes(cpu, of, nullptr);
}

static void check_shape(yd__cuda *cuda, const shape &of, const yd__conv_choice *choice)
{
    check_equal(choice ? test_format("%s, tile %d", of.name, choice->tile) : of.name,
                run_passes(&cuda->device, of, choice), on_the_cpu(of));
}

static void check_tiles(const char *architecture, yd__precision precision, int shapes)
{
    yd__cuda *cuda = open_gpu(architecture, precision, "tensor");
    for (int i = 0; i < shapes; i++)
        for (yd__conv_choice choice = {YD__CONV_TENSOR, 0}; choice.tile < YD__CONV_TILES;
             choice.tile++)
            check_shape(cuda, awkward_shapes[i], &choice);
    CHECK_INT(emulator_count().gemms, 0);
}

static void check_table(yd__cuda *cuda)
{
    for (const shape &of : awkward_shapes) check_shape(cuda, of, nullptr);
    for (const shape &of : slow_shapes) check_shape(cuda, of, nullptr);
}

TEST(tiles_with_four_stages)
{
    check_tiles("80", YD__PRECISION_FP16, YD__COUNT(awkward_shapes));
}

TEST(tiles_with_three_stages_in_bf16)
{
    check_tiles("86", YD__PRECISION_BF16, 5);
}

TEST(tiles_with_two_stages)
{
    check_tiles("75", YD__PRECISION_FP16, 5);
}

/* The gradients take the simple algorithm. */
static void check_fma_tiles(const char *architecture, int shapes)
{
    yd__cuda *cuda = open_gpu(architecture, YD__PRECISION_FP32, "fma");
    for (int i = 0; i < shapes; i++)
        for (yd__conv_choice choice = {YD__CONV_FMA, 0}; choice.tile < YD__CONV_TILES;
             choice.tile++)
            check_shape(cuda, awkward_shapes[i], &choice);
    CHECK_INT(emulator_count().mma + emulator_count().gemms, 0);
}

TEST(fma_tiles_with_four_stages)
{
    check_fma_tiles("90", YD__COUNT(awkward_shapes));
}

TEST(fma_tiles_with_three_stages)
{
    check_fma_tiles("86", 5);
}

TEST(fma_tiles_on_sm_61)
{
    check_fma_tiles("61", 5);
}

TEST(cublas_on_sm_70)
{
    check_table(open_gpu("70", YD__PRECISION_FP16, nullptr));
    CHECK_LACKS(test_logged(), "warning");
    CHECK_INT(emulator_count().mma, 0);
}

/* Chunks of several images, of a part of one, and of a single cell. */
TEST(cublas_in_small_chunks_on_sm_61)
{
    yd__cuda *cuda = open_gpu("61", YD__PRECISION_FP32, nullptr);
    cuda->algos->usable[YD__CONV_FMA] = false;
    cuda->algos->patch_bytes = 5000;
    check_table(cuda);
    cuda->algos->patch_bytes = 1;
    check_shape(cuda, slow_shapes[1], nullptr);
    CHECK_LACKS(test_logged(), "warning");
}

TEST(the_simple_path)
{
    yd__cuda *cuda = open_gpu("90", YD__PRECISION_BF16, "simple");
    check_table(cuda);
    check_shape(cuda, {"groups", {6, 9, 3, 2, 1, 1, 3}, 2, 40, 3}, nullptr);
    CHECK_INT(emulator_count().mma + emulator_count().gemms, 0);
}

static __global__ void accumulate_kernel(yd__accumulator to, const float *values)
{
    yd__accumulator_add(to, 0, 0, values[blockIdx.x]);
}

/* A block adds each value, in the emulator's shuffled order. */
static double accumulated(yd__cuda *cuda, std::initializer_list<float> values)
{
    yd__device *device = &cuda->device;
    yd__conv_op op = {};
    op.y.c = 1;
    op.workspace = test_to_device(device, nullptr, yd__accumulator_bytes(1));
    op.stats = (double *)test_to_device(device, nullptr, 2 * sizeof(double));
    const void *given = test_to_device(device, values.begin(), values.size() * sizeof(float));
    yd__cuda_launch(cuda, "test", accumulate_kernel, dim3((unsigned)values.size()), 1, 0,
                    yd__conv_begin_stats(cuda, &op), (const float *)given);
    yd__conv_finish_stats(cuda, &op);
    return *(double *)test_from_device(device, op.stats, sizeof(double));
}

TEST(an_accumulator_is_exact_within_its_range_and_nan_above)
{
    yd__cuda *cuda = open_gpu("80", YD__PRECISION_FP32, "simple");
    for (int exponent = -72; exponent < 54; exponent++) {
        const float odd = ldexpf(0x1.fffffep0f, exponent);
        CHECK_EQ(accumulated(cuda, {odd, -odd, -odd, -odd, -odd}), -3.0 * odd);
    }
    CHECK_EQ(accumulated(cuda, {0x1p53f, 0x1.000002p-70f, -0x1p53f, 0}), 0x1.000002p-70);
    CHECK_EQ(accumulated(cuda, {0x1p-95f, 0x1p-96f, 0x1p-140f}), 0x1p-95);
    for (const float value : {0x1p54f, -0x1p54f, INFINITY, NAN})
        CHECK(isnan(accumulated(cuda, {1, value, -value})));
}

TEST(the_sums_of_many_tiles_are_exact)
{
    const shape of = {"1,030 tiles", {8, 8, 1, 1, 0, 1, 1}, 1, 1030, 64};
    const yd__conv_choice choice = {YD__CONV_TENSOR, 3};
    CHECK_INT(yd__tensor_igemm_shape(choice.tile).rows, of.w);
    yd__device *devices[] = {&open_gpu("89", YD__PRECISION_FP16, "tensor")->device,
                             test_cpu(nullptr, 1)};
    outcome outcomes[2] = {};
    for (int i = 0; i < 2; i++)
        run_for_training(devices[i],
                         op_of(devices[i], of, trits_on(devices[i], 2, weight_count(of.conv))),
                         i == 0 ? &choice : nullptr, &outcomes[i]);
    check_equal(of.name, outcomes[0], outcomes[1]);
}

/* With weights whose sums do round. The batch picks the tile, so every tile must agree. */
static void check_image_alone(yd__precision precision, yd__conv_algo algo)
{
    const shape of = {"three images", {24, 16, 3, 1, 1, 1, 1}, 3, 7, 9};
    yd__device *device = &open_gpu("90", precision, nullptr)->device;
    yd__random random = yd__random_stream(1, YD__RANDOM_SYNTHETIC, 0, 0);
    const size_t count = weight_count(of.conv), pixels = (size_t)of.h * of.w,
                 values = pixels * of.conv.out_channels;
    yd__conv_op batch =
        op_of(device, of,
              (float *)test_to_device(device, test_random_floats(&random, count, 0.1),
                                      count * sizeof(float)));
    batch.activation.kind = YD__ACT_SILU;
    yd__conv_op alone = batch;
    alone.x.data = (char *)batch.x.data + 2 * pixels * batch.x.pitch * device->element_bytes;
    alone.x.n = alone.y.n = 1;
    alone.y = slice(device, 0, alone.y);
    run(device, alone, YD__CONV_FPROP, nullptr);
    for (yd__conv_choice choice = {algo, 0}; choice.tile < YD__CONV_TILES; choice.tile++) {
        batch.y = slice(device, 0, batch.y);
        run(device, batch, YD__CONV_FPROP, &choice);
        const void *in_batch = test_view_values(device, &batch.y) + 2 * values;
        const void *by_itself = test_view_values(device, &alone.y);
        CHECK_BYTES(in_batch, by_itself, values * sizeof(float));
    }

    const uint64_t before = emulator_count().gemms;
    const yd__conv_choice cublas = {YD__CONV_CUBLAS, 0};
    run(device, batch, YD__CONV_FPROP, &cublas);
    CHECK_OK(yd__device_finish(device, &test_error));
    CHECK_INT(emulator_count().gemms - before, of.n);
}

TEST(an_image_does_not_depend_on_its_batch)
{
    check_image_alone(YD__PRECISION_FP16, YD__CONV_TENSOR);
    check_image_alone(YD__PRECISION_FP32, YD__CONV_FMA);
}

/* The net's absent views have the image's pitch, which is half a pack. */
TEST(an_absent_residual_leaves_the_epilogue_its_packs)
{
    const shape of = {"a pack for each thread", {8, 8, 1, 1, 0, 1, 1}, 1, 1, YD__CONV_THREADS};
    yd__device *device = &open_gpu("70", YD__PRECISION_FP16, "cublas")->device;
    yd__conv_op op = op_of(device, of, trits_on(device, 2, weight_count(of.conv)));
    op.y = slice(device, 0, op.y);
    op.activation.kind = YD__ACT_SILU;
    op.residual.pitch = device->image_pitch;
    CHECK_OK(yd__device_finish(device, &test_error));
    const uint64_t before = emulator_count().blocks_run;
    run(device, op, YD__CONV_FPROP, nullptr);
    CHECK_OK(yd__device_finish(device, &test_error));
    CHECK_INT(emulator_count().blocks_run - before, 1);
}

/* The algorithms of the three passes, with their tiles. */
static const char *choices(const yd__cuda *cuda, yd__conv conv, int images, int side)
{
    const yd__conv_op op = shapes_of({"", conv, images, side, side});
    const char *text = "";
    for (int pass = 0; pass < YD__CONV_PASSES; pass++) {
        const yd__conv_choice choice = yd__conv_choose(cuda, &op, runners[pass]);
        const yd__conv_tile_shape tile = runners[pass].tile_shape(choice.tile);
        text = test_format("%s%s%s", text, pass > 0 ? " " : "",
                           choice.algo == YD__CONV_TENSOR
                               ? test_format("%dx%d", tile.rows, tile.columns)
                               : yd__conv_algo_name(choice.algo));
    }
    return text;
}

TEST(choices_follow_the_shape)
{
    yd__cuda *cuda = open_gpu("90", YD__PRECISION_BF16, nullptr);
    cuda->gpu.multiprocessors = 132;
    CHECK_TEXT(choices(cuda, {3, 32, 6, 2, 2, 1, 1}, 64, 640), "128x32 cublas 32x160");
    CHECK_TEXT(choices(cuda, {32, 64, 3, 2, 1, 1, 1}, 64, 320), "128x64 128x32 64x128");
    CHECK_TEXT(choices(cuda, {128, 128, 3, 1, 1, 1, 1}, 64, 40), "128x128 128x128 128x128");
    CHECK_TEXT(choices(cuda, {128, 128, 3, 1, 1, 1, 1}, 1, 40), "64x64 64x64 128x128");
    CHECK_TEXT(choices(cuda, {128, 255, 1, 1, 0, 1, 1}, 64, 80), "128x128 128x128 128x128");
    CHECK_TEXT(choices(cuda, {512, 256, 1, 1, 0, 1, 1}, 64, 40), "128x128 cublas cublas");
    CHECK_TEXT(choices(cuda, {64, 64, 3, 1, 1, 1, 64}, 64, 40), "depthwise depthwise depthwise");
    CHECK_TEXT(choices(cuda, {64, 64, 3, 1, 1, 1, 4}, 64, 40), "128x64 128x64 64x128");
    CHECK_TEXT(choices(cuda, {3, 16, 3, 2, 1, 1, 1}, 64, 640), "128x32 cublas 64x64");
    CHECK_TEXT(choices(cuda, {16, 8, 3, 1, 1, 1, 1}, 64, 160), "128x32 128x32 32x160");
    CHECK_TEXT(choices(cuda, {64, 80, 3, 1, 1, 1, 1}, 64, 80), "128x128 128x64 128x128");
    CHECK_TEXT(choices(cuda, {16, 4, 1, 1, 0, 1, 1}, 64, 80), "128x32 128x32 64x64");
}

TEST(fp32_takes_the_fma_kernel_in_inference_and_cublas_in_training)
{
    yd__cuda *cuda = open_gpu("90", YD__PRECISION_FP32, nullptr);
    CHECK_TEXT(choices(cuda, {3, 32, 6, 2, 2, 1, 1}, 32, 640), "fma cublas cublas");
    yd__conv_op op = shapes_of({"", {128, 128, 3, 1, 1, 1, 1}, 32, 40, 40});
    double sums = 0;
    op.stats = &sums;
    CHECK_INT(yd__conv_choose(cuda, &op, runners[YD__CONV_FPROP]).algo, YD__CONV_CUBLAS);
    cuda->algos->usable[YD__CONV_CUBLAS] = false;
    CHECK_INT(yd__conv_choose(cuda, &op, runners[YD__CONV_FPROP]).algo, YD__CONV_FMA);
}

TEST(division_is_exact)
{
    const int divisors[] = {1, 2, 3, 7, 20, 255, 641, 1280, 65535, 1 << 30};
    for (int divisor : divisors) {
        const int top = INT32_MAX / divisor * divisor;
        const int numbers[] = {0, divisor - 1, divisor, top - 1, top, INT32_MAX};
        for (int number : numbers)
            CHECK_INT(yd__conv_divide(number, yd__conv_divisor_of(divisor)), number / divisor);
    }
}

TEST(a_wrong_mma_falls_back)
{
    setenv("YOLODIST_EMU_CORRUPT", "mma", 1);
    yd__cuda *cuda = open_gpu("80", YD__PRECISION_FP16, nullptr);
    CHECK_CONTAINS(test_logged(),
                   "warning: the 128x128 tensor-core kernel failed the start-up check");
    CHECK_CONTAINS(test_logged(), "falling back to the cublas kernels");
    CHECK_CONTAINS(cuda->device.description, "cublas kernels");
    check_shape(cuda, awkward_shapes[1], nullptr);
}

TEST(a_wrong_mma_stops_when_forced)
{
    setenv("YOLODIST_EMU_CORRUPT", "mma", 1);
    yd__device *device = nullptr;
    CHECK_REFUSED(try_gpu("80", YD__PRECISION_BF16, "tensor", &device),
                  "the 128x128 tensor-core kernel failed the start-up check");
    CHECK_INT(emulator_count().live_objects, 0);
}

TEST(right_fast_paths_pass_the_start_up_check)
{
    setenv("YOLODIST_EMU_REALISTIC", "1", 1);
    for (yd__precision precision : {YD__PRECISION_FP16, YD__PRECISION_BF16})
        open_gpu("90", precision, "tensor"); /* which a rejection stops */
}

TEST(right_fast_paths_pass_the_start_up_check_on_sm_75)
{
    setenv("YOLODIST_EMU_REALISTIC", "1", 1);
    open_gpu("75", YD__PRECISION_FP16, "tensor");
}

TEST(wrong_fast_paths_are_rejected)
{
    setenv("YOLODIST_EMU_CORRUPT", "mma", 1);
    yd__cuda *cuda = open_gpu("80", YD__PRECISION_FP16, nullptr);
    cuda->algos->usable[YD__CONV_TENSOR] = true; /* as if only the fast paths were wrong */
    yd__check_backward_paths(cuda);
    CHECK_CONTAINS(test_logged(), "the fused backward pass of a 1x1 convolution failed");
    CHECK_CONTAINS(test_logged(), "attention on tensor cores failed");
    CHECK(cuda->algos->rejected[YD__FAST_POINTWISE]);
    CHECK(cuda->algos->rejected[YD__FAST_ATTENTION]);
    cuda->algos->rejected[YD__FAST_ATTENTION] = false;
    yd__check_forward_paths(cuda);
    CHECK(cuda->algos->rejected[YD__FAST_ATTENTION]);
}

TEST(a_wrong_cublas_falls_back)
{
    setenv("YOLODIST_EMU_CORRUPT", "cublas", 1);
    yd__cuda *cuda = open_gpu("70", YD__PRECISION_FP16, nullptr);
    CHECK_CONTAINS(test_logged(), "warning: cuBLAS failed the start-up check");
    CHECK_CONTAINS(test_logged(), "falling back to the simple kernels");
    check_shape(cuda, awkward_shapes[1], nullptr);
}

TEST(a_cublas_that_returns_an_error_falls_back)
{
    setenv("YOLODIST_EMU_FAIL", "cublas", 1);
    yd__cuda *cuda = open_gpu("80", YD__PRECISION_FP32, nullptr);
    CHECK_CONTAINS(test_logged(), "warning: cuBLAS failed the start-up check");
    CHECK_CONTAINS(test_logged(), "not supported");
    check_shape(cuda, awkward_shapes[1], nullptr);
}

TEST(kernels_that_cannot_be_had_are_refused)
{
    yd__device *device = nullptr;
    CHECK_REFUSED(try_gpu("70", YD__PRECISION_FP16, "tensor", &device), "this GPU is sm_70");
    CHECK_REFUSED(try_gpu("70", YD__PRECISION_FP16, "avx2", &device),
                  "choose tensor, fma, cublas or simple");
    CHECK_REFUSED(try_gpu("80", YD__PRECISION_FP16, "fma", &device), "need --precision fp32");
}

TEST(too_many_pixels_are_refused)
{
    yd__device *device = &open_gpu("70", YD__PRECISION_FP32, "simple")->device;
    const yd__conv_op op = shapes_of({"", {3, 16, 6, 2, 2, 1, 1}, 2000, 1280, 1280});
    device->ops->conv_forward(device, &op);
    CHECK_REFUSED(yd__device_finish(device, &test_error), "too many pixels");
}
