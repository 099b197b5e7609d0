#include "cuda/infer/self_check.cuh"

#include <stdio.h>

struct yd__check_case {
    const char *name;
    yd__conv conv;
    int images, height, width;
    bool every_tile; /* or only the one that its shape picks */
};

/* The first fills the largest tile and spills over its edges, and goes round the longest ring. */
static const yd__check_case yd__check_cases[] = {
    {"3x3", {16, 131, 3, 2, 1, 1, 1}, 2, 11, 21, true},
    {"1x1", {40, 24, 1, 1, 0, 1, 1}, 2, 5, 7, false},
    {"stem", {YD__IMAGE_CHANNELS, 16, 6, 2, 2, 1, 1}, 1, 12, 16, false},
    {"3x3 stem", {YD__IMAGE_CHANNELS, 8, 3, 1, 1, 1, 1}, 1, 4, 5, false},
};

enum {
    YD__CHECK_TRAINING,
    YD__CHECK_INFERENCE,
    YD__CHECK_DGRAD,
    YD__CHECK_WGRAD,
    YD__CHECK_TRIALS
};

static const struct {
    const char *name;
    yd__conv_pass pass;
} yd__check_trials[YD__CHECK_TRIALS] = {
    {"forward pass with BN's sums", YD__CONV_FPROP},
    {"forward pass with an activation", YD__CONV_FPROP},
    {"data gradient", YD__CONV_DGRAD},
    {"weight gradient", YD__CONV_WGRAD},
};

template <typename T>
static __global__ void yd__check_fill_kernel(T *values, int count, uint32_t seed, bool zeros)
{
    for (int item = yd__conv_first_item(); item < count; item += yd__conv_item_stride()) {
        uint32_t bits = ((uint32_t)item + (seed << 24)) * 0x9e3779b1u;
        bits = (bits ^ bits >> 15) * 0x85ebca6bu;
        values[item] = yd__from_float<T>((float)(zeros ? __umulhi(bits, 3) : bits >> 31 << 1) - 1);
    }
}

/* Compares values, not bits: a zero may have either sign. The margin is for 16-bit elements. */
template <typename T>
static __global__ void yd__check_compare_kernel(const T *got, const T *wanted, int count,
                                                float margin, int *differences)
{
    for (int item = yd__conv_first_item(); item < count; item += yd__conv_item_stride()) {
        bool equal;
        if constexpr (sizeof(T) == 2)
            equal = fabsf(yd__to_float(got[item]) - yd__to_float(wanted[item])) <= margin;
        else
            equal = got[item] == wanted[item];
        if (!equal) atomicAdd(differences, 1);
    }
}

/* Device memory for one case. Of each result there are two: the simple algorithm's, then the
 * other's. */
struct yd__check_buffers {
    yd__cuda *cuda;
    yd__conv_runner runner;
    size_t workspace_bytes;
    yd__conv_op op;
    int x_count, y_count, weight_count;
    float *weights, *scale_and_shift;
    void *residual, *activations[2];
    float *gradients[2];
    double *sums[2];
    int *differences;
};

/* Points the bench into `memory`, unless that is NULL. Returns the bytes that it takes. */
static size_t yd__check_lay_out(yd__check_buffers *buffers, char *memory)
{
    yd__device *device = &buffers->cuda->device;
    yd__conv_op &op = buffers->op;
    size_t end = 0;
    const auto take = [&](size_t count, size_t size) {
        void *block = memory ? memory + end : nullptr;
        end += YD__ROUND_UP(count * size, 256);
        return block;
    };
    op.workspace = take(buffers->workspace_bytes, 1);
    op.packed = take(yd__cuda_packed_bytes(device, &op.conv), 1);
    op.x.data = take(buffers->x_count, device->element_bytes);
    op.y.data = take(buffers->y_count, device->element_bytes);
    buffers->residual = take(buffers->y_count, device->element_bytes);
    buffers->weights = (float *)take(buffers->weight_count, sizeof(float));
    buffers->scale_and_shift = (float *)take(2 * op.y.c, sizeof(float));
    for (int side = 0; side < 2; side++) {
        buffers->activations[side] =
            take(YD__MAX(buffers->x_count, buffers->y_count), device->element_bytes);
        buffers->gradients[side] = (float *)take(buffers->weight_count + op.y.c, sizeof(float));
        buffers->sums[side] = (double *)take(2 * op.y.c, sizeof(double));
    }
    buffers->differences = (int *)take(1, sizeof(int));
    return end;
}

static yd__check_buffers yd__check_buffers_of(yd__cuda *cuda, const yd__check_case &shape)
{
    const yd__conv &conv = shape.conv;
    yd__check_buffers buffers = {};
    buffers.cuda = cuda;
    buffers.op.conv = conv;
    buffers.op.x = {nullptr,          shape.images,
                    shape.height,     shape.width,
                    conv.in_channels, YD__ROUND_UP(conv.in_channels, YD__CUDA_IMAGE_PITCH)};
    buffers.op.y = {nullptr,
                    shape.images,
                    yd__conv_output_side(&conv, shape.height),
                    yd__conv_output_side(&conv, shape.width),
                    conv.out_channels,
                    YD__ROUND_UP(conv.out_channels, 8)};
    buffers.x_count = yd__conv_pixels(buffers.op.x) * buffers.op.x.pitch;
    buffers.y_count = yd__conv_pixels(buffers.op.y) * buffers.op.y.pitch;
    buffers.weight_count = conv.out_channels * conv.in_channels * conv.kernel * conv.kernel;
    return buffers;
}

/* A few items for each thread, since there are so few. */
static dim3 yd__check_grid(const yd__cuda *cuda, int count)
{
    return yd__conv_grid(cuda, YD__CEIL_DIV(count, 16));
}

template <typename T>
static void yd__check_fill(yd__cuda *cuda, T *values, int count, uint32_t seed, bool zeros = true)
{
    yd__cuda_launch(cuda, "the start-up check's inputs", yd__check_fill_kernel<T>,
                    yd__check_grid(cuda, count), YD__CONV_THREADS, 0, values, count, seed, zeros);
}

static void yd__check_fill_elements(yd__cuda *cuda, void *values, int count, uint32_t seed)
{
    yd__cuda_by_element(cuda, [&](auto element) {
        yd__check_fill(cuda, (decltype(element) *)values, count, seed);
    });
}

template <typename T>
static void yd__check_compare(yd__cuda *cuda, int *differences, const T *got, const T *wanted,
                              int count, float margin = 0)
{
    yd__cuda_launch(cuda, "the start-up check's comparison", yd__check_compare_kernel<T>,
                    yd__check_grid(cuda, count), YD__CONV_THREADS, 0, got, wanted, count, margin,
                    differences);
}

static int yd__check_read(yd__cuda *cuda, const int *counter)
{
    const char *what = "the start-up check";
    int count = 0;
    yd__cuda_check(
        cuda, cudaMemcpyAsync(&count, counter, sizeof(int), cudaMemcpyDeviceToHost, cuda->stream),
        what);
    yd__cuda_check(cuda, cudaStreamSynchronize(cuda->stream), what);
    return count;
}

/* Results start as the same noise on both sides, which shows what is added to or wrongly written.
 */
static void yd__check_run(const yd__check_buffers &buffers, int trial, yd__conv_choice choice)
{
    yd__cuda *cuda = buffers.cuda;
    const int side = choice.algo != YD__CONV_SIMPLE;
    yd__conv_op op = buffers.op;
    if (trial == YD__CHECK_WGRAD) {
        op.weight_gradient = buffers.gradients[side];
        op.bias_gradient = op.weight_gradient + buffers.weight_count;
        yd__check_fill(cuda, op.weight_gradient, buffers.weight_count + op.y.c, 0);
    } else if (trial == YD__CHECK_DGRAD) {
        op.x.data = buffers.activations[side];
        op.accumulate = true;
        yd__check_fill_elements(cuda, op.x.data, buffers.x_count, 0);
    } else {
        op.y.data = buffers.activations[side];
        yd__check_fill_elements(cuda, op.y.data, buffers.y_count, 0);
    }
    if (trial == YD__CHECK_TRAINING) op.stats = buffers.sums[side];
    if (trial == YD__CHECK_INFERENCE) {
        op.scale = buffers.scale_and_shift;
        op.shift = op.scale + op.y.c;
        op.activation = {YD__ACT_LEAKY_RELU, 0.5f};
        op.residual = op.y;
        op.residual.data = buffers.residual;
    }
    /* So that no algorithm can pass on partial sums that another left. */
    yd__cuda_check(cuda,
                   cudaMemsetAsync(op.workspace, 0xff,
                                   (const char *)op.packed - (char *)op.workspace, cuda->stream),
                   "the start-up check");
    buffers.runner.run(cuda, &op, choice);
}

static int yd__check_count_differences(const yd__check_buffers &buffers, int trial)
{
    yd__cuda *cuda = buffers.cuda;
    const char *what = "the start-up check";
    yd__cuda_check(cuda, cudaMemsetAsync(buffers.differences, 0, sizeof(int), cuda->stream), what);
    if (trial == YD__CHECK_WGRAD)
        yd__check_compare(cuda, buffers.differences, buffers.gradients[1], buffers.gradients[0],
                          buffers.weight_count + buffers.op.y.c);
    else
        yd__cuda_by_element(cuda, [&](auto element) {
            using T = decltype(element);
            yd__check_compare(cuda, buffers.differences, (const T *)buffers.activations[1],
                              (const T *)buffers.activations[0],
                              trial == YD__CHECK_DGRAD ? buffers.x_count : buffers.y_count);
        });
    if (trial == YD__CHECK_TRAINING)
        yd__check_compare(cuda, buffers.differences, buffers.sums[1], buffers.sums[0],
                          2 * buffers.op.y.c);
    return yd__check_read(cuda, buffers.differences);
}

static void yd__check_report(yd__cuda *cuda, const char *fault, const char *fallback)
{
    if (cuda->algos->forced)
        yd__cuda_fail(cuda, YD_ERR_DEVICE,
                      "%s; do not force these kernels, and slower ones will take over", fault);
    else
        YD__WARN(cuda->settings.log, "%s; falling back to the %s kernels", fault, fallback);
}

/* Gives up the choice's algorithm, or the device if that algorithm was forced. */
static void yd__check_reject(const yd__check_buffers &buffers, const yd__check_case &shape,
                             int trial, yd__conv_choice choice, const char *symptom)
{
    yd__cuda *cuda = buffers.cuda;
    char kernel[48] = "cuBLAS", fault[512];
    if (yd__conv_has_tiles(choice.algo)) {
        const yd__conv_tile_shape tile = buffers.runner.tile_shape(choice.tile);
        snprintf(kernel, sizeof kernel, "the %dx%d %s kernel", tile.rows, tile.columns,
                 choice.algo == YD__CONV_FMA ? "FMA" : "tensor-core");
    }
    snprintf(fault, sizeof fault,
             "%s failed the start-up check on this sm_%d GPU, with %s in the %s of a %s "
             "convolution",
             kernel, cuda->gpu.architecture, symptom, yd__check_trials[trial].name, shape.name);
    cuda->algos->usable[choice.algo] = false;
    yd__check_report(cuda, fault, yd__conv_best_algo_name(cuda));
}

/* If an error of cuBLAS's has harmed the GPU too, the next call to CUDA fails. */
static void yd__check_choice(const yd__check_buffers &buffers, const yd__check_case &shape,
                             int trial, yd__conv_choice choice)
{
    yd__cuda *cuda = buffers.cuda;
    char symptom[256];
    if (!cuda->algos->usable[choice.algo] || cuda->status != YD_OK) return;
    yd__check_run(buffers, trial, choice);
    if (choice.algo == YD__CONV_CUBLAS && cuda->algos->cublas_refused) {
        snprintf(symptom, sizeof symptom, "an error (%.200s)", cuda->error.text);
        yd__cuda_clear_failure(cuda);
    } else {
        const int differences = yd__check_count_differences(buffers, trial);
        if (differences == 0 || cuda->status != YD_OK) return;
        snprintf(symptom, sizeof symptom, "%d wrong values", differences);
    }
    yd__check_reject(buffers, shape, trial, choice, symptom);
}

static void yd__check_shape(yd__check_buffers buffers, const yd__check_case &shape)
{
    yd__cuda *cuda = buffers.cuda;
    void *memory = nullptr;
    yd__cuda_check(cuda, cudaMalloc(&memory, yd__check_lay_out(&buffers, nullptr)),
                   "the start-up check's memory");
    if (!memory) return;
    yd__check_lay_out(&buffers, (char *)memory);
    const yd__conv_op &op = buffers.op;
    yd__check_fill_elements(cuda, op.x.data, buffers.x_count, 1);
    yd__check_fill_elements(cuda, op.y.data, buffers.y_count, 2);
    yd__check_fill_elements(cuda, buffers.residual, buffers.y_count, 3);
    yd__check_fill(cuda, buffers.weights, buffers.weight_count, 4);
    yd__check_fill(cuda, buffers.scale_and_shift, 2 * op.y.c, 5);
    const yd__pack_op pack = {op.conv, buffers.weights, true, (void *)op.packed};
    yd__cuda_pack(&cuda->device, &pack, 1);

    for (int trial = 0; trial < YD__CHECK_TRIALS; trial++) {
        if (yd__check_trials[trial].pass != buffers.runner.pass) continue;
        yd__check_run(buffers, trial, {YD__CONV_SIMPLE, 0});
        const yd__conv_choice chosen = yd__conv_choose(cuda, &op, buffers.runner);
        for (int tile = 0; tile < YD__CONV_TILES; tile++)
            if (yd__conv_has_tiles(chosen.algo) && (shape.every_tile || tile == chosen.tile))
                yd__check_choice(buffers, shape, trial, {chosen.algo, tile});
        yd__check_choice(buffers, shape, trial, {YD__CONV_CUBLAS, 0});
    }
    yd__cuda_check(cuda, cudaStreamSynchronize(cuda->stream), "the start-up check");
    cudaFree(memory);
}

static bool yd__check_is_off(const yd__cuda *cuda)
{
    return cuda->settings.skips_self_check || yd__is_dry_run() || cuda->status != YD_OK;
}

void yd__conv_self_check(yd__cuda *cuda, const yd__conv_runner &runner,
                         size_t (*workspace)(yd__device *device, const yd__conv_op *op))
{
    for (const yd__check_case &shape : yd__check_cases) {
        if (yd__check_is_off(cuda)) return;
        yd__check_buffers buffers = yd__check_buffers_of(cuda, shape);
        buffers.runner = runner;
        buffers.workspace_bytes = workspace(&cuda->device, &buffers.op);
        yd__check_shape(buffers, shape);
    }
}

/* ---- The fast paths */

static const struct {
    const char *name, *fallback;
    float margin;
} yd__check_paths[YD__FAST_PATHS] = {
    {"the data gradient with BN's sums", "unfused", 0},
    {"the fused backward pass of a 1x1 convolution", "unfused", 0},
    {"the stem's fused weight gradient", "unfused", 0},
    /* Its results are below 2, where this is 4 of bf16's last places. */
    {"attention on tensor cores", "simple attention", 1.0f / 32},
};

void *yd__check_alloc(yd__check_sample *sample, size_t bytes)
{
    if (sample->cuda->status != YD_OK) return nullptr;
    void **block = &sample->blocks[sample->block_count++];
    yd__cuda_check(sample->cuda, cudaMalloc(block, bytes), "the start-up check's memory");
    return *block;
}

yd__view yd__check_view(yd__check_sample *sample, int height, int width, int channels)
{
    const int pitch = YD__ROUND_UP(channels, YD__CUDA_IMAGE_PITCH), count = height * width * pitch;
    void *data = yd__check_alloc(sample, count * sample->cuda->device.element_bytes);
    yd__check_fill_elements(sample->cuda, data, count, sample->block_count);
    return {data, 1, height, width, channels, pitch};
}

float *yd__check_signs(yd__check_sample *sample, int count)
{
    float *signs = (float *)yd__check_alloc(sample, count * sizeof(float));
    yd__check_fill(sample->cuda, signs, count, sample->block_count, false);
    return signs;
}

static int yd__check_compare_samples(yd__check_sample *got, const yd__check_sample &wanted,
                                     float margin)
{
    yd__cuda *cuda = got->cuda;
    int *differences = (int *)yd__check_alloc(got, sizeof(int));
    if (!differences) return 0;
    yd__cuda_zero(&cuda->device, differences, sizeof(int));
    yd__check_compare(cuda, differences, got->floats, wanted.floats, got->float_count);
    yd__cuda_by_element(cuda, [&](auto element) {
        using T = decltype(element);
        yd__check_compare(cuda, differences, (const T *)got->elements.data,
                          (const T *)wanted.elements.data,
                          yd__conv_pixels(got->elements) * got->elements.pitch, margin);
    });
    return yd__check_read(cuda, differences);
}

void yd__check_path(yd__cuda *cuda, yd__fast_path path,
                    void (*run)(yd__check_sample *sample, int variant), int variant)
{
    if (yd__check_is_off(cuda) || !cuda->algos->usable[YD__CONV_TENSOR] ||
        cuda->algos->rejected[path])
        return;
    yd__check_sample samples[2] = {};
    for (int side = 0; side < 2; side++) {
        cuda->algos->rejected[path] = side == 0;
        samples[side].cuda = cuda;
        run(&samples[side], variant);
    }
    const auto &row = yd__check_paths[path];
    const int differences = yd__check_compare_samples(&samples[1], samples[0], row.margin);
    for (const yd__check_sample &sample : samples)
        for (int i = 0; i < sample.block_count; i++) cudaFree(sample.blocks[i]);
    if (differences == 0 || cuda->status != YD_OK) return;
    char fault[256];
    snprintf(fault, sizeof fault,
             "%s failed the start-up check on this sm_%d GPU, with %d wrong values", row.name,
             cuda->gpu.architecture, differences);
    cuda->algos->rejected[path] = true;
    yd__check_report(cuda, fault, row.fallback);
}

/* One head with the usual depths, on a tile of positions and part of another. */
yd__attention_op yd__check_attention_op(yd__check_sample *sample)
{
    yd__attention_op op = {};
    op.heads = 1;
    op.qkv = yd__check_view(sample, 5, 7, 128);
    op.y = yd__check_view(sample, 5, 7, 64);
    op.v = yd__check_view(sample, 5, 7, 64);
    return op;
}

static void yd__check_attention_forward(yd__check_sample *sample, int)
{
    const yd__attention_op op = yd__check_attention_op(sample);
    sample->elements = op.y;
    yd__cuda_attention_forward(&sample->cuda->device, &op);
}

void yd__check_forward_paths(yd__cuda *cuda)
{
    yd__check_path(cuda, YD__FAST_ATTENTION, yd__check_attention_forward, 0);
}
