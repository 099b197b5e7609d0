/* Finishes a convolution's sums, in an order that shapes fix: BN's, and the gradients of weights.
 */
#include "cuda/infer/conv_paths.cuh"

/* Rows of partial sums. A block adds up `width` columns, with blockDim.x / width threads on each.
 * The grid's y deals out the rows. */
struct yd__totals_table {
    const float *partials;
    size_t pitch;
    int rows, columns, width;
};

/* Long columns get many threads, but a row's reads still fill a sector. */
enum {
    YD__TOTALS_LEAST_WIDTH = 8,
    YD__TOTALS_MOST_THREADS = 1024,
    YD__TOTALS_ROWS_PER_THREAD = 16
};

YD__ON_DEVICE int yd__totals_column(const yd__totals_table &table)
{
    return (int)(blockIdx.x * table.width + threadIdx.x % table.width);
}

/* The whole block calls it. The first `width` threads get the totals of the columns `wanted`. */
template <typename Sum> YD__ON_DEVICE Sum yd__totals_add(const yd__totals_table &table, bool wanted)
{
    const int thread = (int)threadIdx.x, lanes = (int)blockDim.x / table.width;
    Sum sum = 0;
    if (wanted) {
        const float *column = table.partials + yd__totals_column(table);
#pragma unroll 8
        for (int row = (int)blockIdx.y * lanes + thread / table.width; row < table.rows;
             row += (int)gridDim.y * lanes)
            sum += column[row * table.pitch];
    }
    Sum *shared = (Sum *)yd__shared_memory();
    for (int half = (int)blockDim.x / 2; half >= table.width; half /= 2) {
        if (thread >= half && thread < 2 * half) shared[thread] = sum;
        __syncthreads();
        if (thread < half) sum += shared[thread + half];
    }
    return sum;
}

template <typename... Rest>
static void yd__totals_launch(yd__cuda *cuda, const char *name,
                              void (*kernel)(yd__totals_table, Rest...), yd__totals_table table,
                              int groups, typename yd__exactly<Rest>::type... rest)
{
    int lanes = 1;
    while (groups * lanes * YD__TOTALS_ROWS_PER_THREAD < table.rows &&
           lanes * YD__TOTALS_LEAST_WIDTH < YD__TOTALS_MOST_THREADS)
        lanes *= 2;
    table.width = YD__MAX(YD__CONV_THREADS / lanes, (int)YD__TOTALS_LEAST_WIDTH);
    const int threads = lanes * table.width;
    yd__cuda_launch(cuda, name, kernel,
                    dim3((unsigned)YD__CEIL_DIV(table.columns, table.width), (unsigned)groups),
                    threads, threads * sizeof(double), table, rest...);
}

/* Writes a row of totals for each y of the grid. */
template <typename Sum>
static __global__ void __launch_bounds__(YD__TOTALS_MOST_THREADS)
    yd__totals_sums_kernel(yd__totals_table table, Sum *sums)
{
    const int column = yd__totals_column(table);
    const Sum total = yd__totals_add<Sum>(table, column < table.columns);
    if (column < table.columns && (int)threadIdx.x < table.width)
        sums[blockIdx.y * table.pitch + column] = total;
}

/* A table that is long, and as narrow as BN's, would keep only a few blocks busy. So the whole card
 * first folds it. */
enum { YD__TOTALS_LONG_ROWS = 1024, YD__TOTALS_FOLDED_ROWS = 128 };

size_t yd__conv_total_sums_workspace(const yd__view &y, int rows)
{
    return ((size_t)rows + (rows > YD__TOTALS_LONG_ROWS ? YD__TOTALS_FOLDED_ROWS : 0)) * 2 * y.c *
           sizeof(float);
}

void yd__conv_total_sums(yd__cuda *cuda, const yd__conv_op *op, int rows)
{
    const char *name = "conv_forward's sums";
    yd__totals_table table = {(const float *)op->workspace, 2 * (size_t)op->y.c, rows, 2 * op->y.c,
                              0};
    if (rows > YD__TOTALS_LONG_ROWS) {
        float *folded = (float *)op->workspace + rows * table.pitch;
        yd__totals_launch(cuda, name, yd__totals_sums_kernel<float>, table, YD__TOTALS_FOLDED_ROWS,
                          folded);
        table.partials = folded;
        table.rows = YD__TOTALS_FOLDED_ROWS;
    }
    yd__totals_launch(cuda, name, yd__totals_sums_kernel<double>, table, 1, op->stats);
}

/* The first `weight_columns` columns are (out channel, tap, depth), and go to a gradient that is
 * (out channel, in channel, tap). The others are the bias's. */
struct yd__totals_gradients {
    float *weights, *bias;
    int weight_columns, in_channels;
    yd__conv_radices filter; /* depth, then taps */
};

static __global__ void __launch_bounds__(YD__TOTALS_MOST_THREADS)
    yd__totals_gradients_kernel(yd__totals_table table, yd__totals_gradients to)
{
    const int column = yd__totals_column(table);
    float *gradient = nullptr;
    if (column < to.weight_columns) {
        const yd__conv_digits at = yd__conv_digits_of(column, to.filter);
        if (at.low < to.in_channels)
            gradient = to.weights +
                       ((size_t)at.high * to.in_channels + at.low) * to.filter.middle.value +
                       at.middle;
    } else if (column < table.columns) {
        gradient = to.bias + (column - to.weight_columns);
    }
    const float total = yd__totals_add<float>(table, gradient != nullptr);
    if (gradient && (int)threadIdx.x < table.width) *gradient += total;
}

void yd__conv_total_gradients(yd__cuda *cuda, const yd__conv_op *op, int splits,
                              float *bias_gradient)
{
    const yd__conv_layout layout = yd__conv_layout_of(cuda, op->conv);
    const int weights = op->y.c * layout.taps * layout.depth,
              columns = weights + (bias_gradient ? op->y.c : 0);
    yd__totals_launch(
        cuda, "conv_backward_weights' totals", yd__totals_gradients_kernel,
        {(const float *)op->workspace, yd__conv_partials_pitch(cuda, op->conv), splits, columns, 0},
        1,
        {op->weight_gradient, bias_gradient, weights, op->conv.in_channels / op->conv.groups,
         yd__conv_radices_of(layout.depth, layout.taps)});
}

/* Writes a row of partial sums per slab of pixels: each channel's sum, then its sum of squares.
 * Launch:  x is the slab, and y a group of `width` packs. Shared memory has 2 N floats per thread.
 */
template <typename T, int N>
static __global__ void __launch_bounds__(YD__CONV_THREADS)
    yd__totals_channels_kernel(yd__view view, int width, float *partials)
{
    const int thread = (int)threadIdx.x, lanes = YD__CONV_THREADS / width;
    const int first = ((int)blockIdx.y * width + thread % width) * N;
    const int pixels = first < view.c ? view.n * view.h * view.w : 0;
    float sums[2 * N] = {};
#pragma unroll 4
    for (int pixel = (int)blockIdx.x * lanes + thread / width; pixel < pixels;
         pixel += (int)gridDim.x * lanes) {
        float values[N];
        yd__load_floats(yd__view_at<T>(view, pixel, first), values);
#pragma unroll
        for (int i = 0; i < N; i++) {
            sums[i] += values[i];
            sums[N + i] += values[i] * values[i];
        }
    }
    float *shared = (float *)yd__shared_memory();
#pragma unroll
    for (int i = 0; i < 2 * N; i++) shared[i * YD__CONV_THREADS + thread] = sums[i];
    __syncthreads();
    for (int item = thread; item < 2 * N * width; item += YD__CONV_THREADS) {
        const int i = item / width, pack = item % width,
                  channel = ((int)blockIdx.y * width + pack) * N + i % N;
        float sum = 0;
        for (int lane = 0; lane < lanes; lane++)
            sum += shared[i * YD__CONV_THREADS + lane * width + pack];
        if (channel < view.c) partials[((size_t)blockIdx.x * 2 + i / N) * view.c + channel] = sum;
    }
}

static int yd__totals_slabs(const yd__cuda *cuda, const yd__view &y)
{
    return YD__MIN(YD__CEIL_DIV(yd__conv_pixels(y), YD__CONV_THREADS),
                   8 * cuda->card.multiprocessors);
}

size_t yd__conv_channel_sums_workspace(const yd__cuda *cuda, const yd__view &y)
{
    return yd__conv_total_sums_workspace(y, yd__totals_slabs(cuda, y));
}

void yd__conv_sum_channels(yd__cuda *cuda, const yd__conv_op *op, yd__conv_pass pass)
{
    const int slabs = yd__totals_slabs(cuda, op->y);
    float *partials = (float *)op->workspace;
    yd__cuda_by_packing(
        cuda, [&](auto) { return yd__conv_is_aligned(cuda, op->y); },
        [&](auto packing) {
            constexpr int N = decltype(packing)::lanes;
            const int packs = YD__CEIL_DIV(op->y.c, N);
            int width = 1;
            while (width < packs && width < 16) width *= 2;
            yd__cuda_launch(cuda, "a convolution's channel sums",
                            yd__totals_channels_kernel<typename decltype(packing)::type, N>,
                            dim3((unsigned)slabs, (unsigned)YD__CEIL_DIV(packs, width)),
                            YD__CONV_THREADS, 2 * N * YD__CONV_THREADS * sizeof(float), op->y,
                            width, partials);
        });
    if (pass == YD__CONV_FORWARD) return yd__conv_total_sums(cuda, op, slabs);
    yd__totals_gradients to = {};
    to.bias = op->bias_gradient;
    yd__totals_launch(cuda, "the bias gradient's totals", yd__totals_gradients_kernel,
                      {partials, 2 * (size_t)op->y.c, slabs, op->y.c, 0}, 1, to);
}
