/* Packs a convolution's weights, into the layout that conv_igemm.cuh describes. */
#include "cuda/infer/conv_algos.cuh"

/* Every depth is a multiple of this. */
enum { YD__PACKING_LANES = YD__CUDA_IMAGE_PITCH };

struct yd__packing_job {
    const float *weights;
    void *forward, *backward;
    int in_channels, out_channels; /* the first of one group */
    int depth, backward_depth;
    yd__conv_radices forward_order, backward_order;
    uint8_t backward_places[YD__MAX_KERNEL * YD__MAX_KERNEL]; /* by tap */
};

/* Rounds and reorders weights. Items follow the order of the source, whose reads then coalesce.
 * Launch:  a grid-stride loop in x; y is 1, or 2 for the data gradient's weights too. */
template <typename T> static __global__ void yd__packing_kernel(yd__packing_job job)
{
    constexpr int N = YD__PACKING_LANES;
    const bool backward = blockIdx.y == 1;
    const int taps = job.forward_order.low.value, filter = job.in_channels * taps;
    const int depth = backward ? job.backward_depth : job.depth;
    const int items = (backward ? job.in_channels : job.out_channels) * taps * (depth / N);
    for (int item = yd__conv_first_item(); item < items; item += yd__conv_item_stride()) {
        const yd__conv_digits at =
            yd__conv_digits_of(item, backward ? job.backward_order : job.forward_order);
        const int row = backward ? at.middle : at.high,
                  first = (backward ? at.high : at.middle) * N;
        float values[N];
#pragma unroll
        for (int i = 0; i < N; i++) {
            const int in = backward ? row : first + i, out = backward ? first + i : row;
            const bool real = in < job.in_channels && out < job.out_channels;
            values[i] = real ? job.weights[(size_t)out * filter + in * taps + at.low] : 0;
        }
        const int place = backward ? job.backward_places[at.low] : at.low;
        T *packed = (T *)(backward ? job.backward : job.forward);
        yd__store_floats(packed + ((size_t)row * taps + place) * depth + first, values);
    }
}

size_t yd__cuda_packed_bytes(yd__device *device, const yd__conv *conv)
{
    return yd__conv_layout_of(yd__cuda_of(device), *conv).bytes;
}

static void yd__packing_place_taps(const yd__conv *conv, uint8_t *places)
{
    uint8_t place = 0;
    for (int phase = 0; phase < conv->stride * conv->stride; phase++) {
        const yd__igemm_axis y = yd__igemm_backward_axis(conv, phase / conv->stride);
        const yd__igemm_axis x = yd__igemm_backward_axis(conv, phase % conv->stride);
        for (int tap = 0; tap < y.taps * x.taps; tap++)
            places[yd__igemm_filter_place(&y, &x, conv->kernel, tap)] = place++;
    }
}

void yd__cuda_pack(yd__device *device, const yd__conv *conv, const float *weights, bool backward,
                   void *packed)
{
    yd__cuda *cuda = yd__cuda_of(device);
    const yd__conv_layout layout = yd__conv_layout_of(cuda, *conv);
    yd__packing_job job = {};
    job.weights = weights;
    job.forward = packed;
    job.backward = (char *)packed + layout.backward_offset;
    job.in_channels = conv->in_channels / conv->groups;
    job.out_channels = conv->out_channels;
    job.depth = layout.depth;
    job.backward_depth = layout.backward_depth;
    job.forward_order = yd__conv_radices_of(layout.taps, layout.depth / YD__PACKING_LANES);
    job.backward_order = yd__conv_radices_of(layout.taps, job.in_channels);
    yd__packing_place_taps(conv, job.backward_places);
    dim3 grid = yd__conv_grid(cuda, (size_t)job.out_channels * layout.taps * layout.depth /
                                        YD__PACKING_LANES);
    grid.y = backward && conv->groups == 1 ? 2 : 1;
    yd__cuda_by_element(cuda, [&](auto element) {
        yd__cuda_launch(cuda, "pack", yd__packing_kernel<decltype(element)>, grid, YD__CONV_THREADS,
                        0, job);
    });
}
