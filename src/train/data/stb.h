/* stb_image: the host program's copy if it has one in this file, or else a private one, with only
 * the formats that the scan accepts. With either, a load that runs out of memory leaves ENOMEM in
 * errno; stb's own reason may be that of another format that it went on to try. */
#ifndef YD__TRAIN_DATA_STB_H
#define YD__TRAIN_DATA_STB_H

#include "base/memory.h"

#include <errno.h>

#if defined(YOLODIST_HOST_STB_IMAGE) || defined(STBI_INCLUDE_STB_IMAGE_H) ||                       \
    defined(STB_IMAGE_IMPLEMENTATION)

/* Its body is for the host to include. */
#pragma push_macro("STB_IMAGE_IMPLEMENTATION")
#undef STB_IMAGE_IMPLEMENTATION
#include <stb_image.h>
#pragma pop_macro("STB_IMAGE_IMPLEMENTATION")

/* Hosts that draw with OpenGL often make stb flip all images, which would no longer match their
 * labels. stb has no way to query that, so this decodes a PNG of a black pixel above a white one.
 */
static inline bool yd__stb_flips(void)
{
    static const stbi_uc png[] = {137, 80,  78,  71,  13,  10, 26, 10, 0,  0,   0,  13, 73,  72,
                                  68,  82,  0,   0,   0,   1,  0,  0,  0,  2,   8,  0,  0,   0,
                                  0,   188, 234, 233, 251, 0,  0,  0,  12, 73,  68, 65, 84,  120,
                                  156, 99,  96,  96,  248, 15, 0,  1,  3,  1,   0,  8,  137, 194,
                                  236, 0,   0,   0,   0,   73, 69, 78, 68, 174, 66, 96, 130};
    int width = 0, height = 0, channels = 0;
    stbi_uc *pixels = stbi_load_from_memory(png, (int)sizeof png, &width, &height, &channels, 1);
    const bool flips = pixels && pixels[0] != 0;
    stbi_image_free(pixels);
    return flips;
}

#else

static inline bool yd__stb_flips(void)
{
    return false;
}

static inline void *yd__stb_resize(void *block, size_t bytes)
{
    const int before = errno;
    void *resized = yd__realloc(block, bytes, 1);
    errno = resized ? before : ENOMEM;
    return resized;
}

static inline void yd__stb_free(void *block)
{
    const int before = errno;
    yd__free(block);
    errno = before;
}

/* As 1, so that they agree with a -D that is meant for a copy in another file. */
#define STB_IMAGE_IMPLEMENTATION 1
#define STB_IMAGE_STATIC 1
#define STBI_ONLY_JPEG 1
#define STBI_ONLY_PNG 1
#define STBI_ONLY_BMP 1
#define STBI_NO_STDIO 1
#define STBI_NO_LINEAR 1
#define STBI_NO_FAILURE_STRINGS 1
#ifdef __aarch64__
#define STBI_NEON 1
#endif
#define STBIDEF static __attribute__((unused))
#define STBI_NO_GIF
#define STBI_ASSERT(condition) ((void)0)
#define STBI_MALLOC(bytes) yd__stb_resize(NULL, bytes)
#define STBI_REALLOC(block, bytes) yd__stb_resize(block, bytes)
#define STBI_FREE(block) yd__stb_free(block)
/* Version 2.27 misspells this definition, and no pragma hides GCC's warning of its absence. */
#define stbi__unpremultiply_on_load_thread stbi_set_unpremultiply_on_load_thread
/* These and FAST_BITS are the names of stb's that lie outside its prefix. */
#define first_row_filter stbi__first_row_filter
#define load_jpeg_image stbi__load_jpeg_image
#define resample_row_1 stbi__resample_row_1
#define resample_row_func stbi__resample_row_func
#define validate_uint32 stbi__validate_uint32

#pragma push_macro("FAST_BITS")
#undef FAST_BITS
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wconversion"
#pragma GCC diagnostic ignored "-Wsign-conversion"
#pragma GCC diagnostic ignored "-Wsign-compare"
#pragma GCC diagnostic ignored "-Wshadow"
#pragma GCC diagnostic ignored "-Wcast-qual"
#pragma GCC diagnostic ignored "-Wdouble-promotion"
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-value"
#include <stb_image.h>
#pragma GCC diagnostic pop
#undef FAST_BITS
#pragma pop_macro("FAST_BITS")

#include "train/data/stb_undefine.h"

#endif
#endif
