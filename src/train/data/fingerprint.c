#include "train/data/fingerprint.h"

#include "base/path.h"
#include "base/random.h"
#include "base/text.h"

#include <inttypes.h>
#include <string.h>

/* The keys are part of the checkpoint's format. */
static const struct {
    const char *key;
    size_t offset;
} yd__summary_fields[] = {
    {"images", offsetof(yd__split_summary, images)},
    {"skipped", offsetof(yd__split_summary, skipped)},
    {"labels", offsetof(yd__split_summary, labels)},
    {"names_hash", offsetof(yd__split_summary, names_hash)},
    {"sizes_hash", offsetof(yd__split_summary, sizes_hash)},
    {"labels_hash", offsetof(yd__split_summary, labels_hash)},
};

static yd__split_summary yd__summary_of(const yd__dataset *dataset)
{
    uint64_t names = 0, sizes = 0, labels = 0;
    for (int i = 0; i < dataset->image_count; i++) {
        const yd__dataset_image *image = &dataset->images[i];
        const char *name = yd__path_name(image->path);
        const int32_t size[] = {image->width, image->height, image->file_bytes};
        names = yd__hash(names, name, strlen(name) + 1);
        sizes = yd__hash(sizes, size, sizeof size);
        labels = yd__hash(labels, &image->label_count, sizeof image->label_count);
    }
    labels = yd__hash(labels, dataset->labels, dataset->label_count * sizeof(yd__label));
    const yd__split_summary summary = {
        dataset->image_count, dataset->skipped_count, (int64_t)dataset->label_count,
        (int64_t)names,       (int64_t)sizes,         (int64_t)labels};
    return summary;
}

yd__data_fingerprint yd__data_fingerprint_of(const yd__dataset *train, const yd__dataset *val)
{
    const yd__data_fingerprint fingerprint = {
        yd__hash(train->fingerprint, &val->fingerprint, sizeof val->fingerprint),
        train->rules,
        {yd__summary_of(train), yd__summary_of(val)}};
    return fingerprint;
}

yd__value *yd__data_fingerprint_to_value(const yd__data_fingerprint *fingerprint, yd__arena *arena)
{
    yd__value *map = yd__value_new(arena, YD__VALUE_MAP);
    yd__value_set_int(arena, map, "rules", fingerprint->rules);
    for (int split = 0; split < YD__COUNT(fingerprint->splits); split++) {
        const char *summary = (const char *)&fingerprint->splits[split];
        yd__value *fields = yd__value_new(arena, YD__VALUE_MAP);
        for (int i = 0; i < YD__COUNT(yd__summary_fields); i++) {
            int64_t number = 0;
            memcpy(&number, summary + yd__summary_fields[i].offset, sizeof number);
            yd__value_set_int(arena, fields, yd__summary_fields[i].key, number);
        }
        yd__value_set(arena, map, yd__data_split_name((yd__data_split)split), fields);
    }
    return map;
}

static int64_t yd__fingerprint_number(const yd__value *map, const char *key)
{
    const yd__value *number = yd__value_get(map, key);
    return yd__value_is(number, YD__VALUE_INT) ? number->integer : 0;
}

void yd__data_fingerprint_from_value(const yd__value *value, yd__data_fingerprint *fingerprint)
{
    /* Rules from a later release are read as the newest that this one knows. */
    const int64_t rules =
        YD__MIN(yd__fingerprint_number(value, "rules"), (int64_t)YD__DATA_RULES_NEWEST);
    fingerprint->rules = (yd__data_rules)YD__MAX(rules, (int64_t)YD__DATA_RULES_1);
    for (int split = 0; split < YD__COUNT(fingerprint->splits); split++) {
        const yd__value *fields = yd__value_get(value, yd__data_split_name((yd__data_split)split));
        char *summary = (char *)&fingerprint->splits[split];
        for (int i = 0; i < YD__COUNT(yd__summary_fields); i++) {
            const int64_t number = yd__fingerprint_number(fields, yd__summary_fields[i].key);
            memcpy(summary + yd__summary_fields[i].offset, &number, sizeof number);
        }
    }
}

/* Reports only the first difference, since different images also mean different sizes and labels.
 */
static void yd__summary_describe(const char *split, const yd__split_summary *saved,
                                 const yd__split_summary *now, const char *before, yd__buffer *text)
{
    if (saved->images != now->images) {
        yd__buffer_format(text, "%s`%s` had %" PRId64 " image%s and now has %" PRId64, before,
                          split, saved->images, yd__plural(saved->images), now->images);
        if (now->skipped > saved->skipped)
            yd__buffer_format(text, ", with %" PRId64 " more skipped",
                              now->skipped - saved->skipped);
    } else if (saved->names_hash != now->names_hash) {
        yd__buffer_format(text, "%s`%s` has as many images, but under other names", before, split);
    } else if (saved->sizes_hash != now->sizes_hash) {
        yd__buffer_format(text, "%san image of `%s` has another size", before, split);
    } else if (saved->labels != now->labels) {
        yd__buffer_format(text, "%s`%s` had %" PRId64 " label%s and now has %" PRId64, before,
                          split, saved->labels, yd__plural(saved->labels), now->labels);
    } else if (saved->labels_hash != now->labels_hash) {
        yd__buffer_format(text, "%sa label of `%s` has another class or box", before, split);
    }
}

void yd__data_fingerprint_describe(const yd__data_fingerprint *saved,
                                   const yd__data_fingerprint *now, yd__buffer *text)
{
    const size_t start = text->size;
    const bool has_summary = saved->splits[YD__DATA_TRAIN].images > 0;
    for (int split = 0; has_summary && split < YD__COUNT(saved->splits); split++)
        yd__summary_describe(yd__data_split_name((yd__data_split)split), &saved->splits[split],
                             &now->splits[split], text->size > start ? "; " : "", text);
    if (text->size > start) return;
    yd__buffer_format(text, "%s",
                      has_summary ? "a polygon's outline, or an image held in memory, differs"
                                  : "its images or labels differ");
}
