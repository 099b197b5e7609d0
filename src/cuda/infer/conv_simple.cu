/* Convolutions straight from their definition, a thread per result. They take any shape, and are
 * what the fast paths are checked against: so they share no geometry with those, and read only the
 * forward weights. */
#include "cuda/infer/conv_paths.cuh"

struct yd__simple_job {
    yd__conv conv;
    yd__view x, y;
    const void *weights;
    int depth;
    int group_in, group_out; /* channels */
};

static yd__simple_job yd__simple_job_of(const yd__cuda *cuda, const yd__conv_op *op)
{
    const yd__conv &conv = op->conv;
    return {conv,
            op->x,
            op->y,
            op->packed,
            yd__conv_layout_of(cuda, conv).depth,
            conv.in_channels / conv.groups,
            conv.out_channels / conv.groups};
}

struct yd__simple_place {
    int image, y, x;
};

YD__ON_DEVICE yd__simple_place yd__simple_place_of(const yd__view &view, int pixel)
{
    return {pixel / view.w / view.h, pixel / view.w % view.h, pixel % view.w};
}

/* NULL outside the view. */
template <typename T>
YD__ON_DEVICE const T *yd__simple_at(const yd__view &view, yd__simple_place place, int channel)
{
    if (!yd__conv_is_inside(view, place.y, place.x)) return nullptr;
    return yd__view_at<T>(view, (place.image * view.h + place.y) * view.w + place.x, channel);
}

/* The input that a tap of an output reads. */
YD__ON_DEVICE yd__simple_place yd__simple_input(const yd__conv &conv, yd__simple_place output,
                                                int down, int across)
{
    return {output.image, output.y * conv.stride - conv.padding + down * conv.dilation,
            output.x * conv.stride - conv.padding + across * conv.dilation};
}

YD__ON_DEVICE size_t yd__simple_weight_index(const yd__simple_job &job, int out, int down,
                                             int across)
{
    return (((size_t)out * job.conv.kernel + down) * job.conv.kernel + across) * job.depth;
}

template <typename T>
YD__ON_DEVICE float yd__simple_output(const yd__simple_job &job, int pixel, int out)
{
    const yd__simple_place output = yd__simple_place_of(job.y, pixel);
    float sum = 0;
    for (int down = 0; down < job.conv.kernel; down++) {
        for (int across = 0; across < job.conv.kernel; across++) {
            const T *x = yd__simple_at<T>(job.x, yd__simple_input(job.conv, output, down, across),
                                          out / job.group_out * job.group_in);
            const T *weights =
                (const T *)job.weights + yd__simple_weight_index(job, out, down, across);
            for (int in = 0; x && in < job.group_in; in++)
                sum += yd__to_float(x[in]) * yd__to_float(weights[in]);
        }
    }
    return sum;
}

template <typename T>
YD__ON_DEVICE float yd__simple_input_gradient(const yd__simple_job &job, int pixel, int in)
{
    const yd__conv &conv = job.conv;
    const yd__simple_place input = yd__simple_place_of(job.x, pixel);
    const int first_out = in / job.group_in * job.group_out;
    const size_t filter = yd__simple_weight_index(job, 1, 0, 0);
    float sum = 0;
    for (int down = 0; down < conv.kernel; down++) {
        for (int across = 0; across < conv.kernel; across++) {
            const int y = input.y + conv.padding - down * conv.dilation;
            const int x = input.x + conv.padding - across * conv.dilation;
            if (y % conv.stride != 0 || x % conv.stride != 0) continue;
            const T *gradient =
                yd__simple_at<T>(job.y, {input.image, y / conv.stride, x / conv.stride}, first_out);
            const T *weights = (const T *)job.weights +
                               yd__simple_weight_index(job, first_out, down, across) +
                               in % job.group_in;
            for (int out = 0; gradient && out < job.group_out; out++)
                sum += yd__to_float(gradient[out]) * yd__to_float(weights[out * filter]);
        }
    }
    return sum;
}

/* The forward pass or the data gradient, as a grid-stride loop over the target's elements. */
template <typename T>
static __global__ void yd__simple_kernel(yd__simple_job job, yd__conv_epilogue epilogue,
                                         bool forward)
{
    const yd__view target = forward ? job.y : job.x;
    const size_t count = (size_t)target.n * target.h * target.w * target.c;
    for (size_t item = yd__conv_first_item(); item < count; item += yd__conv_item_stride()) {
        const int pixel = (int)(item / target.c), channel = (int)(item % target.c);
        float value[1] = {forward ? yd__simple_output<T>(job, pixel, channel)
                                  : yd__simple_input_gradient<T>(job, pixel, channel)};
        if (epilogue.scale) value[0] *= epilogue.scale[channel];
        if (epilogue.shift) value[0] += epilogue.shift[channel];
        yd__activate(epilogue.activation, value);
        if (epilogue.residual.data)
            value[0] += yd__to_float(*yd__view_at<T>(epilogue.residual, pixel, channel));
        yd__store_floats(yd__view_at<T>(target, pixel, channel), value);
    }
}

static void yd__simple_run(yd__cuda *cuda, const yd__conv_op *op, const yd__conv_epilogue &epilogue,
                           bool forward)
{
    const yd__view &target = forward ? op->y : op->x;
    yd__cuda_by_element(cuda, [&](auto element) {
        yd__cuda_launch(cuda, forward ? "the simple conv_forward" : "the simple conv_backward_data",
                        yd__simple_kernel<decltype(element)>,
                        yd__conv_grid(cuda, (size_t)yd__conv_pixels(target) * target.c),
                        YD__CONV_THREADS, 0, yd__simple_job_of(cuda, op), epilogue, forward);
    });
}

void yd__simple_forward(yd__cuda *cuda, const yd__conv_op *op)
{
    yd__simple_run(cuda, op, yd__conv_forward_epilogue(op), true);
}

void yd__simple_backward_data(yd__cuda *cuda, const yd__conv_op *op)
{
    yd__simple_run(cuda, op, yd__conv_backward_epilogue(op), false);
}

/* Launch:  a grid-stride loop in x over the weights; y is the split, which takes every gridDim.y-th
 *          line of the output. */
template <typename T>
static __global__ void yd__simple_weights_kernel(yd__simple_job job, float *partials, size_t pitch)
{
    const int side = job.conv.kernel, count = job.y.c * job.group_in * side * side;
    for (int item = yd__conv_first_item(); item < count; item += yd__conv_item_stride()) {
        const int out = item % job.y.c, in = item / job.y.c % job.group_in,
                  tap = item / job.y.c / job.group_in;
        const int down = tap / side, across = tap % side,
                  channel = out / job.group_out * job.group_in + in;
        float total = 0;
        for (int line = (int)blockIdx.y; line < job.y.n * job.y.h; line += (int)gridDim.y) {
            yd__simple_place output = {line / job.y.h, line % job.y.h, 0};
            float sum = 0;
            for (; output.x < job.y.w; output.x++)
                if (const T *x = yd__simple_at<T>(
                        job.x, yd__simple_input(job.conv, output, down, across), channel))
                    sum += yd__to_float(*x) *
                           yd__to_float(*yd__view_at<T>(job.y, line * job.y.w + output.x, out));
            total += sum;
        }
        partials[blockIdx.y * pitch + yd__simple_weight_index(job, out, down, across) + in] = total;
    }
}

/* Enough to fill the card where there are few weights. */
static int yd__simple_splits(const yd__cuda *cuda, const yd__conv_op *op)
{
    const size_t room =
        16384 * (size_t)cuda->card.multiprocessors / yd__conv_partials_pitch(cuda, op->conv);
    const int splits = YD__MIN((int)YD__MIN(room, 4096), op->y.n * op->y.h / 16);
    return YD__MAX(splits, 1);
}

size_t yd__simple_weights_workspace(const yd__cuda *cuda, const yd__conv_op *op)
{
    return yd__simple_splits(cuda, op) * yd__conv_partials_pitch(cuda, op->conv) * sizeof(float);
}

int yd__simple_backward_weights(yd__cuda *cuda, const yd__conv_op *op)
{
    const yd__simple_job job = yd__simple_job_of(cuda, op);
    dim3 grid =
        yd__conv_grid(cuda, (size_t)op->y.c * job.group_in * job.conv.kernel * job.conv.kernel);
    grid.y = (unsigned)yd__simple_splits(cuda, op);
    yd__cuda_by_element(cuda, [&](auto element) {
        yd__cuda_launch(cuda, "the simple conv_backward_weights",
                        yd__simple_weights_kernel<decltype(element)>, grid, YD__CONV_THREADS, 0,
                        job, (float *)op->workspace, yd__conv_partials_pitch(cuda, op->conv));
    });
    return (int)grid.y;
}
