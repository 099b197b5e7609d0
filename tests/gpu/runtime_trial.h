/* What the tests of the CUDA backend's runtime share. */
#ifndef TESTS_GPU_RUNTIME_TRIAL_H
#define TESTS_GPU_RUNTIME_TRIAL_H

#include "cuda/runtime/device.cuh"

extern "C" {
#include "dist/gpu.h"
#include "support/devices.h"
#include "support/ranks.h"
}

#include <emulator.h>
#include <stdlib.h>

static inline const yd__driver *driver()
{
    return yd_cuda_train_driver();
}

/* The emulator reads its variables when CUDA starts. */
static inline void set(const char *name, const char *value)
{
    CHECK_EQ(setenv(name, value, 1), 0);
}

static inline yd_status probe(int index, yd__precision precision)
{
    return driver()->probe(index, &precision, &test_error);
}

static inline yd__precision choice_of_gpu(int index)
{
    yd__precision precision = YD__PRECISION_AUTO;
    CHECK_OK(driver()->probe(index, &precision, &test_error));
    return precision;
}

static inline yd__device_settings lone_settings()
{
    yd__device_settings settings = YD__ZERO;
    settings.use_graphs = true;
    settings.world_size = 1;
    settings.log = &test_log;
    settings.kernels = "simple"; /* which leaves the start-up check nothing to compare */
    return settings;
}

static inline yd__device *open_device(const yd__device_settings &settings)
{
    yd__device *device = nullptr;
    CHECK_OK(driver()->open(&settings, &device, &test_error));
    return device;
}

/* Values on the device, and their pinned twin. */
template <typename T> struct Array {
    yd__device *device;
    size_t count;
    T *data, *host;

    Array(yd__device *owner, size_t length)
        : device(owner), count(length), data((T *)owner->ops->alloc(owner, length * sizeof(T))),
          host((T *)owner->ops->alloc_host(owner, length * sizeof(T)))
    {
        CHECK(data);
        CHECK(host);
    }

    ~Array()
    {
        device->ops->free(device, data);
        device->ops->free_host(device, host);
    }

    /* Sets value i to factor * (i % 7 + 1). */
    void fill(double factor)
    {
        for (size_t i = 0; i < count; i++) host[i] = (T)(factor * (double)(i % 7 + 1));
        device->ops->upload(device, data, host, count * sizeof(T));
    }

    void check(double factor)
    {
        device->ops->download(device, host, data, count * sizeof(T));
        CHECK_OK(yd__device_finish(device, &test_error));
        for (size_t i = 0; i < count; i++) CHECK_NEAR(host[i], factor * (double)(i % 7 + 1), 0);
    }

    void scale(float factor)
    {
        device->train->scale(device, data, count, factor);
    }
};

/* Closing must leave no memory, stream, event, graph or communicator behind. */
template <typename Run> static void with_device(const yd__device_settings &settings, Run run)
{
    yd__device *device = open_device(settings);
    run(device);
    device->ops->close(device);
    CHECK_INT(emulator_count().live_objects, 0);
}

template <typename Work> static void replay(yd__device *device, uint64_t key, Work work)
{
    device->train->graph_launch(
        device, key, [](void *context) { (*(Work *)context)(); }, &work);
}

static inline yd__device_settings rank_settings(yd_group *group)
{
    yd__device_settings settings = lone_settings();
    settings.index = settings.rank = yd_group_rank(group);
    settings.world_size = yd_group_size(group);
    settings.group = group;
    settings.host = yd__group_host_collectives();
    return settings;
}

static inline void check_open_fails(const yd__device_settings &settings, const char *message)
{
    yd__device *device = nullptr;
    CHECK_REFUSED(driver()->open(&settings, &device, &test_error), message);
    CHECK_INT(emulator_count().live_objects, 0);
}

#endif
