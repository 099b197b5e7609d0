#include "dist/launch.h"
#include "dist/split.h"
#include "support/test.h"

#include <stdlib.h>

/* Reads a launch from "NAME=value NAME=value" alone. */
static yd__status read_launch(const char *variables, yd__launch *launch)
{
    CHECK(clearenv() == 0);
    for (char *pair = strtok(test_format("%s", variables), " "); pair; pair = strtok(NULL, " "))
        CHECK(putenv(pair) == 0);
    return yd__launch_read(launch, &test_error);
}

TEST(a_process_without_variables_is_alone)
{
    yd__launch launch;
    CHECK_OK(read_launch("RANK= MASTER_ADDR=node0 MASTER_PORT=29500", &launch));
    CHECK_INT(launch.launcher, YD__LAUNCHER_NONE);
    CHECK_INT(launch.rank, 0);
    CHECK_INT(launch.world_size, 1);
    CHECK_OK(read_launch("RANK=0 WORLD_SIZE=1", &launch));
    CHECK_INT(launch.launcher, YD__LAUNCHER_FOREIGN);
}

TEST(variables_give_the_place)
{
    yd__launch launch;
    CHECK_OK(read_launch("RANK=5 WORLD_SIZE=8 MASTER_ADDR=node0 MASTER_PORT=29500", &launch));
    CHECK_INT(launch.launcher, YD__LAUNCHER_FOREIGN);
    CHECK_INT(launch.rank, 5);
    CHECK_INT(launch.world_size, 8);
    CHECK_TEXT(launch.address, "node0");
    CHECK_INT(launch.port, 29500);
    CHECK_INT(launch.local_rank, -1);
    CHECK_INT(launch.local_size, 0);
    CHECK_INT(launch.listener, -1);
    CHECK_OK(read_launch(
        "RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4 MASTER_ADDR=a MASTER_PORT=1",
        &launch));
    CHECK_INT(launch.local_rank, 1);
    CHECK_INT(launch.local_size, 4);
}

TEST(bad_and_half_set_variables_are_named)
{
    static const char *const cases[][2] = {
        {"RANK=1", "RANK is set but WORLD_SIZE is not"},
        {"WORLD_SIZE=2", "WORLD_SIZE is set but RANK is not"},
        {"LOCAL_RANK=0", "LOCAL_RANK is set but RANK is not"},
        {"RANK=0 WORLD_SIZE=2 MASTER_PORT=1", "but MASTER_ADDR is not"},
        {"RANK=0 WORLD_SIZE=2 MASTER_ADDR=a", "but MASTER_PORT is not"},
        {"RANK=2 WORLD_SIZE=2", "RANK is '2'; it must be a whole number from 0 to 1"},
        {"RANK=-1 WORLD_SIZE=2", "RANK is '-1'"},
        {"RANK=0 WORLD_SIZE=0", "WORLD_SIZE is '0'"},
        {"RANK=0 WORLD_SIZE=2x", "WORLD_SIZE is '2x'"},
        {"RANK=0 WORLD_SIZE=2 LOCAL_WORLD_SIZE=3", "LOCAL_WORLD_SIZE is '3'"},
        {"RANK=0 WORLD_SIZE=4 LOCAL_WORLD_SIZE=2 LOCAL_RANK=2", "LOCAL_RANK is '2'"},
        {"RANK=0 WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=65536", "MASTER_PORT is '65536'"},
    };
    yd__launch launch;
    for (int i = 0; i < YD__COUNT(cases); i++)
        CHECK_REFUSED(read_launch(cases[i][0], &launch), cases[i][1]);
    CHECK_REFUSED(
        read_launch(test_format("RANK=0 WORLD_SIZE=2 MASTER_PORT=1 MASTER_ADDR=%0256d", 0),
                    &launch),
        "MASTER_ADDR is too long");
}

TEST(a_batch_splits_into_adjacent_slices_with_the_larger_first)
{
    static const struct {
        int total, counts[4];
    } cases[] = {{30, {8, 8, 7, 7}}, {32, {8, 8, 8, 8}}, {2, {1, 1, 0, 0}}, {0, {0, 0, 0, 0}}};
    for (int i = 0; i < YD__COUNT(cases); i++)
        for (int rank = 0, first = 0; rank < 4; first += cases[i].counts[rank++]) {
            yd__slice slice = yd__batch_split(cases[i].total, rank, 4);
            CHECK_INT(slice.first, first);
            CHECK_INT(slice.count, cases[i].counts[rank]);
        }
}
