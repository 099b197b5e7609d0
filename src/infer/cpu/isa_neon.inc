#include <arm_neon.h>

#define YD__ISA neon
#define YD__LANES 4
#define YD__TILE_VECTORS 4
#define YD__FMA(a, b, c) vfmaq_f32(c, a, b)
#define YD__LOWER vminq_f32
#define YD__HIGHER vmaxq_f32
