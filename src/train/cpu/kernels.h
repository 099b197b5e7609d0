/* The inner loops of the backward pass, compiled once per instruction set from simd_backward.inc.
 */
#ifndef YD__TRAIN_CPU_KERNELS_H
#define YD__TRAIN_CPU_KERNELS_H

#include "infer/cpu/kernels.h"
#include "infer/heads/anchor_free_box.h"

typedef struct yd__cpu_train_kernels {
    /* panel += patches transposed, times `gradient`. `scratch` holds a block of that width. */
    void (*wgrad)(const yd__patches *patches, yd__strip gradient, int width, float *panel,
                  float *scratch);
    /* The same with a depth of 1, where column c takes channel first + c of each segment. */
    void (*depthwise_wgrad)(const yd__patches *patches, yd__strip gradient, int width, float *panel,
                            int first);
    /* The transposes of the output's and the filter's transform. NULL where `transform` is. */
    yd__transform_kernel *transform_transposed;
    yd__rows_kernel *transform_rows_transposed; /* only the output's */

    /* With g = y * activation'(u), adds each channel's sum of g to `sums`, and that of
     * g * (z - mean) to `products`. */
    void (*bn_backward_reduce)(const yd__pointwise *work);
    /* z = g * scale + (z - mean) * slope + offset, and the residual takes y. */
    void (*bn_backward)(const yd__pointwise *work);
    /* Turns the gradient of a `row` that softmax made into that of its input. */
    void (*softmax_backward)(const float *row, float *gradient, int count, float scale);

    /* The four distances of each point of the anchor-free head, from its bins. */
    void (*distances)(yd__strip bins, int points, int reg_max, yd__strip distances);
    /* The sum of the logits' BCE with a target of 0, each times its class's weight, if there are
     * any. `gradient`, unless absent, gets `factor` times its derivative. */
    double (*background_bce)(yd__strip logits, int points, int classes, const float *weights,
                             float factor, yd__strip gradient);

    /* Does YD__TALLEST_TILE independent FMAs of vectors in each round, to measure peak FLOPs. */
    float (*peak_flops)(int rounds, float start);
} yd__cpu_train_kernels;

/* Those of the same instruction set. */
YD__SHARED const yd__cpu_train_kernels *yd__cpu_train_kernels_for(const yd__cpu_kernels *forward);

#endif
