/* 3x3 convolutions by Winograd's method. Tiles of pixels are transformed, multiplied by transformed
 * weights as one matrix product for each place in a tile, and transformed back. */
#ifndef YD__INFER_CPU_WINOGRAD_H
#define YD__INFER_CPU_WINOGRAD_H

#include "infer/cpu/hook.h"

/* Whether a convolution runs this way. It ignores the image size, since weights are packed once. */
YD__SHARED bool yd__winograd_suits(const yd__cpu *cpu, const yd__conv *conv);

YD__SHARED size_t yd__winograd_packed_bytes(const yd__conv *conv);
YD__SHARED void yd__winograd_pack(yd__cpu *cpu, const yd__conv *conv, const float *weights,
                                  bool backward, float *packed);
YD__SHARED size_t yd__winograd_workspace(const yd__cpu *cpu, const yd__conv_op *op);
YD__SHARED void yd__winograd_convolve(yd__cpu *cpu, const yd__conv_op *op, bool backward,
                                      yd__hook *hook);

#endif
