/* The autosplit command. */
#include "cli/command.h"

#include "base/file.h"
#include "base/text.h"
#include "train/data/label_search.h"
#include "train/data/listing.h"
#include "train/data/path.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* ---- Python's `random` module (MT19937), so that the splits are YOLOv5's own ---- */

enum { YD__MT19937_WORDS = 624, YD__MT19937_SHIFT = 397 };

typedef struct yd__mt19937 {
    uint32_t words[YD__MT19937_WORDS];
    int next;
} yd__mt19937;

static uint32_t yd__mt19937_fold(uint32_t word)
{
    return word ^ word >> 30;
}

/* As random.seed(0), which makes two mixing passes over a fixed state. */
static void yd__mt19937_seed(yd__mt19937 *random)
{
    uint32_t *words = random->words, at = 1;
    words[0] = 19650218;
    for (uint32_t i = 1; i < YD__MT19937_WORDS; i++)
        words[i] = 1812433253u * yd__mt19937_fold(words[i - 1]) + i;
    for (int step = 0; step < 2 * YD__MT19937_WORDS - 1; step++) {
        const uint32_t folded = yd__mt19937_fold(words[at - 1]);
        words[at] = step < YD__MT19937_WORDS ? words[at] ^ folded * 1664525u
                                             : (words[at] ^ folded * 1566083941u) - at;
        if (++at < YD__MT19937_WORDS) continue;
        words[0] = words[YD__MT19937_WORDS - 1];
        at = 1;
    }
    words[0] = 0x80000000u;
    random->next = 0;
}

static uint32_t yd__mt19937_bits(yd__mt19937 *random)
{
    uint32_t *words = random->words;
    const int at = random->next, after = (at + 1) % YD__MT19937_WORDS;
    const uint32_t joined = (words[at] & 0x80000000u) | (words[after] & 0x7FFFFFFFu);
    uint32_t bits = words[(at + YD__MT19937_SHIFT) % YD__MT19937_WORDS] ^ joined >> 1 ^
                    (joined & 1 ? 0x9908B0DFu : 0);
    words[at] = bits;
    random->next = after;
    bits ^= bits >> 11;
    bits ^= bits << 7 & 0x9D2C5680u;
    bits ^= bits << 15 & 0xEFC60000u;
    return bits ^ bits >> 18;
}

/* As random.random(). */
static double yd__mt19937_draw(yd__mt19937 *random)
{
    const uint64_t high = yd__mt19937_bits(random) >> 5, low = yd__mt19937_bits(random) >> 6;
    return (double)(high << 26 | low) / (double)(UINT64_C(1) << 53);
}

/* ---- The command ---- */

typedef struct yd__autosplit_options {
    yd__option_header header;
    const char *path;
    yd__shares split_weights; /* train, val and test */
    bool annotated_only;
} yd__autosplit_options;

typedef struct yd__autosplit {
    const yd__autosplit_options *options;
    const yd__log *log;
    const char *parent; /* of the image folder, where the lists go */
    yd__listing listing;
    yd__buffer lists[YD__DATA_SPLITS];
    int counts[YD__DATA_SPLITS], unlabelled;
    yd__arena arena;
} yd__autosplit;

/* Folder by folder, as Python sorts paths: a/b comes before a.b. */
static int yd__autosplit_compare(const void *left, const void *right)
{
    const unsigned char *a = *(const unsigned char *const *)left;
    const unsigned char *b = *(const unsigned char *const *)right;
    while (*a && *a == *b) a++, b++;
    return (*a == '/' ? 1 : 2 * *a) - (*b == '/' ? 1 : 2 * *b);
}

static int yd__autosplit_draw(yd__mt19937 *random, const double *weights)
{
    const double bounds[] = {weights[0], weights[0] + weights[1]};
    const double point = yd__mt19937_draw(random) * (bounds[1] + weights[2]);
    return (point >= bounds[0]) + (point >= bounds[1]);
}

/* Every image draws a random number, so that labelling more images moves none to another split. */
static void yd__autosplit_assign(yd__autosplit *job)
{
    const yd__listing *listing = &job->listing;
    const size_t parent_length = strcmp(job->parent, "/") == 0 ? 0 : strlen(job->parent);
    yd__mt19937 random;
    yd__mt19937_seed(&random);
    qsort(listing->paths, (size_t)listing->count, sizeof *listing->paths, yd__autosplit_compare);
    for (int i = 0; i < listing->count && !job->arena.failed; i++) {
        const char *path = listing->paths[i];
        const int split = yd__autosplit_draw(&random, job->options->split_weights.items);
        const char *labels =
            job->options->annotated_only ? yd__label_find(&job->arena, path) : NULL;
        if (labels && access(labels, F_OK) != 0) {
            job->unlabelled++;
        } else if (strpbrk(path + parent_length, "\r\n\\")) {
            YD__WARN(job->log, "%s: a list cannot hold a line break or backslash; image skipped",
                     path);
        } else {
            yd__buffer_format(&job->lists[split], ".%s\n", path + parent_length);
            job->counts[split]++;
        }
    }
}

static bool yd__autosplit_is_current(const char *path, const yd__buffer *list)
{
    yd__buffer old = YD__ZERO;
    yd_error ignored;
    const bool is_current = yd__file_read(path, list->size, &old, &ignored) == YD_OK &&
                            old.size == list->size &&
                            (old.size == 0 || memcmp(old.data, list->data, old.size) == 0);
    yd__buffer_free(&old);
    return is_current;
}

/* An earlier list may be the only record of what a model was trained on. */
static yd_status yd__autosplit_back_up(yd__autosplit *job, const char *path, yd_error *err)
{
    const char *kept = NULL;
    for (int number = 1; !kept || access(kept, F_OK) == 0; number++) {
        kept = yd__arena_format(&job->arena, "%s.%d", path, number);
        if (!kept) return YD__FAIL_MEMORY(err);
    }
    if (rename(path, kept) != 0) return YD__FAIL_ERRNO(err, errno, "cannot replace %s", path);
    YD__INFO(job->log, "The earlier list is kept as %s", kept);
    return YD_OK;
}

static yd_status yd__autosplit_write(yd__autosplit *job, int split, yd_error *err)
{
    static const char *const names[YD__DATA_SPLITS] = {"autosplit_train.txt", "autosplit_val.txt",
                                                       "autosplit_test.txt"};
    const yd__buffer *list = &job->lists[split];
    const char *path = yd__path_join(&job->arena, job->parent, names[split]);
    if (job->arena.failed || list->failed) return YD__FAIL_MEMORY(err);
    if (!yd__autosplit_is_current(path, list)) {
        const mode_t mode = yd__file_inherited_mode(path);
        if (yd__is_file(path)) YD__TRY(yd__autosplit_back_up(job, path, err));
        if (list->size > 0) YD__TRY(yd__file_write_mode(path, list, mode, err));
    }
    if (list->size > 0)
        YD__INFO(job->log, "%s: %d image%s", path, job->counts[split],
                 yd__plural(job->counts[split]));
    else if (job->options->split_weights.items[split] > 0)
        YD__WARN(job->log, "no image fell to %s, so it is not written", names[split]);
    return YD_OK;
}

static yd_status yd__autosplit_run(yd__autosplit *job, yd_error *err)
{
    yd__arena *arena = &job->arena;
    const char *folder = yd__data_path(arena, yd__path_absolute(arena, "."), job->options->path);
    job->parent = yd__path_folder(arena, folder);
    if (!job->parent) return YD__FAIL_MEMORY(err);
    if (!yd__is_folder(folder))
        return YD__FAIL(err, YD_ERR_ARG, "%s is not a folder; give the one that holds the images",
                        job->options->path);
    yd__data_sources sources = YD__ZERO;
    sources.name = "autosplit";
    sources.paths = &folder;
    sources.count = 1;
    YD__TRY(yd__list_images(&sources, arena, NULL, &job->listing, err));
    yd__autosplit_assign(job);
    if (job->unlabelled == job->listing.count) {
        const char *tried = yd__label_path(arena, job->listing.paths[0]);
        return tried ? YD__FAIL(err, YD_ERR_INPUT, "no image has labels; those of %s belong in %s",
                                job->listing.paths[0], tried)
                     : YD__FAIL_MEMORY(err);
    }
    for (int split = 0; split < YD__DATA_SPLITS; split++)
        YD__TRY(yd__autosplit_write(job, split, err));
    if (job->unlabelled > 0) YD__INFO(job->log, "Left out, without labels: %d", job->unlabelled);
    return YD_OK;
}

static yd_status yd__autosplit_main(const void *fields, const yd__log *log, yd_error *err)
{
    yd__autosplit job = YD__ZERO;
    job.options = (const yd__autosplit_options *)fields;
    job.log = log;
    const yd_status status = yd__autosplit_run(&job, err);
    for (int split = 0; split < YD__DATA_SPLITS; split++) yd__buffer_free(&job.lists[split]);
    yd__free(job.listing.paths);
    yd__arena_free(&job.arena);
    return status;
}

/* clang-format off */
#define YD__AUTOSPLIT_FIELD(field) offsetof(yd__autosplit_options, field)
static const yd__option yd__autosplit_rows[] = {
    YD__POSITIONAL_ROW(YD__AUTOSPLIT_FIELD(path), "FOLDER"),
    YD__ROW("weights|split", OURS, RUN, SHARES, YD__AUTOSPLIT_FIELD(split_weights), "",
            0, 1e9, "TRAIN VAL TEST", "the splits' shares (default 0.9 0.1 0)"),
    YD__SWITCH_ROW("annotated-only|annotated_only", OURS, RUN, YD__AUTOSPLIT_FIELD(annotated_only),
                   "leave out images that have no label file"),
};
/* clang-format on */

static yd_status yd__autosplit_validate(void *fields, yd_error *err)
{
    yd__autosplit_options *options = (yd__autosplit_options *)fields;
    const yd__shares usual = {3, {0.9, 0.1, 0}};
    yd__shares *shares = &options->split_weights;
    if (shares->count == 0) *shares = usual;
    if (shares->count != 3 || shares->items[0] + shares->items[1] + shares->items[2] == 0)
        return YD__FAIL(
            err, YD_ERR_ARG,
            "--weights takes three shares, for train, val and test, such as 0.8 0.1 0.1");
    return *options->path ? YD_OK : YD__FAIL(err, YD_ERR_ARG, "autosplit needs a folder of images");
}

yd__command yd__autosplit_command(void)
{
    static const yd__option_table table = {"autosplit", yd__autosplit_rows,
                                           YD__COUNT(yd__autosplit_rows),
                                           sizeof(yd__autosplit_options), yd__autosplit_validate};
    const yd__command command = {
        &table, "Divide a folder of images into lists for train, val and test",
        "  yolodist autosplit dataset/images\n"
        "  yolodist autosplit dataset/images --weights 0.8 0.1 0.1 --annotated-only",
        NULL, yd__autosplit_main};
    return command;
}
