#include "command/stop_signals.h"

#include "base/clock.h"
#include "dist/group.h"

#include <string.h>
#include <unistd.h>

static const int yd__ignored_signals[YD__IGNORED_SIGNALS] = {SIGPIPE, SIGXFSZ};

/* A handler can reach nothing but a global. */
static struct {
    volatile sig_atomic_t number; /* the group sets it too, for another rank's signal */
    bool counts_signals;
    double first_time; /* of this process's own first signal, or 0 */
} yd__signals;

static void yd__signals_on_stop(int number)
{
    if (yd__stop_signal(&yd__signals.number) == 0) yd__stop_signal_set(&yd__signals.number, number);
    if (yd__signals.first_time == 0)
        yd__signals.first_time = yd__seconds();
    else if (number == SIGINT && yd__signals.counts_signals &&
             yd__seconds() > yd__signals.first_time + YD__SIGNAL_ECHO_SECONDS)
        _exit(YD__EXIT_SIGNAL + SIGINT);
}

volatile sig_atomic_t *yd__signals_catch(bool counts_signals, yd__signal_handlers *previous)
{
    struct sigaction action;
    yd__signals.number = 0;
    yd__signals.counts_signals = counts_signals;
    yd__signals.first_time = 0;
    memset(&action, 0, sizeof action);
    action.sa_handler = SIG_IGN;
    for (int i = 0; i < YD__IGNORED_SIGNALS; i++)
        sigaction(yd__ignored_signals[i], &action, &previous->ignored[i]);
    action.sa_handler = yd__signals_on_stop;
    action.sa_flags = SA_RESTART;
    sigfillset(&action.sa_mask);
    for (int i = 0; i < YD__STOP_SIGNALS; i++)
        sigaction(yd__stop_signals[i], &action, &previous->stopping[i]);
    return &yd__signals.number;
}

void yd__signals_restore(const yd__signal_handlers *previous)
{
    for (int i = 0; i < YD__STOP_SIGNALS; i++)
        sigaction(yd__stop_signals[i], &previous->stopping[i], NULL);
    for (int i = 0; i < YD__IGNORED_SIGNALS; i++)
        sigaction(yd__ignored_signals[i], &previous->ignored[i], NULL);
}
