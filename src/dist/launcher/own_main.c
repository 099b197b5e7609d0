/* yd_launch: the main function of a program with a model of its own. */
#include "dist/join.h"
#include "dist/launcher/nccl_defaults.h"
#include "dist/launcher/own_help.h"
#include "dist/launcher/process.h"

#include <stdlib.h>
#include <string.h>

typedef struct yd__own_program {
    int argc;
    char **argv;
    const char *summary;
    const yd_option *own;
    int own_count;
    yd_rank_main run;
    void *user;
} yd__own_program;

static yd_status yd__own_main_check(const yd__own_program *program, yd_error *err)
{
    bool has_arguments = program->argc > 0 && program->argv;
    for (int i = 0; has_arguments && i < program->argc; i++) has_arguments = program->argv[i];
    if (!has_arguments || program->argv[program->argc])
        return YD__FAIL(err, YD_ERR_ARG, "yd_launch: argc and argv must be those of main");
    if (!program->summary || !program->run)
        return YD__FAIL(err, YD_ERR_ARG, "yd_launch: summary or run is NULL");
    if (program->own_count < 0 || (program->own_count > 0 && !program->own))
        return YD__FAIL(err, YD_ERR_ARG, "yd_launch: own is NULL, or own_count is negative");
    return YD_OK;
}

static bool yd__own_main_wants_help(const yd__own_program *program)
{
    for (int i = 1; i < program->argc; i++)
        if (strcmp(program->argv[i], "-h") == 0 || strcmp(program->argv[i], "--help") == 0)
            return true;
    return false;
}

static void yd__own_main_rank(const yd__own_program *program, yd_options *options,
                              yd__process *process, yd_error *err)
{
    yd__group_settings hooks = YD__ZERO;
    yd_group *group = NULL;
    /* Joining closes that descriptor, so a second group must not take it for a listener. */
    unsetenv(YD__LISTENER_VARIABLE);
    yd__process_become_rank(process);
    hooks.stop_signal = process->stop_signal;
    /* A single rank holds up nobody, so it may go without a collective for as long as it likes. */
    hooks.on_stuck = process->launch.world_size > 1 ? yd__process_on_stuck : NULL;
    hooks.user = process;
    yd_status status = yd__group_create(options, &process->launch, &hooks, &group, err);
    if (status == YD_OK) {
        yd__error_set(err, "the program gave no reason");
        status = program->run(program->user, group, options, err);
    }
    /* SIGPIPE is ignored, so nothing else would tell that the program's output was lost. */
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == YD_OK)
        status = YD__FAIL(err, YD_ERR_IO, "cannot write to stdout");
    /* No rank reports success while another may yet fail. */
    if (status == YD_OK) status = yd_group_barrier(group, err);
    if (status != YD_OK && status != YD_STOPPED) yd_group_fail(group, err->text);
    yd__process_report(process, status, err);
    yd_group_destroy(group);
}

static yd_status yd__own_main_run(const yd__own_program *program, yd_options *options,
                                  yd__process *process, yd_error *err)
{
    const yd__log *log = &process->console.log;
    YD__TRY(yd__options_init(yd__launcher_table(), options->fields, err));
    for (int i = 0; i < program->own_count; i++)
        YD__TRY(yd_options_add(options, &program->own[i], err));
    if (yd__own_main_wants_help(program))
        return yd__own_help(options, program->argv[0], program->summary, log, err);

    process->console.may_drop = true;
    yd_options_set_log(options, log->write, log->user);
    YD__TRY(yd_options_parse(options, program->argc, program->argv, err));
    YD__TRY(yd__launcher_table()->validate(options->fields, err));
    const yd__group_options *flags = &((const yd__api_group_options *)options->fields)->group;
    const int ranks = YD__MAX(flags->nproc_per_node, 1);
    yd__nccl_set_defaults();
    YD__TRY(yd__process_read_launch(process, flags, "", err));
    if (yd__process_is_launcher(process, flags, ranks)) {
        YD__TRY(yd__group_check_launch(flags, &process->launch, ranks, log, err));
        return yd__process_spawn(process, flags, ranks, program->argv, err);
    }
    yd__own_main_rank(program, options, process, err);
    return YD_OK;
}

int yd_launch(int argc, char **argv, const char *summary, const yd_option *own, int own_count,
              yd_rank_main run, void *user)
{
    const yd__own_program program = {argc, argv, summary, own, own_count, run, user};
    yd__process process;
    yd_options *options = NULL;
    yd_error err;
    yd_status status = yd__own_main_check(&program, &err);
    /* Apart from --help, stdout is the program's. */
    yd__process_open(&process,
                     status == YD_OK && yd__own_main_wants_help(&program) ? stdout : stderr);
    if (status == YD_OK) status = yd_options_create(YD_FOR_GROUP, &options, &err);
    if (status == YD_OK) status = yd__own_main_run(&program, options, &process, &err);
    yd_options_destroy(options);
    return yd__process_close(&process, status, &err);
}
