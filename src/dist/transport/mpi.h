/* The MPI backend, in a build with YOLODIST_MPI. It broadcasts the bootstrap address and carries
 * large all-reduces. Every wait polls the watchdog, and so ends when the job fails. */
#ifndef YD__DIST_TRANSPORT_MPI_H
#define YD__DIST_TRANSPORT_MPI_H

#include "dist/transport/ring.h"

typedef struct yd__mpi yd__mpi;

YD__SHARED bool yd__mpi_is_built(void);

/* Starts MPI unless the host program has. Rank 0 opens its listener, and every rank's launch gets
 * the address, the port and a new secret. Close *mpi whatever the result. */
YD__SHARED yd_status yd__mpi_open(yd__launch *launch, const yd__group_settings *settings,
                                  yd__mpi **mpi, yd_error *err);
/* Finalising waits for all ranks, so it is left out unless they are known to do the same. Accepts
 * NULL. */
YD__SHARED void yd__mpi_close(yd__mpi *mpi, bool all_leave);

/* As yd__ring_all_reduce, and to the same bits: an MPI library's own reductions promise no order.
 * It allocates when `count` is the largest so far. */
YD__SHARED yd_status yd__mpi_all_reduce(yd__mpi *mpi, yd__mesh *mesh, const yd__reduce_op *op,
                                        void *values, size_t count, yd_error *err);

#endif
