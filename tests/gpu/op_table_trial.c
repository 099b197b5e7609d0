#include "gpu/op_table_trial.h"

#include <stdio.h>

/* In units of single precision's rounding: what a short formula with a fast exponential loses. */
enum { FORMULA_ROUNDINGS = 32 };

static const char *title_of(const op_case *of)
{
    const char *input = test_format("\"%s\" on %d x %d x %d x %d (NHWC)", of->name, of->shape.n,
                                    of->shape.h, of->shape.w, of->shape.c);
    if (of->run != op_conv) return input;
    return test_format(
        "%s to %d channels, kernel %d, stride %d, padding %d, dilation %d, groups %d", input,
        of->conv.out_channels, of->conv.kernel, of->conv.stride, of->conv.padding,
        of->conv.dilation, of->conv.groups);
}

const op_trial *op_try(const op_case *of, yd__device *device, yd__precision precision)
{
    op_trial *trial = test_alloc(1, sizeof *trial);
    trial->of = of;
    trial->title = test_context = title_of(of);
    trial->device = device;
    trial->precision = precision;
    trial->random =
        yd__random_stream(yd__hash(0, of->name, strlen(of->name)), YD__RANDOM_SYNTHETIC, 0, 0);
    of->run(trial);
    test_free_blocks(device);
    CHECK_GT(trial->result_count, 0);
    test_context = NULL;
    return trial;
}

float *op_elements(op_trial *trial, size_t count, double scale)
{
    float *values = test_alloc(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] =
            op_has(trial, OP_INTEGERS)
                ? (float)(yd__random_below(&trial->random, 3) - 1)
                : test_round(trial->precision, (float)(scale * yd__random_normal(&trial->random)));
    return values;
}

static bool next_is_odd(op_trial *trial)
{
    const int layout = (int)trial->of->layout, index = trial->made++;
    return layout == OP_ODD || layout == OP_FIRST_ODD + index;
}

yd__view op_view(op_trial *trial, const float *values, int n, int h, int w, int c)
{
    yd__view view = {NULL, n, h, w, c, YD__ROUND_UP(c, 8)};
    const int turn = trial->slice_count % 3;
    int first = 0;
    if (next_is_odd(trial)) { /* by its start, by its pitch, or by both */
        first = turn == 1 ? 0 : 3;
        view.pitch += turn == 0 ? 8 : 5;
    } else if (trial->of->layout != OP_WHOLE) {
        first = 8;
        view.pitch += 8 + 8 * turn;
    }
    view = test_slice(trial->device, values, view, first);
    CHECK_LT(trial->slice_count, OP_MAX_VIEWS);
    trial->slices[trial->slice_count].data = view.data;
    trial->slices[trial->slice_count++].first = first;
    return view;
}

float *op_array(op_trial *trial, const float *values, size_t count)
{
    const size_t first = next_is_odd(trial), bytes = (first + count) * sizeof(float);
    float *host = memset(test_alloc(bytes, 1), 0xFF, bytes);
    if (values) memcpy(host + first, values, count * sizeof(float));
    return (float *)test_to_device(trial->device, host, bytes) + first;
}

yd__view op_image(op_trial *trial, const float *values, int n, int h, int w)
{
    const int pitch = trial->device->image_pitch;
    yd__view image = {NULL, n, h, w, pitch, pitch};
    float *padded = test_alloc(test_view_count(&image), sizeof *padded);
    for (size_t pixel = 0; pixel < yd__view_pixels(&image); pixel++)
        memcpy(padded + pixel * pitch, values + pixel * YD__IMAGE_CHANNELS,
               YD__IMAGE_CHANNELS * sizeof *values);
    image = test_slice(trial->device, padded, image, 0);
    image.c = YD__IMAGE_CHANNELS;
    return image;
}

void op_keep(op_trial *trial, const char *name, const double *values, size_t count, op_slack slack)
{
    CHECK_LT(trial->result_count, OP_MAX_RESULTS);
    trial->results[trial->result_count++] = (op_result){name, values, count, slack, {0}};
}

static const double *widened(const float *floats, size_t count)
{
    double *values = test_alloc(count, sizeof *values);
    for (size_t i = 0; i < count; i++) values[i] = floats[i];
    return values;
}

void op_keep_view(op_trial *trial, const char *name, const yd__view *view, op_slack slack)
{
    const size_t count = test_view_count(view);
    op_keep(trial, name, widened(test_view_values(trial->device, view), count), count, slack);
    trial->results[trial->result_count - 1].view = *view;
    for (int i = 0; i < trial->slice_count && count > 0; i++)
        if (trial->slices[i].data == view->data)
            test_check_slice_margins(trial->device, view, trial->slices[i].first);
}

void op_keep_floats(op_trial *trial, const char *name, const float *floats, size_t count,
                    op_slack slack)
{
    const float *host = test_from_device(trial->device, floats, count * sizeof *floats);
    op_keep(trial, name, widened(host, count), count, slack);
}

void op_keep_doubles(op_trial *trial, const char *name, const double *doubles, size_t count,
                     op_slack slack)
{
    op_keep(trial, name, test_from_device(trial->device, doubles, count * sizeof *doubles), count,
            slack);
}

/* Half the gap between 1 and the next value. */
static double unit_rounding(yd__precision precision)
{
    return precision == YD__PRECISION_BF16   ? 0x1p-8
           : precision == YD__PRECISION_FP16 ? 0x1p-11
                                             : 0x1p-24;
}

/* What is allowed to every value of a result, whose largest stands for the size of the values on
 * the way: each addition and each rounding may lose one unit of that. */
static double shared_tolerance(const op_result *wanted, yd__precision precision)
{
    double largest = 0;
    for (size_t i = 0; i < wanted->count; i++)
        if (isfinite(wanted->values[i])) largest = fmax(largest, fabs(wanted->values[i]));
    return largest *
           ((FORMULA_ROUNDINGS + wanted->slack.terms) * unit_rounding(YD__PRECISION_FP32) +
            wanted->slack.roundings * unit_rounding(precision));
}

static const char *element_name(const op_result *result, size_t index)
{
    const yd__view *view = &result->view;
    if (view->c == 0) return test_format("%s[%zu] of %zu", result->name, index, result->count);
    const size_t pixel = index / view->c, row = pixel / view->w;
    return test_format("%s[%zu, %zu, %zu, %zu] of %d x %d x %d x %d", result->name, row / view->h,
                       row % view->h, pixel % view->w, index % view->c, view->n, view->h, view->w,
                       view->c);
}

static bool result_agrees(const op_trial *trial, const op_result *got, const op_result *wanted)
{
    const bool is_view = wanted->view.c > 0;
    const double shared = shared_tolerance(wanted, trial->precision);
    const double underflow = trial->precision == YD__PRECISION_FP16 ? 0x1p-25 : 0;
    for (size_t i = 0; i < wanted->count; i++) {
        const double value = got->values[i], exact = wanted->values[i];
        const double rounded = is_view ? test_round(trial->precision, (float)exact) : exact;
        double tolerance = shared;
        if (is_view) tolerance += fmax(fabs(exact) * unit_rounding(trial->precision), underflow);
        bool agrees =
            wanted->slack.terms == 0 ? value == rounded : fabs(value - exact) <= tolerance;
        if (!isfinite(rounded)) agrees = op_has(trial, OP_OVERFLOWS) && !isfinite(value);
        if (agrees) continue;
        printf("    %s:\n      %s is %.9g, not %.9g within %.3g\n", trial->title,
               element_name(wanted, i), value, exact, wanted->slack.terms == 0 ? 0 : tolerance);
        return false;
    }
    return true;
}

bool op_agrees(const op_trial *trial, const op_trial *plain)
{
    bool agrees = true;
    CHECK_INT(trial->result_count, plain->result_count);
    for (int i = 0; i < plain->result_count; i++) {
        const op_result *got = &trial->results[i], *wanted = &plain->results[i];
        if (got->count != wanted->count)
            printf("    %s: %s has %zu values, not %zu\n", trial->title, wanted->name, got->count,
                   wanted->count);
        agrees &= got->count == wanted->count && result_agrees(trial, got, wanted);
    }
    return agrees;
}

static bool bits_differ(double a, double b)
{
    uint64_t bits[2];
    memcpy(&bits[0], &a, sizeof a);
    memcpy(&bits[1], &b, sizeof b);
    return bits[0] != bits[1];
}

bool op_repeats(const op_trial *trial, const op_trial *again)
{
    for (int i = 0; i < trial->result_count; i++) {
        const op_result *first = &trial->results[i], *second = &again->results[i];
        size_t at = 0;
        CHECK_INT(first->count, second->count);
        while (at < first->count && !bits_differ(first->values[at], second->values[at])) at++;
        if (at == first->count) continue;
        printf("    %s:\n      %s is %.9g in one run and %.9g in the next\n", trial->title,
               element_name(first, at), first->values[at], second->values[at]);
        return false;
    }
    return true;
}
