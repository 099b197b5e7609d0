/* The values in a model's YAML: numbers, activations, and each module's arguments. */
#ifndef YD__INFER_MODEL_BLUEPRINT_ARGUMENTS_H
#define YD__INFER_MODEL_BLUEPRINT_ARGUMENTS_H

#include "infer/model/blueprint.h"

typedef struct yd__blueprint_reader {
    yd__blueprint *blueprint;
    yd__arena *arena;
    yd_error *err;
    double depth_multiple, width_multiple;
    int channel_multiple;
    yd__activation activation;

    /* What is being read, to place an error. */
    int line, index;
    const char *module; /* NULL outside a layer */
    const yd__value *args;
} yd__blueprint_reader;

#define YD__BLUEPRINT_FAIL(reader, ...) YD__FAIL((reader)->err, YD_ERR_INPUT, __VA_ARGS__)

/* These two keep *out when `value` is NULL. `what` names it in an error. */
YD__SHARED yd_status yd__blueprint_int(yd__blueprint_reader *reader, const yd__value *value,
                                       const char *what, int low, int high, int *out);
YD__SHARED yd_status yd__blueprint_ratio(yd__blueprint_reader *reader, const yd__value *value,
                                         const char *what, double *out);

/* From a constructor's text, such as nn.LeakyReLU(0.1). */
YD__SHARED yd_status yd__blueprint_activation(yd__blueprint_reader *reader, const yd__value *value,
                                              yd__activation *activation);

/* Sets the layer's kind from the reader's `module`. */
YD__SHARED yd_status yd__blueprint_kind(yd__blueprint_reader *reader, yd__blueprint_layer *layer);
/* Completes a layer that has its kind, its copies, and its input's channels and stride. */
YD__SHARED yd_status yd__blueprint_arguments(yd__blueprint_reader *reader,
                                             yd__blueprint_layer *layer);

#endif
