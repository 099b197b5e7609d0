/* The command line: the only part that prints, handles signals or starts processes. */
#include "cli/api.h"
#include "cli/autosplit.h"
#include "cli/bench.h"
#include "cli/check.h"
#include "cli/console.h"
#include "cli/detect.h"
#include "cli/evolve.h"
#include "cli/export.h"
#include "cli/inspect.h"
#include "cli/nccl_defaults.h"
#include "cli/stop_signals.h"
#include "cli/val.h"
#include "train/data/lookup.h"
#include "train/trainer.h"

#include <unistd.h>

enum { YD__EXIT_FAILURE = 1 };

/* Says what went wrong, and returns the exit code. */
static int yd__main_report(const yd__log *log, yd_status status, int stop_signal,
                           const yd_error *err)
{
    if (status == YD_OK) return 0;
    if (status == YD_STOPPED) {
        YD__WARN(log, "%s", err->text);
        return YD__EXIT_SIGNAL + stop_signal;
    }
    yd__say(log, YD__LOG_ERROR, "%s", err->text);
    return status == YD_ERR_ARG ? (int)YD__EXIT_USAGE : (int)YD__EXIT_FAILURE;
}

static void yd__main_on_stuck(void *log, const char *fault)
{
    alarm(1); /* the log may be what is stuck */
    yd__say((const yd__log *)log, YD__LOG_ERROR, "%s", fault);
    _exit(YD__EXIT_FAILURE);
}

static yd_status yd__main_train(const yd__session *session, const yd__options *options,
                                yd_error *err)
{
    yd__trainer trainer;
    yd_status status = yd__trainer_open(&trainer, session, options, err);
    if (status == YD_OK) status = yd__trainer_fit(&trainer, err);
    yd__session_share_failure(session, status, err); /* closing may take long */
    yd__trainer_close(&trainer);
    return status;
}

/* Only of what was typed: the defaults are built in, and a resumed run has its own. */
static yd_status yd__main_find_files(const yd__session *session, yd__options *options,
                                     yd__arena *arena, yd_error *err)
{
    const char *const flags[] = {"--data", "--cfg", "--hyp"};
    const char **paths[] = {&options->data, &options->cfg, &options->hyp};
    for (int i = 0; i < YD__COUNT(flags); i++)
        if (**paths[i] && yd__options_given(options, flags[i] + 2))
            YD__TRY(yd__lookup_file(flags[i], *paths[i], session->group, arena, session->log,
                                    paths[i], err));
    return YD_OK;
}

static yd_status yd__main_dispatch(const yd__session *session, yd__options *options,
                                   yd__arena *arena, yd_error *err)
{
    YD__TRY(yd__main_find_files(session, options, arena, err));
    switch (options->command) {
    case YD__COMMAND_DETECT: return yd__detect_command(session, options, err);
    case YD__COMMAND_CHECK: return yd__check_command(session, options, err);
    case YD__COMMAND_VAL: return yd__val_command(session, options, err);
    case YD__COMMAND_BENCH: return yd__bench_command(session, options, err);
    default:
        return options->evolve > 0 ? yd__evolve_command(session, options, err)
                                   : yd__main_train(session, options, err);
    }
}

static int yd__main_rank(const yd__launch *launch, yd__options *options, yd__console *console)
{
    yd__log *log = &console->log;
    yd__signal_handlers previous;
    yd_error err;
    yd__arena arena = YD__ZERO;
    yd__session session = YD__ZERO;
    session.log = launch->rank == 0 ? log : NULL;
    /* Our launcher counts the signals itself. */
    session.stop_signal = yd__signals_catch(launch->launcher != YD__LAUNCHER_OWN, &previous);
    console->stop_signal = session.stop_signal;
    session.on_stuck = yd__main_on_stuck;
    session.user = log;
    yd_status status = yd__session_open(&session, launch, options, &err);
    if (status == YD_OK) status = yd__main_dispatch(&session, options, &arena, &err);
    /* No rank reports success while rank 0 may yet fail to write the results. */
    if (status == YD_OK) status = yd__group_barrier(session.group, &err);
    yd__session_share_failure(&session, status, &err);
    const int exit_code = yd__main_report(log, status, yd__stop_signal(session.stop_signal), &err);
    yd__session_close(&session);
    yd__arena_free(&arena);
    yd__signals_restore(&previous);
    return exit_code;
}

static yd_status yd__main_spawn(char **argv, const yd__options *options, const yd__launch *launch,
                                int ranks, const yd__log *log, int *exit_code, yd_error *err)
{
    const yd__cluster *cluster = &options->cluster;
    yd__spawn_settings settings = YD__ZERO;
    settings.count = ranks;
    settings.node_count = YD__MAX(cluster->node_count, 1);
    settings.node_rank = YD__MAX(cluster->node_rank, 0);
    settings.address = launch->address;
    settings.port = settings.node_count > 1 ? launch->port : cluster->port;
    settings.max_restarts = options->max_restarts;
    settings.argv = argv;
    settings.log = log;
    return yd__spawn_ranks(&settings, exit_code, err);
}

static yd_status yd__main_run(int argc, char **argv, yd__console *console, int *exit_code,
                              yd_error *err)
{
    yd__launch launch;
    yd__options options;
    yd__placement placement;
    YD__TRY(yd__options_parse(argc, argv, &options, err));
    if (options.help) yd__options_help(options.command, &console->log);
    if (options.version) YD__INFO(&console->log, "yolodist " YOLODIST_VERSION);
    if (options.help || options.version) return YD_OK;
    switch (options.command) {
    case YD__COMMAND_EXPORT: return yd__export_command(&options, &console->log, err);
    case YD__COMMAND_AUTOSPLIT: return yd__autosplit_command(&options, &console->log, err);
    case YD__COMMAND_INSPECT: return yd__inspect_command(&options, &console->log, err);
    default: break;
    }
    /* Training goes on without its log. What the other commands print is their result. */
    console->may_drop = options.command == YD__COMMAND_TRAIN;
    YD__TRY(yd__launch_read(&options.cluster, &launch, err));
    console->rank = launch.rank;
    console->world_size = launch.world_size;
    if (launch.is_mpi)
        console->terminal = false; /* mpirun lends one, wherever its own output goes */
    YD__TRY(yd__spawn_follow_launcher(&launch, err));
    YD__TRY(yd__session_check_device(&options, &placement, err));
    YD__TRY(yd__placement_check_launch(&placement, &options, &launch, &console->log, err));
    const int ranks = yd__placement_ranks(&placement, &options);
    if (launch.launcher == YD__LAUNCHER_NONE &&
        (ranks > 1 || options.cluster.node_count > 1 || options.max_restarts > 0)) {
        console->may_drop = true; /* a launcher must stay free to pass signals on */
        return yd__main_spawn(argv, &options, &launch, ranks, &console->log, exit_code, err);
    }
    *exit_code = yd__main_rank(&launch, &options, console);
    return YD_OK;
}

int yd_main(int argc, char **argv)
{
    yd__console console;
    yd_error err;
    yd__write_signals previous;
    int exit_code = 0;
    yd__output_reserve_descriptors();
    yd__write_signals_ignore(&previous);
    if (yd__session_has_gpu_backend()) yd__nccl_set_defaults();
    yd__console_open(&console, stdout, stderr);
    yd_status status = yd__main_run(argc, argv, &console, &exit_code, &err);
    if (status == YD_OK && exit_code == 0 && console.out.output.error != 0 && !console.may_drop)
        status = YD__FAIL_ERRNO(&err, console.out.output.error, "cannot write to stdout");
    if (status != YD_OK) exit_code = yd__main_report(&console.log, status, 0, &err);
    yd__console_close(&console);
    yd__write_signals_restore(&previous);
    return exit_code;
}
