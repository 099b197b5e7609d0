/* Target assignment, the loss and its gradient.
 *
 * A block has a band of cells of one level of one image, with a thread for each slot. It clears the
 * band's gradient, and goes through the image's labels to find each slot's first and last
 * candidate. Then a whole warp works on each slot that has any, a lane for each logit, and takes
 * its candidates in order. So a gradient element is summed in a register and rounded once, and
 * nothing is sized by the number of labels. */
#include "cuda/infer/ops.cuh"
#include "cuda/runtime/element.cuh"
#include "train/loss/loss.h"

enum { YD__BAND_THREADS = 256, YD__BAND_WARPS = YD__BAND_THREADS / YD__WARP };

/* Where each level's bands begin among an image's; those past the last level hold their number. */
struct yd__bands {
    int starts[YD__MAX_LEVELS + 1];
};

/* A candidate's turn is pass * (the image's labels) + label. */
struct yd__band_shared {
    int first_turns[YD__BAND_THREADS], last_turns[YD__BAND_THREADS]; /* per slot */
    float factors[YD__LOSS_TERMS]; /* from a sum's slope to a gradient */
    float warp_sums[YD__BAND_WARPS];
};

struct yd__band {
    int level, first_cell, cells;
    yd__view logits, gradient; /* of this image alone; the second is absent in validation */
    const yd__label *labels;
    int label_count;
    yd__band_shared *shared;
};

/* A thread's share of the band's sums. */
struct yd__band_sums {
    float candidates, box, object, classes;
};

YD__PORTABLE int yd__band_cells(const yd__heads *heads)
{
    return YD__BAND_THREADS / heads->anchor_count;
}

template <typename T> YD__ON_DEVICE yd__view yd__band_image(yd__view view, int image)
{
    view.data = yd__view_at<T>(view, (size_t)image * view.h * view.w, 0);
    return view;
}

template <typename T>
YD__ON_DEVICE yd__band yd__band_of_block(const yd__loss_op &op, const yd__bands &bands)
{
    const int per_image = bands.starts[YD__MAX_LEVELS];
    const int image = (int)blockIdx.x / per_image, index = (int)blockIdx.x % per_image;
    yd__band band = {};
    int start = 0;
#pragma unroll
    for (int level = 1; level < YD__MAX_LEVELS; level++) {
        if (index < bands.starts[level]) break;
        band.level = level;
        start = bands.starts[level];
    }
    band.logits = yd__band_image<T>(op.heads.levels[band.level], image);
    if (op.candidates) band.gradient = yd__band_image<T>(op.gradients[band.level], image);
    band.first_cell = (index - start) * yd__band_cells(&op.heads);
    band.cells = min(yd__band_cells(&op.heads), band.logits.h * band.logits.w - band.first_cell);
    band.labels = op.labels + op.label_starts[image];
    band.label_count = op.label_starts[image + 1] - op.label_starts[image];
    band.shared = (yd__band_shared *)yd__shared_memory();
    return band;
}

/* The cell that a turn gives to its label, or -1. */
YD__ON_DEVICE int yd__band_cell_of(const yd__band &band, int turn, yd__box *box)
{
    int y, x;
    *box = yd__assign_box(&band.labels[turn % band.label_count], &band.logits);
    return yd__assign_cell(*box, &band.logits, turn / band.label_count, &y, &x)
               ? y * band.logits.w + x
               : -1;
}

YD__ON_DEVICE bool yd__band_fits(const yd__loss_op &op, const yd__band &band, yd__box box,
                                 int anchor)
{
    return yd__assign_fits(box, yd__slot_anchor(&op.heads, band.level, anchor),
                           op.settings.anchor_threshold);
}

/* Leaves a last turn of -1 in the slots that have no candidate. */
YD__ON_DEVICE void yd__band_assign(const yd__loss_op &op, const yd__band &band)
{
    const int turns = YD__ASSIGN_PASSES * band.label_count;
    band.shared->first_turns[threadIdx.x] = turns;
    band.shared->last_turns[threadIdx.x] = -1;
    __syncthreads();
    for (int turn = (int)threadIdx.x; turn < turns; turn += YD__BAND_THREADS) {
        yd__box box;
        const int cell = yd__band_cell_of(band, turn, &box) - band.first_cell;
        if (cell < 0 || cell >= band.cells) continue;
        for (int anchor = 0; anchor < op.heads.anchor_count; anchor++) {
            if (!yd__band_fits(op, band, box, anchor)) continue;
            atomicMin(&band.shared->first_turns[cell * op.heads.anchor_count + anchor], turn);
            atomicMax(&band.shared->last_turns[cell * op.heads.anchor_count + anchor], turn);
        }
    }
    __syncthreads();
}

/* A whole warp calls `visit(index)` for each lane that has `chosen`, in their order. */
template <typename Visit> YD__ON_DEVICE void yd__band_each_lane(bool chosen, Visit visit)
{
    for (unsigned lanes = __ballot_sync(YD__WHOLE_WARP, chosen); lanes; lanes &= lanes - 1)
        visit(__ffs((int)lanes) - 1);
}

/* A whole warp calls `visit(label)` for each candidate of a slot, in turn. */
template <typename Visit>
YD__ON_DEVICE void yd__band_each_candidate(const yd__loss_op &op, const yd__band &band, int slot,
                                           Visit visit)
{
    const int cell = band.first_cell + slot / op.heads.anchor_count,
              last = band.shared->last_turns[slot];
    for (int first = band.shared->first_turns[slot]; first <= last; first += YD__WARP) {
        const int turn = first + (int)threadIdx.x % YD__WARP;
        yd__box box;
        const bool lands = turn <= last && yd__band_cell_of(band, turn, &box) == cell &&
                           yd__band_fits(op, band, box, slot % op.heads.anchor_count);
        yd__band_each_lane(
            lands, [&](int lane) { visit(band.labels[(first + lane) % band.label_count]); });
    }
}

template <typename T>
YD__ON_DEVICE T *yd__band_slot(const yd__loss_op &op, const yd__band &band, const yd__view &view,
                               int slot)
{
    return yd__view_at<T>(view, band.first_cell + slot / op.heads.anchor_count,
                          slot % op.heads.anchor_count * yd__slot_size(&op.heads));
}

/* A whole warp does the box of a slot that has candidates. Returns the CIoU of the last. */
template <typename T>
YD__ON_DEVICE float yd__band_add_box(const yd__loss_op &op, const yd__band &band, int slot,
                                     yd__band_sums &sums)
{
    const int cell = band.first_cell + slot / op.heads.anchor_count;
    const bool leads = threadIdx.x % YD__WARP == 0;
    const float *anchor = yd__slot_anchor(&op.heads, band.level, slot % op.heads.anchor_count);
    float logits[4], totals[4] = {}, ciou = 0;
#pragma unroll
    for (int i = 0; i < 4; i++)
        logits[i] = yd__to_float(yd__band_slot<T>(op, band, band.logits, slot)[i]);
    yd__band_each_candidate(op, band, slot, [&](const yd__label &label) {
        float slopes[4];
        ciou = yd__loss_box(logits, anchor, yd__assign_box(&label, &band.logits),
                            cell / band.logits.w, cell % band.logits.w, slopes);
#pragma unroll
        for (int i = 0; i < 4; i++) totals[i] += slopes[i];
        if (!leads) return;
        sums.candidates += 1;
        sums.box += 1 - ciou;
    });
    if (leads && band.gradient.data) {
#pragma unroll
        for (int i = 0; i < 4; i++)
            yd__band_slot<T>(op, band, band.gradient, slot)[i] =
                yd__from_float<T>(band.shared->factors[YD__LOSS_BOX] * totals[i]);
    }
    return ciou;
}

/* The same for its classes. */
template <typename T>
YD__ON_DEVICE void yd__band_add_classes(const yd__loss_op &op, const yd__band &band, int slot,
                                        yd__band_sums &sums)
{
    const T *logits = yd__band_slot<T>(op, band, band.logits, slot) + YD__SLOT_CLASSES;
    for (int first = 0; first < op.heads.class_count; first += YD__WARP) {
        const int class_id = first + (int)threadIdx.x % YD__WARP;
        const bool exists = class_id < op.heads.class_count;
        const float logit = exists ? yd__to_float(logits[class_id]) : 0;
        float total = 0;
        yd__band_each_candidate(op, band, slot, [&](const yd__label &label) {
            if (!exists) return;
            float slope;
            sums.classes += yd__loss_class(&op.settings, logit, class_id == label.class_id, &slope);
            total += slope;
        });
        if (exists && band.gradient.data)
            yd__band_slot<T>(op, band, band.gradient, slot)[YD__SLOT_CLASSES + class_id] =
                yd__from_float<T>(band.shared->factors[YD__LOSS_CLASS] * total);
    }
}

/* Leaves the band's sums in the workspace. The barriers of yd__band_assign come between the
 * clearing and the other writes to the gradient. */
template <typename T>
static __global__ void __launch_bounds__(YD__BAND_THREADS, 2)
    yd__band_kernel(yd__loss_op op, yd__bands bands)
{
    const yd__band band = yd__band_of_block<T>(op, bands);
    const int slot = (int)threadIdx.x, lane = slot % YD__WARP;
    const bool exists = slot < band.cells * op.heads.anchor_count;
    const float logit =
        exists ? yd__to_float(yd__band_slot<T>(op, band, band.logits, slot)[YD__SLOT_OBJECT]) : 0;
    if (band.gradient.data) {
        yd__clear_pixels<T>(band.gradient, band.first_cell, band.cells);
        if (slot == 0) yd__loss_gradient_factors(&op, band.level, band.shared->factors);
    }
    yd__band_assign(op, band);

    yd__band_sums sums = {};
    float overlap = 0, slope;
    yd__band_each_lane(band.shared->last_turns[slot] >= 0, [&](int owner) {
        const float ciou = yd__band_add_box<T>(op, band, slot - lane + owner, sums);
        if (lane == owner) overlap = ciou;
        if (op.heads.class_count > 1) yd__band_add_classes<T>(op, band, slot - lane + owner, sums);
    });
    if (exists) {
        sums.object = yd__loss_object(&op.settings, logit, overlap, &slope);
        if (band.gradient.data)
            yd__band_slot<T>(op, band, band.gradient, slot)[YD__SLOT_OBJECT] =
                yd__from_float<T>(band.shared->factors[YD__LOSS_OBJECT] * slope);
    }

    float *shared = band.shared->warp_sums;
    sums = {yd__block_sum(sums.candidates, shared), yd__block_sum(sums.box, shared),
            yd__block_sum(sums.object, shared), yd__block_sum(sums.classes, shared)};
    if (slot == 0) ((yd__band_sums *)op.workspace)[blockIdx.x] = sums;
}

/* One block adds the bands' sums per image and level, and in training weighs those into the terms.
 */
static __global__ void __launch_bounds__(YD__BAND_THREADS)
    yd__band_total_kernel(yd__loss_op op, yd__bands bands)
{
    const int images = op.heads.levels[0].n, levels = op.heads.level_count;
    for (int i = (int)threadIdx.x; i < images * levels; i += YD__BAND_THREADS) {
        const yd__band_sums *parts = (const yd__band_sums *)op.workspace +
                                     (size_t)(i / levels) * bands.starts[YD__MAX_LEVELS];
        yd__loss_sums total = {};
        for (int k = bands.starts[i % levels]; k < bands.starts[i % levels + 1]; k++) {
            const yd__loss_sums part = {parts[k].candidates, parts[k].box, parts[k].object,
                                        parts[k].classes};
            yd__loss_add_sums(&total, &part);
        }
        op.image_sums[i] = total;
    }
    __syncthreads();
    if (threadIdx.x == 0 && op.candidates)
        yd__loss_terms(&op.settings, &op.heads, op.image_sums, images, op.global_images,
                       op.candidates, op.terms);
}

/* A block per level. */
static __global__ void __launch_bounds__(YD__BAND_THREADS) yd__band_count_kernel(yd__loss_op op)
{
    const int images = op.heads.levels[0].n;
    const int first = images > 0 ? op.label_starts[0] : 0,
              end = images > 0 ? op.label_starts[images] : 0;
    int count = 0;
    for (int i = first + (int)threadIdx.x; i < end; i += YD__BAND_THREADS)
        count += yd__assign_count(&op.labels[i], &op.heads, (int)blockIdx.x,
                                  op.settings.anchor_threshold);
    const double total = yd__block_sum((double)count, (double *)yd__shared_memory());
    if (threadIdx.x == 0) op.candidates[blockIdx.x] = total;
}

static yd__bands yd__bands_of(const yd__heads *heads)
{
    yd__bands bands = {};
    for (int level = 0; level < YD__MAX_LEVELS; level++) {
        const int cells =
            level < heads->level_count ? heads->levels[level].h * heads->levels[level].w : 0;
        bands.starts[level + 1] = bands.starts[level] + YD__CEIL_DIV(cells, yd__band_cells(heads));
    }
    return bands;
}

size_t yd__cuda_loss_workspace(yd__device *, const yd__heads *heads)
{
    return (size_t)heads->levels[0].n * yd__bands_of(heads).starts[YD__MAX_LEVELS] *
           sizeof(yd__band_sums);
}

void yd__cuda_loss_count(yd__device *device, const yd__loss_op *op)
{
    yd__cuda_launch(yd__cuda_of(device), "loss_count", yd__band_count_kernel,
                    dim3(op->heads.level_count), YD__BAND_THREADS, YD__BAND_WARPS * sizeof(double),
                    *op);
}

void yd__cuda_loss(yd__device *device, const yd__loss_op *op)
{
    yd__cuda *cuda = yd__cuda_of(device);
    const yd__bands bands = yd__bands_of(&op->heads);
    const dim3 grid(op->heads.levels[0].n * bands.starts[YD__MAX_LEVELS]);
    yd__cuda_by_element(cuda, [&](auto element) {
        yd__cuda_launch(cuda, "loss", yd__band_kernel<decltype(element)>, grid, YD__BAND_THREADS,
                        sizeof(yd__band_shared), *op, bands);
    });
    yd__cuda_launch(cuda, "loss_totals", yd__band_total_kernel, dim3(1), YD__BAND_THREADS, 0, *op,
                    bands);
}
