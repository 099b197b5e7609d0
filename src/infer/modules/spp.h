/* Spatial pyramid pooling. */
#ifndef YD__INFER_MODULES_SPP_H
#define YD__INFER_MODULES_SPP_H

#include "infer/model/module.h"

YD__SHARED const yd__module_type *const *yd__spp_modules(void); /* ends with NULL */

#endif
