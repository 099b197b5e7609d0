/* The numbers of Python's `random` module (MT19937), for results that must be YOLOv5's own. */
#ifndef YD__CLI_MT19937_H
#define YD__CLI_MT19937_H

#include "base/common.h"

enum { YD__MT19937_WORDS = 624 };

typedef struct yd__mt19937 {
    uint32_t words[YD__MT19937_WORDS];
    int next;
} yd__mt19937;

YD__SHARED void yd__mt19937_seed(yd__mt19937 *random, uint32_t seed); /* as random.seed */
YD__SHARED double yd__mt19937_draw(yd__mt19937 *random);              /* as random.random */

#endif
