/* Runs that were begun by Python YOLOv5. */
#ifndef YD__TRAIN_CHECKPOINT_PYTHON_RUN_H
#define YD__TRAIN_CHECKPOINT_PYTHON_RUN_H

#include "options/options.h"
#include "train/checkpoint/train_state.h"

/* python_options.c: the options of any release's run as today's opt.yaml has them, with the
 * hyperparameters inline. They come from the folder's opt.yaml, else from the checkpoint; *source
 * says which. `folder` is NULL if the run has none here. */
YD__SHARED yd_status yd__python_options(const yd__checkpoint *checkpoint, const char *folder,
                                        const yd__options *launch, const yd__log *log,
                                        yd__arena *arena, yd__value **options, const char **source,
                                        yd_error *err);

/* python_run.c: a number that is not negative, or a tensor or array of one; else `otherwise`. */
YD__SHARED double yd__python_number(const yd__value *value, double otherwise);

/* python_run.c: whether the folder is that of the checkpoint's run, as far as its best fitness and
 * its name tell. Check arena->failed. */
YD__SHARED bool yd__python_run_is_in(const yd__checkpoint *checkpoint, const char *folder,
                                     yd__arena *arena);

/* python_run.c: replaces the checkpoint by the one that yolodist would have written in its place.
 * What YOLOv5 does not record is 0: the dataset's fingerprint and the number of ranks. The
 * files of `folder` are read only if it is the run's. */
YD__SHARED yd_status yd__python_run_convert(yd__checkpoint **checkpoint, const char *folder,
                                            const yd__options *launch, const yd__log *log,
                                            yd_error *err);

#endif
