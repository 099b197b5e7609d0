/* Machines that differ from a server with a full toolkit: Jetson, WSL2, laptops and Slurm nodes. */
#include "gpu/runtime_trial.h"

extern "C" {
#include "support/program.h"
}

#include <initializer_list>
#include <limits.h>
#include <unistd.h>

#define TRAIN TINY_TRAIN "--batch-size 4 --epochs 2 --noautoanchor "

static const char *last_of(const char *name)
{
    return test_format("runs/train/%s/weights/last.pt", name);
}

TEST(one_gpu_trains_with_neither_library)
{
    test_make_tiny_job(8, 2);
    set("YOLODIST_EMU_MISSING", "cublas,nccl");
    const test_process half = test_run(0, TRAIN "--device 0");
    CHECK_CONTAINS(half.out, "cuBLAS is not used: there is no libcublas");
    CHECK_CONTAINS(half.out, "fp16, tensor kernels");
    CHECK_CONTAINS(test_run(0, TRAIN "--device 0 --precision fp32").err, "many times slower");
    const test_process val =
        test_run(0, "val --data shapes/data.yaml --img 64 --device 0 --weights %s", last_of("exp"));
    CHECK_CONTAINS(val.out, "fp32, fma kernels");
    CHECK_LACKS(val.err, "many times slower");
}

TEST(several_gpus_without_nccl_are_told_of_tcp)
{
    test_make_tiny_job(8, 2);
    set("YOLODIST_EMU_MISSING", "nccl");
    const char *complaint = test_run(1, TRAIN "--device 0,1").err;
    CHECK_CONTAINS(complaint, "there is no libnccl.so.2");
    CHECK_CONTAINS(complaint, "--backend tcp");
    test_run(0, TRAIN "--device 0,1 --backend tcp");
}

TEST(the_log_names_each_librarys_file_and_version)
{
    test_make_tiny_job(1, 1);
    const char *out =
        test_run(0, "bench --cfg tiny.yaml --img 64 --batch-size 2 --steps 1 --device 0,1").out;
    CHECK_CONTAINS(out, test_format("cuBLAS 13.0.0 from %s\n", test_program()));
    CHECK_CONTAINS(strstr(out, "NCCL 2."), test_format(" from %s\n", test_program()));
}

TEST(a_peer_that_a_cgroup_hides_gets_advice)
{
    set("YOLODIST_EMU_FAIL", "p2p");
    test_run_group(2, [](yd_group *group) {
        yd__device *device = nullptr;
        const yd__device_settings settings = rank_settings(group);
        CHECK_REFUSED(driver()->open(&settings, &device, &test_error), "invalid device ordinal");
        CHECK_CONTAINS(test_error.text, "ask for --gpus-per-node");
    });
}

TEST(the_page_cache_of_an_integrated_gpu_counts_as_free)
{
    set("YOLODIST_EMU_INTEGRATED", "1");
    set("YOLODIST_EMU_MEMORY", "64M");
    with_device(lone_settings(),
                [](yd__device *device) { CHECK_INT(device->ops->free_bytes(device), 60 << 20); });
}

TEST(a_cap_on_pinned_memory_changes_no_bit)
{
    test_make_tiny_job(12, 4);
    test_run(0, TRAIN "--device 0 --name pinned");
    for (const char *cap : {"0", "16K"}) {
        set("YOLODIST_EMU_PINNED", cap);
        const test_process run = test_run(0, TRAIN "--device 0 --name %s", cap);
        CHECK_INT(test_occurrences(run.err, "cannot pin"), 1);
        CHECK_EQ(test_hash_state(last_of(cap)), test_hash_state(last_of("pinned")));
    }
}

static const char *bench_on(const char *name, const char *architecture)
{
    set("YOLODIST_EMU_NAME", name);
    set("YOLODIST_EMU_ARCH", architecture);
    return test_run(0, "bench --cfg tiny.yaml --img 64 --batch-size 1 --steps 1 --device 0").out;
}

TEST(gpus_without_tensor_cores_take_fp32)
{
    test_make_tiny_job(1, 1);
    for (const char *name : {"NVIDIA GeForce GTX 1660 Ti", "NVIDIA T400 4GB", "Quadro T2000",
                             "NVIDIA T1200 Laptop GPU", "NVIDIA GeForce MX450"})
        CHECK_CONTAINS(bench_on(name, "75"), "fp32");
    for (const char *name : {"Tesla T4", "Quadro RTX 4000", "NVIDIA GeForce RTX 2060"})
        CHECK_CONTAINS(bench_on(name, "75"), "fp16");
    CHECK_CONTAINS(bench_on("NVIDIA RTX A2000", "86"), "fp16");
}

static const char *bench_on_two_gpus()
{
    return test_run(0, "bench --cfg tiny.yaml --img 64 --batch-size 2 --steps 1 --device 0,1").out;
}

/* The emulator's NCCL reads no file, so a setting that was left to the file shows as none. */
TEST(the_command_line_sets_no_algorithm_over_nccls_files)
{
    char folder[PATH_MAX];
    test_make_tiny_job(1, 1);
    set("HOME", getcwd(folder, sizeof folder));
    CHECK_EQ(unsetenv("NCCL_ALGO"), 0);
    CHECK_EQ(unsetenv("NCCL_CONF_FILE"), 0);
    test_write_file(".nccl.conf", "#NCCL_ALGO=Tree\nNCCL_ALGORITHM=Tree\n");
    CHECK_CONTAINS(bench_on_two_gpus(), "ranks, with NCCL_ALGO=Ring");
    test_write_file("other.conf", "NCCL_ALGO=Tree");
    set("NCCL_CONF_FILE", "other.conf");
    CHECK_LACKS(bench_on_two_gpus(), "ranks, with NCCL_ALGO");
    CHECK_EQ(unsetenv("NCCL_CONF_FILE"), 0);
    test_write_file(".nccl.conf", "NCCL_DEBUG=WARN\nNCCL_ALGO=Tree\n");
    CHECK_LACKS(bench_on_two_gpus(), "ranks, with NCCL_ALGO");
}
