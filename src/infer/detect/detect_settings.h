/* What detect's options mean for a detector. */
#ifndef YD__INFER_DETECT_DETECT_SETTINGS_H
#define YD__INFER_DETECT_DETECT_SETTINGS_H

#include "infer/detect/detector.h"
#include "infer/detect/detector_options.h"
#include "infer/detect/weights.h"

/* For when --imgsz is not given: the largest size that these checkpoints were trained at, which it
 * logs. One that records no size counts as 640. */
YD__SHARED int yd__default_image_size(yd__checkpoint *const *checkpoints, int count,
                                      const yd__log *log);

/* Fills all but `max_images` and `pool`, and rounds --imgsz up to what the weights take. The
 * settings point into `weights` and `arena`. */
YD__SHARED yd_status yd__detect_settings(yd__detector_options *options, const yd__weights *weights,
                                         yd__arena *arena, const yd__log *log,
                                         yd__detector_settings *settings, yd_error *err);

#endif
