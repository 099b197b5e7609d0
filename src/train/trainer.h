/* A training run on one rank. Every rank makes the same calls and holds the same record of the run;
 * only rank 0 has its folder, and under --save-on-each-node one rank of each machine a copy. */
#ifndef YD__TRAIN_TRAINER_H
#define YD__TRAIN_TRAINER_H

#include "base/progress.h"
#include "train/checkpoint/run_lock.h"
#include "train/data/loader.h"
#include "train/epoch_time.h"
#include "train/learner.h"
#include "train/saved_run.h"
#include "train/saver.h"
#include "train/val/metrics.h"

/* This process's part of an epoch. */
typedef struct yd__epoch {
    bool is_open;
    yd__progress progress;
    char name[48], losses[96];
    int collected; /* the epoch's batches whose loss has come back */
    int64_t skipped_before;
    /* The cursor and the sums as of the last step that was collected, to roll back to. */
    int step_batch, step_loss_batches;
    double step_loss_sums[YD__LOSS_TERMS];
} yd__epoch;

/* Is told as each batch's loss comes back, and once each epoch's files are written. */
typedef struct yd__trainer_observer {
    void (*on_batch)(void *user), (*on_epoch)(void *user); /* may be NULL */
    void *user;
} yd__trainer_observer;

typedef struct yd__trainer {
    const yd__session *session;
    yd__options options;
    yd__hyp hyp;
    yd__arena arena;
    const char *folder; /* NULL on a rank that does not save */
    yd__run_lock lock;
    yd__saver saver;

    yd__checkpoint *checkpoint; /* that it begins or resumes from, while it is set up */
    yd__saved_run saved;
    yd__buffer best_file; /* the run's best.pt from another machine, while it is set up */
    bool branches;        /* it resumes as a new run, in a new folder */
    bool has_new_val_set; /* under --allow-data-change */
    yd__model *model;
    yd__data_config config;
    yd__dataset *train_set, *val_set;
    yd__cache *train_cache, *val_cache;
    yd__schedule schedule;
    yd__train_stream stream;
    yd__learner learner;
    yd__loader *loader;

    /* The cursor, the early stopping and the settings are always current. The arrays, and what the
     * learner counts, are only so while saving. */
    yd__train_state state;
    yd__result_row *rows; /* one per finished epoch */
    size_t row_capacity;
    double *class_maps;     /* under --image-weights: each class's latest mAP50-95 */
    bool has_unsaved_state; /* last.pt does not hold the run as it stands; only with a folder */
    double saved_at;        /* yd__seconds */
    yd__epoch epoch;
    yd__epoch_time time;
    bool has_begun; /* to train, at first_epoch and began_at */
    int first_epoch;
    double began_at;
    yd__trainer_observer observer;
    bool has_lost_image; /* all ranks have failed together, at a state that can be saved */
    bool is_trial;       /* of a search, which removes its folder */
    bool had_finished;   /* it was resumed with nothing left to do, and nothing else was set up */
} yd__trainer;

/* trainer_setup.c: starts a run or, with options->resume, continues one. The second is for a trial
 * of --evolve, which takes `hyp` in place of its --hyp. */
YD__SHARED yd_status yd__trainer_open(yd__trainer *trainer, const yd__session *session,
                                      const yd__options *options, yd_error *err);
YD__SHARED yd_status yd__trainer_open_with(yd__trainer *trainer, const yd__session *session,
                                           const yd__options *options, const yd__hyp *hyp,
                                           yd_error *err);
/* Replaces the loader by one that begins at the cursor. */
YD__SHARED yd_status yd__trainer_open_loader(yd__trainer *trainer, yd_error *err);
YD__SHARED void yd__trainer_close(yd__trainer *trainer); /* accepts one that failed to open */

/* trainer.c: runs batches up to the next optimiser step. After an epoch's last it validates and
 * saves, and after the last epoch it validates the best weights and sets state.finished. */
YD__SHARED yd_status yd__trainer_step(yd__trainer *trainer, yd_error *err);
YD__SHARED yd_status yd__trainer_fit(yd__trainer *trainer, yd_error *err); /* all steps left */
/* Waits for the batches in flight. Between two steps, the run may then be saved or validated. */
YD__SHARED yd_status yd__trainer_collect_all(yd__trainer *trainer, yd_error *err);
/* Over the epoch so far; NaN until a batch has had a finite loss. */
YD__SHARED double yd__trainer_mean_loss(const yd__trainer *trainer, int term);

/* trainer_stop.c: returns what becomes of a failure. A run that was interrupted or has lost an
 * image is saved, and a save is let finish. */
YD__SHARED yd_status yd__trainer_wind_up(yd__trainer *trainer, yd_status status, yd_error *err);

/* trainer_election.c: sets `checkpoint` if there is a run to resume. */
YD__SHARED yd_status yd__trainer_find_saved_run(yd__trainer *trainer, yd_error *err);

/* trainer_resume.c: takes the settings, model, state and rows from the checkpoint. */
YD__SHARED yd_status yd__trainer_restore(yd__trainer *trainer, yd_error *err);
/* Before and after the scan, these check the dataset against the checkpoint. */
YD__SHARED yd_status yd__trainer_check_classes(yd__trainer *trainer, yd_error *err);
YD__SHARED yd_status yd__trainer_accept_dataset(yd__trainer *trainer, yd_error *err);
YD__SHARED void yd__trainer_announce_resume(const yd__trainer *trainer);

/* trainer_validation.c: the first fills the row's metrics and validation losses. */
YD__SHARED yd_status yd__trainer_validate_epoch(yd__trainer *trainer, yd__result_row *row,
                                                yd_error *err);
/* Between two steps. It changes nothing of the run. */
YD__SHARED yd_status yd__trainer_validate_now(yd__trainer *trainer, yd__scores *scores,
                                              yd_error *err);
YD__SHARED yd_status yd__trainer_validate_best(yd__trainer *trainer, yd_error *err);
/* Scores best.pt on a changed validation set, so that later epochs are compared with it fairly. */
YD__SHARED yd_status yd__trainer_rescore_best(yd__trainer *trainer, yd_error *err);

/* trainer_pictures.c: these do nothing on ranks but 0, or under --noplots. The first two draw
 * only at the start of a run; the batch is the one at the cursor. */
YD__SHARED yd_status yd__trainer_draw_labels(const yd__trainer *trainer, yd_error *err);
YD__SHARED yd_status yd__trainer_draw_batch(const yd__trainer *trainer, const yd__batch *batch,
                                            yd_error *err);
YD__SHARED yd_status yd__trainer_draw_results(const yd__trainer *trainer, yd_error *err);

/* trainer_folder.c: makes or takes the run's folder, locks it, and gives it the run's identity. */
YD__SHARED yd_status yd__trainer_open_folder(yd__trainer *trainer, yd_error *err);
/* With no save running. Follows a folder that was moved, and replaces one that was removed. */
YD__SHARED yd_status yd__trainer_follow_folder(yd__trainer *trainer, yd_error *err);

/* trainer_files.c: these do nothing without a folder. */
YD__SHARED void yd__trainer_check_settings_files(yd__trainer *trainer); /* on resuming */
YD__SHARED yd_status yd__trainer_write_settings(yd__trainer *trainer, yd_error *err);
/* Makes the folder's files agree with the run that is about to go on. */
YD__SHARED yd_status yd__trainer_write_start(yd__trainer *trainer, yd_error *err);
/* Waits for the save that is running, and repeats one that has lost its folder. */
YD__SHARED yd_status yd__trainer_await_save(yd__trainer *trainer, yd_error *err);
/* Starts a save, once the last one is done. No batch may be in flight, and no gradient pending. */
YD__SHARED yd_status yd__trainer_save(yd__trainer *trainer, yd__save_files files, yd_error *err);
/* Returns once last.pt holds the run as it stands. */
YD__SHARED yd_status yd__trainer_save_now(yd__trainer *trainer, yd_error *err);

static inline bool yd__trainer_leads(const yd__trainer *trainer)
{
    return yd__group_rank(trainer->session->group) == 0;
}

/* Also true when the launcher does not say. */
static inline bool yd__trainer_is_first_on_machine(const yd__trainer *trainer)
{
    return !trainer->session->launch || trainer->session->launch->local_rank <= 0;
}

/* The batches that have been queued since the run began. */
static inline int64_t yd__trainer_iteration(const yd__trainer *trainer)
{
    return (int64_t)trainer->state.next_epoch * trainer->schedule.epoch_batches +
           trainer->state.next_batch;
}

/* The epochs that have passed since the best one. */
static inline int yd__trainer_idle_epochs(const yd__trainer *trainer)
{
    return trainer->state.next_epoch - 1 - trainer->state.stopping_epoch;
}

static inline bool yd__trainer_is_done(const yd__trainer *trainer)
{
    int patience = trainer->options.patience;
    if (trainer->state.next_batch > 0) return false;
    return trainer->state.next_epoch >= trainer->options.epochs ||
           (patience > 0 && yd__trainer_idle_epochs(trainer) >= patience);
}

#endif
