/* For the files behind options/options.h, and the public API: the table of options, and the fields
 * it describes. */
#ifndef YD__OPTIONS_OPTION_TABLE_H
#define YD__OPTIONS_OPTION_TABLE_H

#include "options/options.h"

typedef enum yd__option_type {
    YD__OPTION_SWITCH,
    YD__OPTION_INT,
    YD__OPTION_REAL,
    YD__OPTION_TEXT,
    YD__OPTION_PATH,
    YD__OPTION_CHOICE,      /* an enum, in the order of `form` */
    YD__OPTION_CACHE,       /* a choice that may be given bare */
    YD__OPTION_RESUME,      /* a path that may be given bare */
    YD__OPTION_NUMBERS,     /* a yd__numbers */
    YD__OPTION_PATHS,       /* a yd__paths */
    YD__OPTION_SHARES,      /* a yd__shares */
    YD__OPTION_GENERATIONS, /* a number that may be given bare */
    YD__OPTION_SYNONYM, /* has no field; its form is today's flag, and after = that one's value */
    YD__OPTION_HYP,     /* a path, saved as its contents */
    YD__OPTION_REFUSED  /* has no field; its default is YAML, and its help says what to do */
} yd__option_type;

/* What becomes of a setting when the run is resumed. */
typedef enum yd__option_kind {
    YD__OPTION_RUN,        /* restored; a different value is refused */
    YD__OPTION_ADJUSTABLE, /* restored, unless given again */
    YD__OPTION_FOLDER,     /* restored, but may also be what finds the run */
    YD__OPTION_PLACEMENT,  /* from this launch; saved only as a record */
    YD__OPTION_LAUNCH      /* from this launch; saved as its default, whatever it was */
} yd__option_kind;

/* Only YOLOv5's flags may be abbreviated, today's before its old ones, so that no prefix gets a
 * meaning here that it lacks there. opt.yaml holds all of the first kind, and of the last the run
 * settings that were changed. */
typedef enum yd__option_origin {
    YD__OPTION_YOLOV5,
    YD__OPTION_OLD_YOLOV5,
    YD__OPTION_OURS
} yd__option_origin;

typedef struct yd__option {
    const char *flags; /* its name, then aliases, separated by |; one to a command */
    yd__option_origin origin;
    yd__option_kind kind;
    yd__option_type type;
    size_t offset;
    /* By command: NULL when it does not take the option; "" leaves the field empty. */
    const char *defaults[YD__COMMAND_NONE];
    double low, high; /* of a number; for text, `low` is 1 when it may not be empty */
    const char *form; /* of the value, for help; a choice's words, then after ; those refused */
    const char *help;
} yd__option;

static inline bool yd__option_is_placement(const yd__option *row)
{
    return row->kind == YD__OPTION_PLACEMENT || row->kind == YD__OPTION_LAUNCH;
}

static inline bool yd__option_is_list(const yd__option *row)
{
    return row->type == YD__OPTION_NUMBERS || row->type == YD__OPTION_PATHS ||
           row->type == YD__OPTION_SHARES;
}

static inline bool yd__option_has_field(const yd__option *row)
{
    return row->type != YD__OPTION_REFUSED && row->type != YD__OPTION_SYNONYM;
}

/* A row's name, or one word of a list such as `flags`. */
typedef struct yd__option_word {
    char text[32];
} yd__option_word;

/* Takes the next word of a list separated by |. False at its end, or at a ';'. */
YD__SHARED bool yd__option_next_word(const char **list, yd__option_word *word);

YD__SHARED const yd__option *yd__option_row(int index); /* NULL past the last */
YD__SHARED yd__option_word yd__option_name(const yd__option *row);
YD__SHARED const char *yd__command_name(yd__command command);

/* Checks `text`, which must outlive `options`, and stores it. A list grows by one item. The error
 * begins with a verb, for the caller to put a name before. */
YD__SHARED yd_status yd__option_set(const yd__option *row, const char *text, yd__options *options,
                                    yd_error *err);
YD__SHARED void yd__option_clear(const yd__option *row, yd__options *options);
/* The field as opt.yaml holds it. Check arena->failed. */
YD__SHARED yd__value *yd__option_get(const yd__option *row, const yd__options *options,
                                     yd__arena *arena);
YD__SHARED void yd__option_copy(const yd__option *row, const yd__options *from, yd__options *to);
/* Folds the field into a running hash; of a path, only the last part. */
YD__SHARED uint64_t yd__option_hash(uint64_t hash, const yd__option *row,
                                    const yd__options *options);

/* The parts of yd__option_set that need only a row's range. */
YD__SHARED yd_status yd__option_parse_int(const yd__option *row, const char *text, int *integer,
                                          yd_error *err);
YD__SHARED yd_status yd__option_parse_real(const yd__option *row, const char *text, double *real,
                                           yd_error *err);
/* Whether one of its flags is `name` or, unless `whole`, begins with it. */
YD__SHARED bool yd__options_row_matches(const yd__option *row, const char *name, bool whole);
/* The index of the command's row with this very name or alias, or -1. With YD__COMMAND_NONE, of any
 * command's. */
YD__SHARED int yd__options_find_whole(yd__command command, const char *name);
/* Fails, and suggests a name if one is near. */
YD__SHARED yd_status yd__options_unknown(yd__command command, const char *name, yd_error *err);
/* As if the row's flag were typed with these values, but a switch may also have true or false. The
 * error begins with a verb. */
YD__SHARED yd_status yd__options_give(int index, char *const *values, int count,
                                      yd__options *options, yd_error *err);

/* options_saved.c: adds a line on a run setting that was given and differs. `key` is one of the
 * flag's file, or "". */
YD__SHARED void yd__options_add_conflict(yd__buffer *conflicts, const char *flag, const char *key,
                                         const char *saved, const char *given);

/* options_settle.c: refuses flags that contradict each other, and sets what follows from them. */
YD__SHARED yd_status yd__options_settle(yd__options *options, yd_error *err);

/* Every field as the command has it when no flag is given. */
YD__SHARED yd_status yd__options_defaults(yd__command command, yd__options *options, yd_error *err);

#endif
