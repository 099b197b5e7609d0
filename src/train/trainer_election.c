/* Finding the checkpoint that a job resumes from, and giving it to all ranks. It is rank 0's, but
 * under --resume auto and after a restart it is the one with the most steps on any machine. */
#include "train/trainer.h"

#include "base/file.h"
#include "base/random.h"
#include "base/text.h"
#include "dist/collectives.h"
#include "train/checkpoint/run_folder.h"
#include "train/run_owner.h"

#include <string.h>
#include <sys/stat.h>

/* What a rank that has a checkpoint tells the others. */
typedef struct yd__candidate {
    yd__run_position position;
    int rank;
    char path[1020];
} yd__candidate;

/* Equal on machines that see one file, which only rank 0 then has to read. */
static uint64_t yd__election_stamp(const char *path)
{
    struct stat file;
    if (!path || stat(path, &file) != 0) return 0;
    const int64_t facts[] = {file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec};
    return yd__hash(0, facts, sizeof facts);
}

static yd_status yd__election_read_own(yd__trainer *t, yd_error *err)
{
    yd__saved_run *saved = &t->saved;
    const int notebook = yd__session_notebook(t->session);
    const bool leads = yd__trainer_leads(t);
    const yd_status located = leads ? yd__saved_run_locate(saved, notebook, &t->lock, err) : YD_OK;
    YD__TRY(yd__share_interruption(t->session->group, located, err));
    struct {
        uint64_t is_automatic, stamp;
    } leader = {yd__saved_run_is_automatic(saved) && !t->is_trial, yd__election_stamp(saved->path)};
    YD__TRY(yd__group_broadcast_bytes(t->session->group, &leader, sizeof leader, err));
    if (!leads && leader.is_automatic && yd__trainer_is_first_on_machine(t)) {
        YD__TRY(yd__saved_run_locate(saved, notebook, NULL, err));
        if (leader.stamp && yd__election_stamp(saved->path) == leader.stamp) saved->path = NULL;
    }
    return yd__saved_run_read(saved, &t->checkpoint, err);
}

static const char *yd__election_name(yd__trainer *t, const yd__candidate *candidate)
{
    return yd__arena_format(&t->arena, "%s on %s (rank %d)", candidate->path,
                            yd__group_host(t->session->group, candidate->rank), candidate->rank);
}

/* The lowest rank wins a tie. */
static yd_status yd__election_choose(yd__trainer *t, const yd__buffer *all, yd__candidate *winner,
                                     yd_error *err)
{
    const yd__candidate *candidates = (const yd__candidate *)(const void *)all->data;
    for (size_t i = 0; i < all->size / sizeof *candidates; i++) {
        const uint64_t id = candidates[i].position.run_id;
        for (size_t other = 0; other < i; other++) {
            const uint64_t other_id = candidates[other].position.run_id;
            if (!id || !other_id || id == other_id) continue;
            const char *first = yd__election_name(t, &candidates[other]);
            const char *second = yd__election_name(t, &candidates[i]);
            if (!first || !second) return YD__FAIL_MEMORY(err);
            return YD__FAIL(err, YD_ERR_RESUME,
                            "the job's machines have checkpoints of different runs: %s, and %s. "
                            "Move one of the run folders away, or choose another --name",
                            first, second);
        }
        if (i == 0 || yd__position_is_after(candidates[i].position, winner->position))
            *winner = candidates[i];
    }
    return YD_OK;
}

/* The winner's rank is -1 if no rank has a checkpoint. */
static yd_status yd__election_hold(yd__trainer *t, yd__candidate *winner, yd_error *err)
{
    yd__candidate own = YD__ZERO;
    yd__buffer mine = YD__ZERO, all = YD__ZERO;
    if (t->checkpoint) {
        own.position = yd__checkpoint_position(t->checkpoint);
        own.rank = yd__group_rank(t->session->group);
        yd__format(own.path, sizeof own.path, "%s", t->checkpoint->source);
        yd__buffer_append(&mine, &own, sizeof own);
    }
    winner->rank = -1;
    yd_status status = yd__group_gather(t->session->group, &mine, &all, NULL, err);
    if (status == YD_OK) status = yd__election_choose(t, &all, winner, err);
    yd__buffer_free(&mine);
    yd__buffer_free(&all);
    return status;
}

/* Gives the other ranks the contents of the buffer of rank `from`. */
static yd_status yd__election_send(yd__group *group, int from, yd__buffer *bytes, yd_error *err)
{
    const yd__buffer nothing = YD__ZERO;
    if (from == 0) return yd__group_broadcast(group, bytes, err);
    if (yd__group_rank(group) != from) return yd__group_gather(group, &nothing, bytes, NULL, err);
    yd__buffer echo = YD__ZERO;
    const yd_status status = yd__group_gather(group, bytes, &echo, NULL, err);
    yd__buffer_free(&echo);
    return status;
}

static yd_status yd__election_receive(yd__trainer *t, const yd__candidate *winner, yd_error *err)
{
    yd__buffer bytes = YD__ZERO;
    const char *source = winner->rank == 0 ? winner->path : yd__election_name(t, winner);
    if (!source) return YD__FAIL_MEMORY(err);
    yd__checkpoint_close(t->checkpoint);
    t->checkpoint = NULL;
    t->saved.path = NULL;
    t->saved.is_stand_in = true;
    t->saved.is_pythons = t->saved.is_pythons_folder = false;
    yd_status status = yd__election_send(t->session->group, winner->rank, &bytes, err);
    if (status == YD_OK) status = yd__checkpoint_parse(&bytes, source, &t->checkpoint, err);
    yd__buffer_free(&bytes);
    return status;
}

/* A folder that takes the checkpoint from another machine needs the run's best.pt as well. */
static yd_status yd__election_send_best(yd__trainer *t, int from, yd_error *err)
{
    yd__group *group = t->session->group;
    if (yd__group_rank(group) != from) return yd__election_send(group, from, &t->best_file, err);
    const char *path = yd__path_join(&t->arena, t->saved.folder, YD__BEST_PT);
    yd__checkpoint *best = NULL;
    yd__buffer nothing = YD__ZERO;
    yd_error absent;
    if (!path || yd__checkpoint_open(path, &best, &absent) == YD_ERR_MEMORY)
        return YD__FAIL_MEMORY(err);
    const bool has_best = best && yd__is_same_run(best, t->checkpoint, &t->arena);
    const yd_status status =
        yd__election_send(group, from, has_best ? &best->bytes : &nothing, err);
    yd__checkpoint_close(best);
    return status;
}

/* Rank 0 decides whether the run goes on in its folder. */
static yd_status yd__election_check_folder(yd__trainer *t, yd_error *err)
{
    yd__saved_run *saved = &t->saved;
    if (!saved->folder) return YD_OK;
    if (!t->checkpoint) {
        if (!saved->restarted_id && !t->is_trial)
            YD__TRY(yd__saved_run_check_start(saved, NULL, err));
        YD__INFO(saved->log, "%s has no checkpoint yet, so the run starts", saved->folder);
        return YD_OK;
    }
    YD__TRY(yd__saved_run_check_folder(saved, t->checkpoint, err));
    t->folder = saved->folder;
    if (t->folder) return yd__run_lock_take(&t->lock, t->folder, false, saved->log, err);
    yd__run_lock_release(&t->lock);
    return YD_OK;
}

yd_status yd__trainer_find_saved_run(yd__trainer *t, yd_error *err)
{
    yd__group *group = t->session->group;
    yd__candidate winner = YD__ZERO;
    YD__TRY(yd__group_agree(group, t->options.resume != NULL, "use of --resume", err));
    YD__TRY(
        yd__group_agree(group, t->options.save_on_each_node, "use of --save-on-each-node", err));
    YD__TRY(
        yd__group_agree(group, t->options.allow_data_change, "use of --allow-data-change", err));
    YD__TRY(yd__election_read_own(t, err));
    YD__TRY(yd__election_hold(t, &winner, err));
    if (winner.rank == yd__group_rank(group))
        YD__TRY(yd__election_send(group, winner.rank, &t->checkpoint->bytes, err));
    else if (winner.rank >= 0)
        YD__TRY(yd__election_receive(t, &winner, err));
    if (winner.rank > 0 || (winner.rank == 0 && t->options.save_on_each_node))
        YD__TRY(yd__election_send_best(t, winner.rank, err));

    const yd_status checked = yd__trainer_leads(t) ? yd__election_check_folder(t, err) : YD_OK;
    YD__TRY(yd__share_interruption(group, checked, err));
    t->branches = t->saved.branch_reason != NULL;
    return yd__group_broadcast_bytes(group, &t->branches, sizeof t->branches, err);
}
