/* Where a run keeps its files. */
#ifndef YD__RUN_RUN_FOLDER_H
#define YD__RUN_RUN_FOLDER_H

#include "options/options.h"

#define YD__LAST_PT "weights/last.pt"
#define YD__PREVIOUS_PT "weights/previous.pt"
#define YD__BEST_PT "weights/best.pt"

/* <project>/<name>, before any number is added. NULL when memory ran out. */
YD__SHARED const char *yd__run_folder_base(const yd__options *options, yd__arena *arena);

/* Makes the first free one of <project>/<name>, <name>2, ..., or under --exist-ok takes the first
 * as it is. Jobs that start together get different folders. For train it also makes weights/. */
YD__SHARED yd__status yd__run_folder_claim(const yd__options *options, yd__arena *arena,
                                           const char **folder, yd__error *err);

/* Finds the checkpoint that --resume means, and the run folder that holds it: the one above
 * weights/, or for a checkpoint that lies anywhere else, its own. A last.pt may be missing if the
 * previous checkpoint is there. Creates nothing. */
YD__SHARED yd__status yd__run_folder_find(const yd__options *options, yd__arena *arena,
                                          const char **checkpoint, const char **folder,
                                          yd__error *err);

/* Removes a run folder's files, and the folder if that is all it held. Accepts NULL. */
YD__SHARED void yd__run_folder_remove(const char *folder);

/* A note in the launcher's notebook is one of these, and then a path. */
typedef enum yd__run_note {
    YD__NOTE_NEW_RUN = 'N',   /* start again in this folder */
    YD__NOTE_CHECKPOINT = 'C' /* resume from this file */
} yd__run_note;

YD__SHARED void yd__run_folder_note(int notebook, yd__run_note kind, const char *path);

#endif
