/* One line of UTF-8 text on an image. The font has ASCII and accented Latin letters, and shows any
 * other character as a hollow box. */
#ifndef YD__TRAIN_PLOT_FONT_H
#define YD__TRAIN_PLOT_FONT_H

#include "train/plot/paint.h"

/* Which place along the text is put at the given point. */
typedef enum yd__text_anchor { YD__TEXT_START, YD__TEXT_MIDDLE, YD__TEXT_END } yd__text_anchor;

typedef struct yd__font {
    float size; /* of the em, in pixels; capitals are 0.7 of it */
    yd__color color;
    yd__text_anchor anchor;
    bool is_upward;  /* rotated to read from bottom to top */
    float max_width; /* longer text loses its middle to "..."; 0 for no limit */
} yd__font;

/* Dark and horizontal, with no limit on its width. */
static inline yd__font yd__font_of(float size, yd__text_anchor anchor)
{
    yd__font font = {size, YD__DARK, anchor, false, 0};
    return font;
}

YD__SHARED float yd__font_width(const yd__font *font, const char *text);
/* `at` is level with the middle of the capitals. */
YD__SHARED void yd__font_draw(yd__rgb_image *image, const yd__font *font, yd__point at,
                              const char *text);

/* A class's caption. */
typedef struct yd__class_text {
    char text[256];
} yd__class_text;

/* The name, after the class's number if it has hollow boxes, or the number alone if `name` is NULL
 * or empty. A name that is too long loses its middle. */
YD__SHARED yd__class_text yd__font_class_text(int class_id, const char *name);

#endif
