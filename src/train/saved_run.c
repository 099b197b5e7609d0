#include "train/saved_run.h"

#include "base/file.h"
#include "checkpoint/python_run.h"
#include "dist/notebook.h"
#include "run/run_folder.h"

#include <string.h>

typedef struct yd__saved_search {
    const yd__options *options;
    const yd__log *log;
    yd__arena *arena;
    yd__saved_run *run;
    const char *path; /* of the checkpoint that is meant; NULL to start anew */
} yd__saved_search;

/* False too when memory ran out, which the arena records. */
static bool yd__saved_run_has(const yd__saved_search *search, const char *name)
{
    const char *path = yd__path_join(search->arena, search->run->folder, name);
    return path && yd__is_file(path);
}

static yd__status yd__saved_run_count_rows(const yd__saved_search *search, int *rows,
                                           yd__error *err)
{
    const char *path = yd__path_join(search->arena, search->run->folder, "results.csv");
    if (!path) return YD__FAIL_MEMORY(err);
    yd__buffer text = YD__ZERO;
    const yd__status status =
        yd__is_file(path) ? yd__file_read(path, SIZE_MAX, &text, err) : YD__OK;
    int lines = 0;
    for (size_t i = 0; status == YD__OK && i < text.size; i++) lines += text.data[i] == '\n';
    *rows = YD__MAX(lines - 1, 0);
    yd__buffer_free(&text);
    return status;
}

static yd__status yd__saved_run_find_auto(yd__saved_search *search, yd__error *err)
{
    const char *folder = search->run->folder;
    if (yd__saved_run_has(search, YD__LAST_PT) || yd__saved_run_has(search, YD__PREVIOUS_PT)) {
        search->path = yd__path_join(search->arena, folder, YD__LAST_PT);
        return YD__OK;
    }
    /* A kill can leave best.pt alone only in a run's first save. */
    int rows = 0;
    if (!search->options->nosave && yd__saved_run_has(search, YD__BEST_PT))
        YD__TRY(yd__saved_run_count_rows(search, &rows, err));
    if (rows > 1)
        return YD__FAIL(err, YD__ERR_RESUME,
                        "--resume auto: %s has results and a best.pt but no last.pt, and a new run "
                        "would replace them; choose another --name, or remove the folder",
                        folder);
    YD__INFO(search->log, "--resume auto: %s has no checkpoint yet, so the run starts", folder);
    return YD__OK;
}

/* A checkpoint outside a weights folder makes a run folder of the one that it lies in. */
static yd__status yd__saved_run_check_lone(const yd__saved_search *search, yd__error *err)
{
    const char *folder = search->run->folder;
    if (yd__saved_run_has(search, YD__LAST_PT))
        return YD__FAIL(err, YD__ERR_RESUME,
                        "resuming %s would replace the run in %s; to continue that run, give "
                        "--resume %s, or else move the file to a folder of its own",
                        search->path, folder, folder);
    if (yd__saved_run_has(search, "hyp.yaml") && !yd__saved_run_has(search, "opt.yaml"))
        return YD__FAIL(err, YD__ERR_RESUME,
                        "resuming %s would replace the hyp.yaml beside it; move the file to a "
                        "folder of its own",
                        search->path);
    return YD__OK;
}

static yd__status yd__saved_run_parse(const char *path, yd__checkpoint **checkpoint, yd__error *err)
{
    return yd__is_file(path) ? yd__checkpoint_open(path, checkpoint, err)
                             : YD__FAIL(err, YD__ERR_INPUT, "%s is missing", path);
}

static yd__status yd__saved_run_read_last(const yd__saved_search *search, yd__error *err)
{
    yd__saved_run *run = search->run;
    const yd__status status = yd__saved_run_parse(search->path, &run->checkpoint, err);
    if (status != YD__ERR_INPUT || !yd__saved_run_has(search, YD__PREVIOUS_PT)) return status;
    const char *previous = yd__path_join(search->arena, run->folder, YD__PREVIOUS_PT);
    if (!previous) return YD__FAIL_MEMORY(err);
    YD__WARN(search->log, "%s. Falling back to the previous checkpoint, %s", err->text, previous);
    run->is_stand_in = true;
    return yd__saved_run_parse(previous, &run->checkpoint, err);
}

static yd__status yd__saved_run_read(const yd__saved_search *search, yd__error *err)
{
    yd__saved_run *run = search->run;
    const char *holder = yd__path_folder(search->arena, search->path);
    if (!holder) return YD__FAIL_MEMORY(err);
    const bool is_lone = strcmp(holder, run->folder) == 0;
    if (is_lone) YD__TRY(yd__saved_run_check_lone(search, err));
    if (!is_lone && strcmp(yd__path_name(search->path), "last.pt") == 0) {
        YD__TRY(yd__saved_run_read_last(search, err));
    } else {
        YD__TRY(yd__saved_run_parse(search->path, &run->checkpoint, err));
        run->is_stand_in = true;
    }
    if (!yd__checkpoint_is_pythons(run->checkpoint)) return YD__OK;
    run->is_stand_in = true;
    return yd__python_run_convert(&run->checkpoint, run->folder, search->options, search->log, err);
}

static yd__status yd__saved_run_locate(yd__saved_search *search, const char *note, yd__error *err)
{
    yd__options asked = *search->options;
    if (note[0] == YD__NOTE_NEW_RUN) {
        search->run->folder = yd__arena_text(search->arena, note + 1, strlen(note + 1));
        return YD__OK;
    }
    if (note[0] == YD__NOTE_CHECKPOINT) {
        asked.resume = note + 1;
    } else if (yd__options_resume_auto(&asked)) {
        search->run->folder = yd__run_folder_base(&asked, search->arena);
        return YD__OK;
    }
    if (!asked.resume) return YD__OK;
    return yd__run_folder_find(&asked, search->arena, &search->path, &search->run->folder, err);
}

yd__status yd__saved_run_open(const yd__options *options, int notebook, const yd__log *log,
                              yd__arena *arena, yd__run_lock *lock, yd__saved_run *run,
                              yd__error *err)
{
    yd__saved_search search = {options, log, arena, run, NULL};
    char note[YD__NOTEBOOK_SIZE];
    memset(run, 0, sizeof *run);
    yd__notebook_read(notebook, note);
    YD__TRY(yd__saved_run_locate(&search, note, err));
    if (run->folder) YD__TRY(yd__run_lock_take(lock, run->folder, false, log, err));
    if (run->folder && !search.path && yd__options_resume_auto(options))
        YD__TRY(yd__saved_run_find_auto(&search, err));
    if (arena->failed) return YD__FAIL_MEMORY(err);
    if (!search.path || !run->folder) return YD__OK;
    YD__TRY(yd__saved_run_read(&search, err));
    yd__run_folder_note(notebook, YD__NOTE_CHECKPOINT, search.path);
    return YD__OK;
}
