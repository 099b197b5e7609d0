/* yolov5n on eight images, against the figures that YOLOv5 itself gives. */
#ifndef TESTS_SUPPORT_PARITY_H
#define TESTS_SUPPORT_PARITY_H

#include "infer/backend.h"

/* The run of thirty epochs whose results YOLOv5 recorded. */
const char *test_parity_command(void);

/* One forward and backward pass, on a device that does not replay, which it closes. In fp32 every
 * layer's output and every gradient must have its norm within 0.1%. In half precision every
 * gradient's must be within 15%, and their median within 3%. */
void test_check_parity_step(yd__device *device);

#endif
