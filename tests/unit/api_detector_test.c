/* The public detector, against the detect command. */
#include "support/datasets.h"
#include "support/detector.h"
#include "support/library.h"
#include "support/program.h"

#include <stdlib.h>

static yd_status create(const char *line, yd_detector **detector)
{
    yd_options *options = api_options(YD_FOR_DETECTOR, line);
    const yd_status status = yd_detector_create(options, detector, &api_error);
    yd_options_destroy(options);
    return status;
}

/* As the rows of --save-txt --save-conf --save-format 1, which come worst first. */
static void check_against_file(yd_detector *detector, const yd_image *image, const char *path)
{
    const yd_detection *found;
    int count;
    char *at = test_read_file(path, NULL);
    API_OK(yd_detector_run(detector, image, &found, &count, &api_error));
    CHECK_GT(count, 1);
    CHECK_INT(count, test_occurrences(at, "\n"));
    while (count-- > 0) {
        CHECK_INT(found[count].class_id, strtol(at, &at, 10));
        CHECK_NEAR(found[count].left, strtod(at, &at) * image->width, 1e-3);
        CHECK_NEAR(found[count].top, strtod(at, &at) * image->height, 1e-3);
        CHECK_NEAR(found[count].right, strtod(at, &at) * image->width, 1e-3);
        CHECK_NEAR(found[count].bottom, strtod(at, &at) * image->height, 1e-3);
        CHECK_NEAR(found[count].score, strtod(at, &at), 1e-6);
    }
}

/* `channels` spells a pixel. Rows have a gap. */
static yd_image image_of(yd__rgb_image image, const char *channels, yd_pixel_format format)
{
    const size_t bytes = strlen(channels), stride = image.size.width * bytes + 7;
    uint8_t *pixels = test_alloc(image.size.height, stride);
    for (int y = 0; y < image.size.height; y++)
        for (int x = 0; x < image.size.width; x++)
            for (int channel = 0; channel < 3; channel++)
                pixels[y * stride + x * bytes + (strchr(channels, "rgb"[channel]) - channels)] =
                    image.pixels[(y * image.size.width + x) * 3 + channel];
    return (yd_image){pixels, image.size.width, image.size.height, stride, format};
}

#define SETTINGS "--weights a.pt b.pt --img 64 96 --conf-thres 0.2 --iou-thres 0.3 --max-det 20 "

TEST(it_finds_what_detect_finds_in_every_pixel_format)
{
    const yd__rgb_image wide = test_noise_image(150, 70, 1), tall = test_noise_image(40, 90, 2);
    const size_t grey_count = yd__image_bytes(tall.size) / 3;
    uint8_t *grey = test_alloc(grey_count, 1);
    for (size_t i = 0; i < grey_count; i++)
        memset(tall.pixels + 3 * i, grey[i] = tall.pixels[3 * i], 3);
    test_write_random_weights("a.pt", 1);
    test_write_random_weights("b.pt", 2);
    test_write_png("in/wide.png", wide);
    test_write_png("in/tall.png", tall);
    test_run(0, "detect " SETTINGS "--source in --nosave --save-txt --save-conf --save-format 1");

    setenv("RANK", "1", 1); /* a detector takes no notice of a launcher */
    setenv("WORLD_SIZE", "2", 1);
    yd_detector *detector;
    API_OK(create(SETTINGS, &detector));
    const yd_image images[] = {
        image_of(wide, "rgb", YD_PIXELS_RGB), image_of(wide, "bgr", YD_PIXELS_BGR),
        image_of(wide, "rgba", YD_PIXELS_RGBA), image_of(wide, "bgra", YD_PIXELS_BGRA)};
    const yd_image grey_image = {grey, 40, 90, 0, YD_PIXELS_GREY};
    for (int i = 0; i < YD__COUNT(images); i++) {
        check_against_file(detector, &images[i], "runs/detect/exp/labels/wide.txt");
        check_against_file(detector, &grey_image, "runs/detect/exp/labels/tall.txt");
    }
    yd_detector_destroy(detector);
}

TEST(it_names_its_classes_and_outlives_a_bad_image)
{
    yd_detector *detector;
    test_write_grid_weights("grid.pt", "cat", "dog");
    API_REFUSED(create("--weights grid.pt --classes 2", &detector), YD_ERR_ARG, "are 0 to 1");
    API_REFUSED(create("--weights grid.pt --device cpu --half", &detector), YD_ERR_ARG,
                "--half needs a GPU");
    API_REFUSED(create("--weights grid.pt --device gpu", &detector), YD_ERR_ARG,
                "--device must be");
    CHECK_NE(create("--weights absent.pt", &detector), YD_OK);
    CHECK(!detector);
    CHECK_CONTAINS(api_error.text, "absent.pt");
    API_OK(create("--weights grid.pt --img 64", &detector));
    CHECK_INT(yd_detector_class_count(detector), 2);
    CHECK_TEXT(yd_detector_class_name(detector, 1), "dog");
    CHECK(!yd_detector_class_name(detector, 2));
    CHECK(!yd_detector_class_name(detector, -1));

    const yd_detection *found;
    int count;
    yd_image image = {"dot", 0, 1, 0, YD_PIXELS_RGB};
    API_REFUSED(yd_detector_run(detector, &image, &found, &count, &api_error), YD_ERR_ARG, "0 x 1");
    CHECK(!found);
    CHECK_EQ(count, 0);
    image.width = 1;
    API_OK(yd_detector_run(detector, &image, &found, &count, &api_error));
    CHECK_INT(count, 4);
    yd_detector_destroy(detector);
}
