/* What the files of this folder offer to each other, to the heads and to the reader of the YAML. */
#ifndef YD__INFER_MODULES_MODULES_H
#define YD__INFER_MODULES_MODULES_H

#include "infer/model/module.h"

/* Each file's list of the modules that a YAML may name. A list ends with NULL. */
YD__SHARED const yd__module_type *const *yd__conv_modules(void);
YD__SHARED const yd__module_type *const *yd__csp_modules(void);
YD__SHARED const yd__module_type *const *yd__spp_modules(void);
YD__SHARED const yd__module_type *const *yd__route_modules(void);

/* Adds a Conv: a Conv2d without a bias, BN and an activation. */
YD__SHARED void yd__add_conv(yd__module *parent, const char *name, yd__conv conv,
                             yd__activation activation);

/* Reads an activation from a constructor's text, such as nn.LeakyReLU(0.1). */
YD__SHARED yd_status yd__cfg_activation(yd__cfg_reader *reader, const yd__value *value,
                                        yd__activation *activation);

/* Adds the child `act`. */
YD__SHARED void yd__add_activation(yd__module *parent, yd__activation activation);

/* These add a module of torch.nn. They take a name, and treat NULL, as yd__module_add does. */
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
