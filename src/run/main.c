/* The command line: the only part that prints, handles signals or starts processes. */
#include "api.h"
#include "dist/spawn.h"
#include "run/bench.h"
#include "run/console.h"
#include "run/trainer.h"
#include "run/val.h"

#include <string.h>

enum { YD__EXIT_FAILURE = 1, YD__EXIT_USAGE = 2, YD__EXIT_SIGNAL = 128 };

static const int yd__main_signals[] = {SIGINT, SIGTERM};

/* A handler can reach nothing but a global. */
static volatile sig_atomic_t yd__main_stop_signal;

static void yd__main_on_signal(int number)
{
    if (yd__main_stop_signal == 0) yd__main_stop_signal = number;
}

static yd__status yd__main_train(const yd__session *session, const yd__options *options,
                                 yd__error *err)
{
    yd__trainer trainer;
    yd__status status = yd__trainer_open(&trainer, session, options, err);
    if (status == YD__OK) status = yd__trainer_fit(&trainer, err);
    yd__trainer_close(&trainer);
    return status;
}

static yd__status yd__main_dispatch(const yd__session *session, yd__options *options,
                                    yd__error *err)
{
    switch (options->command) {
    case YD__COMMAND_VAL: return yd__val_command(session, options, err);
    case YD__COMMAND_BENCH: return yd__bench_command(session, options, err);
    default: return yd__main_train(session, options, err);
    }
}

/* Says what went wrong, and returns the exit code. */
static int yd__main_report(const yd__log *log, yd__status status, const yd__error *err)
{
    if (status == YD__OK) return 0;
    if (status == YD__ERR_INTERRUPTED) {
        /* With no signal of its own, this rank stopped for another's. */
        YD__WARN(log, "%s", err->text);
        return YD__EXIT_SIGNAL + (yd__main_stop_signal > 0 ? yd__main_stop_signal : SIGTERM);
    }
    yd__say(log, YD__LOG_ERROR, "%s", err->text);
    return status == YD__ERR_ARG ? YD__EXIT_USAGE : YD__EXIT_FAILURE;
}

static int yd__main_rank(const yd__launch *launch, yd__options *options, const yd__log *log)
{
    /* A second signal ends a rank at once, unless our launcher is there to count them. */
    struct sigaction action, previous[YD__COUNT(yd__main_signals)];
    memset(&action, 0, sizeof action);
    action.sa_handler = yd__main_on_signal;
    action.sa_flags = (int)(SA_RESTART | (launch->launcher == YD__LAUNCHER_OWN ? 0 : SA_RESETHAND));
    yd__main_stop_signal = 0;
    for (int i = 0; i < YD__COUNT(previous); i++)
        sigaction(yd__main_signals[i], &action, &previous[i]);

    yd__error err;
    yd__session session = YD__ZERO;
    session.log = launch->rank == 0 ? log : NULL;
    session.stop_signal = &yd__main_stop_signal;
    yd__status status = yd__session_open(&session, launch, options, &err);
    if (status == YD__OK) status = yd__main_dispatch(&session, options, &err);
    int exit_code = yd__main_report(log, status, &err);
    if (session.group && status != YD__OK && status != YD__ERR_INTERRUPTED)
        yd__group_fail(session.group, err.text);
    yd__session_close(&session);

    for (int i = 0; i < YD__COUNT(previous); i++)
        sigaction(yd__main_signals[i], &previous[i], NULL);
    return exit_code;
}

static yd__status yd__main_run(int argc, char **argv, yd__console *console, int *exit_code,
                               yd__error *err)
{
    yd__launch launch;
    yd__options options;
    YD__TRY(yd__launch_read(&launch, err));
    console->rank = launch.rank;
    console->world_size = launch.world_size;
    YD__TRY(yd__spawn_follow_launcher(&launch, err));
    YD__TRY(yd__options_parse(argc, argv, &options, err));
    if (options.help) {
        yd__options_help(options.command, &console->log);
        return YD__OK;
    }
    yd__placement placement;
    YD__TRY(yd__session_check_device(&options, &placement, err));
    const int ranks = yd__placement_ranks(&placement, &options);
    if (launch.launcher == YD__LAUNCHER_NONE && ranks > 1)
        return yd__spawn_ranks(ranks, argv, &console->log, exit_code, err);
    if (launch.launcher == YD__LAUNCHER_FOREIGN && options.nproc_per_node > 0)
        YD__WARN(&console->log,
                 "--nproc-per-node starts nothing here, since RANK and WORLD_SIZE are set");
    *exit_code = yd__main_rank(&launch, &options, &console->log);
    return YD__OK;
}

int yd_main(int argc, char **argv)
{
    yd__console console;
    yd__error err;
    int exit_code = 0;
    yd__console_open(&console, stdout, stderr);
    yd__status status = yd__main_run(argc, argv, &console, &exit_code, &err);
    if (status != YD__OK) exit_code = yd__main_report(&console.log, status, &err);
    yd__console_close(&console);
    return exit_code;
}
