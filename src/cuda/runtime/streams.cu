#include "cuda/runtime/streams.cuh"

enum { YD__STREAMS_EVENTS = 64 };
#define YD__STREAMS_STUCK_SECONDS 20.0

struct yd__cuda_streams {
    cudaStream_t uploads, collectives;
    cudaEvent_t ordering; /* from one stream to another; a wait keeps the record that it saw */
    /* An id whose event has been recorded again stands for the later record, which is only
     * stricter. */
    cudaEvent_t events[YD__STREAMS_EVENTS];
    uint64_t last_event, last_completed;
    bool forked, stuck;
};

static void yd__streams_new_stream(yd__cuda *cuda, cudaStream_t *stream)
{
    yd__cuda_check(cuda, cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking),
                   "making a stream");
}

static void yd__streams_new_event(yd__cuda *cuda, cudaEvent_t *event)
{
    yd__cuda_check(cuda, cudaEventCreateWithFlags(event, cudaEventDisableTiming),
                   "making an event");
}

void yd__cuda_streams_open(yd__cuda *cuda)
{
    yd__cuda_streams *state = cuda->streams = YD__CUDA_NEW(yd__cuda_streams, 1);
    if (!state) return yd__cuda_fail(cuda, YD_ERR_MEMORY, "out of memory");
    yd__streams_new_stream(cuda, &cuda->stream);
    yd__streams_new_stream(cuda, &state->uploads);
    yd__streams_new_stream(cuda, &state->collectives);
    yd__streams_new_event(cuda, &state->ordering);
    for (cudaEvent_t &event : state->events) yd__streams_new_event(cuda, &event);
}

void yd__cuda_streams_close(yd__cuda *cuda)
{
    yd__cuda_streams *state = cuda->streams;
    if (state && !state->stuck) {
        for (cudaEvent_t event : state->events)
            if (event) cudaEventDestroy(event);
        if (state->ordering) cudaEventDestroy(state->ordering);
        const cudaStream_t streams[] = {cuda->stream, state->uploads, state->collectives};
        for (cudaStream_t stream : streams)
            if (stream) cudaStreamDestroy(stream);
    }
    yd__cuda_delete(state);
}

static bool yd__streams_falls_idle(const yd__cuda *cuda)
{
    const double start = yd__cuda_seconds();
    const cudaStream_t streams[] = {cuda->stream, cuda->streams->uploads,
                                    cuda->streams->collectives};
    for (cudaStream_t stream : streams)
        while (stream && cudaStreamQuery(stream) == cudaErrorNotReady) {
            if (yd__cuda_seconds() - start > YD__STREAMS_STUCK_SECONDS) return false;
            yd__cuda_pause(start);
        }
    return true;
}

bool yd__cuda_drain(yd__cuda *cuda)
{
    yd__cuda_streams *state = cuda->streams;
    yd_error unread;
    if (!state) return true;
    if (state->stuck) return false;
    yd__cuda_join(cuda);
    if (yd__cuda_event_wait(&cuda->device, yd__cuda_event_record(&cuda->device), &unread) == YD_OK)
        return true;
    state->stuck = (cuda->hooks && !cuda->hooks->disconnect(cuda)) || !yd__streams_falls_idle(cuda);
    if (state->stuck) YD__WARN(cuda->settings.log, "GPU %d does not stop", cuda->settings.index);
    return !state->stuck;
}

static void yd__streams_order(yd__cuda *cuda, cudaStream_t earlier, cudaStream_t later)
{
    const cudaEvent_t event = cuda->streams->ordering;
    if (cuda->status == YD_OK &&
        yd__cuda_check(cuda, cudaEventRecord(event, earlier), "ordering two streams"))
        yd__cuda_check(cuda, cudaStreamWaitEvent(later, event, 0), "ordering two streams");
}

cudaStream_t yd__cuda_fork(yd__cuda *cuda)
{
    yd__streams_order(cuda, cuda->stream, cuda->streams->collectives);
    cuda->streams->forked = true;
    return cuda->streams->collectives;
}

/* During a capture, to wait for a stream that is not part of it is an error. */
void yd__cuda_join(yd__cuda *cuda)
{
    if (cuda->streams->forked) yd__streams_order(cuda, cuda->streams->collectives, cuda->stream);
    cuda->streams->forked = false;
}

static void yd__streams_copy(yd__cuda *cuda, void *to, const void *from, size_t bytes,
                             cudaMemcpyKind kind, cudaStream_t stream)
{
    if (cuda->status == YD_OK && bytes > 0)
        yd__cuda_check(cuda, cudaMemcpyAsync(to, from, bytes, kind, stream), "copying");
}

void yd__cuda_upload(yd__device *device, void *to, const void *host, size_t bytes)
{
    yd__cuda *cuda = yd__cuda_of(device);
    yd__streams_copy(cuda, to, host, bytes, cudaMemcpyHostToDevice, cuda->stream);
}

static cudaEvent_t yd__streams_event(const yd__cuda *cuda, uint64_t event_id)
{
    return cuda->streams->events[event_id % YD__STREAMS_EVENTS];
}

void yd__cuda_prefetch(yd__device *device, void *to, const void *host, size_t bytes, uint64_t after)
{
    yd__cuda *cuda = yd__cuda_of(device);
    const cudaStream_t uploads = cuda->streams->uploads;
    if (cuda->status == YD_OK && after > cuda->streams->last_completed)
        yd__cuda_check(cuda, cudaStreamWaitEvent(uploads, yd__streams_event(cuda, after), 0),
                       "ordering an upload");
    yd__streams_copy(cuda, to, host, bytes, cudaMemcpyHostToDevice, uploads);
    yd__streams_order(cuda, uploads, cuda->stream);
}

void yd__cuda_download(yd__device *device, void *host, const void *from, size_t bytes)
{
    yd__cuda *cuda = yd__cuda_of(device);
    yd__streams_copy(cuda, host, from, bytes, cudaMemcpyDeviceToHost, cuda->stream);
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
    const uint64_t event_id = ++cuda->streams->last_event;
    if (cuda->status == YD_OK)
        yd__cuda_check(cuda, cudaEventRecord(yd__streams_event(cuda, event_id), cuda->stream),
                       "recording an event");
    return event_id;
}

/* The collectives are asked last: an abort lets the event pass, but voids the results. */
bool yd__cuda_event_query(yd__device *device, uint64_t event_id)
{
    yd__cuda *cuda = yd__cuda_of(device);
    if (cuda->status != YD_OK || event_id <= cuda->streams->last_completed) return true;
    const cudaError_t result = cudaEventQuery(yd__streams_event(cuda, event_id));
    if (result != cudaErrorNotReady) yd__cuda_check(cuda, result, "running the queued work");
    if (cuda->hooks && cuda->status == YD_OK) cuda->hooks->poll(cuda);
    if (result == cudaSuccess) cuda->streams->last_completed = event_id;
    return result == cudaSuccess || cuda->status != YD_OK;
}

/* It polls, because a collective whose peer has gone never ends. */
yd_status yd__cuda_event_wait(yd__device *device, uint64_t event_id, yd_error *err)
{
    const yd__cuda *cuda = yd__cuda_of(device);
    const double start = yd__cuda_seconds();
    while (!yd__cuda_event_query(device, event_id)) yd__cuda_pause(start);
    if (cuda->status != YD_OK) *err = cuda->error;
    return cuda->status;
}
