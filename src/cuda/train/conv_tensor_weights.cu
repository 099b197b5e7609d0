/* The weight gradient on tensor cores. A tile's rows are output channels, its columns are places in
 * a patch, and the terms are cells. There are few tiles and many terms, so the cells are split
 * among blocks, whose sums a second kernel adds in order. */
#include "cuda/infer/conv_tile.cuh"

struct yd__split_job {
    yd__cuda_sweep sweep;    /* the forward one, with a gradient as its target */
    yd__conv_radices patch;  /* the packs of a tap, then the taps of a row */
    yd__conv_radices blocks; /* tiles across, then down; the high digit is the split */
    int split_cells, stages;
    bool sums_bias;
    float *partials;
    size_t partials_pitch;
};

template <typename T, typename Tile> struct yd__split_feeder {
    const yd__cuda_sweep &sweep;
    int cell, end, first_channel;
    yd__conv_digits at, step; /* of this thread's cell */
    int down[Tile::column_panels], across[Tile::column_panels], channel[Tile::column_panels];
    bool sums_bias;
    float bias; /* of the tile's row threadIdx.x */

    __device__ __forceinline__ yd__split_feeder(const yd__split_job &job,
                                                const yd__conv_digits &block)
        : sweep(job.sweep), cell(block.high * job.split_cells + yd__tile_own_line()),
          end(min((block.high + 1) * job.split_cells, sweep.cells)),
          first_channel(block.middle * Tile::rows + yd__tile_own_pack() * YD__TILE_LANES),
          at(yd__conv_digits_of(cell, sweep.grid)),
          step(yd__conv_digits_of(YD__TILE_STEP, sweep.grid)),
          sums_bias(job.sums_bias && block.low == 0 && (int)threadIdx.x < Tile::rows), bias(0)
    {
#pragma unroll
        for (int p = 0; p < Tile::column_panels; p++) {
            const int pack =
                (block.low * Tile::column_panels + p) * YD__TILE_LINE_PACKS + yd__tile_own_pack();
            const yd__conv_digits tap = yd__conv_digits_of(pack, job.patch);
            down[p] = tap.high < sweep.y.taps ? sweep.y.source_start + tap.high * sweep.y.tap_reach
                                              : (int)YD__TILE_OUTSIDE;
            across[p] = sweep.x.source_start + tap.middle * sweep.x.tap_reach;
            channel[p] = tap.low * YD__TILE_LANES;
        }
    }

    /* Whatever comes in past the last channel of either view reaches only sums that nobody reads.
     */
    __device__ __forceinline__ void fetch(char *to)
    {
        const bool live = cell < end;
        const T *gradient =
            yd__tile_row((const T *)sweep.target.data, live ? cell : 0, sweep.target.pitch);
#pragma unroll
        for (int p = 0; p < Tile::row_panels; p++, to += YD__TILE_PANEL_BYTES) {
            const int first = first_channel + p * YD__TILE_STEP;
            yd__copy_async(to, gradient + (uint32_t)(first < sweep.target.c ? first : 0),
                           live ? YD__PACK_BYTES : 0);
        }
        const int top = at.middle * sweep.y.source_step, left = at.low * sweep.x.source_step;
        const int corner = (at.high * sweep.source.h + top) * sweep.source.w + left;
        const int y = live ? top : (int)YD__TILE_OUTSIDE;
#pragma unroll
        for (int p = 0; p < Tile::column_panels; p++, to += YD__TILE_PANEL_BYTES) {
            const bool inside = yd__conv_is_inside(sweep.source, y + down[p], left + across[p]);
            const int pixel = inside ? corner + down[p] * sweep.source.w + across[p] : 0;
            yd__copy_async_cached(to,
                                  yd__tile_row((const T *)sweep.source.data + (uint32_t)channel[p],
                                               pixel, sweep.source.pitch),
                                  inside ? YD__PACK_BYTES : 0);
        }
        yd__conv_digits_add(at, step, sweep.grid);
        cell += YD__TILE_STEP;
    }

    /* The bias gradient is the sum of the first operand, which is here anyway. */
    __device__ __forceinline__ void inspect(const char *stage)
    {
        if (!sums_bias) return;
        const int within = (int)threadIdx.x % YD__TILE_STEP;
        const char *panel = stage + threadIdx.x / YD__TILE_STEP * YD__TILE_PANEL_BYTES;
        float sum = 0;
#pragma unroll 8
        for (int line = 0; line < YD__TILE_STEP; line++) {
            const char *pack =
                panel + yd__tile_offset<YD__TILE_LINE_PACKS>(line, within / YD__TILE_LANES);
            sum += yd__to_float(((const T *)pack)[within % YD__TILE_LANES]);
        }
        bias += sum;
    }
};

/* Writes one row of partial sums per split, straight from registers: four lanes fill a sector.
 * Launch:  x is (split, tile), so that blocks which read the same pixels run together.
 *          Shared memory holds the ring.
 * Repeats: bit for bit, since every partial sum has one writer and a fixed order.
 * Checked: against the simple path at start-up, and against the CPU in the op table. */
template <typename T, typename Tile>
static __global__ void __launch_bounds__(YD__TILE_THREADS, Tile::residents)
    yd__split_kernel(const yd__split_job job)
{
    const yd__conv_digits block = yd__conv_digits_of((int)blockIdx.x, job.blocks);
    const int cells = min(job.split_cells, job.sweep.cells - block.high * job.split_cells);
    typename Tile::sums sums = {};
    yd__split_feeder<T, Tile> feeder(job, block);
    yd__tile_multiply<T, Tile, true>(feeder, YD__CEIL_DIV(cells, YD__TILE_STEP), job.stages, sums);

    const int lane = (int)threadIdx.x % YD__WARP, channels = job.sweep.target.c,
              length = job.sweep.length;
    const int first_row = block.middle * Tile::rows + Tile::warp_row() + lane / 4;
    const int first_column = block.low * Tile::columns + Tile::warp_column() + lane % 4 * 2;
    float *partials = job.partials + block.high * job.partials_pitch;
#pragma unroll
    for (int row = 0; row < Tile::warp_rows / 8; row++) {
        if (first_row + 8 * row >= channels) break;
        float *to = partials + (size_t)(first_row + 8 * row) * length + first_column;
#pragma unroll
        for (int j = 0; j < Tile::warp_columns / 8; j++)
            if (first_column + 8 * j < length)
                *(float2 *)(to + 8 * j) =
                    make_float2(sums[row / 2][j][row % 2 * 2], sums[row / 2][j][row % 2 * 2 + 1]);
    }
    const int channel = block.middle * Tile::rows + (int)threadIdx.x;
    if (feeder.sums_bias && channel < channels)
        partials[(size_t)channels * length + channel] = feeder.bias;
}

template <typename Tile> static constexpr yd__tile_kernel<yd__split_job> yd__split_entry()
{
    return {{Tile::rows, Tile::columns},
            Tile::residents,
            yd__split_kernel<__half, Tile>,
            yd__split_kernel<__nv_bfloat16, Tile>};
}

/* The last holds the whole patch of the stem, or of a 3x3 kernel on 16 channels. */
static const yd__tile_kernel<yd__split_job> yd__split_kernels[YD__CONV_TILES] = {
    yd__split_entry<yd__tiling<128, 128, 2, 2>>(),
    yd__split_entry<yd__tiling<64, 128, 2, 3>>(),
    yd__split_entry<yd__tiling<64, 64, 2, 4>>(),
    yd__split_entry<yd__tiling<32, 160, 2, 3>>(),
};

static int yd__split_length(const yd__cuda *cuda, const yd__conv &conv)
{
    const yd__conv_layout layout = yd__conv_layout_of(cuda, conv);
    return layout.taps * layout.depth;
}

int yd__tensor_weights_tile(const yd__cuda *cuda, const yd__conv &conv)
{
    return yd__tile_choose(yd__split_kernels, conv.out_channels, yd__split_length(cuda, conv), 1);
}

yd__conv_tile_shape yd__tensor_weights_shape(int tile)
{
    return yd__split_kernels[tile].shape;
}

/* A block's start, its partial sums and their adding up cost about as much as this many steps. */
enum { YD__SPLIT_OVERHEAD = 8, YD__SPLIT_MOST_WAVES = 3 };

struct yd__split_work {
    int tiles, steps;
    int wave; /* the blocks that the card runs at once */
};

static yd__split_work yd__split_work_of(const yd__cuda *cuda, const yd__conv_op *op, int tile)
{
    const yd__tile_kernel<yd__split_job> &kernel = yd__split_kernels[tile];
    const int fit =
        (int)(cuda->card.shared_bytes / yd__tile_ring_bytes(cuda, kernel.shape, INT32_MAX));
    return {yd__tile_count(kernel.shape, op->y.c, yd__split_length(cuda, op->conv)),
            YD__CEIL_DIV(yd__conv_pixels(op->y), YD__TILE_STEP),
            YD__MIN(kernel.residents, fit) * cuda->card.multiprocessors};
}

/* The most splits that fit in `waves`. It never falls as the batch grows. */
static int yd__split_count(const yd__split_work &work, int waves)
{
    const int splits = YD__MIN(waves * work.wave / work.tiles, work.steps / YD__SPLIT_OVERHEAD);
    return YD__MAX(splits, 1);
}

/* The steps of a split, for the number of waves that ends soonest. */
static int yd__split_steps(const yd__split_work &work)
{
    int best = 0;
    int64_t least = INT64_MAX;
    for (int waves = 1; waves <= YD__SPLIT_MOST_WAVES; waves++) {
        const int splits = yd__split_count(work, waves), steps = YD__CEIL_DIV(work.steps, splits);
        const int64_t time =
            (int64_t)YD__CEIL_DIV(splits * work.tiles, work.wave) * (steps + YD__SPLIT_OVERHEAD);
        if (time >= least) continue;
        least = time;
        best = steps;
    }
    return best;
}

size_t yd__tensor_weights_workspace(const yd__cuda *cuda, const yd__conv_op *op)
{
    int splits = 0;
    for (int tile = 0; tile < YD__CONV_TILES; tile++)
        splits = YD__MAX(splits,
                         yd__split_count(yd__split_work_of(cuda, op, tile), YD__SPLIT_MOST_WAVES));
    return splits * yd__conv_partials_pitch(cuda, op->conv) * sizeof(float);
}

int yd__tensor_backward_weights(yd__cuda *cuda, const yd__conv_op *op, int tile)
{
    const yd__tile_kernel<yd__split_job> &kernel = yd__split_kernels[tile];
    const yd__split_work work = yd__split_work_of(cuda, op, tile);
    const int steps = yd__split_steps(work), splits = YD__CEIL_DIV(work.steps, steps);
    yd__split_job job = {};
    job.sweep = yd__conv_forward_sweep(cuda, op);
    job.patch = yd__conv_radices_of(job.sweep.depth / YD__TILE_LANES, job.sweep.x.taps);
    job.blocks = yd__conv_radices_of(YD__CEIL_DIV(job.sweep.length, kernel.shape.columns),
                                     YD__CEIL_DIV(op->y.c, kernel.shape.rows));
    job.split_cells = steps * YD__TILE_STEP;
    job.stages = yd__tile_stages(cuda);
    job.sums_bias = op->bias_gradient != nullptr;
    job.partials = (float *)op->workspace;
    job.partials_pitch = yd__conv_partials_pitch(cuda, op->conv);
    yd__tile_launch(cuda, "conv_backward_weights on tensor cores", kernel, splits * work.tiles,
                    yd__tile_ring_bytes(cuda, kernel.shape, steps), job);
    return splits;
}
