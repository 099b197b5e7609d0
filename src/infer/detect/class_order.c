#include "infer/detect/class_order.h"

#include "infer/heads/head.h"

#include <stdlib.h>
#include <string.h>

/* Sorts pointers into a list of names. Equal names keep their order. */
static int yd__class_order_compare(const void *left, const void *right)
{
    const char *const *a = *(const char *const *const *)left;
    const char *const *b = *(const char *const *const *)right;
    const int order = strcmp(*a, *b);
    return order != 0 ? order : (a > b) - (a < b);
}

static const char *const **yd__class_order_sort(const char *const *names, int count,
                                                yd__arena *arena)
{
    const char *const **sorted = YD__ARENA_NEW(arena, const char *const *, count);
    for (int i = 0; sorted && i < count; i++) sorted[i] = names + i;
    if (sorted) qsort(sorted, (size_t)count, sizeof *sorted, yd__class_order_compare);
    return sorted;
}

/* For each of `wanted`, its index in `own`. NULL if they are other names, or memory ran out. */
static const int *yd__class_order_find(const char *const *own, const char *const *wanted, int count,
                                       yd__arena *arena)
{
    const char *const **from = yd__class_order_sort(own, count, arena);
    const char *const **to = yd__class_order_sort(wanted, count, arena);
    int *order = YD__ARENA_NEW(arena, int, count);
    if (!from || !to || !order) return NULL;
    for (int i = 0; i < count; i++) {
        if (strcmp(*from[i], *to[i]) != 0) return NULL;
        order[to[i] - wanted] = (int)(from[i] - own);
    }
    return order;
}

yd_status yd__class_order_match(const yd__checkpoint *checkpoint, const yd__model *model,
                                const char *const *names, const char *source, const yd__log *log,
                                float *values, yd_error *err)
{
    int id = 0;
    while (id < model->class_count && strcmp(names[id], checkpoint->names[id]) == 0) id++;
    if (id == model->class_count) return YD_OK;

    yd__arena arena = YD__ZERO;
    const int *order = yd__class_order_find(checkpoint->names, names, model->class_count, &arena);
    if (order) model->head->reorder_classes(model, order, values, &arena);
    const yd_status status = arena.failed ? YD__FAIL_MEMORY(err) : YD_OK;
    if (status == YD_OK && order)
        YD__INFO(log,
                 "%s has the classes of %s in another order; they are matched by name, and "
                 "numbered as in %s",
                 source, checkpoint->source, source);
    else if (status == YD_OK)
        YD__WARN(log, "class %d is '%s' in %s but '%s' in %s; classes are matched by number", id,
                 checkpoint->names[id], checkpoint->source, names[id], source);
    yd__arena_free(&arena);
    return status;
}
