#include "train/plot/paint.h"

#include <math.h>
#include <string.h>

yd__color yd__class_color(int class_id)
{
    static const yd__color colors[YD__CLASS_COLORS] = {
        0xE8352E, 0x2D7FE0, 0xF59416, 0x22A84B, 0x9550DC, 0x12BCCB, 0xEE4FAE,
        0xA9C41C, 0x96582C, 0x3743B8, 0xF7CE1E, 0x0C7F72, 0xFF9288, 0x7DB9FA,
        0xA81945, 0x62DE96, 0xC9A2F5, 0x6B7A18, 0x6A1F86, 0x66798C};
    return colors[(unsigned)class_id % YD__CLASS_COLORS];
}

static int yd__color_channel(yd__color color, int channel)
{
    return (int)(color >> (16 - 8 * channel) & 0xFF);
}

yd__color yd__color_on(yd__color background)
{
    const int lightness = 3 * yd__color_channel(background, 0) +
                          6 * yd__color_channel(background, 1) + yd__color_channel(background, 2);
    return lightness > 1380 ? YD__DARK : YD__WHITE;
}

yd__color yd__color_along(const yd__color *stops, int count, double fraction)
{
    const double place = (fraction > 0 ? YD__MIN(fraction, 1) : 0) * (count - 1);
    const int stop = YD__MIN((int)place, count - 2);
    yd__color color = 0;
    for (int channel = 0; channel < 3; channel++) {
        const int from = yd__color_channel(stops[stop], channel);
        const int to = yd__color_channel(stops[stop + 1], channel);
        color = color << 8 | (yd__color)lround(from + (place - stop) * (to - from));
    }
    return color;
}

yd_status yd__paint_blank(int width, int height, yd__rgb_image *image, yd_error *err)
{
    const yd__size size = {width, height};
    YD__TRY(yd__image_create(size, image, err));
    memset(image->pixels, 0xFF, yd__image_bytes(size));
    return YD_OK;
}

static uint8_t *yd__paint_pixel(const yd__rgb_image *image, int x, int y)
{
    return image->pixels + ((size_t)y * image->size.width + x) * 3;
}

void yd__paint_fill(yd__rgb_image *image, yd__rect rect, yd__color color)
{
    const int left = YD__MAX(rect.x, 0), top = YD__MAX(rect.y, 0);
    const int width = YD__MIN(rect.x + rect.width, image->size.width) - left;
    const int bottom = YD__MIN(rect.y + rect.height, image->size.height);
    if (width <= 0 || top >= bottom) return;
    uint8_t *first = yd__paint_pixel(image, left, top);
    for (int x = 0; x < width; x++)
        for (int channel = 0; channel < 3; channel++)
            first[3 * x + channel] = (uint8_t)yd__color_channel(color, channel);
    for (int y = top + 1; y < bottom; y++)
        memcpy(yd__paint_pixel(image, left, y), first, (size_t)width * 3);
}

void yd__paint_frame(yd__rgb_image *image, yd__rect rect, int thickness, yd__color color)
{
    const int x = rect.x, y = rect.y, width = rect.width, height = rect.height;
    const int across = YD__MIN(thickness, width), down = YD__MIN(thickness, height);
    yd__paint_fill(image, yd__rect_at(x, y, width, down), color);
    yd__paint_fill(image, yd__rect_at(x, y + height - down, width, down), color);
    yd__paint_fill(image, yd__rect_at(x, y, across, height), color);
    yd__paint_fill(image, yd__rect_at(x + width - across, y, across, height), color);
}

typedef struct yd__paint_segment {
    yd__point start, step;
    float per_square; /* 1 / its length squared, or 0 for a dot */
    bool exists;
} yd__paint_segment;

static bool yd__paint_is_finite(yd__point point)
{
    return isfinite(point.x) && isfinite(point.y);
}

/* From point `index` to the next. A point with no neighbour is a dot. */
static yd__paint_segment yd__paint_segment_of(const yd__point *points, int count, int index)
{
    yd__paint_segment segment = YD__ZERO;
    if (index >= count || !yd__paint_is_finite(points[index])) return segment;
    segment.start = points[index];
    segment.exists = index == 0 || !yd__paint_is_finite(points[index - 1]);
    if (index + 1 == count || !yd__paint_is_finite(points[index + 1])) return segment;
    segment.step.x = points[index + 1].x - segment.start.x;
    segment.step.y = points[index + 1].y - segment.start.y;
    const float square = segment.step.x * segment.step.x + segment.step.y * segment.step.y;
    segment.per_square = square > 1e-6f ? 1 / square : 0;
    segment.exists = isfinite(square);
    return segment;
}

static inline float yd__paint_clamp(float value)
{
    return value > 0 ? YD__MIN(value, 1.0f) : 0.0f;
}

static inline float yd__paint_distance_squared(const yd__paint_segment *segment, int x, int y)
{
    if (!segment->exists) return INFINITY;
    float dx = (float)x + 0.5f - segment->start.x, dy = (float)y + 0.5f - segment->start.y;
    const float along =
        yd__paint_clamp((dx * segment->step.x + dy * segment->step.y) * segment->per_square);
    dx -= along * segment->step.x;
    dy -= along * segment->step.y;
    return dx * dx + dy * dy;
}

/* The pixels [span[0], span[1]) of `limit` whose centres may lie within `radius` of [a, b]. */
static void yd__paint_span(float a, float b, float radius, int limit, int span[2])
{
    const float ends[2] = {YD__MIN(a, b) - radius + 0.5f, YD__MAX(a, b) + radius + 0.5f};
    for (int i = 0; i < 2; i++)
        span[i] = ends[i] > 0 ? (ends[i] < (float)limit ? (int)ends[i] : limit) : 0;
}

/* Draws the middle one of three segments. It leaves a pixel that is nearer to a neighbour to
 * that one, so that the soft edge of a joint is blended only once. */
static void yd__paint_middle(yd__rgb_image *image, const yd__paint_segment segments[3],
                             float radius, yd__color color)
{
    const yd__point start = segments[1].start, step = segments[1].step;
    int rows[2], columns[2];
    yd__paint_span(start.y, start.y + step.y, radius, image->size.height, rows);
    for (int y = rows[0]; y < rows[1]; y++) {
        float from = 0, to = 1;
        if (fabsf(step.y) > radius) {
            from = yd__paint_clamp(((float)y + 0.5f - radius - start.y) / step.y);
            to = yd__paint_clamp(((float)y + 0.5f + radius - start.y) / step.y);
        }
        yd__paint_span(start.x + from * step.x, start.x + to * step.x, radius, image->size.width,
                       columns);
        for (int x = columns[0]; x < columns[1]; x++) {
            const float square = yd__paint_distance_squared(&segments[1], x, y);
            if (!(square < radius * radius) ||
                yd__paint_distance_squared(&segments[0], x, y) <= square ||
                yd__paint_distance_squared(&segments[2], x, y) < square)
                continue;
            const int coverage = (int)(256 * yd__paint_clamp(radius - sqrtf(square)));
            uint8_t *pixel = yd__paint_pixel(image, x, y);
            for (int i = 0; i < 3; i++)
                pixel[i] = (uint8_t)((yd__color_channel(color, i) * coverage +
                                      pixel[i] * (256 - coverage)) >>
                                     8);
        }
    }
}

void yd__paint_line(yd__rgb_image *image, const yd__point *points, int count, float thickness,
                    yd__color color)
{
    yd__paint_segment segments[3] = YD__ZERO;
    segments[2] = yd__paint_segment_of(points, count, 0);
    for (int i = 0; i < count; i++) {
        segments[0] = segments[1];
        segments[1] = segments[2];
        segments[2] = yd__paint_segment_of(points, count, i + 1);
        if (segments[1].exists) yd__paint_middle(image, segments, thickness / 2 + 0.5f, color);
    }
}
