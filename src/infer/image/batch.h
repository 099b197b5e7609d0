/* A batch of input images as recipes, source pixels and labels. */
#ifndef YD__INFER_IMAGE_BATCH_H
#define YD__INFER_IMAGE_BATCH_H

#include "infer/image/label.h"
#include "infer/image/recipe.h"

enum { YD__QUAD_SIDE = 2 }; /* --quad makes each image a grid of 2 x 2 cells */

/* One rank's slice of a batch, in host memory, ready to upload. */
typedef struct yd__batch {
    int count; /* may be 0 */
    int height, width;
    const yd__recipe *recipes; /* for each image, one per quad cell in reading order */
    const uint8_t *pixels;     /* what the recipes point into, by offset */
    size_t pixel_bytes;
    const yd__label *labels;     /* normalised to this batch's height and width */
    const int32_t *label_starts; /* image i has labels [starts[i], starts[i + 1]); or NULL */
    int quad_side;               /* cells on a side: YD__QUAD_SIDE or 1; 0 means 1 */
} yd__batch;

static inline int yd__batch_quad_side(const yd__batch *batch)
{
    return YD__MAX(batch->quad_side, 1);
}

#endif
