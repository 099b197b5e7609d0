/* One tree for all that YAML, JSON and pickles hold. It lives in an arena. */
#ifndef YD__BASE_VALUE_H
#define YD__BASE_VALUE_H

#include "base/memory.h"

typedef enum yd__value_kind {
    YD__VALUE_NULL,
    YD__VALUE_BOOL,
    YD__VALUE_INT,
    YD__VALUE_REAL,
    YD__VALUE_TEXT,
    YD__VALUE_LIST,
    YD__VALUE_MAP,
    /* Only pickles hold the rest. */
    YD__VALUE_BYTES,
    YD__VALUE_TUPLE,
    YD__VALUE_OBJECT,
    YD__VALUE_TENSOR
} yd__value_kind;

typedef struct yd__value {
    yd__value_kind kind;
    int line;        /* in its YAML file, from 1; else 0 */
    int64_t integer; /* BOOL, INT */
    double real;     /* INT, REAL */
    /* TEXT and BYTES: the contents. Other YAML scalars: as typed. OBJECT: its dotted class. */
    const char *text;
    size_t length;
    /* LIST and TUPLE: items. MAP, and OBJECT for its attributes: keys and items, in order. */
    struct yd__value **keys, **items;
    int count, capacity;
    struct yd__tensor_data *tensor; /* TENSOR; see infer/pt/tensor.h */
} yd__value;

/* Builders return NULL when memory ran out and accept NULL, so check arena->failed once. */
YD__SHARED yd__value *yd__value_new(yd__arena *arena, yd__value_kind kind);
YD__SHARED yd__value *yd__value_bool(yd__arena *arena, bool flag);
YD__SHARED yd__value *yd__value_int(yd__arena *arena, int64_t integer);
YD__SHARED yd__value *yd__value_real(yd__arena *arena, double real);
YD__SHARED yd__value *yd__value_text(yd__arena *arena, const char *text); /* copies it */
YD__SHARED void yd__value_push(yd__arena *arena, yd__value *list, yd__value *item);
/* Appends a pair without looking for its key. */
YD__SHARED void yd__value_pair(yd__arena *arena, yd__value *map, yd__value *key, yd__value *item);
/* Replaces the key's item, or appends the pair. */
YD__SHARED void yd__value_set(yd__arena *arena, yd__value *map, const char *key, yd__value *item);
YD__SHARED void yd__value_set_null(yd__arena *arena, yd__value *map, const char *key);
YD__SHARED void yd__value_set_bool(yd__arena *arena, yd__value *map, const char *key, bool flag);
YD__SHARED void yd__value_set_int(yd__arena *arena, yd__value *map, const char *key,
                                  int64_t integer);
YD__SHARED void yd__value_set_real(yd__arena *arena, yd__value *map, const char *key, double real);
YD__SHARED void yd__value_set_text(yd__arena *arena, yd__value *map, const char *key,
                                   const char *text);

/* Readers accept NULL and any kind. */
YD__SHARED yd__value *yd__value_get(const yd__value *map, const char *key); /* last, or NULL */
YD__SHARED yd__value *yd__value_get_numbered(const yd__value *map, int64_t key);
YD__SHARED bool yd__value_is(const yd__value *value, yd__value_kind kind);
YD__SHARED bool yd__value_is_absent(const yd__value *value);   /* NULL, or of the null kind */
YD__SHARED bool yd__value_is_number(const yd__value *value);   /* INT or REAL */
YD__SHARED bool yd__value_is_sequence(const yd__value *value); /* LIST or TUPLE */

/* Whether the tree, with each shared value counted wherever it appears, is at most `depth` deep
 * and `bytes` large. A cycle never fits. Takes time in proportion to `bytes` at worst. */
YD__SHARED bool yd__value_fits(const yd__value *value, int depth, size_t bytes);
/* A deep copy of a tree that fits. Objects and tensors become null. */
YD__SHARED yd__value *yd__value_copy(yd__arena *arena, const yd__value *value);

#endif
