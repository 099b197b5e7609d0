#include "dist/join.h"

#include "dist/group_state.h"

static void yd__group_free(yd__group *group)
{
    yd__mesh_close(&group->mesh);
    yd__mpi_close(group->mpi, false);
    yd__free(group->words);
    yd__free_aligned(group->scratch);
    yd__free(group);
}

static yd_status yd__group_prepare(yd__group *group, yd__launch *launch,
                                   const yd__group_settings *settings, yd_error *err)
{
    group->rank = launch->rank;
    group->size = launch->world_size;
    group->settings = *settings;
    if (settings->mpi != YD__MPI_UNUSED) YD__TRY(yd__mpi_open(launch, settings, &group->mpi, err));
    YD__TRY(yd__mesh_open(&group->mesh, launch, settings, err));
    group->scratch = (char *)yd__alloc_aligned(YD__RING_SCRATCH_BYTES);
    group->words = YD__NEW(uint64_t, group->size + 1);
    return group->scratch && group->words ? YD_OK : yd__group_out_of_memory(group, err);
}

yd_status yd__group_join(const yd__launch *launch, const yd__group_settings *settings,
                         yd__group **group, yd_error *err)
{
    yd__launch own = *launch;
    yd__group *made = YD__NEW(yd__group, 1);
    const yd_status status =
        made ? yd__group_prepare(made, &own, settings, err) : YD__FAIL_MEMORY(err);
    yd__socket_close(&own.listener);
    if (made && status != YD_OK) yd__group_free(made);
    *group = status == YD_OK ? made : NULL;
    return status;
}

/* No rank passes the barrier before all have entered it. So when the first closes its sockets, all
 * are in the last barrier, where an error no longer matters. */
void yd__group_leave(yd__group *group)
{
    yd_error ignored;
    if (!group) return;
    if (group->mpi) {
        /* The watchdog is still there, should a rank fail while the others finalise. */
        yd__mpi_close(group->mpi, yd__group_leave_barrier(group, &ignored) == YD_OK);
        group->mpi = NULL;
    }
    yd__group_leave_barrier(group, &ignored);
    yd__group_free(group);
}
