#include "train/plot/chart.h"

#include "base/file.h"
#include "base/text.h"
#include "train/plot/image_write.h"

enum { YD__CHART_GRID = 0xEAEAEA, YD__CHART_MAX_TICKS = 8 };

typedef struct yd__ticks {
    double values[YD__CHART_MAX_TICKS + 1];
    char texts[YD__CHART_MAX_TICKS + 1][YD__REAL_TEXT_SIZE];
    int count;
    float widest;
} yd__ticks;

yd__axis yd__axis_unit(const char *label)
{
    yd__axis axis = {0, 1, label, false, false, false};
    return axis;
}

yd__axis yd__axis_empty(const char *label)
{
    yd__axis axis = {INFINITY, -INFINITY, label, false, false, false};
    return axis;
}

void yd__axis_include(yd__axis *axis, double value)
{
    if (!yd__chart_can_show(value)) return;
    axis->low = YD__MIN(axis->low, value);
    axis->high = YD__MAX(axis->high, value);
}

void yd__axis_add_margins(yd__axis *axis)
{
    const double largest = YD__MAX(fabs(axis->low), fabs(axis->high));
    if (axis->low > axis->high || largest < 1e-100) {
        axis->low = 0;
        axis->high = 1;
    }
    double margin = 0.05 * (axis->high - axis->low);
    if (isfinite(largest) && margin < 1e-6 * largest) margin = 0.05 * largest;
    axis->low -= margin;
    axis->high += margin;
}

/* At most `most` + 1 multiples of 1, 2 or 5 times a power of ten. */
static yd__ticks yd__ticks_at_most(const yd__axis *axis, int most, const yd__font *font)
{
    yd__ticks ticks = YD__ZERO;
    const double least = YD__MAX((axis->high - axis->low) / most, axis->is_whole ? 1 : 0);
    int power = (int)floor(log10(least));
    const double leading = least / pow(10, power) * (1 - 1e-9);
    const int digit = leading <= 1 ? 1 : leading <= 2 ? 2 : leading <= 5 ? 5 : 1;
    power += leading > 5;
    const double step = digit * pow(10, power), first = ceil(axis->low / step - 1e-6);
    const double largest = YD__MAX(fabs(axis->low), fabs(axis->high));
    for (; ticks.count <= most; ticks.count++) {
        const double value = (first + ticks.count) * step;
        char *text = ticks.texts[ticks.count];
        if (value > axis->high + 1e-6 * step) break;
        if (largest >= 1e7 || largest < 1e-4)
            yd__format(text, YD__REAL_TEXT_SIZE, "%g", value);
        else
            yd__format(text, YD__REAL_TEXT_SIZE, "%.*f", YD__MAX(-power, 0), value);
        ticks.values[ticks.count] = value;
        ticks.widest = fmaxf(ticks.widest, yd__font_width(font, text));
    }
    return ticks;
}

/* As many ticks as fit in `length` pixels. */
static yd__ticks yd__ticks_of(const yd__axis *axis, int length, bool is_horizontal,
                              const yd__font *font)
{
    yd__ticks ticks = YD__ZERO;
    for (int most = YD__CHART_MAX_TICKS; !axis->hides_ticks && most >= 2; most--) {
        ticks = yd__ticks_at_most(axis, most, font);
        const double apart =
            (ticks.values[1] - ticks.values[0]) / (axis->high - axis->low) * length;
        if (ticks.count < 2 || apart >= (is_horizontal ? ticks.widest : font->size) + font->size)
            break;
    }
    return ticks;
}

yd__chart yd__chart_of(yd__rgb_image *image, yd__rect area, float font_size)
{
    yd__chart chart = {image, area, font_size, NULL, yd__axis_unit(NULL), yd__axis_unit(NULL)};
    return chart;
}

yd__point yd__chart_point(const yd__chart *chart, double x, double y)
{
    const yd__rect area = chart->area;
    if (!yd__chart_can_show(x) || !yd__chart_can_show(y)) return yd__point_at(NAN, NAN);
    return yd__point_at(area.x + area.width * (x - chart->x.low) / (chart->x.high - chart->x.low),
                        area.y +
                            area.height * (chart->y.high - y) / (chart->y.high - chart->y.low));
}

static void yd__chart_draw_x(const yd__chart *chart)
{
    const yd__rect area = chart->area;
    const int bottom = area.y + area.height, mark = (int)(chart->font_size / 3);
    const double size = chart->font_size;
    yd__font font = yd__font_of(0.9f * chart->font_size, YD__TEXT_MIDDLE);
    const yd__ticks ticks = yd__ticks_of(&chart->x, area.width, true, &font);
    for (int i = 0; i < ticks.count; i++) {
        const int x = (int)lroundf(yd__chart_point(chart, ticks.values[i], chart->y.low).x);
        yd__paint_fill(chart->image, yd__rect_at(x - 1, area.y, 2, area.height), YD__CHART_GRID);
        yd__paint_fill(chart->image, yd__rect_at(x - 1, bottom, 2, mark), YD__DARK);
        if (!chart->x.hides_numbers)
            yd__font_draw(chart->image, &font, yd__point_at(x, bottom + size), ticks.texts[i]);
    }
    font.size = chart->font_size;
    if (chart->x.label)
        yd__font_draw(chart->image, &font,
                      yd__point_at(area.x + area.width / 2.0, bottom + 2.4 * size), chart->x.label);
}

static void yd__chart_draw_y(const yd__chart *chart)
{
    const yd__rect area = chart->area;
    const int mark = (int)(chart->font_size / 3);
    const double size = chart->font_size;
    yd__font font = yd__font_of(0.9f * chart->font_size, YD__TEXT_END);
    const yd__ticks ticks = yd__ticks_of(&chart->y, area.height, false, &font);
    for (int i = 0; i < ticks.count; i++) {
        const int y = (int)lroundf(yd__chart_point(chart, chart->x.low, ticks.values[i]).y);
        yd__paint_fill(chart->image, yd__rect_at(area.x, y - 1, area.width, 2), YD__CHART_GRID);
        yd__paint_fill(chart->image, yd__rect_at(area.x - mark, y - 1, mark, 2), YD__DARK);
        if (!chart->y.hides_numbers)
            yd__font_draw(chart->image, &font, yd__point_at(area.x - 0.5 * size, y),
                          ticks.texts[i]);
    }
    font = yd__font_of(chart->font_size, YD__TEXT_MIDDLE);
    font.is_upward = true;
    if (chart->y.label)
        yd__font_draw(chart->image, &font,
                      yd__point_at(area.x - 1.4 * size - ticks.widest, area.y + area.height / 2.0),
                      chart->y.label);
}

void yd__chart_draw(const yd__chart *chart)
{
    const yd__rect area = chart->area;
    yd__chart_draw_x(chart);
    yd__chart_draw_y(chart);
    yd__paint_frame(chart->image,
                    yd__rect_at(area.x - 1, area.y - 1, area.width + 2, area.height + 2), 2,
                    YD__DARK);
    yd__font font = yd__font_of(1.15f * chart->font_size, YD__TEXT_MIDDLE);
    font.max_width = (float)area.width + 2 * font.size;
    if (chart->title)
        yd__font_draw(chart->image, &font,
                      yd__point_at(area.x + area.width / 2.0, (float)area.y - font.size),
                      chart->title);
}

void yd__chart_legend(const yd__chart *chart, yd__rect place, const yd__legend_key *keys, int count)
{
    const float size = 0.9f * chart->font_size, pitch = 1.45f * size;
    const float left = (float)place.x + size / 2, right = (float)(place.x + place.width) - size / 2;
    place.height = (int)((float)count * pitch + size / 2);
    yd__paint_fill(chart->image, place, YD__WHITE);
    yd__paint_frame(chart->image, place, 1, YD__CHART_GREY);
    for (int i = 0; i < count; i++) {
        const float y = (float)place.y + size / 4 + ((float)i + 0.5f) * pitch;
        const yd__point sample[2] = {{left, y}, {left + 1.5f * size, y}};
        yd__paint_line(chart->image, sample, 2, keys[i].thickness, keys[i].color);
        const char *figure = keys[i].figure ? keys[i].figure : "";
        yd__font font = yd__font_of(size, YD__TEXT_END);
        yd__font_draw(chart->image, &font, yd__point_at(right, y), figure);
        font.max_width =
            right - left - (figure[0] ? 2.5f : 2) * size - yd__font_width(&font, figure);
        font.anchor = YD__TEXT_START;
        yd__font_draw(chart->image, &font, yd__point_at(left + 2 * size, y), keys[i].name);
    }
}

yd__color yd__chart_colormap(double fraction)
{
    static const yd__color stops[] = {0xF2F7FD, 0xBCD7EE, 0x68A9D8, 0x226CB2, 0x0A2C66};
    return yd__color_along(stops, YD__COUNT(stops), fraction);
}

yd_status yd__chart_finish(yd__rgb_image *image, const char *folder, const char *name,
                           yd_error *err)
{
    yd__arena arena = YD__ZERO;
    const char *path = yd__path_join(&arena, folder, name);
    const yd_status status = path ? yd__image_save(image, path, 90, err) : YD__FAIL_MEMORY(err);
    yd__arena_free(&arena);
    yd__image_free(image);
    return status;
}
