/* Resuming on all ranks: finding the checkpoint, restoring the run, and checking its dataset. */
#ifndef YD__TRAIN_CHECKPOINT_RESUME_H
#define YD__TRAIN_CHECKPOINT_RESUME_H

#include "train/checkpoint/saved_run.h"
#include "train/run.h"

typedef struct yd__resume {
    yd__run *run;
    yd__saved_run saved;        /* what this rank found on its own machine */
    yd__checkpoint *checkpoint; /* NULL if the run starts, and once it is set up */
    yd__buffer best_file;       /* the run's best.pt from another machine, or empty */
    bool branches;              /* it resumes as a new run, in a new folder */
    bool has_new_val_set;       /* under --allow-data-change */
    bool had_finished;          /* nothing is left to do, so nothing else is set up */
} yd__resume;

/* resume_search.c: sets `checkpoint` if there is a run to resume. Rank 0 takes the lock of the
 * folder in which that goes on. */
YD__SHARED yd_status yd__resume_search(yd__resume *resume, yd__run_lock *lock, yd_error *err);

/* Takes the run's settings, model, state and rows from the checkpoint. */
YD__SHARED yd_status yd__resume_restore(yd__resume *resume, yd_error *err);
/* Before and after the scan, these check the dataset against the checkpoint. */
YD__SHARED yd_status yd__resume_check_classes(yd__resume *resume, yd_error *err);
YD__SHARED yd_status yd__resume_accept_dataset(yd__resume *resume, yd_error *err);
YD__SHARED void yd__resume_announce(const yd__resume *resume);

#endif
