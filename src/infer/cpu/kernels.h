/* The inner loops, compiled once per instruction set from simd_forward.inc. Each call does
 * one thread's piece; the ops decide how work is cut. */
#ifndef YD__INFER_CPU_KERNELS_H
#define YD__INFER_CPU_KERNELS_H

#include "infer/cpu/winograd_schemes.h"
#include "infer/image/pixel.h"
#include "infer/model/layer.h"

/* Convolutions take this many pixels at a time. Every tile height divides it. */
enum { YD__BLOCK_PIXELS = 96, YD__TALLEST_TILE = 12, YD__WIDEST_PANEL = 64, YD__LINE_FLOATS = 16 };

/* Pixels of `channels` floats that lie `pitch` apart. Absent when `data` is NULL. */
typedef struct yd__strip {
    float *data;
    size_t pitch;
} yd__strip;

static inline yd__strip yd__strip_from(yd__strip strip, size_t pixel)
{
    strip.data += pixel * strip.pitch;
    return strip;
}

/* The address may lie beyond the array, which is why it is worked out as a number. */
static inline __attribute__((always_inline)) const void *yd__ahead(const float *base, size_t floats)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (const void *)((uintptr_t)base + floats * sizeof(float));
}

static inline __attribute__((always_inline)) void yd__prefetch(const float *base, size_t floats)
{
    __builtin_prefetch(yd__ahead(base, floats));
}

/* Lines that a tile prefetches one at a time. Positions are in 1/65536 of a line. */
enum { YD__QUEUED_LINES = 256 };
typedef struct yd__prefetch_queue {
    const void **lines; /* [YD__QUEUED_LINES] */
    size_t position, pace;
} yd__prefetch_queue;

/* Pixels that the next block will need. A GEMM prefetches a few with each tile, so that they come
 * from memory while it works. */
typedef struct yd__prefetcher {
    yd__strip strip;
    size_t start; /* the strip's first pixel, in its view */
    int channels;
    int next, pixels;
    int due, rate; /* in 1/256 of a pixel; the rate is per tile */
} yd__prefetcher;

enum { YD__MAX_HOOK_VIEWS = 2 };

/* The source's, the target's, and those of a hook. */
typedef struct yd__prefetchers {
    yd__prefetcher of[2 + YD__MAX_HOOK_VIEWS];
    int count;
} yd__prefetchers;

/* A block of the matrix that im2col would build, as pointers into the source: each pixel's row of
 * that matrix is `segments` runs of `depth` floats. */
typedef struct yd__patches {
    const float **starts; /* [segment][YD__BLOCK_PIXELS]; readable even past `pixels` */
    int pixels, segments, depth;
    yd__prefetchers *ahead; /* optional */
    size_t offset;          /* added to each start */
} yd__patches;

typedef void yd__gemm_kernel(const yd__patches *patches, const float *panel, int width,
                             float *const *targets, int first, bool accumulate);

/* A Winograd transform from one square of pixels to another, each in reading order. */
typedef struct yd__transform {
    float *const *from, *const *to;
    size_t from_offset, to_offset; /* added to each pointer */
    int channels;
    bool accumulate;
} yd__transform;

typedef void yd__transform_kernel(yd__winograd_kind kind, yd__winograd_stage stage,
                                  const yd__transform *work);

typedef void yd__rows_kernel(yd__winograd_stage stage, const yd__transform *work);

/* The pointwise work around BN, on u = z * scale + shift. The arrays have one entry per channel. */
typedef struct yd__pointwise {
    int pixels, channels;
    yd__strip z, y, residual;
    yd__activation activation;
    const float *scale, *shift;
    const float *mean, *slope, *offset; /* backward */
    size_t lead;                        /* how many pixels ahead to prefetch */
    bool accumulate;                    /* into the residual's gradient */
    bool overwrites_y;                  /* the backward reduction leaves u's gradient there */
    double *sums, *products;            /* reductions add to them */
} yd__pointwise;

static inline __attribute__((always_inline)) void yd__pointwise_skip(yd__pointwise *w, int pixels)
{
    w->pixels -= pixels;
    w->z = yd__strip_from(w->z, pixels);
    if (w->y.data) w->y = yd__strip_from(w->y, pixels);
    if (w->residual.data) w->residual = yd__strip_from(w->residual, pixels);
}

enum { YD__PIECE_CHANNELS = 256 };

/* Up to a block of pixels and that many channels. */
static inline __attribute__((always_inline)) yd__pointwise
yd__pointwise_piece(const yd__pointwise *work, int pixel, int channel)
{
    yd__pointwise w = *work;
    yd__pointwise_skip(&w, pixel);
    w.pixels = YD__MIN(w.pixels, (int)YD__BLOCK_PIXELS);
    w.channels = YD__MIN(w.channels - channel, (int)YD__PIECE_CHANNELS);
    w.z.data += channel;
    if (w.y.data) w.y.data += channel;
    if (w.residual.data) w.residual.data += channel;
    if (w.mean) {
        w.scale += channel, w.shift += channel;
        w.mean += channel, w.slope += channel, w.offset += channel;
    }
    w.sums += channel, w.products += channel;
    return w;
}

/* Rendering takes up to this many pixels at a time, each packed as red + 256 * green + 65536 *
 * blue. Its kernels run on to the end of their last vector. */
enum { YD__RUN_PIXELS = 256, YD__MOST_LANES = 16 };

/* What lies around each position of a run, in the row above it and the row below. */
typedef struct yd__neighbours {
    uint32_t left[2][YD__RUN_PIXELS];  /* in the low three bytes */
    uint32_t right[2][YD__RUN_PIXELS]; /* in the high three */
    /* The fractional bits of the first position, and what each step adds to them. */
    uint32_t across, down, across_step, down_step;
} yd__neighbours;

typedef struct yd__cpu_kernels {
    const char *name;
    int lanes;
    /* Output channels are taken this many at a time. A panel is [segment][depth][width], with its
     * width rounded up to whole vectors. */
    int panel_width;

    /* targets[pixel][first + c] = or += the pixel's patch times the panel's column c. */
    yd__gemm_kernel *gemm;
    /* The same with a depth of 1, where column c multiplies channel first + c of each segment. */
    yd__gemm_kernel *depthwise;
    /* NULL in a set that convolves only directly. */
    yd__transform_kernel *transform;
    /* Likewise. F4X3's input or output transform along one axis, from rows of floats to rows. */
    yd__rows_kernel *transform_rows;

    /* y = activation(u) + residual; scale and shift may each be NULL. */
    void (*activate)(const yd__pointwise *work);
    /* Adds each channel's sum of z to `sums`, and that of its square to `products`. */
    void (*channel_stats)(const yd__pointwise *work);
    /* y = z, or y += z. */
    void (*copy)(yd__strip y, yd__strip z, int pixels, int channels, bool accumulate);
    /* The largest of `count` pixels per channel, and the tag of the first pixel that has it. */
    void (*max_pool)(const float *const *pixels, const uint8_t *tags, int count, int channels,
                     float *largest, uint8_t *argmax);
    /* row = softmax(row * scale). It also overwrites the rest of the last vector. */
    void (*softmax)(float *row, int count, float scale);

    /* Rendering: bilinear interpolation, and the HSV gains. */
    void (*bilinear)(const yd__neighbours *neighbours, int count, uint32_t *out);
    void (*recolor)(const yd__recipe *recipe, uint32_t *run, int count);
} yd__cpu_kernels;

enum { YD__CPU_MAX_KERNEL_SETS = 3 };

/* Lists the sets that this processor can run, the fastest first, and returns how many. */
YD__SHARED int yd__cpu_kernel_sets(const yd__cpu_kernels *sets[YD__CPU_MAX_KERNEL_SETS]);

#endif
