/* Work that repeats, as CUDA graphs. */
#include "cuda/train/ops.cuh"

/* CUDA keeps a graph that is queued until it has run. */
static void yd__graph_drop(yd__graph_entry *entry)
{
    if (entry->graph) cudaGraphExecDestroy(entry->graph);
    *entry = yd__graph_entry();
}

/* The key's place; failing that, the least recently used, emptied. */
static yd__graph_entry *yd__graph_find(yd__graph_cache *cache, uint64_t key)
{
    yd__graph_entry *oldest = cache->kept;
    for (yd__graph_entry &entry : cache->kept) {
        if (entry.last_use > 0 && entry.key == key) return &entry;
        if (entry.last_use < oldest->last_use) oldest = &entry;
    }
    yd__graph_drop(oldest);
    oldest->key = key;
    return oldest;
}

/* Thread-local, so that the host program's other threads stay free to call CUDA. One that waits for
 * the whole GPU still invalidates the capture. A lone rank then leaves *recorded NULL; among
 * several, the others would replay collectives that this one has not captured. */
static void yd__graph_capture(yd__cuda *cuda, void (*work)(void *context), void *context,
                              cudaGraphExec_t *captured)
{
    const char *what = "capturing a CUDA graph (--no-graph turns them off)";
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
        yd__cuda_check(cuda, cudaGraphInstantiate(captured, graph, 0), what);
    }
    if (graph) cudaGraphDestroy(graph);
}

/* The first use runs plainly: it loads the kernels and lets NCCL connect, and work that comes only
 * once is not worth a capture. */
void yd__cuda_graph_launch(yd__device *device, uint64_t key, void (*work)(void *context),
                           void *context)
{
    yd__cuda *cuda = yd__cuda_of(device);
    const yd__device_settings *settings = &cuda->settings;
    if (!settings->use_graphs || (settings->reduces_on_host && settings->world_size > 1))
        return work(context);
    if (cuda->status != YD_OK) return;

    yd__graph_entry *entry = yd__graph_find(&cuda->training->graphs, key);
    const bool is_new = entry->last_use == 0;
    entry->last_use = ++cuda->training->graphs.uses;
    if (is_new) return work(context);
    if (!entry->graph) yd__graph_capture(cuda, work, context, &entry->graph);
    if (cuda->status != YD_OK) return;
    if (!entry->graph) return work(context);
    yd__cuda_check(cuda, cudaGraphLaunch(entry->graph, cuda->stream), "launching a graph");
}

void yd__cuda_graph_clear(yd__device *device)
{
    yd__cuda *cuda = yd__cuda_of(device);
    for (yd__graph_entry &entry : cuda->training->graphs.kept) yd__graph_drop(&entry);
}
