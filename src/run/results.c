#include "run/results.h"

#include "base/file.h"
#include "base/text.h"

static void yd__results_numbers(yd__buffer *out, const double *numbers, int count)
{
    for (int i = 0; i < count; i++) yd__buffer_format(out, ",%20.5g", numbers[i]);
}

yd__status yd__results_write(const char *path, const yd__result_row *rows, int count,
                             int first_epoch, yd__error *err)
{
    static const char *const columns[] = {"train/box_loss",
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
    yd__buffer out = YD__ZERO;
    yd__buffer_format(&out, "%20s", "epoch");
    for (int i = 0; i < YD__COUNT(columns); i++) yd__buffer_format(&out, ",%20s", columns[i]);
    for (int i = 0; i < count; i++) {
        const yd__result_row *row = &rows[i];
        const double metrics[] = {row->precision, row->recall, row->map50, row->map50_95};
        yd__buffer_format(&out, "\n%20d", first_epoch + i);
        yd__results_numbers(&out, row->train_loss, YD__COUNT(row->train_loss));
        yd__results_numbers(&out, metrics, YD__COUNT(metrics));
        yd__results_numbers(&out, row->val_loss, YD__COUNT(row->val_loss));
        yd__results_numbers(&out, row->rates, YD__COUNT(row->rates));
    }
    yd__buffer_append(&out, "\n", 1);
    yd__status status = yd__file_write(path, &out, err);
    yd__buffer_free(&out);
    return status;
}
