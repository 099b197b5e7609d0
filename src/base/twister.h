/* The numbers of Python's `random` module (MT19937), for results that must be YOLOv5's own. */
#ifndef YD__BASE_TWISTER_H
#define YD__BASE_TWISTER_H

#include "base/common.h"

enum { YD__TWISTER_WORDS = 624 };

typedef struct yd__twister {
    uint32_t words[YD__TWISTER_WORDS];
    int next;
} yd__twister;

YD__SHARED void yd__twister_seed(yd__twister *twister, uint32_t seed); /* as random.seed */
YD__SHARED double yd__twister_draw(yd__twister *twister);              /* as random.random */

#endif
