#include "cuda/runtime/memory.cuh"

#include "cuda/runtime/streams.cuh"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The memory follows it. */
struct alignas(16) yd__pageable_block {
    yd__pageable_block *next;
};

/* Running out of memory leaves the device usable. */
void *yd__cuda_alloc(yd__device *device, size_t bytes)
{
    yd__cuda *cuda = yd__cuda_of(device);
    void *memory = nullptr;
    const cudaError_t result = cudaMalloc(&memory, YD__MAX(bytes, 1));
    if (result == cudaSuccess) return memory;
    cudaGetLastError();
    if (result != cudaErrorMemoryAllocation) {
        yd__cuda_check(cuda, result, "allocating");
        YD__WARN(cuda->settings.log, "%s", cuda->error.text);
    }
    return nullptr;
}

void yd__cuda_free(yd__device *device, void *memory)
{
    yd__cuda *cuda = yd__cuda_of(device);
    if (memory && yd__cuda_drain(cuda)) yd__cuda_check(cuda, cudaFree(memory), "freeing");
}

/* Some systems, WSL2 among them, pin far less than they have. */
void *yd__cuda_alloc_host(yd__device *device, size_t bytes)
{
    yd__cuda *cuda = yd__cuda_of(device);
    void *memory = nullptr;
    const cudaError_t result = cudaMallocHost(&memory, YD__MAX(bytes, 1));
    if (result == cudaSuccess) return memory;
    cudaGetLastError();
    yd__pageable_block *block =
        YD__CUDA_NEW(yd__pageable_block, 2 + bytes / sizeof(yd__pageable_block));
    if (!block) return nullptr;
    if (!cuda->has_warned_of_pinning)
        YD__WARN(cuda->settings.log,
                 "cannot pin %zu MB for GPU %d (%s); copies from pageable memory are slower",
                 YD__CEIL_DIV(bytes, (size_t)1000000), cuda->settings.index,
                 cudaGetErrorString(result));
    cuda->has_warned_of_pinning = true;
    block->next = cuda->pageable;
    cuda->pageable = block;
    return block + 1;
}

void yd__cuda_release_host(yd__cuda *cuda, void *memory)
{
    yd__pageable_block **link = &cuda->pageable;
    while (*link && *link + 1 != memory) link = &(*link)->next;
    if (yd__pageable_block *block = *link) {
        *link = block->next;
        yd__cuda_delete(block);
    } else if (memory) {
        yd__cuda_check(cuda, cudaFreeHost(memory), "freeing");
    }
}

void yd__cuda_free_host(yd__device *device, void *memory)
{
    yd__cuda *cuda = yd__cuda_of(device);
    if (memory && yd__cuda_drain(cuda)) yd__cuda_release_host(cuda, memory);
}

/* 0 if the system does not tell. */
static size_t yd__cuda_host_available_bytes()
{
    const char key[] = "MemAvailable:";
    char line[128];
    size_t kibibytes = 0;
    FILE *file = fopen("/proc/meminfo", "re");
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0)
            kibibytes = strtoull(line + strlen(key), nullptr, 10);
    if (file) fclose(file);
    return kibibytes << 10;
}

/* The reserve is for what the driver allocates later: graphs, and kernels as they first run. */
size_t yd__cuda_free_bytes(yd__device *device)
{
    yd__cuda *cuda = yd__cuda_of(device);
    size_t available = 0, total = 0;
    if (!yd__cuda_check(cuda, cudaMemGetInfo(&available, &total), "sizing memory")) return SIZE_MAX;
    /* There CUDA counts the page cache as used, though the system gives it up on demand. */
    if (cuda->gpu.is_integrated) {
        const size_t reclaimable = yd__cuda_host_available_bytes();
        available = YD__MAX(available, YD__MIN(reclaimable, total));
    }
    const size_t reserve = YD__MIN(total / 16, (size_t)1 << 30);
    return available > reserve ? available - reserve : 0;
}
