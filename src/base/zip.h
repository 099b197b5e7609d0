/* Zip archives in memory, of uncompressed entries. */
#ifndef YD__BASE_ZIP_H
#define YD__BASE_ZIP_H

#include "base/crc.h"
#include "base/error.h"
#include "base/memory.h"

typedef struct yd__zip_entry {
    const char *name;
    const char *data; /* within the archive's bytes */
    size_t size;
} yd__zip_entry;

typedef struct yd__zip {
    yd__zip_entry *entries; /* sorted by name */
    size_t count;
    const char *first_name; /* of the entry that the archive lists first */
} yd__zip;

/* Checks every entry's CRC. An archive without entries is refused. */
YD__SHARED yd_status yd__zip_read(const char *bytes, size_t size, yd__arena *arena, yd__zip *zip,
                                  yd_error *err);
YD__SHARED const yd__zip_entry *yd__zip_find(const yd__zip *zip, const char *name); /* or NULL */

typedef struct yd__zip_writer {
    yd__buffer *file; /* running out of memory sets its `failed` */
    yd__buffer directory;
    size_t count;
    yd__crc_table crc;
} yd__zip_writer;

/* Fills the `size` bytes of an entry, in place. */
typedef void (*yd__zip_filler)(const void *source, char *data, size_t size);

/* Start with an empty buffer, and always finish. Each entry's data lies on a 64-byte boundary. */
YD__SHARED void yd__zip_start(yd__zip_writer *writer, yd__buffer *file);
YD__SHARED void yd__zip_add(yd__zip_writer *writer, const char *name, size_t size,
                            yd__zip_filler fill, const void *source);
YD__SHARED void yd__zip_finish(yd__zip_writer *writer);

#endif
