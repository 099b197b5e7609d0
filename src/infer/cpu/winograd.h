/* 3x3 convolutions by minimal filtering. Tiles of pixels are transformed, multiplied by transformed
 * weights as one matrix product for each place in a tile, and transformed back. */
#ifndef YD__INFER_CPU_WINOGRAD_H
#define YD__INFER_CPU_WINOGRAD_H

#include "infer/cpu/device.h"
#include "infer/cpu/slabs.h"

enum { YD__WINOGRAD_AREA = YD__WINOGRAD_SIDE * YD__WINOGRAD_SIDE };

/* Whether the convolution goes this way. It depends on no image, since the weights are packed. */
YD__SHARED bool yd__winograd_suits(const yd__cpu *cpu, const yd__conv *conv);

/* The backend's entries, for a convolution that suits. `workspace` leaves out BN's. */
YD__SHARED size_t yd__winograd_packed_bytes(const yd__conv *conv);
YD__SHARED void yd__winograd_pack(yd__cpu *cpu, const yd__conv *conv, const float *weights,
                                  bool backward, float *packed);
YD__SHARED size_t yd__winograd_workspace(const yd__cpu *cpu, const yd__conv_op *op, bool backward);
YD__SHARED void yd__winograd_convolve(yd__cpu *cpu, const yd__conv_op *op, bool backward);
YD__SHARED size_t yd__winograd_gradient_workspace(const yd__cpu *cpu, const yd__conv_op *op);
YD__SHARED void yd__winograd_weight_gradient(yd__cpu *cpu, const yd__conv_op *op);

/* The rest is what the passes share. */

YD__SHARED yd__winograd_kind yd__winograd_kind_of(const yd__conv *conv, bool backward);

/* Of one pass's transformed weights, or of their gradient. */
static inline size_t yd__winograd_pass_floats(const yd__conv *conv)
{
    const size_t side = (size_t)yd__winograd_schemes[yd__winograd_kind_of(conv, false)].weights;
    return side * side * conv->in_channels * conv->out_channels;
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
typedef struct yd__tile_store {
    float *places[YD__WINOGRAD_AREA];
    int channels;
    float *outside; /* stands in for the pixels beyond the border */
} yd__tile_store;

/* A multiple of the cache line. */
YD__SHARED size_t yd__tile_store_floats(const yd__tiling *tiling, int tiles, int channels);
/* Lays a store out at *memory, which it moves on. */
YD__SHARED yd__tile_store yd__tile_store_at(const yd__tiling *tiling, int tiles, int channels,
                                            float **memory);

/* The transforms of tiles [first, first + count). The first reads the source. The other two write
 * and read the store's channels of the target, from `channel` on. */
YD__SHARED void yd__tiling_read_source(const yd__tiling *tiling, size_t first, int count,
                                       const yd__tile_store *store);
YD__SHARED void yd__tiling_write_target(const yd__tiling *tiling, size_t first, int count,
                                        const yd__tile_store *store, int channel, bool accumulate);
YD__SHARED void yd__tiling_read_target(const yd__tiling *tiling, size_t first, int count,
                                       const yd__tile_store *store, int channel);

/* The first `count` tiles of one place, as the rows of a product. `starts` holds a block. */
YD__SHARED yd__patches yd__tile_store_patches(const yd__tile_store *store, int place, int count,
                                              const float **starts);

/* Fills both lookaheads, for the block after this one. `rows` are those of each place's product. */
YD__SHARED void yd__tiling_look_ahead(const yd__tiling *tiling, size_t first, int count,
                                      yd__span channels, int rows, yd__lookahead *ahead);

/* Into how many parts to cut the target's panels. Each part transforms the source again. */
YD__SHARED int yd__tiling_parts(const yd__cpu *cpu, const yd__tiling *tiling, int slabs);

#endif
