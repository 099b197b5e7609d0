#include "train/data/codecs.h"

#ifdef YOLODIST_WEBP

#include <webp/decode.h>

yd_status yd__webp_decode(const yd__buffer *file, yd__rgb_image *image, yd_error *err)
{
    const uint8_t *bytes = (const uint8_t *)file->data;
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config) ||
        WebPGetFeatures(bytes, file->size, &config.input) != VP8_STATUS_OK)
        return YD_OK;
    if (config.input.has_animation) return YD_OK; /* its size is a claim that nothing checks */
    const yd__size size = {config.input.width, config.input.height};
    YD__TRY(yd__image_create(size, image, err));
    config.output.colorspace = MODE_RGB;
    config.output.is_external_memory = 1;
    config.output.u.RGBA.rgba = image->pixels;
    config.output.u.RGBA.stride = size.width * 3;
    config.output.u.RGBA.size = yd__image_bytes(size);
    const VP8StatusCode code = WebPDecode(bytes, file->size, &config);
    WebPFreeDecBuffer(&config.output);
    if (code != VP8_STATUS_OK) yd__image_free(image);
    return code == VP8_STATUS_OUT_OF_MEMORY ? YD__FAIL_MEMORY(err) : YD_OK;
}

#else

yd_status yd__webp_decode(const yd__buffer *file, yd__rgb_image *image, yd_error *err)
{
    (void)file;
    (void)image;
    (void)err;
    return YD_OK;
}

#endif
