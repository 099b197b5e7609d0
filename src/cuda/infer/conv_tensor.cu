/* The forward pass on tensor cores. */
#include "cuda/infer/conv_reduce.cuh"
#include "cuda/infer/conv_tensor.cuh"

struct yd__fprop_job {
    yd__tensor_job tensor;
    yd__accumulator stats; /* optional */
};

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
            pixels[i] = first_cell + first + i * apart;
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
YD__ON_DEVICE void yd__tensor_sum_staged(const yd__accumulator &to, int first_channel)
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
        if (channel < to.channels) yd__accumulator_add(to, i / Tile::columns, channel, sum);
    }
}

/* One tile, with its epilogue.
 * Repeats: an output's terms are added in the order of its patch, whatever the tile and the batch.
 * Checked: against the simple algorithm at start-up, and against the CPU in the op table. */
template <typename T, typename Tile>
static __global__ void __launch_bounds__(YD__TILE_THREADS, Tile::min_blocks)
    yd__fprop_kernel(const yd__fprop_job fprop)
{
    const yd__tensor_job &job = fprop.tensor;
    const yd__conv_digits block = yd__conv_digits_of((int)blockIdx.x, job.blocks);
    const yd__cuda_igemm &igemm = job.igemms[0].igemm;
    const int first_cell = block.high * Tile::rows, first_channel = block.low * Tile::columns;
    typename Tile::sums sums = {};
    yd__tensor_loader<T, Tile> loader(job.igemms[0], first_cell, first_channel);
    yd__tile_mainloop<T, Tile, false>(loader, YD__CEIL_DIV(igemm.length, YD__TILE_STEP), job.stages,
                                      sums);

    if (job.epilogue.scale || job.epilogue.shift)
        yd__tensor_scale<Tile>(sums, job.epilogue, first_channel, igemm.target.c);
    yd__tensor_stage<T, Tile>(sums);
    __syncthreads();
    yd__tensor_store<T, Tile>(igemm, job.epilogue, first_cell, first_channel);
    if (fprop.stats.words) yd__tensor_sum_staged<T, Tile>(fprop.stats, first_channel);
}

template <typename Tile> static constexpr yd__tile_kernel<yd__fprop_job> yd__fprop_entry()
{
    return {{Tile::rows, Tile::columns},
            Tile::min_blocks,
            yd__fprop_kernel<__half, Tile>,
            yd__fprop_kernel<__nv_bfloat16, Tile>};
}

static const yd__tile_kernel<yd__fprop_job> yd__fprop_kernels[YD__CONV_TILES] =
    YD__TENSOR_TILES(yd__fprop_entry);

int yd__tensor_igemm_tile(const yd__cuda *cuda, const yd__view &target)
{
    return yd__tile_choose(yd__fprop_kernels, yd__conv_pixels(target), target.c,
                           cuda->gpu.multiprocessors);
}

yd__conv_tile_shape yd__tensor_igemm_shape(int tile)
{
    return yd__fprop_kernels[tile].shape;
}

yd__tensor_grid yd__tensor_complete(const yd__cuda *cuda, yd__tensor_job *job, int count, int tile)
{
    const yd__conv_tile_shape shape = yd__tensor_igemm_shape(tile);
    int cells = 0, length = 0;
    for (int i = 0; i < count; i++) {
        const yd__cuda_igemm &igemm = job->igemms[i].igemm;
        job->igemms[i].patch =
            yd__conv_radices_of(igemm.depth / yd__conv_pack_lanes(cuda), igemm.x.taps);
        cells = YD__MAX(cells, igemm.cells);
        length = YD__MAX(length, igemm.length);
    }
    const int across = YD__CEIL_DIV(job->igemms[0].igemm.target.c, shape.columns);
    job->blocks = yd__conv_radices_of(across, count);
    job->stages = yd__tile_stages(cuda);
    const size_t ring = yd__tile_ring_bytes(cuda, shape, YD__CEIL_DIV(length, YD__TILE_STEP));
    const size_t staged = cuda->device.element_bytes * shape.rows * shape.columns;
    return {YD__CEIL_DIV(cells, shape.rows) * count * across, YD__MAX(ring, staged)};
}

void yd__tensor_fprop(yd__cuda *cuda, const yd__conv_op *op, int tile)
{
    yd__fprop_job job = {};
    job.tensor.igemms[0].igemm = yd__conv_forward_igemm(cuda, op);
    job.tensor.epilogue = yd__conv_forward_epilogue(op);
    job.stats = yd__conv_begin_stats(cuda, op);
    const yd__tensor_grid grid = yd__tensor_complete(cuda, &job.tensor, 1, tile);
    yd__tile_launch(cuda, "conv_forward on tensor cores", yd__fprop_kernels[tile], grid.blocks,
                    grid.shared_bytes, job);
}
