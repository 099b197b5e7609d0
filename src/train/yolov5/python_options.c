/* The options of YOLOv5's releases since v2.0, brought to today's keys. */
#include "train/yolov5/yolov5.h"

#include "base/file.h"
#include "base/yaml.h"

#include <string.h>

/* Old keys that are translated below, or that say how the run was placed or logged. */
static const char *const yd__python_old_keys[] = {
    "img_size",    "notest",       "adam",   "linear_lr", "total_batch_size", "world_size",
    "global_rank", "cache_images", "logdir", "log_imgs",  "log_artifacts",    "artifact_alias"};

static bool yd__python_is_old_key(const char *key)
{
    for (int i = 0; i < YD__COUNT(yd__python_old_keys); i++)
        if (strcmp(key, yd__python_old_keys[i]) == 0) return true;
    return false;
}

static bool yd__python_is_true(const yd__value *map, const char *key)
{
    const yd__value *value = yd__value_get(map, key);
    return yd__value_is(value, YD__VALUE_BOOL) && value->integer;
}

static void yd__python_translate(const yd__value *old, yd__value *map, yd__arena *arena)
{
    yd__value *size = yd__value_get(old, "img_size"), *notest = yd__value_get(old, "notest");
    yd__value *total = yd__value_get(old, "total_batch_size");
    if (yd__value_is_sequence(size) && size->count > 0) size = size->items[0];
    if (size && !yd__value_get(old, "imgsz")) yd__value_set(arena, map, "imgsz", size);
    if (notest && !yd__value_get(old, "noval")) yd__value_set(arena, map, "noval", notest);
    if (total) yd__value_set(arena, map, "batch_size", total); /* `batch_size` was one GPU's */
    if (!yd__value_get(old, "optimizer") && yd__python_is_true(old, "adam"))
        yd__value_set_text(arena, map, "optimizer", "Adam");
    if (!yd__value_get(old, "cos_lr"))
        yd__value_set_bool(arena, map, "cos_lr", !yd__python_is_true(old, "linear_lr"));
    if (!yd__value_get(old, "patience")) yd__value_set_int(arena, map, "patience", 0);
    /* The run is where its files lie, and the earliest releases had no name for it. */
    const yd__value *name = yd__value_get(map, "name");
    if (!name || !name->text || !name->text[0]) yd__value_set_text(arena, map, "name", "exp");
}

/* The run's own hyp.yaml comes first: the file that it was copied from may have been edited. */
static yd_status yd__python_hyp(yd__value *map, const char *folder, const char *source,
                                const yd__log *log, yd__arena *arena, yd_error *err)
{
    yd__value *hyp = yd__value_get(map, "hyp");
    if (!yd__value_is(hyp, YD__VALUE_MAP)) {
        const char *own = folder ? yd__path_join(arena, folder, "hyp.yaml") : "";
        const char *named = yd__value_is(hyp, YD__VALUE_TEXT) ? hyp->text : "";
        if (!own) return YD__FAIL_MEMORY(err);
        if (!yd__is_file(own) && !yd__is_file(named))
            return YD__FAIL(
                err, YD_ERR_RESUME,
                "%s takes its hyperparameters from '%s', but neither that nor %s exists", source,
                named, *own ? own : "the run's own hyp.yaml");
        YD__TRY(yd__yaml_read(yd__is_file(own) ? own : named, arena, log, &hyp, err));
        yd__value_set(arena, map, "hyp", hyp);
    }
    if (yd__value_is(hyp, YD__VALUE_MAP) && !yd__value_get(hyp, "copy_paste"))
        yd__value_set_real(arena, hyp, "copy_paste", 0); /* new in v6.0 */
    return YD_OK;
}

static yd_status yd__python_batch_size(yd__value *map, const yd__train_options *launch,
                                       const char *source, yd__arena *arena, yd_error *err)
{
    const yd__value *size = yd__value_get(map, "batch_size");
    if (!yd__value_is(size, YD__VALUE_INT) || size->integer != YD__BATCH_AUTO) return YD_OK;
    if (!yd__options_given(launch, "batch-size") || launch->batch_size == YD__BATCH_AUTO)
        return YD__FAIL(err, YD_ERR_RESUME,
                        "%s has batch_size -1, and YOLOv5 does not record the size that it chose; "
                        "give that size with --batch-size",
                        source);
    yd__value_set_int(arena, map, "batch_size", launch->batch_size);
    return YD_OK;
}

static yd_status yd__python_find_options(const yd__checkpoint *checkpoint, const char *folder,
                                         const yd__log *log, yd__arena *arena, yd__value **old,
                                         const char **source, yd_error *err)
{
    static const char *const needed[] = {"data", "epochs", "batch_size", "hyp"};
    *source = folder ? yd__path_join(arena, folder, "opt.yaml") : "the run's opt.yaml";
    if (!*source) return YD__FAIL_MEMORY(err);
    if (folder && yd__is_file(*source)) {
        YD__TRY(yd__yaml_read(*source, arena, log, old, err));
    } else if (checkpoint->opt && yd__value_fits(checkpoint->opt, 16, 1 << 20)) {
        *old = yd__value_copy(arena, checkpoint->opt);
        *source = checkpoint->source;
    } else {
        return YD__FAIL(err, YD_ERR_RESUME,
                        "%s does not hold its run's options, and %s is missing; to start a new run "
                        "from the checkpoint, use --weights",
                        checkpoint->source, *source);
    }
    if (!*old) return YD__FAIL_MEMORY(err);
    for (int i = 0; i < YD__COUNT(needed); i++)
        if (!yd__value_get(*old, needed[i]))
            return YD__FAIL(err, YD_ERR_RESUME,
                            "%s has no '%s', so it is not of a YOLOv5 detection run", *source,
                            needed[i]);
    if (yd__value_get(*old, "imgsz") || yd__value_get(*old, "img_size")) return YD_OK;
    return YD__FAIL(err, YD_ERR_RESUME, "%s has neither 'imgsz' nor 'img_size'", *source);
}

yd_status yd__python_options(const yd__checkpoint *checkpoint, const char *folder,
                             const yd__train_options *launch, const yd__log *log, yd__arena *arena,
                             yd__value **options, const char **source, yd_error *err)
{
    const yd__hyp no_hyp = YD__ZERO;
    yd__value *old = NULL;
    yd__train_options defaults;
    YD__TRY(yd__python_find_options(checkpoint, folder, log, arena, &old, source, err));
    YD__TRY(yd__options_init(yd__train_table(), &defaults, err));
    yd__value *map = *options = yd__train_options_to_value(&defaults, &no_hyp, "", arena);
    for (int i = 0; i < old->count; i++) {
        const char *key = old->keys[i]->text;
        if (key && !yd__python_is_old_key(key)) yd__value_set(arena, map, key, old->items[i]);
    }
    yd__python_translate(old, map, arena);
    YD__TRY(yd__python_hyp(map, folder, *source, log, arena, err));
    YD__TRY(yd__python_batch_size(map, launch, *source, arena, err));
    return arena->failed ? YD__FAIL_MEMORY(err) : YD_OK;
}
