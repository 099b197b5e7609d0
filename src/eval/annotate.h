/* Boxes drawn on pictures, and pictures saved to files. Safe from any thread. */
#ifndef YD__EVAL_ANNOTATE_H
#define YD__EVAL_ANNOTATE_H

#include "base/memory.h"
#include "data/picture.h"
#include "eval/detection.h"

/* A frame in the class's colour, with the caption (UTF-8, or NULL) on a tab at its top left. The
 * letters grow with `thickness`, in pixels. What lies outside the picture is left out, and so is
 * a box with an edge that is not finite. */
YD__SHARED void yd__annotate_box(yd__picture *picture, yd__corners box, int class_id,
                                 const char *caption, int thickness);

/* Whether the path ends in .jpg, .jpeg, .png or .bmp, in either case. */
YD__SHARED bool yd__picture_can_save(const char *path);
/* In the format that the path's ending names. Replaces the file atomically. Up to a quality of
 * 90, a JPEG's colours are at half size. */
YD__SHARED yd__status yd__picture_save_at(const yd__picture *picture, const char *path,
                                          int jpeg_quality, yd__error *err);
/* Appends to `out` the bytes that yd__picture_save_at would write at a quality of 95. */
YD__SHARED yd__status yd__picture_encode(const yd__picture *picture, const char *path,
                                         yd__buffer *out, yd__error *err);

#endif
