#include "train/loss/loss.h"

yd__loss_settings yd__loss_scale_gains(yd__loss_settings settings, int level_count, int class_count,
                                       int image_size)
{
    double levels = 3.0 / level_count, classes = class_count / 80.0, side = image_size / 640.0;
    settings.box_gain = (float)(settings.box_gain * levels);
    settings.object_gain = (float)(settings.object_gain * side * side * levels);
    settings.class_gain = (float)(settings.class_gain * classes * levels);
    return settings;
}
