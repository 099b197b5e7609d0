#include "train/data_check.h"

#include "base/text.h"

#include <string.h>

static yd_status yd__data_check_report(const yd__saved_data *saved, const char *change,
                                       const yd__train_options *options, const yd__log *log,
                                       yd_error *err)
{
    if (!options->allow_data_change)
        return YD__FAIL(err, YD_ERR_RESUME,
                        "%s is not the dataset that %s was trained on: %s. To go on with it all "
                        "the same, add --allow-data-change",
                        options->data, saved->source, change);
    YD__WARN(log, "going on with a changed dataset: %s", change);
    return YD_OK;
}

static yd_status yd__data_check_refuse_classes(const yd__saved_data *saved, const char *change,
                                               const yd__train_options *options, yd_error *err)
{
    return YD__FAIL(err, YD_ERR_RESUME,
                    "%s does not have the classes that %s was trained on: %s. Their number and "
                    "order never change on resuming; to learn these, start a new run%s",
                    options->data, saved->source, change,
                    options->evolve > 0 ? "" : " with that file as --weights");
}

yd_status yd__data_check_classes(const yd__saved_data *saved, yd__data_config *config,
                                 const yd__train_options *options, const yd__log *log,
                                 yd_error *err)
{
    char change[512];
    int renamed = -1;
    if (saved->fingerprint.hash != 0 && !options->allow_data_change)
        config->saved_rules = saved->fingerprint.rules;
    if (config->class_count != saved->class_count) {
        yd__format(change, sizeof change, "it has %d, not %d", config->class_count,
                   saved->class_count);
        return yd__data_check_refuse_classes(saved, change, options, err);
    }
    for (int id = saved->class_count - 1; id >= 0; id--) {
        if (strcmp(config->names[id], saved->names[id]) == 0) continue;
        renamed = id;
        for (int old = 0; old < saved->class_count; old++) {
            if (strcmp(config->names[id], saved->names[old]) != 0) continue;
            yd__format(change, sizeof change, "'%s' was class %d and is now class %d",
                       config->names[id], old, id);
            return yd__data_check_refuse_classes(saved, change, options, err);
        }
    }
    /* Python YOLOv5 records no dataset, and may spell a name as YAML's value: False for no. */
    if (renamed < 0 || saved->fingerprint.hash == 0) return YD_OK;
    yd__format(change, sizeof change, "class %d was '%s' and is now '%s'", renamed,
               saved->names[renamed], config->names[renamed]);
    return yd__data_check_report(saved, change, options, log, err);
}

yd_status yd__data_check_files(const yd__saved_data *saved, const yd__data_fingerprint *now,
                               const yd__train_options *options, const yd__log *log, yd_error *err)
{
    if (saved->fingerprint.hash == 0 || saved->fingerprint.hash == now->hash) return YD_OK;
    yd__buffer change = YD__ZERO;
    yd__data_fingerprint_describe(&saved->fingerprint, now, &change);
    const yd_status status = change.failed
                                 ? YD__FAIL_MEMORY(err)
                                 : yd__data_check_report(saved, change.data, options, log, err);
    yd__buffer_free(&change);
    return status;
}
