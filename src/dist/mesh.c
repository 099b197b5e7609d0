#include "dist/mesh.h"

#include "base/clock.h"
#include "base/memory.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

/* A wait first spins for about what sleeping and waking would cost. A spin that fails may have kept
 * the awaited rank off this very core, so the next waits go straight to sleep. */
#define YD__MESH_SPIN_SECONDS 50e-6
enum { YD__MESH_WAITS_WITHOUT_SPIN = 32 };

#define YD__MESH_VERDICT_SECONDS 3.0

static bool yd__mesh_is_neighbour(const yd__mesh *mesh, int rank)
{
    int low = YD__MIN(rank, mesh->roster.rank), high = YD__MAX(rank, mesh->roster.rank);
    bool on_ring = high - low == 1 || high - low == mesh->roster.size - 1;
    bool in_cube = high < mesh->cube && __builtin_popcount(low ^ high) == 1;
    return on_ring || in_cube || high - low == mesh->cube;
}

/* A neighbour that hangs up may only be reacting to another's fault, so the watch gets time to name
 * the cause before the neighbour is blamed. */
static yd_status yd__mesh_lost(const yd__mesh *mesh, int rank, int reason, yd_error *err)
{
    const yd__roster *roster = &mesh->roster;
    yd__rank_name own, other;
    yd__watch_await_alarm(mesh->watch, YD__MESH_VERDICT_SECONDS);
    yd__error_set_errno(err, reason, "%s cannot reach %s",
                        yd__roster_name(roster, roster->rank, "", &own),
                        yd__roster_name(roster, rank, "", &other));
    yd__watch_raise(mesh->watch, err);
    yd__watch_check(mesh->watch, err);
    return YD_ERR_PEER;
}

static yd_status yd__mesh_call(yd__mesh *mesh, int rank, yd__patience *patience, yd_error *err)
{
    const yd__roster *roster = &mesh->roster;
    int fd = mesh->links[rank] = yd__socket_connect(&roster->members[rank].address, patience);
    if (fd >= 0 && yd__socket_send_all(fd, &roster->hello, sizeof roster->hello, patience))
        return YD_OK;
    return yd__mesh_lost(mesh, rank, errno, err);
}

/* Takes the calls of other neighbours too, if they come first. */
static yd_status yd__mesh_await(yd__mesh *mesh, int rank, yd__patience *patience, yd_error *err)
{
    const yd__roster *roster = &mesh->roster;
    while (mesh->links[rank] < 0) {
        yd__visitor visitor;
        YD__TRY(yd__watch_check(mesh->watch, err));
        if (!yd__patience_lasts(patience)) return yd__mesh_lost(mesh, rank, errno, err);
        YD__TRY(yd__door_admit(roster->door, roster->hello.job, &visitor, err));
        if (visitor.fd < 0) continue;
        int caller = visitor.hello.rank;
        if (caller > roster->rank && caller < roster->size && mesh->links[caller] < 0)
            mesh->links[caller] = visitor.fd;
        else
            yd__socket_close(&visitor.fd);
    }
    return YD_OK;
}

/* The higher rank calls the lower. A call needs no answer, so nobody waits in a circle. */
static yd_status yd__mesh_link(yd__mesh *mesh, const yd__group_settings *settings, yd_error *err)
{
    yd__roster *roster = &mesh->roster;
    /* All ranks are there, so a request to stop can wait until they can decide on it together. */
    yd__patience patience = yd__patience_of(settings->join_seconds, NULL);
    mesh->links = YD__NEW(int, roster->size);
    if (!mesh->links) return YD__FAIL_MEMORY(err);
    for (int rank = 0; rank < roster->size; rank++) mesh->links[rank] = -1;
    mesh->cube = 1;
    while (mesh->cube * 2 <= roster->size) mesh->cube *= 2;

    for (int rank = 0; rank < roster->size; rank++) {
        if (rank == roster->rank || !yd__mesh_is_neighbour(mesh, rank)) continue;
        YD__TRY(rank < roster->rank ? yd__mesh_call(mesh, rank, &patience, err)
                                    : yd__mesh_await(mesh, rank, &patience, err));
    }
    yd__door_close(roster->door);
    roster->door = NULL;
    return YD_OK;
}

static int yd__mesh_count_local(const yd__roster *roster)
{
    int count = 0;
    for (int rank = 0; rank < roster->size; rank++)
        count += strcmp(roster->members[rank].host, roster->members[roster->rank].host) == 0;
    return count;
}

yd_status yd__mesh_open(yd__mesh *mesh, yd__launch *launch, const yd__group_settings *settings,
                        yd_error *err)
{
    YD__TRY(yd__rendezvous(launch, settings, &mesh->roster, err));
    YD__TRY(yd__watch_start(&mesh->roster, settings, &mesh->watch, err));
    mesh->local_size =
        launch->local_size > 0 ? launch->local_size : yd__mesh_count_local(&mesh->roster);
    yd_status status = yd__mesh_link(mesh, settings, err);
    if (status != YD_OK) yd__watch_raise(mesh->watch, err);
    return status;
}

void yd__mesh_close(yd__mesh *mesh)
{
    yd__watch_stop(mesh->watch);
    for (int rank = 0; mesh->links && rank < mesh->roster.size; rank++)
        yd__socket_close(&mesh->links[rank]);
    yd__free(mesh->links);
    yd__roster_free(&mesh->roster);
}

static void yd__mesh_sleep(const yd__mesh *mesh, const yd__flow *out, const yd__flow *in)
{
    struct pollfd waits[] = {{out->left > 0 ? mesh->links[out->rank] : -1, POLLOUT, 0},
                             {in->left > 0 ? mesh->links[in->rank] : -1, POLLIN, 0},
                             {yd__watch_alarm(mesh->watch), POLLIN, 0}};
    yd__watch_set_activity(mesh->watch, YD__WAITING_FOR_RANK, in->left > 0 ? in->rank : out->rank);
    poll(waits, YD__COUNT(waits), -1);
    yd__watch_set_activity(mesh->watch, YD__WORKING, 0);
}

static void yd__flow_skip(yd__flow *flow, size_t size)
{
    if (size == 0) return; /* an empty flow may point nowhere */
    flow->at += size;
    flow->left -= size;
}

yd_status yd__mesh_advance(yd__mesh *mesh, yd__flow *out, yd__flow *in, yd_error *err)
{
    double spin_until = yd__seconds() + YD__MESH_SPIN_SECONDS;
    for (;;) {
        ssize_t sent = yd__socket_send(mesh->links[out->rank], out->at, out->left);
        if (sent < 0) return yd__mesh_lost(mesh, out->rank, errno, err);
        ssize_t received = yd__socket_receive(mesh->links[in->rank], in->at, in->left);
        if (received < 0) return yd__mesh_lost(mesh, in->rank, errno, err);
        yd__flow_skip(out, sent);
        yd__flow_skip(in, received);
        if (sent > 0 || received > 0) {
            yd__watch_advance(mesh->watch);
            return YD_OK;
        }
        YD__TRY(yd__watch_check(mesh->watch, err));
        if (mesh->waits_without_spin == 0 && yd__seconds() < spin_until) continue;
        if (mesh->waits_without_spin-- == 0) mesh->waits_without_spin = YD__MESH_WAITS_WITHOUT_SPIN;
        yd__mesh_sleep(mesh, out, in);
    }
}

yd_status yd__mesh_finish(yd__mesh *mesh, yd__flow *out, yd__flow *in, yd_error *err)
{
    while (out->left > 0 || in->left > 0) YD__TRY(yd__mesh_advance(mesh, out, in, err));
    return YD_OK;
}
