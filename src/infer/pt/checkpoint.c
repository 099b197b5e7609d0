/* Opening a checkpoint. */
#include "infer/pt/checkpoint.h"

#include "base/file.h"
#include "base/text.h"
#include "infer/model/graph.h"
#include "infer/pt/torch.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { YD__CHECKPOINT_MAX_GIB = 64 };

yd_status yd__checkpoint_read_file(const char *path, yd__buffer *bytes, yd_error *err)
{
    if (yd__is_file(path) || yd__is_folder(path)) {
        YD__TRY(yd__torch_check_large_file(path, err));
        return yd__file_read(path, (size_t)YD__CHECKPOINT_MAX_GIB << 30, bytes, err);
    }
    return YD__FAIL(err, YD_ERR_IO,
                    "%s: there is no such file, and yolodist downloads nothing. YOLOv5's released "
                    "weights are at https://github.com/ultralytics/yolov5/releases/tag/v7.0; to "
                    "train from scratch, pass --weights '' --cfg yolov5s.yaml",
                    path);
}

const yd__value *yd__checkpoint_head(const yd__checkpoint *checkpoint)
{
    const yd__value *children = yd__value_get(checkpoint->inference_model, "_modules");
    const yd__value *layers = yd__value_get(yd__value_get(children, "model"), "_modules");
    const yd__value *last = layers && layers->count > 0 ? layers->items[layers->count - 1] : NULL;
    return yd__value_is(last, YD__VALUE_OBJECT) ? last : NULL;
}

/* NULL for YOLOv5's detector. The root's class does not tell: a fork may rename it, and other
 * families may reuse its name. So the last layer's class is checked too. */
static const char *yd__checkpoint_other_family(const yd__checkpoint *checkpoint)
{
    static const struct {
        const char *class_suffix, *family;
    } families[] = {
        {".SegmentationModel", "a segmentation model"},
        {".Segment", "a segmentation model"},
        {".ClassificationModel", "a classification model"},
        {".Classify", "a classification model"},
        {".IDetect", "a YOLOv7 model"},
        {".IAuxDetect", "a YOLOv7 model"},
        {"DDetect", "a YOLOv9 model"},
    };
    const yd__value *model = checkpoint->model, *head = yd__checkpoint_head(checkpoint);
    if (strstr(model->text, ".nn.tasks."))
        return "a model of the ultralytics package (YOLOv8 or later, or a YOLOv5u such as "
               "yolov5nu.pt)";
    for (int i = 0; i < YD__COUNT(families); i++)
        if (yd__ends_with(model->text, families[i].class_suffix) ||
            (head && yd__ends_with(head->text, families[i].class_suffix)))
            return families[i].family;
    return head && yd__value_get(model, "yaml") ? NULL : "another kind of model";
}

static yd_status yd__checkpoint_find_models(yd__checkpoint *checkpoint, yd_error *err)
{
    const yd__value *model = yd__value_get(checkpoint->root, "model");
    const yd__value *ema = yd__value_get(checkpoint->root, "ema");
    checkpoint->model = yd__value_is_absent(model) ? ema : model;
    checkpoint->inference_model = yd__value_is_absent(ema) ? model : ema;
    if (!yd__value_is(checkpoint->model, YD__VALUE_OBJECT) ||
        !yd__value_is(checkpoint->inference_model, YD__VALUE_OBJECT))
        return YD__FAIL(err, YD_ERR_INPUT,
                        "it is not a YOLOv5 checkpoint: it has no whole model under the key "
                        "`model`, and a state dict alone is not enough");
    const char *family = yd__checkpoint_other_family(checkpoint);
    if (family)
        return YD__FAIL(err, YD_ERR_INPUT,
                        "it holds %s, of class %s; only YOLOv5 detection models are supported",
                        family, checkpoint->model->text);
    return YD_OK;
}

/* YOLOv5 keeps a name such as 1 or no as the number or truth value that YAML makes of it. */
static const char *yd__checkpoint_name(yd__arena *arena, const yd__value *name)
{
    char real[YD__REAL_TEXT_SIZE];
    if (name->kind == YD__VALUE_TEXT) return name->text;
    if (name->kind == YD__VALUE_BOOL) return name->integer ? "True" : "False";
    if (name->kind == YD__VALUE_INT) return yd__arena_format(arena, "%" PRId64, name->integer);
    if (name->kind != YD__VALUE_REAL || !isfinite(name->real)) return NULL;
    yd__format_real(real, name->real);
    return yd__arena_text(arena, real, strlen(real));
}

/* The class of a key in a map of names, or -1. A map that went through JSON has text for keys. */
static int64_t yd__checkpoint_class_of(const yd__value *key)
{
    int64_t number = -1;
    if (key->kind == YD__VALUE_INT) return key->integer;
    return key->kind == YD__VALUE_TEXT && yd__parse_int(key->text, key->length, &number) ? number
                                                                                         : -1;
}

/* A class without a usable name is named by its number. */
static yd_status yd__checkpoint_read_names(yd__checkpoint *checkpoint, yd_error *err)
{
    yd__arena *arena = &checkpoint->arena;
    const yd__value *stored = yd__value_get(checkpoint->inference_model, "names");
    const char **names = YD__ARENA_NEW(arena, const char *, checkpoint->class_count);
    if (!names) return YD__FAIL_MEMORY(err);
    for (int i = 0; stored && i < stored->count; i++) {
        int64_t index = stored->keys ? yd__checkpoint_class_of(stored->keys[i]) : i;
        if (index >= 0 && index < checkpoint->class_count)
            names[index] = yd__checkpoint_name(arena, stored->items[i]);
    }
    for (int i = 0; i < checkpoint->class_count; i++)
        if (!names[i]) names[i] = yd__arena_format(arena, "%d", i);
    checkpoint->names = names;
    return arena->failed ? YD__FAIL_MEMORY(err) : YD_OK;
}

static yd_status yd__checkpoint_fill(yd__checkpoint *checkpoint, const char *source, yd_error *err)
{
    yd__value *root = NULL;
    checkpoint->source = yd__arena_text(&checkpoint->arena, source, strlen(source));
    if (!checkpoint->source || checkpoint->bytes.failed) return YD__FAIL_MEMORY(err);
    YD__TRY(yd__torch_read(checkpoint->bytes.data, checkpoint->bytes.size, &checkpoint->arena,
                           &root, err));
    checkpoint->root = root;
    YD__TRY(yd__checkpoint_find_models(checkpoint, err));

    checkpoint->yaml = yd__value_get(checkpoint->model, "yaml");
    const yd__value *classes = yd__value_get(checkpoint->yaml, "nc");
    if (!yd__value_is(classes, YD__VALUE_INT) || classes->integer < 1 ||
        classes->integer > YD__MAX_CLASSES)
        return YD__FAIL(err, YD_ERR_INPUT, "its model has no `yaml` with a class count");
    checkpoint->class_count = (int)classes->integer;
    const yd__value *opt = yd__value_get(root, "opt");
    checkpoint->opt = yd__value_is(opt, YD__VALUE_MAP) ? opt : NULL;
    return yd__checkpoint_read_names(checkpoint, err);
}

yd_status yd__checkpoint_parse(yd__buffer *bytes, const char *source, yd__checkpoint **checkpoint,
                               yd_error *err)
{
    *checkpoint = YD__NEW(yd__checkpoint, 1);
    if (!*checkpoint) {
        yd__buffer_free(bytes);
        return YD__FAIL_MEMORY(err);
    }
    (*checkpoint)->bytes = *bytes;
    memset(bytes, 0, sizeof *bytes);
    yd_status status = yd__checkpoint_fill(*checkpoint, source, err);
    if (status != YD_OK) {
        yd__error_prefix(err, "%s", source);
        yd__checkpoint_close(*checkpoint);
        *checkpoint = NULL;
    }
    return status;
}

yd_status yd__checkpoint_open(const char *path, yd__checkpoint **checkpoint, yd_error *err)
{
    yd__buffer bytes = YD__ZERO;
    *checkpoint = NULL;
    yd_status status = yd__checkpoint_read_file(path, &bytes, err);
    if (status == YD_OK) status = yd__checkpoint_parse(&bytes, path, checkpoint, err);
    yd__buffer_free(&bytes);
    return status;
}

void yd__checkpoint_close(yd__checkpoint *checkpoint)
{
    if (!checkpoint) return;
    yd__buffer_free(&checkpoint->bytes);
    yd__arena_free(&checkpoint->arena);
    yd__free(checkpoint);
}
