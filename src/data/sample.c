/* A saved run replays this stream, so the order of the random draws is part of its format. */
#include "data/sample.h"

#include "data/resize.h"
#include "data/warp.h"

#include <math.h>
#include <string.h>

/* A scene while its tiles are laid. */
typedef struct yd__sample_stage {
    yd__sample_plan *plan;
    const yd__recipe *recipe;
    yd__scene *scene;
    yd__warp warp;
    yd__window seen;
} yd__sample_stage;

static void yd__sample_shuffle(yd__random *random, int *items, int count)
{
    for (int i = count - 1; i > 0; i--) {
        int other = yd__random_below(random, i + 1), item = items[i];
        items[i] = items[other];
        items[other] = item;
    }
}

void yd__sample_order(uint64_t seed, int epoch, int *order, int count)
{
    yd__random random = yd__random_stream(seed, YD__RANDOM_ORDER, (uint64_t)epoch, 0);
    for (int i = 0; i < count; i++) order[i] = i;
    yd__sample_shuffle(&random, order, count);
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

static yd__sample_stage yd__sample_begin_scene(yd__sample_plan *plan, yd__recipe *recipe,
                                               yd__warp warp)
{
    yd__scene *scene = &recipe->scenes[recipe->scene_count++];
    yd__sample_stage stage = {plan, recipe, scene, warp, yd__warp_aim(&warp, scene)};
    return stage;
}

/* Only the part that the warp can see is kept, and an image that it cannot see is never decoded. */
static void yd__sample_add_tile(yd__sample_stage *stage, int image, yd__size size, int x, int y)
{
    const yd__window *seen = &stage->seen;
    int left = YD__MAX(x, seen->x), right = YD__MIN(x + size.width, seen->x + seen->width);
    int top = YD__MAX(y, seen->y), bottom = YD__MIN(y + size.height, seen->y + seen->height);
    if (left >= right || top >= bottom) return;
    yd__size kept = {right - left, bottom - top};
    yd__tile tile = {stage->plan->pixel_bytes, {left, top, kept.width, kept.height}};
    yd__tile_source source = {
        image, size, {left - x, top - y, kept.width, kept.height}, tile.offset};
    stage->scene->tiles[stage->scene->tile_count++] = tile;
    yd__buffer_append(&stage->plan->sources, &source, sizeof source);
    stage->plan->pixel_bytes += yd__picture_bytes(kept);
}

static void yd__sample_add_label(yd__sample_stage *stage, int32_t class_id, yd__extent box)
{
    const double inset = 1e-3, width = stage->plan->shape.width, height = stage->plan->shape.height;
    box = yd__extent_clip(box, width - inset, height - inset);
    double x = (box.left + box.right) / 2 / width, y = (box.top + box.bottom) / 2 / height;
    yd__label label = {class_id, (float)(stage->recipe->flip_x ? 1 - x : x),
                       (float)(stage->recipe->flip_y ? 1 - y : y),
                       (float)((box.right - box.left) / width),
                       (float)((box.bottom - box.top) / height)};
    yd__buffer_append(&stage->plan->labels, &label, sizeof label);
}

typedef enum yd__sample_kind {
    YD__SAMPLE_VAL,       /* boxes are kept, however small */
    YD__SAMPLE_LETTERBOX, /* they are warped and filtered */
    YD__SAMPLE_MOSAIC     /* and before that, clipped to the canvas */
} yd__sample_kind;

/* Adds the labels of an image that covers `area` of the canvas. */
static void yd__sample_add_labels(yd__sample_stage *stage, int image, yd__extent area,
                                  yd__sample_kind kind)
{
    const yd__dataset *dataset = stage->plan->dataset;
    double width = area.right - area.left, height = area.bottom - area.top;
    for (int i = 0; i < dataset->images[image].label_count; i++) {
        const yd__label *label = &dataset->labels[dataset->images[image].first_label + i];
        double x = area.left + label->x * width, y = area.top + label->y * height;
        double half_width = label->w * width / 2, half_height = label->h * height / 2;
        yd__extent box = {x - half_width, y - half_height, x + half_width, y + half_height};
        if (kind == YD__SAMPLE_MOSAIC)
            box = yd__extent_clip(box, stage->warp.canvas.width, stage->warp.canvas.height);
        if (kind == YD__SAMPLE_VAL || yd__warp_box(&stage->warp, &box))
            yd__sample_add_label(stage, label->class_id, box);
    }
}

static void yd__sample_letterbox(yd__sample_plan *plan, int image, yd__warp warp,
                                 yd__sample_kind kind, yd__recipe *recipe)
{
    yd__sample_stage stage = yd__sample_begin_scene(plan, recipe, warp);
    yd__letterbox fit = yd__letterbox_fit(&plan->dataset->images[image], plan->image_size,
                                          plan->shape, kind != YD__SAMPLE_VAL);
    yd__extent area = {fit.pad_x, fit.pad_y, fit.pad_x + fit.loaded.width * fit.ratio,
                       fit.pad_y + fit.loaded.height * fit.ratio};
    yd__sample_add_tile(&stage, image, fit.resized, (int)fit.pad_x, (int)fit.pad_y);
    yd__sample_add_labels(&stage, image, area, kind);
}

static void yd__sample_mosaic(yd__sample_plan *plan, const yd__augment *augment, int image,
                              yd__random *random, yd__recipe *recipe)
{
    int side = plan->image_size, images[YD__MAX_TILES] = {image};
    int centre_y = (int)yd__random_uniform(random, side / 2.0, side * 1.5);
    int centre_x = (int)yd__random_uniform(random, side / 2.0, side * 1.5);
    for (int i = 1; i < YD__MAX_TILES; i++)
        images[i] = yd__random_below(random, plan->dataset->image_count);
    yd__sample_shuffle(random, images, YD__MAX_TILES);
    yd__size canvas = {2 * side, 2 * side};
    yd__sample_stage stage =
        yd__sample_begin_scene(plan, recipe, yd__warp_draw(augment, canvas, plan->shape, random));

    for (int i = 0; i < YD__MAX_TILES; i++) {
        const yd__dataset_image *facts = &plan->dataset->images[images[i]];
        yd__size size = yd__loaded_size(facts->width, facts->height, side);
        int x = i & 1 ? centre_x : centre_x - size.width;
        int y = i & 2 ? centre_y : centre_y - size.height;
        yd__extent area = {(double)x, (double)y, (double)x + size.width, (double)y + size.height};
        yd__sample_add_tile(&stage, images[i], size, x, y);
        yd__sample_add_labels(&stage, images[i], area, YD__SAMPLE_MOSAIC);
    }
}

/* Beta(32, 32): of two sums of 32 exponentials, the first one's share. */
static double yd__sample_mix_share(yd__random *random)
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
    yd__random random =
        yd__random_stream(seed, YD__RANDOM_SAMPLE, (uint64_t)epoch, (uint64_t)position);
    memset(recipe, 0, sizeof *recipe);
    recipe->recolor = augment->hsv_h != 0 || augment->hsv_s != 0 || augment->hsv_v != 0;
    recipe->hue_gain = yd__sample_gain(&random, augment->hsv_h);
    recipe->saturation_gain = yd__sample_gain(&random, augment->hsv_s);
    recipe->value_gain = yd__sample_gain(&random, augment->hsv_v);
    recipe->flip_y = yd__sample_happens(&random, augment->flipud);
    recipe->flip_x = yd__sample_happens(&random, augment->fliplr);

    if (!yd__sample_happens(&random, augment->mosaic)) {
        yd__warp warp = yd__warp_draw(augment, plan->shape, plan->shape, &random);
        yd__sample_letterbox(plan, image, warp, YD__SAMPLE_LETTERBOX, recipe);
        return;
    }
    yd__sample_mosaic(plan, augment, image, &random, recipe);
    if (!yd__sample_happens(&random, augment->mixup)) return;
    int partner = yd__random_below(&random, plan->dataset->image_count);
    yd__sample_mosaic(plan, augment, partner, &random, recipe);
    recipe->first_share = (int32_t)lrint(ldexp(yd__sample_mix_share(&random), YD__MIX_BITS));
}

yd__sample_bounds yd__sample_bounds_of(const yd__dataset *dataset, int image_size, bool mosaic,
                                       bool mixup)
{
    const size_t tiles = mosaic ? YD__MAX_TILES * (mixup ? YD__MAX_SCENES : 1) : 1;
    const yd__size largest = {image_size + 1, image_size + 1}; /* a loaded size is rounded up */
    int labels = 0;
    for (int i = 0; i < dataset->image_count; i++)
        labels = YD__MAX(labels, dataset->images[i].label_count);
    yd__sample_bounds bounds = {tiles * yd__picture_bytes(largest), tiles * (size_t)labels};
    return bounds;
}

void yd__sample_val(yd__sample_plan *plan, int image, yd__recipe *recipe)
{
    memset(recipe, 0, sizeof *recipe);
    yd__sample_letterbox(plan, image, yd__warp_identity(plan->shape), YD__SAMPLE_VAL, recipe);
}
