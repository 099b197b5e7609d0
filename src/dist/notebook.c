#include "dist/notebook.h"

#include <string.h>
#include <unistd.h>

void yd__notebook_write(int notebook, const char *text)
{
    const size_t size = strlen(text) + 1;
    if (notebook < 0) return;
    /* One write within a page, which a kill cannot cut in two. */
    if (size > YD__NOTEBOOK_SIZE || pwrite(notebook, text, size, 0) != (ssize_t)size)
        (void)!ftruncate(notebook, 0);
}

void yd__notebook_read(int notebook, char text[YD__NOTEBOOK_SIZE])
{
    memset(text, 0, YD__NOTEBOOK_SIZE);
    if (notebook >= 0 && pread(notebook, text, YD__NOTEBOOK_SIZE - 1, 0) < 0) text[0] = '\0';
}
