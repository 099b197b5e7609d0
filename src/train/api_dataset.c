#include "train/api_dataset.h"

#include "infer/api_image.h"
#include "train/data/probe.h"

#include <limits.h>
#include <string.h>

yd_status yd_dataset_create(const char *const *class_names, int class_count, yd_dataset **dataset,
                            yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(dataset);
    *dataset = NULL;
    YD__API_NEED(class_names);
    YD__API_RANGE(class_count, 1, YD__DATA_MAX_CLASSES);
    for (int id = 0; id < class_count; id++)
        if (!class_names[id] || !*class_names[id])
            return YD__FAIL(err, YD_ERR_ARG, "%s: class %d has no name", __func__, id);
    yd_dataset *made = YD__NEW(yd_dataset, 1);
    if (!made) return YD__FAIL_MEMORY(err);
    yd__memory_dataset *in_memory = &made->in_memory;
    made->owners = 1;
    in_memory->class_count = class_count;
    in_memory->names = YD__ARENA_NEW(&in_memory->arena, const char *, class_count);
    for (int id = 0; in_memory->names && id < class_count; id++)
        in_memory->names[id] =
            yd__arena_text(&in_memory->arena, class_names[id], strlen(class_names[id]));
    if (in_memory->arena.failed) {
        yd_dataset_destroy(made);
        return YD__FAIL_MEMORY(err);
    }
    *dataset = made;
    return YD_OK;
}

void yd_dataset_destroy(yd_dataset *dataset)
{
    if (!dataset || __atomic_sub_fetch(&dataset->owners, 1, __ATOMIC_ACQ_REL) > 0) return;
    yd__memory_dataset_free(&dataset->in_memory);
    yd__free(dataset);
}

static yd_status yd__api_take_labels(const yd_label *labels, int count, int class_count,
                                     yd__label *taken, yd_error *err)
{
    static const char *const names[] = {"x", "y", "width", "height"};
    for (int i = 0; i < count; i++) {
        const yd_label *label = &labels[i];
        const float shares[] = {label->x, label->y, label->width, label->height};
        if (label->class_id < 0 || label->class_id >= class_count)
            return YD__FAIL(err, YD_ERR_ARG, "label %d has class %d, but the classes are 0 to %d",
                            i, label->class_id, class_count - 1);
        for (int k = 0; k < YD__COUNT(shares); k++)
            if (!(shares[k] >= 0 && shares[k] <= 1))
                return YD__FAIL(err, YD_ERR_ARG,
                                "label %d: %s %g is outside 0 to 1 (it is a share of the image, "
                                "not pixels)",
                                i, names[k], (double)shares[k]);
        const yd__label own = {label->class_id, label->x, label->y, label->width, label->height};
        taken[i] = own;
    }
    return YD_OK;
}

yd_status yd_dataset_add(yd_dataset *dataset, yd_split split, const yd_image *image,
                         const yd_label *labels, int label_count, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(dataset);
    YD__API_NEED(image);
    YD__API_RANGE(split, YD_SPLIT_TRAIN, YD_SPLIT_VAL);
    YD__API_RANGE(label_count, 0, INT_MAX);
    if (label_count > 0) YD__API_NEED(labels);
    if (__atomic_load_n(&dataset->owners, __ATOMIC_ACQUIRE) > 1)
        return YD__FAIL(err, YD_ERR_STATE,
                        "%s: a trainer uses the dataset; add all images before creating it",
                        __func__);
    yd__label *taken = YD__NEW(yd__label, label_count);
    if (!taken) return YD__FAIL_MEMORY(err);
    yd__memory_dataset *in_memory = &dataset->in_memory;
    const yd__data_split own_split = split == YD_SPLIT_TRAIN ? YD__DATA_TRAIN : YD__DATA_VAL;
    yd__rgb_image rgb;
    yd_status status = yd__api_take_labels(labels, label_count, in_memory->class_count, taken, err);
    if (status == YD_OK) status = yd__api_image_copy(image, YD__IMAGE_MIN_SIDE, &rgb, err);
    if (status == YD_OK)
        status = yd__memory_dataset_add(in_memory, own_split, &rgb, taken, label_count, err);
    if (status != YD_OK)
        yd__error_prefix(err, "%s image %d", yd__data_split_name(own_split),
                         in_memory->splits[own_split].image_count);
    yd__free(taken);
    return status;
}
