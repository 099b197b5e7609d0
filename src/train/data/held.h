/* An in-memory dataset: images and labels that a program hands over, in place of a data YAML and
 * its files. */
#ifndef YD__TRAIN_DATA_HELD_H
#define YD__TRAIN_DATA_HELD_H

#include "train/data/dataset.h"

/* The value of --data in such a run. */
#define YD__HELD_NAME "(memory)"

typedef struct yd__held_split {
    yd__buffer pictures, label_counts, labels; /* of yd__picture, int and yd__label */
    int image_count;
    uint64_t fingerprint;
} yd__held_split;

/* Starts as YD__ZERO, and owns all that it points to. */
typedef struct yd__held_data {
    const char **names; /* in the arena */
    int class_count;
    yd__held_split splits[YD__DATA_SPLITS];
    yd__arena arena;
} yd__held_data;

/* Copies the labels, and takes the picture over. A failure leaves the dataset unchanged. */
YD__SHARED yd_status yd__held_add(yd__held_data *held, yd__data_split split, yd__picture *picture,
                                  const yd__label *labels, int label_count, yd_error *err);
YD__SHARED void yd__held_free(yd__held_data *held);

/* The in-memory forms of yd__data_config_read and yd__dataset_scan. Their result points into
 * `held`, which must not change while that is in use. */
YD__SHARED void yd__held_config(const yd__held_data *held, bool single_class,
                                yd__data_config *config);
YD__SHARED yd_status yd__held_dataset(const yd__data_config *config, yd__data_split split,
                                      const yd__log *log, yd__dataset **dataset, yd_error *err);

#endif
