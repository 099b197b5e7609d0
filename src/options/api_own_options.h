/* A program's own options, which live in its variables, and what resuming does with them. */
#ifndef YD__OPTIONS_API_OWN_OPTIONS_H
#define YD__OPTIONS_API_OWN_OPTIONS_H

#include "base/api.h"
#include "dist/collectives.h"
#include "options/option_table.h"

typedef struct yd__own_option {
    yd__option row; /* `flags` is its one name, and its type is INT, REAL or TEXT */
    void *variable;
    bool is_given;
    struct yd__own_option *next;
} yd__own_option;

YD__SHARED yd__own_option *yd__own_option_find(yd__own_option *first,
                                               const char *name); /* or NULL */

/* Checks `text`, which must outlive the variable's use, and stores it. The error begins with a
 * verb.
 */
YD__SHARED yd_status yd__own_option_set(yd__own_option *option, const char *text, yd_error *err);

/* Fails, naming one, unless all ranks have the same value of each that is saved. */
YD__SHARED yd_status yd__own_options_agree(const yd__own_option *first, yd__group *group,
                                           yd_error *err);

/* A map of those that are saved. Check arena->failed. */
YD__SHARED yd__value *yd__own_options_to_value(const yd__own_option *first, yd__arena *arena);

/* Takes their values from such a map, or changes none. Texts are copied to `arena`. */
YD__SHARED yd_status yd__own_options_restore(yd__own_option *first, const yd__value *saved,
                                             const char *source_name, yd__arena *arena,
                                             const yd__log *log, yd_error *err);

#endif
