/* Sweeps on the CPU: the patches of a block of cells, as pointers into the source. */
#ifndef YD__INFER_CPU_SWEEP_H
#define YD__INFER_CPU_SWEEP_H

#include "infer/cpu/slabs.h"
#include "infer/model/sweep_axis.h"

typedef struct yd__sweep {
    yd__sweep_axis y, x;
    yd__view source, target; /* of one group */
    int rows, columns;
    size_t cells; /* over all images */
    int segments, depth;
    bool whole_rows; /* a row of taps is one segment, since its pixels are short and adjacent */
} yd__sweep;

/* One thread's room for a block. */
typedef struct yd__sweep_scratch {
    const float **starts;
    float **targets;
    float *zeros, *edges, *panel;
} yd__sweep_scratch;

/* Takes group `group` of `groups` from the channels of both views. */
YD__SHARED yd__sweep yd__sweep_make(yd__sweep_axis y, yd__sweep_axis x, const yd__view *source,
                                    const yd__view *target, int group, int groups);

/* Enough for any sweep of the convolution; a multiple of the cache line. */
YD__SHARED size_t yd__sweep_scratch_bytes(const yd__conv *conv, int panel_width);
/* Lays out the scratch of `thread` at the start of the workspace. */
YD__SHARED yd__sweep_scratch yd__sweep_scratch_of(const yd__conv *conv, int panel_width,
                                                  void *workspace, int thread);

/* The patches of up to a block of cells. Also fills the scratch's `targets`. */
YD__SHARED yd__patches yd__sweep_gather(const yd__sweep *sweep, size_t first, int count,
                                        const yd__sweep_scratch *scratch);

/* Fills both lookaheads, for the block after this one. */
YD__SHARED void yd__sweep_look_ahead(const yd__sweep *sweep, size_t first, int count,
                                     yd__span channels, int tiles, yd__lookahead *ahead);

#endif
