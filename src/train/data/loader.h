/* Prepares batches ahead of their use, on threads. No byte of a batch depends on the number of
 * workers, on timing or on the cache. All calls on a loader come from one thread. */
#ifndef YD__TRAIN_DATA_LOADER_H
#define YD__TRAIN_DATA_LOADER_H

#include "infer/backend.h"
#include "infer/image/batch.h"
#include "train/data/cache.h"
#include "train/data/stream.h"
#include "train/data/val_order.h"

/* How many batches the caller may hold at once. */
enum { YD__LOADER_TRAIN_IN_USE = 2, YD__LOADER_VAL_IN_USE = 3 };

typedef struct yd__loader yd__loader;

/* What these point to must outlive the loader. */
typedef struct yd__loader_settings {
    const yd__dataset *dataset;
    int image_size;
    int workers;      /* at most; with 0 the caller does the work, in yd__loader_next */
    yd__cache *cache; /* may be NULL */
    /* Batches lie in its pinned memory, which only the caller's thread allocates, and seldom after
     * the first batches. NULL for the heap. */
    yd__device *device;
} yd__loader_settings;

/* Entries [first, first + count) of the validation order, which have one padded shape. */
typedef struct yd__val_chunk {
    int first, count;
} yd__val_chunk;

/* Yields this rank's slice of every global batch. A stream with class_maps must end with its
 * first epoch. */
YD__SHARED yd_status yd__loader_open_train(const yd__loader_settings *settings,
                                           const yd__train_stream *stream, yd__loader **loader,
                                           yd_error *err);
/* Yields one batch for each chunk. `order` and `chunks` must outlive the loader. */
YD__SHARED yd_status yd__loader_open_val(const yd__loader_settings *settings,
                                         const yd__val_image *order, const yd__val_chunk *chunks,
                                         int chunk_count, yd__loader **loader, yd_error *err);

/* Waits for the next batch, which stays valid until it is released; NULL after the last one.
 * After a failure, the loader can only be closed. */
YD__SHARED yd_status yd__loader_next(yd__loader *loader, const yd__batch **batch, yd_error *err);
/* Releases the oldest batch that is in use. */
YD__SHARED void yd__loader_release(yd__loader *loader);
/* May be called at any point, and also frees the batches in use. Accepts NULL. */
YD__SHARED void yd__loader_close(yd__loader *loader);

#endif
