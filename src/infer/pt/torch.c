#include "infer/pt/torch.h"

#include "base/half.h"
#include "base/text.h"
#include "base/zip.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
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
    struct stat facts;
    if (stat(path, &facts) != 0 || facts.st_size < YD__TORCH_LARGE_BYTES) return YD_OK;
    const int file = open(path, O_RDONLY | O_CLOEXEC);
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

static void yd__torch_fill_bytes(const void *source, char *data, size_t size)
{
    if (size > 0) memcpy(data, source, size);
}

static void yd__torch_fill_halves(const void *source, char *data, size_t size)
{
    yd__halves_from_floats(data, (const float *)source, size / 2);
}

static void yd__torch_put_archive(const yd__buffer *pickle, const yd__value *tensors,
                                  yd__buffer *file)
{
    yd__zip_writer zip;
    yd__zip_start(&zip, file);
    yd__zip_add(&zip, "archive/data.pkl", pickle->size, yd__torch_fill_bytes, pickle->data);
    for (int i = 0; i < tensors->count; i++) {
        const yd__tensor_data *tensor = tensors->items[i]->tensor;
        bool narrowed = tensor->stored_type != tensor->type;
        char name[32];
        yd__format(name, sizeof name, "archive/data/%d", i);
        yd__zip_add(&zip, name, tensor->count * yd__element(tensor->stored_type)->size,
                    narrowed ? yd__torch_fill_halves : yd__torch_fill_bytes, tensor->data);
    }
    yd__zip_add(&zip, "archive/version", 2, yd__torch_fill_bytes, "3\n");
    yd__zip_finish(&zip);
}

yd_status yd__torch_write(yd__value *value, yd__arena *arena, yd__buffer *file, yd_error *err)
{
    yd__buffer pickle = YD__ZERO;
    yd__value *tensors = yd__value_new(arena, YD__VALUE_LIST);
    if (!arena->failed) yd__pickle_write(value, arena, tensors, &pickle);
    bool pickled = !arena->failed && !pickle.failed;
    if (pickled) yd__torch_put_archive(&pickle, tensors, file);
    yd__buffer_free(&pickle);
    if (pickled && !file->failed) return YD_OK;
    yd__buffer_free(file);
    return YD__FAIL_MEMORY(err);
}
