#include "dist/launcher/process.h"

#include "dist/stop_signal.h"

#include <string.h>
#include <unistd.h>

enum { YD__EXIT_FAILURE = 1 };

void yd__process_open(yd__process *process, FILE *out)
{
    memset(process, 0, sizeof *process);
    yd__output_reserve_descriptors();
    yd__write_signals_ignore(&process->previous_write_signals);
    yd__console_open(&process->console, out, stderr);
}

int yd__process_close(yd__process *process, yd_status status, const yd_error *err)
{
    const yd__console *console = &process->console;
    yd_error unwritten;
    yd__process_report(process, status, err);
    if (process->exit_code == 0 && console->out.output.error != 0 && !console->may_drop) {
        status = YD__FAIL_ERRNO(&unwritten, console->out.output.error, "cannot write to stdout");
        yd__process_report(process, status, &unwritten);
    }
    if (process->stop_signal) yd__signals_restore(&process->previous_handlers);
    yd__console_close(&process->console);
    yd__write_signals_restore(&process->previous_write_signals);
    return process->exit_code;
}

yd_status yd__process_read_launch(yd__process *process, const yd__group_options *options,
                                  const char *restart_advice, yd_error *err)
{
    yd__console *console = &process->console;
    const yd__launch *launch = &process->launch;
    YD__TRY(yd__launch_read(&options->cluster, &process->launch, err));
    console->rank = launch->rank;
    console->world_size = launch->world_size;
    if (launch->is_mpi) console->terminal = false; /* mpirun gives a pty even for a file */
    if (launch->launcher == YD__LAUNCHER_FOREIGN && options->nproc_per_node > 0)
        YD__WARN(&console->log,
                 "--nproc-per-node starts nothing here, since the ranks come from %s; add "
                 "--nnodes to start them here all the same",
                 launch->launcher_name);
    if (launch->launcher == YD__LAUNCHER_FOREIGN && options->max_restarts > 0)
        YD__WARN(&console->log,
                 "--max-restarts restarts nothing here, since the ranks come from %s; let that "
                 "restart them%s",
                 launch->launcher_name, restart_advice);
    return yd__spawn_follow_launcher(launch, err);
}

bool yd__process_is_launcher(const yd__process *process, const yd__group_options *options,
                             int ranks)
{
    return process->launch.launcher == YD__LAUNCHER_NONE &&
           (ranks > 1 || options->cluster.node_count > 1 || options->max_restarts > 0);
}

yd_status yd__process_spawn(yd__process *process, const yd__group_options *options, int ranks,
                            char **argv, yd_error *err)
{
    const yd__cluster *cluster = &options->cluster;
    yd__spawn_settings settings = YD__ZERO;
    settings.count = ranks;
    settings.node_count = YD__MAX(cluster->node_count, 1);
    settings.node_rank = YD__MAX(cluster->node_rank, 0);
    settings.address = process->launch.address;
    settings.port = settings.node_count > 1 ? process->launch.port : cluster->port;
    settings.max_restarts = options->max_restarts;
    settings.argv = argv;
    settings.log = &process->console.log;
    process->console.may_drop = true; /* a launcher must stay free to pass signals on */
    return yd__spawn_ranks(&settings, &process->exit_code, err);
}

void yd__process_become_rank(yd__process *process)
{
    /* Under our launcher, that handles a second Ctrl-C. */
    process->stop_signal = yd__signals_install(process->launch.launcher != YD__LAUNCHER_OWN,
                                               &process->previous_handlers);
    process->console.stop_signal = process->stop_signal;
}

void yd__process_on_stuck(void *process, const char *fault)
{
    alarm(1); /* the log may be what is stuck */
    yd__log_printf(&((yd__process *)process)->console.log, YD__LOG_ERROR, "%s", fault);
    _exit(YD__EXIT_FAILURE);
}

void yd__process_report(yd__process *process, yd_status status, const yd_error *err)
{
    if (status == YD_OK) return;
    yd__log_printf(&process->console.log, status == YD_STOPPED ? YD_LOG_WARNING : YD__LOG_ERROR,
                   "%s", err->text);
    if (status == YD_STOPPED)
        process->exit_code = YD__EXIT_SIGNAL + yd__stop_signal(process->stop_signal);
    else
        process->exit_code = status == YD_ERR_ARG ? (int)YD__EXIT_USAGE : (int)YD__EXIT_FAILURE;
}
