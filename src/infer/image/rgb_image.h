/* Decoded images. */
#ifndef YD__INFER_IMAGE_RGB_IMAGE_H
#define YD__INFER_IMAGE_RGB_IMAGE_H

#include "base/error.h"
#include "infer/image/recipe.h"

enum {
    YD__IMAGE_MIN_SIDE = 10,
    YD__IMAGE_MAX_SIDE = 1 << 24, /* stb_image's */
    YD__IMAGE_MAX_PIXELS = 1 << 28,
    YD__IMAGE_MAX_BYTES = 1 << 30
};

typedef struct yd__size {
    int width, height;
} yd__size;

/* Rows of RGB bytes, with no gaps. */
typedef struct yd__rgb_image {
    uint8_t *pixels;
    yd__size size;
    void (*release)(void *pixels); /* of the decoder that allocated them; NULL for yd__free */
} yd__rgb_image;

static inline size_t yd__image_bytes(yd__size size)
{
    return (size_t)size.width * (size_t)size.height * 3;
}

/* Its pixels are not cleared. */
YD__SHARED yd_status yd__image_create(yd__size size, yd__rgb_image *image, yd_error *err);
/* Leaves it empty. Accepts an image that is YD__ZERO. */
YD__SHARED void yd__image_free(yd__rgb_image *image);

#endif
