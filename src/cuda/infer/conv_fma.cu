/* The forward pass in fp32, on the FMA units. It has the tensor algorithm's tiles, ring and loader,
 * with 16 terms to a step, and a thread keeps the sums that it would there. */
#include "cuda/infer/conv_tensor.cuh"

enum { YD__FMA_LANES = yd__pack_lanes<float>, YD__FMA_STEP = YD__TILE_LINE_PACKS * YD__FMA_LANES };

/* One pack of each of this thread's rows and columns. The lanes of a warp read eight rows, or four
 * columns, which the swizzle puts in different banks. */
template <typename Tile>
YD__ON_DEVICE void yd__fma_multiply(const char *stage, int pack, typename Tile::sums &sums)
{
    constexpr int rows = Tile::warp_rows / 8, eight_lines = 8 * YD__TILE_LINE_BYTES;
    const int lane = (int)threadIdx.x % YD__WARP;
    /* The swizzle repeats every 8 lines, and is the same for both lines of a pair. */
    const char *a = stage + yd__tile_offset<YD__TILE_LINE_PACKS>(Tile::warp_row() + lane / 4, pack);
    const char *b = stage + yd__tile_offset<YD__TILE_LINE_PACKS>(
                                Tile::rows + Tile::warp_column() + lane % 4 * 2, pack);
    float patches[rows][YD__FMA_LANES];
#pragma unroll
    for (int row = 0; row < rows; row++)
        yd__load_floats((const float *)(a + row * eight_lines), patches[row]);
#pragma unroll
    for (int column = 0; column < Tile::warp_columns / 4; column++) {
        const int j = column / 2, e = column % 2;
        float weights[YD__FMA_LANES];
        yd__load_floats((const float *)(b + j * eight_lines + e * YD__TILE_LINE_BYTES), weights);
#pragma unroll
        for (int term = 0; term < YD__FMA_LANES; term++) {
#pragma unroll
            for (int row = 0; row < rows; row++) {
                float &sum = sums[row / 2][j][row % 2 * 2 + e];
                sum = fmaf(patches[row][term], weights[term], sum);
            }
        }
    }
}

/* Copies run stages - 1 steps ahead. The barrier of a step frees the stage of the one before. */
template <typename Tile>
YD__ON_DEVICE void yd__fma_mainloop(yd__tensor_loader<float, Tile> &loader, int steps, int stages,
                                    typename Tile::sums &sums)
{
    const char *ring = yd__shared_memory();
    char *own = yd__shared_memory() +
                yd__tile_offset<YD__TILE_LINE_PACKS>(yd__tile_own_line(), yd__tile_own_pack());
#pragma unroll 1
    for (int step = 0; step < stages - 1; step++) {
        if (step < steps) loader.fetch(own + step * Tile::stage_bytes);
        yd__copy_commit();
    }
    const int last = (stages - 1) * Tile::stage_bytes;
#pragma unroll 1
    for (int left = steps, reading = 0, writing = last; left > 0; left--) {
        yd__tile_wait(loader, stages, own + reading);
        if (left >= stages) loader.fetch(own + writing);
        yd__copy_commit();
#pragma unroll 1
        for (int pack = 0; pack < YD__TILE_LINE_PACKS; pack++)
            yd__fma_multiply<Tile>(ring + reading, pack, sums);
        writing = reading;
        reading = reading == last ? 0 : reading + Tile::stage_bytes;
    }
}

/* Straight from the registers: four neighbouring lanes fill a sector of 32 bytes. */
template <typename Tile>
YD__ON_DEVICE void yd__fma_store(const typename Tile::sums &sums, const yd__view &target,
                                 const yd__conv_epilogue &epilogue, int cells, int first_cell,
                                 int first_channel)
{
    constexpr int pairs = Tile::warp_columns / 8;
    const int lane = (int)threadIdx.x % YD__WARP;
    const int first = first_channel + Tile::warp_column() + lane % 4 * 2;
#pragma unroll
    for (int row = 0; row < Tile::warp_rows / 8; row++) {
        const int cell = first_cell + Tile::warp_row() + 8 * row + lane / 4;
        if (cell >= cells) return;
        float values[2 * pairs];
#pragma unroll
        for (int i = 0; i < 2 * pairs; i++) values[i] = sums[row / 2][i / 2][row % 2 * 2 + i % 2];
        yd__activate(epilogue.activation, values);
#pragma unroll
        for (int j = 0; j < pairs; j++) {
            const int channel = first + 8 * j;
            if (channel >= target.c) break;
            float pair[2] = {values[2 * j], values[2 * j + 1]};
            if (epilogue.residual.data)
                yd__add_pack(yd__load_pack<2>(yd__view_at<float>(epilogue.residual, cell, channel)),
                             pair);
            yd__conv_store_lanes(yd__view_at<float>(target, cell, channel),
                                 yd__pack_of<float>(pair), target.c - channel);
        }
    }
}

/* One tile, with its epilogue.
 * Repeats: an output's terms are added in the order of its patch, whatever the tile and the batch.
 * Checked: against the simple algorithm at start-up, and against the CPU in the op table. */
template <typename Tile>
static __global__ void __launch_bounds__(YD__TILE_THREADS, Tile::min_blocks)
    yd__fma_kernel(const yd__tensor_job job)
{
    const yd__conv_digits block = yd__conv_digits_of((int)blockIdx.x, job.blocks);
    const yd__cuda_igemm &igemm = job.igemms[0].igemm;
    const int first_cell = block.high * Tile::rows, first_channel = block.low * Tile::columns;
    typename Tile::sums sums = {};
    yd__tensor_loader<float, Tile> loader(job.igemms[0], first_cell, first_channel);
    yd__fma_mainloop(loader, YD__CEIL_DIV(igemm.length, YD__FMA_STEP), job.stages, sums);
    yd__tensor_scale<Tile>(sums, job.epilogue, first_channel, igemm.target.c);
    yd__fma_store<Tile>(sums, igemm.target, job.epilogue, igemm.cells, first_cell, first_channel);
}

template <typename Tile> static constexpr auto yd__fma_entry()
{
    return yd__fma_kernel<Tile>;
}

void yd__fma_fprop(yd__cuda *cuda, const yd__conv_op *op, int tile)
{
    static void (*const kernels[YD__CONV_TILES])(yd__tensor_job) = YD__TENSOR_TILES(yd__fma_entry);
    yd__tensor_job job = {};
    job.igemms[0].igemm = yd__conv_forward_igemm(cuda, op);
    job.epilogue = yd__conv_forward_epilogue(op);
    const int blocks = yd__tensor_complete(cuda, &job, 1, tile).blocks;
    const int steps = YD__CEIL_DIV(job.igemms[0].igemm.length, YD__FMA_STEP);
    yd__cuda_launch(cuda, "conv_forward on the FMA units", kernels[tile], dim3((unsigned)blocks),
                    YD__TILE_THREADS,
                    yd__tile_ring_bytes(cuda, yd__tensor_igemm_shape(tile), steps), job);
}
