/* What detect writes into its run folder, on rank 0. See docs/reference.md. */
#ifndef YD__CLI_DETECT_FILES_H
#define YD__CLI_DETECT_FILES_H

#include "cli/detect_report.h"
#include "train/data/listing.h"
#include "train/val/image_files.h"

/* Set the first five, and leave the rest zero. */
typedef struct yd__detect_files {
    const yd__detect_options *options;
    const yd__listing *images;
    const char *const *names;
    int class_count;
    const yd__log *log;

    yd__arena arena;
    const char *folder; /* NULL until the first image is added */
    const char **stems; /* by image */
    const char *table;  /* predictions.csv */
    const char **crop_folders;
    int *crop_numbers; /* by class: that of the current image's last crop */
    yd__label_writer labels;
} yd__detect_files;

/* Takes the images in their order. The first one makes the run folder. */
YD__SHARED yd_status yd__detect_files_add(yd__detect_files *files, int image,
                                          const yd__detect_report *report, yd_error *err);
YD__SHARED void yd__detect_files_free(yd__detect_files *files);

#endif
