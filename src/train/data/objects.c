#include "train/data/objects.h"

#include <math.h>

/* A pasted object must cover less than this fraction of every other box. */
#define YD__PASTE_MAX_OVERLAP 0.3

static void yd__objects_add_polygon(yd__objects *objects, const yd__dataset *dataset, size_t label,
                                    yd__extent area, const yd__size *canvas)
{
    for (size_t i = dataset->corner_starts[label]; i < dataset->corner_starts[label + 1]; i++) {
        const double x = area.left + dataset->corners[i].x * (area.right - area.left);
        const double y = area.top + dataset->corners[i].y * (area.bottom - area.top);
        const yd__point corner = {(float)fmin(fmax(x, 0), canvas->width),
                                  (float)fmin(fmax(y, 0), canvas->height)};
        yd__buffer_append(&objects->corners, &corner, sizeof corner);
    }
}

static int yd__objects_corner_count(const yd__objects *objects)
{
    return (int)(objects->corners.size / sizeof(yd__point));
}

void yd__objects_add(yd__objects *objects, const yd__dataset *dataset, int image, yd__extent area,
                     const yd__size *canvas)
{
    const double width = area.right - area.left, height = area.bottom - area.top;
    for (int i = 0; i < dataset->images[image].label_count; i++) {
        const size_t index = dataset->images[image].first_label + i;
        const yd__label *label = &dataset->labels[index];
        const double x = area.left + label->x * width, y = area.top + label->y * height;
        const double half_width = label->w * width / 2, half_height = label->h * height / 2;
        yd__object object = {label->class_id,
                             {x - half_width, y - half_height, x + half_width, y + half_height},
                             yd__objects_corner_count(objects),
                             0};
        if (canvas) object.box = yd__extent_clip(object.box, canvas->width, canvas->height);
        if (canvas && dataset->corner_starts)
            yd__objects_add_polygon(objects, dataset, index, area, canvas);
        object.corner_count = yd__objects_corner_count(objects) - object.first_corner;
        yd__buffer_append(&objects->items, &object, sizeof object);
    }
}

static int yd__objects_polygon_count(const yd__objects *objects)
{
    int count = 0;
    for (int i = 0; i < yd__objects_count(objects); i++)
        count += yd__objects_at(objects, i).corner_count > 0;
    return count;
}

bool yd__objects_are_polygons(const yd__objects *objects)
{
    const int count = yd__objects_count(objects);
    return count > 0 && yd__objects_polygon_count(objects) == count;
}

static bool yd__objects_has_room(const yd__objects *objects, yd__extent box)
{
    for (int i = 0; i < yd__objects_count(objects); i++) {
        const yd__extent other = yd__objects_at(objects, i).box;
        const double width = fmin(box.right, other.right) - fmax(box.left, other.left);
        const double height = fmin(box.bottom, other.bottom) - fmax(box.top, other.top);
        const double area = (other.right - other.left) * (other.bottom - other.top) + 1e-7;
        if (fmax(width, 0) * fmax(height, 0) >= YD__PASTE_MAX_OVERLAP * area) return false;
    }
    return true;
}

static void yd__objects_mirror(yd__objects *objects, yd__object object, int canvas_width)
{
    yd__object mirrored = object;
    mirrored.box.left = canvas_width - object.box.right;
    mirrored.box.right = canvas_width - object.box.left;
    mirrored.first_corner = yd__objects_corner_count(objects);
    if (!yd__objects_has_room(objects, mirrored.box)) return;
    for (int i = 0; i < object.corner_count; i++) {
        yd__point corner = yd__objects_polygon(objects, &object)[i];
        corner.x = (float)canvas_width - corner.x;
        yd__buffer_append(&objects->corners, &corner, sizeof corner);
    }
    if (!objects->corners.failed) yd__buffer_append(&objects->items, &mirrored, sizeof mirrored);
}

/* Selection sampling: each is taken with the chance that leaves the right number. */
void yd__objects_paste(yd__objects *objects, double fraction, int canvas_width, yd__random *random)
{
    int left = yd__objects_polygon_count(objects), wanted = (int)rint(fraction * left);
    for (int i = 0; wanted > 0; i++) {
        const yd__object object = yd__objects_at(objects, i);
        if (object.corner_count == 0 || yd__random_below(random, left--) >= wanted) continue;
        wanted--;
        yd__objects_mirror(objects, object, canvas_width);
    }
}
