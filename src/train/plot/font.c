#include "train/plot/font.h"

#include "base/text.h"
#include "base/utf8.h"
#include "train/plot/glyphs.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* In units of the glyphs' grid. */
#define YD__FONT_EM 20.0f
#define YD__FONT_CAPITAL 14.0f
#define YD__FONT_PEN 1.6f

enum { YD__FONT_BEND_STEPS = 5, YD__FONT_MAX_POINTS = 96 };

typedef struct yd__glyph {
    const char *strokes, *accent;
    float width, bearing; /* of the strokes, and of the space on each side */
    float accent_lift;
} yd__glyph;

/* Where the next glyph goes. */
typedef struct yd__font_cursor {
    yd__rgb_image *image;
    const yd__font *font;
    yd__point origin; /* on the baseline */
    float advance;    /* from there, in units of the grid */
} yd__font_cursor;

static yd__point yd__font_take_point(const char **at)
{
    char *end = NULL;
    yd__point point;
    point.x = (float)strtol(*at + strspn(*at, " ~|"), &end, 10);
    point.y = (float)strtol(end + 1, &end, 10);
    *at = end;
    return point;
}

static yd__glyph yd__font_take_glyph(const char **text)
{
    yd__glyph glyph = {yd__glyph_unknown, "", 0, 1.9f, 0};
    uint32_t code = 0;
    const int length = yd__utf8_decode(*text, &code);
    *text += YD__MAX(length, 1);
    if (length == 0) code = 0;
    if (code >= 0x300 && code < 0x370) { /* an accent that follows its letter */
        glyph.strokes = "";
        glyph.bearing = 0;
        return glyph;
    }
    if (code >= YD__GLYPHS_FIRST_LATIN && code < YD__GLYPHS_END_LATIN) {
        const uint32_t index = code - YD__GLYPHS_FIRST_LATIN;
        for (int i = 0; i < YD__COUNT(yd__glyphs_accents); i++)
            if (yd__glyphs_accents[i][0] == yd__glyphs_latin_accents[index])
                glyph.accent = yd__glyphs_accents[i] + 1;
        const char letter = yd__glyphs_latin_letters[index];
        if (letter != ' ') code = (uint8_t)letter;
        if (letter < 'a' && !strchr(",/", yd__glyphs_latin_accents[index])) glyph.accent_lift = 4;
    }
    if (code >= ' ' && code <= '~') glyph.strokes = yd__glyphs_ascii[code - ' '];
    if (code == 'i' && length > 1) glyph.strokes = yd__glyph_dotless_i;
    if (code == 0xDF) glyph.strokes = yd__glyph_sharp_s;
    /* Open shapes need less space, and bare stems more. */
    if (code > 0 && code < 0x80 && strchr("AFJLTVWYfrtvwxy/_", (int)code)) glyph.bearing = 1.3f;
    if (code > 0 && code < 0x80 && strchr(" .:il", (int)code))
        glyph.bearing = code == ' ' ? 3 : 2.3f;
    for (const char *at = glyph.strokes; *at;)
        glyph.width = fmaxf(glyph.width, yd__font_take_point(&at).x);
    return glyph;
}

/* Adds a bend from the last point to `end`: a quarter of an ellipse, a little squared. */
static int yd__font_bend(yd__point *points, int count, yd__point corner, yd__point end)
{
    const yd__point start = points[count - 1];
    for (int step = 1; step <= YD__FONT_BEND_STEPS; step++) {
        const float t = (float)step / (float)YD__FONT_BEND_STEPS;
        const float a = (1 - t) * (1 - t), b = 1.6f * t * (1 - t), c = t * t;
        points[count++] = yd__point_at((a * start.x + b * corner.x + c * end.x) / (a + b + c),
                                       (a * start.y + b * corner.y + c * end.y) / (a + b + c));
    }
    return count;
}

static int yd__font_take_stroke(const char **at, yd__point points[YD__FONT_MAX_POINTS])
{
    int count = 1;
    points[0] = yd__font_take_point(at);
    while (**at == ' ' && count + YD__FONT_BEND_STEPS <= YD__FONT_MAX_POINTS) {
        const bool is_corner = (*at)[1] == '~';
        const yd__point point = yd__font_take_point(at);
        if (!is_corner) {
            points[count++] = point;
            continue;
        }
        const char *after = *at;
        yd__point end = yd__font_take_point(&after);
        if ((*at)[1] == '~')
            end = yd__point_at((point.x + end.x) / 2, (point.y + end.y) / 2);
        else
            *at = after;
        count = yd__font_bend(points, count, point, end);
    }
    return count;
}

/* The stroke width in pixels, for `unit` pixels to a grid unit. Under one pixel it would be faint.
 */
static float yd__font_pen(float unit)
{
    return fmaxf(YD__FONT_PEN * unit, 1.1f);
}

static void yd__font_draw_strokes(const yd__font_cursor *cursor, const char *strokes, float right,
                                  float up)
{
    const yd__font *font = cursor->font;
    const float unit = font->size / YD__FONT_EM, pen = yd__font_pen(unit);
    while (*strokes) {
        yd__point points[YD__FONT_MAX_POINTS];
        const int count = yd__font_take_stroke(&strokes, points);
        for (int i = 0; i < count; i++) {
            const float x = (cursor->advance + right + points[i].x) * unit;
            const float y = (up + points[i].y) * unit;
            points[i].x = cursor->origin.x + (font->is_upward ? -y : x);
            points[i].y = cursor->origin.y - (font->is_upward ? x : y);
        }
        yd__paint_line(cursor->image, points, count, count == 1 ? 1.4f * pen : pen, font->color);
    }
}

/* Only advances, if the cursor has no image. */
static void yd__font_put(yd__font_cursor *cursor, const char **text)
{
    const yd__glyph glyph = yd__font_take_glyph(text);
    cursor->advance += glyph.bearing;
    if (cursor->image) {
        yd__font_draw_strokes(cursor, glyph.strokes, 0, 0);
        yd__font_draw_strokes(cursor, glyph.accent, glyph.width / 2, glyph.accent_lift);
    }
    cursor->advance += glyph.width + glyph.bearing;
}

static float yd__font_advance(const char *text)
{
    yd__font_cursor cursor = YD__ZERO;
    while (*text) yd__font_put(&cursor, &text);
    return cursor.advance;
}

/* Names tend to differ at their ends, so text that is too wide loses its middle. */
static void yd__font_put_fitted(yd__font_cursor *cursor, const char *text)
{
    const float max_width = cursor->font->max_width * YD__FONT_EM / cursor->font->size;
    const float whole = yd__font_advance(text);
    if (max_width > 0 && whole > max_width + 0.01f) {
        const char *dots = "...";
        const float spare = max_width - yd__font_advance(dots);
        yd__font_cursor probe = YD__ZERO;
        for (const char *next = text; *text; text = next) {
            yd__font_put(&probe, &next);
            if (probe.advance > spare / 2) break;
            yd__font_put(cursor, &text);
        }
        const float tail = spare - cursor->advance;
        probe.advance = cursor->advance;
        while (*text && whole - probe.advance > tail) yd__font_put(&probe, &text);
        while (*dots) yd__font_put(cursor, &dots);
    }
    while (*text) yd__font_put(cursor, &text);
}

float yd__font_width(const yd__font *font, const char *text)
{
    yd__font_cursor cursor = YD__ZERO;
    cursor.font = font;
    yd__font_put_fitted(&cursor, text);
    return cursor.advance * font->size / YD__FONT_EM;
}

void yd__font_draw(yd__rgb_image *image, const yd__font *font, yd__point at, const char *text)
{
    const float back = yd__font_width(font, text) * (float)font->anchor / 2;
    const float unit = font->size / YD__FONT_EM, pen = yd__font_pen(unit);
    /* The baseline is aligned to a pixel's edge, which keeps the letters sharp. */
    const float middle = font->is_upward ? at.x : at.y;
    const float baseline = roundf(middle + (YD__FONT_CAPITAL * unit + pen) / 2) - pen / 2;
    yd__font_cursor cursor = {image, font, yd__point_at(at.x - back, baseline), 0};
    if (font->is_upward) cursor.origin = yd__point_at(baseline, at.y + back);
    yd__font_put_fitted(&cursor, text);
}

yd__class_text yd__font_class_text(int class_id, const char *name)
{
    enum { YD__FONT_KEPT_BYTES = 100 };
    yd__class_text out = YD__ZERO;
    if (!name || !name[0]) {
        yd__format(out.text, sizeof out.text, "%d", class_id);
        return out;
    }
    size_t used = 0, head = strlen(name), tail = head;
    for (const char *at = name; *at && used == 0;)
        if (yd__font_take_glyph(&at).strokes == yd__glyph_unknown)
            used = yd__format(out.text, sizeof out.text, "#%d ", class_id);
    if (strncmp(name, out.text, used) == 0) used = 0; /* it has its number already */
    if (head > 2 * YD__FONT_KEPT_BYTES) {
        for (head = YD__FONT_KEPT_BYTES; head > 0 && (name[head] & 0xC0) == 0x80;) head--;
        for (tail -= YD__FONT_KEPT_BYTES; (name[tail] & 0xC0) == 0x80;) tail++;
    }
    yd__format(out.text + used, sizeof out.text - used, "%.*s%s%s", (int)head, name,
               head < tail ? "..." : "", name + tail);
    return out;
}
