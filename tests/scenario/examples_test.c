/* The programs under examples/, as real processes. */
#include "base/file.h"
#include "support/detector.h"
#include "support/program.h"
#include "support/ranks.h"

#include <signal.h>
#include <stdlib.h>

#define JOB                                                                                        \
    "--data shapes/data.yaml --weights '' --cfg tiny.yaml --img 64 --noplots --batch-size 4 "

static const char *path_of(const char *example)
{
    const char *program = test_program();
    return test_format("'%.*sexample-%s'", (int)(yd__path_name(program) - program), program,
                       example);
}

static test_process start(const char *variables, const char *example, const char *arguments)
{
    return test_start_shell(test_format("env %s %s %s", variables, path_of(example), arguments));
}

static test_process finish(test_process process, int exit_code)
{
    process = test_finish(process);
    if (process.exit_code != exit_code)
        FAIL("it ended with %d, not %d:\n%s", process.exit_code, exit_code, process.err);
    return process;
}

static void start_ranks(int size, const char *example, const char *arguments, test_process *ranks)
{
    const int port = test_free_port();
    for (int rank = 0; rank < size; rank++)
        ranks[rank] =
            start(test_format("RANK=%d WORLD_SIZE=%d MASTER_ADDR=127.0.0.1 MASTER_PORT=%d", rank,
                              size, port),
                  example, arguments);
}

/* Returns what rank 0 printed. The others print nothing. */
static const char *run_ranks(int size, const char *example, const char *arguments)
{
    test_process ranks[3];
    start_ranks(size, example, arguments, ranks);
    for (int rank = 1; rank < size; rank++) CHECK_TEXT(finish(ranks[rank], 0).out, "");
    return finish(ranks[0], 0).out;
}

TEST(train_gives_the_command_lines_run_under_a_launcher)
{
    test_make_tiny_job(10, 4);
    test_run(0, "train " JOB "--epochs 2 --nproc-per-node 2 --name wanted");
    CHECK_CONTAINS(run_ranks(2, "train", JOB "--epochs 2"),
                   ", weights in runs/train/exp/weights\n");
    test_check_same_run("runs/train/exp", "runs/train/wanted");
    CHECK_CONTAINS(finish(start("", "train", "--epoch 2"), 1).err, "did you mean --epochs?");
}

TEST(own_loop_stops_at_its_target_and_on_a_signal)
{
    test_make_tiny_job(10, 4);
    test_process ended = finish(start("", "own_loop", JOB "--target 0 --check-every 2"), 0);
    CHECK_CONTAINS(ended.out, "batch 2/3: box loss 0.");
    CHECK_CONTAINS(ended.out, "step 2: mAP50 0.");
    CHECK_CONTAINS(ended.out, "epoch 1/100: mAP50 0.");
    CHECK_CONTAINS(ended.out, "\n    circle: mAP50 0.");
    CHECK_CONTAINS(ended.out, "training with yolodist " YOLODIST_VERSION "\n");
    CHECK_CONTAINS(ended.out, "stopped and saved");
    CHECK_CONTAINS(ended.err, "[info] Model: 10 layers");
    CHECK_INT(test_read_cursor("runs/train/exp/weights/last.pt").next_epoch, 1);

    const test_process resumed = start("", "own_loop", "--resume --epochs 1000000 --patience 0");
    test_await_output(resumed, "epoch 2/1000000");
    CHECK_EQ(kill(resumed.id, SIGINT), 0);
    ended = finish(resumed, 0);
    CHECK_CONTAINS(ended.out, "stopped and saved");
    CHECK_INT(test_read_cursor("runs/train/exp/weights/last.pt").next_epoch,
              1 + test_occurrences(ended.out, "epoch "));
}

TEST(from_memory_learns_to_find_its_boxes)
{
    test_make_tiny_job(1, 1);
    const char *out = run_ranks(
        1, "from_memory", "--cfg tiny.yaml --img 64 --batch-size 8 --epochs 20 --noplots --noval");
    CHECK_EQ(strstr(out, "mAP50 "), out);
    if (!(strtod(out + strlen("mAP50 "), NULL) > 0.1)) FAIL("%s", out); /* 0.005 untrained */
    CHECK_CONTAINS(test_run(0, "inspect runs/train/exp/weights/best.pt").out, "0 red, 1 blue");
}

TEST(detect_frames_lists_each_frames_objects)
{
    const size_t frame = (size_t)128 * 64 * 3;
    test_write_grid_weights("grid.pt", "cat", "dog");
    test_write_bytes("frames", test_alloc(2, frame), 2 * frame);
    CHECK_TEXT(
        run_ranks(1, "detect_frames", "--weights grid.pt --img 64 --width 128 --height 64 <frames"),
        "frame 0: dog 0.75 at 20 24 44 40\nframe 0: dog 0.75 at 84 24 108 40\n"
        "frame 1: dog 0.75 at 20 24 44 40\nframe 1: dog 0.75 at 84 24 108 40\n");
}

TEST(detect_streams_lists_the_objects_of_each_stream)
{
    const size_t frame = (size_t)128 * 64 * 3;
    test_write_grid_weights("grid.pt", "cat", "dog");
    test_write_bytes("door", test_alloc(5, frame), 5 * frame);
    test_write_bytes("yard", test_alloc(1, frame), frame);
    const char *out = run_ranks(1, "detect_streams", "grid.pt 128 64 door yard");
    CHECK_CONTAINS(out, "2 classes, frames scaled to fit 640 x 640\n");
    CHECK_CONTAINS(out, "door frame 4: dog 0.75 at 2 2 4 4\n");
    CHECK_INT(test_occurrences(out, "door frame"), 5 * 20 * 10);
    CHECK_INT(test_occurrences(out, "yard frame"), 20 * 10);
}

/* Of own_model's last line. */
static int first_step(const char *out)
{
    return (int)strtol(out + strlen("steps "), NULL, 10);
}

static double weight(const char *out, int index)
{
    char *at = strstr(out, "weights") + strlen("weights");
    while (index-- > 0) strtod(at, &at);
    return strtod(at, NULL);
}

TEST(own_model_resumes_after_a_kill_to_the_same_bits)
{
    test_process ranks[3];
    start_ranks(3, "own_model", "--seed 5 --batch-size 50 --epochs 1000000 --save-every 7", ranks);
    test_await_file("own_model.zip");
    CHECK_EQ(kill(ranks[1].id, SIGKILL), 0);
    finish(ranks[1], 128 + SIGKILL);
    CHECK_CONTAINS(finish(ranks[0], 1).err, "rank 1");
    CHECK_CONTAINS(finish(ranks[2], 1).err, "rank 1");

    /* With fewer epochs than it has done, it only says where it stands. */
    CHECK_INT(test_finish(test_start_shell("cp own_model.zip copy.zip")).exit_code, 0);
    const int killed_at = first_step(run_ranks(1, "own_model", "--checkpoint copy.zip --epochs 1"));
    CHECK_GT(killed_at, 0);
    CHECK_EQ(killed_at % 7, 0);
    const char *rest = test_format("--save-every 9999 --epochs %d", killed_at / 20 + 30);
    const char *fresh = test_format("%s --seed 5 --batch-size 50 --checkpoint", rest);
    const char *resumed = run_ranks(3, "own_model", rest);
    const char *whole = run_ranks(3, "own_model", test_format("%s whole.zip", fresh));
    const char *alone = run_ranks(1, "own_model", test_format("%s alone.zip", fresh));
    CHECK_EQ(first_step(resumed), killed_at);
    CHECK_EQ(first_step(whole), 0);
    CHECK_TEXT(strstr(resumed, " to "), strstr(whole, " to "));
    for (int i = 0; i < 6; i++) CHECK_NEAR(weight(alone, i), weight(whole, i), 1e-9);
    CHECK_NEAR(weight(whole, 1) + weight(whole, 3) + weight(whole, 5), sin(2), 0.1);
    CHECK_CONTAINS(finish(start("", "own_model", "--seed 6"), 1).err,
                   "--seed: the run has 5, this command 6");
}

TEST(own_model_gives_the_same_bits_under_mpirun)
{
    const char *flags = "--epochs 3 --master-addr 127.0.0.1";
    const char *command =
        test_format("%s %s --master-port %d", path_of("own_model"), flags, test_free_port());
    const char *out = finish(test_start_mpirun(2, command), 0).out;
    CHECK_TEXT(out, run_ranks(2, "own_model", "--epochs 3 --checkpoint other.zip"));
}
