/* From a model's YAML to its layers, its module tree and the list of its tensors. */
#include "infer/model/cfg_reader.h"

#include "base/text.h"
#include "infer/heads/anchor.h"
#include "infer/modules/modules.h"

#include <math.h>
#include <string.h>

enum { YD__MAX_REPEATS = 64, YD__MAX_STRIDE = 256 };

/* The modules that a YAML may name, besides its head: one list for each file of infer/modules. */
static const yd__module_type *const *(*const yd__cfg_modules[])(void) = {
    yd__conv_modules, yd__csp_modules, yd__spp_modules, yd__route_modules};

/* A model has the first of these heads that its YAML fits. */
static const yd__head *(*const yd__cfg_heads[])(void) = {yd__anchor_head};

static yd_status yd__cfg_find_module(yd__cfg_reader *reader, const yd__module_type **found)
{
    char names[512] = "";
    size_t length = 0;
    for (int i = 0; i < YD__COUNT(yd__cfg_modules); i++) {
        for (const yd__module_type *const *type = yd__cfg_modules[i](); *type; type++) {
            *found = *type;
            if (strcmp(reader->module, (*type)->name) == 0) return YD_OK;
            yd__format(names + length, sizeof names - length, "%s, ", (*type)->name);
            length = strlen(names);
        }
    }
    *found = reader->model->head->module;
    if (strcmp(reader->module, (*found)->name) == 0) return YD_OK;
    return YD__CFG_FAIL(reader, "this module is not supported; those that are: %s%s", names,
                        (*found)->name);
}

static yd_status yd__cfg_sources(yd__cfg_reader *reader, yd__layer *layer)
{
    const yd__value *from = layer->from;
    const bool several = layer->type->form == YD__LAYER_MANY_INPUTS;
    if (several != yd__value_is_sequence(from) ||
        (several && (from->count < 1 || from->count > YD__MAX_LAYERS)))
        return YD__CFG_FAIL(reader, "`from` must be %s",
                            several ? "a list of layers" : "one layer");
    if (several && layer->repeats > 1) return YD__CFG_FAIL(reader, "it cannot be repeated");
    layer->source_count = several ? from->count : 1;
    layer->sources = YD__ARENA_NEW(&reader->model->arena, int, layer->source_count);
    if (!layer->sources) return YD__FAIL_MEMORY(reader->err);
    for (int i = 0; i < layer->source_count; i++) {
        const yd__value *item = several ? from->items[i] : from;
        int index = reader->index;
        if (item->kind != YD__VALUE_INT || item->integer >= index ||
            item->integer < -YD__MAX(index, 1))
            return YD__CFG_FAIL(reader, "`from` must name an earlier layer");
        layer->sources[i] = (int)item->integer + (item->integer < 0 ? index : 0);
    }
    const yd__layer *first = &reader->model->layers[layer->sources[0]];
    layer->in_channels = layer->out_channels = first->out_channels;
    layer->stride = first->stride;
    return YD_OK;
}

/* Adds the layer's module to the tree or, if it is repeated, a Sequential of copies. */
static yd_status yd__cfg_build_layer(yd__cfg_reader *reader, yd__layer *layer)
{
    const int copies = layer->type->form == YD__LAYER_CHAINED ? layer->repeats : 1;
    yd__module *parent = reader->model->root->first_child;
    parent->layer = reader->index; /* for the new modules to inherit */
    if (copies > 1) parent = yd__add_sequential(parent, NULL);
    for (int i = 0; i < copies; i++) {
        yd__module *module = yd__module_add(parent, NULL, layer->type);
        if (!module) return YD__FAIL_MEMORY(reader->err);
        YD__TRY(layer->type->build(reader, module));
        if (layer->stride > YD__MAX_STRIDE)
            return YD__CFG_FAIL(reader, "it shrinks the image more than %d times", YD__MAX_STRIDE);
        if (copies > 1 && layer->in_channels != layer->out_channels)
            return YD__CFG_FAIL(reader, "it turns %d channels into %d, so it cannot be repeated",
                                layer->in_channels, layer->out_channels);
    }
    return reader->model->arena.failed ? YD__FAIL_MEMORY(reader->err) : YD_OK;
}

static yd_status yd__cfg_layer(yd__cfg_reader *reader, const yd__value *row)
{
    const yd__module_type *head = reader->model->head->module;
    yd__layer *layer = reader->layer = &reader->model->layers[reader->index];
    reader->line = row->line;
    reader->module = NULL;
    if (!yd__value_is_sequence(row) || row->count != 4 ||
        !yd__value_is(row->items[2], YD__VALUE_TEXT) || !yd__value_is_sequence(row->items[3]))
        return YD__CFG_FAIL(reader, "layer %d must be [from, repeats, module, [arguments]]",
                            reader->index);
    reader->module = row->items[2]->text;
    reader->args = row->items[3];
    layer->from = row->items[0];
    YD__TRY(yd__cfg_find_module(reader, &layer->type));
    if (reader->args->count > layer->type->max_args)
        return YD__CFG_FAIL(reader, "it has %d arguments, and takes at most %d",
                            reader->args->count, layer->type->max_args);
    if ((layer->type == head) != (reader->index == reader->model->layer_count - 1))
        return YD__CFG_FAIL(reader, "the last layer, and no other, must be %s", head->name);

    YD__TRY(yd__cfg_int(reader, row->items[1], "`repeats`", 1, 1000, &layer->repeats));
    if (layer->repeats > 1)
        layer->repeats = (int)fmax(rint(layer->repeats * reader->depth_multiple), 1);
    if (layer->repeats > YD__MAX_REPEATS)
        return YD__CFG_FAIL(reader, "it repeats %d times, and at most %d are supported",
                            layer->repeats, YD__MAX_REPEATS);
    YD__TRY(yd__cfg_sources(reader, layer));
    if (layer->type == head && layer->source_count > YD__MAX_LEVELS)
        return YD__CFG_FAIL(reader, "it has %d inputs, and at most %d are supported",
                            layer->source_count, YD__MAX_LEVELS);
    return yd__cfg_build_layer(reader, layer);
}

/* A layer that nothing reads comes from a mistake in some `from`, and would get no gradient.
 * Returns -1 for none. */
static int yd__cfg_unused_layer(const yd__model *model)
{
    bool used[YD__MAX_LAYERS + 1] = YD__ZERO;
    for (int i = 0; i < model->layer_count; i++)
        for (int j = 0; j < model->layers[i].source_count; j++)
            used[model->layers[i].sources[j] + 1] = true;
    for (int i = 0; i < model->layer_count - 1; i++)
        if (!used[i + 1]) return i;
    return -1;
}

static const yd__value *yd__cfg_row(const yd__value *backbone, const yd__value *head, int index)
{
    return index < backbone->count ? backbone->items[index] : head->items[index - backbone->count];
}

static yd_status yd__cfg_layers(yd__cfg_reader *reader, const yd__value *backbone,
                                const yd__value *head)
{
    yd__model *model = reader->model;
    reader->line = backbone->line;
    if (!yd__value_is_sequence(backbone) || !yd__value_is_sequence(head) || backbone->count < 1 ||
        head->count < 1 || head->count > YD__MAX_LAYERS - backbone->count)
        return YD__CFG_FAIL(reader, "`backbone` and `head` must be lists of layers, %d at most",
                            YD__MAX_LAYERS);
    model->layer_count = backbone->count + head->count;
    yd__layer *image = YD__ARENA_NEW(&model->arena, yd__layer, model->layer_count + 1);
    model->root = YD__ARENA_NEW(&model->arena, yd__module, 1);
    if (!image || !model->root) return YD__FAIL_MEMORY(reader->err);
    image->out_channels = YD__IMAGE_CHANNELS;
    image->stride = 1;
    model->layers = image + 1;
    model->root->model = model;
    model->root->name = model->root->path = "";
    if (!yd__add_sequential(model->root, "model")) return YD__FAIL_MEMORY(reader->err);
    for (reader->index = 0; reader->index < model->layer_count; reader->index++)
        YD__TRY(yd__cfg_layer(reader, yd__cfg_row(backbone, head, reader->index)));

    reader->index = yd__cfg_unused_layer(model);
    if (reader->index < 0) return YD_OK;
    reader->line = yd__cfg_row(backbone, head, reader->index)->line;
    reader->module = model->layers[reader->index].type->name;
    return YD__CFG_FAIL(reader, "no later layer uses its output");
}

static yd_status yd__cfg_document(yd__cfg_reader *reader)
{
    yd__model *model = reader->model;
    for (int i = 0; i < YD__COUNT(yd__cfg_heads); i++) {
        model->head = yd__cfg_heads[i]();
        if (yd__cfg_key(reader, model->head->key)) break;
    }
    const char *const required[] = {"backbone",       "head",           model->head->key,
                                    "depth_multiple", "width_multiple", "nc"};
    for (int i = 0; i < YD__COUNT(required); i++)
        if (!yd__cfg_key(reader, required[i]))
            return YD__CFG_FAIL(reader, "it has no `%s`, which a YOLOv5 model needs", required[i]);

    const yd__value *channels = yd__cfg_key(reader, "ch");
    if (channels && !(channels->kind == YD__VALUE_INT && channels->integer == YD__IMAGE_CHANNELS))
        return YD__CFG_FAIL(reader, "`ch` must be 3: images are read as RGB");
    YD__TRY(yd__cfg_int(reader, yd__cfg_key(reader, "nc"), "`nc`", 1, YD__MAX_CLASSES,
                        &model->class_count));
    YD__TRY(yd__cfg_ratio(reader, yd__cfg_key(reader, "depth_multiple"), "`depth_multiple`",
                          &reader->depth_multiple));
    YD__TRY(yd__cfg_ratio(reader, yd__cfg_key(reader, "width_multiple"), "`width_multiple`",
                          &reader->width_multiple));
    YD__TRY(yd__cfg_int(reader, yd__cfg_key(reader, "channel_multiple"), "`channel_multiple`", 1,
                        1024, &reader->channel_multiple));
    const yd__value *activation = yd__cfg_key(reader, "activation");
    if (activation) YD__TRY(yd__cfg_activation(reader, activation, &reader->activation));
    YD__TRY(model->head->read_keys(reader));
    return yd__cfg_layers(reader, yd__value_get(model->yaml, "backbone"),
                          yd__value_get(model->yaml, "head"));
}

yd_status yd__cfg_read(yd__model *model, const char *source, yd_error *err)
{
    yd__cfg_reader reader = YD__ZERO;
    reader.model = model;
    reader.err = err;
    reader.channel_multiple = 8;
    reader.activation.kind = YD__ACT_SILU;
    const yd_status status = yd__cfg_document(&reader);
    if (status != YD_ERR_INPUT) return status;

    if (reader.module) yd__error_prefix(err, "layer %d (%.100s)", reader.index, reader.module);
    if (reader.line > 0)
        yd__error_prefix(err, "%s:%d", source, reader.line);
    else
        yd__error_prefix(err, "%s", source);
    return status;
}
