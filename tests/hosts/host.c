/* A program with an allocator, a locale and an stb of its own, which runs yd_main. Each of the
 * files beside it brings the implementation in another way. */
#include "hooks.h"
#include "yolodist.h"

#include <locale.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <stb_image.h>
#include <stb_image_write.h>

/* Blocks are shifted, so that the C library stops the program if it is handed one. */
enum { SHIFT = 16 };
static long blocks_taken, blocks_released;

void *host_allocate(size_t bytes)
{
    char *start = (char *)malloc(bytes + SHIFT);
    if (!start) return NULL;
    __atomic_add_fetch(&blocks_taken, 1, __ATOMIC_RELAXED);
    return (char *)memset(start, 0xFF, bytes + SHIFT) + SHIFT;
}

void *host_resize(void *block, size_t bytes)
{
    char *start = (char *)realloc((char *)block - SHIFT, bytes + SHIFT);
    return start ? start + SHIFT : NULL;
}

void host_release(void *block)
{
    __atomic_add_fetch(&blocks_released, 1, __ATOMIC_RELAXED);
    free((char *)block - SHIFT);
}

/* The library's copy of stb reads neither files nor this format. */
static bool own_stb_works(void)
{
    const unsigned char grey = 77;
    int width = 0, height = 0, channels = 0;
    char path[32]; /* every rank gets here, in one folder */
    snprintf(path, sizeof path, "host%d.tga", (int)getpid());
    if (!stbi_write_tga(path, 1, 1, 1, &grey)) return false;
    stbi_uc *pixels = stbi_load(path, &width, &height, &channels, 1);
    const bool works = pixels && pixels[0] == grey;
    stbi_image_free(pixels);
    return works;
}

int main(int argc, char **argv)
{
    if (!setlocale(LC_ALL, "") || !own_stb_works()) abort();
    stbi_set_flip_vertically_on_load(getenv("HOST_FLIPS") != NULL);
    const int exit_code = yd_main(argc, argv);
    if (blocks_taken == 0 || blocks_released != blocks_taken) abort();
    printf("the host's half is %.1f\n", 0.5);
    return exit_code;
}
