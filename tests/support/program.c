#include "support/program.h"

#include "base/file.h"
#include "base/random.h"
#include "base/text.h"
#include "run/checkpoint.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static test_process start_shell(const char *command)
{
    fflush(NULL);
    test_process process = {.id = fork()};
    CHECK(process.id >= 0);
    if (process.id > 0) return process;
    const long self = (long)getpid();
    execl("/bin/sh", "sh", "-c", test_format("exec %s >.%ld.out 2>.%ld.err", command, self, self),
          (char *)NULL);
    _exit(127);
}

test_process test_start(const char *variables, const char *arguments)
{
    return start_shell(test_format("env %s '%s' %s", variables, test_program(), arguments));
}

test_process test_finish(test_process process)
{
    int status = 0;
    CHECK(waitpid(process.id, &status, 0) == process.id);
    process.exit_code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    process.out = test_read_file(test_format(".%ld.out", (long)process.id), NULL);
    process.err = test_read_file(test_format(".%ld.err", (long)process.id), NULL);
    return process;
}

test_process test_run(int exit_code, const char *format, ...)
{
    char arguments[4096];
    va_list args;
    va_start(args, format);
    yd__vformat(arguments, sizeof arguments, format, args);
    va_end(args);
    test_process process = test_finish(test_start("", arguments));
    if (process.exit_code != exit_code)
        FAIL("`%s` ended with %d, not %d:\n%s", arguments, process.exit_code, exit_code,
             process.err);
    return process;
}

void test_make_tiny_job(int train_images, int val_images)
{
    const char *program = test_program();
    int folder = (int)(yd__path_name(program) - program);
    const char *draw =
        test_format("'%.*sshapes' shapes %d %d 80", folder, program, train_images, val_images);
    CHECK_INT(test_finish(start_shell(draw)).exit_code, 0);
    test_write_file("tiny.yaml", "nc: 80\ndepth_multiple: 1\nwidth_multiple: 1\n"
                                 "anchors: [[8, 8, 14, 14], [22, 22, 36, 36]]\n"
                                 "backbone:\n"
                                 "- [-1, 1, Conv, [8, 6, 2, 2]]\n"
                                 "- [-1, 1, Conv, [16, 3, 2]]\n"
                                 "- [-1, 1, Conv, [16, 3, 2]]\n"
                                 "- [-1, 1, C3, [16]]\n"
                                 "- [-1, 1, Conv, [32, 3, 2]]\n"
                                 "- [-1, 1, SPPF, [32, 3]]\n"
                                 "head:\n"
                                 "- [-1, 1, nn.Upsample, [None, 2, nearest]]\n"
                                 "- [[-1, 3], 1, Concat, [1]]\n"
                                 "- [-1, 1, Conv, [16, 1]]\n"
                                 "- [[8, 5], 1, Detect, [nc, anchors]]\n");
    test_write_file(
        "busy.yaml",
        "{lr0: 0.01, lrf: 0.1, momentum: 0.937, weight_decay: 0.0005, warmup_epochs: 3,\n"
        " warmup_momentum: 0.8, warmup_bias_lr: 0.1, box: 0.05, cls: 0.5, cls_pw: 1.2,\n"
        " obj: 1, obj_pw: 0.8, iou_t: 0.2, anchor_t: 4, fl_gamma: 0.5, hsv_h: 0.02,\n"
        " hsv_s: 0.7, hsv_v: 0.4, degrees: 10, translate: 0.1, scale: 0.5, shear: 2,\n"
        " perspective: 0.0005, flipud: 0.3, fliplr: 0.5, mosaic: 0.8, mixup: 0.3,\n"
        " copy_paste: 0}\n");
}

const yd__result_row *test_read_results(const char *path, int *count)
{
    enum { COLUMNS = sizeof(yd__result_row) / sizeof(double) };
    size_t size = 0;
    char *at = strchr(test_read_file(path, &size), '\n');
    yd__result_row *rows = test_alloc(size / COLUMNS, sizeof *rows);
    CHECK(at);
    for (*count = 0; at[1]; ++*count) {
        double numbers[COLUMNS];
        CHECK_INT(strtol(at, &at, 10), *count);
        for (int i = 0; i < COLUMNS; i++) numbers[i] = strtod(at + 1, &at);
        CHECK(*at == '\n');
        memcpy(&rows[*count], numbers, sizeof numbers);
    }
    return rows;
}

uint64_t test_hash_state(const char *path)
{
    yd__buffer bytes = YD__ZERO;
    yd__checkpoint *checkpoint = NULL;
    yd__model *model = NULL;
    yd__train_state state = YD__ZERO;
    CHECK_OK(yd__checkpoint_read_file(path, &bytes, &test_error));
    CHECK_OK(yd__checkpoint_parse(&bytes, path, &checkpoint, &test_error));
    CHECK_OK(yd__checkpoint_build_model(checkpoint, 0, 0, &model, &test_error));
    CHECK_OK(yd__checkpoint_read_state(checkpoint, model, &state, &test_error));
    const size_t all = yd__model_value_count(model) * sizeof(float);
    const size_t learnt = yd__model_learnt_count(model) * sizeof(float);
    const int64_t counters[] = {state.last_step, state.ema_updates, state.optimizer_updates,
                                state.stopping_epoch};
    uint64_t hash = yd__hash(yd__hash(0, state.values, all), state.ema, all);
    hash = yd__hash(hash, state.first_moments, learnt);
    if (state.second_moments) hash = yd__hash(hash, state.second_moments, learnt);
    hash = yd__hash(hash, counters, sizeof counters);
    hash = yd__hash(hash, state.results, state.result_count * sizeof(yd__result_row));
    yd__model_free(model);
    yd__checkpoint_close(checkpoint);
    return hash;
}
