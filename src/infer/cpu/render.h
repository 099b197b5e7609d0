#ifndef YD__INFER_CPU_RENDER_H
#define YD__INFER_CPU_RENDER_H

#include "infer/backend.h"
#include "infer/image/recipe.h"

/* The backend's `render`. Writes channels 0 to 2 of each pixel, and nothing else of the pitch. */
YD__SHARED void yd__cpu_render(yd__device *device, const yd__recipe *recipes, const uint8_t *pixels,
                               const yd__view *images, int panes);

#endif
