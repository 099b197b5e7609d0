/* An in-memory dataset: images and labels that a program hands over, in place of a data YAML and
 * its files. */
#ifndef YD__TRAIN_DATA_MEMORY_DATASET_H
#define YD__TRAIN_DATA_MEMORY_DATASET_H

#include "train/data/dataset.h"

/* The value of --data in such a run. */
#define YD__MEMORY_DATASET_NAME "(memory)"

typedef struct yd__memory_split {
    yd__buffer rgb_images, label_counts, labels; /* of yd__rgb_image, int and yd__label */
    int image_count;
    uint64_t fingerprint;
} yd__memory_split;

/* Starts as YD__ZERO, and owns all that it points to. */
typedef struct yd__memory_dataset {
    const char **names; /* in the arena */
    int class_count;
    yd__memory_split splits[YD__DATA_SPLITS];
    yd__arena arena;
} yd__memory_dataset;

/* Copies the labels, and takes the image over. A failure leaves the dataset unchanged. */
YD__SHARED yd_status yd__memory_dataset_add(yd__memory_dataset *in_memory, yd__data_split split,
                                            yd__rgb_image *image, const yd__label *labels,
                                            int label_count, yd_error *err);
YD__SHARED void yd__memory_dataset_free(yd__memory_dataset *in_memory);

/* The in-memory forms of yd__data_config_read and yd__dataset_scan. Their result points into
 * `in_memory`, which must not change while that is in use. */
YD__SHARED void yd__memory_dataset_config(const yd__memory_dataset *in_memory, bool single_class,
                                          yd__data_config *config);
YD__SHARED yd_status yd__memory_dataset_open(const yd__data_config *config, yd__data_split split,
                                             const yd__log *log, yd__dataset **dataset,
                                             yd_error *err);

#endif
