#include "dist/transport/mesh.h"

#include "base/clock.h"
#include "base/memory.h"

#include <errno.h>
#include <poll.h>

/* A wait first spins for about what sleeping and waking would cost. A spin that fails may have kept
 * the awaited rank off this very core, so the next waits go straight to sleep. */
#define YD__MESH_SPIN_SECONDS 50e-6
enum { YD__MESH_WAITS_WITHOUT_SPIN = 32 };

#define YD__MESH_BLAME_SECONDS 3.0

static bool yd__mesh_is_neighbour(const yd__mesh *mesh, int rank)
{
    int low = YD__MIN(rank, mesh->world.rank), high = YD__MAX(rank, mesh->world.rank);
    bool on_ring = high - low == 1 || high - low == mesh->world.size - 1;
    bool in_pow2 = high < mesh->pow2 && __builtin_popcount(low ^ high) == 1;
    return on_ring || in_pow2 || high - low == mesh->pow2;
}

/* A neighbour may have closed its socket because of another rank's failure, so the watchdog gets
 * time to report that cause first. */
static yd_status yd__mesh_lost(const yd__mesh *mesh, int rank, int reason, yd_error *err)
{
    const yd__world *world = &mesh->world;
    yd__rank_name own, other;
    yd__watchdog_await_abort(mesh->watchdog, YD__MESH_BLAME_SECONDS);
    yd__error_set_errno(err, reason, "%s cannot reach %s",
                        yd__world_rank_name(world, world->rank, "", &own),
                        yd__world_rank_name(world, rank, "", &other));
    yd__watchdog_abort(mesh->watchdog, err);
    yd__watchdog_check(mesh->watchdog, err);
    return YD_ERR_PEER;
}

static yd_status yd__mesh_connect(yd__mesh *mesh, int rank, yd__deadline *deadline, yd_error *err)
{
    const yd__world *world = &mesh->world;
    int fd = mesh->links[rank] = yd__socket_connect(&world->members[rank].address, deadline);
    if (fd >= 0 && yd__socket_send_all(fd, &world->hello, sizeof world->hello, deadline))
        return YD_OK;
    return yd__mesh_lost(mesh, rank, errno, err);
}

/* Also accepts other neighbours that connect first. */
static yd_status yd__mesh_accept(yd__mesh *mesh, int rank, yd__deadline *deadline, yd_error *err)
{
    const yd__world *world = &mesh->world;
    while (mesh->links[rank] < 0) {
        yd__peer peer;
        YD__TRY(yd__watchdog_check(mesh->watchdog, err));
        if (!yd__deadline_has_time(deadline)) return yd__mesh_lost(mesh, rank, errno, err);
        YD__TRY(yd__listener_accept_peer(world->listener, world->hello.comm_id, &peer, err));
        if (peer.fd < 0) continue;
        int other = peer.hello.rank;
        if (other > world->rank && other < world->size && mesh->links[other] < 0)
            mesh->links[other] = peer.fd;
        else
            yd__socket_close(&peer.fd);
    }
    return YD_OK;
}

/* The higher rank connects to the lower, and waits for no reply, so this cannot deadlock. */
static yd_status yd__mesh_link(yd__mesh *mesh, const yd__group_settings *settings, yd_error *err)
{
    yd__world *world = &mesh->world;
    /* All ranks are there, so a request to stop can wait until they can decide on it together. */
    yd__deadline deadline = yd__deadline_after(settings->join_timeout, NULL);
    mesh->links = YD__NEW(int, world->size);
    if (!mesh->links) return YD__FAIL_MEMORY(err);
    for (int rank = 0; rank < world->size; rank++) mesh->links[rank] = -1;
    mesh->pow2 = 1;
    while (mesh->pow2 * 2 <= world->size) mesh->pow2 *= 2;

    for (int rank = 0; rank < world->size; rank++) {
        if (rank == world->rank || !yd__mesh_is_neighbour(mesh, rank)) continue;
        YD__TRY(rank < world->rank ? yd__mesh_connect(mesh, rank, &deadline, err)
                                   : yd__mesh_accept(mesh, rank, &deadline, err));
    }
    yd__listener_close(world->listener);
    world->listener = NULL;
    yd__close_on_fork_add(&mesh->links_on_fork, mesh->links, world->size);
    return YD_OK;
}

yd_status yd__mesh_open(yd__mesh *mesh, yd__launch *launch, const yd__group_settings *settings,
                        yd_error *err)
{
    YD__TRY(yd__bootstrap(launch, settings, &mesh->world, err));
    yd__close_on_fork_add(&mesh->control_on_fork, mesh->world.control, mesh->world.size);
    YD__TRY(yd__watchdog_start(&mesh->world, settings, &mesh->watchdog, err));
    yd_status status = yd__mesh_link(mesh, settings, err);
    if (status != YD_OK) yd__watchdog_abort(mesh->watchdog, err);
    return status;
}

void yd__mesh_close(yd__mesh *mesh)
{
    yd__watchdog_stop(mesh->watchdog);
    yd__close_on_fork_remove(&mesh->control_on_fork);
    yd__close_on_fork_remove(&mesh->links_on_fork);
    for (int rank = 0; mesh->links && rank < mesh->world.size; rank++)
        yd__socket_close(&mesh->links[rank]);
    yd__free(mesh->links);
    yd__world_free(&mesh->world);
}

static void yd__mesh_sleep(const yd__mesh *mesh, const yd__transfer *out, const yd__transfer *in)
{
    struct pollfd waits[] = {{out->left > 0 ? mesh->links[out->rank] : -1, POLLOUT, 0},
                             {in->left > 0 ? mesh->links[in->rank] : -1, POLLIN, 0},
                             {yd__watchdog_abort_fd(mesh->watchdog), POLLIN, 0}};
    yd__watchdog_set_activity(mesh->watchdog, YD__WAITING_FOR_RANK,
                              in->left > 0 ? in->rank : out->rank);
    poll(waits, YD__COUNT(waits), -1);
    yd__watchdog_set_activity(mesh->watchdog, YD__WORKING, 0);
}

static void yd__transfer_skip(yd__transfer *transfer, size_t size)
{
    if (size == 0) return; /* an empty transfer may point nowhere */
    transfer->at += size;
    transfer->left -= size;
}

yd_status yd__mesh_progress(yd__mesh *mesh, yd__transfer *out, yd__transfer *in, yd_error *err)
{
    double spin_until = yd__seconds() + YD__MESH_SPIN_SECONDS;
    for (;;) {
        ssize_t sent = yd__socket_send(mesh->links[out->rank], out->at, out->left);
        if (sent < 0) return yd__mesh_lost(mesh, out->rank, errno, err);
        ssize_t received = yd__socket_receive(mesh->links[in->rank], in->at, in->left);
        if (received < 0) return yd__mesh_lost(mesh, in->rank, errno, err);
        yd__transfer_skip(out, sent);
        yd__transfer_skip(in, received);
        if (sent > 0 || received > 0) {
            yd__watchdog_advance(mesh->watchdog);
            return YD_OK;
        }
        YD__TRY(yd__watchdog_check(mesh->watchdog, err));
        if (mesh->waits_without_spin == 0 && yd__seconds() < spin_until) continue;
        if (mesh->waits_without_spin-- == 0) mesh->waits_without_spin = YD__MESH_WAITS_WITHOUT_SPIN;
        yd__mesh_sleep(mesh, out, in);
    }
}

yd_status yd__mesh_sendrecv(yd__mesh *mesh, yd__transfer *out, yd__transfer *in, yd_error *err)
{
    while (out->left > 0 || in->left > 0) YD__TRY(yd__mesh_progress(mesh, out, in, err));
    return YD_OK;
}
