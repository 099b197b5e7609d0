/* Implicit GEMM on the CPU. The rows that im2col would copy are pointers into the source instead.
 */
#ifndef YD__INFER_CPU_IGEMM_H
#define YD__INFER_CPU_IGEMM_H

#include "infer/cpu/shards.h"
#include "infer/model/igemm_axis.h"

typedef struct yd__igemm {
    yd__igemm_axis y, x;
    yd__view source, target; /* of one group */
    int rows, columns;
    size_t cells; /* over all images */
    int segments, depth;
    bool whole_rows; /* a row of taps is one segment, since its pixels are short and adjacent */
} yd__igemm;

/* One thread's scratch for a block. */
typedef struct yd__igemm_scratch {
    const float **starts;
    float **targets;
    float *zeros, *edges, *panel;
} yd__igemm_scratch;

/* Takes group `group` of `groups` from the channels of both views. */
YD__SHARED yd__igemm yd__igemm_make(yd__igemm_axis y, yd__igemm_axis x, const yd__view *source,
                                    const yd__view *target, int group, int groups);

/* Enough for any GEMM of the convolution; a multiple of the cache line. */
YD__SHARED size_t yd__igemm_scratch_bytes(const yd__conv *conv, int panel_width);
/* Lays out the scratch of `thread` at the start of the workspace. */
YD__SHARED yd__igemm_scratch yd__igemm_scratch_of(const yd__conv *conv, int panel_width,
                                                  void *workspace, int thread);

/* The patches of up to a block of cells. Also fills the scratch's `targets`. */
YD__SHARED yd__patches yd__igemm_gather(const yd__igemm *igemm, size_t first, int count,
                                        const yd__igemm_scratch *scratch);

/* Fills the source's and the target's prefetchers, for the block after this one. */
YD__SHARED void yd__igemm_plan_prefetch(const yd__igemm *igemm, size_t first, int count,
                                        yd__span channels, int tiles, yd__prefetchers *ahead);

#endif
