#include "fuzz/fuzz.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

yd_error fuzz_error;
int fuzz_warnings;

void fuzz_fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "    %s:%d: %s (last error: %s)\n", file, line, condition, fuzz_error.text);
    abort();
}

bool fuzz_accepted(yd_status status)
{
    FUZZ_CHECK(status == YD_OK || strlen(fuzz_error.text) > 0);
    fuzz_error.text[0] = '\0';
    return status == YD_OK;
}

static void count_warning(void *user, yd_log_level level, const char *line)
{
    (void)user;
    FUZZ_CHECK(strlen(line) > 0);
    fuzz_warnings += level == YD_LOG_WARNING;
}

const yd__log fuzz_log = {count_warning, NULL};

/* In place, since ext4 writes a file through to the disk once it has been emptied. */
void fuzz_write_file(const char *path, const void *bytes, size_t size)
{
    const int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    FUZZ_CHECK(file >= 0 && write(file, bytes, size) == (ssize_t)size);
    FUZZ_CHECK(ftruncate(file, (off_t)size) == 0 && close(file) == 0);
}
