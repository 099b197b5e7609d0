/* Finding the checkpoint that a job resumes from, and giving it to all ranks. It is rank 0's, but
 * under --resume auto and after a restart it is the one with the most steps on any machine. */
#include "train/checkpoint/resume.h"

#include "base/file.h"
#include "base/random.h"
#include "base/text.h"
#include "dist/collectives.h"
#include "dist/system.h"
#include "train/checkpoint/run_owner.h"
#include "train/checkpoint/run_path.h"

#include <sys/stat.h>

/* Describes the checkpoint that one rank has. */
typedef struct yd__resume_candidate {
    yd__run_position position;
    int rank;
    char path[1020];
} yd__resume_candidate;

/* A hash of the size and time. If a machine gets the same as rank 0, the file is shared, and only
 * rank 0 reads it. */
static uint64_t yd__resume_stamp(const char *path)
{
    struct stat file;
    if (!path || stat(path, &file) != 0) return 0;
    const struct timespec modified = yd__system_modified(&file);
    const int64_t facts[] = {file.st_size, modified.tv_sec, modified.tv_nsec};
    return yd__hash(0, facts, sizeof facts);
}

static yd_status yd__resume_read_own(yd__resume *resume, yd__run_lock *lock, yd_error *err)
{
    yd__run *run = resume->run;
    yd__saved_run *saved = &resume->saved;
    const int restart_state = yd__session_restart_state(run->session);
    const bool is_root = yd__run_is_root(run);
    const yd_status located =
        is_root ? yd__saved_run_locate(saved, restart_state, lock, err) : YD_OK;
    YD__TRY(yd__group_share_stop(run->session->group, located, err));
    struct {
        uint64_t is_automatic, stamp;
    } root = {yd__saved_run_is_automatic(saved) && !run->is_trial, yd__resume_stamp(saved->path)};
    YD__TRY(yd_group_broadcast(run->session->group, &root, sizeof root, err));
    if (!is_root && root.is_automatic && yd__run_is_local_root(run)) {
        YD__TRY(yd__saved_run_locate(saved, restart_state, NULL, err));
        if (root.stamp && yd__resume_stamp(saved->path) == root.stamp) saved->path = NULL;
    }
    return yd__saved_run_read(saved, &resume->checkpoint, err);
}

static const char *yd__resume_name(yd__resume *resume, const yd__resume_candidate *candidate)
{
    yd__run *run = resume->run;
    return yd__arena_format(&run->arena, "%s on %s (rank %d)", candidate->path,
                            yd__group_host(run->session->group, candidate->rank), candidate->rank);
}

/* The lowest rank wins a tie. */
static yd_status yd__resume_choose(yd__resume *resume, const yd__buffer *all,
                                   yd__resume_candidate *newest, yd_error *err)
{
    const yd__resume_candidate *candidates = (const yd__resume_candidate *)(const void *)all->data;
    for (size_t i = 0; i < all->size / sizeof *candidates; i++) {
        const uint64_t id = candidates[i].position.run_id;
        for (size_t other = 0; other < i; other++) {
            const uint64_t other_id = candidates[other].position.run_id;
            if (!id || !other_id || id == other_id) continue;
            const char *first = yd__resume_name(resume, &candidates[other]);
            const char *second = yd__resume_name(resume, &candidates[i]);
            if (!first || !second) return YD__FAIL_MEMORY(err);
            return YD__FAIL(err, YD_ERR_RESUME,
                            "the job's machines have checkpoints of different runs: %s, and %s. "
                            "Move one of the run folders away, or choose another --name",
                            first, second);
        }
        if (i == 0 || yd__position_is_after(candidates[i].position, newest->position))
            *newest = candidates[i];
    }
    return YD_OK;
}

/* newest->rank is -1 if no rank has a checkpoint. */
static yd_status yd__resume_find_newest(yd__resume *resume, yd__resume_candidate *newest,
                                        yd_error *err)
{
    yd__run *run = resume->run;
    yd__resume_candidate own = YD__ZERO;
    yd__buffer mine = YD__ZERO, all = YD__ZERO;
    if (resume->checkpoint) {
        own.position = yd__checkpoint_position(resume->checkpoint);
        own.rank = yd_group_rank(run->session->group);
        yd__format(own.path, sizeof own.path, "%s", resume->checkpoint->source);
        yd__buffer_append(&mine, &own, sizeof own);
    }
    newest->rank = -1;
    yd_status status = yd__group_all_gather_buffer(run->session->group, &mine, &all, NULL, err);
    if (status == YD_OK) status = yd__resume_choose(resume, &all, newest, err);
    yd__buffer_free(&mine);
    yd__buffer_free(&all);
    return status;
}

/* Gives the other ranks the contents of the buffer of rank `from`. */
static yd_status yd__resume_send(yd_group *group, int from, yd__buffer *bytes, yd_error *err)
{
    const yd__buffer nothing = YD__ZERO;
    if (from == 0) return yd__group_broadcast_buffer(group, bytes, err);
    if (yd_group_rank(group) != from)
        return yd__group_all_gather_buffer(group, &nothing, bytes, NULL, err);
    yd__buffer echo = YD__ZERO;
    const yd_status status = yd__group_all_gather_buffer(group, bytes, &echo, NULL, err);
    yd__buffer_free(&echo);
    return status;
}

static yd_status yd__resume_receive(yd__resume *resume, const yd__resume_candidate *newest,
                                    yd_error *err)
{
    yd__buffer bytes = YD__ZERO;
    const char *source = newest->rank == 0 ? newest->path : yd__resume_name(resume, newest);
    if (!source) return YD__FAIL_MEMORY(err);
    yd__checkpoint_close(resume->checkpoint);
    resume->checkpoint = NULL;
    resume->saved.path = NULL;
    resume->saved.is_fallback = true;
    resume->saved.is_from_python = resume->saved.is_python_run_folder = false;
    yd_status status = yd__resume_send(resume->run->session->group, newest->rank, &bytes, err);
    if (status == YD_OK) status = yd__checkpoint_parse(&bytes, source, &resume->checkpoint, err);
    yd__buffer_free(&bytes);
    return status;
}

/* A folder that takes the checkpoint from another machine needs the run's best.pt as well. */
static yd_status yd__resume_send_best(yd__resume *resume, int from, yd_error *err)
{
    yd__run *run = resume->run;
    yd_group *group = run->session->group;
    if (yd_group_rank(group) != from) return yd__resume_send(group, from, &resume->best_file, err);
    const char *path = yd__path_join(&run->arena, resume->saved.folder, YD__BEST_PT);
    yd__checkpoint *best = NULL;
    yd__buffer nothing = YD__ZERO;
    yd_error absent;
    if (!path || yd__checkpoint_open(path, &best, &absent) == YD_ERR_MEMORY)
        return YD__FAIL_MEMORY(err);
    const bool has_best = best && yd__is_same_run(best, resume->checkpoint, &run->arena);
    const yd_status status = yd__resume_send(group, from, has_best ? &best->bytes : &nothing, err);
    yd__checkpoint_close(best);
    return status;
}

/* Rank 0 decides whether the run goes on in its folder. */
static yd_status yd__resume_check_folder(yd__resume *resume, yd__run_lock *lock, yd_error *err)
{
    yd__saved_run *saved = &resume->saved;
    if (!saved->folder) return YD_OK;
    if (!resume->checkpoint) {
        if (!saved->restarted_id && !resume->run->is_trial)
            YD__TRY(yd__saved_run_check_start(saved, NULL, err));
        YD__INFO(saved->log, "%s has no checkpoint yet, so the run starts", saved->folder);
        return YD_OK;
    }
    YD__TRY(yd__saved_run_check_folder(saved, resume->checkpoint, err));
    if (saved->folder) return yd__run_lock_take(lock, saved->folder, false, saved->log, err);
    yd__run_lock_release(lock);
    return YD_OK;
}

yd_status yd__resume_search(yd__resume *resume, yd__run_lock *lock, yd_error *err)
{
    yd__run *run = resume->run;
    yd_group *group = run->session->group;
    yd__resume_candidate newest = YD__ZERO;
    YD__TRY(yd__group_agree(group, run->options.resume != NULL, "use of --resume", err));
    YD__TRY(
        yd__group_agree(group, run->options.save_on_each_node, "use of --save-on-each-node", err));
    YD__TRY(
        yd__group_agree(group, run->options.allow_data_change, "use of --allow-data-change", err));
    YD__TRY(yd__resume_read_own(resume, lock, err));
    YD__TRY(yd__resume_find_newest(resume, &newest, err));
    if (newest.rank == yd_group_rank(group))
        YD__TRY(yd__resume_send(group, newest.rank, &resume->checkpoint->bytes, err));
    else if (newest.rank >= 0)
        YD__TRY(yd__resume_receive(resume, &newest, err));
    if (newest.rank > 0 || (newest.rank == 0 && run->options.save_on_each_node))
        YD__TRY(yd__resume_send_best(resume, newest.rank, err));

    const yd_status checked =
        yd__run_is_root(run) ? yd__resume_check_folder(resume, lock, err) : YD_OK;
    YD__TRY(yd__group_share_stop(group, checked, err));
    resume->branches = resume->saved.branch_reason != NULL;
    return yd_group_broadcast(group, &resume->branches, sizeof resume->branches, err);
}
