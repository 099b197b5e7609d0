/* A grid of annotated images: train_batchN.jpg, val_batchN_labels.jpg and val_batchN_pred.jpg. */
#ifndef YD__TRAIN_PLOT_IMAGE_GRID_H
#define YD__TRAIN_PLOT_IMAGE_GRID_H

#include "infer/detect/detection.h"
#include "infer/image/batch.h"
#include "infer/image/rgb_image.h"

enum { YD__IMAGE_GRID_MAX_ITEMS = 16 };

typedef struct yd__image_grid_item {
    yd__rgb_image image;        /* only read; the items' sizes may differ */
    const char *title;          /* may be NULL */
    const yd__detection *boxes; /* in the image's pixels; predictions come best first */
    int box_count;
} yd__image_grid_item;

typedef struct yd__image_grid {
    yd__image_grid_item items[YD__IMAGE_GRID_MAX_ITEMS];
    int item_count;
    const char *const *names; /* by class; NULL shows the classes' numbers */
    int class_count;
    bool has_scores; /* the boxes are predictions: those above 0.25 are shown, with their scores */
} yd__image_grid;

/* Draws one image of the batch on the host, as a backend would. Free the image. */
YD__SHARED yd_status yd__batch_preview(const yd__batch *batch, int image, yd__rgb_image *rgb,
                                       yd_error *err);

YD__SHARED yd_status yd__image_grid_write(const yd__image_grid *grid, const char *path,
                                          yd_error *err);

#endif
