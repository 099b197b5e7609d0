/* detect --update. */
#ifndef YD__CLI_DETECT_UPDATE_H
#define YD__CLI_DETECT_UPDATE_H

#include "train/checkpoint/train_state.h"

/* Replaces the checkpoint's file by one that holds only what inference uses, in half precision. One
 * that is like that already is left alone, and so is one that a run still needs. */
YD__SHARED yd_status yd__detect_update(const yd__checkpoint *checkpoint, const yd__model *model,
                                       const yd__log *log, yd_error *err);

#endif
