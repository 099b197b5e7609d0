#include "cuda/runtime/queue.cuh"

#include "cuda/comm/communicator.cuh"
#include "cuda/runtime/replay.cuh"

enum { YD__QUEUE_MARKS = 64 };
#define YD__QUEUE_STUCK_SECONDS 20.0

struct yd__cuda_queue {
    cudaStream_t uploads, aside;
    cudaEvent_t handover; /* from one stream to another; a wait keeps the record that it saw */
    /* A mark whose event has been used again stands for the later mark, which is only stricter. */
    cudaEvent_t events[YD__QUEUE_MARKS];
    uint64_t last_mark, last_reached;
    bool forked, stuck;
};

static void yd__queue_new_stream(yd__cuda *cuda, cudaStream_t *stream)
{
    yd__cuda_check(cuda, cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking),
                   "making a stream");
}

static void yd__queue_new_event(yd__cuda *cuda, cudaEvent_t *event)
{
    yd__cuda_check(cuda, cudaEventCreateWithFlags(event, cudaEventDisableTiming),
                   "making an event");
}

void yd__cuda_queue_open(yd__cuda *cuda)
{
    yd__cuda_queue *queue = cuda->queue = YD__CUDA_NEW(yd__cuda_queue, 1);
    if (!queue) return yd__cuda_fail(cuda, YD_ERR_MEMORY, "out of memory");
    yd__queue_new_stream(cuda, &cuda->stream);
    yd__queue_new_stream(cuda, &queue->uploads);
    yd__queue_new_stream(cuda, &queue->aside);
    yd__queue_new_event(cuda, &queue->handover);
    for (cudaEvent_t &event : queue->events) yd__queue_new_event(cuda, &event);
}

void yd__cuda_queue_close(yd__cuda *cuda)
{
    yd__cuda_queue *queue = cuda->queue;
    if (queue && !queue->stuck) {
        for (cudaEvent_t event : queue->events)
            if (event) cudaEventDestroy(event);
        if (queue->handover) cudaEventDestroy(queue->handover);
        const cudaStream_t streams[] = {cuda->stream, queue->uploads, queue->aside};
        for (cudaStream_t stream : streams)
            if (stream) cudaStreamDestroy(stream);
    }
    yd__cuda_delete(queue);
}

static bool yd__queue_falls_idle(const yd__cuda *cuda)
{
    const double start = yd__cuda_seconds();
    const cudaStream_t streams[] = {cuda->stream, cuda->queue->uploads, cuda->queue->aside};
    for (cudaStream_t stream : streams)
        while (stream && cudaStreamQuery(stream) == cudaErrorNotReady) {
            if (yd__cuda_seconds() - start > YD__QUEUE_STUCK_SECONDS) return false;
            yd__cuda_pause(start);
        }
    return true;
}

bool yd__cuda_drain(yd__cuda *cuda)
{
    yd__cuda_queue *queue = cuda->queue;
    yd_error unread;
    if (!queue) return true;
    if (queue->stuck) return false;
    yd__cuda_all_reduce_wait(&cuda->device);
    if (yd__cuda_event_wait(&cuda->device, yd__cuda_event_record(&cuda->device), &unread) == YD_OK)
        return true;
    yd__cuda_graph_clear(&cuda->device);
    queue->stuck = !yd__communicator_close(cuda) || !yd__queue_falls_idle(cuda);
    if (queue->stuck) YD__WARN(cuda->settings.log, "GPU %d does not stop", cuda->settings.index);
    return !queue->stuck;
}

static void yd__queue_order(yd__cuda *cuda, cudaStream_t earlier, cudaStream_t later)
{
    const cudaEvent_t event = cuda->queue->handover;
    if (cuda->status == YD_OK &&
        yd__cuda_check(cuda, cudaEventRecord(event, earlier), "ordering two streams"))
        yd__cuda_check(cuda, cudaStreamWaitEvent(later, event, 0), "ordering two streams");
}

cudaStream_t yd__cuda_fork(yd__cuda *cuda)
{
    yd__queue_order(cuda, cuda->stream, cuda->queue->aside);
    cuda->queue->forked = true;
    return cuda->queue->aside;
}

/* While recording, to wait for a stream that is not part of the recording is an error. */
void yd__cuda_all_reduce_wait(yd__device *device)
{
    yd__cuda *cuda = yd__cuda_of(device);
    if (cuda->queue->forked) yd__queue_order(cuda, cuda->queue->aside, cuda->stream);
    cuda->queue->forked = false;
}

static void yd__queue_copy(yd__cuda *cuda, void *to, const void *from, size_t bytes,
                           cudaMemcpyKind kind, cudaStream_t stream)
{
    if (cuda->status == YD_OK && bytes > 0)
        yd__cuda_check(cuda, cudaMemcpyAsync(to, from, bytes, kind, stream), "copying");
}

void yd__cuda_upload(yd__device *device, void *to, const void *host, size_t bytes)
{
    yd__cuda *cuda = yd__cuda_of(device);
    yd__queue_copy(cuda, to, host, bytes, cudaMemcpyHostToDevice, cuda->stream);
}

static cudaEvent_t yd__queue_event(const yd__cuda *cuda, uint64_t mark)
{
    return cuda->queue->events[mark % YD__QUEUE_MARKS];
}

void yd__cuda_prefetch(yd__device *device, void *to, const void *host, size_t bytes, uint64_t after)
{
    yd__cuda *cuda = yd__cuda_of(device);
    const cudaStream_t uploads = cuda->queue->uploads;
    if (cuda->status == YD_OK && after > cuda->queue->last_reached)
        yd__cuda_check(cuda, cudaStreamWaitEvent(uploads, yd__queue_event(cuda, after), 0),
                       "ordering an upload");
    yd__queue_copy(cuda, to, host, bytes, cudaMemcpyHostToDevice, uploads);
    yd__queue_order(cuda, uploads, cuda->stream);
}

void yd__cuda_download(yd__device *device, void *host, const void *from, size_t bytes)
{
    yd__cuda *cuda = yd__cuda_of(device);
    yd__queue_copy(cuda, host, from, bytes, cudaMemcpyDeviceToHost, cuda->stream);
}

void yd__cuda_zero(yd__device *device, void *memory, size_t bytes)
{
    yd__cuda *cuda = yd__cuda_of(device);
    if (cuda->status == YD_OK && bytes > 0)
        yd__cuda_check(cuda, cudaMemsetAsync(memory, 0, bytes, cuda->stream), "clearing memory");
}

uint64_t yd__cuda_event_record(yd__device *device)
{
    yd__cuda *cuda = yd__cuda_of(device);
    const uint64_t mark = ++cuda->queue->last_mark;
    if (cuda->status == YD_OK)
        yd__cuda_check(cuda, cudaEventRecord(yd__queue_event(cuda, mark), cuda->stream), "marking");
    return mark;
}

/* The collectives are asked last: an abort lets the event pass, but voids the results. */
bool yd__cuda_event_query(yd__device *device, uint64_t mark)
{
    yd__cuda *cuda = yd__cuda_of(device);
    if (cuda->status != YD_OK || mark <= cuda->queue->last_reached) return true;
    const cudaError_t result = cudaEventQuery(yd__queue_event(cuda, mark));
    if (result != cudaErrorNotReady) yd__cuda_check(cuda, result, "running the queued work");
    yd__communicator_check(cuda);
    if (result == cudaSuccess) cuda->queue->last_reached = mark;
    return result == cudaSuccess || cuda->status != YD_OK;
}

/* It polls, because a collective whose peer has gone never ends. */
yd_status yd__cuda_event_wait(yd__device *device, uint64_t mark, yd_error *err)
{
    const yd__cuda *cuda = yd__cuda_of(device);
    const double start = yd__cuda_seconds();
    while (!yd__cuda_event_query(device, mark)) yd__cuda_pause(start);
    if (cuda->status != YD_OK) *err = cuda->error;
    return cuda->status;
}
