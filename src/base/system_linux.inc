/* Some calls go through syscall, since their wrappers would need _GNU_SOURCE in the host's
 * translation unit. */
#include <sys/mman.h>
#include <sys/syscall.h>

int yd__system_cores(yd__affinity *affinity)
{
    int count = 0;
    memset(affinity, 0, sizeof *affinity);
    if (syscall(SYS_sched_getaffinity, 0, sizeof affinity->mask, affinity->mask) > 0)
        for (int i = 0; i < YD__COUNT(affinity->mask); i++)
            count += __builtin_popcountll(affinity->mask[i]);
    return count > 0 ? count : (int)sysconf(_SC_NPROCESSORS_ONLN);
}

void yd__system_use_huge_pages(void *memory, size_t bytes)
{
    const size_t page = 2 << 20, skip = -(uintptr_t)memory % page;
    if (bytes > skip + page)
        madvise((char *)memory + skip, (bytes - skip) / page * page, MADV_HUGEPAGE);
}

long yd__system_thread_id(void)
{
    return syscall(SYS_gettid);
}

bool yd__system_sync(int file)
{
    return fsync(file) == 0;
}

int yd__system_memory_file(const char *label)
{
    const unsigned close_on_exec = 1;
    return (int)syscall(SYS_memfd_create, label, close_on_exec);
}
