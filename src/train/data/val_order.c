#include "train/data/val_order.h"

#include "train/data/aspect.h"
#include "train/data/sample.h"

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

yd_status yd__val_order(const yd__dataset *dataset, int image_size, int grid, int batch_size,
                        yd__val_image **order, yd_error *err)
{
    const double pad = 0.5;
    const int count = dataset->image_count;
    int *sorted = YD__NEW(int, count);
    yd__val_image *entries = *order = YD__NEW(yd__val_image, count);
    const yd_status status =
        sorted && entries ? yd__order_by_aspect(dataset, sorted, err) : YD__FAIL_MEMORY(err);
    for (int first = 0, end = 0; status == YD_OK && first < count; first = end) {
        end = first + YD__MIN(batch_size, count - first);
        const yd__size shape =
            yd__batch_shape(&dataset->images[sorted[first]], &dataset->images[sorted[end - 1]],
                            image_size, grid, pad);
        for (int i = first; i < end; i++) {
            entries[i].image = sorted[i];
            yd__val_order_fit(dataset, image_size, first / batch_size, shape, &entries[i]);
        }
    }
    yd__free(sorted);
    return status;
}

yd_status yd__val_order_square(const yd__dataset *dataset, int image_size, int batch_size,
                               yd__val_image **order, yd_error *err)
{
    const yd__size shape = {image_size, image_size};
    yd__val_image *entries = *order = YD__NEW(yd__val_image, dataset->image_count);
    if (!entries) return YD__FAIL_MEMORY(err);
    for (int i = 0; i < dataset->image_count; i++) {
        entries[i].image = i;
        yd__val_order_fit(dataset, image_size, i / batch_size, shape, &entries[i]);
    }
    return YD_OK;
}
