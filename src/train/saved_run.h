/* Rank 0's choice between starting a run and resuming one, and the checkpoint to resume from. */
#ifndef YD__TRAIN_SAVED_RUN_H
#define YD__TRAIN_SAVED_RUN_H

#include "checkpoint/checkpoint.h"
#include "options/options.h"
#include "run/run_lock.h"

typedef struct yd__saved_run {
    yd__checkpoint
        *checkpoint;    /* in our own format, and the caller's to close; NULL to start anew */
    const char *folder; /* NULL if a new run is to claim one */
    bool is_stand_in;   /* the checkpoint is not what the folder's last.pt holds */
} yd__saved_run;

/* Follows the notebook if a restarted job has left a note there, and else --resume. Writes nothing,
 * and takes the folder's lock if it has one. */
YD__SHARED yd__status yd__saved_run_open(const yd__options *options, int notebook,
                                         const yd__log *log, yd__arena *arena, yd__run_lock *lock,
                                         yd__saved_run *run, yd__error *err);

#endif
