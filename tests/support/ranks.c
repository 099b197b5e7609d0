#include "support/ranks.h"

#include "base/file.h"
#include "dist/socket.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static void (*group_body)(yd_group *group);
static int *joined_count; /* shared by the ranks' processes */

yd__group_settings test_patient_settings(void)
{
    const yd__group_settings settings = {.join_timeout = 300, .heartbeat_timeout = 60};
    return settings;
}

yd_group *test_lone_group(void)
{
    static yd_group *group;
    const yd__launch alone = {.world_size = 1, .listener = -1};
    const yd__group_settings settings = test_patient_settings();
    if (!group) CHECK_OK(yd__group_join(&alone, &settings, &group, &test_error));
    return group;
}

test_rank test_new_job(int size)
{
    test_rank first = YD__ZERO;
    yd__address address;
    strcpy(first.launch.address, "127.0.0.1");
    CHECK_OK(yd__address_resolve(first.launch.address, 0, &address, &test_error));
    first.launch.launcher = YD__LAUNCHER_FOREIGN;
    first.launch.world_size = size;
    first.launch.local_rank = -1;
    first.launch.listener = yd__socket_listen(&address);
    CHECK_GE(first.launch.listener, 0);
    first.launch.port = yd__address_port(&address);
    first.settings = test_patient_settings();
    return first;
}

test_rank test_other_rank(test_rank first, int rank)
{
    first.launch.rank = rank;
    first.launch.listener = -1;
    return first;
}

pid_t test_start_rank(test_rank *rank, void (*run)(const test_rank *rank))
{
    fflush(NULL);
    pid_t child = fork();
    CHECK_GE(child, 0);
    if (child == 0) {
        run(rank);
        exit(EXIT_SUCCESS);
    }
    yd__socket_close(&rank->launch.listener);
    return child;
}

void test_await_success(pid_t child)
{
    int status = -1;
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_INT(status, 0);
}

static void join_run_and_leave(const test_rank *rank)
{
    yd_group *group = NULL;
    CHECK_OK(yd__group_join(&rank->launch, &rank->settings, &group, &test_error));
    /* Or a fault that the body provokes could fail the join of a slower rank. */
    __atomic_add_fetch(joined_count, 1, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(joined_count, __ATOMIC_SEQ_CST) < rank->launch.world_size)
        poll(NULL, 0, 1);
    group_body(group);
    yd_group_destroy(group);
}

void test_start_group(test_rank first, void (*run)(yd_group *group), pid_t *children)
{
    group_body = run;
    joined_count = (int *)mmap(NULL, sizeof *joined_count, PROT_READ | PROT_WRITE,
                               MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK_NE(joined_count, MAP_FAILED);
    for (int i = 0; i < first.launch.world_size; i++) {
        test_rank rank = i == 0 ? first : test_other_rank(first, i);
        children[i] = test_start_rank(&rank, join_run_and_leave);
    }
}

void test_run_group(int size, void (*run)(yd_group *group))
{
    pid_t *children = (pid_t *)test_alloc(size, sizeof *children);
    test_start_group(test_new_job(size), run, children);
    for (int i = 0; i < size; i++) test_await_success(children[i]);
}

void test_await_file(const char *path)
{
    while (!yd__is_file(path)) poll(NULL, 0, 5);
}
