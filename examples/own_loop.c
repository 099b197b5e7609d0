/* One's own loop, with callbacks, a log, and a stop on Ctrl-C or at a target:
 *
 *     ./own_loop --data data.yaml --weights yolov5n.pt --check-every 200 --target 0.6
 *     ./own_loop --resume
 */
#define YOLODIST_IMPLEMENTATION
#include "yolodist.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>

static _Atomic(yd_trainer *) running;

static void on_signal(int number)
{
    (void)number;
    yd_trainer_request_stop(running); /* NOLINT(bugprone-signal-handler): it is made for this */
}

static void write_log(void *file, yd_log_level level, const char *line)
{
    if (level != YD_LOG_PROGRESS)
        fprintf(file, "[%s] %s\n", level == YD_LOG_WARNING ? "warning" : "info", line);
}

static void on_batch(void *user, yd_trainer *trainer, const yd_progress *now)
{
    (void)user, (void)trainer;
    if (now->rank == 0)
        printf("batch %d/%d: box loss %.4f\n", now->batch, now->batches, now->train_loss.box);
}

static void on_epoch(void *target, yd_trainer *trainer, const yd_progress *now)
{
    const yd_class_scores *classes;
    int count;
    if (now->rank == 0 && yd_trainer_class_scores(trainer, &classes, &count, NULL) == YD_OK) {
        printf("epoch %d/%d: mAP50 %.4f\n", now->epoch, now->epochs, now->scores.map50);
        for (int id = 0; id < count; id++)
            if (classes[id].labels > 0)
                printf("    %s: mAP50 %.4f\n", classes[id].name, classes[id].scores.map50);
    }
    if (now->scores.map50 >= *(const double *)target) yd_trainer_request_stop(trainer);
}

static yd_status train(yd_trainer *trainer, int check_every, yd_error *error)
{
    const yd_progress *progress = yd_trainer_progress(trainer);
    yd_status status = YD_OK;
    if (progress->rank == 0) printf("training with yolodist %s\n", yd_version());
    for (int step = 1; status == YD_OK && !progress->finished; step++) {
        yd_scores scores;
        status = yd_trainer_step(trainer, error);
        if (status != YD_OK || step % check_every != 0) continue;
        status = yd_trainer_validate(trainer, &scores, error);
        if (status == YD_OK) status = yd_trainer_save(trainer, error);
        if (status == YD_OK && progress->rank == 0)
            printf("step %d: mAP50 %.4f, saved\n", step, scores.map50);
    }
    return status;
}

int main(int argc, char **argv)
{
    int check_every = 500;
    double target = 1;
    yd_error error;
    yd_options *options = NULL;
    yd_trainer *trainer = NULL;
    setvbuf(stdout, NULL, _IOLBF, 0);
    const yd_option config = {"config", YD_OPTION_PLACEMENT, YD_ARG_YAML, NULL, 0, 0, NULL, NULL};
    int failed = yd_options_create(YD_FOR_TRAINER, &options, &error);
    yd_options_set_log(options, write_log, stderr);
    failed = failed ||
             yd_options_add_int(options, "check-every", YD_OPTION_PLACEMENT, &check_every, 1,
                                1000000, &error) ||
             yd_options_add_real(options, "target", YD_OPTION_PLACEMENT, &target, 0, 1, &error) ||
             yd_options_add(options, &config, &error) ||
             yd_options_parse(options, argc, argv, &error) ||
             yd_trainer_create(options, NULL, &trainer, &error) ||
             yd_trainer_set_callback(trainer, YD_EVENT_BATCH, on_batch, NULL, &error) ||
             yd_trainer_set_callback(trainer, YD_EVENT_EPOCH, on_epoch, &target, &error);
    if (!failed) {
        running = trainer;
        signal(SIGINT, on_signal);
        signal(SIGTERM, on_signal);
        const yd_status status = train(trainer, check_every, &error);
        running = NULL;
        if (status == YD_STOPPED) puts("stopped and saved; go on with --resume");
        failed = status != YD_OK && status != YD_STOPPED;
    }
    if (failed) fprintf(stderr, "%s\n", error.text);
    yd_trainer_destroy(trainer);
    yd_options_destroy(options);
    return failed;
}
