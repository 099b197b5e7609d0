/* Weights lie in the order of their layers, so the backward pass completes them from the end. The
 * biases and gains are few, and go last. */
#include "train/buckets.h"

/* Enough to hide most of the traffic, and few enough that each piece fills the links. */
enum { YD__BUCKETS_MOST = 8 };

yd__buckets yd__buckets_begin(const yd__model *model, const bool *frozen, yd__device *device,
                              float *gradients)
{
    const size_t end = model->sections[YD__SECTION_WEIGHTS + 1];
    yd__buckets buckets = {model, frozen, device, gradients, model->tensor_count, end, end};
    return buckets;
}

static void yd__buckets_sum(const yd__buckets *buckets, size_t start, size_t end)
{
    if (start < end)
        buckets->device->train->all_reduce_async(buckets->device, buckets->gradients + start,
                                                 end - start, YD__REDUCE_FLOAT);
}

static void yd__buckets_send(yd__buckets *buckets)
{
    yd__buckets_sum(buckets, buckets->start, buckets->end);
    buckets->end = buckets->start;
}

/* Frozen weights have no gradient, and are passed over. */
static void yd__buckets_take(yd__buckets *buckets, int layer)
{
    for (; buckets->tensors_left > 0; buckets->tensors_left--) {
        const yd__entry *tensor = &buckets->model->tensors[buckets->tensors_left - 1];
        if (tensor->layer <= layer) return;
        if (tensor->section != YD__SECTION_WEIGHTS) continue;
        if (buckets->frozen && buckets->frozen[tensor->layer]) {
            yd__buckets_send(buckets);
            buckets->end = tensor->offset;
        }
        buckets->start = tensor->offset;
    }
}

void yd__buckets_reach(yd__buckets *buckets, int layer)
{
    const size_t least = yd__model_learnt_count(buckets->model) / YD__BUCKETS_MOST;
    yd__buckets_take(buckets, layer);
    if (buckets->end - buckets->start >= least) yd__buckets_send(buckets);
}

void yd__buckets_finish(yd__buckets *buckets)
{
    const size_t *sections = buckets->model->sections;
    yd__buckets_take(buckets, -1);
    /* The biases adjoin the first layer's weights, and travel with them unless those are frozen. */
    yd__buckets_sum(buckets, sections[YD__SECTION_BIASES],
                    buckets->end == buckets->start ? sections[YD__SECTION_WEIGHTS] : buckets->end);
    yd__buckets_sum(buckets, sections[YD__SECTION_GAINS], sections[YD__SECTION_GAINS + 1]);
    buckets->device->train->all_reduce_wait(buckets->device);
}
