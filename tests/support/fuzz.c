#include "fuzz/fuzz.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

int fuzz_warnings;

bool fuzz_accepted(yd_status status)
{
    if (status != YD_OK) CHECK_GT(strlen(test_error.text), 0);
    test_error.text[0] = '\0';
    return status == YD_OK;
}

static void count_warning(void *user, yd_log_level level, const char *line)
{
    (void)user;
    CHECK_GT(strlen(line), 0);
    fuzz_warnings += level == YD_LOG_WARNING;
}

const yd__log fuzz_log = {count_warning, NULL};

/* In place, since ext4 writes a file through to the disk once it has been emptied. */
void fuzz_write_file(const char *path, const void *bytes, size_t size)
{
    const int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    CHECK_GE(file, 0);
    CHECK_EQ(write(file, bytes, size), (ssize_t)size);
    CHECK_EQ(ftruncate(file, (off_t)size), 0);
    CHECK_EQ(close(file), 0);
}
