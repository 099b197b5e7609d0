/* YOLOv5's result columns, its fitness, and its form of results.csv. See yd__family. */
#ifndef YD__TRAIN_YOLOV5_RESULTS_H
#define YD__TRAIN_YOLOV5_RESULTS_H

#include "train/checkpoint/results.h"

YD__SHARED yd__result_columns yd__yolov5_columns(yd__optimizer_kind optimizer);
YD__SHARED yd_status yd__yolov5_write_results(const char *path, yd__result_columns columns,
                                              const yd__result_row *rows, int count, yd_error *err);
YD__SHARED yd_status yd__yolov5_read_results(const char *path, yd__result_columns columns,
                                             yd__result_row *rows, int count, yd_error *err);

static inline double yd__yolov5_fitness(double map50, double map50_95)
{
    return 0.1 * map50 + 0.9 * map50_95;
}

#endif
