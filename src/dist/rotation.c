#include "dist/rotation.h"

#include "base/zip.h"

yd_status yd__rotation_read_old(const char *path, yd__buffer *old, yd_error *err)
{
    yd__arena arena = YD__ZERO;
    yd__zip zip;
    yd_error damage;
    yd_status status = yd__file_read(path, SIZE_MAX, old, &damage);
    if (status == YD_OK) status = yd__zip_read(old->data, old->size, &arena, &zip, &damage);
    yd__arena_free(&arena);
    if (status != YD_OK) yd__buffer_free(old);
    return status == YD_ERR_MEMORY ? YD__FAIL_MEMORY(err) : YD_OK;
}

yd_status yd__rotation_write(const char *path, const yd__buffer *contents, mode_t mode,
                             const char *previous, const yd__buffer *old, yd_error *err)
{
    return old->size > 0 ? yd__file_write_with_backup(path, contents, previous, old, err)
                         : yd__file_write_mode(path, contents, mode, err);
}

yd_status yd__rotation_read(const char **path, const char *previous, yd__rotation_reader reader,
                            void *result, const yd__log *log, yd_error *err)
{
    const yd_status status = reader(*path, result, err);
    if (status != YD_ERR_INPUT || !previous || !yd__is_file(previous)) return status;
    YD__WARN(log, "%s. Falling back to the previous checkpoint, %s", err->text, previous);
    *path = previous;
    return reader(previous, result, err);
}
