/* From --device to an open device: the CPU, or a GPU if the build has a driver. */
#ifndef YD__INFER_DEVICE_H
#define YD__INFER_DEVICE_H

#include "infer/device_options.h"

enum { YD__MAX_GPUS = 64 };

typedef enum yd__device_kind {
    YD__DEVICE_ANY, /* a GPU if there is one */
    YD__DEVICE_CPU,
    YD__DEVICE_GPU
} yd__device_kind;

typedef struct yd__device_request {
    const char *text;       /* --device as typed */
    const char *gpu_option; /* an option, as typed, that the CPU cannot honour; or NULL */
    yd__device_kind kind;
    int gpu_count; /* 0 stands for 0, 1, 2 and so on */
    int gpus[YD__MAX_GPUS];
} yd__device_request;

YD__SHARED const char *yd__device_gpu_option(const yd__device_options *options);
YD__SHARED yd_status yd__device_request_read(const char *text, const char *gpu_option,
                                             yd__device_request *request, yd_error *err);

/* `driver` is NULL in a build without one. Refuses a request that needs it then, and a driver from
 * another release. It makes no CUDA call, so ranks can be started after it. */
YD__SHARED yd_status yd__device_request_check(const yd__device_request *request,
                                              const yd__driver *driver, yd_error *err);

/* The GPU that will be opened, or why there is none. */
typedef struct yd__gpu {
    const yd__driver *driver; /* NULL if there is none */
    int index;
    yd__precision precision;
    yd_error why_not;
} yd__gpu;

/* The caller sets the index and the precision. Finding no GPU is a failure only if the request is
 * for one. With `may_be_alone`, a process that sees a single GPU takes it, whatever the index. */
YD__SHARED yd_status yd__gpu_probe(const yd__device_request *request, const yd__driver *driver,
                                   bool may_be_alone, yd__gpu *gpu, yd_error *err);

/* Before a thread uses the device, unless it has opened it and touched no other GPU since. */
static inline void yd__gpu_select(const yd__gpu *gpu)
{
    if (gpu->driver) gpu->driver->select(gpu->index);
}

/* Opens that GPU, or else the CPU. It fills in the settings' index, precision and kernels. */
YD__SHARED yd_status yd__device_open(const yd__device_request *request, const yd__gpu *gpu,
                                     yd__device_settings settings, yd__device **device,
                                     yd_error *err);
/* Logs why the device is slower than it could be, if it is. */
YD__SHARED void yd__device_explain(const yd__device_request *request, const yd__gpu *gpu,
                                   const yd__log *log);

/* New device memory that holds a copy of `host`, or zeros if that is NULL. Returns once it does,
 * and NULL in *memory on failure. `what` is a noun for the error: "weights". */
YD__SHARED yd_status yd__device_alloc_copy(yd__device *device, const void *host, size_t bytes,
                                           const char *what, void **memory, yd_error *err);

#endif
