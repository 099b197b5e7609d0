/* A band is four rows of the output, and is taken a block of columns at a time. Packed weights are
 * a matrix of panels for each of the six places, with the even rows' taps before the odd rows'. */
#include "infer/cpu/stem.h"

#include <string.h>

enum {
    YD__STEM_KERNEL = 6,
    YD__STEM_PADDING = 2,
    YD__STEM_PLACES = 6,
    YD__STEM_BAND = 4,
    YD__STEM_BLOCK = 48, /* so that the buffers stay in the first-level cache */
    YD__STEM_DEPTH = YD__STEM_KERNEL * YD__IMAGE_CHANNELS, /* of a row of taps */
    /* The floats of a source row under a block. */
    YD__STEM_ROW = YD__ROUND_UP((2 * YD__STEM_BLOCK + 2 * YD__STEM_PADDING) * YD__IMAGE_CHANNELS,
                                YD__LINE_FLOATS)
};

static size_t yd__stem_matrix_floats(const yd__conv *conv)
{
    return (size_t)2 * YD__STEM_DEPTH * YD__ROUND_UP(conv->out_channels, YD__MOST_LANES);
}

size_t yd__stem_packed_bytes(const yd__cpu *cpu, const yd__conv *conv)
{
    const bool suits = cpu->kernels->transform_rows && conv->in_channels == YD__IMAGE_CHANNELS &&
                       conv->kernel == YD__STEM_KERNEL && conv->stride == 2 &&
                       conv->padding == YD__STEM_PADDING && conv->dilation == 1 &&
                       conv->groups == 1;
    return suits ? YD__STEM_PLACES * yd__stem_matrix_floats(conv) * sizeof(float) : 0;
}

void yd__stem_pack(const yd__cpu *cpu, const yd__conv *conv, const float *weights, float *packed)
{
    enum { TAPS = YD__STEM_KERNEL * YD__STEM_KERNEL };
    const int wide = cpu->kernels->panel_width;
    memset(packed, 0, yd__stem_packed_bytes(cpu, conv));
    for (int place = 0; place < YD__STEM_PLACES; place++, packed += yd__stem_matrix_floats(conv)) {
        const float *factors = yd__winograd_schemes[YD__WINOGRAD_F4X3].filter[place];
        for (int out = 0; out < conv->out_channels; out++) {
            const int first = out - out % wide, width = YD__MIN(conv->out_channels - first, wide);
            float *to = packed + (size_t)first * 2 * YD__STEM_DEPTH + out % wide;
            for (int k = 0; k < 2 * YD__STEM_DEPTH;
                 k++, to += YD__ROUND_UP(width, cpu->kernels->lanes)) {
                const int filter = out * YD__IMAGE_CHANNELS + k % YD__IMAGE_CHANNELS;
                const float *tap = weights + (size_t)filter * TAPS + k / YD__IMAGE_CHANNELS;
                for (size_t i = 0; i < YD__WINOGRAD_TAPS; i++)
                    *to += factors[i] * tap[i * 2 * YD__STEM_KERNEL];
            }
        }
    }
}

/* Each thread has the products of a block, and a row that takes what falls below the image. */
static size_t yd__stem_thread_floats(const yd__conv_op *op)
{
    return (size_t)(YD__STEM_PLACES + 1) * YD__STEM_BLOCK * op->y.c;
}

size_t yd__stem_workspace(const yd__cpu *cpu, const yd__conv_op *op)
{
    if (yd__stem_packed_bytes(cpu, &op->conv) == 0) return 0;
    return yd__pool_size(cpu->pool) * yd__stem_thread_floats(op) * sizeof(float);
}

typedef struct yd__stem_job {
    const yd__cpu_kernels *kernels;
    const yd__conv_op *op;
    const float *packed;
    int image_bands, shards;
    const yd__hook *hook;
} yd__stem_job;

typedef struct yd__stem_block {
    size_t image;
    int top, left, pixels; /* in the output */
} yd__stem_block;

typedef float yd__stem_rows[YD__STEM_PLACES][2][YD__STEM_ROW];

static void yd__stem_read(const yd__stem_job *job, yd__stem_block block, yd__stem_rows rows)
{
    static const float zeros[YD__STEM_ROW] = {0};
    const yd__view *x = &job->op->x;
    const int left = 2 * block.left - YD__STEM_PADDING, first = YD__MAX(left, 0);
    const int right = 2 * (block.left + block.pixels) + YD__STEM_PADDING,
              end = YD__MIN(right, x->w);
    float *from[YD__STEM_PLACES], *to[YD__STEM_PLACES];
    const yd__transform work = {from,
                                to,
                                0,
                                (size_t)(first - left) * YD__IMAGE_CHANNELS,
                                (end - first) * YD__IMAGE_CHANNELS,
                                false};
    if (first > left || end < right) memset(rows, 0, sizeof(yd__stem_rows));
    for (int parity = 0; parity < 2; parity++) {
        for (int i = 0; i < YD__STEM_PLACES; i++) {
            const int y = 2 * (block.top + i) + parity - YD__STEM_PADDING;
            const bool is_inside = y >= 0 && y < x->h;
            from[i] = is_inside ? yd__view_at(x, (block.image * x->h + y) * x->w + first, 0)
                                : (float *)zeros; /* which is only read */
            to[i] = rows[i][parity];
        }
        job->kernels->transform_rows(YD__WINOGRAD_INPUT, &work);
    }
}

static void yd__stem_write(const yd__stem_job *job, int shard, yd__stem_block block,
                           float *products)
{
    const yd__view *y = &job->op->y;
    const size_t pitch = (size_t)YD__STEM_BLOCK * y->c;
    const size_t corner = (block.image * y->h + block.top) * y->w + block.left;
    const size_t rows = (size_t)YD__MIN(y->h - block.top, (int)YD__STEM_BAND);
    float *from[YD__STEM_PLACES], *to[YD__STEM_BAND];
    for (size_t i = 0; i < YD__STEM_PLACES; i++) from[i] = products + i * pitch;
    for (size_t i = 0; i < YD__STEM_BAND; i++)
        to[i] =
            i < rows ? yd__view_at(y, corner + i * y->w, 0) : products + YD__STEM_PLACES * pitch;
    const yd__transform work = {from, to, 0, 0, block.pixels * y->c, false};
    const yd__span all = {0, y->c};
    job->kernels->transform_rows(YD__WINOGRAD_OUTPUT, &work);
    for (size_t i = 0; job->hook && i < rows; i++)
        job->hook->run(job->hook, shard, corner + i * y->w, block.pixels, all);
}

/* Each place's product prefetches two source rows of the next block, and one target row of this. */
static void yd__stem_plan_prefetch(const yd__stem_job *job, yd__stem_block block, int place,
                                   yd__prefetchers *both)
{
    yd__prefetcher *ahead = both->of;
    const yd__view *x = &job->op->x, *y = &job->op->y;
    const yd__span all = {0, y->c};
    const int tiles = yd__gemm_tiles(job->kernels, YD__STEM_BLOCK, all);
    const int source = 2 * (block.top + place) - YD__STEM_PADDING, target = block.top + place;
    both->count = 2;
    memset(ahead, 0, 2 * sizeof *ahead);
    if (source >= 0 && source + 2 < x->h) {
        const size_t next = (size_t)2 * (block.left + block.pixels);
        ahead[0].strip.data = yd__view_at(x, (block.image * x->h + source) * x->w + next, 0);
        ahead[0].strip.pitch = (size_t)x->w * x->pitch;
        ahead[0].channels = YD__STEM_ROW;
        ahead[0].pixels = 2;
    }
    if (place < YD__STEM_BAND && target < y->h) {
        ahead[1].strip = yd__view_strip(y, (block.image * y->h + target) * y->w + block.left, 0);
        ahead[1].channels = y->c;
        ahead[1].pixels = block.pixels;
    }
    for (int i = 0; i < 2; i++) ahead[i].rate = YD__CEIL_DIV(ahead[i].pixels << 8, tiles);
}

static void yd__stem_task(void *context, int shard, int thread)
{
    const yd__stem_job *job = (const yd__stem_job *)context;
    const yd__conv_op *op = job->op;
    const int wide = job->kernels->panel_width, channels = op->y.c;
    const size_t bands = (size_t)op->y.n * job->image_bands;
    float *products = (float *)op->workspace + thread * yd__stem_thread_floats(op);
    yd__stem_rows rows __attribute__((aligned(64))) = YD__ZERO;
    const float *starts[2 * YD__BLOCK_PIXELS];
    float *targets[YD__STEM_BLOCK];
    for (size_t i = 0; i < YD__STEM_BLOCK; i++) {
        starts[i] = rows[0][0] + i * 2 * YD__IMAGE_CHANNELS;
        starts[YD__BLOCK_PIXELS + i] = starts[i] + YD__STEM_ROW;
        targets[i] = products + i * channels;
    }

    for (size_t band = bands * shard / job->shards; band < bands * (shard + 1) / job->shards;
         band++) {
        yd__stem_block block = {band / job->image_bands,
                                (int)(band % job->image_bands) * YD__STEM_BAND, 0, 0};
        for (; block.left < op->y.w; block.left += YD__STEM_BLOCK) {
            block.pixels = YD__MIN(op->y.w - block.left, (int)YD__STEM_BLOCK);
            yd__stem_read(job, block, rows);
            for (int place = 0; place < YD__STEM_PLACES; place++) {
                const float *matrix = job->packed + place * yd__stem_matrix_floats(&op->conv);
                yd__prefetchers ahead;
                yd__stem_plan_prefetch(job, block, place, &ahead);
                const yd__patches patches = {starts, block.pixels,
                                             2,      YD__STEM_DEPTH,
                                             &ahead, (size_t)place * 2 * YD__STEM_ROW};
                for (int c = 0; c < channels; c += wide)
                    job->kernels->gemm(&patches, matrix + (size_t)c * 2 * YD__STEM_DEPTH,
                                       YD__MIN(channels - c, wide), targets,
                                       place * YD__STEM_BLOCK * channels + c, false);
            }
            yd__stem_write(job, shard, block, products);
        }
    }
}

void yd__stem_fprop(yd__cpu *cpu, const yd__conv_op *op, const float *packed, yd__hook *hook)
{
    const int image_bands = YD__CEIL_DIV(op->y.h, YD__STEM_BAND);
    const int shards = (int)YD__MIN((size_t)op->y.n * image_bands, (size_t)YD__MAX_SHARDS);
    yd__stem_job job = {cpu->kernels, op, packed, image_bands, shards, hook};
    yd__hook_begin(hook, shards);
    yd__pool_run(cpu->pool, shards, yd__stem_task, &job);
}
