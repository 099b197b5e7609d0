#include <xlocale.h>

int yd__system_cores(yd__affinity *affinity)
{
    memset(affinity, 0, sizeof *affinity);
    return (int)sysconf(_SC_NPROCESSORS_ONLN);
}

void yd__system_use_huge_pages(void *memory, size_t bytes)
{
    (void)memory, (void)bytes;
}

long yd__system_thread_id(void)
{
    uint64_t id = 0;
    pthread_threadid_np(NULL, &id);
    return (long)id;
}

/* fsync leaves the data in the drive's cache here, but is all that some file systems have. */
bool yd__system_sync(int file)
{
    if (fcntl(file, F_FULLFSYNC) == 0) return true;
    return (errno == ENOTSUP || errno == ENOTTY || errno == EINVAL) && fsync(file) == 0;
}

int yd__system_memory_file(const char *label)
{
    (void)label;
    errno = ENOSYS;
    return -1;
}
