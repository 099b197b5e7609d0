/* The system runs out of memory too. The linker's --wrap sends these calls here. */
#include "allocation/allocator.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/mman.h>

__typeof__(open) __real_open;
__typeof__(opendir) __real_opendir;
__typeof__(mmap) __real_mmap;
__typeof__(pthread_create) __real_pthread_create;

static bool is_refused(void)
{
    if (allocator_grants(0)) return false;
    errno = ENOMEM;
    return true;
}

int __wrap_open(const char *path, int flags, ...)
{
    va_list args;
    va_start(args, flags);
    const mode_t mode = flags & O_CREAT ? va_arg(args, mode_t) : 0;
    va_end(args);
    return is_refused() ? -1 : __real_open(path, flags, mode);
}

DIR *__wrap_opendir(const char *path)
{
    return is_refused() ? NULL : __real_opendir(path);
}

void *__wrap_mmap(void *address, size_t size, int access, int flags, int file, off_t offset)
{
    return is_refused() ? MAP_FAILED : __real_mmap(address, size, access, flags, file, offset);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *argument)
{
    return is_refused() ? ENOMEM : __real_pthread_create(thread, attributes, run, argument);
}
