/* YOLOv5 users' command lines and flags, on emulated GPUs. */
#include "support/program.h"

#include "base/file.h"

#include <stdlib.h>
#include <unistd.h>

static void run_shell(const char *command)
{
    CHECK_INT(test_finish(test_start_shell(test_format("sh -ec '%s'", command))).exit_code, 0);
}

/* A checkout as YOLOv5's users have it, with COCO beside it, and all sizes cut down. */
static void enter_checkout(void)
{
    test_make_tiny_job(8, 1);
    run_shell(
        "mkdir -p yolov5/models/hub datasets/coco128/images datasets/coco128/labels;"
        "cp tiny.yaml yolov5/models/yolov5s.yaml; cp tiny.yaml yolov5/models/hub/yolov5l.yaml;"
        "for kind in images labels; do cp -r shapes/$kind/train datasets/coco128/$kind/train2017; "
        "done;"
        "cp -r datasets/coco128 datasets/coco; cd datasets/coco;"
        "ls ./images/train2017/* > train2017.txt; ls ./images/train2017/*0.png > val2017.txt");
    CHECK_EQ(chdir("yolov5"), 0);
}

TEST(a_users_line_trains_on_two_gpus_and_is_repeated_with_resume)
{
    const char *line =
        "train --cfg yolov5s.yaml --weights '' --epochs 3 --batch-size 12 --workers 64 "
        "--device 0,1 --data data/coco128.yaml --img 64";
    int rows = 0;
    enter_checkout();
    CHECK_CONTAINS(test_run(0, "%s --save-period 1", line).out, "2 ranks");
    const uint64_t unbroken = test_hash_state("runs/train/exp/weights/last.pt");
    run_shell("cd runs/train/exp/weights; mv epoch0.pt last.pt; rm best.pt previous.pt epoch*");
    CHECK_CONTAINS(test_run(0, "%s --resume", line).out, "with 1 of 3 epochs done");
    CHECK_EQ(test_hash_state("runs/train/exp/weights/last.pt"), unbroken);
    test_read_results("runs/train/exp/results.csv", &rows);
    CHECK_INT(rows, 3);
}

TEST(a_users_line_of_an_old_release_trains_on_the_last_four_of_eight_gpus)
{
    enter_checkout();
    CHECK_EQ(setenv("YOLODIST_EMU_CARDS", "8", 1), 0);
    test_run(0, "train --data coco.yaml --batch 64 --weights '' --project study --cfg yolov5l.yaml "
                "--epochs 300 --name yolov5l-1280 --img 1280 --linear --device 4,5,6,7 "
                "--master_port 2 --epochs 1 --img 64");
    CHECK_CONTAINS(test_read_file("study/yolov5l-1280/opt.yaml", NULL), "cos_lr: false");
    CHECK(yd__is_file("study/yolov5l-1280/weights/best.pt"));
}

/* Shapes come back, so graphs are replayed after the net was laid out for others. */
TEST(batches_of_changing_shape_agree_with_the_cpu_and_need_no_graph)
{
    const char *line = TINY_TRAIN "--hyp busy.yaml --epochs 2 --batch-size 4 --noval --sync-bn "
                                  "--multi-scale --quad --image-weights --cache disk";
    int count = 0;
    test_make_tiny_job(24, 1);
    test_run(0, "%s --name cpu --device cpu", line);
    test_run(0, "%s --name graphs --device 0,1 --precision fp32", line);
    test_run(0, "%s --name plain --device 0,1 --precision fp32 --no-graph", line);
    test_check_same_run("runs/train/graphs", "runs/train/plain");
    const yd__result_row *cpu = test_read_results("runs/train/cpu/results.csv", &count);
    const yd__result_row *gpu = test_read_results("runs/train/graphs/results.csv", &count);
    for (int i = 0; i < 3 * count; i++)
        CHECK_NEAR(gpu[i / 3].train_loss[i % 3], cpu[i / 3].train_loss[i % 3],
                   1e-3 * cpu[i / 3].train_loss[i % 3]);
}
