/* A run never replaces a file that it did not write, or a newer one of its own. */
#include "support/gate.h"
#include "support/ranks.h"
#include "support/runs.h"

#include "base/file.h"
#include "train/checkpoint/run_files.h"

#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#define LAST RUN_FOLDER "/weights/last.pt"

TEST(a_checkpoint_among_other_files_branches_or_is_refused)
{
    static const char *const cases[][2] = {
        {"mv last.pt weights/cluster.pt; cp ../shipped/weights/best.pt weights",
         "weights/cluster.pt"},
        {"mv last.pt weights; cp ../shipped/weights/best.pt weights", "weights/last.pt"},
        {"mv last.pt weights; echo 'lr0: 0.002' > hyp.yaml", "weights/last.pt"},
        {"echo my,own,table > results.csv", "last.pt"},
        {"cp -R ../shipped/. .; mv last.pt weights", "weights/last.pt"}};
    test_make_tiny_job(8, 2);
    test_run(0, "train " SMALL_RUN "--epochs 2 --project . --name shipped");
    train_steps(SMALL_RUN "--epochs 2 --project . --name remote", 1);
    for (int i = 0; i < YD__COUNT(cases); i++) {
        shell(test_format("rm -rf app runs; mkdir -p app/weights; cd app; "
                          "cp ../remote/weights/last.pt .; %s",
                          cases[i][0]));
        const char *before = checksums("app");
        CHECK_CONTAINS(test_run(0, "train --resume app/%s --threads 1", cases[i][1]).err,
                       "so the run branches into a new folder, runs/train/remote");
        CHECK_EQ(test_hash_state("runs/train/remote/weights/last.pt"),
                 test_hash_state("shipped/weights/last.pt"));
        CHECK(yd__is_file("runs/train/remote/weights/best.pt"));
        CHECK_CONTAINS(test_run(1, "train --resume app/%s --max-restarts 1", cases[i][1]).err,
                       "--max-restarts never makes a new run folder");
        CHECK_CONTAINS(test_run(1, "train " SMALL_RUN "--resume auto --project . --name app").err,
                       "would replace");
        CHECK_TEXT(checksums("app"), before);
    }
}

TEST(auto_takes_over_a_folder_that_has_only_the_runs_weights)
{
    test_make_tiny_job(8, 2);
    train_steps(SMALL_RUN "--epochs 3 --name first", 3);
    shell("mkdir " RUN_FOLDER "; cp -R runs/train/first/weights " RUN_FOLDER);
    CHECK_CONTAINS(test_run(0, "train --resume " LAST " --name mine").err, "runs/train/mine");
    CHECK_TEXT(test_run(0, "train --resume auto").err, "");
    CHECK(test_read_cursor(LAST).finished);
    const uint64_t id = test_read_cursor("runs/train/first/weights/last.pt").run_id;
    CHECK_NE(id, 0);
    CHECK_EQ(test_read_cursor(LAST).run_id, id);
    CHECK_NE(test_read_cursor("runs/train/mine/weights/last.pt").run_id, id);
}

TEST(auto_does_not_start_over_the_results_of_other_settings)
{
    const char *line = "train " SMALL_RUN "--epochs 2 --nosave --resume auto";
    test_make_tiny_job(8, 2);
    train_steps(SMALL_RUN "--epochs 2 --nosave", 2);
    CHECK_EQ(unlink(LAST), 0);
    CHECK_CONTAINS(test_run(1, "%s --seed 1", line).err, "a new run would replace them");
    CHECK_CONTAINS(test_run(0, "%s", line).out, "has no checkpoint yet");
}

TEST(an_older_checkpoint_branches_and_the_newest_goes_on_in_place)
{
    test_make_tiny_job(8, 2);
    train_steps(SMALL_RUN "--epochs 4 --save-period 1", 5);
    const char *before = checksums(RUN_FOLDER);
    CHECK_CONTAINS(test_run(0, "train --resume " RUN_FOLDER "/weights/epoch0.pt --threads 1").err,
                   LAST " is newer, so the run branches into a new folder, " RUN_FOLDER "2");
    CHECK_CONTAINS(test_run(0, "train --resume " RUN_FOLDER "/weights/previous.pt").err, "exp3");
    CHECK_TEXT(checksums(RUN_FOLDER), before);

    shell("cp -R " RUN_FOLDER " rolled; cd rolled/weights; cp epoch0.pt last.pt");
    CHECK_CONTAINS(test_run(1, "train --resume auto --project . --name rolled").err,
                   "previous.pt is newer");
    shell("rm rolled/weights/last.pt rolled/weights/previous.pt");
    CHECK_CONTAINS(test_run(0, "train --resume rolled/weights/epoch0.pt").err,
                   "results.csv is newer");

    /* The finished branches are newer, and a copy may lack the hidden files. */
    CHECK_EQ(unlink(RUN_FOLDER "/.run-id"), 0);
    const test_process rest = test_run(0, "train --resume --threads 1");
    CHECK_CONTAINS(rest.out, "Resuming " LAST);
    CHECK_TEXT(rest.err, "");
    CHECK_EQ(test_hash_state(LAST), test_hash_state(RUN_FOLDER "2/weights/last.pt"));
}

TEST(best_pt_of_an_unfinished_run_points_to_last_pt_in_a_form_for_the_shell)
{
    test_make_tiny_job(8, 2);
    const test_process job = test_start("", "train " SMALL_RUN "--epochs 99999 --patience 0 "
                                            "--project . --name 'my run;id'");
    test_await_file("my run;id/weights/last.pt");
    CHECK_EQ(kill(job.id, SIGTERM), 0);
    CHECK_CONTAINS(test_finish(job).err, "train --resume 'my run;id/weights/last.pt'");
    CHECK_CONTAINS(test_run(1, "train --resume my*/weights/best.pt").err,
                   "train --resume 'my run;id/weights/last.pt'");
}

TEST(exist_ok_moves_the_earlier_run_aside_and_nothing_else)
{
    test_make_tiny_job(8, 2);
    test_run(0, TINY_TRAIN_WITH_PLOTS "--epochs 2 --save-period 1");
    const char *first = checksums(RUN_FOLDER);
    test_write_file(RUN_FOLDER "/notes.txt", "mine");
    test_write_file(RUN_FOLDER "/weights/epoch1-good.pt", "mine");
    train_steps(SMALL_RUN "--epochs 3 --exist-ok --seed 1", 1);
    CHECK_TEXT(checksums(RUN_FOLDER "/earlier1"), first);
    CHECK_TEXT(shell("ls " RUN_FOLDER "/weights"), "epoch1-good.pt\nlast.pt\n");
    CHECK_CONTAINS(test_run(0, "train " SMALL_RUN "--epochs 1 --exist-ok").err,
                   "the earlier run's files are now in " RUN_FOLDER "/earlier2");
    CHECK_TEXT(test_read_file(RUN_FOLDER "/notes.txt", NULL), "mine");

    CHECK_CONTAINS(test_run(0, "train --resume").out, LAST " is finished");
    CHECK_CONTAINS(test_run(0, "train --resume " RUN_FOLDER "/earlier2").out,
                   "Results saved to " RUN_FOLDER "/earlier2");
}

TEST(weights_that_exist_ok_moves_aside_are_not_needed_by_a_restart)
{
    test_make_tiny_job(8, 2);
    test_run(0, "train " SMALL_RUN "--epochs 1");
    yd_trainer_destroy(api_trainer(
        SMALL_RUN "--epochs 1 --exist-ok --weights " RUN_FOLDER "/weights/best.pt", NULL));
    CHECK_CONTAINS(test_run(0, "train --resume auto").out, "with 0 of 1 epochs done");
}

/* Returns the folder in which the first run has ended. */
static const char *lose_folder(const char *command)
{
    test_make_tiny_job(8, 2);
    test_run(0, "train " SMALL_RUN "--epochs 3 --name whole");
    yd_trainer *first = api_trainer(SMALL_RUN "--epochs 3", NULL);
    take_steps(first, 2);
    API_OK(yd_trainer_save(first, &api_error));
    shell(command);
    test_run(0, "train " SMALL_RUN "--epochs 1 --seed 1 --exist-ok");
    const char *second = checksums(RUN_FOLDER);
    API_OK(yd_trainer_fit(first, &api_error));
    const char *folder = test_format("%s", yd_trainer_progress(first)->folder);
    yd_trainer_destroy(first);
    CHECK_TEXT(checksums(RUN_FOLDER), second);
    CHECK_EQ(test_hash_state(test_format("%s/weights/last.pt", folder)),
             test_hash_state("runs/train/whole/weights/last.pt"));
    CHECK(yd__is_file(test_format("%s/weights/best.pt", folder)));
    CHECK_TEXT(test_run(0, "train --resume '%s' --epochs 4", folder).err, "");
    return folder;
}

TEST(a_live_run_follows_its_folder_when_that_is_moved)
{
    CHECK(yd__is_same_file(lose_folder("mv " RUN_FOLDER " moved"), "moved"));
}

TEST(a_live_run_whose_folder_is_removed_goes_on_in_a_new_one)
{
    CHECK_TEXT(lose_folder("rm -r " RUN_FOLDER), RUN_FOLDER "2");
}

TEST(a_live_run_whose_lock_is_removed_yields_to_the_run_that_took_it)
{
    CHECK_TEXT(lose_folder("rm " RUN_FOLDER "/.lock"), RUN_FOLDER "2");
}

TEST(a_folder_that_is_moved_in_the_final_validation_gets_its_images)
{
    test_make_tiny_job(4, 1);
    test_run(0, TINY_TRAIN_WITH_PLOTS "--epochs 1");
    shell("cd " RUN_FOLDER "; rm *.png; mv weights/previous.pt weights/last.pt");
    test_gate scan = test_gate_shut("shapes/labels/val/000000.txt");
    const test_process job = test_start("", "train --resume");
    test_gate_await(&scan);
    test_gate image = test_gate_shut("shapes/images/val/000000.png");
    test_gate_open(&scan);
    test_gate_await(&image);
    shell("mv " RUN_FOLDER " moved; mkdir " RUN_FOLDER);
    test_gate_open(&image);
    CHECK_INT(test_finish(job).exit_code, 0);
    CHECK_TEXT(shell("ls -A " RUN_FOLDER), "");
    CHECK(yd__is_file("moved/PR_curve.png"));
    CHECK(yd__is_file("moved/results.png"));
}

TEST(a_live_run_takes_a_removed_lock_again)
{
    test_make_tiny_job(8, 2);
    yd_trainer *trainer = api_trainer(SMALL_RUN "--epochs 1", NULL);
    CHECK_EQ(unlink(RUN_FOLDER "/.lock"), 0);
    API_OK(yd_trainer_fit(trainer, &api_error));
    yd_trainer_destroy(trainer);
    CHECK(test_read_cursor(LAST).finished);
    CHECK(!yd__is_folder(RUN_FOLDER "2"));
}

TEST(a_restart_does_not_resume_another_run_that_has_taken_the_path)
{
    test_make_tiny_job(8, 2);
    train_steps(SMALL_RUN "--epochs 2 --name other", 1);
    const char *other = checksums("runs/train/other");
    const test_process job = test_start(
        "", "train " SMALL_RUN "--epochs 99999 --patience 0 --nosave --noval --max-restarts 1");
    test_await_output(job, "Training at");
    const pid_t rank = test_rank_id(job, 0);
    CHECK_GT(rank, 0);
    CHECK_EQ(kill(rank, SIGSTOP), 0);
    shell("mv " RUN_FOLDER " moved; mv runs/train/other " RUN_FOLDER);
    CHECK_EQ(kill(rank, SIGKILL), 0);
    CHECK_CONTAINS(test_finish(job).err, "is no longer the folder of this job's run");
    CHECK_TEXT(checksums(RUN_FOLDER), other);
}

TEST(private_weights_stay_private_and_those_to_give_away_name_no_folder)
{
    yd__arena arena = YD__ZERO;
    const char *here = yd__path_absolute(&arena, ".");
    umask(022);
    test_make_tiny_job(8, 2);
    test_run(0,
             "train " SMALL_RUN "--epochs 1 --save-period 1 --project '%s/p' --cfg '%s/tiny.yaml'",
             here, here);
    shell("chmod 600 p/exp/weights/*");
    test_run(0, "train --resume p/exp --epochs 2");
    test_run(0, "train --resume p/exp/weights/epoch0.pt --epochs 2 --project p");
    test_run(0, "export --weights p/exp/weights/best.pt");
    CHECK_TEXT(shell("find p/*/weights -type f ! -perm 600"), "");
    CHECK_TEXT(shell(test_format("! grep -l '%s' p/*/weights/best.*", here)), "");

    yd__checkpoint *best = NULL;
    CHECK_OK(yd__checkpoint_open("p/exp/weights/best.pt", &best, &test_error));
    CHECK_TEXT(yd__value_get(best->opt, "data")->text, "shapes/data.yaml");
    yd__checkpoint_close(best);
    yd__arena_free(&arena);
}

TEST(a_search_neither_takes_a_runs_folder_nor_removes_others_files)
{
    test_make_tiny_job(8, 2);
    test_run(0, "train " SMALL_RUN "--epochs 1");
    CHECK_CONTAINS(test_run(1, "train " SMALL_RUN "--evolve 1 --project runs/train --exist-ok").err,
                   "holds a training run");
    test_write_file("runs/evolve/exp/generation0/notes.txt", "mine");
    test_run(0, "train " SMALL_RUN "--epochs 1 --evolve 1 --exist-ok");
    CHECK_TEXT(shell("ls -A runs/evolve/exp/generation0"), "notes.txt\n");
}
