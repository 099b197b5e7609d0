#include "support/command_line.h"

#include <stdlib.h>

#include "train/placement.h"

static yd__device_request placement;

static yd_status read_device(const char *device, const char *flags)
{
    yd__rank_options *options = &test_options(test_format("train %s", flags))->rank;
    options->device.device = device;
    return yd__placement_read(options, &placement, &test_error);
}

static int ranks_for(const char *flags)
{
    const yd__rank_options *options = &test_options(test_format("train %s", flags))->rank;
    CHECK_OK(yd__placement_read(options, &placement, &test_error));
    return yd__placement_ranks(&placement, options);
}

/* As one of four ranks; -1 when it is refused. */
static int gpu_for(const char *flags, int local_rank)
{
    const yd__rank_options *options = &test_options(test_format("train %s", flags))->rank;
    const yd__launch launch = {YD__LAUNCHER_FOREIGN, .world_size = 4, .local_rank = local_rank};
    int index = -1;
    CHECK_OK(yd__placement_read(options, &placement, &test_error));
    return yd__placement_gpu(&placement, options, &launch, &index, &test_error) == YD_OK ? index
                                                                                         : -1;
}

TEST(devices_are_spelt_as_yolov5_takes_them)
{
    static const char *const pairs[] = {"2,3", "2, 3", " 2 ,3 ", "cuda:2,3", "CUDA:2,cuda:3"};
    for (int i = 0; i < YD__COUNT(pairs); i++) {
        CHECK_OK(read_device(pairs[i], ""));
        CHECK_EQ(placement.kind, YD__DEVICE_GPU);
        CHECK_EQ(placement.gpu_count, 2);
        CHECK_EQ(placement.gpus[0], 2);
        CHECK_EQ(placement.gpus[1], 3);
    }
    CHECK_OK(read_device("", ""));
    CHECK_INT(placement.kind, YD__DEVICE_ANY);
    CHECK_OK(read_device("CPU", ""));
    CHECK_INT(placement.kind, YD__DEVICE_CPU);
    CHECK_OK(read_device("cuda", ""));
    CHECK_EQ(placement.kind, YD__DEVICE_GPU);
    CHECK_EQ(placement.gpu_count, 0);
}

TEST(other_devices_are_refused)
{
    static const char *const wrong[] = {"mps",   "0,",    ",0",    "0,,1", "0 1", "-1",
                                        "cpu,0", "0,cpu", "cuda:", "0-3",  "1.5", "99999999999"};
    for (int i = 0; i < YD__COUNT(wrong); i++)
        CHECK_REFUSED(read_device(wrong[i], ""), test_format("not '%s'", wrong[i]));
    const char *many = "0";
    for (int i = 1; i <= YD__MAX_GPUS; i++) many = test_format("%s,%d", many, i);
    CHECK_REFUSED(read_device(many, ""), "up to 64 GPUs");
}

TEST(options_that_contradict_the_device_are_refused)
{
    CHECK_REFUSED(read_device("0", "--nproc-per-node 2"), "names 1 GPU but --nproc-per-node is 2");
    CHECK_REFUSED(read_device("cpu", "--precision bf16"), "--precision bf16 needs a GPU");
    CHECK_REFUSED(read_device("cpu", "--backend nccl"), "--backend nccl needs a GPU");
    CHECK_OK(read_device("cpu", "--precision fp32 --backend tcp --no-graph"));
}

TEST(each_gpu_gets_a_rank)
{
    CHECK_INT(ranks_for(""), 1);
    CHECK_INT(ranks_for("--device 3"), 1);
    CHECK_INT(ranks_for("--device 0,1,5"), 3);
    CHECK_INT(ranks_for("--device 0,1 --nproc-per-node 2"), 2);
    CHECK_INT(ranks_for("--nproc-per-node 4"), 4);
}

TEST(the_local_rank_indexes_the_list)
{
    CHECK_INT(gpu_for("--device 4,2", 1), 2);
    CHECK_INT(gpu_for("--device 4,2 --local_rank 1", -1), 2);
    CHECK_INT(gpu_for("--device 4", -1), 4);
    CHECK_INT(gpu_for("", 3), 3);
    CHECK_INT(gpu_for("", -1), 0);
    CHECK_INT(gpu_for("--device 4,2", 2), -1);
    CHECK_CONTAINS(test_error.text, "no GPU for local rank 2");
    CHECK_INT(gpu_for("--device 4,2", -1), -1);
    CHECK_CONTAINS(test_error.text, "LOCAL_RANK");
}

TEST(an_allotted_gpu_is_told_from_the_variables)
{
    static const struct {
        const char *variables;
        bool has_gpu_backend;
        const char *cause;
    } cases[] = {{"", true, ""},
                 {"SLURM_GPUS_ON_NODE=2", false, "SLURM_GPUS_ON_NODE"},
                 {"SLURM_JOB_GPUS=0", false, "SLURM_JOB_GPUS"},
                 {"SLURM_GPUS_ON_NODE=0 SLURM_JOB_GPUS=0", true, ""},
                 {"SLURM_GPUS_ON_NODE=2 CUDA_VISIBLE_DEVICES=", true, ""},
                 {"SLURM_GPUS_ON_NODE=2 CUDA_VISIBLE_DEVICES=-1", true, ""},
                 {"CUDA_VISIBLE_DEVICES=0,1", true, "CUDA_VISIBLE_DEVICES"},
                 {"CUDA_VISIBLE_DEVICES=GPU-5ebe", true, "CUDA_VISIBLE_DEVICES"},
                 {"CUDA_VISIBLE_DEVICES=NoDevFiles", true, ""},
                 {"CUDA_VISIBLE_DEVICES=0,1", false, ""}};
    for (int i = 0; i < YD__COUNT(cases); i++) {
        CHECK_EQ(clearenv(), 0);
        for (char *pair = strtok(test_format("%s", cases[i].variables), " "); pair;
             pair = strtok(NULL, " "))
            CHECK_EQ(putenv(pair), 0);
        const char *cause = yd__placement_gpu_allocation(cases[i].has_gpu_backend);
        CHECK_TEXT(cause ? cause : "", cases[i].cause);
    }
}
