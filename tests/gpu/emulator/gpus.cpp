/* The emulated GPUs, as the environment describes them. */
#include "state.h"

#include <algorithm>
#include <chrono>
#include <cinttypes>
#include <cstdlib>
#include <pthread.h>
#include <thread>

namespace emu
{

Settings &settings = *new Settings();
emulator_counters counters;
Shuffler shuffler;
Observer *observer;
thread_local bool in_host_function;

static std::mutex &mutex = *new std::mutex;
static bool started, forked;
static thread_local int current_gpu;

static std::string variable(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

static std::vector<std::string> split(const std::string &list)
{
    std::vector<std::string> items(1);
    for (char letter : list) {
        if (letter == ',')
            items.emplace_back();
        else
            items.back() += letter;
    }
    return items;
}

static bool is_number(const std::string &digits)
{
    return !digits.empty() && digits.size() < 19 &&
           digits.find_first_not_of("0123456789") == std::string::npos;
}

static uint64_t number(const char *name, const std::string &digits)
{
    if (!is_number(digits)) fault("%s must be a whole number, not '%s'", name, digits.c_str());
    return std::stoull(digits);
}

static uint64_t number_variable(const char *name, const char *otherwise)
{
    return number(name, variable(name, otherwise));
}

static size_t bytes_variable(const char *name, const char *otherwise)
{
    std::string value = variable(name, otherwise);
    size_t unit = std::string("KMG").find(value.back());
    if (unit == std::string::npos) return number(name, value);
    return number(name, value.substr(0, value.size() - 1)) << 10 * (unit + 1);
}

/* Empty if the variable is not set. */
static std::string choice_variable(const char *name, const std::string &choices)
{
    const std::vector<std::string> allowed = split(choices);
    std::string value = variable(name, "");
    if (!value.empty() && std::find(allowed.begin(), allowed.end(), value) == allowed.end())
        fault("%s takes one of %s, not '%s'", name, choices.c_str(), value.c_str());
    return value;
}

static size_t shared_limit(uint64_t architecture)
{
    switch (architecture) {
    case 61: return 48 << 10;
    case 70: return 96 << 10;
    case 75: return 64 << 10;
    case 80: return 163 << 10;
    case 86:
    case 89: return 99 << 10;
    case 90: return 227 << 10;
    default: fault("YOLODIST_EMU_ARCH takes 61, 70, 75, 80, 86, 89 and 90");
    }
}

static std::string uuid_text(const cudaUUID_t &uuid)
{
    std::string result = "GPU";
    for (int i = 0; i < 16; i++) {
        if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) result += '-';
        result += text("%02x", (unsigned char)uuid.bytes[i]);
    }
    return result;
}

static std::vector<Gpu> installed_gpus()
{
    std::vector<std::string> architectures = split(variable("YOLODIST_EMU_ARCH", "80"));
    std::vector<Gpu> gpus(std::min<uint64_t>(number_variable("YOLODIST_EMU_CARDS", "4"), 64));
    for (size_t i = 0; i < gpus.size(); i++) {
        uint64_t architecture =
            number("YOLODIST_EMU_ARCH", architectures[i % architectures.size()]);
        /* A dry run is about a real GPU's grids; most runs want them small. */
        const int multiprocessors = settings.dry || settings.realistic ? 132 : 4;
        gpus[i] = {(int)architecture, multiprocessors, shared_limit(architecture), 0, {}};
        memset(gpus[i].uuid.bytes, (int)(0xa0 + i), sizeof gpus[i].uuid.bytes);
    }
    return gpus;
}

/* An entry that names no GPU hides all that follow it. */
static std::vector<Gpu> visible_gpus(const std::vector<Gpu> &installed)
{
    const char *mask = getenv("CUDA_VISIBLE_DEVICES");
    if (!mask) return installed;
    std::vector<Gpu> visible;
    for (const std::string &entry : split(mask)) {
        size_t index = is_number(entry) ? std::stoull(entry) : installed.size();
        for (size_t i = 0; i < installed.size() && entry.size() > strlen("GPU-"); i++)
            if (uuid_text(installed[i].uuid).rfind(entry, 0) == 0) index = i;
        if (index >= installed.size()) break;
        visible.push_back(installed[index]);
    }
    return visible;
}

static void print_counters()
{
    note("graph_launches=%" PRIu64 " kernel_launches=%" PRIu64 " kernels_run=%" PRIu64
         " mma=%" PRIu64 " gemms=%" PRIu64 " collectives=%" PRIu64 " allocations=%" PRIu64
         " synchronizations=%" PRIu64 " live_objects=%" PRIu64,
         counters.graph_launches, counters.kernel_launches, counters.kernels_run, counters.mma,
         counters.gemms, counters.collectives, counters.allocations, counters.synchronizations,
         counters.live_objects);
}

static void start()
{
    started = true;
    settings.dry = number_variable("YOLODIST_EMU_DRY", "0") != 0;
    settings.realistic = number_variable("YOLODIST_EMU_REALISTIC", "0") != 0;
    settings.integrated = number_variable("YOLODIST_EMU_INTEGRATED", "0") != 0;
    settings.gpu_name = variable("YOLODIST_EMU_NAME", "Emulated GPU");
    settings.pinned_limit = bytes_variable("YOLODIST_EMU_PINNED", "64G");
    settings.memory_bytes = bytes_variable("YOLODIST_EMU_MEMORY", settings.dry ? "512G" : "4G");
    shuffler.state = number_variable("YOLODIST_EMU_SEED", "0");
    settings.driver_version = (int)number_variable("YOLODIST_EMU_DRIVER", "13000");
    settings.built_for = (int)number_variable("YOLODIST_EMU_BUILT_FOR", "0");
    settings.gpus = visible_gpus(installed_gpus());
    std::string corrupt = choice_variable("YOLODIST_EMU_CORRUPT", "mma,cublas,all-reduce");
    settings.corrupts_mma = corrupt == "mma";
    settings.corrupts_cublas = corrupt == "cublas";
    settings.corrupts_all_reduce = corrupt == "all-reduce";
    std::string failing = choice_variable("YOLODIST_EMU_FAIL", "cublas,p2p");
    settings.cublas_fails = failing == "cublas";
    settings.p2p_fails = failing == "p2p";
    if (number_variable("YOLODIST_EMU_COUNTERS", "0") != 0) atexit(print_counters);
    pthread_atfork(nullptr, nullptr, [] { forked = true; });
    catch_faults();
}

bool is_library_missing(const char *file_name)
{
    for (const std::string &name : split(variable("YOLODIST_EMU_MISSING", "")))
        if (std::string(file_name).rfind("lib" + name + ".so", 0) == 0) return true;
    return false;
}

Call::Call(const char *function) : name(function), lock(mutex, std::defer_lock)
{
    if (in_host_function) fault("a host function called %s", name);
    if (!forked) lock.lock();
    if (!started) start();
}

cudaError_t Call::usable() const
{
    if (forked)
        return refuse(cudaErrorInitializationError,
                      "%s: this process was forked after CUDA started", name);
    if (settings.driver_version < CUDART_VERSION) return remember(cudaErrorInsufficientDriver);
    return settings.gpus.empty() ? remember(cudaErrorNoDevice) : cudaSuccess;
}

Gpu &Call::gpu() const
{
    return settings.gpus[current_gpu];
}

void Call::pause()
{
    lock.unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    lock.lock();
}

static cudaError_t check_index(const Call &call, int device)
{
    EMU_TRY(call.usable());
    return (size_t)device < settings.gpus.size() ? cudaSuccess : remember(cudaErrorInvalidDevice);
}

} // namespace emu

using namespace emu;

emulator_counters emulator_count(void)
{
    std::lock_guard<std::mutex> lock(mutex);
    return counters;
}

cudaError_t cudaDriverGetVersion(int *version)
{
    Call call(__func__);
    *version = settings.driver_version;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    Call call(__func__);
    EMU_TRY(call.usable());
    *count = (int)settings.gpus.size();
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device)
{
    EMU_TRY(check_index(Call(__func__), device));
    current_gpu = device;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device)
{
    Call call(__func__);
    EMU_TRY(check_index(call, device));
    const Gpu &gpu = settings.gpus[device];
    *properties = {};
    settings.gpu_name.copy(properties->name, sizeof properties->name - 1);
    properties->integrated = settings.integrated;
    properties->uuid = gpu.uuid;
    properties->totalGlobalMem = settings.memory_bytes;
    properties->major = gpu.architecture / 10;
    properties->minor = gpu.architecture % 10;
    properties->multiProcessorCount = gpu.multiprocessors;
    properties->sharedMemPerBlockOptin = gpu.shared_bytes;
    return cudaSuccess;
}
