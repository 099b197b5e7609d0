#include "infer/cpu/ops.h"

#include "base/memory.h"
#include "base/system.h"
#include "base/text.h"

#include <string.h>

enum {
    /* Few images at a time keep a layer's output in the cache for the next one. */
    YD__CPU_CHUNK_BYTES_PER_THREAD = 16 << 20
};

void yd__cpu_close(yd__device *device)
{
    yd__pool_destroy(yd__cpu_of(device)->pool);
    yd__free(device);
}

void *yd__cpu_alloc(yd__device *device, size_t bytes)
{
    char *memory = (char *)yd__alloc_aligned(bytes);
    (void)device;
    /* A step touches hundreds of megabytes, far more than the TLB covers with small pages. */
    if (memory) yd__system_use_huge_pages(memory, bytes);
    return memory;
}

void *yd__cpu_alloc_host(yd__device *device, size_t bytes)
{
    (void)device;
    return yd__alloc_aligned(bytes);
}

void yd__cpu_free(yd__device *device, void *memory)
{
    (void)device;
    yd__free_aligned(memory);
}

void yd__cpu_free_host(yd__device *device, void *memory)
{
    yd__cpu_free(device, memory);
}

size_t yd__cpu_free_bytes(yd__device *device)
{
    (void)device;
    return SIZE_MAX;
}

void yd__cpu_upload(yd__device *device, void *to, const void *from, size_t bytes)
{
    (void)device;
    if (bytes > 0) memcpy(to, from, bytes);
}

void yd__cpu_prefetch(yd__device *device, void *to, const void *from, size_t bytes, uint64_t after)
{
    (void)after;
    yd__cpu_upload(device, to, from, bytes);
}

void yd__cpu_download(yd__device *device, void *to, const void *from, size_t bytes)
{
    yd__cpu_upload(device, to, from, bytes);
}

void yd__cpu_zero(yd__device *device, void *memory, size_t bytes)
{
    (void)device;
    if (bytes > 0) memset(memory, 0, bytes);
}

uint64_t yd__cpu_event_record(yd__device *device)
{
    (void)device;
    return 1;
}

bool yd__cpu_event_query(yd__device *device, uint64_t event)
{
    (void)device;
    (void)event;
    return true;
}

yd_status yd__cpu_event_wait(yd__device *device, uint64_t event, yd_error *err)
{
    const yd__cpu *cpu = yd__cpu_of(device);
    (void)event;
    if (cpu->status != YD_OK) *err = cpu->error;
    return cpu->status;
}

static const yd__infer_ops yd__cpu_ops = {YD__INFER_OPS(YD__CPU_OP_ENTRY, YD__CPU_QUERY_ENTRY)};

static yd_status yd__cpu_pick_kernels(const char *name, const yd__cpu_kernels **kernels,
                                      yd_error *err)
{
    const yd__cpu_kernels *sets[YD__CPU_MAX_KERNEL_SETS];
    char names[64] = "";
    for (int i = 0, count = yd__cpu_kernel_sets(sets); i < count; i++) {
        *kernels = sets[i];
        if (!name || strcmp(name, (*kernels)->name) == 0) return YD_OK;
        size_t used = strlen(names);
        yd__format(names + used, sizeof names - used, "%s%s", used ? ", " : "", (*kernels)->name);
    }
    return YD__FAIL(err, YD_ERR_ARG, "this processor has no '%s' kernels; it has %s", name, names);
}

yd_status yd__cpu_open(const yd__device_settings *settings, yd__device **device, yd_error *err)
{
    const yd__cpu_kernels *kernels = NULL;
    YD__TRY(yd__cpu_pick_kernels(settings->kernels, &kernels, err));
    yd__cpu *cpu = YD__NEW(yd__cpu, 1);
    if (!cpu) return YD__FAIL_MEMORY(err);
    yd_status status = yd__pool_create(settings->threads, &cpu->pool, err);
    if (status != YD_OK) {
        yd__free(cpu);
        return status;
    }
    int threads = yd__pool_size(cpu->pool);
    cpu->kernels = kernels;
    cpu->settings = *settings;
    cpu->device.ops = &yd__cpu_ops;
    cpu->device.precision = YD__PRECISION_FP32;
    cpu->device.folds_upsampling = true;
    cpu->device.pitch_padding = YD__LINE_FLOATS;
    cpu->device.image_pitch = YD__IMAGE_CHANNELS;
    cpu->device.element_bytes = sizeof(float);
    cpu->device.chunk_bytes = (size_t)threads * YD__CPU_CHUNK_BYTES_PER_THREAD;
    yd__format(cpu->device.description, sizeof cpu->device.description, "CPU (%s, %d thread%s)",
               kernels->name, threads, yd__plural(threads));
    *device = &cpu->device;
    return YD_OK;
}
