/* The modules that move activations, and have no weights. */
#include "infer/modules/modules.h"

/* ---- Concat(dimension) */

static yd_status yd__concat_build(yd__cfg_reader *reader, yd__module *module)
{
    yd__layer *layer = reader->layer;
    const yd__value *dimension = yd__cfg_arg(reader, 0);
    if (dimension && !(dimension->kind == YD__VALUE_INT && dimension->integer == 1))
        return YD__CFG_FAIL(reader, "only dimension 1, the channels, can be joined");
    double channels = 0;
    for (int i = 0; i < layer->source_count; i++) {
        const yd__layer *input = &module->model->layers[layer->sources[i]];
        if (input->stride != layer->stride)
            return YD__CFG_FAIL(reader, "it joins layer %d at stride %d with layer %d at stride %d",
                                layer->sources[0], layer->stride, layer->sources[i], input->stride);
        channels += input->out_channels;
    }
    return yd__cfg_channels(reader, channels, &layer->out_channels);
}

static int yd__concat_forward(yd__tracer *tracer, const yd__module *module, int x)
{
    (void)module;
    (void)x;
    return yd__trace_node(tracer, YD__NODE_CONCAT, tracer->inputs, tracer->input_count);
}

static void yd__concat_attributes(const yd__attributes *out, const yd__module *module)
{
    (void)module;
    yd__value_set_int(out->arena, out->checked, "d", 1);
}

static const yd__module_type yd__concat_type = {
    "Concat",           "models.common.Concat", 1,   YD__LAYER_MANY_INPUTS, yd__concat_build,
    yd__concat_forward, yd__concat_attributes,  NULL};

/* ---- nn.Upsample(None, factor, nearest) */

static yd_status yd__upsample_build(yd__cfg_reader *reader, yd__module *module)
{
    yd__layer *layer = reader->layer;
    const yd__value *mode = yd__cfg_arg(reader, 2);
    if (reader->args->count < 2 || !yd__cfg_is_none(yd__cfg_arg(reader, 0)) ||
        (mode && !yd__cfg_is_word(mode, "nearest")))
        return YD__CFG_FAIL(reader, "only [None, factor, nearest] is supported");
    YD__TRY(yd__cfg_int(reader, yd__cfg_arg(reader, 1), "its factor", 1, 8, &module->size));
    if (layer->stride % module->size != 0)
        return YD__CFG_FAIL(reader, "its factor %d does not divide its input's stride %d",
                            module->size, layer->stride);
    layer->stride /= module->size;
    return YD_OK;
}

static int yd__upsample_module_forward(yd__tracer *tracer, const yd__module *module, int x)
{
    const int y = yd__trace_node(tracer, YD__NODE_UPSAMPLE, &x, 1);
    yd__trace_producer(tracer, y)->window = module->size;
    return y;
}

static void yd__upsample_attributes(const yd__attributes *out, const yd__module *module)
{
    yd__value_set_text(out->arena, out->others, "name", "Upsample");
    yd__value_set_null(out->arena, out->others, "size");
    yd__value_set_real(out->arena, out->checked, "scale_factor", module->size);
    yd__value_set_text(out->arena, out->checked, "mode", "nearest");
    yd__value_set_null(out->arena, out->others, "align_corners");
    yd__value_set_null(out->arena, out->others, "recompute_scale_factor");
}

static const yd__module_type yd__upsample_type = {"nn.Upsample",
                                                  "torch.nn.modules.upsampling.Upsample",
                                                  3,
                                                  YD__LAYER_CHAINED,
                                                  yd__upsample_build,
                                                  yd__upsample_module_forward,
                                                  yd__upsample_attributes,
                                                  NULL};

const yd__module_type *const *yd__route_modules(void)
{
    static const yd__module_type *const types[] = {&yd__concat_type, &yd__upsample_type, NULL};
    return types;
}
