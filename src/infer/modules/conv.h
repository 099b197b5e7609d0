/* The modules that are one convolution, with its BN and activation. */
#ifndef YD__INFER_MODULES_CONV_H
#define YD__INFER_MODULES_CONV_H

#include "infer/model/module.h"

YD__SHARED const yd__module_type *const *yd__conv_modules(void); /* ends with NULL */

/* Adds a Conv: a Conv2d without a bias, BN and an activation. */
YD__SHARED void yd__add_conv(yd__module *parent, const char *name, yd__conv conv,
                             yd__activation activation);

#endif
