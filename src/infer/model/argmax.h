/* A max pool's argmax names, in one byte, the tap of its window that had the largest value. */
#ifndef YD__INFER_MODEL_ARGMAX_H
#define YD__INFER_MODEL_ARGMAX_H

#include "base/common.h"

enum { YD__ARGMAX_ROW = 16 }; /* no less than YD__MAX_KERNEL */

/* Of the tap that lies (dy, dx) from the centre of a window of that side. */
YD__PORTABLE int yd__argmax_of(int window, int dy, int dx)
{
    return (dy + window / 2) * YD__ARGMAX_ROW + dx + window / 2;
}

/* How many pixels after the window's centre that tap lies, in rows of `width`. */
YD__PORTABLE int yd__argmax_offset(int window, uint8_t argmax, int width)
{
    return (argmax / YD__ARGMAX_ROW - window / 2) * width + argmax % YD__ARGMAX_ROW - window / 2;
}

#endif
