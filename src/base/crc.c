#include "base/crc.h"

#include "base/bytes.h"

static void yd__crc_fill(yd__crc_table *table, uint32_t polynomial)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++) crc = (crc >> 1) ^ (crc & 1 ? polynomial : 0);
        table->rows[0][byte] = crc;
    }
    for (int row = 1; row < YD__COUNT(table->rows); row++) {
        for (int byte = 0; byte < 256; byte++) {
            uint32_t crc = table->rows[row - 1][byte];
            table->rows[row][byte] = (crc >> 8) ^ table->rows[0][crc & 0xFF];
        }
    }
}

void yd__crc_prepare(yd__crc_table *table)
{
    yd__crc_fill(table, 0xEDB88320u);
}

void yd__crc_prepare_castagnoli(yd__crc_table *table)
{
    yd__crc_fill(table, 0x82F63B78u);
}

static inline uint32_t yd__crc_word(const uint32_t (*rows)[256], uint64_t word)
{
    return (rows[3][word & 0xFF] ^ rows[2][(word >> 8) & 0xFF]) ^
           (rows[1][(word >> 16) & 0xFF] ^ rows[0][word >> 24]);
}

uint32_t yd__crc(const yd__crc_table *table, const char *bytes, size_t size)
{
    const uint32_t(*rows)[256] = table->rows;
    uint32_t crc = 0xFFFFFFFFu;
    for (; size >= 16; size -= 16, bytes += 16)
        crc = yd__crc_word(rows, yd__bytes_get(bytes + 12, 4)) ^
              yd__crc_word(rows + 4, yd__bytes_get(bytes + 8, 4)) ^
              yd__crc_word(rows + 8, yd__bytes_get(bytes + 4, 4)) ^
              yd__crc_word(rows + 12, yd__bytes_get(bytes, 4) ^ crc);
    for (size_t i = 0; i < size; i++) crc = (crc >> 8) ^ rows[0][(crc ^ (uint8_t)bytes[i]) & 0xFF];
    return ~crc;
}
