/* What all ranks decide together: to save, to stop, or to roll back. Every early end that all of
 * them know of saves the run first. */
#ifndef YD__TRAIN_CONTROL_H
#define YD__TRAIN_CONTROL_H

#include "train/checkpoint/saver.h"
#include "train/epoch.h"

/* Waits for the epoch's next batch, and all-reduces whether every rank has its own. Where no
 * gradient is pending, the ranks also agree on whether to save and whether to stop. A stop is
 * returned as YD_STOPPED. After the epoch's last batch, call it once more, with `batch` NULL. */
YD__SHARED yd_status yd__control_next_batch(yd__epoch *epoch, yd__saver *saver,
                                            const yd__batch **batch, yd_error *err);

/* Saves a run that was interrupted, has diverged or could not load an image, and adds to the
 * message how to continue. After any other failure it lets a running save finish. */
YD__SHARED yd_status yd__control_handle_failure(yd__saver *saver, yd_status status, yd_error *err);

#endif
