/* Writes a run's results and checkpoints on a thread of its own, one save at a time. */
#ifndef YD__TRAIN_SAVER_H
#define YD__TRAIN_SAVER_H

#include "checkpoint/checkpoint.h"
#include "checkpoint/results.h"

#include <pthread.h>

/* Which files to write besides results.csv. */
typedef struct yd__save_files {
    bool best, numbered, last; /* `numbered` is epoch<N>.pt, for the epoch that has just ended */
} yd__save_files;

/* Starts as YD__ZERO with the first three set, and must not move. */
typedef struct yd__saver {
    const char *folder;
    const yd__model *model;
    int notebook; /* is told of each last.pt */

    yd__train_state state;
    yd__buffer rows; /* and then the classes' APs */
    yd__save_files files;
    pthread_t thread;
    bool is_running;
    bool is_done; /* atomic */
    yd__status status;
    yd__error error;
} yd__saver;

/* No save may be running. It copies the state, its rows and its APs; all else that the state points
 * to must stay as it is until yd__saver_wait. Without `files.last`, only the rows are read. */
YD__SHARED yd__status yd__saver_start(yd__saver *saver, const yd__train_state *state,
                                      yd__save_files files, yd__error *err);
/* These two report a save that failed. The second never blocks. */
YD__SHARED yd__status yd__saver_wait(yd__saver *saver, yd__error *err);
YD__SHARED yd__status yd__saver_check(yd__saver *saver, yd__error *err);
YD__SHARED void yd__saver_close(yd__saver *saver);

#endif
