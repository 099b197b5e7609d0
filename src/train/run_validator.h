/* The validations of a training run: of the EMA after each epoch, and of best.pt at the end. */
#ifndef YD__TRAIN_RUN_VALIDATOR_H
#define YD__TRAIN_RUN_VALIDATOR_H

#include "train/api.h"
#include "train/checkpoint/run_folder.h"
#include "train/replica.h"
#include "train/val/metrics.h"

typedef struct yd__run_validator {
    yd__run *run;
    yd__replica *replica;     /* validation runs on its net */
    yd__run_folder *folder;   /* has best.pt, and gets the plots */
    yd_class_scores *classes; /* of the EMA's latest validation, in the run's arena */
    int class_count;          /* 0 before the first */
} yd__run_validator;

/* Fills the row's metrics and validation losses. */
YD__SHARED yd_status yd__run_validate_epoch(yd__run_validator *validator, yd__result_row *row,
                                            yd_error *err);
/* Between two steps. It does not change the run's results. */
YD__SHARED yd_status yd__run_validate_now(yd__run_validator *validator, yd__scores *scores,
                                          yd_error *err);
YD__SHARED yd_status yd__run_validate_best(yd__run_validator *validator, yd_error *err);
/* Scores best.pt on a changed validation set, so that later epochs are compared with it fairly. */
YD__SHARED yd_status yd__run_rescore_best(yd__run_validator *validator, yd_error *err);

#endif
