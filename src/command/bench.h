/* The `bench` command: times whole training steps on random pixels. */
#ifndef YD__COMMAND_BENCH_H
#define YD__COMMAND_BENCH_H

#include "run/session.h"

/* Every rank calls it. */
YD__SHARED yd__status yd__bench_command(const yd__session *session, yd__options *options,
                                        yd__error *err);

#endif
