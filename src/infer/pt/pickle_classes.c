/* Handlers for the Python classes that the reader understands. */
#include "infer/pt/pickle_machine.h"

#include "base/bytes.h"
#include "base/text.h"
#include "base/utf8.h"

#include <limits.h>

yd__value *yd__pickle_instance(yd__arena *arena, yd__value_kind kind, const char *class_name)
{
    yd__value *value = class_name ? yd__value_new(arena, kind) : NULL;
    if (value) value->text = class_name;
    return value;
}

yd_status yd__pickle_charge(yd__pickle_context *context, size_t bytes)
{
    if (bytes > context->budget)
        return YD__PICKLE_FAIL(context, "its values take over %d MiB", YD__PICKLE_MAX_BYTES >> 20);
    context->budget -= bytes;
    return YD_OK;
}

/* NULL unless `tuple` is one, and has an item of that kind there. */
static yd__value *yd__pickle_item(const yd__value *tuple, int index, yd__value_kind kind)
{
    if (!yd__value_is(tuple, YD__VALUE_TUPLE) || index >= tuple->count) return NULL;
    return tuple->items[index]->kind == kind ? tuple->items[index] : NULL;
}

static bool yd__pickle_is_size(const yd__value *value, int64_t most)
{
    return yd__value_is(value, YD__VALUE_INT) && value->integer >= 0 && value->integer <= most;
}

/* A dense tensor of the shape that `sizes` gives, whose bytes can be counted without overflow. */
static yd_status yd__pickle_shaped(yd__pickle_context *context, const yd__value *sizes,
                                   yd__element_type type, const char *data, yd__value **made)
{
    int shape[YD__TENSOR_MAX_RANK] = YD__ZERO;
    size_t bytes = yd__element(type)->size;
    if (!sizes || sizes->count > YD__TENSOR_MAX_RANK)
        return YD__PICKLE_FAIL(context, "a tensor has no shape, or over %d dimensions",
                               YD__TENSOR_MAX_RANK);
    for (int axis = 0; axis < sizes->count; axis++) {
        const yd__value *side = sizes->items[axis];
        if (!yd__pickle_is_size(side, INT_MAX) ||
            __builtin_mul_overflow(bytes, (size_t)YD__MAX(side->integer, 1), &bytes))
            return YD__PICKLE_FAIL(context, "a tensor has an impossible shape");
        shape[axis] = (int)side->integer;
    }
    YD__TRY(yd__pickle_charge(context, sizeof(yd__tensor_data)));
    *made = yd__tensor_new(context->arena, type, data, sizes->count, shape);
    return *made ? YD_OK : YD__FAIL_MEMORY(context->err);
}

/* ("storage", class, key, device, count) becomes a vector of all the elements. */
yd_status yd__pickle_storage(yd__pickle_context *context, const yd__value *id, yd__value **made)
{
    const yd__value *kind = yd__pickle_item(id, 1, YD__VALUE_OBJECT);
    const yd__value *key = yd__pickle_item(id, 2, YD__VALUE_TEXT);
    const yd__value *count = yd__pickle_item(id, 4, YD__VALUE_INT);
    if (!kind || !key || !yd__pickle_is_size(count, INT_MAX))
        return YD__PICKLE_FAIL(context, "a storage is described wrongly");
    for (int i = 0; i < YD__ELEMENT_TYPES; i++) {
        const yd__element_info *element = yd__element((yd__element_type)i);
        if (strcmp(kind->text, element->storage_class) != 0) continue;
        int length = (int)count->integer;
        size_t size = 0;
        const char *data = context->storages->find(context->storages->context, key->text, &size);
        if (!data || size / element->size < (size_t)length)
            return YD__PICKLE_FAIL(context, "storage %.100s is missing or too short", key->text);
        *made = yd__tensor_new(context->arena, (yd__element_type)i, data, 1, &length);
        return yd__pickle_charge(context, sizeof(yd__tensor_data));
    }
    *made = yd__pickle_instance(context->arena, YD__VALUE_OBJECT, kind->text);
    return YD_OK;
}

/* (storage, offset, sizes, strides, ...) */
static yd_status yd__pickle_make_tensor(yd__pickle_context *context, const yd__value *args,
                                        yd__value **made)
{
    const yd__value *storage = yd__pickle_item(args, 0, YD__VALUE_TENSOR);
    const yd__value *offset = yd__pickle_item(args, 1, YD__VALUE_INT);
    const yd__value *strides = yd__pickle_item(args, 3, YD__VALUE_TUPLE);
    if (!storage) return YD_OK; /* its elements are of a type that is not supported */
    const yd__tensor_data *whole = storage->tensor;
    if (whole->rank != 1 || whole->strides[0] != 1 || !strides ||
        !yd__pickle_is_size(offset, (int64_t)whole->count))
        return YD__PICKLE_FAIL(context, "a tensor is described wrongly");
    const char *first = whole->data + (size_t)offset->integer * yd__element(whole->type)->size;
    YD__TRY(yd__pickle_shaped(context, yd__pickle_item(args, 2, YD__VALUE_TUPLE), whole->type,
                              first, made));

    yd__tensor_data *tensor = (*made)->tensor;
    uint64_t last = (uint64_t)offset->integer;
    for (int axis = 0; axis < tensor->rank; axis++) {
        const yd__value *stride = yd__pickle_item(strides, axis, YD__VALUE_INT);
        if (!yd__pickle_is_size(stride, INT_MAX))
            return YD__PICKLE_FAIL(context, "a tensor has impossible strides");
        tensor->strides[axis] = (size_t)stride->integer;
        if (tensor->count == 0) continue;
        last += (uint64_t)(tensor->shape[axis] - 1) * tensor->strides[axis];
        if (last >= whole->count) break;
    }
    if (tensor->count == 0 || last < whole->count) return YD_OK;
    return YD__PICKLE_FAIL(context, "a tensor reaches beyond its storage");
}

static yd_status yd__pickle_make_parameter(yd__pickle_context *context, const yd__value *args,
                                           yd__value **made)
{
    if (args->count == 0) return YD__PICKLE_FAIL(context, "a parameter has no tensor");
    *made = args->items[0];
    return YD_OK;
}

static yd_status yd__pickle_make_map(yd__pickle_context *context, const yd__value *args,
                                     yd__value **made)
{
    if (args->count == 0) *made = yd__value_new(context->arena, YD__VALUE_MAP);
    return YD_OK;
}

static yd_status yd__pickle_make_set(yd__pickle_context *context, const yd__value *args,
                                     yd__value **made)
{
    *made = args->count == 0 ? yd__value_new(context->arena, YD__VALUE_LIST)
                             : yd__pickle_item(args, 0, YD__VALUE_LIST);
    return YD_OK;
}

/* Protocol 2 spells bytes as (text, "latin1"). */
static yd_status yd__pickle_make_bytes(yd__pickle_context *context, const yd__value *args,
                                       yd__value **made)
{
    const yd__value *text = yd__pickle_item(args, 0, YD__VALUE_TEXT);
    const yd__value *codec = yd__pickle_item(args, 1, YD__VALUE_TEXT);
    if (!text || !codec || strcmp(codec->text, "latin1") != 0) return YD_OK;
    YD__TRY(yd__pickle_charge(context, text->length));
    char *bytes = YD__ARENA_NEW(context->arena, char, text->length + 1);
    *made = yd__value_new(context->arena, YD__VALUE_BYTES);
    if (!bytes || !*made) return YD__FAIL_MEMORY(context->err);
    (*made)->text = bytes;
    for (size_t at = 0; at < text->length;) {
        uint32_t code = 0;
        int length = yd__utf8_decode(text->text + at, &code);
        if (length == 0 || code > 0xFF) return YD__PICKLE_FAIL(context, "bytes are not Latin-1");
        bytes[(*made)->length++] = (char)code;
        at += (size_t)length;
    }
    return YD_OK;
}

static yd_status yd__pickle_make_path(yd__pickle_context *context, const yd__value *args,
                                      yd__value **made)
{
    const char *path = "";
    for (int i = 0; i < args->count; i++) {
        const yd__value *part = yd__pickle_item(args, i, YD__VALUE_TEXT);
        if (!part) return YD_OK;
        YD__TRY(yd__pickle_charge(context, 2 * (strlen(path) + part->length + 1)));
        bool ended = !*path || yd__ends_with(path, "/") || yd__ends_with(path, "\\");
        path = yd__arena_format(context->arena, "%s%s%s", path, ended ? "" : "/", part->text);
        if (!path) return YD__FAIL_MEMORY(context->err);
    }
    *made = yd__value_text(context->arena, *path ? path : ".");
    return YD_OK;
}

static yd_status yd__pickle_make_dtype(yd__pickle_context *context, const yd__value *args,
                                       yd__value **made)
{
    *made = yd__pickle_instance(context->arena, YD__VALUE_OBJECT, "numpy.dtype");
    yd__value_set(context->arena, *made, "code", yd__pickle_item(args, 0, YD__VALUE_TEXT));
    return yd__pickle_charge(context, 4 * sizeof(yd__value));
}

/* Empty for anything but a little-endian dtype. */
static const char *yd__pickle_dtype_code(const yd__value *dtype)
{
    const yd__value *code = dtype && dtype->count == 1 ? yd__value_get(dtype, "code") : NULL;
    return code && code->kind == YD__VALUE_TEXT ? code->text : "";
}

static bool yd__pickle_element_type(const char *code, yd__element_type *type)
{
    for (int i = 0; i < YD__ELEMENT_TYPES; i++) {
        *type = (yd__element_type)i;
        if (strcmp(code, yd__element(*type)->numpy_code) == 0) return true;
    }
    return false;
}

/* A numpy string is UTF-32, padded with zeros. */
static yd_status yd__pickle_wide_text(yd__pickle_context *context, const char *bytes, size_t size,
                                      yd__value **made)
{
    YD__TRY(yd__pickle_charge(context, size + 2 * sizeof(yd__value)));
    yd__buffer text = YD__ZERO;
    for (size_t at = 0; at + 4 <= size; at += 4) {
        const uint32_t code = (uint32_t)yd__bytes_get(bytes + at, 4);
        if (code != 0) yd__utf8_append(&text, yd__utf8_is_character(code) ? code : 0xFFFD);
    }
    *made = text.failed ? NULL : yd__value_text(context->arena, text.data ? text.data : "");
    yd__buffer_free(&text);
    return *made ? YD_OK : YD__FAIL_MEMORY(context->err);
}

/* (dtype, bytes) */
static yd_status yd__pickle_make_scalar(yd__pickle_context *context, const yd__value *args,
                                        yd__value **made)
{
    const char *code = yd__pickle_dtype_code(yd__pickle_item(args, 0, YD__VALUE_OBJECT));
    const yd__value *bytes = yd__pickle_item(args, 1, YD__VALUE_BYTES);
    yd__tensor_data scalar = YD__ZERO;
    if (bytes && code[0] == 'U')
        return yd__pickle_wide_text(context, bytes->text, bytes->length, made);
    if (!bytes || !code[0] || bytes->length + '0' != (size_t)code[1] || code[2]) return YD_OK;
    if (strcmp(code, "b1") == 0) {
        *made = yd__value_bool(context->arena, bytes->text[0] != 0);
    } else if (strcmp(code, "i4") == 0) {
        *made = yd__value_int(context->arena, (int32_t)yd__bytes_get(bytes->text, 4));
    } else if (strcmp(code, "i8") == 0) {
        *made = yd__value_int(context->arena, (int64_t)yd__bytes_get(bytes->text, 8));
    } else if (yd__pickle_element_type(code, &scalar.type)) {
        scalar.data = bytes->text;
        *made = yd__value_real(context->arena, yd__tensor_element(&scalar, 0));
    }
    return YD_OK;
}

static yd_status yd__pickle_make_array(yd__pickle_context *context, const yd__value *args,
                                       yd__value **made)
{
    const yd__value *kind = yd__pickle_item(args, 0, YD__VALUE_OBJECT);
    if (kind) *made = yd__pickle_instance(context->arena, YD__VALUE_OBJECT, kind->text);
    return YD_OK;
}

/* If a handler leaves *made NULL, the result is an opaque object. */
static const struct {
    const char *name;
    yd_status (*make)(yd__pickle_context *context, const yd__value *args, yd__value **made);
} yd__pickle_makers[] = {
    {"collections.OrderedDict", yd__pickle_make_map},
    {"torch._utils._rebuild_tensor_v2", yd__pickle_make_tensor},
    {"torch._utils._rebuild_parameter", yd__pickle_make_parameter},
    {"torch._utils._rebuild_parameter_with_state", yd__pickle_make_parameter},
    {"__builtin__.set", yd__pickle_make_set},
    {"builtins.set", yd__pickle_make_set},
    {"_codecs.encode", yd__pickle_make_bytes},
    {"numpy.dtype", yd__pickle_make_dtype},
    {"numpy.core.multiarray.scalar", yd__pickle_make_scalar},
    {"numpy._core.multiarray.scalar", yd__pickle_make_scalar},
    {"numpy.core.multiarray._reconstruct", yd__pickle_make_array},
    {"numpy._core.multiarray._reconstruct", yd__pickle_make_array},
    {"pathlib.PosixPath", yd__pickle_make_path},
    {"pathlib.WindowsPath", yd__pickle_make_path},
    {"pathlib._local.PosixPath", yd__pickle_make_path},
    {"pathlib._local.WindowsPath", yd__pickle_make_path},
};

yd_status yd__pickle_call(yd__pickle_context *context, const yd__value *callable,
                          const yd__value *args, yd__value **made)
{
    *made = NULL;
    if (callable->kind != YD__VALUE_OBJECT || args->kind != YD__VALUE_TUPLE)
        return YD__PICKLE_FAIL(context, "a call lacks its function or its arguments");
    for (int i = 0; i < YD__COUNT(yd__pickle_makers); i++)
        if (strcmp(callable->text, yd__pickle_makers[i].name) == 0)
            YD__TRY(yd__pickle_makers[i].make(context, args, made));
    if (!*made) *made = yd__pickle_instance(context->arena, YD__VALUE_OBJECT, callable->text);
    return YD_OK;
}

/* A vector of strings becomes a list. `width` is the digits after its dtype's U. */
static yd_status yd__pickle_build_texts(yd__pickle_context *context, yd__value *array,
                                        const char *width, const yd__value *bytes)
{
    int64_t characters = 0;
    if (!yd__parse_int(width, strlen(width), &characters) || characters < 1 || characters > INT_MAX)
        return YD_OK;
    const size_t size = 4 * (size_t)characters;
    yd__value list = YD__ZERO;
    list.kind = YD__VALUE_LIST;
    for (size_t at = 0; at + size <= bytes->length; at += size) {
        yd__value *text = NULL;
        YD__TRY(yd__pickle_wide_text(context, bytes->text + at, size, &text));
        yd__value_push(context->arena, &list, text);
    }
    *array = list;
    return YD_OK;
}

/* (version, shape, dtype, is column-major, bytes) */
static yd_status yd__pickle_build_array(yd__pickle_context *context, yd__value *array,
                                        const yd__value *state)
{
    const char *code = yd__pickle_dtype_code(yd__pickle_item(state, 2, YD__VALUE_OBJECT));
    const yd__value *by_column = yd__pickle_item(state, 3, YD__VALUE_BOOL);
    const yd__value *bytes = yd__pickle_item(state, 4, YD__VALUE_BYTES);
    const yd__value *shape = yd__pickle_item(state, 1, YD__VALUE_TUPLE);
    const yd__value *objects = yd__pickle_item(state, 4, YD__VALUE_LIST);
    const bool is_vector = shape && shape->count == 1;
    if (is_vector && bytes && code[0] == 'U')
        return yd__pickle_build_texts(context, array, code + 1, bytes);
    if (is_vector && objects) {
        YD__TRY(yd__pickle_charge(context, (size_t)objects->count * sizeof(yd__value)));
        yd__value list = YD__ZERO;
        list.kind = YD__VALUE_LIST;
        for (int i = 0; i < objects->count; i++)
            yd__value_push(context->arena, &list, objects->items[i]);
        *array = list;
        return YD_OK;
    }
    yd__element_type type = YD__ELEMENT_HALF;
    if (!by_column || !bytes || !yd__pickle_element_type(code, &type)) return YD_OK;

    yd__value *made = NULL;
    YD__TRY(yd__pickle_shaped(context, shape, type, bytes->text, &made));
    yd__tensor_data *tensor = made->tensor;
    if (tensor->count * yd__element(type)->size != bytes->length)
        return YD__PICKLE_FAIL(context, "an array's shape does not match its bytes");
    size_t stride = 1;
    for (int axis = 0; by_column->integer && axis < tensor->rank; axis++) {
        tensor->strides[axis] = stride;
        stride *= (size_t)tensor->shape[axis];
    }
    *array = *made;
    return YD_OK;
}

yd_status yd__pickle_build(yd__pickle_context *context, yd__value *object, const yd__value *state)
{
    if (object->kind != YD__VALUE_OBJECT) return YD_OK; /* a state dict's _metadata, say */
    if (strcmp(object->text, "numpy.ndarray") == 0)
        return yd__pickle_build_array(context, object, state);
    if (strcmp(object->text, "numpy.dtype") == 0) {
        const yd__value *order = yd__pickle_item(state, 1, YD__VALUE_TEXT);
        if (order && order->text[0] == '>') object->count = 0;
        return YD_OK;
    }
    if (state->kind != YD__VALUE_MAP) return YD_OK;
    YD__TRY(yd__pickle_charge(context, (size_t)state->count * sizeof(yd__value)));
    for (int i = 0; i < state->count; i++)
        yd__value_pair(context->arena, object, state->keys[i], state->items[i]);
    if (strcmp(object->text, "argparse.Namespace") == 0) {
        object->kind = YD__VALUE_MAP;
        object->text = NULL;
    }
    return YD_OK;
}
