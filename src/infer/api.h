/* The public API of the detector. YOLODIST_ONLY_DETECT builds it alone. */
#ifndef YOLODIST_INFER_H
#define YOLODIST_INFER_H

#include "base/api.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Images in memory ------------------------------------------------------------------------ */

/* One byte for each channel. Alpha is ignored. */
typedef enum yd_pixel_format {
    YD_PIXELS_RGB = 1,
    YD_PIXELS_BGR = 2,
    YD_PIXELS_RGBA = 3,
    YD_PIXELS_BGRA = 4,
    YD_PIXELS_GREY = 5
} yd_pixel_format;

typedef struct yd_image {
    const void *pixels; /* the top row first */
    int width, height;
    size_t stride; /* bytes from one row to the next; 0 if there is no gap */
    yd_pixel_format format;
} yd_image;

/* ---- The detector ---------------------------------------------------------------------------- */

/* Finds what `yolodist detect` finds. It involves no other rank. */
typedef struct yd_detector yd_detector;

typedef struct yd_detection {
    int class_id;
    float score;
    float left, top, right, bottom; /* in whole pixels of the image */
} yd_detection;

YD_API yd_status yd_detector_create(const yd_options *options, yd_detector **detector,
                                    yd_error *error);
YD_API void yd_detector_destroy(yd_detector *detector);

/* Gives the detections, best first. They last until the detector's next run. */
YD_API yd_status yd_detector_run(yd_detector *detector, const yd_image *image,
                                 const yd_detection **detections, int *count, yd_error *error);

YD_API int yd_detector_class_count(const yd_detector *detector);
/* Lives as long as the detector. NULL if there is no such class. */
YD_API const char *yd_detector_class_name(const yd_detector *detector, int class_id);

#ifdef __cplusplus
}
#endif

#endif
