#include "cuda/runtime/replay.cuh"

/* CUDA keeps a graph that is queued until it has run. */
static void yd__replay_drop(yd__recording *recording)
{
    if (recording->graph) cudaGraphExecDestroy(recording->graph);
    *recording = yd__recording();
}

/* The key's place; failing that, the least recently used, emptied. */
static yd__recording *yd__replay_place(yd__cuda_recordings *recordings, uint64_t key)
{
    yd__recording *oldest = recordings->kept;
    for (yd__recording &recording : recordings->kept) {
        if (recording.last_use > 0 && recording.key == key) return &recording;
        if (recording.last_use < oldest->last_use) oldest = &recording;
    }
    yd__replay_drop(oldest);
    oldest->key = key;
    return oldest;
}

/* Thread-local, so that the host program's other threads stay free to call CUDA. One that waits for
 * the whole card still invalidates the capture. A lone rank then leaves *recorded NULL; among
 * several, the others would replay collectives that this one has not captured. */
static void yd__replay_record(yd__cuda *cuda, void (*work)(void *context), void *context,
                              cudaGraphExec_t *recorded)
{
    const char *what = "recording a CUDA graph (--no-graph turns them off)";
    if (!yd__cuda_check(
            cuda, cudaStreamBeginCapture(cuda->stream, cudaStreamCaptureModeThreadLocal), what))
        return;
    work(context);
    cudaGraph_t graph = nullptr;
    const cudaError_t result = cudaStreamEndCapture(cuda->stream, &graph);
    if (result == cudaErrorStreamCaptureInvalidated) {
        const yd_error first = cuda->error;
        const bool has_failed = cuda->status != YD_OK;
        yd__cuda_clear_failure(cuda);
        if (cuda->settings.world_size > 1)
            yd__cuda_fail(cuda, YD_ERR_DEVICE,
                          "the capture of a CUDA graph was invalidated, as by another thread's "
                          "cudaDeviceSynchronize; --no-graph turns graphs off%s%s",
                          has_failed ? ". " : "", has_failed ? first.text : "");
    } else if (yd__cuda_check(cuda, result, what)) {
        yd__cuda_check(cuda, cudaGraphInstantiate(recorded, graph, 0), what);
    }
    if (graph) cudaGraphDestroy(graph);
}

/* The first use runs plainly: it loads the kernels and lets NCCL connect, and work that comes only
 * once is not worth a recording. */
void yd__cuda_graph_launch(yd__device *device, uint64_t key, void (*work)(void *context),
                           void *context)
{
    yd__cuda *cuda = yd__cuda_of(device);
    const yd__device_settings *settings = &cuda->settings;
    if (!settings->use_graphs || (settings->reduces_on_host && settings->world_size > 1))
        return work(context);
    if (cuda->status != YD_OK) return;

    yd__recording *recording = yd__replay_place(cuda->recordings, key);
    const bool is_new = recording->last_use == 0;
    recording->last_use = ++cuda->recordings->uses;
    if (is_new) return work(context);
    if (!recording->graph) yd__replay_record(cuda, work, context, &recording->graph);
    if (cuda->status != YD_OK) return;
    if (!recording->graph) return work(context);
    yd__cuda_check(cuda, cudaGraphLaunch(recording->graph, cuda->stream), "replaying a graph");
}

void yd__cuda_graph_clear(yd__device *device)
{
    yd__cuda *cuda = yd__cuda_of(device);
    if (!cuda->recordings) return;
    for (yd__recording &recording : cuda->recordings->kept) yd__replay_drop(&recording);
}
