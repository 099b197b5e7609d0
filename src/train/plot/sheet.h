/* A grid of annotated images: train_batchN.jpg, val_batchN_labels.jpg and val_batchN_pred.jpg. */
#ifndef YD__TRAIN_PLOT_SHEET_H
#define YD__TRAIN_PLOT_SHEET_H

#include "infer/detect/detection.h"
#include "infer/image/picture.h"

enum { YD__SHEET_MAX_ITEMS = 16 };

typedef struct yd__sheet_item {
    yd__picture picture;        /* only read; the items' sizes may differ */
    const char *title;          /* may be NULL */
    const yd__detection *boxes; /* in the picture's pixels; predictions come best first */
    int box_count;
} yd__sheet_item;

typedef struct yd__sheet {
    yd__sheet_item items[YD__SHEET_MAX_ITEMS];
    int item_count;
    const char *const *names; /* by class; NULL shows the classes' numbers */
    int class_count;
    bool has_scores; /* the boxes are predictions: those above 0.25 are shown, with their scores */
} yd__sheet;

YD__SHARED yd_status yd__sheet_write(const yd__sheet *sheet, const char *path, yd_error *err);

#endif
