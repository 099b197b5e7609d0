/* The options of the detect command, and the parts that detect.c drives. */
#ifndef YD__CLI_DETECT_PARTS_H
#define YD__CLI_DETECT_PARTS_H

#include "infer/detect/detector.h"
#include "infer/detect/detector_options.h"
#include "infer/pt/checkpoint.h"
#include "train/data/listing.h"
#include "train/rank_options.h"
#include "train/val/image_files.h"

typedef struct yd__detect_options {
    yd__rank_options rank;
    yd__detector_options detector;
    const char *source, *project, *name;
    const char *data; /* "" unless it is given */
    int save_format, line_thickness;
    bool save_txt, save_conf, save_csv, save_crop, nosave;
    bool hide_labels, hide_conf, update, exist_ok;
} yd__detect_options;

/* ---- detect_source.c: the images that --source names ---- */

/* `source` is a file, a folder, a glob, or a .txt file with one of those on each line. The images
 * that a list names may be missing. A video or a stream gets an error that says what it is. */
YD__SHARED yd_status yd__detect_source_list(const char *source, yd__arena *arena,
                                            const yd__log *log, yd__listing *listing,
                                            yd_error *err);

/* ---- detect_report.c: what a rank tells rank 0 of one image ---- */

/* A view of bytes that something else owns. */
typedef struct yd__report_part {
    const char *data;
    size_t size;
} yd__report_part;

/* It points into the bytes that it was read from. */
typedef struct yd__detect_report {
    const char *skip_reason; /* why the image was skipped, or NULL */
    yd__size size;
    yd__image_result result;
    yd__report_part image; /* a file's contents, or empty */
    yd__report_part crops; /* for yd__report_part_take: a JPEG for each detection, worst first */
} yd__detect_report;

/* These append a report. `image` has the pixels of the file `path`, and gets the boxes drawn on
 * it. */
YD__SHARED void yd__detect_report_skipped(const char *skip_reason, yd__buffer *out);
YD__SHARED yd_status yd__detect_report_write(const yd__detect_options *options,
                                             const char *const *names, const char *path,
                                             yd__rgb_image *image, const yd__image_result *result,
                                             yd__buffer *out, yd_error *err);

/* Takes the first report from `bytes`, which begin at a multiple of 8. */
YD__SHARED yd_status yd__detect_report_take(yd__report_part *bytes, int class_count,
                                            yd__detect_report *report, yd_error *err);
/* Takes the first part from `bytes`. Its data is NULL if they hold none. */
YD__SHARED yd__report_part yd__report_part_take(yd__report_part *bytes);

/* ---- detect_files.c: what rank 0 writes into the run folder. See docs/reference.md ---- */

/* Set the fields before `arena`, and leave the rest zero. Free the arena at the end. */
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

/* ---- detect_update.c: --update ---- */

/* Replaces the checkpoint's file by one that holds only what inference uses, in half precision. One
 * that is like that already is left alone, and so is one that a run still needs. */
YD__SHARED yd_status yd__detect_update(const yd__checkpoint *checkpoint, const yd__model *model,
                                       const yd__log *log, yd_error *err);

#endif
