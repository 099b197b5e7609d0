/* What a trainer has: options of its own, a log and a session. */
#ifndef YD__TRAIN_API_RANK_H
#define YD__TRAIN_API_RANK_H

#include "train/options.h"
#include "train/session.h"

typedef struct yd__api_rank {
    yd__options options;
    yd__arena arena;
    yd__launch launch;
    yd__session session;
    volatile sig_atomic_t stop_signal;
    yd__user_log log;
} yd__api_rank;

/* Starts as YD__ZERO, must not move, and is closed whether or not this succeeds. */
YD__SHARED yd_status yd__api_rank_open(yd__api_rank *rank, const yd_options *options,
                                       yd_error *err);
YD__SHARED void yd__api_rank_close(yd__api_rank *rank);

static inline void yd__api_rank_request_stop(yd__api_rank *rank)
{
    yd__stop_signal_set(&rank->stop_signal, SIGTERM);
}

#endif
