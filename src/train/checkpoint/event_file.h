/* A run's file for TensorBoard. See docs/reference.md. */
#ifndef YD__TRAIN_CHECKPOINT_EVENT_FILE_H
#define YD__TRAIN_CHECKPOINT_EVENT_FILE_H

#include "train/checkpoint/results.h"

/* Brings it up to date, so that the folder shows each of these epochs once; rows[i] is epoch i, and
 * lost rows are left out. Call it wherever results.csv is written. Safe from any thread, with one
 * writer for a folder. */
YD__SHARED yd_status yd__event_file_update(const char *folder, yd__result_columns columns,
                                           const yd__result_row *rows, int count, yd_error *err);

#endif
