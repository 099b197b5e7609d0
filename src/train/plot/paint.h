/* Shapes on an image. Pixel (x, y) reaches from (x, y) to (x + 1, y + 1), and what lies outside
 * the image is left out. Nothing here allocates. */
#ifndef YD__TRAIN_PLOT_PAINT_H
#define YD__TRAIN_PLOT_PAINT_H

#include "infer/image/label.h"
#include "infer/image/recipe.h"
#include "infer/image/rgb_image.h"

typedef uint32_t yd__color; /* 0xRRGGBB */
enum { YD__WHITE = 0xFFFFFF, YD__DARK = 0x202020 };

static inline yd__point yd__point_at(double x, double y)
{
    yd__point point = {(float)x, (float)y};
    return point;
}

static inline yd__rect yd__rect_at(int x, int y, int width, int height)
{
    yd__rect rect = {x, y, width, height};
    return rect;
}

/* Class colours repeat after this many. */
enum { YD__CLASS_COLORS = 20 };
YD__SHARED yd__color yd__class_color(int class_id);
/* White or dark, whichever reads better on `background`. */
YD__SHARED yd__color yd__color_on(yd__color background);
/* Interpolates among evenly spaced `stops`, with `fraction` clamped to [0, 1]. */
YD__SHARED yd__color yd__color_along(const yd__color *stops, int count, double fraction);

/* A new, white image. */
YD__SHARED yd_status yd__paint_blank(int width, int height, yd__rgb_image *image, yd_error *err);
YD__SHARED void yd__paint_fill(yd__rgb_image *image, yd__rect rect, yd__color color);
/* An outline, inside the rectangle's edges. */
YD__SHARED void yd__paint_frame(yd__rgb_image *image, yd__rect rect, int thickness,
                                yd__color color);
/* Anti-aliased, with round ends and joints, so that one point makes a dot. Points that are not
 * finite leave a gap. */
YD__SHARED void yd__paint_line(yd__rgb_image *image, const yd__point *points, int count,
                               float thickness, yd__color color);

#endif
