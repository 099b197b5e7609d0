/* The val command. */
#ifndef YD__CLI_VAL_H
#define YD__CLI_VAL_H

#include "cli/command.h"

typedef enum yd__val_task {
    YD__TASK_VAL,
    YD__TASK_TRAIN,
    YD__TASK_TEST,
    YD__TASK_SPEED,
    YD__TASK_STUDY
} yd__val_task;

typedef struct yd__val_options {
    yd__rank_options rank;
    yd__detector_options detector;
    const char *data, *project, *name;
    int batch_size;
    yd__val_task task;
    bool single_cls, verbose, noplots, exist_ok;
    bool save_txt, save_conf, save_hybrid, save_json;
} yd__val_options;

YD__SHARED yd__command yd__val_command(void);

#endif
