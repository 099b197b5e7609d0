/* evolve.csv, which is the search's whole memory, and the files that are made from it. */
#include "cli/genes.h"

#include "base/file.h"
#include "base/text.h"
#include "base/yaml.h"
#include "train/format/table.h"
#include "train/plot/plots.h"
#include "train/yolov5/results.h"

#include <math.h>
#include <string.h>

/* YOLOv5's evolve.csv: its result columns from `precision` to the last of `val_loss`, and then the
 * genes. */
enum {
    YD__TRIAL_RESULTS = 7,
    YD__TRIAL_COLUMNS = YD__TRIAL_RESULTS + YD__GENES,
    YD__TRIAL_FIRST_RESULT = 3
};

static void yd__trial_names(const char *names[YD__TRIAL_COLUMNS])
{
    const yd__result_column *results = yd__yolov5_columns(YD__SGD).items;
    for (int i = 0; i < YD__TRIAL_COLUMNS; i++)
        names[i] = i < YD__TRIAL_RESULTS ? results[YD__TRIAL_FIRST_RESULT + i].name
                                         : yd__gene_at(i - YD__TRIAL_RESULTS)->name;
}

static double *yd__trial_column(yd__trial *trial, int column)
{
    yd__result_row *row = &trial->result;
    double *const results[YD__TRIAL_RESULTS] = {
        &row->precision,   &row->recall,      &row->map50,      &row->map50_95,
        &row->val_loss[0], &row->val_loss[1], &row->val_loss[2]};
    return column < YD__TRIAL_RESULTS ? results[column]
                                      : yd__gene_value(&trial->hyp, column - YD__TRIAL_RESULTS);
}

static bool yd__evolution_read_row(yd__evolution *evolution, const char *line)
{
    double numbers[YD__TRIAL_COLUMNS];
    yd__trial trial = YD__ZERO;
    if (yd__table_is_blank(line)) return true;
    if (yd__table_read_row(line, numbers, YD__TRIAL_COLUMNS) != YD__TRIAL_COLUMNS) return false;
    for (int i = 0; i < YD__TRIAL_COLUMNS; i++) *yd__trial_column(&trial, i) = numbers[i];
    trial.hyp = yd__evolution_confine(trial.hyp);
    yd__buffer_append(&evolution->trials, &trial, sizeof trial);
    return isfinite(trial.result.map50 + trial.result.map50_95);
}

yd_status yd__evolution_read(yd__evolution *evolution, const char *folder, yd_error *err)
{
    const char *names[YD__TRIAL_COLUMNS];
    yd__arena arena = YD__ZERO;
    yd__buffer text = YD__ZERO;
    const char *path = yd__path_join(&arena, folder, "evolve.csv");
    yd_status status = path ? YD_OK : YD__FAIL_MEMORY(err);
    if (path && yd__is_file(path)) status = yd__file_read(path, SIZE_MAX, &text, err);
    yd__trial_names(names);
    const char *line = text.data;
    for (int number = 1; status == YD_OK && line && *line; number++, line = yd__table_next(line))
        if (number == 1 ? !yd__table_is_header(line, names, YD__TRIAL_COLUMNS)
                        : !yd__evolution_read_row(evolution, line))
            status = YD__FAIL(
                err, YD_ERR_INPUT,
                "%s:%d: expected 7 results and then the %d hyperparameters, in the order of "
                "hyp.VOC.yaml; to begin a new search, choose another --name",
                path, number, (int)YD__GENES);
    yd__buffer_free(&text);
    yd__arena_free(&arena);
    return status == YD_OK && evolution->trials.failed ? YD__FAIL_MEMORY(err) : status;
}

typedef struct yd__evolution_writer {
    const yd__evolution *evolution;
    const char *folder;
    yd__arena arena;
    yd__buffer text;
} yd__evolution_writer;

static yd_status yd__evolution_put(yd__evolution_writer *writer, const char *name, yd_error *err)
{
    const char *path = yd__path_join(&writer->arena, writer->folder, name);
    if (!path || writer->arena.failed) return YD__FAIL_MEMORY(err);
    const yd_status status = yd__file_write(path, &writer->text, err);
    yd__buffer_free(&writer->text);
    return status;
}

static yd_status yd__evolution_put_fittest(yd__evolution_writer *writer, yd_error *err)
{
    const yd__evolution *evolution = writer->evolution;
    yd__arena *arena = &writer->arena;
    int fittest[YD__PARENTS] = YD__ZERO;
    const int count = yd__evolution_fittest(evolution, fittest);
    yd__value *population = yd__value_new(arena, YD__VALUE_MAP);
    for (int i = 0; i < count; i++) {
        const yd__trial trial = yd__evolution_trial(evolution, fittest[i]);
        const char *key = yd__arena_format(arena, "gen%dnumber0", fittest[i]);
        if (key) yd__value_set(arena, population, key, yd__hyp_to_value(&trial.hyp, arena));
    }
    if (arena->failed) return YD__FAIL_MEMORY(err);
    yd__yaml_write(population, &writer->text);
    YD__TRY(yd__evolution_put(writer, "evolve_population.yaml", err));

    const yd__result_row best = yd__evolution_trial(evolution, fittest[0]).result;
    yd__buffer_format(&writer->text,
                      "# The fittest of %d generations is number %d.\n"
                      "# precision %.5g, recall %.5g, mAP50 %.5g, mAP50-95 %.5g\n\n",
                      yd__evolution_count(evolution), fittest[0], best.precision, best.recall,
                      best.map50, best.map50_95);
    yd__yaml_write(population->items[0], &writer->text);
    return yd__evolution_put(writer, "hyp_evolve.yaml", err);
}

static yd_status yd__evolution_put_table(yd__evolution_writer *writer, yd_error *err)
{
    const char *names[YD__TRIAL_COLUMNS];
    yd__trial_names(names);
    yd__table_write_header(&writer->text, names, YD__TRIAL_COLUMNS);
    for (int row = 0; row < yd__evolution_count(writer->evolution); row++) {
        yd__trial trial = yd__evolution_trial(writer->evolution, row);
        double numbers[YD__TRIAL_COLUMNS];
        for (int i = 0; i < YD__TRIAL_COLUMNS; i++) numbers[i] = *yd__trial_column(&trial, i);
        yd__table_write_numbers(&writer->text, numbers, YD__TRIAL_COLUMNS);
    }
    return yd__evolution_put(writer, "evolve.csv", err);
}

static yd_status yd__evolution_put_picture(yd__evolution_writer *writer, yd_error *err)
{
    const int count = yd__evolution_count(writer->evolution);
    const char *path = yd__path_join(&writer->arena, writer->folder, "evolve.png");
    double *fitnesses = YD__ARENA_NEW(&writer->arena, double, count);
    if (!path || !fitnesses) return YD__FAIL_MEMORY(err);
    yd__trial *first = (yd__trial *)(void *)writer->evolution->trials.data;
    const yd__column fitness = {"fitness", fitnesses, 1};
    yd__column columns[YD__GENES];
    for (int i = 0; i < count; i++) fitnesses[i] = yd__trial_fitness(writer->evolution, i);
    for (int i = 0; i < YD__GENES; i++) {
        const yd__column column = {yd__gene_at(i)->name, yd__gene_value(&first->hyp, i),
                                   sizeof *first / sizeof(double)};
        columns[i] = column;
    }
    return yd__plot_evolve(path, columns, YD__GENES, &fitness, count, err);
}

yd_status yd__evolution_record(yd__evolution *evolution, const yd__trial *trial, const char *folder,
                               bool draws, yd_error *err)
{
    yd__evolution_writer writer = {evolution, folder, YD__ZERO, YD__ZERO};
    yd__trial rounded = *trial;
    for (int i = 0; i < YD__TRIAL_COLUMNS; i++)
        *yd__trial_column(&rounded, i) = yd__evolution_round(*yd__trial_column(&rounded, i));
    yd__buffer_append(&evolution->trials, &rounded, sizeof rounded);
    yd_status status =
        evolution->trials.failed ? YD__FAIL_MEMORY(err) : yd__evolution_put_fittest(&writer, err);
    if (status == YD_OK && draws) status = yd__evolution_put_picture(&writer, err);
    if (status == YD_OK) status = yd__evolution_put_table(&writer, err);
    yd__buffer_free(&writer.text);
    yd__arena_free(&writer.arena);
    return status;
}
