#include "run/session.h"

#include "api.h"
#include "base/text.h"
#include "cpu/device.h"

#include <stdlib.h>

static yd__status yd__session_sum(void *group, void *data, size_t count, yd__sum_type type,
                                  yd__error *err)
{
    if (type == YD__SUM_FLOAT)
        return yd__group_sum_floats((yd__group *)group, (float *)data, count, err);
    return yd__group_sum_doubles((yd__group *)group, (double *)data, count, err);
}

yd__status yd__session_check_device(const yd__options *options, yd__error *err)
{
    if (!options->device[0] || yd__equal_ignoring_case(options->device, "cpu")) return YD__OK;
    return YD__FAIL(err, YD__ERR_ARG,
                    "--device %s: this build has no GPU backend; use --device cpu",
                    options->device);
}

static yd__status yd__session_open_device(yd__session *session, yd__error *err)
{
    const char *kernels = getenv("YOLODIST_KERNELS");
    yd__device_settings settings = YD__ZERO;
    settings.threads = session->threads;
    settings.kernels = kernels && kernels[0] ? kernels : NULL;
    settings.host_sum = yd__group_size(session->group) > 1 ? yd__session_sum : NULL;
    settings.group = session->group;
    yd__status status = yd__cpu_open(&settings, &session->device, err);
    if (status == YD__ERR_ARG) yd__error_prefix(err, "YOLODIST_KERNELS");
    return status;
}

yd__status yd__session_open(yd__session *session, const yd__launch *launch,
                            const yd__options *options, yd__error *err)
{
    yd__group_settings settings = {YD__JOIN_SECONDS, YD__SILENCE_SECONDS, session->stop_signal};
    YD__TRY(yd__session_check_device(options, err));
    YD__TRY(yd__group_join(launch, &settings, &session->group, err));
    const int ranks = yd__group_size(session->group);
    const int own_cores = YD__MAX(1, yd__allowed_cores() / yd__group_local_size(session->group));
    session->threads = options->threads > 0 ? options->threads : own_cores;
    session->workers = yd__options_given(options, "workers") ? options->workers
                                                             : YD__MIN(options->workers, own_cores);
    YD__TRY(yd__session_open_device(session, err));
    YD__INFO(session->log, "yolodist " YOLODIST_VERSION ": %d rank%s on %s", ranks,
             ranks == 1 ? "" : "s, each", session->device->description);
    return YD__OK;
}

void yd__session_close(yd__session *session)
{
    if (session->device) session->device->ops->close(session->device);
    yd__group_leave(session->group);
}

yd__status yd__session_check_stop(const yd__session *session, yd__error *err)
{
    double asked = session->stop_signal && *session->stop_signal > 0;
    YD__TRY(yd__group_sum_doubles(session->group, &asked, 1, err));
    return asked > 0 ? YD__FAIL(err, YD__ERR_INTERRUPTED, "interrupted") : YD__OK;
}
