/* What a yd_options holds. */
#ifndef YD__OPTIONS_API_OPTIONS_H
#define YD__OPTIONS_API_OPTIONS_H

#include "options/api_own_options.h"

struct yd_options {
    yd_purpose purpose;
    yd__options table; /* not yet settled */
    yd__own_option *own;
    yd_log_callback log;
    void *log_user;
    yd__arena arena;
};

/* Sets an option as --name with these values would. If that fails, the option stays as it was. */
YD__SHARED yd_status yd__api_options_give(yd_options *options, const char *name,
                                          const char *const *values, int count, yd_error *err);

#endif
