/* The `bench` command: times whole training steps on random pixels. */
#ifndef YD__CLI_BENCH_H
#define YD__CLI_BENCH_H

#include "train/session.h"

/* Every rank calls it. */
YD__SHARED yd_status yd__bench_command(const yd__session *session, yd__options *options,
                                       yd_error *err);

#endif
