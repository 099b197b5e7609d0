#include "base/value.h"

#include <limits.h>
#include <string.h>

yd__value *yd__value_new(yd__arena *arena, yd__value_kind kind)
{
    yd__value *value = YD__ARENA_NEW(arena, yd__value, 1);
    if (value) value->kind = kind;
    return value;
}

yd__value *yd__value_bool(yd__arena *arena, bool flag)
{
    yd__value *value = yd__value_new(arena, YD__VALUE_BOOL);
    if (value) value->integer = flag;
    return value;
}

yd__value *yd__value_int(yd__arena *arena, int64_t integer)
{
    yd__value *value = yd__value_new(arena, YD__VALUE_INT);
    if (!value) return NULL;
    value->integer = integer;
    value->real = (double)integer;
    return value;
}

yd__value *yd__value_real(yd__arena *arena, double real)
{
    yd__value *value = yd__value_new(arena, YD__VALUE_REAL);
    if (value) value->real = real;
    return value;
}

yd__value *yd__value_text(yd__arena *arena, const char *text)
{
    yd__value *value = text ? yd__value_new(arena, YD__VALUE_TEXT) : NULL;
    if (!value) return NULL;
    value->length = strlen(text);
    value->text = yd__arena_text(arena, text, value->length);
    return value->text ? value : NULL;
}

static yd__value **yd__value_copy_array(yd__arena *arena, yd__value **old, int count, int capacity)
{
    yd__value **moved = YD__ARENA_NEW(arena, yd__value *, capacity);
    if (moved && old) memcpy(moved, old, (size_t)count * sizeof(yd__value *));
    return moved;
}

static bool yd__value_make_room(yd__arena *arena, yd__value *value, bool keyed)
{
    if (value->count < value->capacity) return true;
    if (value->capacity > INT_MAX / 2) {
        arena->failed = true;
        return false;
    }
    int capacity = YD__MAX(4, 2 * value->capacity);
    yd__value **items = yd__value_copy_array(arena, value->items, value->count, capacity);
    yd__value **keys =
        keyed ? yd__value_copy_array(arena, value->keys, value->count, capacity) : NULL;
    if (!items || (keyed && !keys)) return false;
    value->items = items;
    value->keys = keys;
    value->capacity = capacity;
    return true;
}

void yd__value_push(yd__arena *arena, yd__value *list, yd__value *item)
{
    if (list && item && yd__value_make_room(arena, list, false)) list->items[list->count++] = item;
}

void yd__value_pair(yd__arena *arena, yd__value *map, yd__value *key, yd__value *item)
{
    if (!map || !key || !item || !yd__value_make_room(arena, map, true)) return;
    map->keys[map->count] = key;
    map->items[map->count++] = item;
}

static int yd__value_find(const yd__value *map, const char *key)
{
    if (!map || !map->keys) return -1;
    int at = map->count - 1;
    while (at >= 0 &&
           !(map->keys[at]->kind == YD__VALUE_TEXT && strcmp(map->keys[at]->text, key) == 0))
        at--;
    return at;
}

void yd__value_set(yd__arena *arena, yd__value *map, const char *key, yd__value *item)
{
    if (!map || !key || !item) return;
    int at = yd__value_find(map, key);
    if (at >= 0)
        map->items[at] = item;
    else
        yd__value_pair(arena, map, yd__value_text(arena, key), item);
}

void yd__value_set_null(yd__arena *arena, yd__value *map, const char *key)
{
    yd__value_set(arena, map, key, yd__value_new(arena, YD__VALUE_NULL));
}

void yd__value_set_bool(yd__arena *arena, yd__value *map, const char *key, bool flag)
{
    yd__value_set(arena, map, key, yd__value_bool(arena, flag));
}

void yd__value_set_int(yd__arena *arena, yd__value *map, const char *key, int64_t integer)
{
    yd__value_set(arena, map, key, yd__value_int(arena, integer));
}

void yd__value_set_real(yd__arena *arena, yd__value *map, const char *key, double real)
{
    yd__value_set(arena, map, key, yd__value_real(arena, real));
}

void yd__value_set_text(yd__arena *arena, yd__value *map, const char *key, const char *text)
{
    yd__value_set(arena, map, key, yd__value_text(arena, text));
}

yd__value *yd__value_get(const yd__value *map, const char *key)
{
    int at = yd__value_find(map, key);
    return at >= 0 ? map->items[at] : NULL;
}

yd__value *yd__value_get_numbered(const yd__value *map, int64_t key)
{
    for (int i = 0; yd__value_is(map, YD__VALUE_MAP) && i < map->count; i++)
        if (map->keys[i]->kind == YD__VALUE_INT && map->keys[i]->integer == key)
            return map->items[i];
    return NULL;
}

bool yd__value_is(const yd__value *value, yd__value_kind kind)
{
    return value && value->kind == kind;
}

bool yd__value_is_absent(const yd__value *value)
{
    return !value || value->kind == YD__VALUE_NULL;
}

bool yd__value_is_number(const yd__value *value)
{
    return yd__value_is(value, YD__VALUE_INT) || yd__value_is(value, YD__VALUE_REAL);
}

bool yd__value_is_sequence(const yd__value *value)
{
    return yd__value_is(value, YD__VALUE_LIST) || yd__value_is(value, YD__VALUE_TUPLE);
}

static bool yd__value_fits_budget(const yd__value *value, int depth, size_t *bytes)
{
    size_t size = sizeof *value + value->length;
    if (depth < 1 || size > *bytes) return false;
    *bytes -= size;
    for (int i = 0; i < value->count; i++) {
        if (value->keys && !yd__value_fits_budget(value->keys[i], depth - 1, bytes)) return false;
        if (!yd__value_fits_budget(value->items[i], depth - 1, bytes)) return false;
    }
    return true;
}

bool yd__value_fits(const yd__value *value, int depth, size_t bytes)
{
    return yd__value_fits_budget(value, depth, &bytes);
}

yd__value *yd__value_copy(yd__arena *arena, const yd__value *value)
{
    if (value->kind == YD__VALUE_OBJECT || value->kind == YD__VALUE_TENSOR)
        return yd__value_new(arena, YD__VALUE_NULL);
    yd__value *copy = yd__value_new(arena, value->kind);
    if (!copy) return NULL;
    copy->line = value->line;
    copy->integer = value->integer;
    copy->real = value->real;
    copy->length = value->length;
    if (value->text) copy->text = yd__arena_text(arena, value->text, value->length);
    for (int i = 0; i < value->count; i++) {
        yd__value *item = yd__value_copy(arena, value->items[i]);
        if (value->keys)
            yd__value_pair(arena, copy, yd__value_copy(arena, value->keys[i]), item);
        else
            yd__value_push(arena, copy, item);
    }
    return arena->failed ? NULL : copy;
}
