/* Looking at what was drawn. */
#ifndef TESTS_SUPPORT_PICTURES_H
#define TESTS_SUPPORT_PICTURES_H

#include "train/plot/paint.h"

yd__picture test_load_picture(const char *path); /* lives until the test ends */
yd__color test_color_at(yd__picture picture, int x, int y);
bool test_colors_are_near(yd__color a, yd__color b, int levels);
int test_color_count(yd__picture picture, yd__color color);
/* Around the pixels that have the colour, or with `has_it` false around those that do not. */
yd__window test_color_bounds(yd__picture picture, yd__color color, bool has_it);

#endif
