#include "train/data/codecs.h"

#ifdef YOLODIST_DECODE_IMAGE

#ifndef YOLODIST_FREE_IMAGE
#error "YOLODIST_DECODE_IMAGE needs YOLODIST_FREE_IMAGE(pixels) too"
#endif

#include "base/file.h"

#include <string.h>

yd_status yd__host_decode(const char *path, yd__rgb_image *image, yd_error *err)
{
    yd__buffer file = YD__ZERO;
    yd__size size = YD__ZERO;
    unsigned char *pixels = NULL;
    yd_status status = yd__file_read(path, YD__IMAGE_MAX_BYTES, &file, err);
    if (status == YD_OK) {
        errno = 0;
        pixels = YOLODIST_DECODE_IMAGE((const unsigned char *)file.data, file.size, &size.width,
                                       &size.height);
        if (!pixels && errno == ENOMEM) status = YD__FAIL_MEMORY(err);
    }
    yd__buffer_free(&file);
    if (!pixels) return status;
    if (size.width > 0 && size.height > 0) status = yd__image_create(size, image, err);
    if (image->pixels) memcpy(image->pixels, pixels, yd__image_bytes(size));
    YOLODIST_FREE_IMAGE(pixels);
    return status;
}

#else

yd_status yd__host_decode(const char *path, yd__rgb_image *image, yd_error *err)
{
    (void)path;
    (void)image;
    (void)err;
    return YD_OK;
}

#endif
