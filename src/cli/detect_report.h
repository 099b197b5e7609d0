/* What a rank tells rank 0 of one image: the detections, and the images drawn from them. */
#ifndef YD__CLI_DETECT_REPORT_H
#define YD__CLI_DETECT_REPORT_H

#include "cli/detect_options.h"
#include "infer/detect/detector.h"

/* A view of bytes that something else owns. */
typedef struct yd__report_part {
    const char *data;
    size_t size;
} yd__report_part;

/* It points into the bytes that it was read from. */
typedef struct yd__detect_report {
    const char *skip_reason; /* why the image was skipped, or NULL */
    yd__size size;
    yd__image_result sighting;
    yd__report_part image; /* a file's contents, or empty */
    yd__report_part crops; /* for yd__report_part_take: a JPEG for each detection, worst first */
} yd__detect_report;

/* The suffix that the annotated copy of an image has. */
YD__SHARED const char *yd__detect_image_suffix(const char *path);

/* Both append a report. The second draws on the image, which is that of the file `path`. */
YD__SHARED void yd__detect_report_skipped(const char *skip_reason, yd__buffer *out);
YD__SHARED yd_status yd__detect_report_write(const yd__detect_options *options,
                                             const char *const *names, const char *path,
                                             yd__rgb_image *image, const yd__image_result *sighting,
                                             yd__buffer *out, yd_error *err);

/* Takes the first report from `bytes`, which begin at a multiple of 8. */
YD__SHARED yd_status yd__detect_report_take(yd__report_part *bytes, int class_count,
                                            yd__detect_report *report, yd_error *err);
/* Takes the first part from `bytes`. Its data is NULL if they hold none. */
YD__SHARED yd__report_part yd__report_part_take(yd__report_part *bytes);

#endif
