#include "run/results.h"

#include "base/file.h"
#include "base/text.h"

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

enum { YD__RESULTS_NUMBERS = sizeof(yd__result_row) / sizeof(double) };

yd__status yd__results_write(const char *path, const yd__result_row *rows, int count,
                             yd__error *err)
{
    yd__buffer out = YD__ZERO;
    for (int i = 0; i < YD__COUNT(yd__results_columns); i++)
        yd__buffer_format(&out, "%s%20s", i > 0 ? "," : "", yd__results_columns[i]);
    for (int epoch = 0; epoch < count; epoch++) {
        double numbers[YD__RESULTS_NUMBERS];
        if (isnan(rows[epoch].rates[0])) continue;
        memcpy(numbers, &rows[epoch], sizeof numbers);
        yd__buffer_format(&out, "\n%20d", epoch);
        for (int i = 0; i < YD__RESULTS_NUMBERS; i++) /* Python prints no sign for a NaN */
            yd__buffer_format(&out, ",%20.5g", isnan(numbers[i]) ? (double)NAN : numbers[i]);
    }
    yd__buffer_append(&out, "\n", 1);
    yd__status status = yd__file_write(path, &out, err);
    yd__buffer_free(&out);
    return status;
}

typedef struct yd__results_field {
    char text[48]; /* without blanks; empty if it is too long */
} yd__results_field;

static yd__results_field yd__results_take_field(const char **at)
{
    yd__results_field field;
    *at += strspn(*at, " ");
    const size_t length = strcspn(*at, ", \r\n");
    yd__format(field.text, sizeof field.text, "%.*s", length < sizeof field.text ? (int)length : 0,
               *at);
    *at += length + strspn(*at + length, " \r");
    *at += **at == ',';
    return field;
}

static bool yd__results_take_number(const char **at, double *number)
{
    const yd__results_field field = yd__results_take_field(at);
    *number = strcmp(field.text, "inf") == 0 ? (double)INFINITY : (double)NAN;
    return strcmp(field.text, "inf") == 0 || strcmp(field.text, "nan") == 0 ||
           yd__parse_real(field.text, strlen(field.text), number);
}

static bool yd__results_is_header(const char *line)
{
    for (int i = 0; i < YD__COUNT(yd__results_columns); i++)
        if (strcmp(yd__results_take_field(&line).text, yd__results_columns[i]) != 0) return false;
    return *line == '\n' || *line == '\0';
}

/* A later epoch's row is not read: the kill may have cut it. A repeated row replaces the first. */
static bool yd__results_read_row(const char *line, yd__result_row *rows, int count)
{
    double epoch = 0, numbers[YD__RESULTS_NUMBERS];
    if (strcspn(line, "\n") <= strspn(line, " \r")) return true;
    if (!yd__results_take_number(&line, &epoch) || !(epoch >= 0) || epoch != floor(epoch))
        return false;
    if (epoch >= count) return true;
    for (int i = 0; i < YD__RESULTS_NUMBERS; i++)
        if (!yd__results_take_number(&line, &numbers[i])) return false;
    memcpy(&rows[(int)epoch], numbers, sizeof numbers);
    return *line == '\n' || *line == '\0';
}

yd__status yd__results_read(const char *path, yd__result_row *rows, int count, yd__error *err)
{
    yd__buffer text = YD__ZERO;
    memset(rows, 0, (size_t)count * sizeof *rows);
    for (int epoch = 0; epoch < count; epoch++) rows[epoch].rates[0] = NAN;
    yd__status status = yd__is_file(path) ? yd__file_read(path, SIZE_MAX, &text, err) : YD__OK;
    const char *line = text.data;
    for (int number = 1; status == YD__OK && line && *line; number++) {
        if (number == 1 ? !yd__results_is_header(line) : !yd__results_read_row(line, rows, count))
            status =
                YD__FAIL(err, YD__ERR_INPUT,
                         "%s:%d: expected YOLOv5's %d columns. Resuming writes this file anew, "
                         "so correct it or move it away",
                         path, number, YD__COUNT(yd__results_columns));
        line += strcspn(line, "\n");
        line += *line == '\n';
    }
    yd__buffer_free(&text);
    return status;
}
