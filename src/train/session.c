#include "train/session.h"

#include "base/random.h"
#include "base/text.h"
#include "dist/gpu.h"
#include "dist/node.h"
#include "train/api.h"
#include "train/cpu/device.h"
#include "train/data/config.h"
#include "train/data/host_memory.h"

#include <stdlib.h>
#include <string.h>

/* NULL in a build without one. */
static const yd__driver *yd__session_driver(void)
{
#ifdef YOLODIST_CUDA
    return yd_cuda_train_driver();
#else
    return NULL;
#endif
}

bool yd__session_has_gpu_backend(void)
{
    return yd__session_driver() != NULL;
}

yd_status yd__session_check_device(const yd__rank_options *options, yd__device_request *request,
                                   yd_error *err)
{
    YD__TRY(yd__placement_read(options, request, err));
    return yd__device_request_check(request, yd__session_driver(), err);
}

static yd_status yd__session_find_gpu(yd__session *session, const yd__device_request *request,
                                      const yd__rank_options *options, yd_error *err)
{
    const yd__driver *driver = yd__session_driver();
    if (driver && request->kind != YD__DEVICE_CPU)
        YD__TRY(yd__placement_gpu(request, options, session->launch, &session->gpu.index, err));
    session->gpu.precision = options->device.precision;
    /* A scheduler may show each rank only the GPU that is its own. */
    const bool may_be_alone =
        session->launch->launcher == YD__LAUNCHER_FOREIGN && request->gpu_count == 0;
    return yd__gpu_probe(request, driver, may_be_alone, &session->gpu, err);
}

/* Runs before any rank opens its device, since creating the NCCL communicator is collective. */
static yd_status yd__session_agree_on_device(const yd__session *session,
                                             const yd__rank_options *options, const yd__gpu *gpu,
                                             yd_error *err)
{
    yd_group *group = session->group;
    double gpus = gpu->driver != NULL;
    YD__TRY(yd_group_sum_doubles(group, &gpus, 1, err));
    YD__TRY(yd__group_agree(group, (uint64_t)options->group.backend, "--backend", err));
    if (gpu->driver) {
        YD__TRY(yd__group_agree(group, (uint64_t)gpu->precision, "precision", err));
        return yd__group_agree(group, options->device.no_graph, "use of --no-graph", err);
    }
    if (gpus > 0)
        return YD__FAIL(err, YD_ERR_DEVICE,
                        "other ranks have a GPU but this one has none: %s; start one rank for each "
                        "GPU, or give all --device cpu",
                        gpu->why_not.text);
    return YD_OK;
}

/* Training on the CPU would hold the job's GPUs idle for days. */
static yd_status yd__session_check_allocation(const yd__device_request *request,
                                              const yd__rank_options *options, const yd__gpu *gpu,
                                              yd_error *err)
{
    if (gpu->driver || request->kind != YD__DEVICE_ANY || !options->trains) return YD_OK;
    const char *variable = yd__placement_gpu_allocation(yd__session_has_gpu_backend());
    if (!variable) return YD_OK;
    return YD__FAIL(err, YD_ERR_DEVICE,
                    "this job was given a GPU (%s=%s), but can open none: %s; to train without "
                    "one, use --device cpu",
                    variable, getenv(variable), gpu->why_not.text);
}

static void yd__session_keep_warning(void *user, yd_log_level level, const char *line)
{
    yd__session *session = (yd__session *)user;
    if (level == YD_LOG_WARNING)
        yd__buffer_format(&session->warnings, "rank %d: %s\n", yd_group_rank(session->group), line);
}

/* Only rank 0 has a log, so it gathers and logs the warnings of the other ranks' devices. */
static yd_status yd__session_gather_warnings(const yd__session *session, yd_error *err)
{
    yd__buffer all = YD__ZERO;
    yd_status status =
        yd__group_all_gather_buffer(session->group, &session->warnings, &all, NULL, err);
    for (const char *line = all.data; status == YD_OK && line && *line;) {
        int length = (int)strcspn(line, "\n");
        YD__WARN(session->log, "%.*s", length, line);
        line += length + 1;
    }
    yd__buffer_free(&all);
    return status;
}

static yd__device_settings yd__session_device_settings(yd__session *session,
                                                       const yd__rank_options *options)
{
    yd__device_settings settings = YD__ZERO;
    settings.trains = options->trains;
    settings.use_graphs = !options->device.no_graph;
    settings.reduces_on_host = yd__group_options_stages(&options->group);
    settings.rank = yd_group_rank(session->group);
    settings.world_size = yd_group_size(session->group);
    session->warning_log.write = yd__session_keep_warning;
    session->warning_log.user = session;
    settings.log = settings.rank == 0 ? session->log : &session->warning_log;
    settings.threads = session->threads;
    settings.group = session->group;
    settings.host = yd__group_host_collectives();
    return settings;
}

static yd_status yd__session_open_device(yd__session *session, const yd__device_request *request,
                                         const yd__rank_options *options, yd_error *err)
{
    const yd__gpu *gpu = &session->gpu;
    const yd__device_settings settings = yd__session_device_settings(session, options);
    YD__TRY(yd__device_open(request, gpu, settings, &session->device, err));
    if (!gpu->driver) {
        const int local_ranks = yd__launch_most_local_ranks(session->launch);
        yd__cpu_enable_training(session->device, yd__host_available_bytes("", 1) / local_ranks);
    }
    session->overlaps_all_reduce =
        gpu->driver && settings.world_size > 1 && !settings.reduces_on_host;
    return gpu->driver ? yd__session_gather_warnings(session, err) : YD_OK;
}

/* Most datasets' YAML files have the same name, so the classes tell them apart. A file that cannot
 * be read counts as unknown, and is reported when the command opens it. */
static yd_status yd__session_add_classes(yd__job_settings *job, const char *path, yd_error *err)
{
    yd__arena arena = YD__ZERO;
    yd__data_config config;
    uint64_t hash = 0;
    const yd_status status = yd__data_config_parse(path, false, &arena, NULL, &config, err);
    for (int id = 0; status == YD_OK && id < config.class_count; id++)
        hash = yd__hash(hash, config.names[id], strlen(config.names[id]) + 1) | 1;
    yd__job_settings_add(job, "the classes of --data", hash);
    yd__arena_free(&arena);
    return status == YD_ERR_MEMORY ? status : YD_OK;
}

static yd_status yd__session_job_settings(const yd__rank_options *options, yd__job_settings *job,
                                          yd_error *err)
{
    const yd__option_table *table = yd__options_table(options);
    yd__job_settings_add(job, "the command", yd__hash(0, table->name, strlen(table->name)) | 1);
    for (const yd__option *row = table->rows; row < table->rows + table->count; row++) {
        const void *field = (const char *)options + row->offset;
        if (row->kind == YD__OPTION_RUN || row->kind == YD__OPTION_ADJUSTABLE)
            yd__job_settings_add_option(job, row, field);
        if (row == yd__options_find(table, "resume"))
            yd__job_settings_add(job, "--resume", *(const char *const *)field ? 2 : 1);
        if (row == yd__options_find(table, "data"))
            YD__TRY(yd__session_add_classes(job, *(const char *const *)field, err));
    }
    return YD_OK;
}

static yd_status yd__session_join(yd__session *session, const yd__rank_options *options,
                                  yd_error *err)
{
    yd__group_settings settings = YD__ZERO;
    yd__job_settings job = YD__ZERO;
    if (session->launch->world_size > 1) YD__TRY(yd__session_job_settings(options, &job, err));
    settings.job = &job;
    settings.log = session->log;
    settings.stop_signal = session->stop_signal;
    settings.on_stuck = session->on_stuck;
    settings.user = session->user;
    YD__TRY(yd__group_configure(&options->group, session->launch, &settings, err));
    return yd__group_join(session->launch, &settings, &session->group, err);
}

static const char *yd__session_transport(const yd__session *session)
{
    if (session->overlaps_all_reduce) return ", all-reduce through NCCL";
    if (yd_group_size(session->group) == 1) return "";
    return yd__group_reduces_by_mpi(session->group) ? ", all-reduce through MPI"
                                                    : ", all-reduce over TCP";
}

yd_status yd__session_open(yd__session *session, const yd__launch *launch,
                           const yd__rank_options *options, yd_error *err)
{
    yd__device_request request;
    int own_cores = 1;
    session->launch = launch;
    session->has_default_placement = launch->world_size == 1 &&
                                     launch->launcher != YD__LAUNCHER_FOREIGN &&
                                     !*options->device.device && options->group.nproc_per_node == 0;
    YD__TRY(yd__session_check_device(options, &request, err));
    YD__TRY(yd__session_join(session, options, err));
    YD__TRY(yd__node_cores(session->group, &own_cores, err));
    const int ranks = yd_group_size(session->group);
    session->threads = options->device.threads > 0 ? options->device.threads : own_cores;
    session->workers = yd__options_given(options, "workers") ? options->workers : own_cores;
    if (options->needs_no_device) return YD_OK;

    yd__group_set_phase(session->group, "opening its device");
    YD__TRY(yd__session_find_gpu(session, &request, options, err));
    YD__TRY(yd__session_agree_on_device(session, options, &session->gpu, err));
    YD__TRY(yd__session_check_allocation(&request, options, &session->gpu, err));
    YD__TRY(yd__session_open_device(session, &request, options, err));
    YD__INFO(session->log, "yolodist " YOLODIST_VERSION ": %d rank%s on %s%s", ranks,
             ranks == 1 ? "" : "s, each", session->device->description,
             yd__session_transport(session));
    yd__device_explain(&request, &session->gpu, session->log);
    return YD_OK;
}

void yd__session_close(yd__session *session)
{
    if (session->device) session->device->ops->close(session->device);
    yd_group_destroy(session->group);
    yd__buffer_free(&session->warnings);
}

void yd__session_share_failure(const yd__session *session, yd_status status, const yd_error *err)
{
    if (session->group && status != YD_OK && status != YD_STOPPED)
        yd_group_fail(session->group, err->text);
}
