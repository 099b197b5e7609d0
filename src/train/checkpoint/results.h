/* A run's rows of results, and results.csv and results.png as YOLOv5 writes them. */
#ifndef YD__TRAIN_CHECKPOINT_RESULTS_H
#define YD__TRAIN_CHECKPOINT_RESULTS_H

#include "base/error.h"

#include <math.h>

/* The columns after `epoch`, in order. Losses are box, obj, cls; rates are by parameter group. */
typedef struct yd__result_row {
    double train_loss[3];
    double precision, recall, map50, map50_95;
    double val_loss[3];
    double rates[3];
} yd__result_row;

enum { YD__RESULTS_NUMBERS = sizeof(yd__result_row) / sizeof(double) };

/* The name of a row's number, from 0. */
YD__SHARED const char *yd__results_column(int number);

/* A row that was lost with its file has NaN as its first rate, and is not written. */
static inline bool yd__row_is_lost(const yd__result_row *row)
{
    return isnan(row->rates[0]);
}

/* Replaces the file atomically. rows[i] is epoch i. */
YD__SHARED yd_status yd__results_write(const char *path, const yd__result_row *rows, int count,
                                       yd_error *err);
/* Fills the rows of the first `count` epochs. Without the file, all are lost ones. */
YD__SHARED yd_status yd__results_read(const char *path, yd__result_row *rows, int count,
                                      yd_error *err);

YD__SHARED yd_status yd__results_plot(const char *folder, const yd__result_row *rows, int count,
                                      yd_error *err);

#endif
