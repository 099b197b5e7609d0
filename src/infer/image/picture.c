#include "infer/image/picture.h"

#include "base/memory.h"

#include <string.h>

yd_status yd__picture_create(yd__size size, yd__picture *picture, yd_error *err)
{
    picture->pixels = (uint8_t *)yd__alloc(yd__picture_bytes(size), 1);
    picture->size = size;
    picture->release = NULL;
    return picture->pixels ? YD_OK : YD__FAIL_MEMORY(err);
}

void yd__picture_free(yd__picture *picture)
{
    if (picture->release)
        picture->release(picture->pixels);
    else
        yd__free(picture->pixels);
    memset(picture, 0, sizeof *picture);
}
