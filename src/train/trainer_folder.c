/* Which folder a training run writes into: rank 0's, and under --save-on-each-node one on each
 * other machine. A run holds its folder's lock, and writes only while the folder's path leads to
 * that. */
#include "train/trainer.h"

#include "base/file.h"
#include "base/text.h"
#include "dist/collectives.h"
#include "dist/token.h"
#include "train/checkpoint/run_folder.h"

#include <string.h>

/* What rank 0 tells the ranks that keep copies. Its folder's path follows. */
typedef struct yd__folder_leader {
    uint64_t run_id, job;
} yd__folder_leader;

static bool yd__folder_starts_anew(const yd__trainer *t)
{
    return !t->checkpoint || t->branches;
}

/* A run that starts under --resume auto goes where it is told to, or nowhere. */
static yd_status yd__folder_check_start(yd__trainer *t, yd_error *err)
{
    if (t->checkpoint || t->saved.restarted_id || t->is_trial) return YD_OK;
    const yd__value *opt = yd__options_to_value(&t->options, &t->hyp, t->folder, &t->arena);
    return t->arena.failed ? YD__FAIL_MEMORY(err) : yd__saved_run_check_start(&t->saved, opt, err);
}

static yd_status yd__folder_move_earlier_run(yd__trainer *t, yd_error *err)
{
    const char *aside = NULL;
    YD__TRY(yd__run_files_move_aside(t->folder, &t->arena, &aside, err));
    if (aside)
        YD__WARN(t->session->log, "--exist-ok: the earlier run's files are now in %s", aside);
    return YD_OK;
}

static yd_status yd__folder_lock(yd__trainer *t, yd_error *err)
{
    if (!yd__run_lock_is_at(&t->lock, t->folder) && t->lock.is_held)
        return YD__FAIL(err, YD_ERR_RESUME, "%s was moved or removed while the run was set up",
                        t->folder);
    YD__TRY(yd__make_folders(t->folder, err));
    return yd__run_lock_take(&t->lock, t->folder, true, t->session->log, err);
}

/* The identity is written before any checkpoint that carries it. */
static yd_status yd__folder_take(yd__trainer *t, yd_error *err)
{
    const bool is_automatic = yd__saved_run_is_automatic(&t->saved);
    uint64_t folder_id = 0;
    if (is_automatic) YD__TRY(yd__folder_check_start(t, err));
    YD__TRY(yd__folder_lock(t, err));
    if (!t->checkpoint && !is_automatic) YD__TRY(yd__folder_move_earlier_run(t, err));
    yd__run_files_remove_drafts(t->folder, &t->arena);
    YD__TRY(yd__run_id_read(t->folder, &t->arena, &folder_id, err));
    if (!t->state.run_id) {
        const bool keeps_id = folder_id && (!yd__folder_starts_anew(t) || t->saved.restarted_id);
        t->state.run_id = keeps_id ? folder_id : t->lock.job;
        t->has_unsaved_state = true;
    }
    if (folder_id != t->state.run_id)
        YD__TRY(yd__run_id_write(t->folder, &t->arena, t->state.run_id, err));

    const char *best = yd__path_join(&t->arena, t->folder, YD__BEST_PT);
    const char *weights = yd__path_folder(&t->arena, best);
    if (!weights) return YD__FAIL_MEMORY(err);
    YD__TRY(yd__make_folders(weights, err));
    return t->best_file.size > 0 && !t->branches ? yd__file_write(best, &t->best_file, err) : YD_OK;
}

static yd_status yd__folder_open_first(yd__trainer *t, yd_error *err)
{
    YD__TRY(yd__token_nonce(&t->lock.job, err)); /* also the identity of a run that it starts */
    t->folder = t->saved.folder;
    if (!t->folder) YD__TRY(yd__run_folder_claim(&t->options, &t->arena, &t->folder, err));
    if (t->branches)
        YD__WARN(t->session->log, "%s, so the run branches into a new folder, %s",
                 t->saved.branch_reason, t->folder);
    return yd__folder_take(t, err);
}

/* A copy has the path of rank 0's folder, with a number if another run has that on this machine. */
static yd_status yd__folder_open_copy(yd__trainer *t, const char *first, yd_error *err)
{
    yd__saved_run *saved = &t->saved;
    yd__run_files files;
    const bool is_fixed = saved->folder != NULL;
    const char *path = is_fixed ? saved->folder : first;
    /* Listing it also makes NFS forget that it had no lock a moment ago. */
    YD__TRY(yd__make_folders(path, err));
    YD__TRY(yd__run_files_list(path, &t->arena, &files, err));
    if (yd__run_lock_is_of_job(path, t->lock.job)) return YD_OK;

    saved->folder = path;
    if (!yd__folder_starts_anew(t))
        YD__TRY(yd__saved_run_check_folder(saved, t->checkpoint, err));
    else if (!is_fixed && files.count > 0 && !t->options.exist_ok)
        saved->folder = NULL;
    t->folder = saved->folder;
    if (!t->folder) YD__TRY(yd__run_folder_make_new(path, &t->arena, &t->folder, err));
    return yd__folder_take(t, err);
}

/* The ranks go in turn, so that of those that see one folder, the first takes it. */
static yd_status yd__folder_open_copies(yd__trainer *t, yd_error *err)
{
    yd__group *group = t->session->group;
    yd__folder_leader leader = {t->state.run_id, t->lock.job};
    yd__buffer path = YD__ZERO;
    YD__TRY(yd__group_broadcast_bytes(group, &leader, sizeof leader, err));
    t->has_unsaved_state |= t->state.run_id != leader.run_id;
    t->state.run_id = leader.run_id;
    t->lock.job = leader.job;
    if (t->folder) yd__buffer_format(&path, "%s", t->folder);
    const yd_status status = yd__group_broadcast(group, &path, err);
    const char *first = status == YD_OK ? yd__arena_text(&t->arena, path.data, path.size) : NULL;
    yd__buffer_free(&path);
    YD__TRY(status);
    if (!first) return YD__FAIL_MEMORY(err);

    bool is_waiting = !yd__trainer_leads(t) && yd__trainer_is_first_on_machine(t);
    for (;;) {
        const int64_t own_turn = yd__group_size(group) - yd__group_rank(group);
        int64_t turn = is_waiting ? own_turn : 0;
        YD__TRY(yd__group_max(group, &turn, 1, err));
        if (turn == 0) return YD_OK;
        const yd_status opened = turn == own_turn ? yd__folder_open_copy(t, first, err) : YD_OK;
        YD__TRY(yd__share_interruption(group, opened, err));
        is_waiting &= turn != own_turn;
    }
}

yd_status yd__trainer_open_folder(yd__trainer *t, yd_error *err)
{
    const yd_status opened = yd__trainer_leads(t) ? yd__folder_open_first(t, err) : YD_OK;
    YD__TRY(yd__share_interruption(t->session->group, opened, err));
    if (t->options.save_on_each_node) YD__TRY(yd__folder_open_copies(t, err));
    yd__buffer_free(&t->best_file);
    return YD_OK;
}

/* The lock's file is gone. If nothing else is, the run stays. */
static yd_status yd__folder_replace(yd__trainer *t, yd_error *err)
{
    const char *old = t->folder;
    uint64_t id = 0;
    yd__run_lock_release(&t->lock);
    t->lock.lease_seconds = 0;
    t->lock.group = NULL; /* a stop must not cut short the save that it has asked for */
    YD__TRY(yd__run_id_read(old, &t->arena, &id, err));
    if (id == t->state.run_id && yd__run_lock_take(&t->lock, old, true, NULL, err) == YD_OK)
        return YD_OK;
    if (t->is_trial) return YD__FAIL(err, YD_ERR_IO, "%s was removed", old);

    YD__TRY(yd__run_folder_make_new(old, &t->arena, &t->folder, err));
    YD__WARN(t->session->log, "the run's folder %s was removed, so it goes on in a new one, %s",
             old, t->folder);
    t->has_unsaved_state = true;
    t->state.best_fitness = 0; /* best.pt went with it */
    YD__TRY(yd__folder_lock(t, err));
    YD__TRY(yd__run_id_write(t->folder, &t->arena, t->state.run_id, err));
    return yd__trainer_write_settings(t, err);
}

yd_status yd__trainer_follow_folder(yd__trainer *t, yd_error *err)
{
    if (!t->folder || yd__run_lock_is_at(&t->lock, t->folder)) return YD_OK;
    const char *moved = yd__run_lock_find(&t->lock, &t->arena);
    if (t->arena.failed) return YD__FAIL_MEMORY(err);
    if (moved) {
        YD__WARN(t->session->log, "the run's folder %s was moved, so it goes on in %s", t->folder,
                 moved);
        t->folder = moved;
    } else {
        YD__TRY(yd__folder_replace(t, err));
    }
    yd__run_note_write(yd__session_notebook(t->session), t->state.run_id, t->folder);
    return YD_OK;
}
