#include "support/program.h"
#include "support/ranks.h"

#include "base/file.h"
#include "cli/evolution.h"

#include <signal.h>

#define SEARCH TINY_TRAIN "--hyp busy.yaml --epochs 2 --batch-size 8 "
#define TABLE(name) "runs/evolve/" name "/evolve.csv"

TEST(a_search_on_two_ranks_goes_on_after_kills_as_if_unbroken)
{
    test_make_tiny_job(32, 4);
    test_run(0, SEARCH "--evolve 6 --nproc-per-node 2 --name whole");
    for (int attempt = 0; attempt < 2; attempt++) {
        const test_process job =
            test_start("", SEARCH "--evolve 600 --nproc-per-node 2 --resume auto");
        test_await_output(job, attempt == 0 ? "Generation 1 " : "seconds:");
        CHECK_EQ(kill(job.id, attempt == 0 ? SIGKILL : SIGTERM), 0);
        CHECK_INT(test_finish(job).exit_code, 128 + (attempt == 0 ? SIGKILL : SIGTERM));
    }
    CHECK_CONTAINS(test_run(1, SEARCH "--evolve 6 --resume --seed 1").err, "--seed: the run has 0");
    CHECK_CONTAINS(test_run(1, "train --resume runs/evolve/whole").err, "add --evolve");
    CHECK_LACKS(test_run(0, "train --evolve 6 --resume --nproc-per-node 2").out, "saved to");
    const char *whole = test_read_file(TABLE("whole"), NULL);
    CHECK_INT(test_occurrences(whole, "\n"), 7);
    CHECK_EQ(strncmp(test_read_file(TABLE("exp"), NULL), whole, strlen(whole)), 0);
    CHECK_TEXT(test_finish(test_start_shell("ls runs/evolve/whole")).out,
               "evolve.csv\nevolve_population.yaml\nhyp_evolve.yaml\nopt.yaml\n");
    CHECK_LACKS(test_run(0, "train --evolve 6 --resume runs/evolve/whole").out, "Generation");
    test_run(0, TINY_TRAIN "--epochs 1 --hyp runs/evolve/whole/hyp_evolve.yaml");
}

TEST(a_search_tries_its_seeds_first_and_draws_its_image)
{
    yd__evolution evolution = YD__ZERO;
    test_make_tiny_job(8, 2);
    test_write_file("seeds/a.yaml", "lr0: 0.02\n");
    test_write_file("population.yaml", "gen3number1: {mosaic: 0.25, lr0: 5}\n");
    test_run(0,
             TINY_TRAIN_WITH_PLOTS "--epochs 1 --evolve 4 --noautoanchor --evolve_population seeds "
                                   "--resume_evolve population.yaml");
    CHECK_OK(yd__evolution_read(&evolution, "runs/evolve/exp", &test_error));
    CHECK_EQ(yd__evolution_count(&evolution), 4);
    CHECK(yd__is_file("runs/evolve/exp/evolve.png"));
    CHECK_EQ(yd__evolution_trial(&evolution, 0).hyp.lr0, 0.01);
    CHECK_EQ(yd__evolution_trial(&evolution, 1).hyp.lr0, 0.02);
    CHECK_EQ(yd__evolution_trial(&evolution, 2).hyp.lr0, 0.1); /* its limit */
    CHECK_EQ(yd__evolution_trial(&evolution, 2).hyp.mosaic, 0.25);
    CHECK_EQ(yd__evolution_trial(&evolution, 3).hyp.anchors, 0);
    yd__buffer_free(&evolution.trials);

    test_write_file(TABLE("exp"), test_format("%s0.1,0.2\n", test_read_file(TABLE("exp"), NULL)));
    CHECK_CONTAINS(test_run(1, "train --evolve 5 --resume").err, "evolve.csv:6: ");
}

/* Fitness here is nearness to a goal in two of the genes. */
TEST(selection_and_mutation_climb)
{
    yd__evolution evolution = YD__ZERO;
    yd__trial trial = YD__ZERO;
    double fitness = 0;
    CHECK_OK(yd__hyp_load("hyp.scratch-low.yaml", NULL, &trial.hyp, &test_error));
    for (int generation = 0; generation < 300; generation++) {
        if (generation > 0) trial.hyp = yd__evolution_mutate(&evolution, 0);
        CHECK_EQ(trial.hyp.fliplr, 0.5);
        CHECK_LE(trial.hyp.momentum, 0.98);
        CHECK_EQ(trial.hyp.degrees, 0);
        trial.result.map50_95 = 1 - fabs(trial.hyp.lr0 - 0.03) * 10 - fabs(trial.hyp.scale - 0.2);
        yd__buffer_append(&evolution.trials, &trial, sizeof trial);
    }
    const yd__hyp best =
        yd__evolution_trial(&evolution, yd__evolution_best(&evolution, &fitness)).hyp;
    CHECK_NEAR(best.lr0, 0.03, 0.002);
    CHECK_NEAR(best.scale, 0.2, 0.02);
    yd__buffer_free(&evolution.trials);
}
