/* Draws a small detection dataset in YOLO's layout: coloured shapes on varied backgrounds.
 *
 *     shapes FOLDER TRAIN_IMAGES VAL_IMAGES SIDE [SEED [png|jpg]]
 *
 * writes FOLDER/data.yaml, images/{train,val}/N.png (or .jpg) and labels/{train,val}/N.txt. Colour
 * says nothing about the class, so a model has to learn the outlines. */
#ifndef _DEFAULT_SOURCE
#define _DEFAULT_SOURCE 1
#endif

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* The analyser would report on stb's code as if it were ours. */
#ifndef __clang_analyzer__
#define STB_IMAGE_WRITE_IMPLEMENTATION
#endif
#include <stb_image_write.h>

enum { MAX_SHAPES = 4, PLACING_TRIES = 12, CHANNELS = 3, JPEG_QUALITY = 95 };

typedef enum shape_kind { CIRCLE, SQUARE, TRIANGLE, KIND_COUNT } shape_kind;

typedef struct shape {
    shape_kind kind;
    int left, top, size; /* its box, which is square */
} shape;

typedef struct canvas {
    unsigned char *pixels;
    int side;
    uint64_t random;
    const char *format; /* the files' suffix */
} canvas;

/* From low to high, both included: the upper bits of a linear congruential generator. */
static int pick(canvas *c, int low, int high)
{
    c->random = c->random * 6364136223846793005u + 1442695040888963407u;
    return low + (int)((c->random >> 33) % (uint64_t)(high - low + 1));
}

static unsigned char *pixel_at(const canvas *c, int x, int y)
{
    return c->pixels + ((size_t)y * c->side + x) * CHANNELS;
}

/* A dark, grainy blend of two colours, across or down. */
static void draw_background(canvas *c)
{
    bool across = pick(c, 0, 1);
    for (int channel = 0; channel < CHANNELS; channel++) {
        int from = pick(c, 0, 110), to = pick(c, 0, 110);
        for (int y = 0; y < c->side; y++)
            for (int x = 0; x < c->side; x++) {
                int level = from + (to - from) * (across ? x : y) / c->side;
                pixel_at(c, x, y)[channel] = (unsigned char)(level + pick(c, 0, 12));
            }
    }
}

/* x and y run from -1 to 1 over the shape's box. */
static bool covers(shape_kind kind, double x, double y)
{
    switch (kind) {
    case CIRCLE: return x * x + y * y <= 1;
    case TRIANGLE: return 2 * fabs(x) <= y + 1;
    default: return true;
    }
}

static void draw_shape(canvas *c, shape s)
{
    unsigned char colour[CHANNELS];
    for (int channel = 0; channel < CHANNELS; channel++)
        colour[channel] = (unsigned char)pick(c, 40, 255);
    int bright_channel = pick(c, 0, CHANNELS - 1);
    colour[bright_channel] = (unsigned char)pick(c, 210, 255);
    for (int y = 0; y < s.size; y++)
        for (int x = 0; x < s.size; x++)
            if (covers(s.kind, (2.0 * x + 1) / s.size - 1, (2.0 * y + 1) / s.size - 1))
                memcpy(pixel_at(c, s.left + x, s.top + y), colour, CHANNELS);
}

static bool touches_any(shape s, const shape *others, int count)
{
    for (const shape *other = others; other < others + count; other++)
        if (s.left <= other->left + other->size && other->left <= s.left + s.size &&
            s.top <= other->top + other->size && other->top <= s.top + s.size)
            return true;
    return false;
}

/* Returns how many shapes it drew: at least one. */
static int draw_scene(canvas *c, shape shapes[MAX_SHAPES])
{
    int wanted = pick(c, 1, MAX_SHAPES), count = 0;
    draw_background(c);
    for (int tries = 0; tries < PLACING_TRIES && count < wanted; tries++) {
        shape s;
        s.kind = (shape_kind)pick(c, 0, KIND_COUNT - 1);
        s.size = pick(c, c->side / 6, c->side * 2 / 5);
        s.left = pick(c, 0, c->side - s.size);
        s.top = pick(c, 0, c->side - s.size);
        if (touches_any(s, shapes, count)) continue;
        draw_shape(c, s);
        shapes[count++] = s;
    }
    return count;
}

static void require(bool succeeded, const char *path)
{
    if (succeeded) return;
    fprintf(stderr, "shapes: cannot write %s: %s\n", path, strerror(errno));
    exit(EXIT_FAILURE);
}

static void make_folder(const char *path)
{
    require(mkdir(path, 0777) == 0 || errno == EEXIST, path);
}

static void write_labels(const char *path, const shape *shapes, int count, double side)
{
    FILE *file = fopen(path, "w");
    require(file, path);
    for (const shape *s = shapes; s < shapes + count; s++)
        fprintf(file, "%d %.6f %.6f %.6f %.6f\n", (int)s->kind, (s->left + s->size / 2.0) / side,
                (s->top + s->size / 2.0) / side, s->size / side, s->size / side);
    require(fclose(file) == 0, path);
}

static bool write_image(const canvas *c, const char *path)
{
    if (strcmp(c->format, "jpg") == 0)
        return stbi_write_jpg(path, c->side, c->side, CHANNELS, c->pixels, JPEG_QUALITY);
    return stbi_write_png(path, c->side, c->side, CHANNELS, c->pixels, 0);
}

static void write_split(canvas *c, const char *folder, const char *split, int images)
{
    static const char *const trees[] = {"images", "labels"};
    char path[PATH_MAX];
    for (int i = 0; i < 2; i++) {
        snprintf(path, sizeof path, "%s/%s", folder, trees[i]);
        make_folder(path);
        snprintf(path, sizeof path, "%s/%s/%s", folder, trees[i], split);
        make_folder(path);
    }
    for (int i = 0; i < images; i++) {
        shape shapes[MAX_SHAPES];
        int count = draw_scene(c, shapes);
        snprintf(path, sizeof path, "%s/images/%s/%06d.%s", folder, split, i, c->format);
        require(write_image(c, path), path);
        snprintf(path, sizeof path, "%s/labels/%s/%06d.txt", folder, split, i);
        write_labels(path, shapes, count, c->side);
    }
}

static void write_description(const char *folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/data.yaml", folder);
    FILE *file = fopen(path, "w");
    require(file, path);
    fputs("train: images/train\nval: images/val\nnames: [circle, square, triangle]\n", file);
    require(fclose(file) == 0, path);
}

static int parse_number(const char *name, const char *text, int low, int high)
{
    char *end = NULL;
    long value = strtol(text, &end, 10);
    if (end != text && *end == '\0' && value >= low && value <= high) return (int)value;
    fprintf(stderr, "shapes: %s must be a number from %d to %d, not '%s'\n", name, low, high, text);
    exit(EXIT_FAILURE);
}

int main(int argc, char **argv)
{
    const char *format = argc > 6 ? argv[6] : "png";
    if (argc < 5 || argc > 7 || strlen(argv[1]) > PATH_MAX / 2 ||
        (strcmp(format, "png") != 0 && strcmp(format, "jpg") != 0)) {
        fputs("usage: shapes FOLDER TRAIN_IMAGES VAL_IMAGES SIDE [SEED [png|jpg]]\n", stderr);
        return EXIT_FAILURE;
    }
    const char *folder = argv[1];
    int train_images = parse_number("TRAIN_IMAGES", argv[2], 1, 999999);
    int val_images = parse_number("VAL_IMAGES", argv[3], 1, 999999);
    int side = parse_number("SIDE", argv[4], 32, 4096);
    int seed = argc > 5 ? parse_number("SEED", argv[5], 0, INT_MAX) : 0;

    canvas c = {(unsigned char *)malloc((size_t)side * side * CHANNELS), side, (uint64_t)seed,
                format};
    require(c.pixels, folder);
    make_folder(folder);
    write_split(&c, folder, "train", train_images);
    write_split(&c, folder, "val", val_images);
    write_description(folder);
    free(c.pixels);
    printf("Drew %d training and %d validation images in %s\n", train_images, val_images, folder);
    return EXIT_SUCCESS;
}
