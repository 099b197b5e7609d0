/* The options of the detect command, whose rows are in detect.c. */
#ifndef YD__CLI_DETECT_OPTIONS_H
#define YD__CLI_DETECT_OPTIONS_H

#include "infer/detect/detector_options.h"
#include "train/rank_options.h"

typedef struct yd__detect_options {
    yd__rank_options rank;
    yd__detector_options detector;
    const char *source, *project, *name;
    const char *data; /* "" unless it is given */
    int save_format, line_thickness;
    bool save_txt, save_conf, save_csv, save_crop, nosave;
    bool hide_labels, hide_conf, update, exist_ok;
} yd__detect_options;

#endif
