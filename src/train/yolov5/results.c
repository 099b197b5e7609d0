/* YOLOv5's result columns, and its form of results.csv. */
#include "train/yolov5/yolov5.h"

#include "base/file.h"
#include "base/text.h"
#include "train/format/csv.h"

#include <string.h>

yd__result_columns yd__yolov5_columns(yd__optimizer_kind optimizer)
{
    static const yd__result_column items[] = {
        {"train/box_loss", offsetof(yd__result_row, train_loss[0]), 0},
        {"train/obj_loss", offsetof(yd__result_row, train_loss[1]), 1},
        {"train/cls_loss", offsetof(yd__result_row, train_loss[2]), 2},
        {"metrics/precision", offsetof(yd__result_row, precision), 3},
        {"metrics/recall", offsetof(yd__result_row, recall), 4},
        {"metrics/mAP_0.5", offsetof(yd__result_row, map50), 8},
        {"metrics/mAP_0.5:0.95", offsetof(yd__result_row, map50_95), 9},
        {"val/box_loss", offsetof(yd__result_row, val_loss[0]), 5},
        {"val/obj_loss", offsetof(yd__result_row, val_loss[1]), 6},
        {"val/cls_loss", offsetof(yd__result_row, val_loss[2]), 7},
        {"x/lr0", offsetof(yd__result_row, rates[0]), -1},
        {"x/lr1", offsetof(yd__result_row, rates[1]), -1},
        {"x/lr2", offsetof(yd__result_row, rates[2]), -1},
    };
    const yd__result_columns columns = {items, YD__COUNT(items)};
    (void)optimizer;
    return columns;
}

static int yd__yolov5_header(yd__result_columns columns, const char **names)
{
    names[0] = "epoch";
    for (int i = 0; i < columns.count; i++) names[1 + i] = columns.items[i].name;
    return 1 + columns.count;
}

yd_status yd__yolov5_write_results(const char *path, yd__result_columns columns,
                                   const yd__result_row *rows, int count, yd_error *err)
{
    const char *names[1 + YD__MAX_RESULT_COLUMNS];
    const int name_count = yd__yolov5_header(columns, names);
    yd__buffer out = YD__ZERO;
    yd__csv_write_header(&out, names, name_count);
    for (int epoch = 0; epoch < count; epoch++) {
        double numbers[YD__MAX_RESULT_COLUMNS];
        if (yd__row_is_lost(&rows[epoch])) continue;
        yd__row_to_numbers(columns, &rows[epoch], numbers);
        yd__buffer_format(&out, "%20d,", epoch);
        yd__csv_write_numbers(&out, numbers, columns.count);
    }
    yd_status status = yd__file_write(path, &out, err);
    yd__buffer_free(&out);
    return status;
}

/* A later epoch's row is not read: the kill may have cut it. A repeated row replaces the first. */
static bool yd__yolov5_read_row(const char *line, yd__result_columns columns, yd__result_row *rows,
                                int count)
{
    double numbers[1 + YD__MAX_RESULT_COLUMNS];
    const int read = yd__csv_read_row(line, numbers, 1 + columns.count);
    if (read == 0) return yd__csv_is_blank(line);
    if (!(numbers[0] >= 0) || numbers[0] != floor(numbers[0])) return false;
    if (numbers[0] >= count) return true;
    if (read != 1 + columns.count) return false;
    rows[(int)numbers[0]] = yd__row_from_numbers(columns, numbers + 1);
    return true;
}

yd_status yd__yolov5_read_results(const char *path, yd__result_columns columns,
                                  yd__result_row *rows, int count, yd_error *err)
{
    const char *names[1 + YD__MAX_RESULT_COLUMNS];
    const int name_count = yd__yolov5_header(columns, names);
    yd__buffer text = YD__ZERO;
    memset(rows, 0, (size_t)count * sizeof *rows);
    for (int epoch = 0; epoch < count; epoch++) rows[epoch].rates[0] = NAN;
    yd_status status = yd__is_file(path) ? yd__file_read(path, SIZE_MAX, &text, err) : YD_OK;
    const char *line = text.data;
    for (int number = 1; status == YD_OK && line && *line; number++) {
        if (number == 1 ? !yd__csv_is_header(line, names, name_count)
                        : !yd__yolov5_read_row(line, columns, rows, count))
            status =
                YD__FAIL(err, YD_ERR_INPUT,
                         "%s:%d: expected YOLOv5's %d columns. Resuming writes this file anew, "
                         "so correct it or move it away",
                         path, number, name_count);
        line = yd__csv_next(line);
    }
    yd__buffer_free(&text);
    return status;
}
