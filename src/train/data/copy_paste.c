/* The pixels of copy-paste augmentation. One worker renders the mosaic and its pasted objects as a
 * single tile. */
#include "train/data/fetch.h"

#include <math.h>
#include <string.h>

/* Pixels that cover a rectangle of the canvas. */
typedef struct yd__copy_paste_layer {
    uint8_t *pixels;
    yd__rect place;
} yd__copy_paste_layer;

static uint8_t *yd__copy_paste_at(const yd__copy_paste_layer *layer, int x, int y)
{
    return layer->pixels +
           ((size_t)(y - layer->place.y) * layer->place.width + x - layer->place.x) * 3;
}

static void yd__copy_paste_copy(const yd__copy_paste_layer *from, const yd__copy_paste_layer *to,
                                yd__rect part)
{
    for (int y = part.y; y < part.y + part.height; y++)
        memcpy(yd__copy_paste_at(to, part.x, y), yd__copy_paste_at(from, part.x, y),
               (size_t)part.width * 3);
}

/* Even-odd scanline fill: marks the pixels of row `y` at which the polygon's inside begins or ends.
 */
static void yd__copy_paste_cross(const yd__point *corners, int count, int y, yd__rect place,
                                 uint8_t *changes)
{
    const float middle = (float)y + 0.5f;
    memset(changes, 0, (size_t)place.width);
    for (int i = 0; i < count; i++) {
        const yd__point a = corners[i], b = corners[(i + 1) % count];
        if ((a.y <= middle) == (b.y <= middle)) continue;
        const float x = a.x + yd__rounded_product((middle - a.y) / (b.y - a.y), b.x - a.x);
        const int column = YD__MAX((int)ceilf(x - 0.5f) - place.x, 0);
        if (column < place.width) changes[column] ^= 1;
    }
}

static void yd__copy_paste_paste(const yd__objects *pastes, const yd__object *paste,
                                 const yd__copy_paste_layer *canvas,
                                 const yd__copy_paste_layer *out, uint8_t *changes)
{
    const yd__rect place = out->place;
    const int bottom = YD__MIN((int)ceil(paste->box.bottom), place.y + place.height);
    for (int y = YD__MAX((int)paste->box.top, place.y); y < bottom; y++) {
        bool is_inside = false;
        yd__copy_paste_cross(yd__objects_polygon(pastes, paste), paste->corner_count, y, place,
                             changes);
        for (int x = place.x; x < place.x + place.width; x++) {
            is_inside ^= changes[x - place.x] != 0;
            if (is_inside)
                memcpy(yd__copy_paste_at(out, x, y),
                       yd__copy_paste_at(canvas, canvas->place.width - 1 - x, y), 3);
        }
    }
}

yd_status yd__copy_paste_fetch(const yd__fetcher *fetcher, const yd__sample_plan *plan,
                               const yd__tile_source *source, uint8_t *pixels, yd_error *err)
{
    const yd__copy_paste *copy_paste =
        (const yd__copy_paste *)(const void *)plan->copy_pastes.data + source->copy_paste;
    const size_t bytes = yd__image_bytes(source->size);
    uint8_t *memory = (uint8_t *)yd__alloc(2, bytes); /* the canvas, and scratch */
    if (!memory) return YD__FAIL_MEMORY(err);
    const yd__copy_paste_layer canvas = {memory, {0, 0, source->size.width, source->size.height}};
    const yd__copy_paste_layer out = {pixels + source->offset, source->window};
    yd_status status = YD_OK;
    memset(memory, YD__CANVAS_GREY, bytes);
    for (int i = 0; i < copy_paste->part_count && status == YD_OK; i++) {
        const yd__copy_paste_layer part = {memory + bytes, copy_paste->places[i]};
        status = yd__fetch_tile(fetcher, &copy_paste->parts[i], part.pixels, err);
        if (status == YD_OK) yd__copy_paste_copy(&part, &canvas, part.place);
    }
    yd__copy_paste_copy(&canvas, &out, out.place);
    for (int i = 0; i < copy_paste->paste_count; i++) {
        const yd__object paste = yd__objects_at(&plan->pastes, copy_paste->first_paste + i);
        yd__copy_paste_paste(&plan->pastes, &paste, &canvas, &out, memory + bytes);
    }
    yd__free(memory);
    return status;
}
