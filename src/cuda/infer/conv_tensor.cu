/* The forward pass and the data gradient on tensor cores. A tile's rows are cells, its columns are
 * the target's channels, and the terms are a patch, which is gathered as it is copied. */
#include "cuda/infer/conv_reduce.cuh"
#include "cuda/infer/conv_tile.cuh"

/* The phases of a stride of 2 share their source and interleave their targets. In one launch they
 * meet in L2, and each tensor crosses the memory bus once. */
enum { YD__TENSOR_JOINT_IGEMMS = 4 };

struct yd__tensor_igemm {
    yd__cuda_igemm igemm;
    yd__conv_radices patch; /* the packs of a tap, then the taps of a row */
};

struct yd__tensor_job {
    yd__tensor_igemm igemms[YD__TENSOR_JOINT_IGEMMS];
    yd__conv_radices blocks; /* tiles of channels, then implicit GEMMs */
    int stages;
    yd__conv_epilogue epilogue;
    float *partial_sums; /* optional: a row per tile of cells, laid out as the op's sums */
};

template <typename T, typename Tile> struct yd__tensor_loader {
    const yd__cuda_igemm &igemm;
    const yd__conv_radices &patch;
    yd__conv_digits at, step; /* of this thread's pack in the patch */
    int term;
    int y[Tile::row_panels], x[Tile::row_panels], pixel[Tile::row_panels]; /* of the first tap */
    int weight_rows[Tile::column_panels];

    __device__ __forceinline__ yd__tensor_loader(const yd__tensor_igemm &of, int first_cell,
                                                 int first_channel)
        : igemm(of.igemm), patch(of.patch), at(yd__conv_digits_of(yd__tile_own_pack(), patch)),
          step(yd__conv_digits_of(YD__TILE_LINE_PACKS, patch)),
          term(yd__tile_own_pack() * YD__TILE_LANES)
    {
#pragma unroll
        for (int p = 0; p < Tile::row_panels; p++) {
            const int cell = first_cell + p * YD__TILE_STEP + yd__tile_own_line();
            const yd__conv_digits place =
                yd__conv_digits_of(min(cell, igemm.cells - 1), igemm.grid);
            y[p] = igemm.y.source_start + place.middle * igemm.y.source_step;
            x[p] = igemm.x.source_start + place.low * igemm.x.source_step;
            pixel[p] = (place.high * igemm.source.h + y[p]) * igemm.source.w + x[p];
            if (cell >= igemm.cells) y[p] = YD__TILE_OUTSIDE;
        }
        /* Columns past the last channel repeat it, and are never stored. */
#pragma unroll
        for (int p = 0; p < Tile::column_panels; p++)
            weight_rows[p] =
                min(first_channel + p * YD__TILE_STEP + yd__tile_own_line(), igemm.target.c - 1);
    }

    /* What lies outside the source, or past the end of the patch, becomes zeros. */
    __device__ __forceinline__ void fetch_patches(char *to, bool live, int bytes) const
    {
        const int down = live ? at.high * igemm.y.tap_reach : (int)YD__TILE_OUTSIDE;
        const int across = at.middle * igemm.x.tap_reach;
        const int away = at.high * igemm.y.tap_reach * igemm.source.w + across;
        const T *source = (const T *)igemm.source.data + at.low * YD__TILE_LANES;
#pragma unroll
        for (int p = 0; p < Tile::row_panels; p++, to += YD__TILE_PANEL_BYTES) {
            const bool inside = yd__conv_is_inside(igemm.source, y[p] + down, x[p] + across);
            yd__copy_async_cached(
                to, yd__tile_row(source, inside ? pixel[p] + away : 0, igemm.source.pitch),
                inside ? bytes : 0);
        }
    }

    __device__ __forceinline__ void fetch(char *to)
    {
        const bool live = term < igemm.length;
        /* Junk past the last channel must not come in, but a copy of a constant size is cheaper. */
        if (igemm.source.c == igemm.depth)
            fetch_patches(to, live, YD__PACK_BYTES);
        else
            fetch_patches(to, live,
                          min((igemm.source.c - at.low * YD__TILE_LANES) * (int)sizeof(T),
                              (int)YD__PACK_BYTES));
        to += Tile::row_panels * YD__TILE_PANEL_BYTES;
        const T *weights = (const T *)igemm.weights + (live ? term : 0);
#pragma unroll
        for (int p = 0; p < Tile::column_panels; p++, to += YD__TILE_PANEL_BYTES)
            yd__copy_async(to, yd__tile_row(weights, weight_rows[p], igemm.weight_pitch),
                           live ? YD__PACK_BYTES : 0);
        yd__conv_digits_add(at, step, patch);
        term += YD__TILE_STEP;
    }

    __device__ __forceinline__ void inspect(const char *) const
    {
    }
};

template <typename Tile>
YD__ON_DEVICE void yd__tensor_scale(typename Tile::sums &sums, const yd__conv_epilogue &epilogue,
                                    int first_channel, int channels)
{
    const int first = first_channel + Tile::warp_column() + (int)threadIdx.x % 4 * 2;
#pragma unroll
    for (int column = 0; column < Tile::warp_columns / 4; column++) {
        const int j = column / 2, e = column % 2, channel = min(first + 8 * j + e, channels - 1);
        const float scale = epilogue.scale ? epilogue.scale[channel] : 1.0f;
        const float shift = epilogue.shift ? epilogue.shift[channel] : 0.0f;
#pragma unroll
        for (int row = 0; row < Tile::warp_rows / 8; row++) {
            float &sum = sums[row / 2][j][row % 2 * 2 + e];
            sum = sum * scale + shift;
        }
    }
}

/* The finished tile is staged in shared memory, a line per cell. */
template <typename T, typename Tile> YD__ON_DEVICE T *yd__tensor_staged(int row, int column)
{
    const int offset =
        yd__tile_offset<Tile::columns / YD__TILE_LANES>(row, column / YD__TILE_LANES);
    return (T *)(yd__shared_memory() + offset) + column % YD__TILE_LANES;
}

template <typename T, typename Tile>
YD__ON_DEVICE void yd__tensor_stage(const typename Tile::sums &sums)
{
    const int lane = (int)threadIdx.x % YD__WARP;
#pragma unroll
    for (int j = 0; j < Tile::warp_columns / 8; j++) {
        T *to = yd__tensor_staged<T, Tile>(Tile::warp_row() + lane / 4,
                                           Tile::warp_column() + 8 * j + lane % 4 * 2);
#pragma unroll
        for (int row = 0; row < Tile::warp_rows / 8; row++) {
            const float pair[2] = {sums[row / 2][j][row % 2 * 2],
                                   sums[row / 2][j][row % 2 * 2 + 1]};
            yd__store_floats(to + 8 * row * Tile::columns, pair);
        }
    }
}

/* Neighbouring threads store neighbouring packs. Each has four residuals in flight at a time. */
template <typename T, typename Tile>
YD__ON_DEVICE void yd__tensor_store(const yd__cuda_igemm &igemm, const yd__conv_epilogue &epilogue,
                                    int first_cell, int first_channel)
{
    constexpr int N = YD__TILE_LANES, packs = Tile::columns / N, apart = YD__TILE_THREADS / packs,
                  batch = 4;
    const int column = (int)threadIdx.x % packs * N, channel = first_channel + column;
    const int rows = channel < igemm.target.c ? min(igemm.cells - first_cell, (int)Tile::rows) : 0;
    const bool adds = epilogue.residual.data != nullptr;
#pragma unroll 1
    for (int first = (int)threadIdx.x / packs; first < rows; first += batch * apart) {
        int pixels[batch];
        yd__pack<T> residuals[batch] = {};
#pragma unroll
        for (int i = 0; i < batch; i++) {
            pixels[i] = yd__conv_target_pixel(igemm, first_cell + first + i * apart);
            if (adds && first + i * apart < rows)
                residuals[i] =
                    yd__load_pack<N>(yd__view_at<T>(epilogue.residual, pixels[i], channel));
        }
#pragma unroll
        for (int i = 0; i < batch; i++) {
            if (first + i * apart >= rows) break;
            yd__pack<T> pack =
                yd__load_pack<N>(yd__tensor_staged<T, Tile>(first + i * apart, column));
            if (adds || epilogue.activation.kind != YD__ACT_NONE) {
                float values[N];
                yd__unpack(pack, values);
                yd__activate(epilogue.activation, values);
                if (adds) yd__add_pack(residuals[i], values);
                pack = yd__pack_of<T>(values);
            }
            yd__conv_store_lanes(yd__view_at<T>(igemm.target, pixels[i], channel), pack,
                                 igemm.target.c - channel);
        }
    }
}

/* BN's sums of the staged tile, and so of the values as they are stored. A thread takes a pair of
 * channels over every few rows, of which those past the last cell are zeros. */
template <typename T, typename Tile>
YD__ON_DEVICE void yd__tensor_sum_staged(float *tile_sums, int first_channel, int channels)
{
    constexpr int pairs = Tile::columns / 2, groups = YD__TILE_THREADS / pairs;
    const int group = (int)(threadIdx.x / pairs), column = (int)(threadIdx.x % pairs) * 2;
    float sums[2] = {}, squares[2] = {};
#pragma unroll 16
    for (int i = 0; i < Tile::rows / groups; i++) {
        float values[2];
        yd__load_floats(yd__tensor_staged<T, Tile>(i * groups + group, column), values);
#pragma unroll
        for (int e = 0; e < 2; e++) {
            sums[e] += values[e];
            squares[e] += values[e] * values[e];
        }
    }
    __syncthreads();
    float *shared = (float *)yd__shared_memory(); /* (group, power, column) */
    yd__store_floats(shared + 2 * group * Tile::columns + column, sums);
    yd__store_floats(shared + (2 * group + 1) * Tile::columns + column, squares);
    __syncthreads();
    for (int i = (int)threadIdx.x; i < 2 * Tile::columns; i += YD__TILE_THREADS) {
        float sum = 0;
#pragma unroll
        for (int other = 0; other < groups; other++) sum += shared[2 * other * Tile::columns + i];
        const int channel = first_channel + i % Tile::columns;
        if (channel < channels) tile_sums[i / Tile::columns * channels + channel] = sum;
    }
}

/* One tile of one of up to four implicit GEMMs, with its epilogue.
 * Launch:  x is (tile of cells, implicit GEMM, tile of channels), so that blocks which read the
 * same pixels run together. Shared memory holds the ring, and then the finished tile in its place.
 * Repeats: an output's terms are added in the order of its patch, whatever the tile and the batch.
 * Checked: against the simple algorithm at start-up, and against the CPU in the op table. */
template <typename T, typename Tile>
static __global__ void __launch_bounds__(YD__TILE_THREADS, Tile::min_blocks)
    yd__tensor_igemm_kernel(const yd__tensor_job job)
{
    const yd__conv_digits block = yd__conv_digits_of((int)blockIdx.x, job.blocks);
    const yd__cuda_igemm &igemm = job.igemms[block.middle].igemm;
    const int first_cell = block.high * Tile::rows, first_channel = block.low * Tile::columns;
    if (first_cell >= igemm.cells) return;
    typename Tile::sums sums = {};
    yd__tensor_loader<T, Tile> loader(job.igemms[block.middle], first_cell, first_channel);
    yd__tile_mainloop<T, Tile, false>(loader, YD__CEIL_DIV(igemm.length, YD__TILE_STEP), job.stages,
                                      sums);

    const int channels = igemm.target.c;
    if (job.epilogue.scale || job.epilogue.shift)
        yd__tensor_scale<Tile>(sums, job.epilogue, first_channel, channels);
    yd__tensor_stage<T, Tile>(sums);
    __syncthreads();
    yd__tensor_store<T, Tile>(igemm, job.epilogue, first_cell, first_channel);
    if (job.partial_sums)
        yd__tensor_sum_staged<T, Tile>(job.partial_sums + (size_t)block.high * 2 * channels,
                                       first_channel, channels);
}

template <typename Tile> static constexpr yd__tile_kernel<yd__tensor_job> yd__tensor_igemm_entry()
{
    return {{Tile::rows, Tile::columns},
            Tile::min_blocks,
            yd__tensor_igemm_kernel<__half, Tile>,
            yd__tensor_igemm_kernel<__nv_bfloat16, Tile>};
}

static const yd__tile_kernel<yd__tensor_job> yd__tensor_igemm_kernels[YD__CONV_TILES] = {
    yd__tensor_igemm_entry<yd__tiling<128, 128, 2, 2>>(),
    yd__tensor_igemm_entry<yd__tiling<128, 64, 2, 3>>(),
    yd__tensor_igemm_entry<yd__tiling<128, 32, 4, 4>>(),
    yd__tensor_igemm_entry<yd__tiling<64, 64, 2, 4>>(),
};

int yd__tensor_igemm_tile(const yd__cuda *cuda, const yd__view &target)
{
    return yd__tile_choose(yd__tensor_igemm_kernels, yd__conv_pixels(target), target.c,
                           cuda->gpu.multiprocessors);
}

yd__conv_tile_shape yd__tensor_igemm_shape(int tile)
{
    return yd__tensor_igemm_kernels[tile].shape;
}

size_t yd__tensor_fprop_workspace(const yd__conv_op *op)
{
    int tiles = 0;
    for (const auto &kernel : yd__tensor_igemm_kernels)
        tiles = YD__MAX(tiles, YD__CEIL_DIV(yd__conv_pixels(op->y), kernel.shape.rows));
    return yd__conv_reduce_stats_workspace(op->y, tiles);
}

/* Completes and launches a job that has `count` implicit GEMMs. */
static void yd__tensor_run(yd__cuda *cuda, const char *name, yd__tensor_job *job, int count,
                           int tile)
{
    const yd__tile_kernel<yd__tensor_job> &kernel = yd__tensor_igemm_kernels[tile];
    int cells = 0, length = 0;
    for (int i = 0; i < count; i++) {
        const yd__cuda_igemm &igemm = job->igemms[i].igemm;
        job->igemms[i].patch = yd__conv_radices_of(igemm.depth / YD__TILE_LANES, igemm.x.taps);
        cells = YD__MAX(cells, igemm.cells);
        length = YD__MAX(length, igemm.length);
    }
    const int down = YD__CEIL_DIV(cells, kernel.shape.rows);
    const int across = YD__CEIL_DIV(job->igemms[0].igemm.target.c, kernel.shape.columns);
    job->blocks = yd__conv_radices_of(across, count);
    job->stages = yd__tile_stages(cuda);
    const size_t ring =
        yd__tile_ring_bytes(cuda, kernel.shape, YD__CEIL_DIV(length, YD__TILE_STEP));
    const size_t staged = cuda->device.element_bytes * kernel.shape.rows * kernel.shape.columns;
    yd__tile_launch(cuda, name, kernel, down * count * across, YD__MAX(ring, staged), *job);
}

void yd__tensor_fprop(yd__cuda *cuda, const yd__conv_op *op, int tile)
{
    yd__tensor_job job = {};
    job.igemms[0].igemm = yd__conv_forward_igemm(cuda, op);
    job.epilogue = yd__conv_forward_epilogue(op);
    job.partial_sums = op->stats ? (float *)op->workspace : nullptr;
    yd__tensor_run(cuda, "conv_forward on tensor cores", &job, 1, tile);
    if (op->stats)
        yd__conv_reduce_stats(
            cuda, op, YD__CEIL_DIV(yd__conv_pixels(op->y), yd__tensor_igemm_shape(tile).rows));
}

void yd__tensor_dgrad(yd__cuda *cuda, const yd__conv_op *op, int tile)
{
    const int phases = op->conv.stride * op->conv.stride;
    yd__tensor_job job = {};
    job.epilogue = yd__conv_backward_epilogue(op);
    for (int first = 0; first < phases; first += YD__TENSOR_JOINT_IGEMMS) {
        const int count = YD__MIN(phases - first, (int)YD__TENSOR_JOINT_IGEMMS);
        for (int i = 0; i < count; i++)
            job.igemms[i].igemm = yd__conv_backward_igemm(cuda, op, first + i);
        yd__tensor_run(cuda, "conv_backward_data on tensor cores", &job, count, tile);
    }
}
