/* What the tiled kernels of the forward pass and the data gradient share. A tile's rows are cells,
 * its columns are the target's channels, and the terms are a patch, which is gathered as it is
 * copied. */
#ifndef YD__CUDA_INFER_CONV_TENSOR_CUH
#define YD__CUDA_INFER_CONV_TENSOR_CUH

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
};

template <typename T, typename Tile> struct yd__tensor_loader {
    static constexpr int lanes = yd__pack_lanes<T>;
    const yd__cuda_igemm &igemm;
    const yd__conv_radices &patch;
    yd__conv_digits at, step; /* of this thread's pack in the patch */
    int term;
    int y[Tile::row_panels], x[Tile::row_panels], pixel[Tile::row_panels]; /* of the first tap */
    int weight_rows[Tile::column_panels];

    __device__ __forceinline__ yd__tensor_loader(const yd__tensor_igemm &of, int first_cell,
                                                 int first_channel)
        : igemm(of.igemm), patch(of.patch), at(yd__conv_digits_of(yd__tile_own_pack(), patch)),
          step(yd__conv_digits_of(YD__TILE_LINE_PACKS, patch)), term(yd__tile_own_pack() * lanes)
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
        const T *source = (const T *)igemm.source.data + at.low * lanes;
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
            fetch_patches(
                to, live,
                min((igemm.source.c - at.low * lanes) * (int)sizeof(T), (int)YD__PACK_BYTES));
        to += Tile::row_panels * YD__TILE_PANEL_BYTES;
        const T *weights = (const T *)igemm.weights + (live ? term : 0);
#pragma unroll
        for (int p = 0; p < Tile::column_panels; p++, to += YD__TILE_PANEL_BYTES)
            yd__copy_async(to, yd__tile_row(weights, weight_rows[p], igemm.weight_pitch),
                           live ? YD__PACK_BYTES : 0);
        yd__conv_digits_add(at, step, patch);
        term += YD__TILE_LINE_PACKS * lanes;
    }

    __device__ __forceinline__ void arrive(char *) const
    {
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

/* A table of kernels, in the order of yd__tensor_igemm_tile. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a template's name takes none */
#define YD__TENSOR_TILES(entry)                                                                    \
    {                                                                                              \
        entry<yd__tiling<128, 128, 2, 2>>(), entry<yd__tiling<128, 64, 2, 3>>(),                   \
            entry<yd__tiling<128, 32, 4, 4>>(), entry<yd__tiling<64, 64, 2, 4>>()                  \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

struct yd__tensor_grid {
    int blocks;
    size_t shared_bytes; /* for the ring, and then the finished tile in its place */
};

/* Completes a job that has `count` implicit GEMMs. Its blocks are (tile of cells, implicit GEMM,
 * tile of channels), so that those which read the same pixels run together. */
YD__SHARED yd__tensor_grid yd__tensor_complete(const yd__cuda *cuda, yd__tensor_job *job, int count,
                                               int tile);

#endif
