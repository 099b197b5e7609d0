/* What a yd_options holds. src/purposes.c creates it, since it knows the parts of this size. */
#ifndef YD__BASE_API_OPTIONS_H
#define YD__BASE_API_OPTIONS_H

#include "base/options.h"

/* An option that a program has added, which lives in its variable. */
typedef struct yd__own_option {
    yd_option_type type;
    yd__option row;
    yd__setting setting;
    struct yd__own_option *next;
} yd__own_option;

/* The one with this very name, or NULL. */
YD__SHARED yd__own_option *yd__own_option_find(yd__own_option *first, const char *name);

/* Sets an option as --name with these values would. If that fails, the option stays as it was. */
typedef yd_status (*yd__option_setter)(yd_options *options, const char *name, yd__arguments values,
                                       yd_error *err);

struct yd_options {
    yd_purpose purpose;
    void *fields;          /* the purpose's struct, not yet validated */
    void *scratch;         /* a second one, on which a change is tried */
    yd__option_setter set; /* for the names that are not the program's own */
    yd__own_option *own;
    bool is_reading; /* a YAML file */
    yd_log_callback log;
    void *log_user;
    yd__arena arena;
};

/* A setter for a purpose that has only its rows. */
YD__SHARED yd_status yd__api_options_set_row(yd_options *options, const char *name,
                                             yd__arguments values, yd_error *err);

/* Its first two steps. Names must be whole, so that no later option can make one ambiguous, but may
 * be spelt as in opt.yaml. The second leaves the changed struct in `scratch`. */
YD__SHARED const yd__option *yd__api_options_find(const yd_options *options, const char *name);
YD__SHARED yd_status yd__api_options_try(yd_options *options, const yd__option *row,
                                         const char *name, yd__arguments values, yd_error *err);

/* Checks the purpose, and fills its struct `copy` for a handle, with the texts in `arena`. */
YD__SHARED yd_status yd__api_options_copy(const yd_options *options, yd_purpose purpose, void *copy,
                                          yd__arena *arena, yd_error *err);

YD__SHARED const char *yd__purpose_name(yd_purpose purpose);

#endif
