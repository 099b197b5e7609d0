/* One input image as a recipe and labels. Planning needs the images' sizes, but no pixel. */
#ifndef YD__TRAIN_DATA_SAMPLE_H
#define YD__TRAIN_DATA_SAMPLE_H

#include "infer/image/recipe.h"
#include "infer/image/rgb_image.h"
#include "train/data/augment.h"
#include "train/data/objects.h"

enum { YD__COPY_PASTE_TILE = -1 };

/* A tile's pixels are `window` of an image that was loaded, and then resized to `size`. */
typedef struct yd__tile_source {
    int image;     /* or YD__COPY_PASTE_TILE, whose size is that of its canvas */
    yd__size size; /* the loaded size, unless a letterbox has to resize again */
    yd__rect window;
    uint64_t offset; /* the tile's */
    int copy_paste;  /* its index in the plan */
} yd__tile_source;

/* Copy-paste augmentation: a mosaic with objects pasted in from its own mirror image. */
typedef struct yd__copy_paste {
    yd__tile_source parts[YD__MAX_TILES];
    yd__rect places[YD__MAX_TILES];
    int part_count, first_paste, paste_count;
} yd__copy_paste;

/* Collects the images of one batch. Starts as YD__ZERO with `dataset` and `image_size` set. */
typedef struct yd__sample_plan {
    const yd__dataset *dataset;
    int image_size;
    yd__size shape;      /* of the rendered images */
    int quad_side;       /* see yd__batch */
    const int *partners; /* one image per position, for mosaics to draw on; NULL for the dataset */
    yd__buffer sources;  /* of yd__tile_source */
    yd__buffer recipes, labels, label_starts; /* as a yd__batch has them */
    yd__buffer copy_pastes;
    yd__objects pastes;
    yd__objects scene;  /* scratch */
    size_t pixel_bytes; /* of all tiles so far */
} yd__sample_plan;

YD__SHARED void yd__sample_plan_clear(yd__sample_plan *plan); /* before each batch */
/* After the recipes and labels of each image. */
YD__SHARED void yd__sample_end_image(yd__sample_plan *plan);
YD__SHARED bool yd__sample_plan_failed(yd__sample_plan *plan); /* memory ran out */
YD__SHARED void yd__sample_plan_free(yd__sample_plan *plan);

/* An image centred on grey. */
typedef struct yd__letterbox {
    yd__size loaded, resized;
    double ratio;
    double pad_x, pad_y; /* half of the padding: labels move by this, pixels by its whole part */
} yd__letterbox;

YD__SHARED yd__letterbox yd__letterbox_fit(const yd__dataset_image *image, int image_size,
                                           yd__size shape, bool may_enlarge);

/* The most that one training sample adds to a plan. */
typedef struct yd__sample_bounds {
    size_t pixel_bytes, label_count;
} yd__sample_bounds;

YD__SHARED yd__sample_bounds yd__sample_bounds_of(const yd__dataset *dataset, int image_size,
                                                  const yd__augment *augment);

/* Both add a sample's tiles and labels to the plan, and write all of its recipe. A training sample
 * is decided by its seed, epoch and position; `image` is the one that the epoch's order has there.
 */
YD__SHARED void yd__sample_train(yd__sample_plan *plan, const yd__augment *augment, uint64_t seed,
                                 int epoch, int position, int image, yd__recipe *recipe);
YD__SHARED void yd__sample_val(yd__sample_plan *plan, int image, yd__recipe *recipe);

#endif
