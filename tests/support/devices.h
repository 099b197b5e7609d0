/* Devices for tests, and arrays that move to and from them. */
#ifndef TESTS_SUPPORT_DEVICES_H
#define TESTS_SUPPORT_DEVICES_H

#include "base/random.h"
#include "support/test.h"
#include "train/backend.h"

void test_use_wide_kernels(yd__device *cpu);

/* A CPU device with the named kernels; NULL picks the fastest. */
yd__device *test_cpu(const char *kernels, int threads);
/* One that is exact on whole numbers, since it never uses Winograd's method and its fractions. */
yd__device *test_direct_cpu(int threads);

/* Both free the blocks that the functions below made. */
void test_free_blocks(yd__device *device);
void test_close_device(yd__device *device);

/* Calls `run` with each set of kernels that this processor has. */
void test_each_device(void (*run)(yd__device *device));

/* A CPU device that behaves as a GPU does: nothing runs until it is waited for, graphs are
 * captured and launched, and the host faults if it touches the memory. */
yd__device *test_deferred_device(void);
/* How often the host has waited for all of its work, which leaves a GPU idle. Frees do not count.
 */
extern int test_deferred_full_waits;

/* With `host` NULL, the block is full of NaN. */
void *test_to_device(yd__device *device, const void *host, size_t bytes);
void *test_from_device(yd__device *device, const void *memory, size_t bytes);

/* Normal values, times `scale`. */
float *test_random_floats(yd__random *random, size_t count, double scale);

/* The nearest value that an element of that precision holds. */
float test_round(yd__precision precision, float value);

/* A view of the dense values, as a slice of pixels that have `margin` more channels on each side.
 * With `dense` NULL it holds NaN. */
yd__view test_view(yd__device *device, const float *dense, int n, int h, int w, int c, int margin);
/* The same, from channel `first` of pixels of any pitch. */
yd__view test_slice(yd__device *device, const float *dense, yd__view shape, int first);
/* The dense values of any view. */
float *test_view_values(yd__device *device, const yd__view *view);
/* Fails if an op wrote to the margins of a view from test_view, or from test_slice. */
void test_check_margins(yd__device *device, const yd__view *view);
void test_check_slice_margins(yd__device *device, const yd__view *view, int first);

static inline size_t test_view_count(const yd__view *view)
{
    return (size_t)view->n * view->h * view->w * view->c;
}

#endif
