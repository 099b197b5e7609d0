#include "dist/restart_state.h"

#include <string.h>
#include <unistd.h>

void yd__restart_state_write(int fd, const char *text)
{
    const size_t size = strlen(text) + 1;
    if (fd < 0) return;
    /* One write within a page is atomic, even if the process is killed. */
    if (size > YD__RESTART_STATE_SIZE || pwrite(fd, text, size, 0) != (ssize_t)size)
        (void)!ftruncate(fd, 0);
}

void yd__restart_state_read(int fd, char text[YD__RESTART_STATE_SIZE])
{
    memset(text, 0, YD__RESTART_STATE_SIZE);
    if (fd >= 0 && pread(fd, text, YD__RESTART_STATE_SIZE - 1, 0) < 0) text[0] = '\0';
}
