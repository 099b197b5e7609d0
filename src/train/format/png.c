/* Each row is stored as its difference from the one above. That is deflated as one block, with a
 * Huffman code of its own, whose only matches are runs of one byte. */
#include "train/format/png.h"

#include "base/bytes.h"
#include "base/crc.h"

enum {
    YD__PNG_END_SYMBOL = 256,
    YD__PNG_SYMBOLS = 286,
    YD__PNG_MIN_RUN = 3,
    YD__PNG_MAX_RUN = 258,
    YD__PNG_FILTER_UP = 2
};

/* It goes over the data twice: to count the symbols, and then with `out` to write them. */
typedef struct yd__deflater {
    size_t counts[YD__PNG_SYMBOLS];
    uint32_t codes[YD__PNG_SYMBOLS]; /* their first bit lowest */
    int lengths[YD__PNG_SYMBOLS];
    yd__buffer *out;
    uint64_t pending;
    int pending_bits;
} yd__deflater;

static void yd__png_put_bits(yd__deflater *d, uint32_t bits, int count)
{
    if (!d->out) return;
    d->pending |= (uint64_t)bits << d->pending_bits;
    d->pending_bits += count;
    if (d->pending_bits < 48) return;
    yd__bytes_put(d->out, d->pending, 6);
    d->pending >>= 48;
    d->pending_bits -= 48;
}

static void yd__png_put_symbol(yd__deflater *d, int symbol)
{
    d->counts[symbol]++;
    yd__png_put_bits(d, d->codes[symbol], d->lengths[symbol]);
}

static void yd__png_put_run(yd__deflater *d, int length)
{
    const int excess = length - YD__PNG_MIN_RUN;
    int low_bits = 0;
    while (excess >> low_bits >= 8) low_bits++;
    if (length == YD__PNG_MAX_RUN) {
        yd__png_put_symbol(d, YD__PNG_SYMBOLS - 1);
    } else {
        yd__png_put_symbol(d, YD__PNG_END_SYMBOL + 1 + 4 * low_bits + (excess >> low_bits));
        yd__png_put_bits(d, (uint32_t)(excess & ((1 << low_bits) - 1)), low_bits);
    }
    yd__png_put_bits(d, 0, 1); /* the only distance, 1 */
}

static void yd__png_put_data(yd__deflater *d, const uint8_t *data, size_t size)
{
    yd__png_put_symbol(d, data[0]);
    for (size_t at = 1; at < size;) {
        const int most = (int)YD__MIN(size - at, (size_t)YD__PNG_MAX_RUN);
        int run = 0;
        while (run + 8 <= most && memcmp(data + at + run, data + at + run - 1, 8) == 0) run += 8;
        while (run < most && data[at + run] == data[at - 1]) run++;
        if (run >= YD__PNG_MIN_RUN)
            yd__png_put_run(d, run);
        else
            yd__png_put_symbol(d, data[at]);
        at += run >= YD__PNG_MIN_RUN ? (size_t)run : 1;
    }
    yd__png_put_symbol(d, YD__PNG_END_SYMBOL);
}

/* No symbol counts for less than 1/1024 of all, which keeps every code within deflate's 15 bits. */
static void yd__png_choose_lengths(yd__deflater *d)
{
    size_t weights[YD__PNG_SYMBOLS], total = 0; /* by tree; 0 once it is part of another */
    int trees[YD__PNG_SYMBOLS];                 /* by symbol */
    for (int i = 0; i < YD__PNG_SYMBOLS; i++) total += d->counts[i];
    for (int i = 0; i < YD__PNG_SYMBOLS; i++) {
        weights[i] = d->counts[i] > 0 ? YD__MAX(d->counts[i], total / 1024 + 1) : 0;
        trees[i] = i;
    }
    for (;;) {
        int lightest = -1, second = -1;
        for (int i = 0; i < YD__PNG_SYMBOLS; i++) {
            if (weights[i] == 0 || (second >= 0 && weights[i] >= weights[second])) continue;
            const bool is_lightest = lightest < 0 || weights[i] < weights[lightest];
            second = is_lightest ? lightest : i;
            if (is_lightest) lightest = i;
        }
        if (second < 0) return;
        weights[lightest] += weights[second];
        weights[second] = 0;
        for (int i = 0; i < YD__PNG_SYMBOLS; i++) {
            if (trees[i] == second) trees[i] = lightest;
            d->lengths[i] += trees[i] == lightest;
        }
    }
}

static uint32_t yd__png_reverse(uint32_t code, int length)
{
    uint32_t reversed = 0;
    for (int bit = 0; bit < length; bit++) reversed = reversed << 1 | (code >> bit & 1);
    return reversed;
}

static void yd__png_put_code(yd__deflater *d)
{
    uint32_t code = 0;
    for (int length = 1; length <= 15; length++, code <<= 1)
        for (int i = 0; i < YD__PNG_SYMBOLS; i++)
            if (d->lengths[i] == length) d->codes[i] = yd__png_reverse(code++, length);

    yd__png_put_bits(d, 1 | 2 << 1, 3); /* the last block, with its own code */
    yd__png_put_bits(d, YD__PNG_SYMBOLS - 257, 5);
    yd__png_put_bits(d, 0, 5); /* one distance */
    /* The lengths go as plain 4-bit numbers, without the three symbols that repeat one. */
    yd__png_put_bits(d, 19 - 4, 4);
    for (int i = 0; i < 19; i++) yd__png_put_bits(d, i < 3 ? 0 : 4, 3);
    for (int i = 0; i < YD__PNG_SYMBOLS; i++)
        yd__png_put_bits(d, yd__png_reverse((uint32_t)d->lengths[i], 4), 4);
    yd__png_put_bits(d, yd__png_reverse(1, 4), 4);
}

static void yd__png_put_number(yd__buffer *out, uint32_t number)
{
    yd__bytes_put(out, __builtin_bswap32(number), 4);
}

static uint32_t yd__png_adler(const uint8_t *data, size_t size)
{
    uint64_t sum = 1, sum_of_sums = 0;
    for (size_t at = 0; at < size; sum %= 65521, sum_of_sums %= 65521)
        for (const size_t end = YD__MIN(at + 65536, size); at < end; at++)
            sum_of_sums += sum += data[at];
    return (uint32_t)(sum_of_sums << 16 | sum);
}

static void yd__png_deflate(yd__buffer *out, const uint8_t *data, size_t size)
{
    yd__deflater d = YD__ZERO;
    yd__png_put_data(&d, data, size);
    yd__png_choose_lengths(&d);
    d.out = out;
    yd__buffer_append(out, "\x78\x01", 2);
    yd__png_put_code(&d);
    yd__png_put_data(&d, data, size);
    yd__bytes_put(out, d.pending, YD__CEIL_DIV(d.pending_bits, 8));
    yd__png_put_number(out, yd__png_adler(data, size));
}

/* Returns where the chunk starts. */
static size_t yd__png_begin_chunk(yd__buffer *out, const char *type)
{
    const size_t start = out->size;
    yd__png_put_number(out, 0);
    yd__buffer_append(out, type, 4);
    return start;
}

static void yd__png_end_chunk(yd__buffer *out, size_t start, const yd__crc_table *table)
{
    if (out->failed) return;
    const uint32_t size = __builtin_bswap32((uint32_t)(out->size - start - 8));
    memcpy(out->data + start, &size, sizeof size);
    yd__png_put_number(out, yd__crc(table, out->data + start + 4, out->size - start - 4));
}

static void yd__png_subtract(uint8_t *row, const uint8_t *pixels, const uint8_t *above, size_t size)
{
    const uint64_t high = 0x8080808080808080u; /* keeps each byte's borrow from its neighbour */
    size_t i = 0;
    for (; i + 8 <= size; i += 8) {
        const uint64_t a = yd__bytes_get((const char *)pixels + i, 8);
        const uint64_t b = yd__bytes_get((const char *)above + i, 8);
        const uint64_t difference = ((a | high) - (b & ~high)) ^ ((a ^ ~b) & high);
        memcpy(row + i, &difference, 8);
    }
    for (; i < size; i++) row[i] = (uint8_t)(pixels[i] - above[i]);
}

void yd__png_encode(yd__buffer *out, const uint8_t *pixels, int width, int height)
{
    const size_t row_size = (size_t)width * 3;
    uint8_t *rows = (uint8_t *)yd__alloc((size_t)height, row_size + 1);
    if (!rows) {
        out->failed = true;
        return;
    }
    for (int y = 0; y < height; y++, pixels += row_size) {
        uint8_t *row = rows + y * (row_size + 1);
        row[0] = YD__PNG_FILTER_UP;
        if (y == 0)
            memcpy(row + 1, pixels, row_size);
        else
            yd__png_subtract(row + 1, pixels, pixels - row_size, row_size);
    }

    yd__crc_table table;
    yd__crc_prepare(&table);
    yd__buffer_append(out, "\x89PNG\r\n\x1A\n", 8);
    size_t chunk = yd__png_begin_chunk(out, "IHDR");
    yd__png_put_number(out, (uint32_t)width);
    yd__png_put_number(out, (uint32_t)height);
    yd__buffer_append(out, "\x08\x02\0\0\0", 5); /* 8 bits, RGB, not interlaced */
    yd__png_end_chunk(out, chunk, &table);
    chunk = yd__png_begin_chunk(out, "IDAT");
    yd__png_deflate(out, rows, (size_t)height * (row_size + 1));
    yd__png_end_chunk(out, chunk, &table);
    yd__png_end_chunk(out, yd__png_begin_chunk(out, "IEND"), &table);
    yd__free(rows);
}
