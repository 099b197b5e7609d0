/* Writes a run's results and checkpoints on a thread of its own, one save at a time. */
#ifndef YD__TRAIN_SAVER_H
#define YD__TRAIN_SAVER_H

#include "train/checkpoint/results.h"
#include "train/checkpoint/run_lock.h"
#include "train/checkpoint/train_state.h"

#include <pthread.h>
#include <sys/types.h>

/* Which files to write besides results.csv. */
typedef struct yd__save_files {
    bool best, numbered, last; /* `numbered` is epoch<N>.pt, for the epoch that has just ended */
} yd__save_files;

/* Starts as YD__ZERO with the first three set, and must not move. */
typedef struct yd__saver {
    const yd__model *model;
    const yd__run_lock *lock; /* a save fails once its folder's path does not lead to this */
    mode_t mode;              /* of new checkpoints, while there is no last.pt to take it from */

    const char *folder;
    yd__train_state state;
    yd__buffer rows; /* and then the classes' APs */
    yd__save_files files;
    pthread_t thread;
    bool is_running;
    bool is_done; /* atomic */
    yd_status status;
    yd_error error;
} yd__saver;

/* No save may be running. It copies the state, its rows and its APs; all else that the state points
 * to must stay as it is until yd__saver_wait. Without `files.last`, only the rows are read. */
YD__SHARED yd_status yd__saver_start(yd__saver *saver, const char *folder,
                                     const yd__train_state *state, yd__save_files files,
                                     yd_error *err);
/* Starts the save that has failed again. */
YD__SHARED yd_status yd__saver_repeat(yd__saver *saver, const char *folder, yd_error *err);
/* Reports a save that failed. It does not block once the save is done. */
YD__SHARED yd_status yd__saver_wait(yd__saver *saver, yd_error *err);
YD__SHARED bool yd__saver_is_done(const yd__saver *saver);
YD__SHARED void yd__saver_close(yd__saver *saver);

#endif
