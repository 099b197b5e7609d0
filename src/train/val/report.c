#include "train/val/report.h"

#include "base/file.h"
#include "train/format/json.h"

enum { YD__REPORT_NAME_WIDTH = 22 };

static void yd__report_row(const yd__log *log, const char *name, int images,
                           const yd__scores *scores)
{
    /* printf would pad by bytes, not by the characters of UTF-8. */
    int width = YD__REPORT_NAME_WIDTH;
    for (const char *at = name; *at; at++) width += ((unsigned char)*at & 0xc0) == 0x80;
    YD__INFO(log, "%*s%11d%11lld%11.3g%11.3g%11.3g%11.3g", width, name, images,
             (long long)scores->instances, scores->precision, scores->recall, scores->map50,
             scores->map50_95);
}

void yd__report_table(const yd__log *log, const yd__metrics *metrics, const char *const *names,
                      bool per_class)
{
    YD__INFO(log, "%*s%11s%11s%11s%11s%11s%11s", YD__REPORT_NAME_WIDTH, "Class", "Images",
             "Instances", "P", "R", "mAP50", "mAP50-95");
    yd__report_row(log, "all", metrics->images, &metrics->all);
    if (!per_class || metrics->class_count == 1) return;
    for (int id = 0; id < metrics->class_count; id++)
        if (metrics->classes[id].instances > 0)
            yd__report_row(log, names[id], metrics->images, &metrics->classes[id]);
}

static void yd__report_set_scores(yd__arena *arena, yd__value *map, const yd__scores *scores)
{
    yd__value_set_int(arena, map, "instances", scores->instances);
    yd__value_set_real(arena, map, "precision", scores->precision);
    yd__value_set_real(arena, map, "recall", scores->recall);
    yd__value_set_real(arena, map, "mAP50", scores->map50);
    yd__value_set_real(arena, map, "mAP50-95", scores->map50_95);
}

static yd__value *yd__report_value(yd__arena *arena, const yd__metrics *metrics,
                                   const char *const *names)
{
    yd__value *classes = yd__value_new(arena, YD__VALUE_LIST);
    for (int id = 0; id < metrics->class_count; id++) {
        if (metrics->classes[id].instances == 0) continue;
        yd__value *entry = yd__value_new(arena, YD__VALUE_MAP);
        yd__value_set_int(arena, entry, "id", id);
        yd__value_set_text(arena, entry, "name", names[id]);
        yd__report_set_scores(arena, entry, &metrics->classes[id]);
        yd__value_push(arena, classes, entry);
    }
    yd__value *report = yd__value_new(arena, YD__VALUE_MAP);
    yd__value_set_int(arena, report, "images", metrics->images);
    yd__value_set_int(arena, report, "skipped", metrics->skipped);
    yd__report_set_scores(arena, report, &metrics->all);
    yd__value_set(arena, report, "classes", classes);
    return report;
}

yd_status yd__report_write(const char *folder, const yd__metrics *metrics, const char *const *names,
                           yd_error *err)
{
    yd__arena arena = YD__ZERO;
    yd__buffer text = YD__ZERO;
    const char *path = yd__path_join(&arena, folder, "metrics.json");
    const yd__value *report = yd__report_value(&arena, metrics, names);
    if (!arena.failed) yd__json_write(report, &text);
    yd_status status = arena.failed ? YD__FAIL_MEMORY(err) : yd__file_write(path, &text, err);
    yd__buffer_free(&text);
    yd__arena_free(&arena);
    return status;
}
