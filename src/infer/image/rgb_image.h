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

static inline bool yd__same_size(yd__size a, yd__size b)
{
    return a.width == b.width && a.height == b.height;
}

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

/* A pixel's bytes, and which of them are red, green and blue. */
typedef struct yd__pixel_layout {
    uint8_t bytes, red, green, blue;
} yd__pixel_layout;

static const yd__pixel_layout yd__rgb_layout = {3, 0, 1, 2};

static inline bool yd__is_rgb(yd__pixel_layout layout)
{
    return layout.bytes == 3 && layout.red == 0;
}

/* Pixels that belong to somebody else, in any layout. */
typedef struct yd__image_view {
    const uint8_t *pixels;
    yd__size size;
    size_t stride; /* bytes from one row to the next */
    yd__pixel_layout layout;
} yd__image_view;

static inline yd__image_view yd__image_view_of(const yd__rgb_image *image)
{
    const yd__image_view view = {image->pixels, image->size, (size_t)image->size.width * 3,
                                 yd__rgb_layout};
    return view;
}

/* Writes `window` of the image as RGB rows with no gaps. */
YD__SHARED void yd__image_crop(const yd__image_view *image, yd__rect window, uint8_t *out);

/* Its pixels are not cleared. */
YD__SHARED yd_status yd__image_create(yd__size size, yd__rgb_image *image, yd_error *err);
/* Leaves it empty. Accepts an image that is YD__ZERO. */
YD__SHARED void yd__image_free(yd__rgb_image *image);

#endif
