/* CRC-32, with one of two polynomials. */
#ifndef YD__BASE_CRC_H
#define YD__BASE_CRC_H

#include "base/common.h"

/* Row i holds what each byte adds to the remainder when i more bytes follow it. */
typedef struct yd__crc_table {
    uint32_t rows[16][256];
} yd__crc_table;

YD__SHARED void yd__crc_prepare(yd__crc_table *table); /* for zip and PNG */
YD__SHARED void yd__crc_prepare_castagnoli(yd__crc_table *table);
YD__SHARED uint32_t yd__crc(const yd__crc_table *table, const char *bytes, size_t size);

#endif
