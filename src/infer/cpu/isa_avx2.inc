#include <immintrin.h>

#define YD__ISA avx2
#define YD__LANES 8
#define YD__TILE_VECTORS 2
#define YD__TARGET __attribute__((target("avx2,fma")))
#define YD__FMA _mm256_fmadd_ps
#define YD__LOWER _mm256_min_ps
#define YD__HIGHER _mm256_max_ps
#define YD__AVX2_MASK(count)                                                                       \
    _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
#define YD__LOAD_PART(from, count) _mm256_maskload_ps(from, YD__AVX2_MASK(count))
#define YD__STORE_PART(to, value, count) _mm256_maskstore_ps(to, YD__AVX2_MASK(count), value)
