/* The images that detect's --source names. */
#ifndef YD__CLI_DETECT_SOURCE_H
#define YD__CLI_DETECT_SOURCE_H

#include "train/data/listing.h"

/* `source` is a file, a folder, a glob, or a .txt file with one of those on each line. The images
 * that a list names may be missing. A video or a stream gets an error that says what it is. */
YD__SHARED yd_status yd__detect_source_list(const char *source, yd__arena *arena,
                                            const yd__log *log, yd__listing *listing,
                                            yd_error *err);

#endif
