/* The pixels of copy-paste augmentation. One worker renders the mosaic and its pasted objects as a
 * single tile. */
#ifndef YD__TRAIN_DATA_COPY_PASTE_H
#define YD__TRAIN_DATA_COPY_PASTE_H

#include "train/data/fetch.h"

/* As yd__fetch_tile, for a source of the plan whose image is YD__COPY_PASTE_TILE. */
YD__SHARED yd_status yd__copy_paste_fetch(const yd__fetcher *fetcher, const yd__sample_plan *plan,
                                          const yd__tile_source *source, uint8_t *pixels,
                                          yd_error *err);

#endif
