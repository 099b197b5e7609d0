/* A band is four rows of the output, and is taken a block of columns at a time. Packed weights are
 * a matrix of panels for each of the six places, with the even rows' taps before the odd rows'. */
#include "infer/cpu/stem.h"

#include <string.h>

size_t yd__stem_packed_bytes(const yd__cpu *cpu, const yd__conv *conv)
{
    const bool suits = cpu->kernels->transform_rows && conv->in_channels == YD__IMAGE_CHANNELS &&
                       conv->kernel == YD__STEM_KERNEL && conv->stride == 2 &&
                       conv->padding == YD__STEM_PADDING && conv->dilation == 1 &&
                       conv->groups == 1;
    return suits ? YD__STEM_PLACES * yd__stem_matrix_floats(conv) * sizeof(float) : 0;
}

bool yd__stem_suits(const yd__cpu *cpu, const yd__conv_op *op)
{
    return yd__stem_packed_bytes(cpu, &op->conv) > 0 && op->x.pitch == op->x.c &&
           op->y.pitch == op->y.c;
}

void yd__stem_transform_filters(const yd__cpu *cpu, const yd__conv *conv, const float *from,
                                float *to, bool transposed)
{
    enum { TAPS = YD__STEM_KERNEL * YD__STEM_KERNEL };
    const int wide = cpu->kernels->panel_width;
    for (int place = 0; place < YD__STEM_PLACES; place++) {
        const float *factors = yd__winograd_schemes[YD__WINOGRAD_F4X3].filter[place];
        for (int out = 0; out < conv->out_channels; out++) {
            const int first = out - out % wide, width = YD__MIN(conv->out_channels - first, wide);
            size_t packed = place * yd__stem_matrix_floats(conv) +
                            (size_t)first * 2 * YD__STEM_DEPTH + out % wide;
            for (int k = 0; k < 2 * YD__STEM_DEPTH;
                 k++, packed += YD__ROUND_UP(width, cpu->kernels->lanes)) {
                const int filter = out * YD__IMAGE_CHANNELS + k % YD__IMAGE_CHANNELS;
                size_t tap = (size_t)filter * TAPS + k / YD__IMAGE_CHANNELS;
                for (int i = 0; i < YD__WINOGRAD_TAPS; i++, tap += (size_t)2 * YD__STEM_KERNEL)
                    to[transposed ? tap : packed] += factors[i] * from[transposed ? packed : tap];
            }
        }
    }
}

void yd__stem_pack(const yd__cpu *cpu, const yd__conv *conv, const float *weights, float *packed)
{
    memset(packed, 0, yd__stem_packed_bytes(cpu, conv));
    yd__stem_transform_filters(cpu, conv, weights, packed, false);
}

/* Each thread has the places of a block, a row for what lies below the image, and scratch. */
static size_t yd__stem_thread_floats(const yd__conv_op *op)
{
    return YD__STEM_BLOCK * ((size_t)(YD__STEM_PLACES + 1) * op->y.c + YD__WIDEST_PANEL);
}

size_t yd__stem_workspace(const yd__cpu *cpu, const yd__conv_op *op)
{
    if (yd__stem_packed_bytes(cpu, &op->conv) == 0) return 0;
    return yd__pool_size(cpu->pool) * yd__stem_thread_floats(op) * sizeof(float);
}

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

/* Each place's product prefetches two source rows and one target row of the next block. */
static void yd__stem_plan_prefetch(const yd__stem_job *job, yd__stem_block block, int place,
                                   yd__prefetchers *ahead)
{
    const yd__view *x = &job->op->x, *y = &job->op->y;
    const yd__span all = {0, y->c};
    const int tiles = yd__gemm_tiles(job->kernels, job->product_rows, all);
    const int source = 2 * (block.top + place) - YD__STEM_PADDING, target = block.top + place;
    const size_t next = (size_t)block.left + block.pixels;
    yd__prefetcher *sources = &ahead->of[0], *targets = &ahead->of[1];
    ahead->count = 2;
    memset(ahead->of, 0, 2 * sizeof *ahead->of);
    if (source >= 0 && source + 2 < x->h) {
        sources->strip.data = yd__view_at(x, (block.image * x->h + source) * x->w + 2 * next, 0);
        sources->strip.pitch = (size_t)x->w * x->pitch;
        sources->channels = YD__STEM_ROW;
        sources->pixels = 2;
    }
    if (place < YD__STEM_BAND && target < y->h) {
        targets->start = (block.image * y->h + target) * y->w + next;
        targets->strip = yd__view_strip(y, targets->start, 0);
        targets->channels = y->c;
        targets->pixels = YD__STEM_BLOCK;
    }
    for (int i = 0; i < 2; i++) ahead->of[i].rate = YD__CEIL_DIV(ahead->of[i].pixels << 8, tiles);
    yd__hook_plan_prefetch(job->hook, all, ahead);
}

static void yd__stem_run_hook(const yd__stem_job *job, int shard, yd__stem_block block)
{
    const yd__view *y = &job->op->y;
    const yd__span all = {0, y->c};
    for (int row = block.top; job->hook && row < YD__MIN(block.top + YD__STEM_BAND, y->h); row++)
        job->hook->run(job->hook, shard, (block.image * y->h + row) * y->w + block.left,
                       block.pixels, all);
}

/* Between the block's rows of y and its places in `buffer`. */
static void yd__stem_transform_target(const yd__stem_job *job, yd__stem_block block, float *buffer)
{
    const yd__view *y = &job->op->y;
    const size_t pitch = (size_t)YD__STEM_BLOCK * y->c;
    const size_t corner = (block.image * y->h + block.top) * y->w + block.left;
    float *places[YD__STEM_PLACES], *rows[YD__STEM_BAND], *below = buffer + YD__STEM_PLACES * pitch;
    for (size_t i = 0; i < YD__STEM_PLACES; i++) places[i] = buffer + i * pitch;
    for (int i = 0; i < YD__STEM_BAND; i++)
        rows[i] = block.top + i < y->h ? yd__view_at(y, corner + (size_t)i * y->w, 0) : below;
    const yd__transform work = {job->transposed ? rows : places,
                                job->transposed ? places : rows,
                                0,
                                0,
                                block.pixels * y->c,
                                false};
    (job->transposed ? job->transposed : job->kernels->transform_rows)(YD__WINOGRAD_OUTPUT, &work);
}

static void yd__stem_task(void *context, int shard, int thread)
{
    const yd__stem_job *job = (const yd__stem_job *)context;
    const yd__conv_op *op = job->op;
    const int image_bands = YD__CEIL_DIV(op->y.h, YD__STEM_BAND);
    const size_t bands = (size_t)op->y.n * image_bands,
                 place_floats = (size_t)YD__STEM_BLOCK * op->y.c;
    float *buffer = (float *)op->workspace + thread * yd__stem_thread_floats(op);
    yd__stem_rows rows __attribute__((aligned(64))) = YD__ZERO;
    const float *starts[2 * YD__BLOCK_PIXELS];
    for (size_t i = 0; i < YD__STEM_BLOCK; i++) {
        starts[i] = rows[0][0] + i * 2 * YD__IMAGE_CHANNELS;
        starts[YD__BLOCK_PIXELS + i] = starts[i] + YD__STEM_ROW;
    }
    memset(buffer + YD__STEM_PLACES * place_floats, 0, place_floats * sizeof *buffer);

    for (size_t band = bands * shard / job->shards; band < bands * (shard + 1) / job->shards;
         band++) {
        yd__stem_block block = {band / image_bands, (int)(band % image_bands) * YD__STEM_BAND, 0,
                                0};
        for (; block.left < op->y.w; block.left += YD__STEM_BLOCK) {
            block.pixels = YD__MIN(op->y.w - block.left, (int)YD__STEM_BLOCK);
            yd__stem_read(job, block, rows);
            if (job->transposed) {
                yd__stem_run_hook(job, shard, block);
                yd__stem_transform_target(job, block, buffer);
            }
            for (int place = 0; place < YD__STEM_PLACES; place++) {
                yd__prefetchers ahead;
                yd__stem_plan_prefetch(job, block, place, &ahead);
                const yd__patches patches = {starts, block.pixels,
                                             2,      YD__STEM_DEPTH,
                                             &ahead, (size_t)place * 2 * YD__STEM_ROW};
                const yd__strip target = {buffer + place * place_floats, (size_t)op->y.c};
                job->multiply(job, &patches, target,
                              (job->transposed ? shard * YD__STEM_PLACES : 0) + place,
                              buffer + (YD__STEM_PLACES + 1) * place_floats);
            }
            if (job->transposed) continue;
            yd__stem_transform_target(job, block, buffer);
            yd__stem_run_hook(job, shard, block);
        }
    }
}

void yd__stem_run(yd__cpu *cpu, yd__stem_job *job)
{
    job->kernels = cpu->kernels;
    yd__pool_run(cpu->pool, job->shards, yd__stem_task, job);
}

static void yd__stem_gemm(const yd__stem_job *job, const yd__patches *patches, yd__strip target,
                          int matrix, float *scratch)
{
    const int wide = job->kernels->panel_width, channels = job->op->y.c;
    const float *panels = job->matrices + matrix * yd__stem_matrix_floats(&job->op->conv);
    float *targets[YD__STEM_BLOCK];
    (void)scratch;
    for (size_t i = 0; i < YD__STEM_BLOCK; i++) targets[i] = target.data + i * target.pitch;
    for (int c = 0; c < channels; c += wide)
        job->kernels->gemm(patches, panels + (size_t)c * 2 * YD__STEM_DEPTH,
                           YD__MIN(channels - c, wide), targets, c, false);
}

void yd__stem_fprop(yd__cpu *cpu, const yd__conv_op *op, const float *packed, yd__hook *hook)
{
    yd__stem_job job = YD__ZERO;
    job.op = op;
    job.hook = hook;
    job.shards = yd__stem_shards(op, YD__MAX_SHARDS);
    job.matrices = (float *)packed; /* which are only read */
    job.multiply = yd__stem_gemm;
    job.product_rows = YD__STEM_BLOCK;
    yd__hook_begin(hook, job.shards);
    yd__stem_run(cpu, &job);
}
