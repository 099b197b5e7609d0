#include "dist/mpi_link.h"

#ifdef YOLODIST_MPI

#include "base/memory.h"
#include "base/text.h"
#include "dist/venue.h"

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
    char *terms;  /* every rank's share of the part that this one sums */
    size_t capacity;
};

/* What rank 0 tells the others. */
typedef struct yd__mpi_notice {
    uint64_t ticket;
    yd__token_text secret;
    int port;
    char address[256];
} yd__mpi_notice;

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

static yd_status yd__mpi_host(yd__launch *launch, yd__patience *patience, const yd__log *log,
                              yd__mpi_notice *notice, yd_error *err)
{
    yd__address master;
    if (!launch->address[0] && gethostname(launch->address, sizeof launch->address - 1) != 0)
        return YD__FAIL_ERRNO(err, errno, "cannot tell this machine's name; give --master-addr");
    if (launch->port_rule != YD__PORT_FIXED) launch->port = 0;
    launch->port_rule = YD__PORT_FIXED;
    YD__TRY(yd__venue_resolve(launch, patience, log, &master, err));
    YD__TRY(yd__venue_open(launch, &master, patience, err));
    YD__TRY(yd__token_nonce(&notice->ticket, err));
    YD__TRY(yd__token_generate(&notice->secret, err));
    notice->port = launch->port;
    yd__format(notice->address, sizeof notice->address, "%s", launch->address);
    return YD_OK;
}

/* The analyser's MPI check knows MPI_Wait as a request's only end, and that can hang.
 * NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker) */

static yd_status yd__mpi_spread(yd__mpi *mpi, yd__mpi_notice *notice, yd__patience *patience,
                                yd_error *err)
{
    MPI_Request request = MPI_REQUEST_NULL;
    mpi->is_busy = true;
    YD__TRY(yd__mpi_check(
        MPI_Ibcast(notice, (int)sizeof *notice, MPI_BYTE, 0, MPI_COMM_WORLD, &request), err));
    for (int is_done = 0; !is_done; poll(NULL, 0, !is_done)) {
        if (!yd__patience_lasts(patience))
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
    mpi->terms = (char *)yd__grow(NULL, &mpi->capacity, sizeof(yd__mpi_notice), 1);
    if (!mpi->counts || !mpi->terms) return YD__FAIL_MEMORY(err);
    yd__mpi_notice *notice = (yd__mpi_notice *)memset(mpi->terms, 0, sizeof *notice);
    YD__TRY(yd__mpi_start(mpi, launch, err));
    yd__patience patience = yd__patience_of(settings->join_seconds, settings->stop_signal);
    if (launch->rank == 0) YD__TRY(yd__mpi_host(launch, &patience, settings->log, notice, err));
    YD__TRY(yd__mpi_spread(mpi, notice, &patience, err));
    yd__format(launch->address, sizeof launch->address, "%s", notice->address);
    launch->port = notice->port;
    launch->port_rule = YD__PORT_FIXED;
    launch->ticket = notice->ticket;
    launch->token = yd__token_of(notice->secret.text);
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
    yd__watch_set_activity(mesh->watch, YD__WAITING_BLINDLY, 0);
    for (int is_done = 0; code == MPI_SUCCESS; sched_yield()) {
        code = MPI_Test(request, &is_done, MPI_STATUS_IGNORE);
        if (is_done) break;
        YD__TRY(yd__watch_check(mesh->watch, err));
    }
    YD__TRY(yd__mpi_check(code, err));
    mpi->is_busy = false;
    yd__watch_set_activity(mesh->watch, YD__WORKING, 0);
    yd__watch_advance(mesh->watch);
    return YD_OK;
}

yd_status yd__mpi_sum(yd__mpi *mpi, yd__mesh *mesh, const yd__summand *summand, void *values,
                      size_t count, yd_error *err)
{
    const int rank = mesh->roster.rank, ranks = mesh->roster.size;
    int *sizes = mpi->counts, *starts = sizes + ranks;
    int *term_sizes = starts + ranks, *term_starts = term_sizes + ranks;
    if (count > INT_MAX - YD__MAX_RANKS)
        return YD__FAIL(err, YD_ERR_ARG, "the model is too large for MPI; use --backend tcp");
    for (int part = 0; part < ranks; part++) {
        starts[part] = (int)yd__ring_part_start(count, part, ranks);
        sizes[part] = (int)yd__ring_part_start(count, part + 1, ranks) - starts[part];
    }
    for (int from = 0; from < ranks; from++) {
        term_sizes[from] = sizes[rank];
        term_starts[from] = from * sizes[rank];
    }
    const size_t bytes = (size_t)sizes[rank] * summand->size;
    char *terms = (char *)yd__grow(mpi->terms, &mpi->capacity, bytes * ranks, 1);
    if (!terms) return YD__FAIL_MEMORY(err);
    mpi->terms = terms;

    MPI_Datatype type = summand->size == sizeof(float) ? MPI_FLOAT : MPI_DOUBLE;
    MPI_Request request = MPI_REQUEST_NULL;
    int code = MPI_Ialltoallv(values, sizes, starts, type, terms, term_sizes, term_starts, type,
                              MPI_COMM_WORLD, &request);
    YD__TRY(yd__mpi_await(mpi, mesh, code, &request, err));
    char *sums = (char *)values + (size_t)starts[rank] * summand->size;
    for (int step = 1; step < ranks; step++)
        summand->add(sums, terms + (rank + step) % ranks * bytes, (size_t)sizes[rank]);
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

yd_status yd__mpi_sum(yd__mpi *mpi, yd__mesh *mesh, const yd__summand *summand, void *values,
                      size_t count, yd_error *err)
{
    (void)mpi, (void)mesh, (void)summand, (void)values, (void)count;
    return yd__mpi_refuse(err);
}

#endif
