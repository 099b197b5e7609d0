/* Files of 12 x 10 pixels from other encoders than ours. The image is orange (200, 100, 50), and
 * in a marked one the 4 x 2 pixels at the top left are blue (10, 20, 250) and transparent. */
#ifndef TESTS_SUPPORT_SAMPLES_H
#define TESTS_SUPPORT_SAMPLES_H

#include "support/datasets.h"

typedef enum test_sample_kind {
    TEST_PROGRESSIVE_JPEG,
    TEST_LOSSY_WEBP,
    /* The rest are marked. */
    TEST_LOSSLESS_WEBP,
    TEST_RGBA_PNG,
    TEST_PALETTE_PNG,
    TEST_SAMPLE_KINDS
} test_sample_kind;

test_bytes test_sample(test_sample_kind kind); /* a copy, which lives until the test ends */
/* An uncompressed RGBA file, whose alpha of 128 is not multiplied in, with its directory first. */
test_bytes test_encode_tiff(yd__rgb_image image, int orientation);
/* Adds an EXIF chunk. */
test_bytes test_turn_webp(test_bytes file, int orientation);

#endif
