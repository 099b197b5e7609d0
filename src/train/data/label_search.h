/* Matching images and label files on disk. */
#ifndef YD__TRAIN_DATA_LABEL_SEARCH_H
#define YD__TRAIN_DATA_LABEL_SEARCH_H

#include "train/data/listing.h"

/* The image's label file: that of its path as it is written or, failing that, of the path with its
 * links followed, one more at a time from the left. The first of these if there is none. NULL when
 * memory ran out. */
YD__SHARED const char *yd__label_find(yd__arena *arena, const char *image_path);

/* Calls `found` for each label file, in the label folders of these images, that has no image on
 * disk. An image of another split will do, since lists can share a folder. */
YD__SHARED yd_status yd__label_find_orphans(const yd__listing *images,
                                            void (*found)(void *user, const char *path), void *user,
                                            yd_error *err);

#endif
