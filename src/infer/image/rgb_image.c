#include "infer/image/rgb_image.h"

#include "base/memory.h"

#include <string.h>

yd_status yd__image_create(yd__size size, yd__rgb_image *image, yd_error *err)
{
    image->pixels = (uint8_t *)yd__alloc(yd__image_bytes(size), 1);
    image->size = size;
    image->release = NULL;
    return image->pixels ? YD_OK : YD__FAIL_MEMORY(err);
}

void yd__image_free(yd__rgb_image *image)
{
    if (image->release)
        image->release(image->pixels);
    else
        yd__free(image->pixels);
    memset(image, 0, sizeof *image);
}
