/* The command line: the only part that prints, handles signals or starts processes. */
#include "cli/api.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/nccl_defaults.h"
#include "cli/stop_signals.h"
#include "train/data/lookup.h"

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
    yd__log_printf(log, YD__LOG_ERROR, "%s", err->text);
    return status == YD_ERR_ARG ? (int)YD__EXIT_USAGE : (int)YD__EXIT_FAILURE;
}

static void yd__main_on_stuck(void *log, const char *fault)
{
    alarm(1); /* the log may be what is stuck */
    yd__log_printf((const yd__log *)log, YD__LOG_ERROR, "%s", fault);
    _exit(YD__EXIT_FAILURE);
}

/* Looks up only the files that were typed: the defaults are built in, and a resumed run has its
 * own. */
static yd_status yd__main_find_files(const yd__session *session, void *options, yd__arena *arena,
                                     yd_error *err)
{
    static const char *const flags[] = {"--data", "--cfg", "--hyp"};
    for (int i = 0; i < YD__COUNT(flags); i++) {
        if (!yd__options_given(options, flags[i] + 2)) continue;
        const yd__option *row = yd__options_find(yd__options_table(options), flags[i] + 2);
        const char **path = (const char **)yd__options_setting(options, row).field;
        if (**path)
            YD__TRY(
                yd__lookup_file(flags[i], *path, session->group, arena, session->log, path, err));
    }
    return YD_OK;
}

static int yd__main_rank(const yd__command *command, const yd__launch *launch,
                         yd__rank_options *options, yd__console *console)
{
    yd__log *log = &console->log;
    yd__signal_handlers previous;
    yd_error err;
    yd__arena arena = YD__ZERO;
    yd__session session = YD__ZERO;
    session.log = launch->rank == 0 ? log : NULL;
    /* Under our launcher, that handles a second Ctrl-C. */
    session.stop_signal = yd__signals_install(launch->launcher != YD__LAUNCHER_OWN, &previous);
    console->stop_signal = session.stop_signal;
    session.on_stuck = yd__main_on_stuck;
    session.user = log;
    yd_status status = yd__session_open(&session, launch, options, &err);
    if (status == YD_OK) status = yd__main_find_files(&session, options, &arena, &err);
    if (status == YD_OK) status = command->run_on_rank(&session, options, &err);
    /* No rank reports success while rank 0 may yet fail to write the results. */
    if (status == YD_OK) status = yd__group_barrier(session.group, &err);
    yd__session_share_failure(&session, status, &err);
    const int exit_code = yd__main_report(log, status, yd__stop_signal(session.stop_signal), &err);
    yd__session_close(&session);
    yd__arena_free(&arena);
    yd__signals_restore(&previous);
    return exit_code;
}

static yd_status yd__main_spawn(char **argv, const yd__rank_options *options,
                                const yd__launch *launch, int ranks, const yd__log *log,
                                int *exit_code, yd_error *err)
{
    const yd__cluster *cluster = &options->group.cluster;
    yd__spawn_settings settings = YD__ZERO;
    settings.count = ranks;
    settings.node_count = YD__MAX(cluster->node_count, 1);
    settings.node_rank = YD__MAX(cluster->node_rank, 0);
    settings.address = launch->address;
    settings.port = settings.node_count > 1 ? launch->port : cluster->port;
    settings.max_restarts = options->group.max_restarts;
    settings.argv = argv;
    settings.log = log;
    return yd__spawn_ranks(&settings, exit_code, err);
}

static yd_status yd__main_run(int argc, char **argv, yd__arena *arena, yd__console *console,
                              int *exit_code, yd_error *err)
{
    yd__command_line line;
    YD__TRY(yd__command_line_parse(argc, argv, arena, &line, err));
    if (line.help) yd__command_help(&line.command, &console->log);
    if (line.version) YD__INFO(&console->log, "yolodist " YOLODIST_VERSION);
    if (line.help || line.version) return YD_OK;
    if (line.command.run_alone) return line.command.run_alone(line.options, &console->log, err);

    yd__rank_options *options = (yd__rank_options *)line.options;
    yd__launch launch;
    yd__device_request placement;
    /* Training drops log lines if stdout blocks. The other commands wait, since they print results.
     */
    console->may_drop = options->trains;
    YD__TRY(yd__launch_read(&options->group.cluster, &launch, err));
    console->rank = launch.rank;
    console->world_size = launch.world_size;
    if (launch.is_mpi)
        console->terminal = false; /* mpirun gives a pty even if its own output is a file */
    YD__TRY(yd__spawn_follow_launcher(&launch, err));
    YD__TRY(yd__session_check_device(options, &placement, err));
    YD__TRY(yd__placement_check_launch(&placement, options, &launch, &console->log, err));
    const int ranks = yd__placement_ranks(&placement, options);
    if (launch.launcher == YD__LAUNCHER_NONE &&
        (ranks > 1 || options->group.cluster.node_count > 1 || options->group.max_restarts > 0)) {
        console->may_drop = true; /* a launcher must stay free to pass signals on */
        return yd__main_spawn(argv, options, &launch, ranks, &console->log, exit_code, err);
    }
    *exit_code = yd__main_rank(&line.command, &launch, options, console);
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
    yd__arena arena = YD__ZERO;
    yd_status status = yd__main_run(argc, argv, &arena, &console, &exit_code, &err);
    yd__arena_free(&arena);
    if (status == YD_OK && exit_code == 0 && console.out.output.error != 0 && !console.may_drop)
        status = YD__FAIL_ERRNO(&err, console.out.output.error, "cannot write to stdout");
    if (status != YD_OK) exit_code = yd__main_report(&console.log, status, 0, &err);
    yd__console_close(&console);
    yd__write_signals_restore(&previous);
    return exit_code;
}
