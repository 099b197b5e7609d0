/* A model that is not YOLO, on the host logic alone: a polynomial, fitted to noisy points of a
 * sine. It trains on any number of ranks, and run again after a kill it goes on to the same bits.
 *
 *     mpirun -n 3 ./own_model --epochs 200 --checkpoint sine.zip
 */
#define YOLODIST_IMPLEMENTATION
#include "yolodist.h"

#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>

enum { POINTS = 1000, TERMS = 6 };

static int seed = 0, batch_size = 64, epochs = 100, save_every = 50;
static double rate = 0.05;
static const char *path = "own_model.zip";

/* All ranks hold the same. With the options, it is all that a run depends on. */
static int step;
static double weights[TERMS], velocity[TERMS];
static const yd_part state[] = {{"step", &step, sizeof step},
                                {"weights", weights, sizeof weights},
                                {"velocity", velocity, sizeof velocity}};

static _Atomic(yd_group *) running;

static void on_signal(int number)
{
    (void)number;
    yd_group_request_stop(running); /* NOLINT(bugprone-signal-handler): it is made for this */
}

static void add_gradient(int point, double noise, double *gradient)
{
    const double x = 2.0 * point / (POINTS - 1) - 1;
    double miss = -(sin(2 * x) + 0.1 * (noise - 0.5));
    for (int i = 0; i < TERMS; i++) miss += weights[i] * pow(x, i);
    for (int i = 0; i < TERMS; i++) gradient[i] += miss * pow(x, i);
}

static yd_status take_step(yd_group *group, int batches, yd_error *error)
{
    const int epoch = step / batches, start = step % batches * batch_size;
    const int size = POINTS - start < batch_size ? POINTS - start : batch_size;
    int order[POINTS], first = 0, count = 0;
    double gradient[TERMS] = {0};
    yd_status status = yd_sample_order((uint64_t)seed, epoch, order, POINTS, error);
    if (status == YD_OK)
        status =
            yd_batch_split(size, yd_group_rank(group), yd_group_size(group), &first, &count, error);
    for (int at = start + first; at < start + first + count; at++)
        add_gradient(order[at], yd_sample_random((uint64_t)seed, epoch, at, 0), gradient);
    if (status == YD_OK) status = yd_group_sum_doubles(group, gradient, TERMS, error);
    if (status != YD_OK) return status;
    for (int i = 0; i < TERMS; i++) {
        velocity[i] = 0.9 * velocity[i] + gradient[i] / size;
        weights[i] -= rate * velocity[i];
    }
    step++;
    return YD_OK;
}

static yd_status train(yd_group *group, const yd_options *options, yd_error *error)
{
    const int batches = (POINTS + batch_size - 1) / batch_size;
    yd_status status = YD_OK;
    while (status == YD_OK && step < epochs * batches) {
        status = take_step(group, batches, error);
        if (status == YD_OK) status = yd_group_check_stop(group, error);
        const int is_due = step % save_every == 0 || step == epochs * batches;
        if (status == YD_STOPPED || (status == YD_OK && is_due)) {
            const yd_status saved = yd_checkpoint_save(group, path, options, state, 3, error);
            if (saved != YD_OK) return saved;
        }
    }
    return status;
}

static int add_options(yd_options *options, yd_error *error)
{
    return yd_options_add_int(options, "seed", YD_OPTION_RUN, &seed, 0, 1000000, error) ||
           yd_options_add_int(options, "batch-size", YD_OPTION_RUN, &batch_size, 1, POINTS,
                              error) ||
           yd_options_add_real(options, "rate", YD_OPTION_RUN, &rate, 0, 1, error) ||
           yd_options_add_int(options, "epochs", YD_OPTION_ADJUSTABLE, &epochs, 1, 1000000,
                              error) ||
           yd_options_add_int(options, "save-every", YD_OPTION_PLACEMENT, &save_every, 1, 1000000,
                              error) ||
           yd_options_add_text(options, "checkpoint", YD_OPTION_PLACEMENT, &path, error);
}

int main(int argc, char **argv)
{
    yd_error error;
    yd_options *options = NULL;
    yd_group *group = NULL;
    yd_checkpoint *saved = NULL;
    int failed = yd_options_create(YD_FOR_GROUP, &options, &error) ||
                 add_options(options, &error) || yd_options_parse(options, argc, argv, &error) ||
                 yd_group_create(options, &group, &error) ||
                 yd_checkpoint_open(group, path, options, &saved, &error) ||
                 (saved && yd_checkpoint_read(saved, state, 3, &error));
    yd_checkpoint_close(saved);
    const int first_step = step;

    running = group;
    signal(SIGINT, on_signal);
    signal(SIGTERM, on_signal);
    failed = failed || train(group, options, &error);
    running = NULL;

    if (failed) {
        fprintf(stderr, "%s\n", error.text);
        yd_group_fail(group, error.text);
    } else if (yd_group_rank(group) == 0) {
        printf("steps %d to %d give the weights", first_step, step);
        for (int i = 0; i < TERMS; i++) printf(" %.17g", weights[i]);
        printf("\n");
    }
    yd_group_destroy(group);
    yd_options_destroy(options);
    return failed;
}
