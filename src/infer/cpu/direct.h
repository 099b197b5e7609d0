/* Convolutions of any shape, as implicit GEMMs over packed weights. In a plain 1x1, x may be only
 * some of the input channels: those from coarse.c on. These passes leave `coarse` itself alone. */
#ifndef YD__INFER_CPU_DIRECT_H
#define YD__INFER_CPU_DIRECT_H

#include "infer/cpu/hook.h"
#include "infer/cpu/igemm.h"

YD__SHARED size_t yd__direct_packed_bytes(const yd__cpu *cpu, const yd__conv *conv);
YD__SHARED void yd__direct_pack(yd__cpu *cpu, const yd__conv *conv, const float *weights,
                                bool backward, float *packed);
YD__SHARED void yd__direct_fprop(yd__cpu *cpu, const yd__conv_op *op, yd__hook *hook);

/* The rest is shared with the backward pass. */

/* Groups narrower than a vector are taken several at a time, as one convolution whose weights are
 * block-diagonal. A depthwise convolution is a single bundle, with kernels of its own, whose panels
 * have a depth of 1. */
typedef struct yd__bundles {
    int count;
    int in, out;             /* a bundle's channels */
    int group_in, group_out; /* a group's */
    bool is_depthwise;
} yd__bundles;

YD__SHARED yd__bundles yd__bundles_of(const yd__cpu *cpu, const yd__conv *conv);

/* The rows of one tap of a bundle's panels. */
static inline int yd__bundle_depth(const yd__bundles *bundles, bool backward)
{
    return bundles->is_depthwise ? 1 : backward ? bundles->out : bundles->in;
}

/* The op on just the coarse channels, and on a y of their size at the start of the workspace. */
YD__SHARED yd__conv_op yd__conv_coarse_op(const yd__conv_op *op);
static inline size_t yd__conv_coarse_bytes(const yd__conv_op *op)
{
    const size_t floats = op->coarse.c > 0 ? yd__view_pixels(&op->coarse) * op->y.c : 0;
    return YD__ROUND_UP(floats, YD__LINE_FLOATS) * sizeof(float);
}

YD__SHARED yd__igemm yd__bundle_igemm(const yd__bundles *bundles, int bundle, yd__igemm_axis y,
                                      yd__igemm_axis x, const yd__view *source,
                                      const yd__view *target);

/* The phases of a stride of 2 share their source and interleave their targets, so they run
 * together. */
enum { YD__CONV_JOINT_IGEMMS = 4 };

typedef struct yd__conv_job {
    const yd__cpu_kernels *kernels;
    const yd__conv_op *op;
    bool forward;
    yd__bundles bundles;
    int bundle;
    yd__igemm igemms[YD__CONV_JOINT_IGEMMS];
    const float *panels[YD__CONV_JOINT_IGEMMS];
    int igemm_count;
    int first_row, absent_rows; /* of each panel, if the source lacks some channels */
    int shards, parts;
    const yd__hook *hook;  /* optional, and only if the target has a pixel for each cell */
    const uint8_t *needed; /* for each cell; NULL if all are */
} yd__conv_job;

/* Runs the job's GEMMs on the pool. It sets `kernels`, `shards` and `parts`. */
YD__SHARED void yd__conv_run(yd__cpu *cpu, yd__conv_job *job);

/* The floats of one tap of a bundle's forward or backward panels, and where those panels begin. */
YD__SHARED size_t yd__conv_tap_floats(const yd__cpu *cpu, const yd__conv *conv, bool backward);
YD__SHARED size_t yd__conv_panels_start(const yd__cpu *cpu, const yd__conv *conv, int bundle,
                                        bool backward);
/* A workspace begins with this much scratch for the threads. */
YD__SHARED size_t yd__conv_scratch_bytes(const yd__cpu *cpu, const yd__conv *conv);

/* Into how many parts to cut the panels of `tasks`, so that each thread gets about that many. More
 * keep the pool evenly busy, but each part reads the source again. */
static inline int yd__direct_parts(const yd__cpu *cpu, int tasks, int panels, int per_thread)
{
    int threads = yd__pool_size(cpu->pool), wanted = threads > 1 ? per_thread * threads : 1;
    return YD__MIN(panels, YD__CEIL_DIV(wanted, YD__MAX(tasks, 1)));
}

#endif
