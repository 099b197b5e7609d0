#include "cli/evolve_data.h"

#include "base/file.h"
#include "base/yaml.h"
#include "train/checkpoint/run_files.h"
#include "train/inputs.h"

static yd_status yd__search_data_parse(yd__search_data *data, const yd__value *record,
                                       const char *path, yd_error *err)
{
    const yd__value *hash = yd__value_get(record, "hash"), *list = yd__value_get(record, "names");
    if (!yd__value_is(hash, YD__VALUE_INT) || !yd__value_is(list, YD__VALUE_LIST))
        return YD__FAIL(err, YD_ERR_INPUT, "%s is damaged; remove it to continue the search", path);
    const char **names = YD__ARENA_NEW(data->arena, const char *, list->count);
    if (!names) return YD__FAIL_MEMORY(err);
    for (int i = 0; i < list->count; i++)
        names[i] = list->items[i]->text ? list->items[i]->text : "";
    data->saved.source = "the search";
    data->saved.class_count = list->count;
    data->saved.names = names;
    data->saved.fingerprint.hash = (uint64_t)hash->integer;
    yd__data_fingerprint_from_value(record, &data->saved.fingerprint);
    return YD_OK;
}

static yd_status yd__search_data_write(yd__search_data *data, const char *folder,
                                       const yd__data_config *config,
                                       const yd__data_fingerprint *now, yd_error *err)
{
    yd__arena *arena = data->arena;
    yd__value *record = yd__data_fingerprint_to_value(now, arena);
    yd__value *names = yd__value_new(arena, YD__VALUE_LIST);
    for (int i = 0; i < config->class_count; i++)
        yd__value_push(arena, names, yd__value_text(arena, config->names[i]));
    yd__value_set_int(arena, record, "hash", (int64_t)now->hash);
    yd__value_set(arena, record, "names", names);
    const char *path = yd__path_join(arena, folder ? folder : ".", YD__SEARCH_DATASET);
    if (arena->failed) return YD__FAIL_MEMORY(err);
    YD__TRY(yd__search_data_parse(data, record, path, err));
    if (!folder) return YD_OK;
    yd__buffer text = YD__ZERO;
    yd__yaml_write(record, &text);
    const yd_status status = yd__file_write(path, &text, err);
    yd__buffer_free(&text);
    return status;
}

yd_status yd__search_data_update(yd__search_data *data, const char *folder, yd__data_config config,
                                 const yd__data_fingerprint *now, yd_error *err)
{
    const yd__saved_data *saved = &data->saved;
    const yd__log *log = data->session->log;
    if (saved->fingerprint.hash != 0) {
        YD__TRY(yd__data_check_classes(saved, &config, data->options, log, err));
        /* A generation that an older release began has scanned by that release's rules. */
        if (saved->fingerprint.rules == now->rules)
            YD__TRY(yd__data_check_files(saved, now, data->options, log, err));
        if (saved->fingerprint.hash == now->hash && !data->options->allow_data_change) return YD_OK;
    }
    return yd__search_data_write(data, folder, &config, now, err);
}

/* Checks the dataset before anything is written, even if no generation is left to train. */
static yd_status yd__search_data_scan(yd__search_data *data, yd_error *err)
{
    const yd__session *session = data->session;
    const yd__train_options *options = data->options;
    yd__dataset *train = NULL, *val = NULL;
    yd__data_config config;
    YD__TRY(yd__data_config_read(options->data, options->single_cls, data->arena, session->log,
                                 &config, err));
    YD__TRY(yd__data_check_classes(&data->saved, &config, options, NULL, err));
    if (options->allow_data_change) return YD_OK;
    yd_status status = yd__inputs_dataset(session, &config, YD__DATA_TRAIN, false, &train, err);
    if (status == YD_OK)
        status = yd__inputs_dataset(session, &config, YD__DATA_VAL, false, &val, err);
    if (status == YD_OK) {
        const yd__data_fingerprint now = yd__data_fingerprint_of(train, val);
        status = yd__data_check_files(&data->saved, &now, options, NULL, err);
    }
    yd__dataset_free(train);
    yd__dataset_free(val);
    return status;
}

yd_status yd__search_data_open(yd__search_data *data, const char *folder, yd_error *err)
{
    const char *path = yd__path_join(data->arena, folder ? folder : ".", YD__SEARCH_DATASET);
    yd__buffer text = YD__ZERO;
    yd__value *record = NULL;
    if (!path) return YD__FAIL_MEMORY(err);
    yd_status status =
        folder && yd__is_file(path) ? yd__file_read(path, SIZE_MAX, &text, err) : YD_OK;
    if (status == YD_OK) status = yd__group_broadcast_buffer(data->session->group, &text, err);
    if (status == YD_OK && text.size > 0)
        status = yd__yaml_parse(text.data, text.size, path, data->arena, NULL, &record, err);
    yd__buffer_free(&text);
    if (status != YD_OK || !record) return status;
    YD__TRY(yd__search_data_parse(data, record, path, err));
    return yd__search_data_scan(data, err);
}
