/* Follows ITU-T T.81, annexes F and G, but keeps no coefficient. */
#include "train/data/jpeg_huffman.h"

#include "base/memory.h"

#include <string.h>

enum { YD__HUFFMAN_LONGEST = 16, YD__HUFFMAN_LOOKUP_BITS = 9, YD__HUFFMAN_LAST = 63 };

typedef struct yd__huffman_table {
    uint16_t lookup[1 << YD__HUFFMAN_LOOKUP_BITS]; /* length << 8 | symbol; 0 for a longer code */
    /* By length: the first code that is too high, and what turns a code into its symbol's index. */
    int32_t ends[YD__HUFFMAN_LONGEST + 1], offsets[YD__HUFFMAN_LONGEST + 1];
    const uint8_t *symbols;
} yd__huffman_table;

typedef struct yd__huffman_component {
    int id, across, down; /* its blocks in an interleaved MCU */
    int blocks;           /* in a scan of its component */
    const yd__huffman_table *dc, *ac;
    uint64_t *nonzero; /* progressive only: for each block, a bit for each coefficient */
    bool has_dc;
} yd__huffman_component;

typedef struct yd__huffman {
    const uint8_t *at, *end;
    uint64_t bits; /* the next bit is the most significant */
    int bit_count;
    int padding; /* how many zero bits were supplied after reaching a marker */
    bool is_damaged;

    yd__huffman_table tables[8]; /* four for DC, then four for AC */
    yd__huffman_component components[4];
    int component_count, mcus, restart_interval;
    bool is_progressive;
    int first, last; /* the scan's band of coefficients */
    bool refines;
    int empty_blocks; /* the rest of an end-of-band run (EOBRUN) */
    yd__arena arena;
} yd__huffman;

static int yd__huffman_word(const uint8_t *at)
{
    return at[0] << 8 | at[1];
}

static bool yd__huffman_at_marker(const yd__huffman *c)
{
    return c->at == c->end || (c->at[0] == 0xFF && (c->end - c->at < 2 || c->at[1] != 0));
}

static inline void yd__huffman_fill(yd__huffman *c)
{
    if (c->bit_count >= YD__HUFFMAN_LONGEST) return;
    for (; c->bit_count <= 56; c->bit_count += 8) {
        if (yd__huffman_at_marker(c)) {
            c->padding += 8;
            continue;
        }
        c->bits |= (uint64_t)*c->at << (56 - c->bit_count);
        c->at += *c->at == 0xFF ? 2 : 1;
    }
}

/* From 0 to 16 bits. */
static inline int yd__huffman_read_bits(yd__huffman *c, int count)
{
    yd__huffman_fill(c);
    const int value = (int)(c->bits >> 48) >> (16 - count);
    c->bits <<= count;
    c->bit_count -= count;
    return value;
}

static inline int yd__huffman_symbol(yd__huffman *c, const yd__huffman_table *table)
{
    yd__huffman_fill(c);
    const int known = table->lookup[c->bits >> (64 - YD__HUFFMAN_LOOKUP_BITS)];
    if (known) {
        yd__huffman_read_bits(c, known >> 8);
        return known & 0xFF;
    }
    for (int length = YD__HUFFMAN_LOOKUP_BITS + 1; length <= YD__HUFFMAN_LONGEST; length++)
        if ((int32_t)(c->bits >> (64 - length)) < table->ends[length])
            return table->symbols[yd__huffman_read_bits(c, length) + table->offsets[length]];
    c->is_damaged = true;
    return 0;
}

/* Returns what follows the table. */
static const uint8_t *yd__huffman_read_table(yd__huffman *c, const uint8_t *at, const uint8_t *end)
{
    c->is_damaged = end - at <= YD__HUFFMAN_LONGEST;
    if (c->is_damaged) return end;
    yd__huffman_table *table = &c->tables[(at[0] >> 2 | (at[0] & 3)) & 7];
    memset(table, 0, sizeof *table);
    table->symbols = at + 1 + YD__HUFFMAN_LONGEST;
    int code = 0, index = 0;
    for (int length = 1; length <= YD__HUFFMAN_LONGEST && !c->is_damaged; length++, code *= 2) {
        const int spare = YD__HUFFMAN_LOOKUP_BITS - length;
        table->offsets[length] = index - code;
        table->ends[length] = code + at[length];
        c->is_damaged =
            table->ends[length] > 1 << length || index + at[length] > end - table->symbols;
        for (; code < table->ends[length] && !c->is_damaged; code++, index++)
            for (int i = 0; spare >= 0 && i < 1 << spare; i++)
                table->lookup[code << spare | i] = (uint16_t)(length << 8 | table->symbols[index]);
    }
    return table->symbols + index;
}

static void yd__huffman_read_frame(yd__huffman *c, const uint8_t *at, const uint8_t *end)
{
    int most_across = 1, most_down = 1;
    c->is_damaged = c->component_count > 0 || end - at < 6 || at[5] > YD__COUNT(c->components) ||
                    end - at != 6 + 3 * at[5];
    if (c->is_damaged) return;
    const int height = yd__huffman_word(at + 1), width = yd__huffman_word(at + 3);
    c->component_count = at[5];
    for (int i = 0; i < c->component_count; i++) {
        yd__huffman_component *component = &c->components[i];
        component->id = at[6 + 3 * i];
        component->across = at[7 + 3 * i] >> 4;
        component->down = at[7 + 3 * i] & 15;
        most_across = YD__MAX(most_across, component->across);
        most_down = YD__MAX(most_down, component->down);
        c->is_damaged |=
            component->across < 1 || component->down < 1 || most_across > 4 || most_down > 4;
    }
    c->mcus = YD__CEIL_DIV(width, 8 * most_across) * YD__CEIL_DIV(height, 8 * most_down);
    for (yd__huffman_component *component = c->components;
         component < c->components + c->component_count; component++) {
        component->blocks = YD__CEIL_DIV(width * component->across, 8 * most_across) *
                            YD__CEIL_DIV(height * component->down, 8 * most_down);
        if (c->is_progressive)
            component->nonzero = YD__ARENA_NEW(&c->arena, uint64_t, component->blocks);
    }
}

/* The first pass over a block's AC coefficients. Returns those that it sets. */
static uint64_t yd__huffman_first_pass(yd__huffman *c, const yd__huffman_table *table)
{
    uint64_t nonzero = 0;
    for (int k = YD__MAX(c->first, 1); k <= c->last && c->empty_blocks == 0; k++) {
        const int symbol = yd__huffman_symbol(c, table), zeros = symbol >> 4, size = symbol & 15;
        if (size == 0 && zeros < 15)
            c->empty_blocks =
                c->is_progressive ? (1 << zeros) + yd__huffman_read_bits(c, zeros) : 1;
        k += zeros;
        yd__huffman_read_bits(c, size);
        nonzero |= (uint64_t)(size > 0) << YD__MIN(k, (int)YD__HUFFMAN_LAST);
    }
    return nonzero;
}

/* A later pass has a bit for each coefficient that is set, and runs that count only the others. */
static uint64_t yd__huffman_refinement_pass(yd__huffman *c, const yd__huffman_table *table,
                                            uint64_t nonzero)
{
    for (int k = c->first; k <= c->last; k++) {
        const int symbol = c->empty_blocks > 0 ? 0 : yd__huffman_symbol(c, table);
        const bool sets = (symbol & 15) != 0;
        int zeros = symbol >> 4;
        if (!sets && zeros < 15) {
            if (c->empty_blocks == 0)
                c->empty_blocks = (1 << zeros) + yd__huffman_read_bits(c, zeros);
            zeros = YD__HUFFMAN_LAST + 1;
        }
        yd__huffman_read_bits(c, sets);
        for (; k <= c->last; k++) {
            if (nonzero >> k & 1)
                yd__huffman_read_bits(c, 1);
            else if (zeros-- == 0)
                break;
        }
        if (sets && k <= c->last) nonzero |= (uint64_t)1 << k;
    }
    return nonzero;
}

/* `index` counts only in a progressive scan of AC coefficients, which has one component. */
static void yd__huffman_block(yd__huffman *c, const yd__huffman_component *component, int index)
{
    if (c->first == 0) {
        const int size = c->refines ? 1 : yd__huffman_symbol(c, component->dc);
        c->is_damaged |= size > 15;
        yd__huffman_read_bits(c, size & 15);
        yd__huffman_first_pass(c, component->ac);
    } else if (c->refines) {
        component->nonzero[index] =
            yd__huffman_refinement_pass(c, component->ac, component->nonzero[index]);
    } else {
        component->nonzero[index] |= yd__huffman_first_pass(c, component->ac);
    }
    c->empty_blocks -= c->empty_blocks > 0;
}

static yd_status yd__huffman_refuse_stray_bytes(const char *before, yd_error *err)
{
    return YD__FAIL(err, YD_ERR_INPUT,
                    "the JPEG has stray bytes before %s, " YD__JPEG_NEEDS_LIBRARY, before);
}

static void yd__huffman_start_interval(yd__huffman *c)
{
    c->bits = 0;
    c->bit_count = c->padding = c->empty_blocks = 0;
}

static yd_status yd__huffman_restart(yd__huffman *c, int number, yd_error *err)
{
    if (c->bit_count - c->padding >= 8 || !yd__huffman_at_marker(c))
        return yd__huffman_refuse_stray_bytes("a restart marker", err);
    while (c->end - c->at > 2 && c->at[1] == 0xFF) c->at++;
    if (c->end - c->at < 2 || c->at[1] != YD__JPEG_FIRST_RESTART + number % 8)
        return YD__FAIL(err, YD_ERR_INPUT, YD__JPEG_LACKS_PIXELS);
    c->at += 2;
    yd__huffman_start_interval(c);
    return YD_OK;
}

/* Returns the number of the scan's components, or 0 if its header is damaged. */
static int yd__huffman_read_scan_header(yd__huffman *c, const uint8_t *at, const uint8_t *end,
                                        yd__huffman_component **scanned)
{
    const int count = end > at ? *at++ : 0;
    if (count > c->component_count || end - at != 2 * count + 3) return 0;
    c->first = end[-3];
    c->last = c->is_progressive ? end[-2] : (int)YD__HUFFMAN_LAST;
    c->refines = end[-1] >> 4 != 0;
    if (c->is_progressive ? c->first > c->last || c->last > YD__HUFFMAN_LAST ||
                                (c->first == 0 ? c->last > 0 : count > 1)
                          : c->first > 0 || end[-1] != 0)
        return 0;
    for (int i = 0; i < count; i++, at += 2) {
        yd__huffman_component *component = c->components;
        while (component->id != at[0])
            if (++component == c->components + c->component_count) return 0;
        component->dc = &c->tables[at[1] >> 4 & 3];
        component->ac = &c->tables[4 + (at[1] & 3)];
        component->has_dc |= c->first == 0;
        scanned[i] = component;
    }
    return count;
}

static yd_status yd__huffman_read_scan(yd__huffman *c, const uint8_t *header, yd_error *err)
{
    yd__huffman_component *scanned[YD__COUNT(c->components)];
    const int count = yd__huffman_read_scan_header(c, header, c->at, scanned);
    if (count == 0) return YD__FAIL(err, YD_ERR_INPUT, "the JPEG has a damaged or unusual scan");
    const int mcus = count == 1 ? scanned[0]->blocks : c->mcus, interval = c->restart_interval;
    yd__huffman_start_interval(c);
    for (int mcu = 0; mcu < mcus && !c->is_damaged; mcu++) {
        if (interval > 0 && mcu > 0 && mcu % interval == 0)
            YD__TRY(yd__huffman_restart(c, mcu / interval - 1, err));
        for (int i = 0; i < count; i++)
            for (int left = count == 1 ? 1 : scanned[i]->across * scanned[i]->down; left > 0;
                 left--)
                yd__huffman_block(c, scanned[i], mcu);
        if (c->bit_count < c->padding) return YD__FAIL(err, YD_ERR_INPUT, YD__JPEG_LACKS_PIXELS);
    }
    /* stb_image skips what a camera adds here, up to the first 0xFF. */
    while (c->at < c->end && *c->at != 0xFF) c->at++;
    return YD_OK;
}

static yd_status yd__huffman_read_segment(yd__huffman *c, int marker, yd_error *err)
{
    const int length = c->end - c->at >= 2 ? yd__huffman_word(c->at) : 0;
    c->is_damaged = length < 2 || length > c->end - c->at;
    if (c->is_damaged) return YD_OK;
    const uint8_t *body = c->at + 2;
    c->at += length;
    if (marker == YD__JPEG_SCAN) return yd__huffman_read_scan(c, body, err);
    if (marker == YD__JPEG_HUFFMAN_TABLES) {
        while (body < c->at && !c->is_damaged) body = yd__huffman_read_table(c, body, c->at);
    } else if (marker >= YD__JPEG_BASELINE && marker <= YD__JPEG_PROGRESSIVE) {
        c->is_progressive = marker == YD__JPEG_PROGRESSIVE;
        yd__huffman_read_frame(c, body, c->at);
    } else if (marker == YD__JPEG_RESTART_INTERVAL && length == 4) {
        c->restart_interval = yd__huffman_word(body);
    }
    return c->arena.failed ? YD__FAIL_MEMORY(err) : YD_OK;
}

static yd_status yd__huffman_read_file(yd__huffman *c, yd_error *err)
{
    while (!c->is_damaged && c->end - c->at >= 2 &&
           yd__huffman_word(c->at) != (0xFF00 | YD__JPEG_END)) {
        const int marker = c->at[1];
        if (!yd__huffman_at_marker(c) && c->component_count > 0)
            return yd__huffman_refuse_stray_bytes("a marker", err);
        if (!yd__huffman_at_marker(c) || marker == 0xFF) {
            c->at++;
            continue;
        }
        c->at += 2;
        if (!yd__jpeg_marker_is_bare(marker)) YD__TRY(yd__huffman_read_segment(c, marker, err));
    }
    if (c->is_damaged) return YD__FAIL(err, YD_ERR_INPUT, "the JPEG is damaged");
    for (int i = 0; i < c->component_count; i++)
        if (!c->components[i].has_dc) return YD__FAIL(err, YD_ERR_INPUT, YD__JPEG_LACKS_PIXELS);
    if (c->end - c->at >= 2) return YD_OK;
    return YD__FAIL(err, YD_ERR_INPUT, "the JPEG is cut short: it has no end marker");
}

yd_status yd__jpeg_huffman_check(const void *bytes, size_t size, yd_error *err)
{
    yd__huffman codes = YD__ZERO;
    codes.at = (const uint8_t *)bytes;
    codes.end = codes.at + size;
    const yd_status status = yd__huffman_read_file(&codes, err);
    yd__arena_free(&codes.arena);
    return status;
}
