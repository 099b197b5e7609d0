/* Weights files of a small model of two classes, for inference without training. */
#ifndef TESTS_SUPPORT_DETECTOR_H
#define TESTS_SUPPORT_DETECTOR_H

#include "infer/api.h"
#include "support/test.h"

/* Its scores lie around 0.25, and depend on the image and the seed. */
void test_write_random_weights(const char *path, uint64_t seed);

/* Whatever the image, it sees a box of 12 x 8 input pixels at the centre of each cell of 32, with
 * the score 0.75. In reading order they are its best detections, and all are of class 1. */
void test_write_grid_weights(const char *path, const char *first_name, const char *second_name);

/* Random weights that are far larger than the activations of a small image. */
void test_write_wide_weights(const char *path);

/* A public detector with these options. */
yd_detector *test_open_detector(const char *line);
/* RGB noise of one of five sizes, which at --img 64 have three input shapes. */
yd_image test_frame(int index);

/* These check the public detector on a device, such as "--device cpu". */
void test_check_batches(const char *device, int count);
void test_check_clones(const char *device, int rounds);

/* Writes `count` PNGs of several shapes as images/N.png, their labels, and data.yaml. */
void test_write_noise_dataset(int count);

/* Fails unless the folders hold the same files with the same bytes. Returns their number. */
int test_check_same_files(const char *folder, const char *wanted);

#endif
