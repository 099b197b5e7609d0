/* A request to stop: the number of the signal that made it, or 0. */
#ifndef YD__DIST_STOP_SIGNAL_H
#define YD__DIST_STOP_SIGNAL_H

#include <signal.h>

/* These accept NULL, and are safe from any thread and in a signal handler. */
static inline int yd__stop_signal(const volatile sig_atomic_t *stop_signal)
{
    return stop_signal ? __atomic_load_n(stop_signal, __ATOMIC_RELAXED) : 0;
}

static inline void yd__stop_signal_set(volatile sig_atomic_t *stop_signal, int number)
{
    if (stop_signal) __atomic_store_n(stop_signal, number, __ATOMIC_RELAXED);
}

#endif
