/* Stream capture and its rules, and graphs. */
#include "work.h"

#include <thread>

namespace emu
{

struct Step {
    Action action;
    Steps after;
    std::shared_ptr<Series> series;
};

struct Graph {
    Gpu *gpu;
    std::vector<Step> steps; /* each comes after earlier ones only */
};

struct Capture {
    const Stream *origin; /* null once it has ended */
    cudaStreamCaptureMode mode;
    std::thread::id thread;
    bool is_void;
    std::vector<Step> steps;
};

} // namespace emu

struct CUgraph_st : emu::Graph {
};
struct CUgraphExec_st : emu::Graph {
};

namespace emu
{

static auto &graphs = *new Handles<CUgraph_st>;
static auto &executables = *new Handles<CUgraphExec_st>;

cudaError_t void_capture(Capture &capture, cudaError_t code, const std::string &why)
{
    capture.is_void = true;
    return refuse(code, "%s", why.c_str());
}

cudaError_t check_outside_capture(const Call &call)
{
    for (const Stream *stream : streams.live) {
        Capture *capture = stream->capture.get();
        if (!capture || capture->mode == cudaStreamCaptureModeRelaxed) continue;
        if (capture->mode == cudaStreamCaptureModeGlobal ||
            capture->thread == std::this_thread::get_id())
            return void_capture(*capture, cudaErrorStreamCaptureUnsupported,
                                text("%s during a capture", call.name));
    }
    return cudaSuccess;
}

cudaError_t capture_step(Stream &stream, Action action, const std::shared_ptr<Series> &series)
{
    Capture &capture = *stream.capture;
    if (capture.is_void) return remember(cudaErrorStreamCaptureInvalidated);
    if (!action) return cudaSuccess;
    capture.steps.push_back({std::move(action), stream.frontier, series});
    stream.frontier = {capture.steps.size() - 1};
    return cudaSuccess;
}

cudaError_t capture_wait(Stream &stream, const Event &event)
{
    if (!event.capture && !event.task) return cudaSuccess;
    if (!event.capture)
        return void_capture(*stream.capture, cudaErrorStreamCaptureIsolation,
                            "a capturing stream waited for work outside its capture");
    if (!event.capture->origin)
        return refuse(cudaErrorInvalidValue, "a stream waited for an event of an ended capture");
    if (stream.capture && stream.capture != event.capture)
        return void_capture(*stream.capture, cudaErrorStreamCaptureMerge,
                            "a capturing stream waited for an event of another capture");
    if (event.capture->is_void) return remember(cudaErrorStreamCaptureInvalidated);
    stream.capture = event.capture;
    stream.frontier.insert(event.frontier.begin(), event.frontier.end());
    return cudaSuccess;
}

static bool all_lead_to(const std::vector<Step> &steps, Steps reached)
{
    for (size_t i = steps.size(); i-- > 0;) {
        if (!reached.count(i)) return false;
        reached.insert(steps[i].after.begin(), steps[i].after.end());
    }
    return true;
}

template <typename T> static bool any_holds(const Handles<T> &handles, const Series &series)
{
    for (const Graph *graph : handles.live)
        for (const Step &step : graph->steps)
            if (step.series.get() == &series) return true;
    return false;
}

bool is_in_live_graph(const Series &series)
{
    return any_holds(graphs, series) || any_holds(executables, series);
}

} // namespace emu

using namespace emu;

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode)
{
    Call call(__func__);
    Stream &stream = stream_of(call, handle);
    if (stream.capture) return refuse(cudaErrorIllegalState, "the stream is capturing already");
    stream.capture =
        std::make_shared<Capture>(Capture{&stream, mode, std::this_thread::get_id(), false, {}});
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t *graph)
{
    Call call(__func__);
    Stream &origin = stream_of(call, handle);
    std::shared_ptr<Capture> capture = origin.capture;
    *graph = nullptr;
    if (!capture) return refuse(cudaErrorIllegalState, "the stream is not capturing");
    if (capture->origin != &origin)
        return void_capture(*capture, cudaErrorStreamCaptureUnmatched,
                            "a capture must end on the stream where it began");
    if (capture->mode != cudaStreamCaptureModeRelaxed &&
        capture->thread != std::this_thread::get_id())
        return void_capture(*capture, cudaErrorStreamCaptureWrongThread,
                            "a capture must end on the thread where it began");
    bool joined = all_lead_to(capture->steps, origin.frontier);
    std::vector<Step> steps = std::exchange(capture->steps, {});
    capture->origin = nullptr;
    for (Stream *stream : streams.live) {
        if (stream->capture != capture) continue;
        stream->capture = nullptr;
        stream->frontier.clear();
    }
    if (capture->is_void) return remember(cudaErrorStreamCaptureInvalidated);
    if (!joined)
        return refuse(cudaErrorStreamCaptureUnjoined,
                      "a stream that entered the capture was not joined back");
    *graph = graphs.add(new CUgraph_st{{origin.gpu, std::move(steps)}});
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long)
{
    Call call(__func__);
    *executable = executables.add(new CUgraphExec_st{graphs.get(call, graph)});
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle)
{
    Call call(__func__);
    const Graph &graph = executables.get(call, executable);
    Stream &stream = stream_of(call, handle);
    if (stream.capture)
        return void_capture(*stream.capture, cudaErrorStreamCaptureUnsupported,
                            "a graph was launched into a capture");
    if (stream.gpu != graph.gpu)
        return refuse(cudaErrorInvalidValue, "a graph was launched on another GPU");
    std::vector<TaskPointer> tasks;
    for (const Step &step : graph.steps) {
        std::vector<TaskPointer> after = {stream.last};
        for (size_t earlier : step.after) after.push_back(tasks[earlier]);
        tasks.push_back(make_task(step.action, std::move(after), step.series.get()));
    }
    tasks.push_back(stream.last);
    stream.last = make_task(nullptr, std::move(tasks));
    counters.graph_launches++;
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    Call call(__func__);
    graphs.destroy(&graphs.get(call, graph));
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable)
{
    Call call(__func__);
    executables.destroy(&executables.get(call, executable));
    return cudaSuccess;
}
