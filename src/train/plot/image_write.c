#include "train/plot/image_write.h"

#include "base/file.h"
#include "base/text.h"
#include "train/plot/stb_write.h"

#include <limits.h>

enum { YD__SAVED_JPEG_MAX_SIDE = 65535 };

static bool yd__image_path_ends(const char *path, const char *ending)
{
    return yd__equal_ignoring_case(yd__path_suffix(path), ending);
}

bool yd__image_can_save(const char *path)
{
    return yd__image_path_ends(path, ".jpg") || yd__image_path_ends(path, ".jpeg") ||
           yd__image_path_ends(path, ".png") || yd__image_path_ends(path, ".bmp");
}

static void yd__image_take_bytes(void *out, void *bytes, int size)
{
    yd__buffer_append((yd__buffer *)out, bytes, (size_t)size);
}

yd_status yd__image_encode(const yd__rgb_image *image, const char *path, int jpeg_quality,
                           yd__buffer *out, yd_error *err)
{
    const int width = image->size.width, height = image->size.height;
    const bool is_png = yd__image_path_ends(path, ".png");
    const bool is_bmp = yd__image_path_ends(path, ".bmp");
    if (!yd__image_can_save(path))
        return YD__FAIL(err, YD_ERR_ARG, "cannot write %s: its name must end in .jpg, .png or .bmp",
                        path);
    if (width < 1 || height < 1 || yd__image_bytes(image->size) > INT_MAX / 2 ||
        (!is_png && !is_bmp && YD__MAX(width, height) > YD__SAVED_JPEG_MAX_SIDE))
        return YD__FAIL(err, YD_ERR_INPUT, "cannot write %s: its format cannot hold %dx%d pixels",
                        path, width, height);

    if (is_png) {
        if (!yd__stb_write_png(yd__image_take_bytes, out, width, height, image->pixels))
            out->failed = true;
    } else if (is_bmp) {
        stbi_write_bmp_to_func(yd__image_take_bytes, out, width, height, 3, image->pixels);
    } else {
        stbi_write_jpg_to_func(yd__image_take_bytes, out, width, height, 3, image->pixels,
                               jpeg_quality);
    }
    return out->failed ? YD__FAIL_MEMORY(err) : YD_OK;
}

yd_status yd__image_save(const yd__rgb_image *image, const char *path, int jpeg_quality,
                         yd_error *err)
{
    yd__buffer out = YD__ZERO;
    yd_status status = yd__image_encode(image, path, jpeg_quality, &out, err);
    if (status == YD_OK) status = yd__file_write(path, &out, err);
    yd__buffer_free(&out);
    return status;
}
