/* The modules that are one convolution, with its BN and activation. */
#include "infer/modules/modules.h"

/* A size may be given for both axes, as [3, 3]. An unequal pair is returned as it is, and refused.
 */
static const yd__value *yd__conv_square(const yd__value *value)
{
    const bool is_square =
        yd__value_is_sequence(value) && value->count == 2 && yd__value_is_number(value->items[0]) &&
        yd__value_is_number(value->items[1]) && value->items[0]->real == value->items[1]->real;
    return is_square ? value->items[0] : value;
}

/* Reads the arguments (c2, k, s), and a padding and a dilation that may be NULL. Updates the
 * layer's channels and stride. The convolution has one group. */
static yd_status yd__conv_read_shape(yd__cfg_reader *reader, const yd__value *padding,
                                     const yd__value *dilation, yd__conv *conv)
{
    const yd__value *kernel = yd__conv_square(yd__cfg_arg(reader, 1));
    const yd__value *stride = yd__conv_square(yd__cfg_arg(reader, 2));
    YD__TRY(yd__cfg_width(reader));
    *conv = yd__conv_1x1(reader->layer->in_channels, reader->layer->out_channels);
    YD__TRY(yd__cfg_int(reader, kernel, "its kernel size", 1, YD__MAX_KERNEL, &conv->kernel));
    YD__TRY(yd__cfg_int(reader, stride, "its stride", 1, 8, &conv->stride));
    YD__TRY(yd__cfg_int(reader, dilation, "its dilation", 1, 16, &conv->dilation));
    if (conv->stride & (conv->stride - 1))
        return YD__CFG_FAIL(reader, "its stride must be 1, 2, 4 or 8");
    reader->layer->stride *= conv->stride;
    conv->padding = (conv->dilation * (conv->kernel - 1) + 1) / 2;
    if (!yd__cfg_is_none(padding))
        YD__TRY(
            yd__cfg_int(reader, yd__conv_square(padding), "its padding", 0, 128, &conv->padding));

    const int side = 1024, made = yd__conv_output_side(conv, side);
    if (made == side / conv->stride) return YD_OK;
    return YD__CFG_FAIL(reader,
                        "kernel %d, stride %d and padding %d turn a side of %d into %d, not %d; "
                        "change the padding or the kernel",
                        conv->kernel, conv->stride, conv->padding, side, made, side / conv->stride);
}

/* `act` is absent or True for the model's default, False or None for none, or a constructor. */
static yd_status yd__conv_read_activation(yd__cfg_reader *reader, const yd__value *act,
                                          yd__activation *activation)
{
    const yd__activation none = {YD__ACT_NONE, 0};
    const bool is_bool = yd__value_is(act, YD__VALUE_BOOL);
    *activation = !act || (is_bool && act->integer) ? reader->activation : none;
    return is_bool || yd__cfg_is_none(act) ? YD_OK : yd__cfg_activation(reader, act, activation);
}

/* ---- Conv(c2, k, s, p, g, d, act) */

static void yd__conv_add_children(yd__module *module, yd__conv conv, yd__activation activation)
{
    yd__add_conv2d(module, "conv", conv, false);
    yd__add_batch_norm(module, "bn", conv.out_channels);
    yd__add_activation(module, activation);
}

static yd_status yd__conv_build(yd__cfg_reader *reader, yd__module *module)
{
    yd__conv conv;
    yd__activation activation;
    YD__TRY(yd__conv_read_shape(reader, yd__cfg_arg(reader, 3), yd__cfg_arg(reader, 5), &conv));
    YD__TRY(yd__cfg_groups(reader, yd__cfg_arg(reader, 4), conv.in_channels, conv.out_channels,
                           &conv.groups));
    YD__TRY(yd__conv_read_activation(reader, yd__cfg_arg(reader, 6), &activation));
    yd__conv_add_children(module, conv, activation);
    return YD_OK;
}

static int yd__conv_module_forward(yd__tracer *tracer, const yd__module *module, int x)
{
    return yd__trace_conv_bn_act(tracer, module, "conv", 0, x);
}

static yd_status yd__conv_match(yd__module *module, const yd__value *stored, yd_error *err)
{
    YD__TRY(yd__module_match_class(module, stored, err));
    if (yd__value_get(yd__value_get(stored, "_modules"), "bn")) return YD_OK;
    return YD__FAIL(err, YD_ERR_INPUT, "%s was fused with its BN; use the unfused file",
                    module->path);
}

static const yd__module_type yd__conv_type = {
    "Conv",         "models.common.Conv",    7,    YD__LAYER_CHAINED,
    yd__conv_build, yd__conv_module_forward, NULL, yd__conv_match};

void yd__add_conv(yd__module *parent, const char *name, yd__conv conv, yd__activation activation)
{
    yd__conv_add_children(yd__module_add(parent, name, &yd__conv_type), conv, activation);
}

/* ---- Focus(c2, k, s, p, g, act) */

static yd_status yd__focus_build(yd__cfg_reader *reader, yd__module *module)
{
    yd__conv conv;
    yd__activation activation;
    YD__TRY(yd__conv_read_shape(reader, yd__cfg_arg(reader, 3), NULL, &conv));
    YD__TRY(yd__cfg_channels(reader, 4 * conv.in_channels, &conv.in_channels));
    YD__TRY(yd__cfg_groups(reader, yd__cfg_arg(reader, 4), conv.in_channels, conv.out_channels,
                           &conv.groups));
    YD__TRY(yd__conv_read_activation(reader, yd__cfg_arg(reader, 5), &activation));
    reader->layer->stride *= 2;
    yd__add_conv(module, "conv", conv, activation);
    return YD_OK;
}

static int yd__focus_module_forward(yd__tracer *tracer, const yd__module *module, int x)
{
    const int y = yd__trace_node(tracer, YD__NODE_FOCUS, &x, 1);
    yd__trace_producer(tracer, y)->channels = 4 * yd__model_channels(tracer->model, x);
    return yd__trace_child(tracer, module, "conv", y);
}

static const yd__module_type yd__focus_type = {
    "Focus",         "models.common.Focus",    6,    YD__LAYER_CHAINED,
    yd__focus_build, yd__focus_module_forward, NULL, NULL};

const yd__module_type *const *yd__conv_modules(void)
{
    static const yd__module_type *const types[] = {&yd__conv_type, &yd__focus_type, NULL};
    return types;
}
