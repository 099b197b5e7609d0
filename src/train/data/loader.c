/* The caller's thread plans each batch into a free slot of a ring: recipes, labels and the place of
 * every tile, which is cheap. Workers then fetch the tiles, oldest batch first. */
#include "train/data/loader.h"

#include "base/cores.h"
#include "base/thread.h"
#include "train/data/fetch.h"

#include <string.h>

enum {
    YD__LOADER_PREFETCH = 2, /* batches, besides those in use */
    YD__LOADER_SLOTS = YD__LOADER_VAL_IN_USE + YD__LOADER_PREFETCH,
    YD__LOADER_ALIGN = 64
};

typedef struct yd__loader_slot {
    yd__batch batch;
    yd__sample_plan plan;
    uint8_t *block; /* all that `batch` points to, pixels first */
    size_t capacity;

    /* Under the lock, once the slot is planned. */
    int tile_count, tiles_claimed, tiles_done;
    int failed_tile; /* the first that failed, so that the error does not depend on timing */
    yd_status status;
    yd_error error;
} yd__loader_slot;

struct yd__loader {
    yd__fetcher fetcher;
    yd__device *device; /* may be NULL */

    /* What to plan next. Only the caller's thread touches these. */
    yd__train_stream stream; /* first_epoch and first_batch are the cursor */
    int *order, order_epoch; /* NULL in validation */
    const yd__val_image *val_order;
    const yd__val_chunk *chunks;
    int chunk_count;

    /* Batch b is in slot b % slot_count; released <= taken <= planned. */
    yd__loader_slot slots[YD__LOADER_SLOTS];
    int slot_count, most_in_use;
    int64_t released, taken, planned;
    pthread_mutex_t lock;
    pthread_cond_t has_work, has_batch;
    bool is_closing;
    pthread_t *workers;
    int worker_count;
};

static void yd__loader_free_block(const yd__loader *loader, uint8_t *block)
{
    if (!loader->device)
        yd__free_aligned(block);
    else if (block)
        loader->device->ops->free_host(loader->device, block);
}

static yd__loader_slot *yd__loader_slot_of(yd__loader *loader, int64_t batch)
{
    return &loader->slots[batch % loader->slot_count];
}

/* Planning */

static yd_status yd__loader_plan_train(yd__loader *loader, yd__sample_plan *plan, yd_error *err)
{
    yd__train_stream *stream = &loader->stream;
    const int epoch = stream->first_epoch;
    const yd_status status =
        loader->order_epoch == epoch
            ? YD_OK
            : yd__stream_order(stream, plan->dataset, epoch, loader->order, err);
    loader->order_epoch = epoch;
    if (status == YD_OK) yd__stream_plan(stream, loader->order, plan);
    const bool ends_epoch =
        stream->first_batch + 1 == yd__stream_batches(stream, plan->dataset->image_count);
    stream->first_epoch += ends_epoch;
    stream->first_batch = ends_epoch ? 0 : stream->first_batch + 1;
    return status;
}

static void yd__loader_plan_val(yd__loader *loader, yd__sample_plan *plan)
{
    yd__val_chunk chunk = loader->chunks[loader->planned];
    for (int i = 0; i < chunk.count; i++) {
        const yd__val_image *entry = &loader->val_order[chunk.first + i];
        plan->shape.width = entry->width;
        plan->shape.height = entry->height;
        yd__recipe recipe;
        yd__sample_val(plan, entry->image, &recipe);
        yd__buffer_append(&plan->recipes, &recipe, sizeof recipe);
        yd__sample_end_image(plan);
    }
}

static size_t yd__loader_padded(size_t bytes)
{
    return YD__ROUND_UP(bytes, (size_t)YD__LOADER_ALIGN);
}

static const void *yd__loader_place(uint8_t **cursor, const yd__buffer *contents)
{
    uint8_t *place = *cursor;
    if (contents->size > 0) memcpy(place, contents->data, contents->size);
    *cursor += yd__loader_padded(contents->size);
    return place;
}

/* Moves the planned batch into the slot's block, which grows if it has to. */
static yd_status yd__loader_lay_out(yd__loader *loader, yd__loader_slot *slot, yd_error *err)
{
    yd__sample_plan *plan = &slot->plan;
    if (yd__sample_plan_failed(plan)) return YD__FAIL_MEMORY(err);
    size_t bytes = yd__loader_padded(plan->pixel_bytes) + yd__loader_padded(plan->labels.size) +
                   yd__loader_padded(plan->recipes.size) +
                   yd__loader_padded(plan->label_starts.size);
    if (bytes > slot->capacity) {
        yd__device *device = loader->device;
        yd__loader_free_block(loader, slot->block);
        size_t wanted = bytes + bytes / 3; /* batches vary, and growing may stall a device */
        slot->block = (uint8_t *)(device ? device->ops->alloc_host(device, wanted)
                                         : yd__alloc_aligned(wanted));
        slot->capacity = slot->block ? wanted : 0;
    }
    if (!slot->block)
        return YD__FAIL(err, YD_ERR_MEMORY,
                        "out of memory for a batch of %zu bytes; lower --batch-size", bytes);
    yd__batch *batch = &slot->batch;
    uint8_t *cursor = slot->block + yd__loader_padded(plan->pixel_bytes);
    batch->count = (int)(plan->label_starts.size / sizeof(int32_t)) - 1;
    batch->quad_side = plan->quad_side;
    batch->height = plan->shape.height;
    batch->width = plan->shape.width;
    batch->pixels = slot->block;
    batch->pixel_bytes = plan->pixel_bytes;
    batch->labels = (const yd__label *)yd__loader_place(&cursor, &plan->labels);
    batch->recipes = (const yd__recipe *)yd__loader_place(&cursor, &plan->recipes);
    batch->label_starts = (const int32_t *)yd__loader_place(&cursor, &plan->label_starts);
    return YD_OK;
}

/* A failure stays in the slot, to be reported when its turn comes. */
static void yd__loader_plan(yd__loader *loader, yd__loader_slot *slot)
{
    yd__sample_plan *plan = &slot->plan;
    plan->dataset = loader->fetcher.dataset;
    plan->image_size = loader->fetcher.image_size;
    yd__sample_plan_clear(plan);
    slot->status = loader->order ? yd__loader_plan_train(loader, plan, &slot->error) : YD_OK;
    if (!loader->order) yd__loader_plan_val(loader, plan);
    if (slot->status == YD_OK) slot->status = yd__loader_lay_out(loader, slot, &slot->error);
    size_t tiles = slot->status == YD_OK ? plan->sources.size / sizeof(yd__tile_source) : 0;
    slot->tile_count = slot->failed_tile = (int)tiles;
    slot->tiles_claimed = slot->tiles_done = 0;
}

static bool yd__loader_has_more(const yd__loader *loader)
{
    if (loader->order) return loader->stream.first_epoch < loader->stream.epochs;
    return loader->planned < loader->chunk_count;
}

static void yd__loader_fill_ring(yd__loader *loader)
{
    while (loader->planned - loader->released < loader->slot_count && yd__loader_has_more(loader)) {
        yd__loader_plan(loader, yd__loader_slot_of(loader, loader->planned));
        pthread_mutex_lock(&loader->lock);
        loader->planned++;
        pthread_cond_broadcast(&loader->has_work);
        pthread_mutex_unlock(&loader->lock);
    }
}

/* Fetching */

/* Fetches the slot's next tile, if one is left. Called with the lock, which it drops meanwhile. */
static bool yd__loader_fetch_one(yd__loader *loader, yd__loader_slot *slot)
{
    if (slot->tiles_claimed == slot->tile_count) return false;
    int tile = slot->tiles_claimed++;
    pthread_mutex_unlock(&loader->lock);
    yd__tile_source source;
    memcpy(&source, slot->plan.sources.data + tile * sizeof source, sizeof source);
    yd_error error;
    yd_status status =
        source.image == YD__COPY_PASTE_TILE
            ? yd__copy_paste_fetch(&loader->fetcher, &slot->plan, &source, slot->block, &error)
            : yd__fetch_tile(&loader->fetcher, &source, slot->block, &error);
    pthread_mutex_lock(&loader->lock);
    if (status != YD_OK && tile < slot->failed_tile) {
        slot->failed_tile = tile;
        slot->status = status;
        slot->error = error;
    }
    if (++slot->tiles_done == slot->tile_count) pthread_cond_signal(&loader->has_batch);
    return true;
}

static void yd__loader_work(void *context)
{
    yd__loader *loader = (yd__loader *)context;
    pthread_mutex_lock(&loader->lock);
    while (!loader->is_closing) {
        bool worked = false;
        for (int64_t batch = loader->taken; !worked && batch < loader->planned; batch++)
            worked = yd__loader_fetch_one(loader, yd__loader_slot_of(loader, batch));
        if (!worked) pthread_cond_wait(&loader->has_work, &loader->lock);
    }
    pthread_mutex_unlock(&loader->lock);
}

yd_status yd__loader_next(yd__loader *loader, const yd__batch **batch, yd_error *err)
{
    *batch = NULL;
    if (loader->taken == loader->planned && !yd__loader_has_more(loader)) return YD_OK;
    if (loader->taken - loader->released == loader->most_in_use)
        return YD__FAIL(err, YD_ERR_ARG, "release a batch before taking another");
    yd__loader_slot *slot = yd__loader_slot_of(loader, loader->taken);
    pthread_mutex_lock(&loader->lock);
    /* Rather than wait, the caller works too. */
    while (slot->tiles_done < slot->tile_count)
        if (!yd__loader_fetch_one(loader, slot))
            pthread_cond_wait(&loader->has_batch, &loader->lock);
    if (slot->status == YD_OK) loader->taken++;
    pthread_mutex_unlock(&loader->lock);
    if (slot->status != YD_OK) return YD__FAIL(err, slot->status, "%s", slot->error.text);
    *batch = &slot->batch;
    return YD_OK;
}

void yd__loader_release(yd__loader *loader)
{
    if (loader->released < loader->taken) loader->released++;
    yd__loader_fill_ring(loader);
}

/* Opening and closing */

static yd__loader *yd__loader_create(const yd__loader_settings *settings, yd__resize_filter filter,
                                     int most_in_use)
{
    yd__loader *loader = YD__NEW(yd__loader, 1);
    if (!loader) return NULL;
    yd__fetcher fetcher = {settings->dataset, settings->image_size, filter, settings->cache};
    loader->fetcher = fetcher;
    loader->device = settings->device;
    loader->most_in_use = most_in_use;
    loader->slot_count = most_in_use + (settings->workers > 0 ? YD__LOADER_PREFETCH : 0);
    pthread_mutex_init(&loader->lock, NULL);
    pthread_cond_init(&loader->has_work, NULL);
    pthread_cond_init(&loader->has_batch, NULL);
    return loader;
}

/* Hands `loader` over in *opened, or closes it. */
static yd_status yd__loader_start(yd__loader *loader, int workers, yd__loader **opened,
                                  yd_error *err)
{
    /* Two for each core hide slow storage; more would only add decoded images to memory. */
    const yd__cores cores = yd__allowed_cores();
    int most = 2 * YD__MIN(cores.in_mask, cores.quota);
    workers = YD__MAX(0, YD__MIN(workers, most));
    loader->workers = YD__NEW(pthread_t, workers);
    yd_status status = loader->workers ? YD_OK : YD__FAIL_MEMORY(err);
    while (status == YD_OK && loader->worker_count < workers) {
        status =
            yd__thread_start(&loader->workers[loader->worker_count], yd__loader_work, loader, err);
        if (status == YD_OK) loader->worker_count++;
    }
    if (status != YD_OK) {
        yd__loader_close(loader);
        return status;
    }
    yd__loader_fill_ring(loader);
    *opened = loader;
    return YD_OK;
}

yd_status yd__loader_open_train(const yd__loader_settings *settings, const yd__train_stream *stream,
                                yd__loader **loader, yd_error *err)
{
    *loader = NULL;
    int images = settings->dataset->image_count;
    if (stream->first_batch < 0 || stream->first_batch >= yd__stream_batches(stream, images))
        return YD__FAIL(err, YD_ERR_ARG, "an epoch of %d images in batches of %d has no batch %d",
                        images, stream->batch_size, stream->first_batch);
    yd__loader *made = yd__loader_create(settings, YD__RESIZE_BILINEAR, YD__LOADER_TRAIN_IN_USE);
    if (made) made->order = YD__NEW(int, images);
    if (!made || !made->order) {
        yd__loader_close(made);
        return YD__FAIL_MEMORY(err);
    }
    made->stream = *stream;
    made->order_epoch = -1;
    return yd__loader_start(made, settings->workers, loader, err);
}

yd_status yd__loader_open_val(const yd__loader_settings *settings, const yd__val_image *order,
                              const yd__val_chunk *chunks, int chunk_count, yd__loader **loader,
                              yd_error *err)
{
    *loader = NULL;
    const bool is_bilinear = settings->dataset->conventions.is_always_bilinear;
    yd__loader *made = yd__loader_create(
        settings, is_bilinear ? YD__RESIZE_BILINEAR : YD__RESIZE_AREA, YD__LOADER_VAL_IN_USE);
    if (!made) return YD__FAIL_MEMORY(err);
    made->val_order = order;
    made->chunks = chunks;
    made->chunk_count = chunk_count;
    return yd__loader_start(made, settings->workers, loader, err);
}

void yd__loader_close(yd__loader *loader)
{
    if (!loader) return;
    pthread_mutex_lock(&loader->lock);
    loader->is_closing = true;
    pthread_cond_broadcast(&loader->has_work);
    pthread_mutex_unlock(&loader->lock);
    for (int i = 0; i < loader->worker_count; i++) pthread_join(loader->workers[i], NULL);

    for (yd__loader_slot *slot = loader->slots; slot < loader->slots + loader->slot_count; slot++) {
        yd__loader_free_block(loader, slot->block);
        yd__sample_plan_free(&slot->plan);
    }
    pthread_cond_destroy(&loader->has_batch);
    pthread_cond_destroy(&loader->has_work);
    pthread_mutex_destroy(&loader->lock);
    yd__free(loader->workers);
    yd__free(loader->order);
    yd__free(loader);
}
