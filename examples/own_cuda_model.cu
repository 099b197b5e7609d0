/* A CUDA model that is not YOLO, on the host logic alone: a small dense network with its own
 * kernels, which learns a surface. It trains on any number of GPUs, all-reduces each layer's
 * gradient while the backward pass goes on, and after a kill resumes to the same bits.
 *
 *     nvcc -arch=sm_80 -I. -DYOLODIST_CUDA -DYOLODIST_ONLY_DIST examples/own_cuda_model.cu \
 *         yolodist_cuda.cu -o own_cuda_model
 *     ./own_cuda_model --nproc-per-node 4 --max-restarts 3
 */
#define YOLODIST_IMPLEMENTATION
#include "yolodist.h"

#include <algorithm>
#include <chrono>
#include <cuda_runtime.h>
#include <math.h>
#include <stdio.h>
#include <vector>

#define TRY(call)                                                                                  \
    if (const yd_status failure = (call)) return failure
#define CUDA(call) TRY(check_cuda(call, error))

constexpr int POINTS = 512, TEST_POINTS = 256, WIDTH = 16, LAYERS = 3, THREADS = 64;

/* A layer has a row of weights for each output, and each row ends with its bias. */
struct Layer {
    int inputs, outputs, offset;
    constexpr int size() const
    {
        return (inputs + 1) * outputs;
    }
};
constexpr Layer layers[LAYERS] = {
    {2, WIDTH, 0}, {WIDTH, WIDTH, 3 * WIDTH}, {WIDTH, 1, (WIDTH + 4) * WIDTH}};
constexpr int WEIGHTS = layers[LAYERS - 1].offset + layers[LAYERS - 1].size();

struct Model {
    float weights[WEIGHTS], velocity[WEIGHTS];
};

/* On the GPU. values[i] is the input of layer i, and deltas[i] the gradient before its tanh. */
static struct Memory {
    Model model;
    float gradient[WEIGHTS], targets[POINTS];
    float values[LAYERS + 1][POINTS * WIDTH], deltas[LAYERS + 1][POINTS * WIDTH];
} * memory;
static cudaStream_t compute, collectives;
static cudaEvent_t event;

static int seed = 0, batch_size = 64, epochs = 100, save_every = 100;
static double rate = 0.2;
static const char *path = "own_cuda_model.zip";

/* All ranks hold the same. With the options, it is all that a run depends on. */
static int step;
static Model model;
static const yd_part state[] = {{"step", &step, sizeof step}, {"model", &model, sizeof model}};

/* In each kernel one thread writes one value and adds in a fixed order, so the bits repeat. */
static __global__ void forward(int count, Layer layer, const float *weights, const float *x,
                               float *y)
{
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    const float *row = weights + layer.offset + i % layer.outputs * (layer.inputs + 1);
    float sum = row[layer.inputs];
    for (int k = 0; k < layer.inputs; k++) sum += row[k] * x[i / layer.outputs * layer.inputs + k];
    y[i] = tanhf(sum);
}

/* Of half the squared error, averaged over the global batch. */
static __global__ void loss_gradient(int count, int batch, const float *y, const float *targets,
                                     float *dy)
{
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) dy[i] = (y[i] - targets[i]) * (1 - y[i] * y[i]) / (float)batch;
}

static __global__ void backward_weights(int count, Layer layer, int samples, const float *x,
                                        const float *dy, float *gradient)
{
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    const int output = i / (layer.inputs + 1), k = i % (layer.inputs + 1);
    float sum = 0;
    for (int n = 0; n < samples; n++)
        sum += dy[n * layer.outputs + output] * (k < layer.inputs ? x[n * layer.inputs + k] : 1);
    gradient[layer.offset + i] = sum;
}

static __global__ void backward_data(int count, Layer layer, const float *weights, const float *x,
                                     const float *dy, float *dx)
{
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    const float *column = weights + layer.offset + i % layer.inputs;
    float sum = 0;
    for (int k = 0; k < layer.outputs; k++)
        sum += column[k * (layer.inputs + 1)] * dy[i / layer.inputs * layer.outputs + k];
    dx[i] = sum * (1 - x[i] * x[i]);
}

static __global__ void sgd(int count, float step_size, const float *gradient, Model *to)
{
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    to->velocity[i] = 0.9f * to->velocity[i] + gradient[i];
    to->weights[i] -= step_size * to->velocity[i];
}

static yd_status check_cuda(cudaError_t result, yd_error *error)
{
    if (result == cudaSuccess) return YD_OK;
    snprintf(error->text, sizeof error->text, "CUDA failed: %s", cudaGetErrorString(result));
    return YD_ERR_DEVICE;
}

/* As kernel<<<blocks, THREADS, 0, compute>>>(count, arguments...), but `count` may be 0. */
template <typename... Parameters>
static cudaError_t launch(void (*kernel)(int, Parameters...), int count,
                          std::common_type_t<Parameters>... arguments)
{
    void *addresses[] = {&count, &arguments...};
    return cudaLaunchKernel(kernel, count / THREADS + 1, THREADS, addresses, 0, compute);
}

static cudaError_t make_wait(cudaStream_t later, cudaStream_t earlier)
{
    const cudaError_t result = cudaEventRecord(event, earlier);
    return result == cudaSuccess ? cudaStreamWaitEvent(later, event) : result;
}

/* Points are numbered, and those from POINTS on are kept for the test. */
static float make_point(int number, float *x)
{
    for (int k = 0; k < 2; k++) x[k] = (float)(2 * yd_sample_random(0, 0, number, k) - 1);
    return 0.8f * sinf(2 * x[0]) * cosf(2 * x[1]);
}

static yd_status predict(const int *points, int count, yd_error *error)
{
    float x[POINTS][2], targets[POINTS];
    for (int n = 0; n < count; n++) targets[n] = make_point(points[n], x[n]);
    CUDA(cudaMemcpyAsync(memory->values[0], x, count * sizeof *x, cudaMemcpyHostToDevice, compute));
    CUDA(cudaMemcpyAsync(memory->targets, targets, count * sizeof *targets, cudaMemcpyHostToDevice,
                         compute));
    for (int i = 0; i < LAYERS; i++)
        CUDA(launch(forward, count * layers[i].outputs, layers[i], memory->model.weights,
                    memory->values[i], memory->values[i + 1]));
    return YD_OK;
}

static yd_status take_step(yd_group *group, int batches, yd_error *error)
{
    const int start = step % batches * batch_size, size = std::min(batch_size, POINTS - start);
    int order[POINTS], first = 0, count = 0;
    TRY(yd_sample_order(seed, step / batches, order, POINTS, error));
    TRY(yd_batch_split(size, yd_group_rank(group), yd_group_size(group), &first, &count, error));
    TRY(predict(order + start + first, count, error));
    CUDA(launch(loss_gradient, count, size, memory->values[LAYERS], memory->targets,
                memory->deltas[LAYERS]));
    for (int i = LAYERS - 1; i >= 0; i--) {
        const Layer layer = layers[i];
        const float *x = memory->values[i], *dy = memory->deltas[i + 1];
        CUDA(launch(backward_weights, layer.size(), layer, count, x, dy, memory->gradient));
        /* This layer's gradient travels while the layers before it are computed. */
        CUDA(make_wait(collectives, compute));
        TRY(yd_group_gpu_all_reduce(group, memory->gradient + layer.offset, layer.size(),
                                    YD_FLOAT32, YD_REDUCE_SUM, collectives, error));
        if (i > 0)
            CUDA(launch(backward_data, count * layer.inputs, layer, memory->model.weights, x, dy,
                        memory->deltas[i]));
    }
    CUDA(make_wait(compute, collectives));
    CUDA(launch(sgd, WEIGHTS, (float)rate, memory->gradient, &memory->model));
    step++;
    return YD_OK;
}

/* Rank 0 gives all ranks the saved model, or a random one. */
static yd_status load(yd_group *group, yd_options *options, yd_error *error)
{
    yd_checkpoint *saved = nullptr;
    TRY(yd_checkpoint_open(group, path, options, &saved, error));
    for (int i = 0; i < WEIGHTS && yd_group_rank(group) == 0; i++)
        model.weights[i] = (float)(yd_sample_random(seed, 1, i, 0) - 0.5);
    const yd_status status = saved ? yd_checkpoint_read(saved, state, 2, error) : YD_OK;
    yd_checkpoint_close(saved);
    TRY(status);
    CUDA(cudaMemcpyAsync(&memory->model, &model, sizeof model, cudaMemcpyHostToDevice, compute));
    return yd_group_gpu_broadcast(group, &memory->model, sizeof model, compute, error);
}

/* The barrier fails if a collective was aborted, so no invalid value comes through. */
static yd_status download(yd_group *group, void *to, const void *from, size_t size, yd_error *error)
{
    TRY(yd_group_gpu_barrier(group, compute, error));
    CUDA(cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToHost, compute));
    return check_cuda(cudaStreamSynchronize(compute), error);
}

static yd_status train(yd_group *group, const yd_options *options, yd_error *error)
{
    const int batches = (POINTS + batch_size - 1) / batch_size;
    yd_status status = YD_OK;
    while (status == YD_OK && step < epochs * batches) {
        TRY(take_step(group, batches, error));
        status = yd_group_check_stop(group, error);
        if (status == YD_STOPPED || step % save_every == 0 || step == epochs * batches) {
            TRY(download(group, &model, &memory->model, sizeof model, error));
            TRY(yd_checkpoint_save(group, path, options, state, 2, error));
        }
    }
    return status;
}

/* Each rank predicts an equal share of the test points, and all get every prediction. */
static yd_status test(yd_group *group, double *rms_error, yd_error *error)
{
    const int share = (TEST_POINTS - 1) / yd_group_size(group) + 1;
    int points[TEST_POINTS];
    float y[TEST_POINTS], x[2], *all = memory->deltas[0];
    for (int n = 0; n < share; n++) points[n] = POINTS + yd_group_rank(group) * share + n;
    TRY(predict(points, share, error));
    TRY(yd_group_gpu_all_gather(group, memory->values[LAYERS], all, share * sizeof *y, compute,
                                error));
    TRY(download(group, y, all, sizeof y, error));
    double sum = 0;
    for (int n = 0; n < TEST_POINTS; n++) sum += pow(y[n] - make_point(POINTS + n, x), 2);
    *rms_error = sqrt(sum / TEST_POINTS);
    return YD_OK;
}

/* One rank's work. Its memory and streams last until the process ends. */
static yd_status run(void *, yd_group *group, yd_options *options, yd_error *error)
{
    using Clock = std::chrono::steady_clock;
    int gpu = -1;
    std::vector<int> gpus(yd_group_size(group));
    TRY(yd_group_open_gpu(group, &gpu, error));
    TRY(yd_group_all_gather(group, &gpu, gpus.data(), sizeof gpu, error));
    CUDA(cudaMalloc(&memory, sizeof *memory));
    CUDA(cudaStreamCreateWithFlags(&compute, cudaStreamNonBlocking));
    CUDA(cudaStreamCreateWithFlags(&collectives, cudaStreamNonBlocking));
    CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    TRY(load(group, options, error));

    TRY(yd_group_barrier(group, error));
    const int first_step = step;
    const Clock::time_point start = Clock::now();
    TRY(train(group, options, error));
    double seconds = std::chrono::duration<double>(Clock::now() - start).count(), rms_error = 0;
    TRY(yd_group_all_reduce(group, &seconds, 1, YD_FLOAT64, YD_REDUCE_MAX, error));
    TRY(test(group, &rms_error, error));
    if (yd_group_rank(group) != 0) return YD_OK;
    printf("%.2f s on GPU", seconds);
    for (const int number : gpus) printf(" %d", number);
    printf("\nsteps %d to %d give a test error of %.17g\n", first_step, step, rms_error);
    return YD_OK;
}

int main(int argc, char **argv)
{
    static const yd_option own[] = {
        {"seed", YD_OPTION_RUN, YD_ARG_INT, &seed, 0, 1e6, nullptr, "of the weights and the order"},
        {"batch-size", YD_OPTION_RUN, YD_ARG_INT, &batch_size, 1, POINTS, nullptr,
         "over all ranks"},
        {"rate", YD_OPTION_RUN, YD_ARG_REAL, &rate, 0, 1, nullptr, "the learning rate"},
        {"epochs", YD_OPTION_ADJUSTABLE, YD_ARG_INT, &epochs, 1, 1e6, nullptr,
         "passes over the points"},
        {"save-every", YD_OPTION_PLACEMENT, YD_ARG_INT, &save_every, 1, 1e6, nullptr, "in steps"},
        {"checkpoint", YD_OPTION_PLACEMENT, YD_ARG_PATH, &path, 0, 0, nullptr,
         "saved and resumed"}};
    return yd_launch(argc, argv, "Trains a small network on GPUs", own, sizeof own / sizeof *own,
                     run, nullptr);
}
