/* Checks a launch against the GPU's limits, and queues it with a copy of its arguments. */
#include "grid.h"
#include "memory.h"
#include "work.h"

#include <map>

namespace emu
{

/* What cudaFuncSetAttribute has allowed. */
static auto &shared_limits = *new std::map<std::pair<const Gpu *, uintptr_t>, size_t>;

class Arguments
{
  public:
    Arguments(const Kernel &kernel, void *const *given)
    {
        for (size_t i = 0; i < kernel.parameter_count; i++) {
            const Parameter &parameter = kernel.parameters[i];
            void *copy = values.emplace_back(parameter.bytes / sizeof(Line) + 1).data();
            memcpy(copy, given[i], parameter.bytes);
            if (parameter.alignment >= alignof(void *)) disarm_host_pointers(copy, parameter.bytes);
            pointers.push_back(copy);
        }
    }
    std::vector<void *> pointers;

  private:
    struct alignas(64) Line {
        char bytes[64];
    };
    std::deque<std::vector<Line>> values;
};

static bool is_within(dim3 size, dim3 limit)
{
    return size.x - 1 < limit.x && size.y - 1 < limit.y && size.z - 1 < limit.z;
}

static cudaError_t check_limits(const Call &call, const Launch &launch)
{
    dim3 grid = launch.grid, block = launch.block;
    auto name = [&] { return function_name(launch.kernel.address); };
    if (launch.gpu != &call.gpu())
        return refuse(cudaErrorInvalidResourceHandle, "the stream of %s is not on the current GPU",
                      name().c_str());
    if (!is_within(grid, {INT32_MAX, 65535, 65535}) || !is_within(block, {1024, 1024, 64}) ||
        block.x * block.y * block.z > 1024)
        return refuse(cudaErrorInvalidConfiguration,
                      "no GPU runs a grid of (%u, %u, %u) blocks of (%u, %u, %u) threads: %s",
                      grid.x, grid.y, grid.z, block.x, block.y, block.z, name().c_str());
    auto allowed = shared_limits.find({launch.gpu, (uintptr_t)launch.kernel.address});
    size_t limit = allowed == shared_limits.end() ? 48 << 10 : allowed->second;
    if (launch.shared_bytes > limit)
        return refuse(cudaErrorInvalidValue,
                      "%s asks for %zu bytes of shared memory, and may have %zu", name().c_str(),
                      launch.shared_bytes, limit);
    return cudaSuccess;
}

cudaError_t launch(const Kernel &kernel, dim3 grid, dim3 block, void **arguments,
                   size_t shared_bytes, cudaStream_t handle)
{
    Call call("cudaLaunchKernel");
    Stream &stream = stream_of(call, handle);
    auto copied = std::make_shared<Arguments>(kernel, arguments);
    Launch queued = {kernel, copied->pointers.data(), grid, block, shared_bytes, stream.gpu};
    if (cudaError_t code = check_limits(call, queued))
        return stream.capture ? void_capture(*stream.capture, code, "that voids the capture")
                              : code;
    if (observer) {
        observer->kernel(kernel.address, grid, arguments);
        if (grid.x > 1 || grid.y > 1 || grid.z > 1) return cudaSuccess;
    }
    if (!stream.capture) counters.kernel_launches++;
    return submit(call, stream, [queued, copied] {
        run_grid(queued);
        return true;
    });
}

cudaError_t allow_shared_bytes(void (*kernel)(), int bytes)
{
    Call call("cudaFuncSetAttribute");
    EMU_TRY(call.usable());
    const Gpu &gpu = call.gpu();
    if ((size_t)bytes > gpu.shared_bytes)
        return refuse(cudaErrorInvalidValue, "%s asks for %d bytes of shared memory; sm_%d has %zu",
                      function_name(kernel).c_str(), bytes, gpu.architecture, gpu.shared_bytes);
    shared_limits[{&gpu, (uintptr_t)kernel}] = bytes;
    return cudaSuccess;
}

cudaError_t describe_kernel(cudaFuncAttributes *attributes)
{
    Call call("cudaFuncGetAttributes");
    EMU_TRY(call.usable());
    int architecture = call.gpu().architecture;
    if (settings.built_for > architecture) return remember(cudaErrorNoKernelImageForDevice);
    *attributes = {code_architecture(call.gpu()), architecture};
    return cudaSuccess;
}

} // namespace emu
