/* Axes, ticks and legends. */
#ifndef YD__TRAIN_PLOT_CHART_H
#define YD__TRAIN_PLOT_CHART_H

#include "train/plot/font.h"

#include <math.h>

enum { YD__CHART_BLUE = 0x1F6FB8, YD__CHART_ORANGE = 0xF58A1F, YD__CHART_GREY = 0xA8A8A8 };

typedef struct yd__axis {
    double low, high;
    const char *label; /* may be NULL */
    bool is_whole;     /* ticks are at whole numbers only */
    bool hides_numbers, hides_ticks;
} yd__axis;

typedef struct yd__chart {
    yd__rgb_image *image;
    yd__rect area; /* within the axes; all text lies around it */
    float font_size;
    const char *title; /* may be NULL */
    yd__axis x, y;
} yd__chart;

/* Whether a chart can show the value. NaN cannot be shown, nor a value whose range overflows. */
static inline bool yd__chart_can_show(double value)
{
    return fabs(value) < 1e100;
}

/* From 0 to 1. */
YD__SHARED yd__axis yd__axis_unit(const char *label);
/* With no range yet: yd__axis_include widens it, and yd__axis_add_margins adds margins. */
YD__SHARED yd__axis yd__axis_empty(const char *label);
YD__SHARED void yd__axis_include(yd__axis *axis, double value);
YD__SHARED void yd__axis_add_margins(yd__axis *axis);

/* Both axes are from 0 to 1. */
YD__SHARED yd__chart yd__chart_of(yd__rgb_image *image, yd__rect area, float font_size);
/* A value that cannot be shown gives a point that is not finite. */
YD__SHARED yd__point yd__chart_point(const yd__chart *chart, double x, double y);
/* Draws the grid, the frame and all the text. Call it before drawing the data. */
YD__SHARED void yd__chart_draw(const yd__chart *chart);

typedef struct yd__legend_key {
    const char *name, *figure; /* the name is shortened to fit; the figure may be NULL */
    yd__color color;
    float thickness;
} yd__legend_key;

/* `place` gives the top left corner and the width; the height follows from the count. */
YD__SHARED void yd__chart_legend(const yd__chart *chart, yd__rect place, const yd__legend_key *keys,
                                 int count);

/* From nearly white at 0 to dark blue at 1. */
YD__SHARED yd__color yd__chart_colormap(double fraction);

/* Saves the image as folder/name, or as `name` if the folder is "", and frees it. */
YD__SHARED yd_status yd__chart_finish(yd__rgb_image *image, const char *folder, const char *name,
                                      yd_error *err);

#endif
