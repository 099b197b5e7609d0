/* Ranks as real processes that meet on loopback. */
#ifndef TESTS_SUPPORT_RANKS_H
#define TESTS_SUPPORT_RANKS_H

#include "dist/join.h"
#include "support/test.h"

#include <sys/types.h>

/* What a rank's process starts with. */
typedef struct test_rank {
    yd__launch launch;
    yd__group_settings settings;
} test_rank;

/* With timeouts that a test never reaches. */
yd__group_settings test_patient_settings(void);
/* A group of one, which lasts until the test ends. */
yd_group *test_lone_group(void);

/* Rank 0 of a new job, with a listener on a free port and patient settings. */
test_rank test_new_job(int size);
test_rank test_other_rank(test_rank first, int rank);

/* Runs `run` in a child process, to which the listener moves. */
pid_t test_start_rank(test_rank *rank, void (*run)(const test_rank *rank));
void test_await_success(pid_t child);

/* Joins each rank of the job in a process of its own, calls `run`, and leaves. */
void test_start_group(test_rank first, void (*run)(yd_group *group), pid_t *children);
/* The same for a new job, all of whose ranks must succeed. */
void test_run_group(int size, void (*run)(yd_group *group));

void test_await_file(const char *path);

#endif
