#include "infer/cpu/winograd_tiles.h"

#include <string.h>

enum {
    /* Large tiles make the weights four times the size, and the widest layers have few pixels. */
    YD__WINOGRAD_MOST_F4X3_FILTERS = 256 * 256,
    YD__WINOGRAD_MOST_STRIDE2_F4_FILTERS = 128 * 256,
    /* Transforming a tile's source takes about as long as making this many target channels. */
    YD__WINOGRAD_SOURCE_COST = 12
};

yd__winograd_kind yd__winograd_kind_of(const yd__conv *conv, bool backward)
{
    const int64_t filters = (int64_t)conv->in_channels * conv->out_channels;
    if (conv->stride == 2 && filters <= YD__WINOGRAD_MOST_STRIDE2_F4_FILTERS)
        return backward ? YD__WINOGRAD_STRIDE2_F4_DGRAD : YD__WINOGRAD_STRIDE2_F4;
    if (conv->stride == 2) return backward ? YD__WINOGRAD_STRIDE2_DGRAD : YD__WINOGRAD_STRIDE2;
    return filters <= YD__WINOGRAD_MOST_F4X3_FILTERS ? YD__WINOGRAD_F4X3 : YD__WINOGRAD_F2X3;
}

yd__tiling yd__tiling_of(const yd__cpu *cpu, const yd__conv_op *op, bool backward)
{
    yd__tiling tiling = YD__ZERO;
    tiling.kernels = cpu->kernels;
    tiling.kind = yd__winograd_kind_of(&op->conv, backward);
    tiling.scheme = &yd__winograd_schemes[tiling.kind];
    tiling.source = backward ? op->y : op->x;
    tiling.target = backward ? op->x : op->y;
    tiling.rows = YD__CEIL_DIV(tiling.target.h, tiling.scheme->outputs);
    tiling.columns = YD__CEIL_DIV(tiling.target.w, tiling.scheme->outputs);
    tiling.count = (size_t)tiling.target.n * tiling.rows * tiling.columns;
    tiling.places = tiling.scheme->products * tiling.scheme->products;
    return tiling;
}

/* An odd number of lines, so that a tile's places fall into different sets of the cache. */
static size_t yd__tile_buffer_pitch(int tiles, int channels)
{
    return (YD__CEIL_DIV((size_t)tiles * channels, YD__LINE_FLOATS) | 1) * YD__LINE_FLOATS;
}

size_t yd__tile_buffer_floats(const yd__tiling *tiling, int tiles, int channels)
{
    return tiling->places * yd__tile_buffer_pitch(tiles, channels) +
           yd__tile_buffer_pitch(1, channels);
}

yd__tile_buffer yd__tile_buffer_at(const yd__tiling *tiling, int tiles, int channels,
                                   float **memory)
{
    const size_t pitch = yd__tile_buffer_pitch(tiles, channels);
    yd__tile_buffer buffer = YD__ZERO;
    for (int place = 0; place < tiling->places; place++)
        buffer.places[place] = *memory + place * pitch;
    buffer.channels = channels;
    buffer.outside = *memory + tiling->places * pitch;
    memset(buffer.outside, 0, channels * sizeof(float));
    *memory += yd__tile_buffer_floats(tiling, tiles, channels);
    return buffer;
}

static void yd__tiling_point(const yd__view *view, size_t image, int top, int left, int side,
                             int channel, float *outside, float **pixels)
{
    const int first = YD__MAX(-left, 0), end = YD__MIN(view->w - left, side);
    for (int y = top; y < top + side; y++, pixels += side) {
        int x = 0;
        if (y >= 0 && y < view->h) {
            float *row = yd__view_at(view, (image * view->h + y) * view->w, channel);
            for (; x < first; x++) pixels[x] = outside;
            for (; x < end; x++) pixels[x] = row + (size_t)(left + x) * view->pitch;
        }
        for (; x < side; x++) pixels[x] = outside;
    }
}

/* `transposed` is NULL, or the kernel that takes the place of the forward one. */
static void yd__tiling_transform(const yd__tiling *tiling, yd__winograd_stage stage,
                                 yd__transform_kernel *transposed, size_t first, int count,
                                 const yd__tile_buffer *buffer, int channel, bool accumulate)
{
    const yd__winograd_scheme *scheme = tiling->scheme;
    yd__transform_kernel *transform = transposed ? transposed : tiling->kernels->transform;
    const bool is_source = stage == YD__WINOGRAD_INPUT, writes = !is_source && !transposed;
    const int side = is_source ? scheme->inputs : scheme->outputs;
    const int step = is_source ? scheme->step : scheme->outputs;
    const int lead = is_source ? scheme->lead : 0;
    size_t image = first / tiling->columns / tiling->rows;
    int row = (int)(first / tiling->columns % tiling->rows),
        column = (int)(first % tiling->columns);

    float *pixels[YD__WINOGRAD_AREA];
    yd__transform work = {writes ? buffer->places : pixels,
                          writes ? pixels : buffer->places,
                          0,
                          0,
                          buffer->channels,
                          accumulate};
    const yd__view *view = is_source ? &tiling->source : &tiling->target;
    size_t *moved = writes ? &work.to_offset : &work.from_offset;
    bool was_inside = false;
    for (int tile = 0; tile < count; tile++) {
        const int top = row * step - lead, left = column * step - lead;
        const bool inside =
            top >= 0 && left >= 0 && top + side <= view->h && left + side <= view->w;
        if (inside && was_inside && column > 0) {
            *moved += (size_t)step * view->pitch;
        } else {
            yd__tiling_point(view, image, top, left, side, channel, buffer->outside, pixels);
            *moved = 0;
        }
        was_inside = inside;
        *(writes ? &work.from_offset : &work.to_offset) = (size_t)tile * buffer->channels;
        transform(tiling->kind, stage, &work);
        if (++column < tiling->columns) continue;
        column = 0;
        if (++row < tiling->rows) continue;
        row = 0;
        image++;
    }
}

void yd__tiling_read_source(const yd__tiling *tiling, size_t first, int count,
                            const yd__tile_buffer *buffer)
{
    yd__tiling_transform(tiling, YD__WINOGRAD_INPUT, NULL, first, count, buffer, 0, false);
}

void yd__tiling_write_target(const yd__tiling *tiling, size_t first, int count,
                             const yd__tile_buffer *buffer, int channel, bool accumulate)
{
    yd__tiling_transform(tiling, YD__WINOGRAD_OUTPUT, NULL, first, count, buffer, channel,
                         accumulate);
}

void yd__tiling_read_target(const yd__tiling *tiling, yd__transform_kernel *transposed,
                            size_t first, int count, const yd__tile_buffer *buffer, int channel)
{
    yd__tiling_transform(tiling, YD__WINOGRAD_OUTPUT, transposed, first, count, buffer, channel,
                         false);
}

void yd__tiling_run_hook(const yd__tiling *tiling, const yd__hook *hook, int shard, size_t first,
                         int count, yd__span channels)
{
    const yd__view *y = &tiling->target;
    const int side = tiling->scheme->outputs;
    for (int run = 0; hook && count > 0; first += run, count -= run) {
        const size_t line = first / tiling->columns, image = line / tiling->rows;
        const int column = (int)(first % tiling->columns), top = (int)(line % tiling->rows) * side;
        run = YD__MIN(count, tiling->columns - column);
        /* Whole rows adjoin, and so are one run of pixels. */
        const int rows = YD__MIN(side, y->h - top), joined = run == tiling->columns ? rows : 1;
        const int pixels = joined * YD__MIN(run * side, y->w - column * side);
        for (int row = top; row < top + rows; row += joined)
            hook->run(hook, shard, (image * y->h + row) * y->w + (size_t)column * side, pixels,
                      channels);
    }
}

yd__patches yd__tile_buffer_patches(const yd__tile_buffer *buffer, int count, const float **starts)
{
    for (int tile = 0; tile < YD__BLOCK_PIXELS; tile++)
        starts[tile] = buffer->places[0] + (size_t)YD__MIN(tile, count - 1) * buffer->channels;
    const yd__patches patches = {starts, count, 1, buffer->channels, NULL, 0};
    return patches;
}

void yd__tiling_plan_prefetch(const yd__tiling *tiling, size_t first, int count, yd__span channels,
                              int rows, yd__prefetchers *ahead)
{
    const yd__winograd_scheme *scheme = tiling->scheme;
    const int tiles = tiling->places * yd__gemm_tiles(tiling->kernels, rows, channels);
    const yd__span all = {0, tiling->source.c};
    ahead->count = 2;
    ahead->of[0] = yd__prefetcher_of(&tiling->source, all, scheme->inputs - scheme->lead, first,
                                     count, tiling->count, tiles);
    ahead->of[1] = yd__prefetcher_of(&tiling->target, channels, scheme->outputs, first, count,
                                     tiling->count, tiles);
}

int yd__tiling_parts(const yd__cpu *cpu, const yd__tiling *tiling, int shards)
{
    const int wide = cpu->kernels->panel_width, panels = YD__CEIL_DIV(tiling->target.c, wide);
    int best = 1, least = INT32_MAX;
    for (int parts = 1; parts <= panels; parts++) {
        const int rounds = YD__CEIL_DIV(shards * parts, yd__pool_size(cpu->pool));
        const int cost = rounds * (YD__CEIL_DIV(panels, parts) * wide + YD__WINOGRAD_SOURCE_COST);
        if (cost >= least) continue;
        least = cost;
        best = parts;
    }
    return best;
}
