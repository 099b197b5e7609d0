#include "train/data/preview.h"

#include "infer/image/pixel.h"

static void yd__preview_pane(const yd__recipe *recipe, const uint8_t *pixels, yd__window pane,
                             yd__picture *picture)
{
    yd__palette palette;
    for (int level = 0; level < 256; level++) yd__palette_fill(&palette, recipe, level);
    for (int y = 0; y < pane.height; y++) {
        uint8_t *out = picture->pixels + ((size_t)(pane.y + y) * picture->size.width + pane.x) * 3;
        for (int x = 0; x < pane.width; x++, out += 3) {
            const yd__rgb color =
                yd__pixel_draw(recipe, &palette, pixels, recipe->flip_x ? pane.width - 1 - x : x,
                               recipe->flip_y ? pane.height - 1 - y : y);
            out[0] = (uint8_t)color.r;
            out[1] = (uint8_t)color.g;
            out[2] = (uint8_t)color.b;
        }
    }
}

yd_status yd__batch_preview(const yd__batch *batch, int image, yd__picture *picture, yd_error *err)
{
    const int panes = yd__batch_panes(batch);
    const yd__size size = {batch->width, batch->height};
    YD__TRY(yd__picture_create(size, picture, err));
    for (int i = 0; i < panes * panes; i++) {
        const int width = size.width / panes, height = size.height / panes;
        const yd__window pane = {i % panes * width, i / panes * height, width, height};
        yd__preview_pane(&batch->recipes[image * panes * panes + i], batch->pixels, pane, picture);
    }
    return YD_OK;
}
