#ifndef YD__DATA_LISTING_H
#define YD__DATA_LISTING_H

#include "data/config.h"

/* The line that names an image. `list` is NULL for one that was found in a folder. */
typedef struct yd__listing_origin {
    const char *list;
    int line;
} yd__listing_origin;

/* Starts as YD__ZERO. */
typedef struct yd__listing {
    const char **paths; /* absolute, in byte order, each once; release the array with yd__free */
    yd__listing_origin *origins; /* for each path, in the arena; NULL if no list was read */
    int count;
} yd__listing;

YD__SHARED bool yd__listing_has_image_suffix(const char *path);

/* The image files that a split's folders hold and its lists name; those named may be missing. The
 * paths live in `arena`. Refuses a split that has a problem, or no image. */
YD__SHARED yd__status yd__list_images(const yd__data_sources *sources, yd__arena *arena,
                                      const yd__log *log, yd__listing *listing, yd__error *err);

#endif
