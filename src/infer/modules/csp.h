/* Bottleneck, and the cross-stage partial blocks that are made of it. */
#ifndef YD__INFER_MODULES_CSP_H
#define YD__INFER_MODULES_CSP_H

#include "infer/model/module.h"

YD__SHARED const yd__module_type *const *yd__csp_modules(void); /* ends with NULL */

#endif
