/* The anchor head in ONNX. Its output is (image, prediction, box + objectness + classes). */
#ifndef YD__CLI_EXPORT_ANCHOR_H
#define YD__CLI_EXPORT_ANCHOR_H

#include "cli/export_head.h"

YD__SHARED const yd__export_head *yd__export_anchor_head(void);

#endif
