#include "support/devices.h"

#include "base/memory.h"
#include "cpu/device.h"
#include "cpu/kernels.h"

#include <stdio.h>

static yd__buffer blocks;

yd__device *test_cpu(const char *kernels, int threads)
{
    yd__device_settings settings = YD__ZERO;
    yd__device *device = NULL;
    settings.threads = threads;
    settings.kernels = kernels;
    CHECK_OK(yd__cpu_open(&settings, &device, &test_error));
    return device;
}

void test_close_device(yd__device *device)
{
    for (size_t i = 0; i < blocks.size / sizeof(void *); i++)
        device->ops->free(device, ((void **)blocks.data)[i]);
    yd__buffer_free(&blocks);
    device->ops->close(device);
}

void test_each_device(void (*run)(yd__device *device))
{
    const yd__cpu_kernels *sets[] = {yd__cpu_kernels_plain(), yd__cpu_kernels_neon(),
                                     yd__cpu_kernels_avx2(), yd__cpu_kernels_avx512(),
                                     test_wide_kernels()};
    for (int i = 0; i < YD__COUNT(sets); i++) {
        if (!sets[i]) continue;
        yd__device *device = test_cpu(NULL, 3);
        yd__cpu_of(device)->kernels = sets[i];
        snprintf(device->description, sizeof device->description, "%s", sets[i]->name);
        run(device);
        test_close_device(device);
    }
}

void *test_to_device(yd__device *device, const void *host, size_t bytes)
{
    void *memory = device->ops->alloc(device, bytes);
    CHECK(memory);
    yd__buffer_append(&blocks, &memory, sizeof memory);
    device->ops->upload(device, memory, host ? host : memset(test_alloc(bytes, 1), 0xFF, bytes),
                        bytes);
    CHECK_OK(yd__device_finish(device, &test_error));
    return memory;
}

void *test_from_device(yd__device *device, const void *memory, size_t bytes)
{
    void *host = test_alloc(bytes, 1);
    device->ops->download(device, host, memory, bytes);
    CHECK_OK(yd__device_finish(device, &test_error));
    return host;
}

float *test_random_floats(yd__random *random, size_t count, double scale)
{
    float *values = test_alloc(count, sizeof *values);
    for (size_t i = 0; i < count; i++) values[i] = (float)(scale * yd__random_normal(random));
    return values;
}

yd__view test_view(yd__device *device, const float *dense, int n, int h, int w, int c, int margin)
{
    yd__view view = {NULL, n, h, w, c, c + 2 * margin};
    size_t pixels = (size_t)n * h * w, bytes = pixels * view.pitch * sizeof(float);
    float *wide = memset(test_alloc(bytes, 1), 0xFF, bytes);
    for (size_t pixel = 0; dense && pixel < pixels; pixel++)
        memcpy(wide + pixel * view.pitch + margin, dense + pixel * c, c * sizeof(float));
    view.data = (float *)test_to_device(device, wide, bytes) + margin;
    return view;
}

float *test_view_values(yd__device *device, const yd__view *view)
{
    size_t pixels = (size_t)view->n * view->h * view->w;
    float *dense = test_alloc(pixels * view->c, sizeof(float));
    if (pixels == 0) return dense;
    const float *wide = test_from_device(device, view->data,
                                         ((pixels - 1) * view->pitch + view->c) * sizeof(float));
    for (size_t pixel = 0; pixel < pixels; pixel++)
        memcpy(dense + pixel * view->c, wide + pixel * view->pitch, view->c * sizeof(float));
    return dense;
}

void test_check_margins(yd__device *device, const yd__view *view)
{
    int margin = (view->pitch - view->c) / 2;
    size_t count = (size_t)view->n * view->h * view->w * view->pitch;
    const uint32_t *wide =
        test_from_device(device, (float *)view->data - margin, count * sizeof(float));
    for (size_t i = 0; i < count; i++) {
        int channel = (int)(i % view->pitch) - margin;
        if ((channel < 0 || channel >= view->c) && wide[i] != UINT32_MAX)
            FAIL("%s wrote to channel %d of a view of %d", device->description, channel, view->c);
    }
}
