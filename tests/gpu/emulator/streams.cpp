/* Tasks, streams, events and host functions. */
#include "memory.h"
#include "work.h"

#include <algorithm>
#include <chrono>
#include <future>

namespace emu
{

Handles<Stream> &streams = *new Handles<Stream>;
static Handles<Event> &events = *new Handles<Event>;
/* The unfinished work of destroyed streams. */
static auto &abandoned = *new std::vector<std::pair<const Gpu *, TaskPointer>>;

static bool is_done(const TaskPointer &task)
{
    return !task || task->done;
}

TaskPointer make_task(Action action, std::vector<TaskPointer> after, Series *series)
{
    static uint64_t made;
    if (series && !series->empty()) after.push_back(series->back());
    after.erase(std::remove_if(after.begin(), after.end(), is_done), after.end());
    /* The last runs first. Newest first is what upsets a missing wait most often. */
    std::sort(after.begin(), after.end(),
              [](const TaskPointer &a, const TaskPointer &b) { return a->number < b->number; });
    if (after.size() > 1 && shuffler() % 4 == 0) std::shuffle(after.begin(), after.end(), shuffler);
    auto task = std::make_shared<Task>(Task{std::move(action), std::move(after), ++made});
    if (series) series->push_back(task);
    return task;
}

bool advance(const TaskPointer &task)
{
    if (is_done(task)) return true;
    std::vector<TaskPointer> path = {task};
    while (!path.empty()) {
        Task &next = *path.back();
        while (!next.after.empty() && next.after.back()->done) next.after.pop_back();
        if (!next.after.empty()) {
            path.push_back(next.after.back());
            continue;
        }
        if (next.action && !next.action()) break;
        next.action = nullptr;
        next.done = true;
        path.pop_back();
    }
    close_memory();
    return path.empty();
}

bool poll(const TaskPointer &task)
{
    if (is_done(task)) return true;
    if (task->polls == 2) return advance(task);
    task->polls++;
    return false;
}

void synchronize(Call &call, TaskPointer task)
{
    counters.synchronizations++;
    while (!advance(task)) call.pause();
}

Stream &stream_of(const Call &call, cudaStream_t handle)
{
    if (!handle) fault("%s used the default stream, which no other stream waits for", call.name);
    Stream &stream = streams.get(call, handle);
    if (stream.awaits_collective)
        fault("%s used a stream while a collective for it was still ncclInProgress", call.name);
    return stream;
}

cudaError_t submit(const Call &call, Stream &stream, Action action,
                   const std::shared_ptr<Series> &series)
{
    EMU_TRY(call.usable());
    if (stream.capture) return capture_step(stream, std::move(action), series);
    stream.last = make_task(std::move(action), {stream.last}, series.get());
    return cudaSuccess;
}

void finish_gpu(Call &call, const Gpu &gpu)
{
    std::vector<TaskPointer> tasks;
    for (const Stream *stream : streams.live)
        if (stream->gpu == &gpu) tasks.push_back(stream->last);
    for (const auto &[owner, task] : abandoned)
        if (owner == &gpu) tasks.push_back(task);
    synchronize(call, make_task(nullptr, tasks));
}

static cudaError_t check_host_may_wait(const Call &call, const Stream &stream)
{
    if (!stream.capture) return check_outside_capture(call);
    return void_capture(*stream.capture, cudaErrorStreamCaptureUnsupported,
                        text("%s on a stream that is capturing", call.name));
}

static cudaError_t check_host_may_wait(const Call &call, const Event &event)
{
    if (!event.capture) return check_outside_capture(call);
    return void_capture(*event.capture, cudaErrorCapturedEvent,
                        text("%s on an event that was last recorded in a capture", call.name));
}

} // namespace emu

using namespace emu;

cudaError_t cudaDeviceSynchronize()
{
    Call call(__func__);
    EMU_TRY(call.usable());
    for (const Stream *stream : streams.live)
        if (stream->gpu == &call.gpu() && stream->capture)
            return check_host_may_wait(call, *stream);
    finish_gpu(call, call.gpu());
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned)
{
    Call call(__func__);
    EMU_TRY(call.usable());
    *stream = streams.add(new Stream{&call.gpu(), {}, {}, {}, false});
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t handle)
{
    Call call(__func__);
    Stream &stream = stream_of(call, handle);
    if (stream.capture) fault("a stream was destroyed while it was capturing");
    if (!is_done(stream.last)) abandoned.emplace_back(stream.gpu, stream.last);
    streams.destroy(handle);
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t handle)
{
    Call call(__func__);
    Stream &stream = stream_of(call, handle);
    EMU_TRY(check_host_may_wait(call, stream));
    return poll(stream.last) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle)
{
    Call call(__func__);
    Stream &stream = stream_of(call, handle);
    EMU_TRY(check_host_may_wait(call, stream));
    synchronize(call, stream.last);
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream_handle, cudaEvent_t event_handle, unsigned)
{
    Call call(__func__);
    Stream &stream = stream_of(call, stream_handle);
    const Event &event = events.get(call, event_handle);
    if (stream.capture || event.capture) return capture_wait(stream, event);
    stream.last = make_task(nullptr, {stream.last, event.task});
    return cudaSuccess;
}

/* As on a GPU, the function runs on a thread of the runtime's, and blocks only its stream. */
cudaError_t cudaLaunchHostFunc(cudaStream_t handle, cudaHostFn_t function, void *user)
{
    Call call(__func__);
    return submit(
        call, stream_of(call, handle), [=, running = std::shared_future<void>()]() mutable {
            close_memory();
            if (!running.valid())
                running = std::async(std::launch::async, [function, user] {
                    in_host_function = true;
                    function(user);
                });
            return running.wait_for(std::chrono::milliseconds(1)) == std::future_status::ready;
        });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned)
{
    Call call(__func__);
    EMU_TRY(call.usable());
    *event = events.add(new Event{&call.gpu(), {}, {}, {}});
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t handle)
{
    Call call(__func__);
    events.destroy(&events.get(call, handle));
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event_handle, cudaStream_t stream_handle)
{
    Call call(__func__);
    Stream &stream = stream_of(call, stream_handle);
    Event &event = events.get(call, event_handle);
    if (event.gpu != stream.gpu)
        return refuse(cudaErrorInvalidResourceHandle, "an event was recorded on another GPU");
    EMU_TRY(submit(call, stream, nullptr));
    event.task = stream.capture ? nullptr : stream.last;
    event.capture = stream.capture;
    event.frontier = stream.frontier;
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t handle)
{
    Call call(__func__);
    const Event &event = events.get(call, handle);
    EMU_TRY(check_host_may_wait(call, event));
    return poll(event.task) ? cudaSuccess : cudaErrorNotReady;
}
