/* A second copy of the image readers, built as in a program that has neither libwebp nor libtiff,
 * and a decoder of its own. */
#undef YOLODIST_WEBP
#undef YOLODIST_TIFF
#define YOLODIST_DECODE_IMAGE decode_grey_square
#define YOLODIST_FREE_IMAGE free
#define YOLODIST_IMAGE_SUFFIXES "square"

#define yd__host_decode hosted_decode
#define yd__image_format_of hosted_format_of
#define yd__list_images hosted_list_images
#define yd__listing_poll hosted_listing_advance
#define yd__listing_has_image_suffix hosted_has_image_suffix
#define yd__listing_read_list hosted_read_list
#define yd__image_decode hosted_image_decode
#define yd__image_decode_part hosted_image_decode_part
#define yd__probe_by_rules_1 hosted_probe_by_rules_1
#define yd__probe_image hosted_probe_image
#define yd__probe_is_safe_for_stb hosted_is_safe_for_stb

#include "support/samples.h"
#include "support/test.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

static bool lacks_memory;

/* A file is `square`, the side, and the level. */
static unsigned char *decode_grey_square(const unsigned char *bytes, size_t size, int *width,
                                         int *height)
{
    if (size != 8 || memcmp(bytes, "square", 6) != 0) return NULL;
    if (lacks_memory) {
        errno = ENOMEM; /* as malloc leaves it */
        return NULL;
    }
    const size_t count = (size_t)bytes[6] * bytes[6] * 3;
    unsigned char *pixels = (unsigned char *)malloc(count + 1);
    *width = *height = bytes[6];
    return pixels ? (unsigned char *)memset(pixels, bytes[7], count) : NULL;
}

#include "train/data/decode.c"
#include "train/data/host_decoder.c"
#include "train/data/listing.c"
#include "train/data/probe.c"

TEST(a_programs_own_decoder_gets_the_formats_that_we_lack)
{
    yd__arena arena = YD__ZERO;
    const char *folder = yd__path_absolute(&arena, ".");
    const yd__data_sources sources = {.name = "train", .paths = &folder, .count = 1};
    yd__listing listing = YD__ZERO;
    yd__probe probe;
    yd__rgb_image image;
    test_write_file("a.square", "square\x0C\x4D");
    CHECK_OK(yd__list_images(&sources, &arena, NULL, &listing, &test_error));
    CHECK(yd__probe_image(listing.paths[0], &probe, &test_error));
    CHECK_EQ(probe.width, 12);
    CHECK_EQ(probe.height, 12);
    CHECK_EQ(probe.orientation, 1);
    CHECK_OK(yd__image_decode(listing.paths[0], 1, &image, &test_error));
    for (int i = 0; i < 12 * 12 * 3; i++) CHECK_INT(image.pixels[i], 0x4D);
    yd__image_free(&image);
    yd__free(listing.paths);
    yd__arena_free(&arena);

    test_write_file("small.square", "square\x09\x4D");
    CHECK(!yd__probe_image("small.square", &probe, &test_error));
    CHECK_CONTAINS(test_error.text, "9 x 9 pixels");
}

TEST(a_shortage_around_a_programs_own_decoder_is_no_reason_to_skip_an_image)
{
    struct rlimit limit;
    yd__probe probe;
    yd__rgb_image image;
    test_write_file("a.square", "square\x0C\x4D");
    const int next = dup(STDERR_FILENO);
    CHECK_GE(next, 0);
    CHECK_EQ(close(next), 0);
    CHECK_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
    const struct rlimit one = {(rlim_t)next + 1, limit.rlim_max};
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &one), 0);
    CHECK(!yd__probe_image("a.square", &probe, &test_error));
    CHECK(probe.is_resource_exhausted);
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);

    lacks_memory = true;
    CHECK(!yd__probe_image("a.square", &probe, &test_error));
    CHECK(probe.is_resource_exhausted);
    CHECK_INT(yd__image_decode("a.square", 1, &image, &test_error), YD_ERR_MEMORY);
}

TEST(a_missing_library_is_named_with_its_package)
{
    const test_bytes files[] = {test_sample(TEST_LOSSY_WEBP),
                                test_encode_tiff(test_noise_image(10, 10, 1), 1)};
    const char *advice[] = {"WebP, which is not built in; install libwebp-dev and build again",
                            "TIFF, which is not built in; install libtiff-dev"};
    for (int i = 0; i < YD__COUNT(files); i++) {
        yd__probe probe;
        test_write_bytes("bee.jpg", files[i].data, files[i].size);
        CHECK(!yd__probe_image("bee.jpg", &probe, &test_error));
        CHECK_CONTAINS(test_error.text, advice[i]);
    }
}
