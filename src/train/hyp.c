#include "train/hyp.h"

#include "base/file.h"
#include "base/text.h"
#include "base/yaml.h"

#include <string.h>
#include <unistd.h>

static const char *const yd__hyp_set_names[] = {"hyp.scratch-low.yaml",  "hyp.scratch-med.yaml",
                                                "hyp.scratch-high.yaml", "hyp.no-augmentation.yaml",
                                                "hyp.VOC.yaml",          "hyp.Objects365.yaml"};

typedef struct yd__hyp_key {
    const char *name;
    size_t offset;
    double low, high; /* wide: past them the arithmetic, or the unit meant, is wrong */
    double sets[YD__COUNT(yd__hyp_set_names)];
} yd__hyp_key;

#define YD__HYP_FIELD(name) #name, offsetof(yd__hyp, name)

/* clang-format off */
static const yd__hyp_key yd__hyp_keys[] = {
    /* key                           range       low     med     high    no-aug  VOC      Objects365 */
    {YD__HYP_FIELD(lr0),             0, 10,     {0.01,   0.01,   0.01,   0.01,   0.00334, 0.00258}},
    {YD__HYP_FIELD(lrf),             0, 100,    {0.01,   0.1,    0.1,    0.1,    0.15135, 0.17}},
    {YD__HYP_FIELD(momentum),        0, 0.9999, {0.937,  0.937,  0.937,  0.937,  0.74832, 0.779}},
    {YD__HYP_FIELD(weight_decay),    0, 10,     {0.0005, 0.0005, 0.0005, 0.0005, 0.00025, 0.00058}},
    {YD__HYP_FIELD(warmup_epochs),   0, 10000,  {3,      3,      3,      3,      3.3835,  1.33}},
    {YD__HYP_FIELD(warmup_momentum), 0, 1,      {0.8,    0.8,    0.8,    0.8,    0.59462, 0.86}},
    {YD__HYP_FIELD(warmup_bias_lr),  0, 10,     {0.1,    0.1,    0.1,    0.1,    0.18657, 0.0711}},
    {YD__HYP_FIELD(box),             0, 1000,   {0.05,   0.05,   0.05,   0.05,   0.02,    0.0539}},
    {YD__HYP_FIELD(cls),             0, 1000,   {0.5,    0.3,    0.3,    0.3,    0.21638, 0.299}},
    {YD__HYP_FIELD(cls_pw),          0, 1000,   {1,      1,      1,      1,      0.5,     0.825}},
    {YD__HYP_FIELD(obj),             0, 1000,   {1,      0.7,    0.7,    0.7,    0.51728, 0.632}},
    {YD__HYP_FIELD(obj_pw),          0, 1000,   {1,      1,      1,      1,      0.67198, 1}},
    {YD__HYP_FIELD(iou_t),           0, 1,      {0.2,    0.2,    0.2,    0.2,    0.2,     0.2}},
    {YD__HYP_FIELD(anchor_t),        1.01, 1000,{4,      4,      4,      4,      3.3744,  3.44}},
    {YD__HYP_FIELD(anchors),         0, 32,     {0,      0,      0,      0,      3.412,   3.2}},
    {YD__HYP_FIELD(fl_gamma),        0, 100,    {0,      0,      0,      0,      0,       0}},
    {YD__HYP_FIELD(hsv_h),           0, 1,      {0.015,  0.015,  0.015,  0,      0.01041, 0.0188}},
    {YD__HYP_FIELD(hsv_s),           0, 1,      {0.7,    0.7,    0.7,    0,      0.54703, 0.704}},
    {YD__HYP_FIELD(hsv_v),           0, 1,      {0.4,    0.4,    0.4,    0,      0.27739, 0.36}},
    {YD__HYP_FIELD(degrees),         0, 360,    {0,      0,      0,      0,      0,       0}},
    {YD__HYP_FIELD(translate),       0, 1,      {0.1,    0.1,    0.1,    0,      0.04591, 0.0902}},
    {YD__HYP_FIELD(scale),           0, 1,      {0.5,    0.9,    0.9,    0,      0.75544, 0.491}},
    {YD__HYP_FIELD(shear),           0, 89,     {0,      0,      0,      0,      0,       0}},
    {YD__HYP_FIELD(perspective),     0, 0.01,   {0,      0,      0,      0,      0,       0}},
    {YD__HYP_FIELD(flipud),          0, 1,      {0,      0,      0,      0,      0,       0}},
    {YD__HYP_FIELD(fliplr),          0, 1,      {0.5,    0.5,    0.5,    0,      0.5,     0.5}},
    {YD__HYP_FIELD(mosaic),          0, 1,      {1,      1,      1,      0,      0.85834, 1}},
    {YD__HYP_FIELD(mixup),           0, 1,      {0,      0.1,    0.1,    0,      0.04266, 0}},
    {YD__HYP_FIELD(copy_paste),      0, 1,      {0,      0,      0.1,    0,      0,       0}},
};
/* clang-format on */

static void yd__hyp_set(yd__hyp *hyp, const yd__hyp_key *key, double number)
{
    memcpy((char *)hyp + key->offset, &number, sizeof number);
}

static double yd__hyp_get(const yd__hyp *hyp, const yd__hyp_key *key)
{
    double number = 0;
    memcpy(&number, (const char *)hyp + key->offset, sizeof number);
    return number;
}

static bool yd__hyp_is_optional(const yd__hyp_key *key)
{
    return key->offset == offsetof(yd__hyp, anchors);
}

static yd_status yd__hyp_read_key(const yd__hyp_key *key, const yd__value *value, yd__hyp *hyp,
                                  yd_error *err)
{
    double number = value->real;
    /* PyYAML takes 1e-3 for text, and so it arrives in checkpoints. */
    bool is_number =
        yd__value_is_number(value) ||
        (value->kind == YD__VALUE_TEXT && yd__parse_real(value->text, value->length, &number));
    if (!is_number && value->text)
        return YD__FAIL(err, YD_ERR_INPUT, "%s must be a number such as %g, not '%.40s'", key->name,
                        key->sets[0], value->text);
    if (!is_number) return YD__FAIL(err, YD_ERR_INPUT, "%s must be one number", key->name);
    if (!(number >= key->low && number <= key->high))
        return YD__FAIL(err, YD_ERR_INPUT, "%s must be from %g to %g, not %.10g", key->name,
                        key->low, key->high, number);
    yd__hyp_set(hyp, key, number);
    return YD_OK;
}

/* -1 if there is none. */
static int yd__hyp_find(const char *name)
{
    int index = YD__COUNT(yd__hyp_keys) - 1;
    while (index >= 0 && strcmp(yd__hyp_keys[index].name, name) != 0) index--;
    return index;
}

bool yd__hyp_has_key(const char *name)
{
    return yd__hyp_find(name) >= 0;
}

yd_status yd__hyp_change(yd__hyp_changes *changes, const char *name, const char *text,
                         yd_error *err)
{
    const int index = yd__hyp_find(name);
    yd__value value = YD__ZERO;
    value.kind = YD__VALUE_TEXT;
    value.text = text;
    value.length = strlen(text);
    if (index < 0) return YD__FAIL(err, YD_ERR_ARG, "%s is no hyperparameter", name);
    if (yd__hyp_read_key(&yd__hyp_keys[index], &value, &changes->values, err) != YD_OK)
        return YD_ERR_ARG;
    changes->keys |= UINT64_C(1) << index;
    return YD_OK;
}

void yd__hyp_apply(const yd__hyp_changes *changes, yd__hyp *hyp)
{
    for (int i = 0; i < YD__COUNT(yd__hyp_keys); i++)
        if (changes->keys >> i & 1)
            yd__hyp_set(hyp, &yd__hyp_keys[i], yd__hyp_get(&changes->values, &yd__hyp_keys[i]));
}

static void yd__hyp_warn_of_unknown_keys(const yd__value *map, const char *source_name,
                                         const yd__log *log)
{
    for (int i = 0; i < map->count; i++) {
        const char *name = map->keys[i]->text ? map->keys[i]->text : "?";
        /* A precision of 0 leaves out the line number 0, which is what a checkpoint has. */
        if (!yd__hyp_has_key(name))
            YD__WARN(log, "%s%s%.0d: unknown hyperparameter '%s' is skipped", source_name,
                     map->keys[i]->line ? ":" : "", map->keys[i]->line, name);
    }
}

yd_status yd__hyp_from_value(const yd__value *map, const char *source_name, const yd__log *log,
                             yd__hyp *hyp, yd_error *err)
{
    if (!yd__value_is(map, YD__VALUE_MAP))
        return YD__FAIL(err, YD_ERR_INPUT,
                        "%s: expected hyperparameters, as lines such as 'lr0: 0.01'", source_name);
    yd__hyp_warn_of_unknown_keys(map, source_name, log);
    yd__hyp parsed = YD__ZERO;
    char missing[YD__COUNT(yd__hyp_keys) * 20];
    size_t length = 0;
    for (int i = 0; i < YD__COUNT(yd__hyp_keys); i++) {
        const yd__hyp_key *key = &yd__hyp_keys[i];
        const yd__value *value = yd__value_get(map, key->name);
        if (yd__value_is_absent(value)) {
            if (!yd__hyp_is_optional(key))
                length += yd__format(missing + length, sizeof missing - length, "%s%s",
                                     length ? ", " : "", key->name);
        } else if (yd__hyp_read_key(key, value, &parsed, err) != YD_OK) {
            yd__error_prefix(err, "%s%s%.0d", source_name, value->line ? ":" : "", value->line);
            return YD_ERR_INPUT;
        }
    }
    if (length > 0)
        return YD__FAIL(err, YD_ERR_INPUT,
                        "%s: no value for %s; any run's hyp.yaml shows all the keys", source_name,
                        missing);
    *hyp = parsed;
    return YD_OK;
}

static yd_status yd__hyp_built_in(const char *path, yd__hyp *hyp, yd_error *err)
{
    char names[YD__COUNT(yd__hyp_set_names) * 32];
    size_t length = 0;
    for (int set = 0; set < YD__COUNT(yd__hyp_set_names); set++) {
        const char *name = yd__hyp_set_names[set];
        length += yd__format(names + length, sizeof names - length, "%s%s", set ? ", " : "", name);
        if (strcmp(yd__path_name(path), name) != 0) continue;
        YD__TRY(yd__path_check_builtin(path, "data/hyps/", err));
        for (int i = 0; i < YD__COUNT(yd__hyp_keys); i++)
            yd__hyp_set(hyp, &yd__hyp_keys[i], yd__hyp_keys[i].sets[set]);
        return YD_OK;
    }
    return YD__FAIL(err, YD_ERR_ARG, "--hyp %s: no such file; the built-in sets are %s", path,
                    names);
}

yd_status yd__hyp_load(const char *path, const yd__log *log, yd__hyp *hyp, yd_error *err)
{
    if (access(path, F_OK) != 0) return yd__hyp_built_in(path, hyp, err);
    yd__arena arena = YD__ZERO;
    yd__value *map = NULL;
    yd_status status = yd__yaml_read(path, &arena, log, &map, err);
    if (status == YD_OK) status = yd__hyp_from_value(map, path, log, hyp, err);
    yd__arena_free(&arena);
    return status;
}

yd__value *yd__hyp_to_value(const yd__hyp *hyp, yd__arena *arena)
{
    yd__value *map = yd__value_new(arena, YD__VALUE_MAP);
    for (int i = 0; i < YD__COUNT(yd__hyp_keys); i++) {
        const yd__hyp_key *key = &yd__hyp_keys[i];
        const double number = yd__hyp_get(hyp, key);
        if (number != 0 || !yd__hyp_is_optional(key))
            yd__value_set(arena, map, key->name, yd__value_real(arena, number));
    }
    return map;
}

yd__augment yd__hyp_augment(const yd__hyp *hyp)
{
    const yd__augment augment = {hyp->hsv_h,     hyp->hsv_s,  hyp->hsv_v,  hyp->degrees,
                                 hyp->translate, hyp->scale,  hyp->shear,  hyp->perspective,
                                 hyp->flipud,    hyp->fliplr, hyp->mosaic, hyp->mixup,
                                 hyp->copy_paste};
    return augment;
}
