/* Activation functions: how a YAML and a pickle name them. */
#ifndef YD__INFER_MODULES_ACTIVATION_H
#define YD__INFER_MODULES_ACTIVATION_H

#include "infer/model/module.h"

/* From a constructor's text, such as nn.LeakyReLU(0.1). */
YD__SHARED yd_status yd__cfg_activation(yd__cfg_reader *reader, const yd__value *value,
                                        yd__activation *activation);

/* Adds the child `act`. */
YD__SHARED void yd__add_activation(yd__module *parent, yd__activation activation);

#endif
