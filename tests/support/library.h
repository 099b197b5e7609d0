/* The public API, as tests call it. */
#ifndef TESTS_SUPPORT_LIBRARY_H
#define TESTS_SUPPORT_LIBRARY_H

#include "api.h"
#include "support/test.h"

/* Pass &api_error as the yd_error of calls under these two. */
extern _Thread_local yd_error api_error;
#define API_OK(call) ((call) == YD_OK ? (void)0 : FAIL("%s: %s", #call, api_error.text))
#define API_REFUSED(call, status, part)                                                            \
    (CHECK_INT(call, status), CHECK_CONTAINS(api_error.text, part))

/* Words are split at spaces, and '' is an empty one. */
yd_status api_parse(yd_options *options, const char *line);
yd_options *api_options(yd_purpose purpose, const char *line);
/* Both destroy the options that they make. `dataset` may be NULL. */
yd_trainer *api_trainer(const char *line, yd_dataset *dataset);
yd_status api_try_trainer(const char *line, yd_dataset *dataset);

/* A yd_log_callback that adds to test_logged(). */
void api_log(void *user, yd_log_level level, const char *line);

/* Runs `run` in processes that have a launcher's variables, and fails unless all succeed. */
void api_run_ranks(int size, void (*run)(int rank));

#endif
