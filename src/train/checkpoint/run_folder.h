/* The folder that a run writes into: rank 0's, and under --save-on-each-node a copy on each other
 * machine. The run holds its lock, and writes only while `path` still leads to that lock. */
#ifndef YD__TRAIN_CHECKPOINT_RUN_FOLDER_H
#define YD__TRAIN_CHECKPOINT_RUN_FOLDER_H

#include "train/checkpoint/resume.h"
#include "train/checkpoint/run_files.h"

typedef struct yd__run_folder {
    yd__run *run;
    const char *path; /* NULL on a rank that does not save */
    yd__run_lock lock;
} yd__run_folder;

/* Every rank calls it. Creates or reuses the folder, locks it, and writes the run's id there. */
YD__SHARED yd_status yd__run_folder_open(yd__run_folder *folder, yd__resume *resume, yd_error *err);
/* Every rank calls it, and gets the path of rank 0's folder, in the run's arena. */
YD__SHARED yd_status yd__run_folder_root_path(const yd__run_folder *folder, const char **path,
                                              yd_error *err);
/* Follows a folder that was moved, and replaces one that was removed. No save may be running. */
YD__SHARED yd_status yd__run_folder_follow(yd__run_folder *folder, yd_error *err);
/* Writes the family's settings files, such as opt.yaml. Only on a rank that has a folder. */
YD__SHARED yd_status yd__run_folder_write_settings(yd__run_folder *folder, yd_error *err);

#endif
