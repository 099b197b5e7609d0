#include "memory.h"

#include "work.h"

#include <algorithm>
#include <map>
#include <sys/mman.h>
#include <unistd.h>

namespace emu
{

/* Ends as near to an unmapped page as 256-byte alignment allows. Red zones fill its pages. */
struct Allocation {
    char *pages, *begin, *end, *pages_end;
    Gpu *gpu;
    bool pinned;
};

struct Fenced {
    const char *begin, *end, *what;
};

/* All allocations lie far apart in one reservation, and an address is not soon used again, so
 * that a wild offset or a stale pointer hits nothing. */
static char *region, *region_end, *cursor;
static size_t gap, pinned_bytes;
static auto &allocations = *new std::map<const char *, Allocation>; /* by `begin` */
static auto &fenced = *new std::vector<Fenced>;
static const Gpu *open_gpu;
static const size_t page = (size_t)sysconf(_SC_PAGESIZE);

constexpr size_t FENCE_BYTES = 1 << 20;
constexpr size_t DRY_LARGE_BYTES = 16 << 20; /* a dry run keeps nothing in larger allocations */
constexpr int MAP_FLAGS = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

static size_t round_up(size_t bytes, size_t unit)
{
    return (bytes + unit - 1) / unit * unit;
}

static const char *red_pattern(const char *at, const char *end, size_t &bytes)
{
    static const auto &pattern = *new std::vector<uint16_t>(2049, 0x7ffa);
    bytes = std::min<size_t>(end - at, 4096);
    return (const char *)pattern.data() + (uintptr_t)at % 2;
}

void fill_red_zone(char *begin, char *end)
{
    for (size_t bytes; begin < end; begin += bytes) {
        const char *pattern = red_pattern(begin, end, bytes);
        memcpy(begin, pattern, bytes);
    }
}

const char *find_damage(const char *begin, const char *end)
{
    for (size_t bytes; begin < end; begin += bytes) {
        const char *pattern = red_pattern(begin, end, bytes);
        if (memcmp(begin, pattern, bytes) != 0)
            return std::mismatch(begin, begin + bytes, pattern).first;
    }
    return nullptr;
}

static void protect(char *begin, char *end, bool open)
{
    if (mprotect(begin, end - begin, open ? PROT_READ | PROT_WRITE : PROT_NONE) != 0)
        fault("the host cannot map %td bytes", end - begin);
}

char *map_fenced(size_t bytes, const char *what)
{
    void *all = mmap(nullptr, bytes + 2 * FENCE_BYTES, PROT_NONE, MAP_FLAGS, -1, 0);
    if (all == MAP_FAILED) fault("the host cannot map %s", what);
    char *begin = (char *)all + FENCE_BYTES;
    protect(begin, begin + bytes, true);
    fenced.push_back({begin - FENCE_BYTES, begin + bytes + FENCE_BYTES, what});
    return begin;
}

static void reserve_region()
{
    for (size_t bytes = (size_t)1 << 45; !region; bytes /= 2) {
        if (bytes < (size_t)1 << 32) fault("the host has too little address space");
        void *reserved = mmap(nullptr, bytes, PROT_NONE, MAP_FLAGS, -1, 0);
        if (reserved == MAP_FAILED) continue;
        gap = bytes >> (settings.dry ? 11 : 15);
        region = (char *)reserved;
        region_end = region + bytes;
        cursor = region + gap;
    }
}

static char *find_room(size_t bytes)
{
    reserve_region();
    for (int pass = 0; pass < 2; pass++, cursor = region + gap) {
        for (const auto &[begin, other] : allocations)
            if (other.pages_end + gap > cursor && other.pages < cursor + bytes + gap)
                cursor = other.pages_end + gap;
        if (cursor + bytes + gap <= region_end) return std::exchange(cursor, cursor + bytes + gap);
    }
    fault("the emulator's address space is full");
}

static cudaError_t allocate(const char *function, void **memory, size_t bytes, bool pinned)
{
    Call call(function);
    EMU_TRY(call.usable());
    EMU_TRY(check_outside_capture(call));
    Gpu &gpu = call.gpu();
    *memory = nullptr;
    if (bytes == 0) return cudaSuccess;
    if (bytes >
        (pinned ? settings.pinned_limit - pinned_bytes : settings.memory_bytes - gpu.used_bytes))
        return remember(cudaErrorMemoryAllocation);
    size_t span = round_up(bytes, page);
    char *pages = find_room(span), *begin = pages + span - round_up(bytes, 256);
    Allocation made = {pages, begin, begin + bytes, pages + span, &gpu, pinned};
    protect(pages, made.pages_end, true);
    madvise(pages, span, settings.dry ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
    if (!settings.dry) memset(begin, POISON, bytes);
    fill_red_zone(pages, begin);
    fill_red_zone(made.end, made.pages_end);
    if (!pinned) protect(pages, made.pages_end, false);
    (pinned ? pinned_bytes : gpu.used_bytes) += bytes;
    allocations[begin] = made;
    counters.allocations++;
    counters.live_objects++;
    *memory = begin;
    return cudaSuccess;
}

static void check_red_zones(const Allocation &allocation)
{
    const char *damage = find_damage(allocation.pages, allocation.begin);
    if (!damage) damage = find_damage(allocation.end, allocation.pages_end);
    if (damage) fault("out-of-bounds store to %s", describe_address(damage).c_str());
}

static cudaError_t release(const char *function, void *memory, bool pinned)
{
    Call call(function);
    EMU_TRY(call.usable());
    if (!memory) return cudaSuccess;
    EMU_TRY(check_outside_capture(call));
    auto found = allocations.find((char *)memory);
    if (found == allocations.end() || found->second.pinned != pinned)
        fault("%s cannot free %s", function, describe_address(memory).c_str());
    Allocation freed = found->second;
    finish_gpu(call, *freed.gpu);
    if (pinned) check_red_zones(freed);
    (pinned ? pinned_bytes : freed.gpu->used_bytes) -= freed.end - freed.begin;
    if (mmap(freed.pages, freed.pages_end - freed.pages, PROT_NONE, MAP_FLAGS | MAP_FIXED, -1, 0) ==
        MAP_FAILED)
        fault("the host cannot unmap memory");
    allocations.erase(freed.begin);
    counters.live_objects--;
    return cudaSuccess;
}

bool is_emulated_address(const void *address)
{
    return address >= region && address < region_end;
}

static const Allocation *allocation_near(const char *address)
{
    if (!is_emulated_address(address)) return nullptr;
    auto after = allocations.upper_bound(address + gap / 2);
    if (after == allocations.begin()) return nullptr;
    const Allocation &nearest = std::prev(after)->second;
    return address < nearest.end + gap / 2 ? &nearest : nullptr;
}

std::string describe_address(const void *address)
{
    const char *at = (const char *)address;
    if (const Allocation *near = allocation_near(at))
        return text("byte %td of %td bytes of %s memory on GPU %td", at - near->begin,
                    near->end - near->begin, near->pinned ? "pinned" : "device",
                    near->gpu - settings.gpus.data());
    if (is_emulated_address(at)) return "device memory that was freed, or never allocated";
    for (const Fenced &area : fenced)
        if (at >= area.begin && at < area.end) return text("an address outside %s", area.what);
    return "a null or wild pointer, or pageable host memory";
}

enum class Space { DEVICE, PINNED, PAGEABLE };

static Space space_of(const char *what, const Gpu &gpu, const void *address, size_t bytes)
{
    if (!is_emulated_address(address)) return Space::PAGEABLE;
    const char *at = (const char *)address;
    const Allocation *near = allocation_near(at);
    if (!near || at < near->begin || at > near->end || bytes > (size_t)(near->end - at))
        fault("%s is out of bounds: %zu bytes from %s", what, bytes, describe_address(at).c_str());
    if (near->pinned) return Space::PINNED;
    if (near->gpu != &gpu) fault("%s belongs to another GPU", what);
    return Space::DEVICE;
}

void require_device_range(const char *what, const Gpu &gpu, const void *address, size_t bytes,
                          size_t alignment)
{
    if (bytes == 0) return;
    if (space_of(what, gpu, address, bytes) == Space::PAGEABLE)
        fault("%s is not device memory", what);
    if ((uintptr_t)address % alignment != 0)
        fault("%s is misaligned: it needs %zu bytes", what, alignment);
}

/* Arguments have no types here, so a word counts as a pointer if the host has it mapped. An int
 * followed by stale padding can look like one, which is why only the top bits change. A pair of
 * ints could too, which is why words that begin with a small int are left alone. */
void disarm_host_pointers(void *words, size_t bytes)
{
    for (uintptr_t *word = (uintptr_t *)words; bytes >= sizeof *word;
         bytes -= sizeof *word, word++) {
        unsigned char resident;
        if (*word >> 32 == 0 || *word >> 48 != 0 || (uint32_t)*word < 1 << 20) continue;
        if (is_emulated_address((void *)*word)) continue;
        if (mincore((void *)(*word / page * page), 1, &resident) == 0) *word |= (uintptr_t)1 << 54;
    }
}

static void set_open_gpu(const Gpu *gpu)
{
    if (gpu == open_gpu) return;
    for (const auto &[begin, allocation] : allocations)
        if (!allocation.pinned && (allocation.gpu == gpu || allocation.gpu == open_gpu))
            protect(allocation.pages, allocation.pages_end, allocation.gpu == gpu);
    open_gpu = gpu;
}

void close_memory()
{
    set_open_gpu(nullptr);
}

DeviceWork::DeviceWork(const Gpu &gpu, const char *what, void (*kernel)())
{
    catch_faults();
    set_open_gpu(&gpu);
    activity = {what, kernel, false};
}

DeviceWork::~DeviceWork()
{
    for (const auto &[begin, allocation] : allocations) {
        if (allocation.gpu != open_gpu) continue;
        check_red_zones(allocation);
        size_t span = allocation.pages_end - allocation.pages;
        if (settings.dry && !allocation.pinned && span > DRY_LARGE_BYTES)
            madvise(allocation.pages + page, span - 2 * page, MADV_DONTNEED);
    }
    activity = {};
}

static bool is_skipped(size_t bytes)
{
    return bytes == 0 || (settings.dry && bytes > DRY_LARGE_BYTES);
}

static bool fits_kind(cudaMemcpyKind kind, Space to, Space from)
{
    bool to_device = to == Space::DEVICE, from_device = from == Space::DEVICE;
    return to_device == (kind != cudaMemcpyDeviceToHost) &&
           from_device == (kind != cudaMemcpyHostToDevice);
}

} // namespace emu

using namespace emu;

cudaError_t cudaMalloc(void **memory, size_t bytes)
{
    return allocate(__func__, memory, bytes, false);
}

cudaError_t cudaMallocHost(void **memory, size_t bytes)
{
    return allocate(__func__, memory, bytes, true);
}

cudaError_t cudaFree(void *memory)
{
    return release(__func__, memory, false);
}

cudaError_t cudaFreeHost(void *memory)
{
    return release(__func__, memory, true);
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    Call call(__func__);
    EMU_TRY(call.usable());
    /* On an integrated GPU, the page cache takes all that is left. */
    *free_bytes = settings.integrated ? 0 : settings.memory_bytes - call.gpu().used_bytes;
    *total_bytes = settings.memory_bytes;
    return cudaSuccess;
}

/* As on a GPU, pageable memory is read before the call returns, and written before it returns. */
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t handle)
{
    Call call(__func__);
    Stream &stream = stream_of(call, handle);
    if (bytes == 0) return cudaSuccess;
    const Gpu &gpu = *stream.gpu;
    Space to_space = space_of("a copy's destination", gpu, to, bytes);
    Space from_space = space_of("a copy's source", gpu, from, bytes);
    if (!fits_kind(kind, to_space, from_space))
        return refuse(cudaErrorInvalidValue, "a copy's pointers do not fit its direction");
    if ((const char *)from < (char *)to + bytes && (char *)to < (const char *)from + bytes)
        fault("a copy's source and destination overlap");
    if (stream.capture && (to_space == Space::PAGEABLE || from_space == Space::PAGEABLE))
        fault("a copy of pageable host memory was captured");
    if (observer) observer->copy(bytes, kind);
    if (is_skipped(bytes)) return cudaSuccess;
    std::shared_ptr<std::string> staged;
    if (from_space == Space::PAGEABLE)
        staged = std::make_shared<std::string>((const char *)from, bytes);
    EMU_TRY(submit(call, stream, [=, &gpu] {
        DeviceWork work(gpu, "a copy");
        memcpy(to, staged ? staged->data() : from, bytes);
        return true;
    }));
    if (to_space == Space::PAGEABLE) synchronize(call, stream.last);
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *memory, int value, size_t bytes, cudaStream_t handle)
{
    Call call(__func__);
    Stream &stream = stream_of(call, handle);
    const Gpu &gpu = *stream.gpu;
    require_device_range("cudaMemsetAsync's range", gpu, memory, bytes, 1);
    if (observer) observer->fill(bytes);
    if (is_skipped(bytes)) return cudaSuccess;
    return submit(call, stream, [=, &gpu] {
        DeviceWork work(gpu, "cudaMemsetAsync");
        memset(memory, value, bytes);
        return true;
    });
}
