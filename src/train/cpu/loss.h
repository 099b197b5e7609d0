/* The loss ops of the CPU backend. */
#ifndef YD__TRAIN_CPU_LOSS_H
#define YD__TRAIN_CPU_LOSS_H

#include "train/backend.h"

YD__SHARED size_t yd__cpu_loss_workspace(yd__device *device, const yd__heads *heads);
YD__SHARED void yd__cpu_loss_count(yd__device *device, const yd__loss_op *op);
YD__SHARED void yd__cpu_loss(yd__device *device, const yd__loss_op *op);

#endif
