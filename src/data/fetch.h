/* From an image file, or the cache, to the pixels of a tile. */
#ifndef YD__DATA_FETCH_H
#define YD__DATA_FETCH_H

#include "data/cache.h"
#include "data/resize.h"
#include "data/sample.h"

typedef struct yd__fetcher {
    const yd__dataset *dataset;
    int image_size;
    yd__resize_filter filter;
    yd__cache *cache; /* may be NULL */
} yd__fetcher;

/* Writes the tile at its offset in `pixels`. Safe from any thread. */
YD__SHARED yd__status yd__fetch_tile(const yd__fetcher *fetcher, const yd__tile_source *source,
                                     uint8_t *pixels, yd__error *err);

#endif
