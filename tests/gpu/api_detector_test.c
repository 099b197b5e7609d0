/* The public detector on emulated GPUs. */
#include "include/emulator.h"
#include "support/detector.h"
#include "support/library.h"

TEST(each_image_of_a_batch_gets_the_boxes_that_it_gets_alone)
{
    test_check_batches("--device 0", 5);
    test_check_batches("--device 0 --half", 5);
}

TEST(clones_detect_at_once_and_leave_nothing_behind)
{
    test_check_clones("--device 1", 2);
    CHECK_EQ(emulator_count().live_objects, 0);
}

TEST(only_the_first_frame_of_a_size_allocates)
{
    const yd_image images[] = {test_frame(0), test_frame(1), test_frame(1)};
    yd_detections found[2];
    test_write_random_weights("a.pt", 1);
    yd_detector *detector = test_open_detector("--weights a.pt --img 64 --conf-thres 1 --device 0");
    API_OK(yd_detector_run_batch(detector, images, 2, found, &api_error));
    CHECK_EQ(found[0].count, 0);
    const uint64_t allocations = emulator_count().allocations;
    API_OK(yd_detector_set_thresholds(detector, 0, 1, &api_error));
    API_OK(yd_detector_run_batch(detector, images + 1, 2, found, &api_error));
    CHECK_EQ(found[1].count, 20);
    API_OK(yd_detector_run_batch(detector, images, 1, found, &api_error));
    CHECK_EQ(found[0].count, 20);
    CHECK_EQ(emulator_count().allocations, allocations);
    yd_detector_destroy(detector);
}
