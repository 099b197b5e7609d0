/* The CPU runs each op as it is called, so it has no graphs, and no all-reduce is ever pending. */
#include "train/cpu/device.h"

#include "infer/cpu/ops.h"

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

void yd__cpu_all_reduce(yd__device *device, void *data, size_t count, yd__reduce_type type)
{
    yd__cpu *cpu = yd__cpu_of(device);
    if (cpu->status == YD_OK && cpu->settings.host_all_reduce)
        cpu->status =
            cpu->settings.host_all_reduce(cpu->settings.group, data, count, type, &cpu->error);
}

void yd__cpu_all_reduce_async(yd__device *device, void *data, size_t count, yd__reduce_type type)
{
    yd__cpu_all_reduce(device, data, count, type);
}

void yd__cpu_all_reduce_wait(yd__device *device)
{
    (void)device;
}

void yd__cpu_enable_training(yd__device *device)
{
    static const yd__train_ops ops = {YD__TRAIN_OPS(YD__CPU_OP_ENTRY, YD__CPU_QUERY_ENTRY)};
    device->train = &ops;
}
