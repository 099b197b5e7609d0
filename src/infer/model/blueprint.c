#include "infer/model/blueprint.h"

#include "infer/model/blueprint_arguments.h"

#include <math.h>
#include <string.h>

static yd_status yd__blueprint_sources(yd__blueprint_reader *reader, yd__blueprint_layer *layer)
{
    const yd__value *from = layer->from;
    bool several = layer->kind == YD__MODULE_CONCAT || layer->kind == YD__MODULE_DETECT;
    if (several != yd__value_is_sequence(from) ||
        (several && (from->count < 1 || from->count > YD__MAX_LAYERS)))
        return YD__BLUEPRINT_FAIL(reader, "`from` must be %s",
                                  several ? "a list of layers" : "one layer");
    if (several && layer->copies > 1) return YD__BLUEPRINT_FAIL(reader, "it cannot be repeated");
    layer->source_count = several ? from->count : 1;
    layer->sources = YD__ARENA_NEW(reader->arena, int, layer->source_count);
    if (!layer->sources) return YD__FAIL_MEMORY(reader->err);
    for (int i = 0; i < layer->source_count; i++) {
        const yd__value *item = several ? from->items[i] : from;
        int index = reader->index;
        if (item->kind != YD__VALUE_INT || item->integer >= index ||
            item->integer < -YD__MAX(index, 1))
            return YD__BLUEPRINT_FAIL(reader, "`from` must name an earlier layer");
        layer->sources[i] = (int)item->integer + (item->integer < 0 ? index : 0);
    }
    const yd__blueprint_layer *first =
        layer->sources[0] < 0 ? NULL : &reader->blueprint->layers[layer->sources[0]];
    layer->in_channels = first ? first->out_channels : (int)YD__IMAGE_CHANNELS;
    layer->stride = first ? first->stride : 1;
    return YD_OK;
}

static yd_status yd__blueprint_row(yd__blueprint_reader *reader, const yd__value *row,
                                   yd__blueprint_layer *layer)
{
    reader->line = row->line;
    reader->module = NULL;
    if (!yd__value_is_sequence(row) || row->count != 4 ||
        !yd__value_is(row->items[2], YD__VALUE_TEXT) || !yd__value_is_sequence(row->items[3]))
        return YD__BLUEPRINT_FAIL(reader, "layer %d must be [from, repeats, module, [arguments]]",
                                  reader->index);
    reader->module = row->items[2]->text;
    reader->args = row->items[3];
    layer->from = row->items[0];
    layer->activation = reader->activation;
    YD__TRY(yd__blueprint_kind(reader, layer));
    if ((layer->kind == YD__MODULE_DETECT) != (reader->index == reader->blueprint->layer_count - 1))
        return YD__BLUEPRINT_FAIL(reader, "the last layer, and no other, must be Detect");

    YD__TRY(yd__blueprint_int(reader, row->items[1], "`repeats`", 1, 1000, &layer->copies));
    if (layer->copies > 1)
        layer->copies = (int)fmax(rint(layer->copies * reader->depth_multiple), 1);
    if (layer->copies > YD__MAX_REPEATS)
        return YD__BLUEPRINT_FAIL(reader, "it repeats %d times, and at most %d are supported",
                                  layer->copies, YD__MAX_REPEATS);
    YD__TRY(yd__blueprint_sources(reader, layer));
    YD__TRY(yd__blueprint_arguments(reader, layer));
    if (layer->copies == 1 || layer->in_channels == layer->out_channels) return YD_OK;
    return YD__BLUEPRINT_FAIL(reader, "it turns %d channels into %d, so it cannot be repeated",
                              layer->in_channels, layer->out_channels);
}

/* Such a layer is a slip in some `from`, and would have no gradient. Returns -1 for none. */
static int yd__blueprint_unused_layer(const yd__blueprint *blueprint)
{
    bool used[YD__MAX_LAYERS + 1] = YD__ZERO;
    for (int i = 0; i < blueprint->layer_count; i++)
        for (int j = 0; j < blueprint->layers[i].source_count; j++)
            used[blueprint->layers[i].sources[j] + 1] = true;
    for (int i = 0; i < blueprint->layer_count - 1; i++)
        if (!used[i + 1]) return i;
    return -1;
}

static const yd__value *yd__blueprint_nth_row(const yd__value *backbone, const yd__value *head,
                                              int index)
{
    return index < backbone->count ? backbone->items[index] : head->items[index - backbone->count];
}

static yd_status yd__blueprint_layers(yd__blueprint_reader *reader, const yd__value *backbone,
                                      const yd__value *head)
{
    yd__blueprint *blueprint = reader->blueprint;
    reader->line = backbone->line;
    if (!yd__value_is_sequence(backbone) || !yd__value_is_sequence(head) || backbone->count < 1 ||
        head->count < 1 || head->count > YD__MAX_LAYERS - backbone->count)
        return YD__BLUEPRINT_FAIL(
            reader, "`backbone` and `head` must be lists of layers, %d at most", YD__MAX_LAYERS);
    blueprint->layer_count = backbone->count + head->count;
    blueprint->layers = YD__ARENA_NEW(reader->arena, yd__blueprint_layer, blueprint->layer_count);
    if (!blueprint->layers) return YD__FAIL_MEMORY(reader->err);
    for (int i = 0; i < blueprint->layer_count; i++) {
        reader->index = i;
        YD__TRY(yd__blueprint_row(reader, yd__blueprint_nth_row(backbone, head, i),
                                  &blueprint->layers[i]));
    }

    reader->index = yd__blueprint_unused_layer(blueprint);
    if (reader->index < 0) return YD_OK;
    const yd__value *row = yd__blueprint_nth_row(backbone, head, reader->index);
    reader->line = row->line;
    reader->module = row->items[2]->text;
    return YD__BLUEPRINT_FAIL(reader, "no later layer uses its output");
}

static yd_status yd__blueprint_anchors(yd__blueprint_reader *reader, const yd__value *anchors)
{
    yd__blueprint *blueprint = reader->blueprint;
    if (!yd__value_is_sequence(anchors)) {
        YD__TRY(yd__blueprint_int(reader, anchors, "`anchors`, if not a list,", 1, YD__MAX_ANCHORS,
                                  &blueprint->anchor_count));
        /* Placeholders, which AutoAnchor replaces. Detect will give the level count. */
        for (int i = 0; i < YD__COUNT(blueprint->anchors); i++)
            blueprint->anchors[i] = (float)(i % (2 * blueprint->anchor_count));
        return YD_OK;
    }
    if (anchors->count < 1 || anchors->count > YD__MAX_LEVELS)
        return YD__BLUEPRINT_FAIL(reader, "`anchors` must have 1 to %d levels", YD__MAX_LEVELS);
    blueprint->level_count = anchors->count;
    blueprint->anchor_count = anchors->items[0]->count / 2;
    for (int i = 0; i < anchors->count; i++) {
        const yd__value *level = anchors->items[i];
        reader->line = level->line;
        if (!yd__value_is_sequence(level) || level->count != 2 * blueprint->anchor_count ||
            level->count < 2 || level->count > 2 * YD__MAX_ANCHORS)
            return YD__BLUEPRINT_FAIL(reader,
                                      "each level of `anchors` must list the same number of "
                                      "width, height pairs, from 1 to %d",
                                      YD__MAX_ANCHORS);
        for (int j = 0; j < level->count; j++) {
            const yd__value *side = level->items[j];
            if (!yd__value_is_number(side) || !(side->real > 0 && side->real <= 1e5))
                return YD__BLUEPRINT_FAIL(reader, "an anchor's side must be a number of pixels");
            blueprint->anchors[i * level->count + j] = (float)side->real;
        }
    }
    return YD_OK;
}

/* NULL for a key that is absent or empty. */
static const yd__value *yd__blueprint_key(yd__blueprint_reader *reader, const yd__value *yaml,
                                          const char *key)
{
    const yd__value *value = yd__value_get(yaml, key);
    reader->line = value ? value->line : 0;
    return yd__value_is_absent(value) ? NULL : value;
}

static yd_status yd__blueprint_document(yd__blueprint_reader *reader, const yd__value *yaml)
{
    static const char *const required[] = {"backbone",       "head",           "anchors",
                                           "depth_multiple", "width_multiple", "nc"};
    for (int i = 0; i < YD__COUNT(required); i++)
        if (!yd__blueprint_key(reader, yaml, required[i]))
            return YD__BLUEPRINT_FAIL(reader, "it has no `%s`, which a YOLOv5 model needs",
                                      required[i]);

    const yd__value *channels = yd__blueprint_key(reader, yaml, "ch");
    if (channels && !(channels->kind == YD__VALUE_INT && channels->integer == YD__IMAGE_CHANNELS))
        return YD__BLUEPRINT_FAIL(reader, "`ch` must be 3: images are read as RGB");
    YD__TRY(yd__blueprint_int(reader, yd__blueprint_key(reader, yaml, "nc"), "`nc`", 1,
                              YD__MAX_CLASSES, &reader->blueprint->class_count));
    YD__TRY(yd__blueprint_ratio(reader, yd__blueprint_key(reader, yaml, "depth_multiple"),
                                "`depth_multiple`", &reader->depth_multiple));
    YD__TRY(yd__blueprint_ratio(reader, yd__blueprint_key(reader, yaml, "width_multiple"),
                                "`width_multiple`", &reader->width_multiple));
    YD__TRY(yd__blueprint_int(reader, yd__blueprint_key(reader, yaml, "channel_multiple"),
                              "`channel_multiple`", 1, 1024, &reader->channel_multiple));
    const yd__value *activation = yd__blueprint_key(reader, yaml, "activation");
    if (activation) YD__TRY(yd__blueprint_activation(reader, activation, &reader->activation));
    YD__TRY(yd__blueprint_anchors(reader, yd__blueprint_key(reader, yaml, "anchors")));
    return yd__blueprint_layers(reader, yd__value_get(yaml, "backbone"),
                                yd__value_get(yaml, "head"));
}

yd_status yd__blueprint_read(const yd__value *yaml, const char *source, yd__arena *arena,
                             yd__blueprint *blueprint, yd_error *err)
{
    yd__blueprint_reader reader = YD__ZERO;
    memset(blueprint, 0, sizeof *blueprint);
    reader.blueprint = blueprint;
    reader.arena = arena;
    reader.err = err;
    reader.channel_multiple = 8;
    reader.activation.kind = YD__ACT_SILU;
    yd_status status = yd__blueprint_document(&reader, yaml);
    if (status != YD_ERR_INPUT) return status;

    if (reader.module) yd__error_prefix(err, "layer %d (%.100s)", reader.index, reader.module);
    if (reader.line > 0)
        yd__error_prefix(err, "%s:%d", source, reader.line);
    else
        yd__error_prefix(err, "%s", source);
    return status;
}
