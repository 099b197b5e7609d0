#include "train/api_rank.h"

static void yd__api_rank_log(void *user, yd_log_level level, const char *line)
{
    yd__api_rank *rank = (yd__api_rank *)user;
    pthread_mutex_lock(&rank->log_lock);
    rank->log_callback(rank->log_user, level == YD__LOG_ERROR ? YD_LOG_WARNING : level, line);
    pthread_mutex_unlock(&rank->log_lock);
}

static yd_status yd__api_rank_take_options(yd__api_rank *rank, const yd_options *given,
                                           yd_purpose purpose, yd_error *err)
{
    yd__rank_options *options = &rank->options.rank;
    if (purpose == YD_FOR_TRAINER)
        return yd__api_options_copy(given, purpose, &rank->options, &rank->arena, err);
    if (purpose == YD_FOR_DETECTOR) {
        YD__TRY(yd__api_options_copy(given, purpose, &rank->detector, &rank->arena, err));
        options->header = rank->detector.header;
        options->device = rank->detector.device;
        yd__group_options_alone(&options->group);
        return YD_OK;
    }
    yd__api_group_options group;
    YD__TRY(yd__api_options_copy(given, purpose, &group, &rank->arena, err));
    options->group = group.group;
    options->device.device = "";
    return YD_OK;
}

static yd_status yd__api_rank_find_place(yd__api_rank *rank, yd_purpose purpose, yd_error *err)
{
    yd__rank_options *options = &rank->options.rank;
    yd__launch *launch = &rank->launch;
    yd__placement placement;
    if (purpose == YD_FOR_DETECTOR)
        yd__launch_alone(launch);
    else
        YD__TRY(yd__launch_read(&options->group.cluster, launch, err));
    rank->session.log = launch->rank == 0 && rank->log_callback ? &rank->log : NULL;
    /* The program may leave a handle idle for as long as it likes, if no other rank is waiting. */
    if (launch->world_size == 1) options->group.stall_timeout = 0;

    YD__TRY(yd__session_check_device(options, &placement, err));
    if (launch->launcher == YD__LAUNCHER_NONE && placement.gpu_count > 1)
        return YD__FAIL(err, YD_ERR_ARG,
                        "--device %s names several GPUs, but a process uses one; to train on them "
                        "all, start a rank for each with torchrun, mpirun or srun",
                        options->device.device);
    if (purpose == YD_FOR_GROUP && options->group.backend == YD__BACKEND_OPTION_NCCL)
        return YD__FAIL(err, YD_ERR_ARG, "--backend nccl: a group sums host memory, by tcp or mpi");
    return yd__placement_check_launch(&placement, options, launch, rank->session.log, err);
}

yd_status yd__api_rank_open(yd__api_rank *rank, const yd_options *options, yd_purpose purpose,
                            yd_error *err)
{
    pthread_mutex_init(&rank->log_lock, NULL);
    rank->log.write = yd__api_rank_log;
    rank->log.user = rank;
    rank->log_callback = options->log;
    rank->log_user = options->log_user;
    rank->session.stop_signal = &rank->stop_signal;
    YD__TRY(yd__api_rank_take_options(rank, options, purpose, err));
    YD__TRY(yd__api_rank_find_place(rank, purpose, err));
    return purpose == YD_FOR_GROUP
               ? yd__session_join(&rank->session, &rank->launch, &rank->options.rank, err)
               : yd__session_open(&rank->session, &rank->launch, &rank->options.rank, err);
}

void yd__api_rank_close(yd__api_rank *rank)
{
    yd__session_close(&rank->session);
    yd__arena_free(&rank->arena);
    pthread_mutex_destroy(&rank->log_lock);
}
