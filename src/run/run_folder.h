/* Where a run keeps its files. */
#ifndef YD__RUN_RUN_FOLDER_H
#define YD__RUN_RUN_FOLDER_H

#include "run/options.h"

/* Makes the first free one of <project>/<name>, <name>2, ..., or under --exist-ok takes the first
 * as it is. Jobs that start together get different folders. For train it also makes weights/. */
YD__SHARED yd__status yd__run_folder_claim(const yd__options *options, yd__arena *arena,
                                           const char **folder, yd__error *err);

/* Finds the checkpoint that --resume means, and the run folder that holds it: the one above
 * weights/, or for a checkpoint that lies anywhere else, its own. Creates nothing. */
YD__SHARED yd__status yd__run_folder_find(const yd__options *options, yd__arena *arena,
                                          const char **checkpoint, const char **folder,
                                          yd__error *err);

#endif
