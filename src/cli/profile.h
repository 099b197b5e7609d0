/* A device that passes every op on to another, waits for it, and keeps the time that it took. So
 * nothing overlaps or runs as a graph, and on a GPU each time includes a launch and a wait. */
#ifndef YD__CLI_PROFILE_H
#define YD__CLI_PROFILE_H

#include "infer/model/model.h"
#include "train/backend.h"

/* `timed` and the model must outlive it. Closing it leaves `timed` open. */
YD__SHARED yd_status yd__profile_open(yd__device *timed, const yd__model *model,
                                      yd__device **profile, yd_error *err);
YD__SHARED void yd__profile_reset(yd__device *profile);

/* Logs the time per step of each kind of op, and of the slowest convolutions with their BN. `peak`
 * is the device's operations per second, or 0 if they are not known. */
YD__SHARED void yd__profile_report(yd__device *profile, int steps, double peak, const yd__log *log);

#endif
