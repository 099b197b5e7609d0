/* A model as an ONNX graph from images to decoded boxes. See docs/reference.md. */
#ifndef YD__CLI_EXPORT_GRAPH_H
#define YD__CLI_EXPORT_GRAPH_H

#include "cli/export_head.h"

YD__SHARED const yd__export_head *yd__export_head_of(const yd__model *model);

/* Fills an empty buffer, and on failure leaves it empty. Errors name no file. */
YD__SHARED yd_status yd__export_graph(const yd__model *model, const float *params,
                                      const char *const *names, const yd__export_settings *settings,
                                      yd__buffer *file, yd_error *err);

#endif
