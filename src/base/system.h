/* What every size of the header needs of the operating system, where systems differ. A function
 * that returns -1 or false leaves the reason in errno. */
#ifndef YD__BASE_SYSTEM_H
#define YD__BASE_SYSTEM_H

#include "base/common.h"

#include <limits.h>
#include <pthread.h>
#include <stdarg.h>

typedef struct yd__file_info {
    bool is_folder;
    size_t size;
} yd__file_info;

/* Paths are UTF-8. */
YD__SHARED bool yd__system_stat(const char *path, yd__file_info *info);
YD__SHARED bool yd__system_real_path(const char *path, char resolved[PATH_MAX]); /* as realpath */
/* A descriptor for reading bytes as they are, which no other program inherits. */
YD__SHARED int yd__system_open(const char *path);

/* As vsnprintf and strtod in the "C" locale. The second needs a decimal number in `text`, which it
 * may overwrite. */
YD__SHARED int yd__system_vsnprintf(char *out, size_t size, const char *format, va_list args)
    YD__VPRINTF(3);
YD__SHARED double yd__system_strtod(char *text, char **end);

/* As pthread_create. The thread takes no signal but its own faults and a profiler's. */
YD__SHARED int yd__system_start_thread(pthread_t *thread, void *(*run)(void *), void *argument);

/* A bit for each core, or all zero where the system does not say which. */
typedef struct yd__affinity {
    uint64_t mask[128];
} yd__affinity;

/* Returns how many cores this process may run on. */
YD__SHARED int yd__system_cores(yd__affinity *affinity);

/* Only advice, which a system may ignore. */
YD__SHARED void yd__system_use_huge_pages(void *memory, size_t bytes);

#ifndef _WIN32 /* where only the detector is built, which writes no files */
/* No two threads on this machine have the same at once. */
YD__SHARED long yd__system_thread_id(void);
/* Waits until the file or folder is on the disk. */
YD__SHARED bool yd__system_sync(int file);
/* A new, empty file that has no path and lies in memory. ENOSYS where there are none. */
YD__SHARED int yd__system_memory_file(const char *label);
#endif

#endif
