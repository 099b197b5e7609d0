/* The CPU runs each op as it is called, so it has no graphs, and no all-reduce is ever pending. */
#include "train/cpu/device.h"

#include "base/clock.h"
#include "train/cpu/ops.h"

enum { YD__CPU_PEAK_ROUNDS = 200000, YD__CPU_LEAST_RECOMPUTE_THRESHOLD = 1 << 30 };

void yd__cpu_graph_launch(yd__device *device, uint64_t key, void (*work)(void *context),
                          void *context)
{
    (void)device;
    (void)key;
    work(context);
}

void yd__cpu_graph_clear(yd__device *device)
{
    (void)device;
}

void yd__cpu_all_reduce(yd__device *device, void *data, size_t count, yd_dtype type)
{
    yd__cpu *cpu = yd__cpu_of(device);
    if (cpu->status == YD_OK && cpu->settings.world_size > 1)
        cpu->status =
            yd_group_all_reduce(cpu->settings.group, data, count, type, YD_REDUCE_SUM, &cpu->error);
}

void yd__cpu_all_reduce_async(yd__device *device, void *data, size_t count, yd_dtype type)
{
    yd__cpu_all_reduce(device, data, count, type);
}

void yd__cpu_all_reduce_wait(yd__device *device)
{
    (void)device;
}

static const yd__train_ops yd__cpu_train_ops = {
    YD__TRAIN_OPS(YD__CPU_OP_ENTRY, YD__CPU_QUERY_ENTRY)};

void yd__cpu_enable_training(yd__device *device, int64_t available_bytes)
{
    yd__cpu *cpu = yd__cpu_of(device);
    cpu->train_kernels = yd__cpu_train_kernels_for(cpu->kernels);
    device->train = &yd__cpu_train_ops;
    /* Recomputing saves nearly half the memory, and costs about a twentieth of the time. */
    device->recompute_threshold =
        (size_t)YD__MAX(available_bytes / 4, (int64_t)YD__CPU_LEAST_RECOMPUTE_THRESHOLD);
}

static void yd__cpu_peak_task(void *context, int task, int thread)
{
    (void)thread;
    ((const yd__cpu *)context)->train_kernels->peak_flops(YD__CPU_PEAK_ROUNDS, (float)(task + 1));
}

double yd__cpu_peak(yd__device *device)
{
    if (device->train != &yd__cpu_train_ops) return 0;
    yd__cpu *cpu = yd__cpu_of(device);
    const int tasks = 64 * yd__pool_size(cpu->pool);
    const double operations =
        2.0 * (int)YD__TALLEST_TILE * cpu->kernels->lanes * (int)YD__CPU_PEAK_ROUNDS * tasks;
    double peak = 0;
    for (int trial = 0; trial < 10; trial++) {
        const double started = yd__seconds();
        yd__pool_run(cpu->pool, tasks, yd__cpu_peak_task, cpu);
        const double rate = operations / (yd__seconds() - started);
        peak = YD__MAX(peak, rate);
    }
    return peak;
}
