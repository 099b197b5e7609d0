#include "dist/launcher/stop_signals.h"

#include "base/clock.h"
#include "dist/group.h"

#include <string.h>
#include <unistd.h>

/* A handler can reach nothing but a global. */
static struct {
    volatile sig_atomic_t number; /* the group sets it too, for another rank's signal */
    bool exits_on_second_sigint;
    double first_time; /* of this process's own first signal, or 0 */
} yd__signals;

static void yd__signals_on_stop(int number)
{
    if (yd__stop_signal(&yd__signals.number) == 0) yd__stop_signal_set(&yd__signals.number, number);
    if (yd__signals.first_time == 0)
        yd__signals.first_time = yd__seconds();
    else if (number == SIGINT && yd__signals.exits_on_second_sigint &&
             yd__seconds() > yd__signals.first_time + YD__SIGNAL_ECHO_SECONDS)
        _exit(YD__EXIT_SIGNAL + SIGINT);
}

volatile sig_atomic_t *yd__signals_install(bool exits_on_second_sigint,
                                           yd__signal_handlers *previous)
{
    struct sigaction action;
    yd__signals.number = 0;
    yd__signals.exits_on_second_sigint = exits_on_second_sigint;
    yd__signals.first_time = 0;
    memset(&action, 0, sizeof action);
    action.sa_handler = yd__signals_on_stop;
    action.sa_flags = SA_RESTART;
    sigfillset(&action.sa_mask);
    for (int i = 0; i < YD__STOP_SIGNALS; i++)
        sigaction(yd__stop_signals[i],
                  yd__stop_signal_is_handled(yd__stop_signals[i]) ? &action : NULL,
                  &previous->stopping[i]);
    return &yd__signals.number;
}

void yd__signals_restore(const yd__signal_handlers *previous)
{
    for (int i = 0; i < YD__STOP_SIGNALS; i++)
        sigaction(yd__stop_signals[i], &previous->stopping[i], NULL);
}

void yd__write_signals_ignore(yd__write_signals *previous)
{
    struct sigaction ignore;
    memset(&ignore, 0, sizeof ignore);
    ignore.sa_handler = SIG_IGN;
    sigaction(SIGPIPE, &ignore, &previous->broken_pipe);
    sigaction(SIGXFSZ, &ignore, &previous->file_size);
}

void yd__write_signals_restore(const yd__write_signals *previous)
{
    sigaction(SIGPIPE, &previous->broken_pipe, NULL);
    sigaction(SIGXFSZ, &previous->file_size, NULL);
}
