/* What val and detect write for each image, and the names that it goes by. */
#ifndef YD__TRAIN_VAL_IMAGE_FILES_H
#define YD__TRAIN_VAL_IMAGE_FILES_H

#include "base/log.h"
#include "base/memory.h"
#include "infer/detect/detection.h"
#include "infer/image/rgb_image.h"

/* The two joined, with as much cut from the stem's end as a file's name needs. `ending` is short.
 * NULL when memory ran out, and when given NULL. */
YD__SHARED const char *yd__fitted_name(yd__arena *arena, const char *stem, const char *ending);

/* Of equal names the first stays, and the others get _2, _3 and so on, past any that is taken. */
YD__SHARED yd_status yd__make_names_distinct(const char **names, int count, yd__arena *arena,
                                             yd_error *err);
/* The distinct stems of these paths, with a warning for each that had to change. */
YD__SHARED yd_status yd__distinct_stems(const char *const *paths, int count, yd__arena *arena,
                                        const yd__log *log, const char ***stems, yd_error *err);

/* A run's labels/ folder. Set the first three, leave the rest zero, and open it. */
typedef struct yd__label_writer {
    bool with_scores, as_corners, worst_first;
    const char *folder;
    int files; /* written so far */
} yd__label_writer;

YD__SHARED yd_status yd__label_writer_open(yd__label_writer *writer, const char *run_folder,
                                           yd__arena *arena, const yd__log *log, yd_error *err);
/* Appends detections, given best first and in the image's pixels. Without any, there is no file. */
YD__SHARED yd_status yd__label_writer_add(yd__label_writer *writer, const char *stem,
                                          yd__size image, const yd__detection *detections,
                                          int count, yd_error *err);
YD__SHARED void yd__label_writer_report(const yd__label_writer *writer, const yd__log *log);

#endif
