#include "support/library.h"

#include "support/program.h"
#include "support/ranks.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

_Thread_local yd_error api_error;

yd_status api_parse(yd_options *options, const char *line)
{
    char *words = test_format("program %s", line), *argv[64], *rest = NULL;
    int argc = 0;
    for (char *word = strtok_r(words, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
        CHECK_LT(argc, YD__COUNT(argv));
        argv[argc++] = strcmp(word, "''") == 0 ? word + 2 : word;
    }
    const yd_status status = yd_options_parse(options, argc, argv, &api_error);
    for (int i = 0; i < argc; i++) memset(argv[i], '?', strlen(argv[i])); /* they were copied */
    return status;
}

yd_options *api_options(yd_purpose purpose, const char *line)
{
    yd_options *options;
    API_OK(yd_options_create(purpose, &options, &api_error));
    API_OK(api_parse(options, line));
    return options;
}

static yd_status create_trainer(const char *line, yd_dataset *dataset, yd_trainer **trainer)
{
    yd_options *options = api_options(YD_FOR_TRAINER, line);
    const yd_status status = yd_trainer_create(options, dataset, trainer, &api_error);
    yd_options_destroy(options);
    CHECK_EQ((status == YD_OK), (*trainer != NULL));
    return status;
}

yd_trainer *api_trainer(const char *line, yd_dataset *dataset)
{
    yd_trainer *trainer;
    API_OK(create_trainer(line, dataset, &trainer));
    return trainer;
}

yd_status api_try_trainer(const char *line, yd_dataset *dataset)
{
    yd_trainer *trainer;
    const yd_status status = create_trainer(line, dataset, &trainer);
    yd_trainer_destroy(trainer);
    return status;
}

void api_log(void *user, yd_log_level level, const char *line)
{
    (void)user;
    if (level != YD_LOG_PROGRESS) yd__log_printf(&test_log, level, "%s", line);
}

void api_run_ranks(int size, void (*run)(int rank))
{
    pid_t *children = test_alloc(size, sizeof *children);
    const int port = test_free_port();
    fflush(NULL);
    for (int rank = 0; rank < size; rank++) {
        children[rank] = fork();
        CHECK_GE(children[rank], 0);
        if (children[rank] > 0) continue;
        setenv("RANK", test_format("%d", rank), 1);
        setenv("WORLD_SIZE", test_format("%d", size), 1);
        setenv("MASTER_ADDR", "127.0.0.1", 1);
        setenv("MASTER_PORT", test_format("%d", port), 1);
        run(rank);
        exit(0);
    }
    for (int rank = 0; rank < size; rank++) test_await_success(children[rank]);
}
