#include "train/plot/annotate.h"

#include "train/plot/font.h"

#include <math.h>

/* Clamps an edge to just outside the image, so that it fits an int. */
static int yd__annotate_edge(float edge, int side, int thickness)
{
    return (int)lroundf(fminf(fmaxf(edge, (float)(-2 * thickness)), (float)(side + 2 * thickness)));
}

/* The tab sits on the frame, or inside it where there is no room above. */
static void yd__annotate_caption(yd__rgb_image *image, yd__rect frame, int class_id,
                                 const char *caption, int thickness)
{
    const yd__class_text shown = yd__font_class_text(class_id, caption);
    const yd__color background = yd__class_color(class_id);
    yd__font font = yd__font_of((float)(6 + 6 * thickness), YD__TEXT_START);
    const float margin = font.size / 8;
    font.color = yd__color_on(background);
    font.max_width = fmaxf((float)image->size.width - 2 * margin, 1);

    yd__rect tab = YD__ZERO;
    tab.width = (int)ceilf(yd__font_width(&font, shown.text) + 2 * margin);
    tab.height = (int)ceilf(1.2f * font.size);
    tab.x = YD__MAX(YD__MIN(frame.x, image->size.width - tab.width), 0);
    tab.y = frame.y + thickness - tab.height;
    if (tab.y < 0) tab.y = YD__MAX(frame.y, 0);
    yd__paint_fill(image, tab, background);
    yd__font_draw(image, &font, yd__point_at((float)tab.x + margin, tab.y + 0.45 * tab.height),
                  shown.text);
}

void yd__annotate_box(yd__rgb_image *image, yd__corners box, int class_id, const char *caption,
                      int thickness)
{
    const int width = image->size.width, height = image->size.height;
    if (!isfinite(box.left) || !isfinite(box.top) || !isfinite(box.right) || !isfinite(box.bottom))
        return;
    if (box.right < 0 || box.bottom < 0 || box.left > (float)width || box.top > (float)height)
        return;
    thickness = YD__MAX(YD__MIN(thickness, YD__MAX(width, height)), 1);

    const int left = yd__annotate_edge(box.left, width, thickness);
    const int top = yd__annotate_edge(box.top, height, thickness);
    const yd__rect frame = {left - thickness / 2, top - thickness / 2,
                            yd__annotate_edge(box.right, width, thickness) - left + thickness,
                            yd__annotate_edge(box.bottom, height, thickness) - top + thickness};
    yd__paint_frame(image, frame, thickness, yd__class_color(class_id));
    if (caption && caption[0]) yd__annotate_caption(image, frame, class_id, caption, thickness);
}
