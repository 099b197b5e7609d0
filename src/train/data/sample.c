/* A saved run replays this stream, so the order of the random draws is part of its format. */
#include "train/data/sample.h"

#include "dist/sampler.h"
#include "infer/image/resize.h"
#include "train/data/warp.h"

#include <math.h>
#include <string.h>

/* A scene that is being built. */
typedef struct yd__scene_builder {
    yd__sample_plan *plan;
    const yd__recipe *recipe;
    yd__scene *scene;
    yd__warp warp;
    yd__rect visible;
} yd__scene_builder;

/* All of a plan's buffers. */
enum { YD__SAMPLE_BUFFERS = 9 };

static yd__buffer *yd__sample_buffer(yd__sample_plan *plan, int index)
{
    yd__buffer *buffers[YD__SAMPLE_BUFFERS] = {
        &plan->sources,        &plan->recipes,     &plan->labels,
        &plan->label_starts,   &plan->copy_pastes, &plan->pastes.items,
        &plan->pastes.corners, &plan->scene.items, &plan->scene.corners};
    return buffers[index];
}

void yd__sample_end_image(yd__sample_plan *plan)
{
    const int32_t count = (int32_t)(plan->labels.size / sizeof(yd__label));
    yd__buffer_append(&plan->label_starts, &count, sizeof count);
}

void yd__sample_plan_clear(yd__sample_plan *plan)
{
    for (int i = 0; i < YD__SAMPLE_BUFFERS; i++) yd__sample_buffer(plan, i)->size = 0;
    plan->pixel_bytes = 0;
    plan->quad_side = 1;
    yd__sample_end_image(plan);
}

bool yd__sample_plan_failed(yd__sample_plan *plan)
{
    bool failed = false;
    for (int i = 0; i < YD__SAMPLE_BUFFERS; i++) failed |= yd__sample_buffer(plan, i)->failed;
    return failed;
}

void yd__sample_plan_free(yd__sample_plan *plan)
{
    for (int i = 0; i < YD__SAMPLE_BUFFERS; i++) yd__buffer_free(yd__sample_buffer(plan, i));
}

yd__letterbox yd__letterbox_fit(const yd__dataset_image *image, int image_size, yd__size shape,
                                bool may_enlarge)
{
    yd__letterbox fit;
    fit.loaded = yd__loaded_size(image->width, image->height, image_size);
    fit.ratio =
        fmin((double)shape.width / fit.loaded.width, (double)shape.height / fit.loaded.height);
    if (!may_enlarge) fit.ratio = fmin(fit.ratio, 1);
    fit.resized.width = (int)lrint(fit.loaded.width * fit.ratio);
    fit.resized.height = (int)lrint(fit.loaded.height * fit.ratio);
    fit.pad_x = (shape.width - fit.resized.width) / 2.0;
    fit.pad_y = (shape.height - fit.resized.height) / 2.0;
    return fit;
}

static yd__scene_builder yd__sample_begin_scene(yd__sample_plan *plan, yd__recipe *recipe,
                                                yd__warp warp)
{
    yd__scene *scene = &recipe->scenes[recipe->scene_count++];
    plan->scene.items.size = plan->scene.corners.size = 0;
    yd__scene_builder builder = {plan, recipe, scene, warp, yd__warp_to_scene(&warp, scene)};
    return builder;
}

/* Cuts an image of `size` at (x, y) down to what lies in `visible`. False if that is nothing. */
static bool yd__sample_crop(int image, yd__size size, int x, int y, yd__rect visible,
                            yd__tile_source *source, yd__rect *place)
{
    const int left = YD__MAX(x, visible.x),
              right = YD__MIN(x + size.width, visible.x + visible.width);
    const int top = YD__MAX(y, visible.y),
              bottom = YD__MIN(y + size.height, visible.y + visible.height);
    const yd__rect kept = {left, top, right - left, bottom - top};
    const yd__tile_source cut = {image, size, {left - x, top - y, kept.width, kept.height}, 0, 0};
    *source = cut;
    *place = kept;
    return left < right && top < bottom;
}

/* Only the part that the warp can see is kept, and an image that it cannot see is never decoded. */
static void yd__sample_add_tile(yd__scene_builder *builder, int image, yd__size size, int x, int y)
{
    yd__sample_plan *plan = builder->plan;
    yd__tile_source source;
    yd__tile tile;
    if (!yd__sample_crop(image, size, x, y, builder->visible, &source, &tile.place)) return;
    const yd__size kept = {tile.place.width, tile.place.height};
    source.offset = tile.offset = plan->pixel_bytes;
    source.copy_paste = (int)(plan->copy_pastes.size / sizeof(yd__copy_paste));
    builder->scene->tiles[builder->scene->tile_count++] = tile;
    yd__buffer_append(&plan->sources, &source, sizeof source);
    plan->pixel_bytes += yd__image_bytes(kept);
}

static void yd__sample_add_label(yd__scene_builder *builder, int32_t class_id, yd__extent box)
{
    const double inset = 1e-3, width = builder->plan->shape.width,
                 height = builder->plan->shape.height;
    box = yd__extent_clip(box, width - inset, height - inset);
    double x = (box.left + box.right) / 2 / width, y = (box.top + box.bottom) / 2 / height;
    yd__label label = {class_id, (float)(builder->recipe->flip_x ? 1 - x : x),
                       (float)(builder->recipe->flip_y ? 1 - y : y),
                       (float)((box.right - box.left) / width),
                       (float)((box.bottom - box.top) / height)};
    yd__buffer_append(&builder->plan->labels, &label, sizeof label);
}

/* Turns the scene's objects into labels. Training warps them, and drops what is too small. */
static void yd__sample_add_labels(yd__scene_builder *builder, bool is_training)
{
    const yd__objects *objects = &builder->plan->scene;
    const bool by_outline = yd__objects_are_polygons(objects);
    for (int i = 0; i < yd__objects_count(objects); i++) {
        yd__object object = yd__objects_at(objects, i);
        if (!is_training ||
            (by_outline ? yd__warp_polygon(&builder->warp, yd__objects_polygon(objects, &object),
                                           object.corner_count, &object.box)
                        : yd__warp_box(&builder->warp, &object.box)))
            yd__sample_add_label(builder, object.class_id, object.box);
    }
}

static void yd__sample_letterbox(yd__sample_plan *plan, int image, yd__warp warp, bool is_training,
                                 yd__recipe *recipe)
{
    yd__scene_builder builder = yd__sample_begin_scene(plan, recipe, warp);
    yd__letterbox fit = yd__letterbox_fit(&plan->dataset->images[image], plan->image_size,
                                          plan->shape, is_training);
    yd__extent area = {fit.pad_x, fit.pad_y, fit.pad_x + fit.loaded.width * fit.ratio,
                       fit.pad_y + fit.loaded.height * fit.ratio};
    yd__sample_add_tile(&builder, image, fit.resized, (int)fit.pad_x, (int)fit.pad_y);
    yd__objects_add(&plan->scene, plan->dataset, image, area, NULL);
    yd__sample_add_labels(&builder, is_training);
}

/* The scene's objects from `first_paste` on are pasted ones. A paste's pixels may come from where
 * the warp does not look, so the copy-paste tile is made from the whole canvas. */
static void yd__sample_add_copy_paste(yd__scene_builder *builder, const int *images,
                                      const yd__rect *places, int first_paste)
{
    yd__sample_plan *plan = builder->plan;
    const yd__rect canvas = {0, 0, builder->warp.canvas.width, builder->warp.canvas.height};
    yd__copy_paste copy_paste = YD__ZERO;
    for (int i = 0; i < YD__MAX_TILES; i++) {
        const yd__size size = {places[i].width, places[i].height};
        copy_paste.part_count += yd__sample_crop(images[i], size, places[i].x, places[i].y, canvas,
                                                 &copy_paste.parts[copy_paste.part_count],
                                                 &copy_paste.places[copy_paste.part_count]);
    }
    copy_paste.first_paste = yd__objects_count(&plan->pastes);
    copy_paste.paste_count = yd__objects_count(&plan->scene) - first_paste;
    for (int i = 0; i < copy_paste.paste_count; i++) {
        yd__object paste = yd__objects_at(&plan->scene, first_paste + i);
        const yd__point *corners = yd__objects_polygon(&plan->scene, &paste);
        paste.first_corner = (int)(plan->pastes.corners.size / sizeof *corners);
        yd__buffer_append(&plan->pastes.corners, corners, paste.corner_count * sizeof *corners);
        yd__buffer_append(&plan->pastes.items, &paste, sizeof paste);
    }
    yd__sample_add_tile(builder, YD__COPY_PASTE_TILE, builder->warp.canvas, 0, 0);
    yd__buffer_append(&plan->copy_pastes, &copy_paste, sizeof copy_paste);
}

static int yd__sample_partner(const yd__sample_plan *plan, yd__random *random)
{
    const int drawn = yd__random_below(random, plan->dataset->image_count);
    return plan->partners ? plan->partners[drawn] : drawn;
}

static void yd__sample_mosaic(yd__sample_plan *plan, const yd__augment *augment, int image,
                              yd__random *random, yd__recipe *recipe)
{
    int side = plan->image_size, images[YD__MAX_TILES] = {image};
    int centre_y = (int)yd__random_uniform(random, side / 2.0, side * 1.5);
    int centre_x = (int)yd__random_uniform(random, side / 2.0, side * 1.5);
    for (int i = 1; i < YD__MAX_TILES; i++) images[i] = yd__sample_partner(plan, random);
    yd__random_shuffle(random, images, YD__MAX_TILES);
    yd__size canvas = {2 * side, 2 * side};
    yd__scene_builder builder =
        yd__sample_begin_scene(plan, recipe, yd__warp_random(augment, canvas, plan->shape, random));

    yd__rect places[YD__MAX_TILES];
    for (int i = 0; i < YD__MAX_TILES; i++) {
        const yd__dataset_image *info = &plan->dataset->images[images[i]];
        yd__size size = yd__loaded_size(info->width, info->height, side);
        int x = i & 1 ? centre_x : centre_x - size.width;
        int y = i & 2 ? centre_y : centre_y - size.height;
        yd__extent area = {(double)x, (double)y, (double)x + size.width, (double)y + size.height};
        const yd__rect place = {x, y, size.width, size.height};
        places[i] = place;
        yd__objects_add(&plan->scene, plan->dataset, images[i], area, &canvas);
    }
    const int originals = yd__objects_count(&plan->scene);
    yd__objects_paste(&plan->scene, augment->copy_paste, canvas.width, random);
    const bool has_pastes = yd__objects_count(&plan->scene) > originals;
    if (has_pastes) yd__sample_add_copy_paste(&builder, images, places, originals);
    for (int i = 0; !has_pastes && i < YD__MAX_TILES; i++) {
        const yd__size size = {places[i].width, places[i].height};
        yd__sample_add_tile(&builder, images[i], size, places[i].x, places[i].y);
    }
    yd__sample_add_labels(&builder, true);
}

/* Samples Beta(32, 32) as X / (X + Y), where X and Y are each a sum of 32 exponentials. */
static double yd__sample_mixup_ratio(yd__random *random)
{
    double products[2] = {1, 1};
    for (int i = 0; i < 64; i++) products[i % 2] *= 1 - yd__random_uniform(random, 0, 1);
    return log(products[0]) / (log(products[0]) + log(products[1]));
}

static bool yd__sample_happens(yd__random *random, double probability)
{
    return yd__random_uniform(random, 0, 1) < probability;
}

static float yd__sample_gain(yd__random *random, double limit)
{
    return (float)(1 + yd__random_uniform(random, -limit, limit));
}

void yd__sample_train(yd__sample_plan *plan, const yd__augment *augment, uint64_t seed, int epoch,
                      int position, int image, yd__recipe *recipe)
{
    yd__random random = yd__sample_stream(seed, epoch, position);
    memset(recipe, 0, sizeof *recipe);
    recipe->recolor = augment->hsv_h != 0 || augment->hsv_s != 0 || augment->hsv_v != 0;
    recipe->hue_gain = yd__sample_gain(&random, augment->hsv_h);
    recipe->saturation_gain = yd__sample_gain(&random, augment->hsv_s);
    recipe->value_gain = yd__sample_gain(&random, augment->hsv_v);
    recipe->flip_y = yd__sample_happens(&random, augment->flipud);
    recipe->flip_x = yd__sample_happens(&random, augment->fliplr);

    if (!yd__sample_happens(&random, augment->mosaic)) {
        yd__warp warp = yd__warp_random(augment, plan->shape, plan->shape, &random);
        yd__sample_letterbox(plan, image, warp, true, recipe);
        return;
    }
    yd__sample_mosaic(plan, augment, image, &random, recipe);
    if (!yd__sample_happens(&random, augment->mixup)) return;
    yd__sample_mosaic(plan, augment, yd__sample_partner(plan, &random), &random, recipe);
    recipe->mixup_weight = (int32_t)lrint(ldexp(yd__sample_mixup_ratio(&random), YD__MIX_BITS));
}

yd__sample_bounds yd__sample_bounds_of(const yd__dataset *dataset, int image_size,
                                       const yd__augment *augment)
{
    const size_t scenes = augment->mixup > 0 ? YD__MAX_SCENES : 1,
                 copies = augment->copy_paste > 0 ? 2 : 1;
    const size_t tiles = augment->mosaic > 0 ? YD__MAX_TILES * scenes : 1;
    const yd__size largest = {image_size + 1, image_size + 1}; /* a loaded size is rounded up */
    int labels = 0;
    for (int i = 0; i < dataset->image_count; i++)
        labels = YD__MAX(labels, dataset->images[i].label_count);
    yd__sample_bounds bounds = {tiles * yd__image_bytes(largest), tiles * copies * (size_t)labels};
    return bounds;
}

void yd__sample_val(yd__sample_plan *plan, int image, yd__recipe *recipe)
{
    memset(recipe, 0, sizeof *recipe);
    yd__sample_letterbox(plan, image, yd__warp_identity(plan->shape), false, recipe);
}
