#include "train/plot/plots.h"

#include "train/plot/chart.h"

enum { YD__LABEL_X, YD__LABEL_Y, YD__LABEL_WIDTH, YD__LABEL_HEIGHT, YD__LABEL_MEASURES };
enum { YD__LABEL_BINS = 50, YD__LABEL_MOST_OUTLINES = 1000, YD__LABEL_MOST_NAMES = 30 };

static const char *const yd__label_measure_names[YD__LABEL_MEASURES] = {"x", "y", "width",
                                                                        "height"};

typedef struct yd__label_plot {
    const yd__dataset *dataset;
    yd__axis axes[YD__LABEL_MEASURES];
    yd__rgb_image page;
} yd__label_plot;

static double yd__label_measure(const yd__label *label, int measure)
{
    const float values[YD__LABEL_MEASURES] = {label->x, label->y, label->w, label->h};
    return values[measure];
}

static int yd__label_bin(const yd__label_plot *plot, size_t index, int measure)
{
    const double fraction =
        yd__label_measure(&plot->dataset->labels[index], measure) / plot->axes[measure].high;
    return fraction > 0 ? (int)YD__MIN(fraction * (int)YD__LABEL_BINS, YD__LABEL_BINS - 1) : 0;
}

/* Where part `index` of `count` begins, within the frame around `length` pixels. */
static int yd__label_edge(int length, int index, int count)
{
    return 1 + (int)((int64_t)(length - 2) * index / count);
}

static void yd__label_draw_density(const yd__label_plot *plot, yd__chart *chart, int across, int up)
{
    const yd__rect area = chart->area;
    size_t counts[YD__LABEL_BINS][YD__LABEL_BINS] = YD__ZERO, most = 1;
    for (size_t i = 0; i < plot->dataset->label_count; i++) {
        const size_t count = ++counts[YD__LABEL_BINS - 1 - yd__label_bin(plot, i, up)]
                                     [yd__label_bin(plot, i, across)];
        most = YD__MAX(most, count);
    }
    yd__chart_draw(chart);
    for (int row = 0; row < YD__LABEL_BINS; row++) {
        for (int column = 0; column < YD__LABEL_BINS; column++) {
            if (counts[row][column] == 0) continue;
            const int left = yd__label_edge(area.width, column, YD__LABEL_BINS);
            const int top = yd__label_edge(area.height, row, YD__LABEL_BINS);
            const yd__rect cell = {area.x + left, area.y + top,
                                   yd__label_edge(area.width, column + 1, YD__LABEL_BINS) - left,
                                   yd__label_edge(area.height, row + 1, YD__LABEL_BINS) - top};
            const double fraction = sqrt((double)counts[row][column] / (double)most);
            yd__paint_fill(chart->image, cell, yd__chart_colormap(0.1 + 0.9 * fraction));
        }
    }
}

/* Sets the vertical range, and draws the chart with its bars. */
static void yd__label_draw_bars(yd__chart *chart, const size_t *counts, int count, bool by_class)
{
    const yd__rect area = chart->area;
    for (int i = 0; i < count; i++) chart->y.high = fmax(chart->y.high, (double)counts[i]);
    chart->y.high *= 1.05;
    chart->y.is_whole = true;
    yd__chart_draw(chart);
    const int gap = area.width / count / (by_class ? 10 : 6);
    for (int i = 0; i < count; i++) {
        if (counts[i] == 0) continue;
        const int left = yd__label_edge(area.width, i, count) + gap;
        const int width = yd__label_edge(area.width, i + 1, count) - left - (by_class ? gap : 0);
        const int height = (int)ceil((double)counts[i] / chart->y.high * area.height);
        yd__paint_fill(chart->image,
                       yd__rect_at(area.x + left, area.y + area.height - 1 - height,
                                   YD__MAX(width, 1), height),
                       by_class ? yd__class_color(i) : (yd__color)YD__CHART_BLUE);
    }
}

static void yd__label_draw_names(const yd__chart *chart, const char *const *names, int class_count)
{
    const yd__rect area = chart->area;
    const double pitch = (double)area.width / class_count;
    yd__font font = yd__font_of(fminf(0.9f * chart->font_size, 0.85f * (float)pitch), YD__TEXT_END);
    for (int id = 0; id < class_count; id++) {
        const yd__class_text name = yd__font_class_text(id, names[id]);
        if (yd__font_width(&font, name.text) > 0.9 * pitch) font.is_upward = class_count > 2;
    }
    font.max_width = font.is_upward ? 165 : 0.9f * (float)pitch;
    if (!font.is_upward) font.anchor = YD__TEXT_MIDDLE;
    const int y = area.y + area.height + (font.is_upward ? 8 : 24);
    for (int id = 0; id < class_count; id++) {
        const yd__class_text name = yd__font_class_text(id, names[id]);
        yd__font_draw(chart->image, &font, yd__point_at(area.x + (id + 0.5) * pitch, y), name.text);
    }
}

static void yd__label_draw_classes(yd__chart *chart, const size_t *counts, const char *const *names,
                                   int class_count)
{
    chart->title = "Labels by class";
    chart->y.label = "instances";
    chart->x.low = -0.5;
    chart->x.high = class_count - 0.5;
    chart->x.is_whole = true;
    chart->x.hides_ticks = class_count < YD__LABEL_MOST_NAMES;
    chart->x.label = chart->x.hides_ticks ? NULL : "class";
    yd__label_draw_bars(chart, counts, class_count, true);
    if (chart->x.hides_ticks) yd__label_draw_names(chart, names, class_count);
}

/* An even sample of the boxes, around one centre. */
static void yd__label_draw_outlines(yd__chart *chart, const yd__dataset *dataset)
{
    const yd__rect area = chart->area;
    const size_t stride = dataset->label_count / YD__LABEL_MOST_OUTLINES + 1;
    chart->title = "Box shapes";
    chart->x.hides_ticks = chart->y.hides_ticks = true;
    for (size_t i = 0; i < dataset->label_count; i += stride) {
        const yd__label *label = &dataset->labels[i];
        const int width = (int)(fminf(fmaxf(label->w, 0), 1) * (float)area.width);
        const int height = (int)(fminf(fmaxf(label->h, 0), 1) * (float)area.height);
        yd__paint_frame(chart->image,
                        yd__rect_at(area.x + (area.width - width) / 2,
                                    area.y + (area.height - height) / 2, width, height),
                        1, yd__class_color(label->class_id));
    }
    yd__chart_draw(chart);
}

static void yd__label_draw_overview(yd__label_plot *plot, const size_t *counts,
                                    const char *const *names, int class_count)
{
    yd__chart charts[4];
    for (int i = 0; i < YD__COUNT(charts); i++)
        charts[i] = yd__chart_of(&plot->page,
                                 yd__rect_at(150 + i % 2 * 780, 70 + i / 2 * 870, 630, 630), 24);
    yd__label_draw_classes(&charts[0], counts, names, class_count);
    yd__label_draw_outlines(&charts[1], plot->dataset);
    for (int i = 2, across = YD__LABEL_X; i < YD__COUNT(charts); i++, across += 2) {
        charts[i].title = across == YD__LABEL_X ? "Box centres" : "Box sizes";
        charts[i].x = plot->axes[across];
        charts[i].y = plot->axes[across + 1];
        yd__label_draw_density(plot, &charts[i], across, across + 1);
    }
}

/* Each pair of measures once, and each one's histogram on the diagonal. */
static void yd__label_draw_pairs(yd__label_plot *plot)
{
    for (int row = 0; row < YD__LABEL_MEASURES; row++) {
        for (int column = 0; column <= row; column++) {
            yd__chart chart = yd__chart_of(
                &plot->page, yd__rect_at(130 + column * 390, 30 + row * 390, 352, 352), 22);
            chart.x = plot->axes[column];
            if (column < row) chart.y = plot->axes[row];
            if (row == 0) chart.y.label = "instances";
            chart.x.hides_numbers = row + 1 < YD__LABEL_MEASURES;
            chart.y.hides_numbers = column > 0;
            chart.y.hides_ticks = column > 0 && column == row;
            if (chart.x.hides_numbers) chart.x.label = NULL;
            if (chart.y.hides_numbers) chart.y.label = NULL;
            if (column < row) {
                yd__label_draw_density(plot, &chart, column, row);
                continue;
            }
            size_t counts[YD__LABEL_BINS] = YD__ZERO;
            for (size_t i = 0; i < plot->dataset->label_count; i++)
                counts[yd__label_bin(plot, i, row)]++;
            yd__label_draw_bars(&chart, counts, YD__LABEL_BINS, false);
        }
    }
}

yd_status yd__plot_labels(const char *folder, const yd__dataset *dataset, const char *const *names,
                          int class_count, yd_error *err)
{
    yd__label_plot plot = YD__ZERO;
    plot.dataset = dataset;
    for (int measure = 0; measure < YD__LABEL_MEASURES; measure++) {
        double largest = 0;
        for (size_t i = 0; measure >= YD__LABEL_WIDTH && i < dataset->label_count; i++)
            largest = fmax(largest, yd__label_measure(&dataset->labels[i], measure));
        plot.axes[measure] = yd__axis_unit(yd__label_measure_names[measure]);
        if (largest > 0) plot.axes[measure].high = fmin(1.02 * largest, 1);
    }

    size_t *counts = YD__NEW(size_t, class_count);
    const yd_status status =
        counts ? yd__paint_blank(1600, 1670, &plot.page, err) : YD__FAIL_MEMORY(err);
    if (status == YD_OK) {
        for (size_t i = 0; i < dataset->label_count; i++)
            if (dataset->labels[i].class_id < class_count) counts[dataset->labels[i].class_id]++;
        yd__label_draw_overview(&plot, counts, names, class_count);
    }
    yd__free(counts);
    YD__TRY(status);
    YD__TRY(yd__chart_finish(&plot.page, folder, "labels.jpg", err));

    YD__TRY(yd__paint_blank(1690, 1640, &plot.page, err));
    yd__label_draw_pairs(&plot);
    return yd__chart_finish(&plot.page, folder, "labels_correlogram.jpg", err);
}
