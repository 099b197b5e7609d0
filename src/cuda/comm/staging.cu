#include "cuda/comm/staging.cuh"

static yd_status yd__staging_on_host(const yd__comm_settings *settings, const yd__comm_op *op,
                                     char *buffer, size_t bytes, yd_error *err)
{
    const yd__host_collectives *host = settings->host;
    if (op->kind == YD__BROADCAST) return host->broadcast(settings->group, buffer, bytes, err);
    if (op->kind == YD__ALL_GATHER)
        return host->all_gather(settings->group, buffer + settings->rank * bytes, buffer, bytes,
                                err);
    return host->all_reduce(settings->group, buffer, bytes / op->element_bytes, op->type,
                            op->reduction, err);
}

/* The stream orders each download after the uploads before it, so one buffer is enough. An
 * all-gather divides it among the ranks. */
yd_status yd__staging_run(const yd__comm_settings *settings, void *buffer, const yd__comm_op *op,
                          cudaStream_t stream, yd_error *err)
{
    const bool gathers = op->kind == YD__ALL_GATHER;
    const size_t shares = gathers ? settings->world_size : 1, own = gathers ? settings->rank : 0;
    const size_t total = op->count * op->element_bytes, most = YD__STAGING_BYTES / shares;
    char *host = (char *)buffer;
    for (size_t first = 0; first < total; first += most) {
        const size_t bytes = YD__MIN(most, total - first);
        YD__TRY(yd__comm_check(cudaMemcpyAsync(host + own * bytes, (const char *)op->from + first,
                                               bytes, cudaMemcpyDeviceToHost, stream),
                               err));
        YD__TRY(yd__comm_wait(nullptr, stream, err));
        YD__TRY(yd__staging_on_host(settings, op, host, bytes, err));
        for (size_t share = 0; share < shares; share++)
            YD__TRY(yd__comm_check(cudaMemcpyAsync((char *)op->to + share * total + first,
                                                   host + share * bytes, bytes,
                                                   cudaMemcpyHostToDevice, stream),
                                   err));
    }
    return yd__comm_wait(nullptr, stream, err);
}
