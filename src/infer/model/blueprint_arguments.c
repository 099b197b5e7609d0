#include "infer/model/blueprint_arguments.h"

#include "base/text.h"

#include <math.h>
#include <string.h>

static bool yd__blueprint_is_word(const yd__value *value, const char *word)
{
    return yd__value_is(value, YD__VALUE_TEXT) && strcmp(value->text, word) == 0;
}

yd_status yd__blueprint_int(yd__blueprint_reader *reader, const yd__value *value, const char *what,
                            int low, int high, int *out)
{
    if (!value) return YD_OK;
    if (!yd__value_is_number(value) || value->real != floor(value->real) || value->real < low ||
        value->real > high)
        return YD__BLUEPRINT_FAIL(reader, "%s must be a whole number from %d to %d", what, low,
                                  high);
    *out = (int)value->real;
    return YD_OK;
}

yd_status yd__blueprint_ratio(yd__blueprint_reader *reader, const yd__value *value,
                              const char *what, double *out)
{
    if (!value) return YD_OK;
    if (!yd__value_is_number(value) || !(value->real > 0 && value->real <= 64))
        return YD__BLUEPRINT_FAIL(reader, "%s must be a number above 0 and at most 64", what);
    *out = value->real;
    return YD_OK;
}

/* Steps over `word`, and the blanks after it, if the text begins with it. */
static bool yd__blueprint_take(const char **text, const char *word)
{
    if (!yd__starts_with(*text, word)) return false;
    *text += strlen(word);
    *text += strspn(*text, " ");
    return true;
}

static bool yd__blueprint_parse_activation(const char *text, yd__activation *activation)
{
    double slope = 0;
    yd__blueprint_take(&text, "torch.");
    if (yd__blueprint_take(&text, "nn.SiLU(")) {
        activation->kind = YD__ACT_SILU;
    } else if (yd__blueprint_take(&text, "nn.Hardswish(")) {
        activation->kind = YD__ACT_HARDSWISH;
    } else if (yd__blueprint_take(&text, "nn.Identity(")) {
        activation->kind = YD__ACT_NONE;
    } else if (yd__blueprint_take(&text, "nn.ReLU(")) {
        activation->kind = YD__ACT_LEAKY_RELU;
    } else if (yd__blueprint_take(&text, "nn.LeakyReLU(")) {
        activation->kind = YD__ACT_LEAKY_RELU;
        slope = 0.01;
        yd__blueprint_take(&text, "negative_slope=");
        size_t length = strcspn(text, ", )");
        if (yd__parse_real(text, length, &slope)) text += length;
        yd__blueprint_take(&text, ",");
        if (slope < 0 || slope > 1) return false;
    } else {
        return false;
    }
    activation->slope = (float)slope;
    yd__blueprint_take(&text, "inplace=");
    if (!yd__blueprint_take(&text, "True")) yd__blueprint_take(&text, "False");
    return strcmp(text, ")") == 0;
}

yd_status yd__blueprint_activation(yd__blueprint_reader *reader, const yd__value *value,
                                   yd__activation *activation)
{
    bool is_text = yd__value_is(value, YD__VALUE_TEXT);
    if (is_text && yd__blueprint_parse_activation(value->text, activation)) return YD_OK;
    return YD__BLUEPRINT_FAIL(reader,
                              "the activation %.100s is not supported; use nn.SiLU(), nn.ReLU(), "
                              "nn.LeakyReLU(slope) or nn.Hardswish()",
                              is_text ? value->text : "given");
}

static const yd__value *yd__blueprint_arg(const yd__blueprint_reader *reader, int position)
{
    return position < reader->args->count ? reader->args->items[position] : NULL;
}

static bool yd__blueprint_is_none(const yd__value *value)
{
    return yd__value_is_absent(value) || yd__blueprint_is_word(value, "None");
}

static yd_status yd__blueprint_channels(yd__blueprint_reader *reader, double count, int *out)
{
    if (count < 1 || count > (double)YD__MAX_CHANNELS)
        return YD__BLUEPRINT_FAIL(reader, "it needs %.0f channels, and 1 to %d are supported",
                                  trunc(count), YD__MAX_CHANNELS);
    *out = (int)count;
    return YD_OK;
}

static yd_status yd__blueprint_width(yd__blueprint_reader *reader, yd__blueprint_layer *layer)
{
    const yd__blueprint *blueprint = reader->blueprint;
    int written = 0, unit = reader->channel_multiple;
    if (reader->args->count == 0) return YD__BLUEPRINT_FAIL(reader, "its channel count is missing");
    YD__TRY(yd__blueprint_int(reader, yd__blueprint_arg(reader, 0), "its channel count", 1,
                              YD__MAX_CHANNELS, &written));
    /* YOLOv5 takes a layer as wide as Detect's output for one, and leaves it unscaled. */
    bool scaled = written != blueprint->anchor_count * (blueprint->class_count + 5);
    double width = scaled ? ceil(written * reader->width_multiple / unit) * unit : written;
    return yd__blueprint_channels(reader, width, &layer->out_channels);
}

static yd_status yd__blueprint_groups(yd__blueprint_reader *reader, int position, int in_channels,
                                      int out_channels, int *groups)
{
    *groups = 1;
    YD__TRY(yd__blueprint_int(reader, yd__blueprint_arg(reader, position), "its group count", 1,
                              YD__MAX_CHANNELS, groups));
    if (in_channels % *groups == 0 && out_channels % *groups == 0) return YD_OK;
    return YD__BLUEPRINT_FAIL(reader, "%d groups do not divide its %d input and %d output channels",
                              *groups, in_channels, out_channels);
}

/* A size may be given for both axes, as [3, 3]. Unequal ones are left to be refused. */
static const yd__value *yd__blueprint_square(const yd__value *value)
{
    const bool is_square =
        yd__value_is_sequence(value) && value->count == 2 && yd__value_is_number(value->items[0]) &&
        yd__value_is_number(value->items[1]) && value->items[0]->real == value->items[1]->real;
    return is_square ? value->items[0] : value;
}

static yd_status yd__blueprint_geometry(yd__blueprint_reader *reader, const yd__value *dilation,
                                        yd__conv *conv)
{
    const yd__value *kernel = yd__blueprint_square(yd__blueprint_arg(reader, 1));
    const yd__value *stride = yd__blueprint_square(yd__blueprint_arg(reader, 2));
    const yd__value *padding = yd__blueprint_square(yd__blueprint_arg(reader, 3));
    conv->kernel = conv->stride = conv->dilation = 1;
    YD__TRY(yd__blueprint_int(reader, kernel, "its kernel size", 1, YD__MAX_KERNEL, &conv->kernel));
    YD__TRY(yd__blueprint_int(reader, stride, "its stride", 1, 8, &conv->stride));
    YD__TRY(yd__blueprint_int(reader, dilation, "its dilation", 1, 16, &conv->dilation));
    if (conv->stride & (conv->stride - 1))
        return YD__BLUEPRINT_FAIL(reader, "its stride must be 1, 2, 4 or 8");
    conv->padding = (conv->dilation * (conv->kernel - 1) + 1) / 2;
    if (!yd__blueprint_is_none(padding))
        YD__TRY(yd__blueprint_int(reader, padding, "its padding", 0, 128, &conv->padding));

    int side = 1024, made = yd__conv_output_side(conv, side);
    if (made == side / conv->stride) return YD_OK;
    return YD__BLUEPRINT_FAIL(reader,
                              "kernel %d, stride %d and padding %d turn a side of %d into %d, not "
                              "%d; change the padding or the kernel",
                              conv->kernel, conv->stride, conv->padding, side, made,
                              side / conv->stride);
}

/* Conv is (c2, k, s, p, g, d, act), and Focus the same without d. */
static yd_status yd__blueprint_conv(yd__blueprint_reader *reader, yd__blueprint_layer *layer)
{
    bool focus = layer->kind == YD__MODULE_FOCUS;
    yd__conv *conv = &layer->conv;
    YD__TRY(yd__blueprint_width(reader, layer));
    YD__TRY(
        yd__blueprint_channels(reader, layer->in_channels * (focus ? 4 : 1), &conv->in_channels));
    conv->out_channels = layer->out_channels;
    YD__TRY(yd__blueprint_geometry(reader, focus ? NULL : yd__blueprint_arg(reader, 5), conv));
    YD__TRY(yd__blueprint_groups(reader, 4, conv->in_channels, conv->out_channels, &conv->groups));
    for (int i = 0; i < layer->copies && layer->stride <= YD__MAX_STRIDE; i++)
        layer->stride *= conv->stride * (focus ? 2 : 1);
    if (layer->stride > YD__MAX_STRIDE)
        return YD__BLUEPRINT_FAIL(reader, "it shrinks the image more than %d times",
                                  YD__MAX_STRIDE);

    const yd__value *act = yd__blueprint_arg(reader, focus ? 5 : 6);
    if (!act || (act->kind == YD__VALUE_BOOL && act->integer)) return YD_OK;
    if (act->kind != YD__VALUE_BOOL && !yd__blueprint_is_none(act))
        return yd__blueprint_activation(reader, act, &layer->activation);
    memset(&layer->activation, 0, sizeof layer->activation);
    return YD_OK;
}

/* Bottleneck, C3 and BottleneckCSP are (c2, shortcut, g, e). */
static yd_status yd__blueprint_block(yd__blueprint_reader *reader, yd__blueprint_layer *layer)
{
    const yd__value *shortcut = yd__blueprint_arg(reader, 1);
    double expansion = 0.5;
    YD__TRY(yd__blueprint_width(reader, layer));
    if (shortcut && shortcut->kind != YD__VALUE_BOOL && shortcut->kind != YD__VALUE_INT)
        return YD__BLUEPRINT_FAIL(reader, "its shortcut must be True or False");
    layer->shortcut = !shortcut || shortcut->integer != 0;
    YD__TRY(yd__blueprint_ratio(reader, yd__blueprint_arg(reader, 3), "its expansion", &expansion));
    YD__TRY(
        yd__blueprint_channels(reader, layer->out_channels * expansion, &layer->hidden_channels));
    int hidden = layer->hidden_channels;
    if (layer->kind == YD__MODULE_BOTTLENECK)
        return yd__blueprint_groups(reader, 2, hidden, layer->out_channels, &layer->groups);
    layer->bottlenecks = layer->copies;
    layer->copies = 1;
    return yd__blueprint_groups(reader, 2, hidden, hidden, &layer->groups);
}

/* SPPF is (c2, k), and SPP (c2, [k, ...]). */
static yd_status yd__blueprint_pyramid(yd__blueprint_reader *reader, yd__blueprint_layer *layer)
{
    const yd__value *sizes = yd__blueprint_arg(reader, 1);
    bool several = layer->kind == YD__MODULE_SPP;
    YD__TRY(yd__blueprint_width(reader, layer));
    YD__TRY(yd__blueprint_channels(reader, layer->in_channels / 2.0, &layer->hidden_channels));
    if (several && sizes &&
        (!yd__value_is_sequence(sizes) || sizes->count < 1 || sizes->count > YD__MAX_POOLS))
        return YD__BLUEPRINT_FAIL(reader, "its pool sizes must be a list of 1 to %d numbers",
                                  YD__MAX_POOLS);
    layer->window_count = !several ? 1 : sizes ? sizes->count : 3;
    for (int i = 0; i < layer->window_count; i++) {
        layer->windows[i] = 5 + 4 * i;
        YD__TRY(yd__blueprint_int(reader, several && sizes ? sizes->items[i] : sizes, "a pool size",
                                  1, YD__MAX_KERNEL, &layer->windows[i]));
        if (layer->windows[i] % 2 == 0)
            return YD__BLUEPRINT_FAIL(reader, "a pool size must be odd");
    }
    return YD_OK;
}

static yd_status yd__blueprint_concat(yd__blueprint_reader *reader, yd__blueprint_layer *layer)
{
    const yd__value *dimension = yd__blueprint_arg(reader, 0);
    if (dimension && !(dimension->kind == YD__VALUE_INT && dimension->integer == 1))
        return YD__BLUEPRINT_FAIL(reader, "only dimension 1, the channels, can be joined");
    double channels = 0;
    for (int i = 0; i < layer->source_count; i++) {
        int source = layer->sources[i];
        const yd__blueprint_layer *input = source < 0 ? NULL : &reader->blueprint->layers[source];
        int stride = input ? input->stride : 1;
        if (stride != layer->stride)
            return YD__BLUEPRINT_FAIL(reader,
                                      "it joins layer %d at stride %d with layer %d at stride %d",
                                      layer->sources[0], layer->stride, source, stride);
        channels += input ? input->out_channels : (int)YD__IMAGE_CHANNELS;
    }
    return yd__blueprint_channels(reader, channels, &layer->out_channels);
}

static yd_status yd__blueprint_upsample(yd__blueprint_reader *reader, yd__blueprint_layer *layer)
{
    const yd__value *mode = yd__blueprint_arg(reader, 2);
    if (reader->args->count < 2 || !yd__blueprint_is_none(yd__blueprint_arg(reader, 0)) ||
        (mode && !yd__blueprint_is_word(mode, "nearest")))
        return YD__BLUEPRINT_FAIL(reader, "only [None, factor, nearest] is supported");
    YD__TRY(yd__blueprint_int(reader, yd__blueprint_arg(reader, 1), "its factor", 1, 8,
                              &layer->factor));
    for (int i = 0; i < layer->copies; i++) {
        if (layer->stride % layer->factor != 0)
            return YD__BLUEPRINT_FAIL(reader, "its factor %d does not divide its input's stride %d",
                                      layer->factor, layer->stride);
        layer->stride /= layer->factor;
    }
    layer->out_channels = layer->in_channels;
    return YD_OK;
}

static yd_status yd__blueprint_detect(yd__blueprint_reader *reader, yd__blueprint_layer *layer)
{
    yd__blueprint *blueprint = reader->blueprint;
    if (!yd__blueprint_is_word(yd__blueprint_arg(reader, 0), "nc") ||
        !yd__blueprint_is_word(yd__blueprint_arg(reader, 1), "anchors"))
        return YD__BLUEPRINT_FAIL(reader, "its arguments must be the words [nc, anchors]");
    if (layer->source_count > YD__MAX_LEVELS)
        return YD__BLUEPRINT_FAIL(reader, "it has %d inputs, and at most %d are supported",
                                  layer->source_count, YD__MAX_LEVELS);
    if (blueprint->level_count > 0 && blueprint->level_count != layer->source_count)
        return YD__BLUEPRINT_FAIL(reader, "it has %d inputs, but `anchors` has %d levels",
                                  layer->source_count, blueprint->level_count);
    blueprint->level_count = layer->source_count;
    layer->out_channels = blueprint->anchor_count * (blueprint->class_count + 5);
    return YD_OK;
}

/* In the order of yd__module_kind. */
static const struct {
    const char *name;
    int most_args;
    yd_status (*read)(yd__blueprint_reader *reader, yd__blueprint_layer *layer);
} yd__blueprint_modules[] = {
    {"Conv", 7, yd__blueprint_conv},
    {"Focus", 6, yd__blueprint_conv},
    {"Bottleneck", 4, yd__blueprint_block},
    {"C3", 4, yd__blueprint_block},
    {"BottleneckCSP", 4, yd__blueprint_block},
    {"SPPF", 2, yd__blueprint_pyramid},
    {"SPP", 2, yd__blueprint_pyramid},
    {"Concat", 1, yd__blueprint_concat},
    {"nn.Upsample", 3, yd__blueprint_upsample},
    {"Detect", 2, yd__blueprint_detect},
};

yd_status yd__blueprint_kind(yd__blueprint_reader *reader, yd__blueprint_layer *layer)
{
    for (int i = 0; i < YD__COUNT(yd__blueprint_modules); i++) {
        if (strcmp(reader->module, yd__blueprint_modules[i].name) != 0) continue;
        layer->kind = (yd__module_kind)i;
        if (reader->args->count <= yd__blueprint_modules[i].most_args) return YD_OK;
        return YD__BLUEPRINT_FAIL(reader, "it has %d arguments, and takes at most %d",
                                  reader->args->count, yd__blueprint_modules[i].most_args);
    }
    return YD__BLUEPRINT_FAIL(reader,
                              "this module is not supported; those that are: Conv, Focus, "
                              "Bottleneck, C3, BottleneckCSP, SPPF, SPP, Concat, nn.Upsample, "
                              "Detect");
}

yd_status yd__blueprint_arguments(yd__blueprint_reader *reader, yd__blueprint_layer *layer)
{
    return yd__blueprint_modules[layer->kind].read(reader, layer);
}
