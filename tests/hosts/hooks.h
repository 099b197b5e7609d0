/* The host's allocator, which the library is told to use. */
#ifndef TESTS_HOSTS_HOOKS_H
#define TESTS_HOSTS_HOOKS_H

#include <stddef.h>

void *host_allocate(size_t bytes);
void *host_resize(void *block, size_t bytes);
void host_release(void *block);

#define YOLODIST_MALLOC host_allocate
#define YOLODIST_REALLOC host_resize
#define YOLODIST_FREE host_release

#endif
