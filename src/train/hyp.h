/* Hyperparameters, named as in YOLOv5's files and unscaled. */
#ifndef YD__TRAIN_HYP_H
#define YD__TRAIN_HYP_H

#include "base/error.h"
#include "base/log.h"
#include "base/value.h"
#include "train/data/augment.h"

typedef struct yd__hyp {
    double lr0, lrf, momentum, weight_decay;
    double warmup_epochs, warmup_momentum, warmup_bias_lr;
    double box, cls, cls_pw, obj, obj_pw, iou_t, anchor_t;
    double anchors; /* per level, to be rounded; 0 keeps the model's */
    double fl_gamma;
    double hsv_h, hsv_s, hsv_v;
    double degrees, translate, scale, shear, perspective;
    double flipud, fliplr, mosaic, mixup, copy_paste;
} yd__hyp;

YD__SHARED yd__augment yd__hyp_augment(const yd__hyp *hyp);

/* Single hyperparameters that replace those of a file. Starts as YD__ZERO. */
typedef struct yd__hyp_changes {
    yd__hyp values;
    uint64_t keys; /* a bit for each that is changed */
} yd__hyp_changes;

YD__SHARED bool yd__hyp_has_key(const char *name);
YD__SHARED yd_status yd__hyp_change(yd__hyp_changes *changes, const char *name, const char *text,
                                    yd_error *err);
YD__SHARED void yd__hyp_apply(const yd__hyp_changes *changes, yd__hyp *hyp);

/* Reads the file or, when there is none, the built-in set with that base name. */
YD__SHARED yd_status yd__hyp_load(const char *path, const yd__log *log, yd__hyp *hyp,
                                  yd_error *err);
/* Refuses missing keys and values out of range, and warns of unknown keys. */
YD__SHARED yd_status yd__hyp_from_value(const yd__value *map, const char *source_name,
                                        const yd__log *log, yd__hyp *hyp, yd_error *err);
/* A map in YOLOv5's order, as hyp.yaml holds it. Check arena->failed. */
YD__SHARED yd__value *yd__hyp_to_value(const yd__hyp *hyp, yd__arena *arena);

#endif
