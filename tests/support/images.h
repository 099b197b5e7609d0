/* Looking at what was drawn. */
#ifndef TESTS_SUPPORT_IMAGES_H
#define TESTS_SUPPORT_IMAGES_H

#include "train/plot/paint.h"

yd__rgb_image test_load_image(const char *path); /* lives until the test ends */
yd__color test_color_at(yd__rgb_image image, int x, int y);
bool test_colors_are_near(yd__color a, yd__color b, int levels);
int test_color_count(yd__rgb_image image, yd__color color);
/* Around the pixels that have the colour, or with `has_it` false around those that do not. */
yd__rect test_color_bounds(yd__rgb_image image, yd__color color, bool has_it);

#endif
