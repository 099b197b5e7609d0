#include "train/checkpoint/torch_write.h"

#include "base/bytes.h"
#include "base/half.h"
#include "base/random.h"
#include "base/text.h"
#include "base/utf8.h"
#include "base/zip.h"
#include "infer/pt/pickle_machine.h"

/* A model repeats the same few names thousands of times, so the recent ones are memoised. */
typedef struct yd__pickle_memo_entry {
    const char *text;
    bool is_class;
    uint32_t index;
} yd__pickle_memo_entry;

typedef struct yd__pickle_writer {
    yd__buffer *out;
    yd__arena *arena;
    yd__value *tensors; /* a tensor's place in this list is its storage's key */
    yd__pickle_memo_entry memo[1024];
    uint32_t memo_count;
} yd__pickle_writer;

static void yd__pickle_put(yd__pickle_writer *writer, yd__pickle_opcode opcode)
{
    yd__bytes_put(writer->out, (uint64_t)opcode, 1);
}

static void yd__pickle_put_with(yd__pickle_writer *writer, yd__pickle_opcode opcode,
                                uint64_t operand, int size)
{
    yd__pickle_put(writer, opcode);
    yd__bytes_put(writer->out, operand, size);
}

static void yd__pickle_put_int(yd__pickle_writer *writer, int64_t number)
{
    if (number >= 0 && number <= UINT8_MAX) {
        yd__pickle_put_with(writer, YD__PICKLE_BININT1, (uint64_t)number, 1);
    } else if (number >= INT32_MIN && number <= INT32_MAX) {
        yd__pickle_put_with(writer, YD__PICKLE_BININT, (uint64_t)number, 4);
    } else {
        yd__pickle_put_with(writer, YD__PICKLE_LONG1, 8, 1);
        yd__bytes_put(writer->out, (uint64_t)number, 8);
    }
}

static void yd__pickle_put_real(yd__pickle_writer *writer, double real)
{
    uint64_t bits = 0;
    memcpy(&bits, &real, sizeof bits);
    yd__pickle_put_with(writer, YD__PICKLE_BINFLOAT, __builtin_bswap64(bits), 8);
}

/* A byte that is not UTF-8 goes out as Python keeps it in a file name, from U+DC80 on. */
static void yd__pickle_put_unicode(yd__pickle_writer *writer, const char *text)
{
    yd__buffer *out = writer->out;
    yd__pickle_put_with(writer, YD__PICKLE_BINUNICODE, 0, 4);
    size_t start = out->size;
    while (*text) {
        uint32_t code = 0;
        int length = yd__utf8_decode(text, &code);
        yd__utf8_append(out, length > 0 ? code : 0xDC00u + (uint8_t)*text);
        text += YD__MAX(length, 1);
    }
    uint32_t size = (uint32_t)(out->size - start);
    if (!out->failed) memcpy(out->data + start - sizeof size, &size, sizeof size);
}

/* A text, or the class of that dotted name. It must outlive the writer. */
static void yd__pickle_put_name(yd__pickle_writer *writer, const char *text, bool is_class)
{
    yd__pickle_memo_entry *cached =
        &writer->memo[yd__hash(is_class, text, strlen(text)) % YD__COUNT(writer->memo)];
    if (cached->text && cached->is_class == is_class && strcmp(cached->text, text) == 0) {
        bool small = cached->index <= UINT8_MAX;
        yd__pickle_put_with(writer, small ? YD__PICKLE_BINGET : YD__PICKLE_LONG_BINGET,
                            cached->index, small ? 1 : 4);
        return;
    }
    if (is_class) {
        const char *dot = strrchr(text, '.');
        yd__pickle_put(writer, YD__PICKLE_GLOBAL);
        yd__buffer_format(writer->out, "%.*s\n%s\n", (int)(dot - text), text, dot + 1);
    } else {
        yd__pickle_put_unicode(writer, text);
    }
    cached->text = text;
    cached->is_class = is_class;
    cached->index = writer->memo_count++;
    yd__pickle_put_with(writer, YD__PICKLE_LONG_BINPUT, cached->index, 4);
}

/* `how` is REDUCE or NEWOBJ, without arguments. */
static void yd__pickle_put_empty(yd__pickle_writer *writer, const char *class_name,
                                 yd__pickle_opcode how)
{
    yd__pickle_put_name(writer, class_name, true);
    yd__pickle_put(writer, YD__PICKLE_EMPTY_TUPLE);
    yd__pickle_put(writer, how);
}

static void yd__pickle_put_storage(yd__pickle_writer *writer, yd__value *value)
{
    char key[16];
    yd__format(key, sizeof key, "%d", writer->tensors->count);
    yd__value_push(writer->arena, writer->tensors, value);
    yd__pickle_put(writer, YD__PICKLE_MARK);
    yd__pickle_put_name(writer, "storage", false);
    yd__pickle_put_name(writer, yd__element(value->tensor->stored_type)->storage_class, true);
    yd__pickle_put_unicode(writer, key);
    yd__pickle_put_name(writer, "cpu", false);
    yd__pickle_put_int(writer, (int64_t)value->tensor->count);
    yd__pickle_put(writer, YD__PICKLE_TUPLE);
    yd__pickle_put(writer, YD__PICKLE_BINPERSID);
}

static void yd__pickle_put_tensor(yd__pickle_writer *writer, yd__value *value)
{
    const yd__tensor_data *tensor = value->tensor;
    if (tensor->is_parameter) {
        yd__pickle_put_name(writer, "torch._utils._rebuild_parameter", true);
        yd__pickle_put(writer, YD__PICKLE_MARK);
    }
    yd__pickle_put_name(writer, "torch._utils._rebuild_tensor_v2", true);
    yd__pickle_put(writer, YD__PICKLE_MARK);
    yd__pickle_put_storage(writer, value);
    yd__pickle_put_int(writer, 0);
    yd__pickle_put(writer, YD__PICKLE_MARK);
    for (int axis = 0; axis < tensor->rank; axis++) yd__pickle_put_int(writer, tensor->shape[axis]);
    yd__pickle_put(writer, YD__PICKLE_TUPLE);
    yd__pickle_put(writer, YD__PICKLE_MARK);
    for (int axis = 0; axis < tensor->rank; axis++)
        yd__pickle_put_int(writer, (int64_t)tensor->strides[axis]);
    yd__pickle_put(writer, YD__PICKLE_TUPLE);
    /* Both calls end with requires_grad and the hooks. */
    for (int call = 0; call < 1 + tensor->is_parameter; call++) {
        yd__pickle_put(writer, YD__PICKLE_NEWFALSE);
        yd__pickle_put_empty(writer, "collections.OrderedDict", YD__PICKLE_REDUCE);
        yd__pickle_put(writer, YD__PICKLE_TUPLE);
        yd__pickle_put(writer, YD__PICKLE_REDUCE);
    }
}

static void yd__pickle_put_value(yd__pickle_writer *writer, yd__value *value);

/* `closing` consumes the items, or the keys and items. */
static void yd__pickle_put_items(yd__pickle_writer *writer, const yd__value *value,
                                 yd__pickle_opcode closing)
{
    if (value->count == 0 && closing != YD__PICKLE_TUPLE) return;
    yd__pickle_put(writer, YD__PICKLE_MARK);
    for (int i = 0; i < value->count; i++) {
        if (value->keys) yd__pickle_put_value(writer, value->keys[i]);
        yd__pickle_put_value(writer, value->items[i]);
    }
    yd__pickle_put(writer, closing);
}

static void yd__pickle_put_list(yd__pickle_writer *writer, const yd__value *list)
{
    if (list->text) yd__pickle_put_name(writer, list->text, true);
    yd__pickle_put(writer, YD__PICKLE_EMPTY_LIST);
    yd__pickle_put_items(writer, list, YD__PICKLE_APPENDS);
    if (!list->text) return;
    yd__pickle_put(writer, YD__PICKLE_TUPLE1);
    yd__pickle_put(writer, YD__PICKLE_REDUCE);
}

/* A MAP, or an OBJECT and its attributes. */
static void yd__pickle_put_map(yd__pickle_writer *writer, const yd__value *map)
{
    bool is_object = map->kind == YD__VALUE_OBJECT;
    if (map->text)
        yd__pickle_put_empty(writer, map->text, is_object ? YD__PICKLE_NEWOBJ : YD__PICKLE_REDUCE);
    if (is_object || !map->text) yd__pickle_put(writer, YD__PICKLE_EMPTY_DICT);
    yd__pickle_put_items(writer, map, YD__PICKLE_SETITEMS);
    if (is_object) yd__pickle_put(writer, YD__PICKLE_BUILD);
}

static void yd__pickle_put_value(yd__pickle_writer *writer, yd__value *value)
{
    switch (value->kind) {
    case YD__VALUE_NULL:
    case YD__VALUE_BYTES: yd__pickle_put(writer, YD__PICKLE_NONE); break;
    case YD__VALUE_BOOL:
        yd__pickle_put(writer, value->integer ? YD__PICKLE_NEWTRUE : YD__PICKLE_NEWFALSE);
        break;
    case YD__VALUE_INT: yd__pickle_put_int(writer, value->integer); break;
    case YD__VALUE_REAL: yd__pickle_put_real(writer, value->real); break;
    case YD__VALUE_TEXT: yd__pickle_put_name(writer, value->text, false); break;
    case YD__VALUE_LIST: yd__pickle_put_list(writer, value); break;
    case YD__VALUE_TUPLE: yd__pickle_put_items(writer, value, YD__PICKLE_TUPLE); break;
    case YD__VALUE_MAP:
    case YD__VALUE_OBJECT: yd__pickle_put_map(writer, value); break;
    case YD__VALUE_TENSOR: yd__pickle_put_tensor(writer, value); break;
    }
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
    if (!arena->failed) {
        yd__pickle_writer writer = {&pickle, arena, tensors, {YD__ZERO}, 0};
        yd__pickle_put_with(&writer, YD__PICKLE_PROTO, 2, 1);
        yd__pickle_put_value(&writer, value);
        yd__pickle_put(&writer, YD__PICKLE_STOP);
    }
    bool pickled = !arena->failed && !pickle.failed;
    if (pickled) yd__torch_put_archive(&pickle, tensors, file);
    yd__buffer_free(&pickle);
    if (pickled && !file->failed) return YD_OK;
    yd__buffer_free(file);
    return YD__FAIL_MEMORY(err);
}
