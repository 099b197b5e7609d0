#include "train/plot/plots.h"

#include "base/text.h"
#include "train/plot/chart.h"

#include <string.h>

enum { YD__MATRIX_SIDE = 1400, YD__MATRIX_FONT = 30, YD__MATRIX_MOST_WITH_FIGURES = 30 };

typedef struct yd__matrix_plot {
    const char *const *names;
    int group;           /* classes to a cell: 1, unless there are more classes than pixels */
    int size;            /* cells on a side; the last is the background */
    int cell, last_cell; /* pixels; the background stays wide enough to see */
    int every;           /* cells from one name to the next */
    uint32_t *counts;    /* [predicted][actual] */
    yd__font font;       /* of the names */
    int name_width;
    bool has_horizontal_names; /* below the columns */
    yd__rect area;
    yd__rgb_image page;
} yd__matrix_plot;

static void yd__matrix_count(yd__matrix_plot *m, const yd__buffer *list, int class_count)
{
    for (size_t at = 0; at + sizeof(yd__confusion) <= list->size; at += sizeof(yd__confusion)) {
        yd__confusion pair;
        memcpy(&pair, list->data + at, sizeof pair);
        if (pair.predicted >= class_count || pair.actual >= class_count) continue;
        const int row = pair.predicted < 0 ? m->size - 1 : pair.predicted / m->group;
        const int column = pair.actual < 0 ? m->size - 1 : pair.actual / m->group;
        m->counts[row * m->size + column]++;
    }
}

static int yd__matrix_extent(const yd__matrix_plot *m, int index)
{
    return index == m->size - 1 ? m->last_cell : m->cell;
}

static bool yd__matrix_is_named(const yd__matrix_plot *m, int index)
{
    return index == m->size - 1 || (index % m->every == 0 && index + m->every < m->size);
}

static yd__class_text yd__matrix_name(const yd__matrix_plot *m, int index)
{
    const int id = index * m->group;
    return yd__font_class_text(id, index == m->size - 1 ? "background" : m->names[id]);
}

static void yd__matrix_lay_out(yd__matrix_plot *m)
{
    m->cell = YD__CEIL_DIV(m->size < 10 ? YD__MATRIX_SIDE * 3 / 4 : YD__MATRIX_SIDE, m->size);
    m->font = yd__font_of(fminf(fmaxf(0.85f * (float)m->cell, 14), 26), YD__TEXT_END);
    m->font.max_width = 12 * m->font.size;
    m->every = YD__CEIL_DIV((int)m->font.size, m->cell);
    for (int i = 0; i < m->size; i++) {
        if (!yd__matrix_is_named(m, i)) continue;
        const yd__class_text name = yd__matrix_name(m, i);
        m->name_width = YD__MAX(m->name_width, (int)yd__font_width(&m->font, name.text) + 1);
    }
    m->has_horizontal_names = m->name_width + 10 < m->cell;
    m->last_cell = YD__MAX(m->cell, (int)m->font.size);
    const int side = (m->size - 1) * m->cell + m->last_cell;
    m->area = yd__rect_at(m->name_width + 90, 90, side, side);
}

/* Each column is normalised by its sum. Cells that would read 0.00 stay blank. */
static void yd__matrix_draw_cells(yd__matrix_plot *m)
{
    yd__font font = yd__font_of(fminf(0.36f * (float)m->cell, 34), YD__TEXT_MIDDLE);
    for (int column = 0; column < m->size; column++) {
        double sum = 1e-9;
        for (int row = 0; row < m->size; row++) sum += m->counts[row * m->size + column];
        for (int row = 0; row < m->size; row++) {
            const double share = m->counts[row * m->size + column] / sum;
            if (share < 0.005) continue;
            const yd__rect cell = {m->area.x + column * m->cell, m->area.y + row * m->cell,
                                   yd__matrix_extent(m, column), yd__matrix_extent(m, row)};
            yd__paint_fill(&m->page, cell, yd__chart_colormap(share));
            if (m->size > YD__MATRIX_MOST_WITH_FIGURES) continue;
            char figure[YD__REAL_TEXT_SIZE];
            yd__format(figure, sizeof figure, "%.2f", share);
            font.color = yd__color_on(yd__chart_colormap(share));
            yd__font_draw(&m->page, &font,
                          yd__point_at(cell.x + m->cell / 2.0, cell.y + m->cell / 2.0), figure);
        }
    }
}

static void yd__matrix_draw_names(yd__matrix_plot *m)
{
    const yd__rect area = m->area;
    const int bottom = area.y + area.height, faint = 0xEEEEEE;
    yd__font below = m->font;
    below.is_upward = !m->has_horizontal_names;
    if (m->has_horizontal_names) below.anchor = YD__TEXT_MIDDLE;
    for (int i = 0; i < m->size; i++) {
        if (!yd__matrix_is_named(m, i)) continue;
        const yd__class_text name = yd__matrix_name(m, i);
        const int edge = i * m->cell, x = area.x + edge + yd__matrix_extent(m, i) / 2;
        const int y = x - area.x + area.y;
        if (i > 0 && (m->every == 1 || i == m->size - 1)) {
            yd__paint_fill(&m->page, yd__rect_at(area.x + edge, area.y, 1, area.height), faint);
            yd__paint_fill(&m->page, yd__rect_at(area.x, area.y + edge, area.width, 1), faint);
        }
        yd__paint_fill(&m->page, yd__rect_at(area.x - 8, y - 1, 8, 2), YD__DARK);
        yd__paint_fill(&m->page, yd__rect_at(x - 1, bottom, 2, 8), YD__DARK);
        yd__font_draw(&m->page, &m->font, yd__point_at(area.x - 12, y), name.text);
        yd__font_draw(&m->page, &below,
                      yd__point_at(x, bottom + (m->has_horizontal_names ? 28 : 12)), name.text);
    }
}

static void yd__matrix_draw_surroundings(yd__matrix_plot *m)
{
    const yd__rect area = m->area;
    char title[80] = "Confusion Matrix";
    if (m->group > 1)
        yd__format(title, sizeof title, "Confusion Matrix (%d classes to a cell)", m->group);
    /* The frame is a pixel outside, so that it covers no cell. */
    yd__chart chart =
        yd__chart_of(&m->page, yd__rect_at(area.x - 1, area.y - 1, area.width + 2, area.height + 2),
                     YD__MATRIX_FONT);
    chart.title = title;
    chart.x.hides_ticks = chart.y.hides_ticks = true;
    yd__chart_draw(&chart);

    yd__font font = yd__font_of(YD__MATRIX_FONT, YD__TEXT_MIDDLE);
    yd__font_draw(&m->page, &font,
                  yd__point_at(area.x + area.width / 2.0, m->page.size.height - 42), "True");
    font.is_upward = true;
    yd__font_draw(&m->page, &font, yd__point_at(42, area.y + area.height / 2.0), "Predicted");

    const yd__rect bar = {area.x + area.width + 150, area.y, 44, area.height};
    chart = yd__chart_of(&m->page, bar, 26);
    chart.x.hides_ticks = true;
    chart.y.label = "share of the column";
    yd__chart_draw(&chart);
    for (int y = 1; y < bar.height - 1; y++)
        yd__paint_fill(&m->page, yd__rect_at(bar.x + 1, bar.y + y, bar.width - 2, 1),
                       yd__chart_colormap(1 - (double)y / bar.height));
}

yd_status yd__plot_confusion(const char *folder, const yd__buffer *list, const char *const *names,
                             int class_count, yd_error *err)
{
    yd__matrix_plot m = YD__ZERO;
    m.names = names;
    m.group = class_count / YD__MATRIX_SIDE + 1;
    m.size = YD__CEIL_DIV(class_count, m.group) + 1;
    yd__matrix_lay_out(&m);
    m.counts = YD__NEW(uint32_t, m.size * m.size);
    const int height = m.area.y + m.area.height + (m.has_horizontal_names ? 30 : m.name_width) + 90;
    const yd_status status =
        m.counts && !list->failed
            ? yd__paint_blank(m.area.x + m.area.width + 230, height, &m.page, err)
            : YD__FAIL_MEMORY(err);
    if (status == YD_OK) {
        yd__matrix_count(&m, list, class_count);
        yd__matrix_draw_names(&m);
        yd__matrix_draw_cells(&m);
        yd__matrix_draw_surroundings(&m);
    }
    yd__free(m.counts);
    return status == YD_OK ? yd__chart_finish(&m.page, folder, "confusion_matrix.png", err)
                           : status;
}
