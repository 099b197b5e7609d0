/* The modules of torch.nn that others are made of. */
#ifndef YD__INFER_MODULES_TORCH_NN_H
#define YD__INFER_MODULES_TORCH_NN_H

#include "infer/model/module.h"

/* These take a name, and treat NULL, as yd__module_add does. */
YD__SHARED yd__module *yd__add_sequential(yd__module *parent, const char *name);
YD__SHARED yd__module *yd__add_module_list(yd__module *parent, const char *name);
YD__SHARED void yd__add_conv2d(yd__module *parent, const char *name, yd__conv conv, bool has_bias);
YD__SHARED void yd__add_batch_norm(yd__module *parent, const char *name, int channels);
YD__SHARED void yd__add_max_pool(yd__module *parent, const char *name, int side);

/* One fused node from three children of `owner`: the Conv2d of that name, `bn` from its channel
 * `first` on, and `act`. */
YD__SHARED int yd__trace_conv_bn_act(yd__tracer *tracer, const yd__module *owner, const char *name,
                                     int first, int x);

static inline yd__conv yd__conv_1x1(int in_channels, int out_channels)
{
    const yd__conv conv = {in_channels, out_channels, 1, 1, 0, 1, 1};
    return conv;
}

#endif
