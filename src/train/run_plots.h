/* The plots of a training run, except those of its final validation. Only rank 0 draws them, and
 * not under --noplots. */
#ifndef YD__TRAIN_RUN_PLOTS_H
#define YD__TRAIN_RUN_PLOTS_H

#include "train/checkpoint/run_folder.h"

/* These two draw only at the start of a run. The batch is the one at the cursor. */
YD__SHARED yd_status yd__run_plot_labels(const yd__run_folder *folder, yd_error *err);
YD__SHARED yd_status yd__run_plot_batch(const yd__run_folder *folder, const yd__batch *batch,
                                        yd_error *err);
YD__SHARED yd_status yd__run_plot_results(const yd__run_folder *folder, yd_error *err);

#endif
