/* The modules that move activations, and have no weights. */
#ifndef YD__INFER_MODULES_ROUTE_H
#define YD__INFER_MODULES_ROUTE_H

#include "infer/model/module.h"

YD__SHARED const yd__module_type *const *yd__route_modules(void); /* ends with NULL */

#endif
