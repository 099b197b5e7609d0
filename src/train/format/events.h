/* TensorBoard's event files: checksummed protocol buffers, of which only scalars are known. */
#ifndef YD__TRAIN_FORMAT_EVENTS_H
#define YD__TRAIN_FORMAT_EVENTS_H

#include "base/crc.h"
#include "base/memory.h"

enum { YD__EVENT_MAX_SCALARS = 16 };

typedef struct yd__event_scalar {
    const char *tag; /* with no zero at its end */
    size_t tag_length;
    float value;
} yd__event_scalar;

typedef struct yd__event {
    double time; /* seconds since 1970 */
    int64_t step;
    yd__event_scalar scalars[YD__EVENT_MAX_SCALARS];
    int scalar_count;
} yd__event;

/* Writes to the end of `bytes`, or reads it from `offset` on. */
typedef struct yd__events {
    yd__buffer bytes;
    size_t offset;
    yd__crc_table crc;
} yd__events;

/* Starts empty. The caller frees `bytes`. */
YD__SHARED void yd__events_start(yd__events *events);

/* What a file begins with; it may come again. TensorBoard forgets what earlier files had from
 * `first_step` on. */
YD__SHARED void yd__events_put_header(yd__events *events, double time, int64_t first_step);
YD__SHARED void yd__events_put(yd__events *events, const yd__event *event);

/* Gives the next event that has scalars, up to the first 16 of them; its tags point into `bytes`.
 * False at the end, and at a cut or damaged record, before which `offset` then stays. */
YD__SHARED bool yd__events_next(yd__events *events, yd__event *event);

#endif
