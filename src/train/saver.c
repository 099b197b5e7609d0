#include "train/saver.h"

#include "base/file.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/zip.h"
#include "train/checkpoint/run_files.h"
#include "train/event_file.h"

#include <assert.h>
#include <math.h>

static_assert(sizeof(yd__result_row) == YD__CHECKPOINT_RESULT_COLUMNS * sizeof(double),
              "a checkpoint holds the rows as plain numbers");

typedef struct yd__save {
    const yd__saver *saver;
    yd__arena arena;
    yd__buffer file, old;
    const char *last;
    mode_t mode;
} yd__save;

static yd_status yd__save_check_finite(const yd__saver *saver, yd_error *err)
{
    const yd__train_state *state = &saver->state;
    for (size_t i = 0; i < yd__model_value_count(saver->model); i++)
        if (!isfinite(state->values[i]) || !isfinite(state->ema[i]))
            return YD__FAIL(err, YD_ERR_NUMERIC,
                            "the weights are no longer finite in epoch %d, and were not saved; try "
                            "a lower lr0",
                            state->next_epoch - (state->next_batch == 0));
    return YD_OK;
}

/* Before each file, since another run may have taken the folder's path. */
static yd_status yd__save_check_folder(const yd__saver *saver, yd_error *err)
{
    if (yd__run_lock_is_at(saver->lock, saver->folder)) return YD_OK;
    return YD__FAIL(err, YD_ERR_IO, "cannot save, since %s was moved or removed", saver->folder);
}

static yd_status yd__save_put(yd__save *save, const char *name, yd_error *err)
{
    const char *path = yd__path_join(&save->arena, save->saver->folder, name);
    YD__TRY(yd__save_check_folder(save->saver, err));
    return path ? yd__file_write_mode(path, &save->file, save->mode, err) : YD__FAIL_MEMORY(err);
}

/* The one that it replaces becomes previous.pt, unless it has been damaged since it was written. */
static yd_status yd__save_put_last(yd__save *save, yd_error *err)
{
    const char *previous = yd__path_join(&save->arena, save->saver->folder, YD__PREVIOUS_PT);
    if (!previous) return YD__FAIL_MEMORY(err);
    yd__zip zip;
    yd_error damage;
    yd_status status = yd__file_read(save->last, SIZE_MAX, &save->old, &damage);
    if (status == YD_OK)
        status = yd__zip_read(save->old.data, save->old.size, &save->arena, &zip, &damage);
    if (status == YD_ERR_MEMORY) return YD__FAIL_MEMORY(err);
    if (status != YD_OK) return yd__save_put(save, YD__LAST_PT, err);
    YD__TRY(yd__save_check_folder(save->saver, err));
    return yd__file_write_keeping(save->last, &save->file, previous, &save->old, err);
}

/* last.pt goes last: once it is there, resuming will not make this epoch's other files again. */
static yd_status yd__save_all(yd__save *save, yd_error *err)
{
    const yd__saver *saver = save->saver;
    const yd__train_state *state = &saver->state;
    const char *results = yd__path_join(&save->arena, saver->folder, "results.csv");
    save->last = yd__path_join(&save->arena, saver->folder, YD__LAST_PT);
    const char *weights = yd__path_folder(&save->arena, save->last);
    if (!results || !weights) return YD__FAIL_MEMORY(err);
    const yd__result_row *rows = (const yd__result_row *)(const void *)state->results;
    YD__TRY(yd__save_check_folder(saver, err));
    YD__TRY(yd__make_folders(weights, err));
    YD__TRY(yd__results_write(results, rows, state->result_count, err));
    YD__TRY(yd__save_check_folder(saver, err));
    YD__TRY(yd__event_file_update(saver->folder, rows, state->result_count, err));
    if (!saver->files.last) return YD_OK;

    YD__TRY(yd__save_check_finite(saver, err));
    save->mode = yd__is_file(save->last) ? yd__file_inherited_mode(save->last) : saver->mode;
    if (saver->files.best) {
        YD__TRY(yd__checkpoint_write_stripped(saver->model, state, &save->file, err));
        YD__TRY(yd__save_put(save, YD__BEST_PT, err));
        yd__buffer_free(&save->file);
    }
    YD__TRY(yd__checkpoint_write_full(saver->model, state, &save->file, err));
    if (saver->files.numbered)
        YD__TRY(yd__save_put(
            save, yd__arena_format(&save->arena, "weights/epoch%d.pt", state->next_epoch - 1),
            err));
    return yd__save_put_last(save, err);
}

static void yd__saver_run(void *context)
{
    yd__saver *saver = (yd__saver *)context;
    yd__save save = YD__ZERO;
    save.saver = saver;
    saver->status = yd__save_all(&save, &saver->error);
    yd__buffer_free(&save.file);
    yd__buffer_free(&save.old);
    yd__arena_free(&save.arena);
    __atomic_store_n(&saver->is_done, true, __ATOMIC_RELEASE);
}

yd_status yd__saver_repeat(yd__saver *saver, const char *folder, yd_error *err)
{
    saver->folder = folder;
    saver->status = YD_OK;
    saver->is_done = false;
    YD__TRY(yd__thread_start(&saver->thread, yd__saver_run, saver, err));
    saver->is_running = true;
    return YD_OK;
}

yd_status yd__saver_start(yd__saver *saver, const char *folder, const yd__train_state *state,
                          yd__save_files files, yd_error *err)
{
    const size_t row_bytes = state->result_count * sizeof(yd__result_row);
    saver->rows.size = 0;
    yd__buffer_append(&saver->rows, state->results, row_bytes);
    if (state->class_maps)
        yd__buffer_append(&saver->rows, state->class_maps,
                          saver->model->class_count * sizeof(double));
    if (saver->rows.failed) return YD__FAIL_MEMORY(err);
    saver->state = *state;
    saver->state.results = (const double *)(const void *)saver->rows.data;
    if (state->class_maps)
        saver->state.class_maps = saver->state.results + row_bytes / sizeof(double);
    saver->files = files;
    return yd__saver_repeat(saver, folder, err);
}

yd_status yd__saver_wait(yd__saver *saver, yd_error *err)
{
    if (saver->is_running) pthread_join(saver->thread, NULL);
    saver->is_running = false;
    if (saver->status != YD_OK) *err = saver->error;
    return saver->status;
}

bool yd__saver_is_done(const yd__saver *saver)
{
    return __atomic_load_n(&saver->is_done, __ATOMIC_ACQUIRE);
}

void yd__saver_close(yd__saver *saver)
{
    yd_error reported;
    yd__saver_wait(saver, &reported);
    yd__buffer_free(&saver->rows);
}
