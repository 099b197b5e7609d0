/* From a name and its values to a row of the table, a hyperparameter or a program's own option.
 * Names must be whole, so that no later option can make one ambiguous. */
#include "options/api_options.h"

#include "base/text.h"

#include <string.h>

#define YD__API_GROUP_NAMES                                                                        \
    "backend|master-addr|master-port|timeout|join-timeout|stall-timeout|local_rank"
#define YD__API_DETECTOR_NAMES                                                                     \
    "weights|imgsz|conf-thres|iou-thres|max-det|classes|agnostic-nms|augment|device|precision|"    \
    "half|threads"
/* These start processes, or a search of many runs. */
#define YD__API_MAIN_NAMES                                                                         \
    "nproc-per-node|node-rank|max-restarts|evolve|evolve_population|resume_evolve"

typedef struct yd__api_name {
    char text[64];
} yd__api_name;

static yd__api_name yd__api_respell(const char *name, char from, char to)
{
    yd__api_name other;
    yd__format(other.text, sizeof other.text, "%s", name);
    for (char *at = other.text; (at = strchr(at, from)) != NULL;) *at = to;
    return other;
}

static bool yd__api_lists(const char *list, int index)
{
    const yd__option_word name = yd__option_name(yd__option_row(index));
    yd__option_word word;
    while (yd__option_next_word(&list, &word))
        if (strcmp(word.text, name.text) == 0) return true;
    return false;
}

/* NULL for a trainer, which takes all its command's. */
static const char *yd__api_table_names(yd_purpose purpose)
{
    if (purpose == YD_FOR_TRAINER) return NULL;
    return purpose == YD_FOR_DETECTOR ? YD__API_DETECTOR_NAMES : YD__API_GROUP_NAMES;
}

/* Also takes a name as opt.yaml spells it. -1 if the purpose has no such row. */
static int yd__api_find_row(const yd_options *options, const char *name)
{
    const yd__command command = options->table.command;
    const char *allowed = yd__api_table_names(options->purpose);
    int index = yd__options_find_whole(command, name);
    if (index < 0) index = yd__options_find_whole(command, yd__api_respell(name, '_', '-').text);
    return index >= 0 && allowed && !yd__api_lists(allowed, index) ? -1 : index;
}

static bool yd__api_is_hyp(const yd_options *options, const char *name)
{
    return options->purpose == YD_FOR_TRAINER &&
           yd__hyp_has_key(yd__api_respell(name, '-', '_').text);
}

static bool yd__api_options_have(const yd_options *options, const char *name)
{
    return yd__own_option_find(options->own, name) || yd__api_find_row(options, name) >= 0 ||
           yd__api_is_hyp(options, name);
}

static yd_status yd__api_refuse_name(const yd_options *options, const char *name, yd_error *err)
{
    const char *list = yd__api_table_names(options->purpose);
    if (!list) return yd__options_unknown(options->table.command, name, err);
    yd__buffer known = YD__ZERO;
    yd__option_word word;
    for (const yd__own_option *own = options->own; own; own = own->next)
        yd__buffer_format(&known, " --%s", own->row.flags);
    while (yd__option_next_word(&list, &word)) yd__buffer_format(&known, " --%s", word.text);
    const yd_status status =
        known.failed
            ? YD__FAIL_MEMORY(err)
            : YD__FAIL(err, YD_ERR_ARG, "unknown option --%s; there are%s", name, known.data);
    yd__buffer_free(&known);
    return status;
}

/* Appends copies to a buffer of pointers. A list of numbers may come as one text, with blanks. */
static void yd__api_keep_values(const char *const *values, int count, bool splits, yd__arena *arena,
                                yd__buffer *kept)
{
    for (int i = 0; i < count; i++) {
        const char *at = values[i];
        do {
            const size_t length = splits ? strcspn(at, " ") : strlen(at);
            const char *copy = yd__arena_text(arena, at, length);
            yd__buffer_append(kept, &copy, sizeof copy);
            kept->failed |= !copy;
            at += length + strspn(at + length, " ");
        } while (*at);
    }
}

static yd_status yd__api_give_row(yd_options *options, int index, char *const *values, int count,
                                  yd_error *err)
{
    static char *const none[] = {NULL};
    yd__options changed = options->table;
    /* opt.yaml has `resume` as a switch. */
    const bool is_resume = count == 1 && yd__option_row(index)->type == YD__OPTION_RESUME;
    if (is_resume && strcmp(values[0], "true") == 0) count = 0;
    YD__TRY(yd__options_give(index, count > 0 ? values : none, count, &changed, err));
    if (is_resume && strcmp(values[0], "false") == 0) changed.resume = NULL;
    if (yd__api_lists(YD__API_MAIN_NAMES, index) || changed.cluster.node_count > 1)
        return YD__FAIL(err, YD_ERR_ARG,
                        "is only for yd_main; a trainer is one run, whose ranks come from "
                        "torchrun, mpirun, srun or a script");
    options->table = changed;
    return YD_OK;
}

/* `index` is that of the table's row, or -1 for an own option or a hyperparameter. */
static yd_status yd__api_give_kept(yd_options *options, const char *name, int index,
                                   const yd__buffer *kept, yd_error *err)
{
    char *const *values = (char *const *)(const void *)kept->data;
    const int count = (int)(kept->size / sizeof *values);
    yd__own_option *own = yd__own_option_find(options->own, name);
    yd_error fault;
    if (kept->failed) return YD__FAIL_MEMORY(err);
    if (index < 0 && count != 1) return YD__FAIL(err, YD_ERR_ARG, "--%s takes one value", name);
    if (index < 0 && !own)
        return yd__hyp_change(&options->table.hyp_changes, yd__api_respell(name, '-', '_').text,
                              values[0], err);
    const yd_status status = index < 0 ? yd__own_option_set(own, values[0], &fault)
                                       : yd__api_give_row(options, index, values, count, &fault);
    return status == YD_OK ? YD_OK : YD__FAIL(err, status, "--%s %s", name, fault.text);
}

yd_status yd__api_options_give(yd_options *options, const char *name, const char *const *values,
                               int count, yd_error *err)
{
    if (!yd__api_options_have(options, name)) return yd__api_refuse_name(options, name, err);
    /* A program's own name hides one that a later release adds to the table. */
    const int index =
        yd__own_option_find(options->own, name) ? -1 : yd__api_find_row(options, name);
    const bool splits = index >= 0 && yd__option_row(index)->type == YD__OPTION_NUMBERS;
    yd__buffer kept = YD__ZERO;
    yd__api_keep_values(values, count, splits, &options->arena, &kept);
    const yd_status status = yd__api_give_kept(options, name, index, &kept, err);
    yd__buffer_free(&kept);
    return status;
}
