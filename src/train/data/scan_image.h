/* The scan's work on one image and its label file. Safe from any thread. */
#ifndef YD__TRAIN_DATA_SCAN_IMAGE_H
#define YD__TRAIN_DATA_SCAN_IMAGE_H

#include "train/data/label_file.h"
#include "train/data/listing.h"

/* Between ranks it is followed by the labels, their counts of corners, the corners, and then the
 * messages, each with a letter for its level before it and an end mark after. */
typedef struct yd__scan_report {
    uint64_t file_bytes, message_bytes;
    int32_t status; /* of a refusal, which is the last message */
    int32_t width, height, orientation;
    int32_t label_count, corner_count, repeats;
    int32_t polygons, polygon_line; /* see yd__label_file */
    bool is_usable, has_label_file, is_behind_link;
} yd__scan_report;

typedef struct yd__image_scan {
    const yd__data_config *config;
    const yd__listing *listing;
    bool is_check; /* see yd__dataset_check */
    yd__arena *arena;
    const yd__log *log;
} yd__image_scan;

/* Fills a cleared report, but for its status and messages, and a cleared `file`. Fails if the
 * dataset is to be refused. */
YD__SHARED yd_status yd__scan_image(const yd__image_scan *scan, int index, yd__scan_report *report,
                                    yd__label_file *file, yd_error *err);

#endif
