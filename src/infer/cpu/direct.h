/* Convolutions of any shape, as implicit GEMMs over packed weights. */
#ifndef YD__INFER_CPU_DIRECT_H
#define YD__INFER_CPU_DIRECT_H

#include "infer/cpu/igemm.h"
#include "infer/cpu/ops.h"

YD__SHARED size_t yd__direct_packed_bytes(const yd__cpu *cpu, const yd__conv *conv);
YD__SHARED void yd__direct_pack(yd__cpu *cpu, const yd__conv *conv, const float *weights,
                                bool backward, float *packed);
YD__SHARED size_t yd__direct_workspace(const yd__cpu *cpu, const yd__conv_op *op);
YD__SHARED void yd__direct_fprop(yd__cpu *cpu, const yd__conv_op *op);

/* The rest is shared with the backward pass. */

/* The phases of a stride of 2 share their source and interleave their targets, so they run
 * together. */
enum { YD__CONV_JOINT_IGEMMS = 4 };

typedef struct yd__conv_job {
    const yd__cpu_kernels *kernels;
    const yd__conv_op *op;
    bool forward;
    int group;
    yd__igemm igemms[YD__CONV_JOINT_IGEMMS];
    const float *panels[YD__CONV_JOINT_IGEMMS];
    int igemm_count;
    int shards, parts;
    double *partials;
} yd__conv_job;

/* Runs the job's GEMMs on the pool. It sets `kernels`, `shards` and `parts`. */
YD__SHARED void yd__conv_run(yd__cpu *cpu, yd__conv_job *job);

/* The floats of one tap of one group's forward or backward panels, and where those panels begin. */
YD__SHARED size_t yd__conv_tap_floats(const yd__cpu *cpu, const yd__conv *conv, bool backward);
YD__SHARED size_t yd__conv_panels_start(const yd__cpu *cpu, const yd__conv *conv, int group,
                                        bool backward);
/* A workspace begins with this much scratch for the threads. */
YD__SHARED size_t yd__conv_scratch_bytes(const yd__cpu *cpu, const yd__conv *conv);

/* Into how many parts to cut the panels, so that `tasks` of them keep the pool evenly busy. */
static inline int yd__direct_parts(const yd__cpu *cpu, int tasks, int panels)
{
    int threads = yd__pool_size(cpu->pool), wanted = threads > 1 ? 8 * threads : 1;
    return YD__MIN(panels, YD__CEIL_DIV(wanted, YD__MAX(tasks, 1)));
}

#endif
