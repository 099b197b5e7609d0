#include "train/plot/plots.h"

#include "base/text.h"
#include "train/plot/chart.h"

enum {
    YD__CURVE_MEAN_COLOR = 0x1020E0,
    YD__CURVE_SMOOTHING_RADIUS = 25,
    YD__CURVE_MOST_LINES = 200
};

typedef enum yd__curve_kind {
    YD__CURVE_PR,
    YD__CURVE_F1,
    YD__CURVE_P,
    YD__CURVE_R,
    YD__CURVE_KINDS
} yd__curve_kind;

static const struct {
    const char *file, *title, *x, *y;
} yd__curve_texts[YD__CURVE_KINDS] = {
    {"PR_curve.png", "Precision-Recall Curve", "Recall", "Precision"},
    {"F1_curve.png", "F1-Confidence Curve", "Confidence", "F1"},
    {"P_curve.png", "Precision-Confidence Curve", "Confidence", "Precision"},
    {"R_curve.png", "Recall-Confidence Curve", "Confidence", "Recall"}};

/* A key for each class that has a colour of its own, or one for them all, and one for the mean. */
typedef struct yd__curve_legend {
    yd__legend_key keys[YD__CLASS_COLORS + 1];
    yd__class_text names[YD__CLASS_COLORS + 1];
    char figures[YD__CLASS_COLORS + 1][YD__REAL_TEXT_SIZE];
    int count;
} yd__curve_legend;

static const float *yd__curve_values(const yd__class_curves *curves, yd__curve_kind kind)
{
    const float *values[] = {curves->envelope, curves->f1, curves->precision, curves->recall};
    return values[kind];
}

/* Leaves out the points within a straight stretch, which are most of them. */
static void yd__curve_draw(const yd__chart *chart, const float *values, const yd__legend_key *key)
{
    const int last = YD__METRICS_CURVE_POINTS - 1;
    yd__point points[YD__METRICS_CURVE_POINTS];
    int count = 0;
    for (int i = 0, kept = 0; i <= last; i++) {
        if (i > 0 && i < last) {
            const float slope = values[kept + 1] - values[kept];
            if (fabsf(values[kept] + slope * (float)(i + 1 - kept) - values[i + 1]) < 1e-4f)
                continue;
        }
        kept = i;
        points[count++] = yd__chart_point(chart, (double)i / last, values[i]);
    }
    yd__paint_line(chart->image, points, count, key->thickness, key->color);
}

/* Over the `present` classes that have labels. Against confidence it is smoothed too. */
static void yd__curve_mean(const yd__metrics *metrics, yd__curve_kind kind, int present,
                           float *mean)
{
    const int radius = kind == YD__CURVE_PR ? 0 : YD__CURVE_SMOOTHING_RADIUS;
    double sums[YD__METRICS_CURVE_POINTS] = YD__ZERO;
    for (int id = 0; id < metrics->class_count; id++) {
        const float *values = yd__curve_values(&metrics->curves[id], kind);
        for (int i = 0; i < YD__METRICS_CURVE_POINTS; i++) sums[i] += values[i];
    }
    for (int point = 0; point < YD__METRICS_CURVE_POINTS; point++) {
        double sum = 0;
        for (int i = point - radius; i <= point + radius; i++)
            sum += sums[YD__MIN(YD__MAX(i, 0), YD__METRICS_CURVE_POINTS - 1)];
        mean[point] = (float)(sum / (2 * radius + 1) / YD__MAX(present, 1));
    }
}

/* Returns the buffer for the key's figure. */
static char *yd__curve_add_key(yd__curve_legend *legend, yd__class_text name, yd__color color,
                               float thickness)
{
    const int index = legend->count++;
    const yd__legend_key key = {legend->names[index].text, legend->figures[index], color,
                                thickness};
    legend->names[index] = name;
    legend->keys[index] = key;
    return legend->figures[index];
}

static void yd__curve_draw_classes(const yd__chart *chart, const yd__metrics *metrics,
                                   const char *const *names, yd__curve_kind kind, int present,
                                   yd__curve_legend *legend)
{
    const bool has_colors = present <= YD__CLASS_COLORS;
    const int every =
        YD__MAX(present - 1, 0) / YD__CURVE_MOST_LINES + 1; /* more would be unreadable */
    if (!has_colors) {
        yd__class_text name = {"each class"};
        if (every > 1) yd__format(name.text, sizeof name.text, "one class in %d", every);
        yd__curve_add_key(legend, name, YD__CHART_GREY, 1.5f);
    }
    for (int id = 0, seen = 0; id < metrics->class_count; id++) {
        if (metrics->classes[id].instances == 0 || seen++ % every != 0) continue;
        if (has_colors) {
            const int shade = metrics->class_count <= YD__CLASS_COLORS ? id : legend->count;
            char *figure = yd__curve_add_key(legend, yd__font_class_text(id, names[id]),
                                             yd__class_color(shade), 2.5f);
            if (kind == YD__CURVE_PR)
                yd__format(figure, YD__REAL_TEXT_SIZE, "%.3f", metrics->classes[id].map50);
        }
        yd__curve_draw(chart, yd__curve_values(&metrics->curves[id], kind),
                       &legend->keys[legend->count - 1]);
    }
}

static yd_status yd__curve_plot(const char *folder, const yd__metrics *metrics,
                                const char *const *names, yd__curve_kind kind, yd_error *err)
{
    yd__rgb_image page = YD__ZERO;
    YD__TRY(yd__paint_blank(1950, 1200, &page, err));
    yd__chart chart = yd__chart_of(&page, yd__rect_at(140, 80, 1260, 1000), 28);
    chart.title = yd__curve_texts[kind].title;
    chart.x.label = yd__curve_texts[kind].x;
    chart.y.label = yd__curve_texts[kind].y;
    yd__chart_draw(&chart);

    yd__curve_legend legend = YD__ZERO;
    int present = 0, peak = 0;
    for (int id = 0; id < metrics->class_count; id++) present += metrics->classes[id].instances > 0;
    yd__curve_draw_classes(&chart, metrics, names, kind, present, &legend);

    float mean[YD__METRICS_CURVE_POINTS];
    yd__curve_mean(metrics, kind, present, mean);
    for (int i = 0; i < YD__METRICS_CURVE_POINTS; i++) peak = mean[i] > mean[peak] ? i : peak;
    char *figure =
        yd__curve_add_key(&legend, yd__font_class_text(0, "all classes"), YD__CURVE_MEAN_COLOR, 7);
    if (kind == YD__CURVE_PR)
        yd__format(figure, YD__REAL_TEXT_SIZE, "%.3f mAP@0.5", metrics->all.map50);
    else
        yd__format(figure, YD__REAL_TEXT_SIZE, "%.2f at %.3f", (double)mean[peak],
                   (double)peak / (YD__METRICS_CURVE_POINTS - 1));
    yd__curve_draw(&chart, mean, &legend.keys[legend.count - 1]);
    yd__chart_legend(&chart, yd__rect_at(1435, 80, 490, 0), legend.keys, legend.count);
    return yd__chart_finish(&page, folder, yd__curve_texts[kind].file, err);
}

yd_status yd__plot_curves(const char *folder, const yd__metrics *metrics, const char *const *names,
                          yd_error *err)
{
    if (!metrics->curves) return YD__FAIL(err, YD_ERR_ARG, "the metrics have no curves to plot");
    for (int kind = 0; kind < YD__CURVE_KINDS; kind++)
        YD__TRY(yd__curve_plot(folder, metrics, names, (yd__curve_kind)kind, err));
    return YD_OK;
}
