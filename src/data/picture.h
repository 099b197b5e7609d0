/* Pictures in memory, and the decoding of image files. */
#ifndef YD__DATA_PICTURE_H
#define YD__DATA_PICTURE_H

#include "base/error.h"
#include "data/recipe.h"

typedef struct yd__size {
    int width, height;
} yd__size;

/* Rows of RGB bytes, with no gaps. */
typedef struct yd__picture {
    uint8_t *pixels;
    yd__size size;
    bool is_decoders; /* who allocated `pixels` */
} yd__picture;

static inline size_t yd__picture_bytes(yd__size size)
{
    return (size_t)size.width * (size_t)size.height * 3;
}

/* Gives the upright picture, for an EXIF `orientation` from 1 to 8. Errors name the file. */
YD__SHARED yd__status yd__picture_decode(const char *path, int orientation, yd__picture *picture,
                                         yd__error *err);
/* The same, but the pixels outside `needed` may be left undefined. Those within do not depend on
 * it. */
YD__SHARED yd__status yd__picture_decode_part(const char *path, int orientation,
                                              const yd__window *needed, yd__picture *picture,
                                              yd__error *err);
/* Its pixels are not cleared. */
YD__SHARED yd__status yd__picture_create(yd__size size, yd__picture *picture, yd__error *err);
/* Leaves it empty. Accepts a picture that is YD__ZERO. */
YD__SHARED void yd__picture_free(yd__picture *picture);

#endif
