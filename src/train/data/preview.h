/* Renders the network's input on the host, for the batch plots. */
#ifndef YD__TRAIN_DATA_PREVIEW_H
#define YD__TRAIN_DATA_PREVIEW_H

#include "infer/image/batch.h"
#include "infer/image/rgb_image.h"

/* Draws one image of the batch on the host, as a backend would. Free the image. */
YD__SHARED yd_status yd__batch_preview(const yd__batch *batch, int image, yd__rgb_image *rgb,
                                       yd_error *err);

#endif
