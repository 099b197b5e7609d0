/* What every part of the emulator shares: settings, GPUs, the lock, and reports.
 * Global objects are made with `new` and never destroyed, since threads may outlive `main`. */
#ifndef TESTS_GPU_EMULATOR_STATE_H
#define TESTS_GPU_EMULATOR_STATE_H

#include <cuda_runtime.h>
#include <emulator.h>
#include <emulator_observer.h>

#include <mutex>
#include <set>
#include <string>
#include <vector>

#define EMU_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define EMU_TRY(call)                                                                              \
    do {                                                                                           \
        if (cudaError_t tried = (call)) return tried;                                              \
    } while (0)

namespace emu
{

struct Gpu {
    int architecture, multiprocessors;
    size_t shared_bytes; /* the most for one block */
    size_t used_bytes;
    cudaUUID_t uuid;
};

struct Settings {
    std::vector<Gpu> gpus; /* the visible ones */
    std::string gpu_name;
    size_t memory_bytes, pinned_limit;
    int driver_version;
    int built_for; /* the one architecture that the program has PTX for; 0 if it has all */
    bool dry, realistic, integrated;
    bool corrupts_mma, corrupts_cublas, corrupts_all_reduce;
    bool cublas_fails, p2p_fails;
};

extern Settings &settings;

/* That of the code which the GPU runs. */
inline int code_architecture(const Gpu &gpu)
{
    return settings.built_for ? settings.built_for : gpu.architecture;
}

extern emulator_counters counters;
extern thread_local bool in_host_function;

/* Every entry point holds one. The first reads the environment. */
class Call
{
  public:
    explicit Call(const char *function);
    cudaError_t usable() const; /* not without a GPU, nor in the child of a fork */
    Gpu &gpu() const;           /* this thread's */
    void pause();               /* lets other threads in for a moment */
    const char *const name;

  private:
    std::unique_lock<std::mutex> lock;
};

/* The seeded source of every order that CUDA leaves open. */
class Shuffler
{
  public:
    using result_type = uint64_t;
    static constexpr uint64_t min()
    {
        return 0;
    }
    static constexpr uint64_t max()
    {
        return UINT64_MAX;
    }
    uint64_t operator()()
    {
        uint64_t bits = state += 0x9e3779b97f4a7c15;
        bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93;
        return bits ^ bits >> 32;
    }
    uint64_t state;
};
extern Shuffler shuffler;

/* For what CUDA answers with a code: says why, and keeps the code for cudaGetLastError. */
cudaError_t refuse(cudaError_t code, const char *format, ...) EMU_PRINTF(2);
cudaError_t remember(cudaError_t code);
void note(const char *format, ...) EMU_PRINTF(1);
/* For what would crash, hang or silently go wrong on a GPU: reports, and ends the process. */
[[noreturn]] void fault(const char *format, ...) EMU_PRINTF(1);
std::string text(const char *format, ...) EMU_PRINTF(1);

/* The device work that this thread is running, which `fault` names. */
struct Activity {
    const char *name;
    void (*kernel)();
    bool in_thread; /* `position` is meaningful */
};
extern thread_local Activity activity;

/* Turns this thread's hardware faults into reports. */
void catch_faults();

/* The objects of one kind that the caller holds handles to. */
template <typename T> class Handles
{
  public:
    T *add(T *object)
    {
        live.insert(object);
        counters.live_objects++;
        return object;
    }
    T &get(const Call &call, T *handle) const
    {
        if (!live.count(handle))
            fault("%s was given a handle that is null, destroyed or made up", call.name);
        return *handle;
    }
    void destroy(T *handle)
    {
        live.erase(handle);
        counters.live_objects--;
        delete handle;
    }
    std::set<T *> live;
};

} // namespace emu

#endif
