#include "train/checkpoint/results.h"

#include "base/file.h"
#include "base/text.h"
#include "train/format/table.h"
#include "train/plot/plots.h"

#include <math.h>
#include <string.h>

static const char *const yd__results_columns[] = {"epoch",
                                                  "train/box_loss",
                                                  "train/obj_loss",
                                                  "train/cls_loss",
                                                  "metrics/precision",
                                                  "metrics/recall",
                                                  "metrics/mAP_0.5",
                                                  "metrics/mAP_0.5:0.95",
                                                  "val/box_loss",
                                                  "val/obj_loss",
                                                  "val/cls_loss",
                                                  "x/lr0",
                                                  "x/lr1",
                                                  "x/lr2"};

const char *yd__results_column(int number)
{
    return yd__results_columns[1 + number];
}

yd_status yd__results_write(const char *path, const yd__result_row *rows, int count, yd_error *err)
{
    yd__buffer out = YD__ZERO;
    yd__table_write_header(&out, yd__results_columns, YD__COUNT(yd__results_columns));
    for (int epoch = 0; epoch < count; epoch++) {
        double numbers[YD__RESULTS_NUMBERS];
        if (yd__row_is_lost(&rows[epoch])) continue;
        memcpy(numbers, &rows[epoch], sizeof numbers);
        yd__buffer_format(&out, "%20d,", epoch);
        yd__table_write_numbers(&out, numbers, YD__RESULTS_NUMBERS);
    }
    yd_status status = yd__file_write(path, &out, err);
    yd__buffer_free(&out);
    return status;
}

/* A later epoch's row is not read: the kill may have cut it. A repeated row replaces the first. */
static bool yd__results_read_row(const char *line, yd__result_row *rows, int count)
{
    double numbers[1 + YD__RESULTS_NUMBERS];
    const int read = yd__table_read_row(line, numbers, YD__COUNT(numbers));
    if (read == 0) return yd__table_is_blank(line);
    if (!(numbers[0] >= 0) || numbers[0] != floor(numbers[0])) return false;
    if (numbers[0] >= count) return true;
    if (read != YD__COUNT(numbers)) return false;
    memcpy(&rows[(int)numbers[0]], numbers + 1, sizeof *rows);
    return true;
}

yd_status yd__results_read(const char *path, yd__result_row *rows, int count, yd_error *err)
{
    yd__buffer text = YD__ZERO;
    memset(rows, 0, (size_t)count * sizeof *rows);
    for (int epoch = 0; epoch < count; epoch++) rows[epoch].rates[0] = NAN;
    yd_status status = yd__is_file(path) ? yd__file_read(path, SIZE_MAX, &text, err) : YD_OK;
    const char *line = text.data;
    for (int number = 1; status == YD_OK && line && *line; number++) {
        if (number == 1
                ? !yd__table_is_header(line, yd__results_columns, YD__COUNT(yd__results_columns))
                : !yd__results_read_row(line, rows, count))
            status =
                YD__FAIL(err, YD_ERR_INPUT,
                         "%s:%d: expected YOLOv5's %d columns. Resuming writes this file anew, "
                         "so correct it or move it away",
                         path, number, YD__COUNT(yd__results_columns));
        line = yd__table_next(line);
    }
    yd__buffer_free(&text);
    return status;
}

yd_status yd__results_plot(const char *folder, const yd__result_row *rows, int count, yd_error *err)
{
    static const int panels[] = {0, 1, 2, 3, 4, 7, 8, 9, 5, 6};
    yd__arena arena = YD__ZERO;
    const char *path = yd__path_join(&arena, folder, "results.png");
    double *table = YD__ARENA_NEW(&arena, double, (size_t)(count + 1) * YD__RESULTS_NUMBERS);
    yd_status status = path && table ? YD_OK : YD__FAIL_MEMORY(err);
    if (status == YD_OK) {
        for (int epoch = 0; epoch < count; epoch++) {
            double *numbers = table + (size_t)epoch * YD__RESULTS_NUMBERS;
            memcpy(numbers, &rows[epoch], sizeof *rows);
            for (int i = 0; yd__row_is_lost(&rows[epoch]) && i < YD__RESULTS_NUMBERS; i++)
                numbers[i] = NAN;
        }
        yd__column columns[YD__COUNT(panels)];
        for (int i = 0; i < YD__COUNT(panels); i++) {
            const yd__column column = {yd__results_column(panels[i]), table + panels[i],
                                       YD__RESULTS_NUMBERS};
            columns[i] = column;
        }
        status = yd__plot_results(path, columns, YD__COUNT(columns), count, err);
    }
    yd__arena_free(&arena);
    return status;
}
