/* results.csv, as YOLOv5 writes it. */
#ifndef YD__RUN_RESULTS_H
#define YD__RUN_RESULTS_H

#include "base/error.h"

/* The columns after `epoch`, in order. Losses are box, obj, cls; rates are by parameter group. */
typedef struct yd__result_row {
    double train_loss[3];
    double precision, recall, map50, map50_95;
    double val_loss[3];
    double rates[3];
} yd__result_row;

/* Replaces the file atomically. rows[i] is epoch first_epoch + i. */
YD__SHARED yd__status yd__results_write(const char *path, const yd__result_row *rows, int count,
                                        int first_epoch, yd__error *err);

#endif
