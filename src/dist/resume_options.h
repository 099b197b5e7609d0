/* The resume rules for options, which the trainer and a program's own options both follow. */
#ifndef YD__DIST_RESUME_OPTIONS_H
#define YD__DIST_RESUME_OPTIONS_H

#include "base/api_options.h"
#include "dist/collectives.h"

/* Collective. Fails, naming the row, unless all ranks have the same hash of its value. */
YD__SHARED yd_status yd__setting_agree(yd_group *group, const yd__option *row, uint64_t hash,
                                       yd_error *err);

/* Takes saved values up again. No field changes before yd__restore_finish, and then all or none
 * do. Set the first four, and leave the rest zero. */
typedef struct yd__restore {
    const yd__value *saved; /* a map */
    const char *source_name;
    const yd__log *log;
    yd__arena *texts; /* for copies of restored texts; if NULL, they point into `saved` */

    yd__arena scratch;
    bool *is_known; /* by key of `saved` */
    yd__buffer changes, conflicts;
} yd__restore;

/* The saved value, or NULL. Keys that nobody asks for get a warning at the end. */
YD__SHARED const yd__value *yd__restore_find(yd__restore *restore, const char *key);

/* Checks a saved value as if it were typed, and applies the row's rule. If `fixed_by` names a flag
 * of the saved run, that forbids adjusting the setting. */
YD__SHARED yd_status yd__restore_setting(yd__restore *restore, const yd__setting *setting,
                                         const char *key, const yd__value *value,
                                         const char *fixed_by, yd_error *err);

/* Records a run setting that was given and differs. `key` is one of the flag's file, or "". */
YD__SHARED void yd__restore_conflict(yd__restore *restore, const char *flag, const char *key,
                                     const char *saved, const char *given);

/* A scalar, or a list of whole numbers, as one would type it. NULL for anything else. */
YD__SHARED const char *yd__value_typed(yd__arena *arena, const yd__value *value);
static inline const char *yd__restore_typed(yd__restore *restore, const yd__value *value)
{
    return yd__value_typed(&restore->scratch, value);
}

/* Always the last call, with the status so far. `advice` ends the message that lists conflicts. */
YD__SHARED yd_status yd__restore_finish(yd__restore *restore, yd_status status, const char *advice,
                                        yd_error *err);

/* ---- A program's own options. Those of the kind YD_OPTION_PLACEMENT take no part. ---- */

YD__SHARED yd_status yd__own_options_agree(const yd__own_option *first, yd_group *group,
                                           yd_error *err);
/* A map. Check arena->failed. */
YD__SHARED yd__value *yd__own_options_to_value(const yd__own_option *first, yd__arena *arena);
/* Takes their values from such a map, or changes none. Texts are copied to `arena`. */
YD__SHARED yd_status yd__own_options_restore(const yd__own_option *first, const yd__value *saved,
                                             const char *source_name, yd__arena *arena,
                                             const yd__log *log, yd_error *err);

#endif
