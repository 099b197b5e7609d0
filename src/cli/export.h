/* The export command. */
#ifndef YD__CLI_EXPORT_H
#define YD__CLI_EXPORT_H

#include "cli/command.h"

typedef struct yd__export_options {
    yd__option_header header;
    const char *weights;
    yd__numbers sizes;    /* --imgsz as typed */
    int imgsz, img_width; /* height and width; 0 when not given */
    int batch_size, opset;
    bool dynamic, half;

    /* These are accepted, so that YOLOv5's commands work, and change nothing. */
    int format;
    const char *device, *data;
    bool simplify, inplace;
} yd__export_options;

YD__SHARED yd__command yd__export_command(void);

#endif
