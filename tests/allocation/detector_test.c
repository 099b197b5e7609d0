/* What the public detector allocates. */
#include "allocation/allocator.h"
#include "support/detector.h"
#include "support/library.h"

static allocator_trial trial;

static void watch(void)
{
    memset(&trial, 0, sizeof trial);
    allocator_watch(&trial, -1);
}

/* Returns the number of detections. */
static int detect(yd_detector *detector, const yd_image *images, int count)
{
    yd_detections found[64];
    int total = 0;
    API_OK(yd_detector_run_batch(detector, images, count, found, &api_error));
    for (int i = 0; i < count; i++) total += found[i].count;
    return total;
}

/* The first frames have no boxes, and the later ones as many as they can have. */
static void check_steady_state(const char *options, int batch)
{
    enum { SIZES = 5 };
    yd_image images[64], same[64];
    yd_detector *detector = test_open_detector(test_format("--img 64 --conf-thres 1 %s", options));
    for (int i = 0; i < YD__COUNT(images); i++) images[i] = test_frame(i);
    watch();
    for (int first = 0; first < SIZES; first += batch)
        CHECK_EQ(detect(detector, images + first, batch), 0);
    CHECK_GT(trial.count, 0);

    watch();
    API_OK(yd_detector_set_thresholds(detector, 0, 1, &api_error));
    for (int first = 0; first < 2 * SIZES; first++) {
        const yd_detection *found;
        int count;
        images[first].format = first % 2 ? YD_PIXELS_BGR : YD_PIXELS_GREY;
        for (int i = 0; i < batch; i++) same[i] = images[first];
        API_OK(yd_detector_run(detector, &images[first], &found, &count, &api_error));
        CHECK_GE(count, 20);
        CHECK_EQ(detect(detector, same, batch), batch * count);
        CHECK_GE(detect(detector, images + first, (batch + 1) / 2), count);
    }
    allocator_watch(NULL, -1);
    CHECK_EQ(trial.count, 0);
    CHECK_EQ(trial.sorts, 0);
    yd_detector_destroy(detector);
}

TEST(only_the_first_frame_of_a_size_allocates)
{
    test_write_random_weights("a.pt", 1);
    test_write_random_weights("b.pt", 2);
    check_steady_state("--weights a.pt --threads 2", 1);
    check_steady_state("--weights a.pt b.pt --threads 1 --augment", 3);
    check_steady_state("--weights a.pt --threads 1", 35);
}

TEST(a_clone_has_no_copy_of_the_weights)
{
    const size_t weight_bytes = sizeof(float) * 1024 * 1024; /* of the largest layer */
    const yd_image image = test_frame(2);
    test_write_wide_weights("wide.pt");
    watch();
    yd_detector *clone, *original = test_open_detector("--weights wide.pt --img 64 --threads 1");
    detect(original, &image, 1);
    const size_t first_bytes = trial.bytes;
    API_OK(yd_detector_clone(original, &clone, &api_error));
    yd_detector_destroy(original);
    detect(clone, &image, 1);
    yd_detector_destroy(clone);
    allocator_watch(NULL, -1);
    CHECK_GT(first_bytes, 2 * weight_bytes);
    CHECK_LT(trial.bytes - first_bytes, weight_bytes / 8);
    CHECK_EQ(trial.live_blocks, 0);
}
