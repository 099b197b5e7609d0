#include "train/data/held.h"

#include "base/random.h"
#include "base/text.h"

#include <string.h>

static void yd__held_rewind(yd__buffer *buffer, const yd__buffer *before)
{
    buffer->size = before->size;
    buffer->failed = false;
}

yd_status yd__held_add(yd__held_data *held, yd__data_split split, yd__picture *picture,
                       const yd__label *labels, int label_count, yd_error *err)
{
    yd__held_split *own = &held->splits[split];
    const yd__held_split before = *own;
    const size_t label_bytes = (size_t)label_count * sizeof *labels;
    yd__buffer_append(&own->pictures, picture, sizeof *picture);
    yd__buffer_append(&own->label_counts, &label_count, sizeof label_count);
    yd__buffer_append(&own->labels, labels, label_bytes);
    if (own->pictures.failed || own->label_counts.failed || own->labels.failed) {
        yd__held_rewind(&own->pictures, &before.pictures);
        yd__held_rewind(&own->label_counts, &before.label_counts);
        yd__held_rewind(&own->labels, &before.labels);
        yd__picture_free(picture);
        return YD__FAIL_MEMORY(err);
    }
    own->image_count++;
    own->fingerprint = yd__hash(own->fingerprint, &picture->size, sizeof picture->size);
    own->fingerprint =
        yd__hash(own->fingerprint, picture->pixels, yd__picture_bytes(picture->size));
    own->fingerprint = yd__hash(own->fingerprint, labels, label_bytes);
    return YD_OK;
}

void yd__held_free(yd__held_data *held)
{
    for (yd__held_split *own = held->splits; own < held->splits + YD__DATA_SPLITS; own++) {
        for (int i = 0; i < own->image_count; i++)
            yd__picture_free((yd__picture *)(void *)own->pictures.data + i);
        yd__buffer_free(&own->pictures);
        yd__buffer_free(&own->label_counts);
        yd__buffer_free(&own->labels);
    }
    yd__arena_free(&held->arena);
}

void yd__held_config(const yd__held_data *held, bool single_class, yd__data_config *config)
{
    memset(config, 0, sizeof *config);
    config->path = YD__HELD_NAME;
    config->held = held;
    config->names = held->names;
    config->class_count = held->class_count;
    config->single_class = single_class;
    yd__data_config_merge_classes(config);
}

static yd_status yd__held_fill(const yd__held_split *own, bool single_class, yd__dataset *dataset,
                               yd_error *err)
{
    const int *label_counts = (const int *)(const void *)own->label_counts.data;
    dataset->pictures = (const yd__picture *)(const void *)own->pictures.data;
    dataset->fingerprint = own->fingerprint;
    dataset->images = YD__ARENA_NEW(&dataset->arena, yd__dataset_image, own->image_count);
    dataset->labels = (yd__label *)yd__alloc(own->labels.size, 1);
    if (!dataset->images || !dataset->labels) return YD__FAIL_MEMORY(err);
    memcpy(dataset->labels, own->labels.data, own->labels.size);
    for (int i = 0; i < own->image_count; i++) {
        const char *name = yd__arena_format(&dataset->arena, "%s image %d", dataset->name, i);
        const yd__size size = dataset->pictures[i].size;
        const yd__dataset_image image = {
            name, size.width, size.height, 1, label_counts[i], dataset->label_count, 0};
        dataset->images[dataset->image_count++] = image;
        dataset->label_count += (size_t)label_counts[i];
    }
    for (size_t i = 0; single_class && i < dataset->label_count; i++)
        dataset->labels[i].class_id = 0;
    return dataset->arena.failed ? YD__FAIL_MEMORY(err) : YD_OK;
}

yd_status yd__held_dataset(const yd__data_config *config, yd__data_split split, const yd__log *log,
                           yd__dataset **dataset, yd_error *err)
{
    const yd__held_split *own = &config->held->splits[split];
    const char *name = yd__data_split_name(split);
    *dataset = NULL;
    if (own->image_count == 0)
        return YD__FAIL(err, YD_ERR_INPUT, "the dataset has no `%s` images", name);
    if (own->labels.size == 0 && split == YD__DATA_TRAIN)
        return YD__FAIL(err, YD_ERR_INPUT, "the `%s` images have no labels", name);
    yd__dataset *made = YD__NEW(yd__dataset, 1);
    if (!made) return YD__FAIL_MEMORY(err);
    made->name = name;
    made->rules = yd__data_config_rules(config);
    const yd_status status = yd__held_fill(own, config->single_class, made, err);
    if (status != YD_OK) {
        yd__dataset_free(made);
        return status;
    }
    YD__INFO(log, "%s: %d image%s in memory, %zu label%s", name, made->image_count,
             yd__plural(made->image_count), made->label_count, yd__plural(made->label_count));
    *dataset = made;
    return YD_OK;
}
