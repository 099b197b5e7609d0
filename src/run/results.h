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

/* The name of a row's number, from 0. */
YD__SHARED const char *yd__results_column(int number);

/* A row that was lost with its file has NaN as its first rate, and is not written. */

/* Replaces the file atomically. rows[i] is epoch i. */
YD__SHARED yd__status yd__results_write(const char *path, const yd__result_row *rows, int count,
                                        yd__error *err);
/* Fills the rows of the first `count` epochs. Without the file, all are lost ones. */
YD__SHARED yd__status yd__results_read(const char *path, yd__result_row *rows, int count,
                                       yd__error *err);

#endif
