#include "dist/secret_file.h"

#include "base/file.h"
#include "base/text.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { YD__SECRET_FILE_LIMIT = 4096 };

/* A relative $XDG_CONFIG_HOME is to be ignored, says its specification. */
static yd_status yd__secret_file_folder(yd__arena *arena, const char **folder, yd_error *err)
{
    const char *config = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");
    if (config && config[0] == '/')
        *folder = yd__arena_format(arena, "%s/yolodist", config);
    else if (home && home[0])
        *folder = yd__arena_format(arena, "%s/.config/yolodist", home);
    else
        return YD__FAIL(err, YD_ERR_IO, "the variable HOME is not set");
    return YD_OK;
}

/* The file gets its name only when it is whole. link, unlike rename, keeps a file that another
 * process made meanwhile, also over NFS. */
static yd_status yd__secret_file_make(const char *path, yd__arena *arena, yd_error *err)
{
    yd__token_text secret, suffix;
    YD__TRY(yd__token_generate(&secret, err));
    YD__TRY(yd__token_generate(&suffix, err));
    const char *temporary = yd__arena_format(arena, "%s.%s", path, suffix.text);
    if (!temporary) return YD__FAIL_MEMORY(err);
    const int file = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0) return YD__FAIL_ERRNO(err, errno, "cannot make %s", path);
    const bool is_made = dprintf(file, "%s\n", secret.text) > 0 && fsync(file) == 0 &&
                         (link(temporary, path) == 0 || errno == EEXIST);
    const int reason = errno;
    close(file);
    unlink(temporary);
    return is_made ? YD_OK : YD__FAIL_ERRNO(err, reason, "cannot make %s", path);
}

static yd_status yd__secret_file_take(int file, const char *path, yd__token *token, yd_error *err)
{
    struct stat facts;
    char text[YD__SECRET_FILE_LIMIT + 1] = "";
    if (fstat(file, &facts) != 0 || read(file, text, YD__SECRET_FILE_LIMIT) < 0)
        return YD__FAIL_ERRNO(err, errno, "cannot read %s", path);
    if (facts.st_uid != geteuid() || (facts.st_mode & (S_IRWXG | S_IRWXO)) != 0)
        return YD__FAIL(err, YD_ERR_INPUT,
                        "%s is open to other users; it must be yours, with mode 600", path);
    *token = yd__token_of(text);
    return token->is_set ? YD_OK : YD__FAIL(err, YD_ERR_INPUT, "%s is empty; remove it", path);
}

static yd_status yd__secret_file_load(yd__arena *arena, yd__token *token, yd_error *err)
{
    const char *folder = NULL;
    YD__TRY(yd__secret_file_folder(arena, &folder, err));
    const char *path = yd__path_join(arena, folder, "token");
    if (!path) return YD__FAIL_MEMORY(err);
    if (!yd__is_file(path)) {
        YD__TRY(yd__make_folders(folder, err));
        YD__TRY(yd__secret_file_make(path, arena, err));
    }
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return YD__FAIL_ERRNO(err, errno, "cannot open %s", path);
    const yd_status status = yd__secret_file_take(file, path, token, err);
    close(file);
    return status;
}

yd_status yd__secret_file_read(yd__token *token, yd_error *err)
{
    yd__arena arena = YD__ZERO;
    const yd_status status = yd__secret_file_load(&arena, token, err);
    yd__arena_free(&arena);
    return status;
}
