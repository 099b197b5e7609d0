#include "infer/pt/torch.h"

#include "base/system.h"
#include "base/text.h"
#include "base/zip.h"

#include <string.h>
#include <unistd.h>

enum { YD__TORCH_LARGE_BYTES = 1 << 20 };

typedef struct yd__torch_archive {
    yd__zip zip;
    int folder_length; /* of the name, and slash, that all entries begin with */
} yd__torch_archive;

static const yd__zip_entry *yd__torch_entry(const yd__torch_archive *archive, const char *prefix,
                                            const char *name)
{
    char path[512];
    size_t length = yd__format(path, sizeof path, "%.*s%s%.*s", archive->folder_length,
                               archive->zip.first_name, prefix, (int)sizeof path, name);
    return length < sizeof path ? yd__zip_find(&archive->zip, path) : NULL;
}

static const char *yd__torch_find_storage(const void *context, const char *key, size_t *size)
{
    const yd__zip_entry *entry = yd__torch_entry((const yd__torch_archive *)context, "data/", key);
    if (!entry) return NULL;
    *size = entry->size;
    return entry->data;
}

static bool yd__torch_begins(const char *bytes, size_t size, const char *magic)
{
    return size >= strlen(magic) && memcmp(bytes, magic, strlen(magic)) == 0;
}

static yd_status yd__torch_check_magic(const char *bytes, size_t size, yd_error *err)
{
    if (yd__torch_begins(bytes, size, "\x80\x02\x8A\x0A"))
        return YD__FAIL(err, YD_ERR_INPUT,
                        "it has the format of PyTorch before 1.6, which is not supported; load it "
                        "and save it again with a newer PyTorch");
    if (!yd__torch_begins(bytes, size, "PK\3\4"))
        return YD__FAIL(err, YD_ERR_INPUT, "it is %s",
                        size == 0 ? "empty" : "not a PyTorch .pt file, which is a zip archive");
    return YD_OK;
}

yd_status yd__torch_check_large_file(const char *path, yd_error *err)
{
    yd__file_info info;
    if (!yd__system_stat(path, &info) || info.size < YD__TORCH_LARGE_BYTES) return YD_OK;
    const int file = yd__system_open(path);
    if (file < 0) return YD_OK;
    char start[4];
    const bool is_read = read(file, start, sizeof start) == (ssize_t)sizeof start;
    close(file);
    const yd_status status = is_read ? yd__torch_check_magic(start, sizeof start, err) : YD_OK;
    if (status != YD_OK) yd__error_prefix(err, "%s", path);
    return status;
}

yd_status yd__torch_read(const char *bytes, size_t size, yd__arena *arena, yd__value **value,
                         yd_error *err)
{
    YD__TRY(yd__torch_check_magic(bytes, size, err));
    yd__torch_archive archive = YD__ZERO;
    YD__TRY(yd__zip_read(bytes, size, arena, &archive.zip, err));
    archive.folder_length = (int)strcspn(archive.zip.first_name, "/") + 1;
    const yd__zip_entry *pickle = yd__torch_entry(&archive, "", "data.pkl");
    const yd__zip_entry *order = yd__torch_entry(&archive, "", "byteorder");
    if (!pickle)
        return YD__FAIL(err, YD_ERR_INPUT, "it is a zip archive, but not a PyTorch .pt file");
    if (yd__torch_entry(&archive, "", "constants.pkl"))
        return YD__FAIL(err, YD_ERR_INPUT,
                        "it is a TorchScript export; use the .pt file that it was made from");
    if (order && !yd__torch_begins(order->data, order->size, "little"))
        return YD__FAIL(err, YD_ERR_INPUT, "it is big-endian, which is not supported");
    yd__pickle_storages storages = {yd__torch_find_storage, &archive};
    return yd__pickle_read(pickle->data, pickle->size, &storages, arena, value, err);
}
