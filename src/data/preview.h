/* What the network is given, as a picture for people. */
#ifndef YD__DATA_PREVIEW_H
#define YD__DATA_PREVIEW_H

#include "data/batch.h"
#include "data/picture.h"

/* Draws one image of the batch on the host, as a backend would. Free the picture. */
YD__SHARED yd__status yd__batch_preview(const yd__batch *batch, int image, yd__picture *picture,
                                        yd__error *err);

#endif
