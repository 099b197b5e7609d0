/* The ranks that mpirun starts here are copies of the test runner, which act_as_rank takes over. */
#include "dist/transport/mpi.h"
#include "support/program.h"
#include "support/ranks.h"
#include "support/reductions.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define RANK_VARIABLE "MPI_TEST_RANK"
enum { VALUES = 32 << 20 }; /* too many for memory that malloc already has */

static void sum_without_memory(yd_group *group, float *values)
{
    struct rlimit usual;
    CHECK_EQ(getrlimit(RLIMIT_AS, &usual), 0);
    CHECK_EQ(setrlimit(RLIMIT_AS, &(struct rlimit){0, usual.rlim_max}), 0);
    const yd_status status = yd_group_sum_floats(group, values, VALUES, &test_error);
    CHECK_EQ(setrlimit(RLIMIT_AS, &usual), 0);
    CHECK_INT(status, YD_ERR_MEMORY);
    test_await_file("heard"); /* mpirun kills the rest when one rank ends */
}

static void all_reduce(yd_group *group, void *values, size_t count, size_t bytes, yd_dtype type,
                       yd_reduction reduction)
{
    (void)bytes;
    CHECK_OK(yd_group_all_reduce(group, values, count, type, reduction, &test_error));
}

__attribute__((constructor)) static void act_as_rank(void)
{
    const char *role = getenv(RANK_VARIABLE);
    if (!role) return;
    yd__group_settings settings = test_patient_settings();
    yd__launch launch;
    yd_group *group = NULL;
    float *values = test_alloc(VALUES, sizeof *values);
    settings.mpi = YD__MPI_FOR_ALL_REDUCE;
    settings.stall_timeout = 30;
    CHECK_OK(yd__launch_read(&(yd__cluster){0, -1, "", 0}, &launch, &test_error));
    CHECK_OK(yd__group_join(&launch, &settings, &group, &test_error));
    if (strcmp(role, "types") == 0) {
        test_check_reductions(group, 33001, all_reduce); /* fewer would go over TCP */
        yd_group_destroy(group);
    } else if (launch.rank == 1) {
        sum_without_memory(group, values);
    } else {
        CHECK_INT(yd_group_sum_floats(group, values, VALUES, &test_error), YD_ERR_PEER);
        test_write_file("fault", test_error.text);
        test_write_file("heard", "");
    }
    _exit(EXIT_SUCCESS);
}

TEST(every_type_and_reduction)
{
    if (!yd__mpi_is_built()) test_skip("needs a build with MPI");
    const char *command = test_format("env " RANK_VARIABLE "=types /proc/%d/exe", (int)getpid());
    CHECK_EQ(test_finish(test_start_mpirun(3, command)).exit_code, 0);
}

TEST(a_rank_that_cannot_begin_a_sum_tells_the_others)
{
    if (!yd__mpi_is_built()) test_skip("needs a build with MPI");
    test_finish(
        test_start_mpirun(2, test_format("env " RANK_VARIABLE "=1 /proc/%d/exe", (int)getpid())));
    CHECK_CONTAINS(test_read_file("fault", NULL), "failed: out of memory");
}
