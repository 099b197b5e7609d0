/* The forward pass of YOLOv5's 6x6 stem of stride 2. Its even and its odd rows are each a filter of
 * three taps down the image, so Winograd's method halves the multiplications. It is used along that
 * axis alone, where whole rows fill the vectors that three channels would not. */
#ifndef YD__INFER_CPU_STEM_H
#define YD__INFER_CPU_STEM_H

#include "infer/cpu/hook.h"

/* These give 0 for any other convolution. */
YD__SHARED size_t yd__stem_packed_bytes(const yd__cpu *cpu, const yd__conv *conv);
YD__SHARED size_t yd__stem_workspace(const yd__cpu *cpu, const yd__conv_op *op);

YD__SHARED void yd__stem_pack(const yd__cpu *cpu, const yd__conv *conv, const float *weights,
                              float *packed);
/* Both views must be dense. */
YD__SHARED void yd__stem_fprop(yd__cpu *cpu, const yd__conv_op *op, const float *packed,
                               yd__hook *hook);

#endif
