/* What a run shows of its epochs besides results.csv. rows[i] is epoch i, and lost rows are left
 * out. Safe from any thread, with one writer for a folder. See docs/outputs.md. */
#ifndef YD__RUN_TRAIN_OUTPUTS_H
#define YD__RUN_TRAIN_OUTPUTS_H

#include "run/results.h"

/* results.png. */
YD__SHARED yd__status yd__train_outputs_plot(const char *folder, const yd__result_row *rows,
                                             int count, yd__error *err);

/* Brings the TensorBoard event file up to date, so that the folder shows each of these epochs
 * once. Call it wherever results.csv is written. */
YD__SHARED yd__status yd__train_outputs_events(const char *folder, const yd__result_row *rows,
                                               int count, yd__error *err);

#endif
