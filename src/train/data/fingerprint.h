/* What a checkpoint records of its dataset, to tell on resuming whether and how it has changed.
 * Moving the dataset changes none of it. */
#ifndef YD__TRAIN_DATA_FINGERPRINT_H
#define YD__TRAIN_DATA_FINGERPRINT_H

#include "base/value.h"
#include "train/data/dataset.h"

/* The hashes are of the usable images, in order. */
typedef struct yd__split_summary {
    int64_t images, skipped, labels;
    int64_t names_hash, sizes_hash, labels_hash;
} yd__split_summary;

typedef struct yd__data_fingerprint {
    uint64_t hash;               /* of both splits, and all that is compared; 0 if unknown */
    yd__data_rules rules;        /* by which they were scanned */
    yd__split_summary splits[2]; /* train and val; all 0 if unknown */
} yd__data_fingerprint;

YD__SHARED yd__data_fingerprint yd__data_fingerprint_of(const yd__dataset *train,
                                                        const yd__dataset *val);

/* All but `hash`, as a map of whole numbers. Check arena->failed. */
YD__SHARED yd__value *yd__data_fingerprint_to_value(const yd__data_fingerprint *fingerprint,
                                                    yd__arena *arena);
/* Leaves `hash` alone. `value` is NULL for a checkpoint of 0.1.0, which has only the hash. */
YD__SHARED void yd__data_fingerprint_from_value(const yd__value *value,
                                                yd__data_fingerprint *fingerprint);

/* Describes how two with different hashes differ: "`train` had 48 images and now has 47; the labels
 * of `val` differ".
 */
YD__SHARED void yd__data_fingerprint_describe(const yd__data_fingerprint *saved,
                                              const yd__data_fingerprint *now, yd__buffer *text);

#endif
