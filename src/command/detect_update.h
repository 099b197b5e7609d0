/* detect --update. */
#ifndef YD__COMMAND_DETECT_UPDATE_H
#define YD__COMMAND_DETECT_UPDATE_H

#include "checkpoint/checkpoint.h"

/* Replaces the checkpoint's file by one that holds only what inference uses, in half precision. One
 * that is like that already is left alone, and so is one that a run still needs. */
YD__SHARED yd__status yd__detect_update(const yd__checkpoint *checkpoint, const yd__model *model,
                                        const yd__log *log, yd__error *err);

#endif
