#include "train/plot/sheet.h"

#include "base/text.h"
#include "infer/image/resize.h"
#include "train/plot/annotate.h"
#include "train/plot/font.h"
#include "train/plot/picture_save.h"

#include <math.h>
#include <string.h>

/* Tiles shrink to fit the sheet, and grow if they are too small for their captions. */
enum { YD__SHEET_MAX_SIDE = 1920, YD__SHEET_MIN_TILE = 320, YD__SHEET_GAP = 4 };
#define YD__SHEET_LEAST_SCORE 0.25f

typedef struct yd__sheet_layout {
    int rows, columns, title_height, thickness;
    yd__size tile;
    double scale;
} yd__sheet_layout;

static int yd__sheet_scaled(int side, double scale)
{
    return YD__MAX((int)lround(side * scale), 1);
}

static yd__sheet_layout yd__sheet_lay_out(const yd__sheet *sheet, int count)
{
    yd__sheet_layout layout = YD__ZERO;
    yd__size largest = {1, 1};
    for (int i = 0; i < count; i++) {
        largest.width = YD__MAX(largest.width, sheet->items[i].picture.size.width);
        largest.height = YD__MAX(largest.height, sheet->items[i].picture.size.height);
    }
    for (layout.rows = 1; layout.rows * layout.rows < count;) layout.rows++;
    layout.columns = YD__MAX(YD__CEIL_DIV(count, layout.rows), 1);
    const int side = YD__MAX(largest.width, largest.height);
    const int shown = YD__MIN(YD__MAX(side, YD__SHEET_MIN_TILE), YD__SHEET_MAX_SIDE / layout.rows);
    layout.scale = (double)shown / side;
    layout.tile.width = yd__sheet_scaled(largest.width, layout.scale);
    layout.tile.height = yd__sheet_scaled(largest.height, layout.scale);
    layout.thickness = YD__MAX(shown / 240, 2);
    layout.title_height = 14 + 6 * layout.thickness;
    return layout;
}

/* From the last to the first, so that the best prediction lies on top. */
static void yd__sheet_draw_boxes(const yd__sheet *sheet, const yd__sheet_item *item,
                                 const yd__sheet_layout *layout, yd__picture *tile)
{
    const float scale = (float)layout->scale;
    for (int i = item->box_count - 1; i >= 0; i--) {
        const yd__detection *box = &item->boxes[i];
        if (sheet->has_scores && !(box->score > YD__SHEET_LEAST_SCORE)) continue;
        const int id = box->class_id;
        const bool is_named = sheet->names && id >= 0 && id < sheet->class_count;
        const yd__class_text name = yd__font_class_text(id, is_named ? sheet->names[id] : NULL);
        char caption[sizeof name.text + 16];
        if (sheet->has_scores)
            yd__format(caption, sizeof caption, "%s %.1f", name.text, (double)box->score);
        const yd__corners corners = {box->box.left * scale, box->box.top * scale,
                                     box->box.right * scale, box->box.bottom * scale};
        yd__annotate_box(tile, corners, id, sheet->has_scores ? caption : name.text,
                         layout->thickness);
    }
}

/* Boxes are drawn on the tile alone, so that they cannot reach into a neighbour. */
static yd_status yd__sheet_draw_item(const yd__sheet *sheet, int index,
                                     const yd__sheet_layout *layout, yd__picture *page,
                                     yd_error *err)
{
    const yd__sheet_item *item = &sheet->items[index];
    const int left = YD__SHEET_GAP + index / layout->rows * (layout->tile.width + YD__SHEET_GAP);
    const int top =
        layout->title_height + index % layout->rows * (layout->tile.height + layout->title_height);
    yd__font font = yd__font_of(0.65f * (float)layout->title_height, YD__TEXT_START);
    font.room = (float)layout->tile.width;
    if (item->title)
        yd__font_draw(page, &font, yd__spot_at(left, top - 0.48 * layout->title_height),
                      item->title);
    if (!item->picture.pixels) return YD_OK;

    const yd__size size = {yd__sheet_scaled(item->picture.size.width, layout->scale),
                           yd__sheet_scaled(item->picture.size.height, layout->scale)};
    yd__picture tile = YD__ZERO;
    YD__TRY(yd__picture_create(size, &tile, err));
    const yd_status status = yd__resize(
        &item->picture, size, layout->scale < 0.5 ? YD__RESIZE_AREA : YD__RESIZE_BILINEAR,
        yd__window_at(0, 0, size.width, size.height), tile.pixels, err);
    if (status == YD_OK) {
        yd__sheet_draw_boxes(sheet, item, layout, &tile);
        for (int y = 0; y < size.height; y++)
            memcpy(page->pixels + ((size_t)(top + y) * page->size.width + left) * 3,
                   tile.pixels + (size_t)y * size.width * 3, (size_t)size.width * 3);
    }
    yd__picture_free(&tile);
    return status;
}

yd_status yd__sheet_write(const yd__sheet *sheet, const char *path, yd_error *err)
{
    const int count = YD__MIN(sheet->item_count, (int)YD__SHEET_MAX_ITEMS);
    const yd__sheet_layout layout = yd__sheet_lay_out(sheet, count);
    yd__picture page = YD__ZERO;
    yd_status status = yd__paint_blank(
        YD__SHEET_GAP + layout.columns * (layout.tile.width + YD__SHEET_GAP),
        YD__SHEET_GAP + layout.rows * (layout.tile.height + layout.title_height), &page, err);
    for (int i = 0; status == YD_OK && i < count; i++)
        status = yd__sheet_draw_item(sheet, i, &layout, &page, err);
    if (status == YD_OK) status = yd__picture_save_at(&page, path, 85, err);
    yd__picture_free(&page);
    return status;
}
