/* stb_image. A host program that has included it already keeps its own copy, which serves us too.
 * Otherwise this builds a private one, with only the formats that the scan accepts. */
#ifndef YD__DATA_STB_H
#define YD__DATA_STB_H

#include "base/memory.h"

#ifndef STBI_INCLUDE_STB_IMAGE_H

#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBIDEF static __attribute__((unused))
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_ONLY_BMP
#define STBI_NO_GIF
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_ASSERT(condition) ((void)0)
#define STBI_MALLOC(bytes) yd__alloc(bytes, 1)
#define STBI_REALLOC(block, bytes) yd__realloc(block, bytes, 1)
#define STBI_FREE(block) yd__free(block)
/* Version 2.27 misspells this definition, and no pragma hides GCC's warning of its absence. */
#define stbi__unpremultiply_on_load_thread stbi_set_unpremultiply_on_load_thread
#if defined(__aarch64__) && !defined(STBI_NEON)
#define STBI_NEON
#endif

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
#include <stb_image.h>
#pragma GCC diagnostic pop

/* Our settings go, and so does the one macro of stb's that lies outside its own prefix. */
#undef STB_IMAGE_IMPLEMENTATION
#undef STB_IMAGE_STATIC
#undef STBIDEF
#undef STBI_ONLY_JPEG
#undef STBI_ONLY_PNG
#undef STBI_ONLY_BMP
#undef STBI_NO_GIF
#undef STBI_NO_STDIO
#undef STBI_NO_LINEAR
#undef STBI_ASSERT
#undef STBI_MALLOC
#undef STBI_REALLOC
#undef STBI_FREE
#undef stbi__unpremultiply_on_load_thread
#undef STBI_NEON
#undef FAST_BITS

#endif
#endif
