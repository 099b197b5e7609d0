#include "train/saver.h"

#include "base/file.h"
#include "base/text.h"
#include "base/thread.h"
#include "format/zip.h"
#include "run/run_folder.h"
#include "train/event_file.h"

#include <assert.h>
#include <math.h>

static_assert(sizeof(yd__result_row) == YD__CHECKPOINT_RESULT_COLUMNS * sizeof(double),
              "a checkpoint holds the rows as plain numbers");

typedef struct yd__save {
    const yd__saver *saver;
    yd__arena arena;
    yd__buffer file, old;
} yd__save;

static yd__status yd__save_check_finite(const yd__saver *saver, yd__error *err)
{
    const yd__train_state *state = &saver->state;
    for (size_t i = 0; i < yd__model_value_count(saver->model); i++)
        if (!isfinite(state->values[i]) || !isfinite(state->ema[i]))
            return YD__FAIL(err, YD__ERR_NUMERIC,
                            "the weights are no longer finite in epoch %d, and were not saved; try "
                            "a lower lr0",
                            state->next_epoch - (state->next_batch == 0));
    return YD__OK;
}

static yd__status yd__save_put(yd__save *save, const char *name, yd__error *err)
{
    const char *path = yd__path_join(&save->arena, save->saver->folder, name);
    return path ? yd__file_write(path, &save->file, err) : YD__FAIL_MEMORY(err);
}

/* The one that it replaces becomes previous.pt, unless it has been damaged since it was written. */
static yd__status yd__save_put_last(yd__save *save, yd__error *err)
{
    const char *last = yd__path_join(&save->arena, save->saver->folder, YD__LAST_PT);
    const char *previous = yd__path_join(&save->arena, save->saver->folder, YD__PREVIOUS_PT);
    if (!last || !previous) return YD__FAIL_MEMORY(err);
    yd__zip zip;
    yd__error damage;
    yd__status status = yd__file_read(last, SIZE_MAX, &save->old, &damage);
    if (status == YD__OK)
        status = yd__zip_read(save->old.data, save->old.size, &save->arena, &zip, &damage);
    if (status == YD__ERR_MEMORY) return YD__FAIL_MEMORY(err);
    const bool is_whole = status == YD__OK;
    YD__TRY(yd__file_write_keeping(last, &save->file, is_whole ? previous : NULL, &save->old, err));
    yd__run_folder_note(save->saver->notebook, YD__NOTE_CHECKPOINT, last);
    return YD__OK;
}

/* last.pt goes last: once it is there, resuming will not make this epoch's other files again. */
static yd__status yd__save_all(yd__save *save, yd__error *err)
{
    const yd__saver *saver = save->saver;
    const yd__train_state *state = &saver->state;
    const char *results = yd__path_join(&save->arena, saver->folder, "results.csv");
    if (!results) return YD__FAIL_MEMORY(err);
    const yd__result_row *rows = (const yd__result_row *)(const void *)state->results;
    YD__TRY(yd__results_write(results, rows, state->result_count, err));
    YD__TRY(yd__event_file_update(saver->folder, rows, state->result_count, err));
    if (!saver->files.last) return YD__OK;

    YD__TRY(yd__save_check_finite(saver, err));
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

yd__status yd__saver_start(yd__saver *saver, const yd__train_state *state, yd__save_files files,
                           yd__error *err)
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
    saver->is_done = false;
    YD__TRY(yd__thread_start(&saver->thread, yd__saver_run, saver, err));
    saver->is_running = true;
    return YD__OK;
}

yd__status yd__saver_wait(yd__saver *saver, yd__error *err)
{
    if (saver->is_running) pthread_join(saver->thread, NULL);
    saver->is_running = false;
    if (saver->status != YD__OK) *err = saver->error;
    return saver->status;
}

yd__status yd__saver_check(yd__saver *saver, yd__error *err)
{
    return __atomic_load_n(&saver->is_done, __ATOMIC_ACQUIRE) ? yd__saver_wait(saver, err) : YD__OK;
}

void yd__saver_close(yd__saver *saver)
{
    yd__error reported;
    yd__saver_wait(saver, &reported);
    yd__buffer_free(&saver->rows);
}
