/* A device that passes every op on to another, waits for it, and keeps the time that it took. So
 * nothing overlaps or runs as a graph, and on a GPU each time includes a launch and a wait. */
#ifndef YD__CLI_PROFILE_H
#define YD__CLI_PROFILE_H

#include "infer/model/model.h"
#include "train/backend.h"

/* It lives in the arena and is never closed. NULL when memory ran out. */
YD__SHARED yd__device *yd__profile_new(yd__device *timed, const yd__model *model, yd__arena *arena);
YD__SHARED void yd__profile_reset(yd__device *profile);

/* Logs the time per step of each kind of op, and of the slowest convolutions with their BN. `peak`
 * is the device's operations per second, or 0 if they are not known. */
YD__SHARED void yd__profile_report(yd__device *profile, int steps, double peak, const yd__log *log);

#endif
