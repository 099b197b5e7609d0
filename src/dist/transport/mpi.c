#include "dist/transport/mpi.h"

#ifdef YOLODIST_MPI

#include "base/memory.h"
#include "base/text.h"
#include "dist/bootstrap/master.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

#ifndef OMPI_SKIP_MPICXX
#define OMPI_SKIP_MPICXX 1
#endif
#include <mpi.h>

struct yd__mpi {
    bool is_ours; /* we started it */
    bool is_busy; /* a request was given up, and MPI may still write to what it named */
    int *counts;  /* four rows with one number for each rank */
    char *terms;  /* every rank's values of the chunk that this rank reduces */
    size_t capacity;
};

/* What rank 0 broadcasts for the bootstrap. */
typedef struct yd__mpi_bootstrap_info {
    uint64_t job_id;
    yd__token_text secret;
    int port;
    char address[256];
} yd__mpi_bootstrap_info;

bool yd__mpi_is_built(void)
{
    return true;
}

static yd_status yd__mpi_check(int code, yd_error *err)
{
    char text[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    if (code == MPI_SUCCESS) return YD_OK;
    MPI_Error_string(code, text, &length);
    return YD__FAIL(err, YD_ERR_IO, "MPI failed: %s", text);
}

static yd_status yd__mpi_start(yd__mpi *mpi, const yd__launch *launch, yd_error *err)
{
    int was_started = 0, has_ended = 0, threading = 0, rank = 0, size = 0;
    MPI_Finalized(&has_ended);
    if (has_ended)
        return YD__FAIL(err, YD_ERR_ARG,
                        "MPI has ended in this process and cannot start again; to join the ranks "
                        "more than once, call MPI_Init and MPI_Finalize yourself");
    MPI_Initialized(&was_started);
    if (!was_started) {
        YD__TRY(yd__mpi_check(MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &threading), err));
        mpi->is_ours = true;
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    }
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank == launch->rank && size == launch->world_size) return YD_OK;
    return YD__FAIL(err, YD_ERR_ARG,
                    "%s makes this process rank %d of %d, but MPI rank %d of %d; start it with the "
                    "mpirun of the library that it was built with, or build it with MPI=0",
                    launch->launcher_name, launch->rank, launch->world_size, rank, size);
}

static yd_status yd__mpi_listen(yd__launch *launch, yd__deadline *deadline, const yd__log *log,
                                yd__mpi_bootstrap_info *info, yd_error *err)
{
    yd__address master;
    if (!launch->address[0] && gethostname(launch->address, sizeof launch->address - 1) != 0)
        return YD__FAIL_ERRNO(err, errno, "cannot tell this machine's name; give --master-addr");
    if (launch->port_rule != YD__PORT_FIXED) launch->port = 0;
    launch->port_rule = YD__PORT_FIXED;
    YD__TRY(yd__master_resolve(launch, deadline, log, &master, err));
    YD__TRY(yd__master_open(launch, &master, deadline, err));
    YD__TRY(yd__token_nonce(&info->job_id, err));
    YD__TRY(yd__token_generate(&info->secret, err));
    info->port = launch->port;
    yd__format(info->address, sizeof info->address, "%s", launch->address);
    return YD_OK;
}

/* The analyser's MPI check knows MPI_Wait as a request's only end, and that can hang.
 * NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker) */

static yd_status yd__mpi_broadcast_info(yd__mpi *mpi, yd__mpi_bootstrap_info *info,
                                        yd__deadline *deadline, yd_error *err)
{
    MPI_Request request = MPI_REQUEST_NULL;
    mpi->is_busy = true;
    YD__TRY(yd__mpi_check(
        MPI_Ibcast(info, (int)sizeof *info, MPI_BYTE, 0, MPI_COMM_WORLD, &request), err));
    for (int is_done = 0; !is_done; poll(NULL, 0, !is_done)) {
        if (!yd__deadline_has_time(deadline))
            return YD__FAIL(err, errno == EINTR ? YD_STOPPED : YD_ERR_PEER,
                            "rank 0's address did not come through MPI");
        YD__TRY(yd__mpi_check(MPI_Test(&request, &is_done, MPI_STATUS_IGNORE), err));
    }
    mpi->is_busy = false;
    return YD_OK;
}

yd_status yd__mpi_open(yd__launch *launch, const yd__group_settings *settings, yd__mpi **opened,
                       yd_error *err)
{
    yd__mpi *mpi = *opened = YD__NEW(yd__mpi, 1);
    if (!mpi) return YD__FAIL_MEMORY(err);
    mpi->counts = YD__NEW(int, 4 * launch->world_size);
    mpi->terms = (char *)yd__grow(NULL, &mpi->capacity, sizeof(yd__mpi_bootstrap_info), 1);
    if (!mpi->counts || !mpi->terms) return YD__FAIL_MEMORY(err);
    yd__mpi_bootstrap_info *info = (yd__mpi_bootstrap_info *)memset(mpi->terms, 0, sizeof *info);
    YD__TRY(yd__mpi_start(mpi, launch, err));
    yd__deadline deadline = yd__deadline_after(settings->join_timeout, settings->stop_signal);
    if (launch->rank == 0) YD__TRY(yd__mpi_listen(launch, &deadline, settings->log, info, err));
    YD__TRY(yd__mpi_broadcast_info(mpi, info, &deadline, err));
    yd__format(launch->address, sizeof launch->address, "%s", info->address);
    launch->port = info->port;
    launch->port_rule = YD__PORT_FIXED;
    launch->job_id = info->job_id;
    launch->token = yd__token_of(info->secret.text);
    return YD_OK;
}

void yd__mpi_close(yd__mpi *mpi, bool all_leave)
{
    if (!mpi) return;
    if (mpi->is_ours && all_leave && !mpi->is_busy) MPI_Finalize();
    if (!mpi->is_busy) {
        yd__free(mpi->counts);
        yd__free(mpi->terms);
    }
    yd__free(mpi);
}

/* `code` is that of the call that made the request. */
static yd_status yd__mpi_await(yd__mpi *mpi, yd__mesh *mesh, int code, MPI_Request *request,
                               yd_error *err)
{
    mpi->is_busy = true;
    yd__watchdog_set_activity(mesh->watchdog, YD__WAITING_FOR_DEVICE, 0);
    for (int is_done = 0; code == MPI_SUCCESS; sched_yield()) {
        code = MPI_Test(request, &is_done, MPI_STATUS_IGNORE);
        if (is_done) break;
        YD__TRY(yd__watchdog_check(mesh->watchdog, err));
    }
    YD__TRY(yd__mpi_check(code, err));
    mpi->is_busy = false;
    yd__watchdog_set_activity(mesh->watchdog, YD__WORKING, 0);
    yd__watchdog_advance(mesh->watchdog);
    return YD_OK;
}

/* MPI only moves the values, so their size is all that counts. */
static MPI_Datatype yd__mpi_type_of_size(size_t size)
{
    if (size == 1) return MPI_UINT8_T;
    if (size == 2) return MPI_UINT16_T;
    return size == 4 ? MPI_UINT32_T : MPI_UINT64_T;
}

yd_status yd__mpi_all_reduce(yd__mpi *mpi, yd__mesh *mesh, const yd__reduce_op *op, void *values,
                             size_t count, yd_error *err)
{
    const int rank = mesh->world.rank, ranks = mesh->world.size;
    int *sizes = mpi->counts, *starts = sizes + ranks;
    int *term_sizes = starts + ranks, *term_starts = term_sizes + ranks;
    if (count > INT_MAX - YD__MAX_RANKS)
        return YD__FAIL(err, YD_ERR_ARG, "the model is too large for MPI; use --backend tcp");
    for (int chunk = 0; chunk < ranks; chunk++) {
        starts[chunk] = (int)yd__ring_chunk_start(count, chunk, ranks);
        sizes[chunk] = (int)yd__ring_chunk_start(count, chunk + 1, ranks) - starts[chunk];
    }
    for (int from = 0; from < ranks; from++) {
        term_sizes[from] = sizes[rank];
        term_starts[from] = from * sizes[rank];
    }
    const size_t bytes = (size_t)sizes[rank] * op->size;
    char *terms = (char *)yd__grow(mpi->terms, &mpi->capacity, bytes * ranks, 1);
    if (!terms) return YD__FAIL_MEMORY(err);
    mpi->terms = terms;

    MPI_Datatype type = yd__mpi_type_of_size(op->size);
    MPI_Request request = MPI_REQUEST_NULL;
    int code = MPI_Ialltoallv(values, sizes, starts, type, terms, term_sizes, term_starts, type,
                              MPI_COMM_WORLD, &request);
    YD__TRY(yd__mpi_await(mpi, mesh, code, &request, err));
    char *sums = (char *)values + (size_t)starts[rank] * op->size;
    for (int step = 1; step < ranks; step++)
        op->reduce(sums, terms + (rank + step) % ranks * bytes, (size_t)sizes[rank]);
    code = MPI_Iallgatherv(MPI_IN_PLACE, 0, type, values, sizes, starts, type, MPI_COMM_WORLD,
                           &request);
    return yd__mpi_await(mpi, mesh, code, &request, err);
}

/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

#else

static yd_status yd__mpi_refuse(yd_error *err)
{
    return YD__FAIL(err, YD_ERR_ARG,
                    "this build has no MPI; install it and build again, or use --backend tcp");
}

bool yd__mpi_is_built(void)
{
    return false;
}

yd_status yd__mpi_open(yd__launch *launch, const yd__group_settings *settings, yd__mpi **mpi,
                       yd_error *err)
{
    (void)launch, (void)settings, (void)mpi;
    return yd__mpi_refuse(err);
}

void yd__mpi_close(yd__mpi *mpi, bool all_leave)
{
    (void)mpi, (void)all_leave;
}

yd_status yd__mpi_all_reduce(yd__mpi *mpi, yd__mesh *mesh, const yd__reduce_op *op, void *values,
                             size_t count, yd_error *err)
{
    (void)mpi, (void)mesh, (void)op, (void)values, (void)count;
    return yd__mpi_refuse(err);
}

#endif
