/* What Winograd's passes share: the tiles of an image, and their transforms. */
#ifndef YD__INFER_CPU_WINOGRAD_TILES_H
#define YD__INFER_CPU_WINOGRAD_TILES_H

#include "infer/cpu/hook.h"

YD__SHARED yd__winograd_kind yd__winograd_kind_of(const yd__conv *conv, bool backward);

/* Of one pass's transformed weights, or of their gradient. Each is a matrix of panels. */
static inline size_t yd__winograd_matrix_floats(const yd__conv *conv)
{
    return (size_t)YD__ROUND_UP(conv->in_channels, YD__MOST_LANES) *
           YD__ROUND_UP(conv->out_channels, YD__MOST_LANES);
}

static inline size_t yd__winograd_pass_floats(const yd__conv *conv)
{
    const size_t side = (size_t)yd__winograd_schemes[yd__winograd_kind_of(conv, false)].weights;
    return side * side * yd__winograd_matrix_floats(conv);
}

/* A pass's tiles, in the order image, row, column. */
typedef struct yd__tiling {
    const yd__cpu_kernels *kernels;
    yd__winograd_kind kind;
    const yd__winograd_scheme *scheme;
    yd__view source, target;
    int rows, columns; /* of one image */
    size_t count;
    int places; /* the products of a tile */
} yd__tiling;

YD__SHARED yd__tiling yd__tiling_of(const yd__cpu *cpu, const yd__conv_op *op, bool backward);

/* Which of the transformed weights' matrices serves a place. */
static inline size_t yd__tiling_weights_of(const yd__tiling *tiling, int place)
{
    const yd__winograd_scheme *scheme = tiling->scheme;
    return (size_t)scheme->weight_of[place / scheme->products] * scheme->weights +
           scheme->weight_of[place % scheme->products];
}

/* One thread's transformed tiles: for each place a matrix of tiles by channels. */
typedef struct yd__tile_buffer {
    float *places[YD__WINOGRAD_AREA];
    int channels;
    float *outside; /* zeros, or a sink, for the pixels beyond the border */
} yd__tile_buffer;

/* A multiple of the cache line. */
YD__SHARED size_t yd__tile_buffer_floats(const yd__tiling *tiling, int tiles, int channels);
/* Lays a buffer out at *memory, which it moves on. */
YD__SHARED yd__tile_buffer yd__tile_buffer_at(const yd__tiling *tiling, int tiles, int channels,
                                              float **memory);

/* These transform the tiles [first, first + count) into or out of the buffer. In the target, the
 * buffer's channels begin at `channel`. */
YD__SHARED void yd__tiling_read_source(const yd__tiling *tiling, size_t first, int count,
                                       const yd__tile_buffer *buffer);
YD__SHARED void yd__tiling_write_target(const yd__tiling *tiling, size_t first, int count,
                                        const yd__tile_buffer *buffer, int channel,
                                        bool accumulate);
YD__SHARED void yd__tiling_read_target(const yd__tiling *tiling, yd__transform_kernel *transposed,
                                       size_t first, int count, const yd__tile_buffer *buffer,
                                       int channel);

/* Runs the hook on the target's pixels in those tiles. */
YD__SHARED void yd__tiling_run_hook(const yd__tiling *tiling, const yd__hook *hook, int shard,
                                    size_t first, int count, yd__span channels);

/* The first `count` tiles of the first place, as the rows of a product. `starts` holds a block. */
YD__SHARED yd__patches yd__tile_buffer_patches(const yd__tile_buffer *buffer, int count,
                                               const float **starts);

static inline size_t yd__tile_buffer_offset(const yd__tile_buffer *buffer, int place)
{
    return (size_t)(buffer->places[place] - buffer->places[0]);
}

/* Fills the source's and the target's prefetchers, for the block after this one. `rows` are those
 * of each place's product. */
YD__SHARED void yd__tiling_plan_prefetch(const yd__tiling *tiling, size_t first, int count,
                                         yd__span channels, int rows, yd__prefetchers *ahead);

/* Into how many parts to cut the target's panels. Each part transforms the source again. */
YD__SHARED int yd__tiling_parts(const yd__cpu *cpu, const yd__tiling *tiling, int shards);

#endif
