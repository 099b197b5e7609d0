/* Whether a folder is that of a checkpoint's run, and what resuming there would replace. */
#ifndef YD__TRAIN_CHECKPOINT_RUN_OWNER_H
#define YD__TRAIN_CHECKPOINT_RUN_OWNER_H

#include "train/checkpoint/train_state.h"

typedef enum yd__folder_kind {
    YD__FOLDER_OWN,    /* the run's, and it has nothing newer */
    YD__FOLDER_FREE,   /* not known to be the run's, but it has no other's file either */
    YD__FOLDER_NEWER,  /* it has a later state of the run */
    YD__FOLDER_FOREIGN /* it has a file that the run would write, but did not */
} yd__folder_kind;

typedef struct yd__folder_match {
    yd__folder_kind kind;
    const char *reason; /* why it is not OWN, as a clause */
} yd__folder_match;

typedef struct yd__folder_query {
    const char *folder;
    yd__checkpoint *checkpoint; /* in our own format */
    const char *path;           /* of the checkpoint, or NULL if another machine has it */
    /* Whether its family's Python trainer wrote it, and if so, whether in this folder. */
    bool is_from_python, is_python_run_folder;
} yd__folder_query;

/* Goes by the run's id, and where the folder or the checkpoint has none, by whether
 * results.csv and opt.yaml agree with the checkpoint. Writes nothing. */
YD__SHARED yd_status yd__folder_compare(const yd__folder_query *query, yd__arena *arena,
                                        yd__folder_match *match, yd_error *err);

/* The rows of the folder's results.csv, which may be absent. */
YD__SHARED yd_status yd__folder_count_rows(const char *folder, yd__arena *arena, int *rows,
                                           yd_error *err);

/* Whether the two are written alike. The arena records a lack of memory. */
YD__SHARED bool yd__is_same_yaml(const yd__value *a, const yd__value *b, yd__arena *arena);
/* Whether two runs' options agree, but for those that may change on resuming. False for NULL. */
YD__SHARED bool yd__is_same_settings(const yd__value *a, const yd__value *b, yd__arena *arena);
/* By their run ids, or if one has none, by their settings. */
YD__SHARED bool yd__is_same_run(const yd__checkpoint *a, const yd__checkpoint *b, yd__arena *arena);
/* Whether it is a weights/last.pt or a weights/previous.pt. */
YD__SHARED bool yd__is_last_or_previous(const char *path, yd__arena *arena);

#endif
