/* The tree of modules that PyTorch would hold. It fixes the names and the order of the tensors. */
#ifndef YD__INFER_MODEL_MODULE_H
#define YD__INFER_MODEL_MODULE_H

#include "infer/model/blueprint.h"
#include "infer/model/model.h"

typedef struct yd__module {
    yd__module_kind kind;
    const char *name; /* among its parent's children */
    const char *path; /* model.2.m.0; empty for the root */
    struct yd__module *first_child, *last_child, *next;
    int first_entry, entry_count; /* its own tensors, without its children's */

    yd__conv conv;             /* CONV2D */
    bool has_bias;             /* CONV2D */
    bool adds_input;           /* BOTTLENECK */
    int size;                  /* BATCH_NORM: channels. MAX_POOL: the side. UPSAMPLE: the factor */
    yd__activation activation; /* ACTIVATION */
} yd__module;

/* The order of a BATCH_NORM's entries. */
enum { YD__BN_GAIN, YD__BN_BIAS, YD__BN_MEAN, YD__BN_VARIANCE };

/* Makes the model's root and entries from its blueprint, leaving the offsets at 0. */
YD__SHARED yd_status yd__module_build_tree(yd__model *model, yd_error *err);

/* Makes the model's nodes and outputs from its tree. Call it again after changing an activation. */
YD__SHARED yd_status yd__module_trace(yd__model *model, yd_error *err);

YD__SHARED int yd__module_count(const yd__module *module); /* itself and all below it */

/* The dotted Python class. */
YD__SHARED const char *yd__checkpoint_class(const yd__module *module);

#endif
