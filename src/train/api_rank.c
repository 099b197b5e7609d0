#include "train/api_rank.h"

static yd_status yd__api_rank_find_place(yd__api_rank *rank, yd_error *err)
{
    yd__rank_options *options = &rank->options.rank;
    yd__launch *launch = &rank->launch;
    yd__device_request placement;
    YD__TRY(yd__launch_read(&options->group.cluster, launch, err));
    rank->session.log = launch->rank == 0 && rank->log.log.write ? &rank->log.log : NULL;

    YD__TRY(yd__session_check_device(options, &placement, err));
    if (launch->launcher == YD__LAUNCHER_NONE && placement.gpu_count > 1)
        return YD__FAIL(err, YD_ERR_ARG,
                        "--device %s names several GPUs, but a process uses one; to train on them "
                        "all, start a rank for each with torchrun, mpirun or srun",
                        options->device.device);
    return yd__placement_check_launch(&placement, options, launch, rank->session.log, err);
}

yd_status yd__api_rank_open(yd__api_rank *rank, const yd_options *options, yd_error *err)
{
    yd__user_log_open(&rank->log, options->log, options->log_user);
    rank->session.stop_signal = &rank->stop_signal;
    YD__TRY(yd__api_options_copy(options, YD_FOR_TRAINER, &rank->options, &rank->arena, err));
    YD__TRY(yd__api_rank_find_place(rank, err));
    return yd__session_open(&rank->session, &rank->launch, &rank->options.rank, err);
}

void yd__api_rank_close(yd__api_rank *rank)
{
    yd__session_close(&rank->session);
    yd__arena_free(&rank->arena);
    yd__user_log_close(&rank->log);
}
