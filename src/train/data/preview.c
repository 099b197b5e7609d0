#include "train/data/preview.h"

#include "infer/image/pixel.h"

static void yd__preview_cell(const yd__recipe *recipe, const uint8_t *pixels, yd__rect cell,
                             yd__rgb_image *image)
{
    yd__hsv_lut lut;
    for (int level = 0; level < 256; level++) yd__hsv_lut_fill(&lut, recipe, level);
    for (int y = 0; y < cell.height; y++) {
        uint8_t *out = image->pixels + ((size_t)(cell.y + y) * image->size.width + cell.x) * 3;
        for (int x = 0; x < cell.width; x++, out += 3) {
            const yd__rgb color =
                yd__pixel_draw(recipe, &lut, pixels, recipe->flip_x ? cell.width - 1 - x : x,
                               recipe->flip_y ? cell.height - 1 - y : y);
            out[0] = (uint8_t)color.r;
            out[1] = (uint8_t)color.g;
            out[2] = (uint8_t)color.b;
        }
    }
}

yd_status yd__batch_preview(const yd__batch *batch, int image, yd__rgb_image *rgb, yd_error *err)
{
    const int quad_side = yd__batch_quad_side(batch);
    const yd__size size = {batch->width, batch->height};
    YD__TRY(yd__image_create(size, rgb, err));
    for (int i = 0; i < quad_side * quad_side; i++) {
        const int width = size.width / quad_side, height = size.height / quad_side;
        const yd__rect cell = {i % quad_side * width, i / quad_side * height, width, height};
        yd__preview_cell(&batch->recipes[image * quad_side * quad_side + i], batch->pixels, cell,
                         rgb);
    }
    return YD_OK;
}
