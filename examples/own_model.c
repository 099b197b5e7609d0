/* A model that is not YOLO, on the host logic alone: a polynomial, fitted to noisy points of a
 * sine. It trains on any number of ranks, and run again after a kill it goes on to the same bits.
 *
 *     ./own_model --nproc-per-node 3 --epochs 200 --checkpoint sine.zip
 */
#define YOLODIST_IMPLEMENTATION
#include "yolodist.h"

#include <math.h>
#include <stdio.h>

enum { POINTS = 1000, TERMS = 6 };

static int seed = 0, batch_size = 64, epochs = 100, save_every = 50;
static double rate = 0.05;
static const char *path = "own_model.zip";
static const yd_option own[] = {
    {"seed", YD_OPTION_RUN, YD_ARG_INT, &seed, 0, 1e6, NULL, "of the shuffle and the noise"},
    {"batch-size", YD_OPTION_RUN, YD_ARG_INT, &batch_size, 1, POINTS, NULL, "over all ranks"},
    {"rate", YD_OPTION_RUN, YD_ARG_REAL, &rate, 0, 1, NULL, "the learning rate"},
    {"epochs", YD_OPTION_ADJUSTABLE, YD_ARG_INT, &epochs, 1, 1e6, NULL, "passes over the points"},
    {"save-every", YD_OPTION_PLACEMENT, YD_ARG_INT, &save_every, 1, 1e6, NULL, "in steps"},
    {"checkpoint", YD_OPTION_PLACEMENT, YD_ARG_PATH, &path, 0, 0, NULL, "resumed if it exists"},
    {"config", YD_OPTION_PLACEMENT, YD_ARG_YAML, NULL, 0, 0, NULL, "a YAML file of options"}};

/* All ranks hold the same. With the options, it is all that a run depends on. */
static int step;
static double weights[TERMS], velocity[TERMS];
static const yd_part state[] = {{"step", &step, sizeof step},
                                {"weights", weights, sizeof weights},
                                {"velocity", velocity, sizeof velocity}};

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

static yd_status train(void *user, yd_group *group, yd_options *options, yd_error *error)
{
    (void)user;
    yd_checkpoint *saved = NULL;
    yd_status status = yd_checkpoint_open(group, path, options, &saved, error);
    if (saved) status = yd_checkpoint_read(saved, state, 3, error);
    yd_checkpoint_close(saved);

    const int first_step = step, batches = (POINTS + batch_size - 1) / batch_size;
    while (status == YD_OK && step < epochs * batches) {
        status = take_step(group, batches, error);
        if (status == YD_OK) status = yd_group_check_stop(group, error);
        const int is_due = step % save_every == 0 || step == epochs * batches;
        if (status == YD_STOPPED || (status == YD_OK && is_due)) {
            const yd_status written = yd_checkpoint_save(group, path, options, state, 3, error);
            if (written != YD_OK) return written;
        }
    }
    if (status != YD_OK || yd_group_rank(group) != 0) return status;
    printf("steps %d to %d give the weights", first_step, step);
    for (int i = 0; i < TERMS; i++) printf(" %.17g", weights[i]);
    printf("\n");
    return YD_OK;
}

int main(int argc, char **argv)
{
    return yd_launch(argc, argv, "Fits a polynomial to noisy points of a sine.", own,
                     sizeof own / sizeof *own, train, NULL);
}
