/* No intrinsics and no extra instructions: runs wherever the compiler's output does. Tests hold the
 * other kernels to it, so its convolutions follow the definition. */
#define YD__ISA plain
#define YD__LANES 4
#define YD__TILE_VECTORS 2
#define YD__DIRECT_ONLY
