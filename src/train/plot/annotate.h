/* Boxes drawn on images. Safe from any thread. */
#ifndef YD__TRAIN_PLOT_ANNOTATE_H
#define YD__TRAIN_PLOT_ANNOTATE_H

#include "infer/detect/detection.h"
#include "infer/image/rgb_image.h"

/* A frame in the class's colour, with the caption (UTF-8, or NULL) on a tab at its top left. The
 * letters grow with `thickness`, in pixels. What lies outside the image is left out, and so is
 * a box with an edge that is not finite. */
YD__SHARED void yd__annotate_box(yd__rgb_image *image, yd__corners box, int class_id,
                                 const char *caption, int thickness);

#endif
