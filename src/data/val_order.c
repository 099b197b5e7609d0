#include "data/val_order.h"

#include "data/sample.h"

#include <math.h>
#include <stdlib.h>

/* While sorting, an entry's height and width are those of its image. */
static double yd__val_order_aspect(const yd__val_image *entry)
{
    return (double)entry->height / entry->width;
}

static int yd__val_order_compare(const void *left, const void *right)
{
    const yd__val_image *a = (const yd__val_image *)left, *b = (const yd__val_image *)right;
    double difference = yd__val_order_aspect(a) - yd__val_order_aspect(b);
    if (difference != 0) return difference < 0 ? -1 : 1;
    return a->image - b->image;
}

static int yd__val_order_side(double share, int image_size, int grid)
{
    const double pad = 0.5;
    return (int)ceil(share * image_size / grid + pad) * grid;
}

static void yd__val_order_fit(const yd__dataset *dataset, int image_size, int batch, yd__size shape,
                              yd__val_image *entry)
{
    const yd__dataset_image *image = &dataset->images[entry->image];
    yd__letterbox fit = yd__letterbox_fit(image, image_size, shape, false);
    entry->batch = batch;
    entry->height = shape.height;
    entry->width = shape.width;
    entry->pad_x = (float)fit.pad_x;
    entry->pad_y = (float)fit.pad_y;
    entry->gain = (float)((double)fit.loaded.height / image->height);
}

yd__status yd__val_order(const yd__dataset *dataset, int image_size, int grid, int batch_size,
                         yd__val_image **order, yd__error *err)
{
    int count = dataset->image_count;
    yd__val_image *entries = *order = YD__NEW(yd__val_image, count);
    if (!entries) return YD__FAIL_MEMORY(err);
    for (int i = 0; i < count; i++) {
        entries[i].image = i;
        entries[i].height = dataset->images[i].height;
        entries[i].width = dataset->images[i].width;
    }
    qsort(entries, (size_t)count, sizeof *entries, yd__val_order_compare);

    for (int first = 0, end = 0; first < count; first = end) {
        end = first + YD__MIN(batch_size, count - first);
        double flattest = yd__val_order_aspect(&entries[first]);
        double tallest = yd__val_order_aspect(&entries[end - 1]);
        yd__size shape = {yd__val_order_side(fmin(1 / flattest, 1), image_size, grid),
                          yd__val_order_side(fmin(tallest, 1), image_size, grid)};
        for (int i = first; i < end; i++)
            yd__val_order_fit(dataset, image_size, first / batch_size, shape, &entries[i]);
    }
    return YD__OK;
}

yd__status yd__val_order_square(const yd__dataset *dataset, int image_size, int batch_size,
                                yd__val_image **order, yd__error *err)
{
    const yd__size shape = {image_size, image_size};
    yd__val_image *entries = *order = YD__NEW(yd__val_image, dataset->image_count);
    if (!entries) return YD__FAIL_MEMORY(err);
    for (int i = 0; i < dataset->image_count; i++) {
        entries[i].image = i;
        yd__val_order_fit(dataset, image_size, i / batch_size, shape, &entries[i]);
    }
    return YD__OK;
}
