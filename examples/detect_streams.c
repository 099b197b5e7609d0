/* Several video streams at once, with one copy of the weights. Each is a file or a pipe of raw RGB
 * frames, and has a thread that detects on four frames at a time.
 *
 *     ffmpeg -i door.mp4 -s 640x360 -f rawvideo -pix_fmt rgb24 door.rgb
 *     ./detect_streams yolov5n.pt 640 360 door.rgb yard.rgb
 */
#define YOLODIST_IMPLEMENTATION
#include "yolodist.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCH = 4, MAX_STREAMS = 16, MAX_SIDE = 8192 };

typedef struct stream {
    const char *path;
    int width, height;
    yd_detector *detector;
    pthread_t thread;
} stream;

_Noreturn static void fail(const char *what, const char *why)
{
    fprintf(stderr, "%s: %s\n", what, why);
    exit(1);
}

static void *detect_stream(void *argument)
{
    const stream *s = argument;
    const size_t frame_bytes = (size_t)s->width * (size_t)s->height * 3;
    unsigned char *pixels = malloc(BATCH * frame_bytes);
    FILE *file = fopen(s->path, "rb");
    if (!pixels || !file) fail(s->path, "cannot read it");
    yd_image images[BATCH];
    for (size_t i = 0; i < BATCH; i++)
        images[i] = (yd_image){pixels + i * frame_bytes, s->width, s->height, 0, YD_PIXELS_RGB};

    yd_error error;
    yd_detections found[BATCH];
    for (int frame = 0, count; (count = (int)fread(pixels, frame_bytes, BATCH, file)) > 0;) {
        if (yd_detector_run_batch(s->detector, images, count, found, &error))
            fail(s->path, error.text);
        for (int i = 0; i < count; i++, frame++)
            for (const yd_detection *d = found[i].items; d < found[i].items + found[i].count; d++)
                printf("%s frame %d: %s %.2f at %g %g %g %g\n", s->path, frame,
                       yd_detector_class_name(s->detector, d->class_id), d->score, d->left, d->top,
                       d->right, d->bottom);
        /* While something is in view, a lower score is enough, so that its box does not flicker. */
        if (yd_detector_set_thresholds(s->detector, found[count - 1].count > 0 ? 0.15 : 0.25, 0.45,
                                       &error))
            fail(s->path, error.text);
    }
    fclose(file);
    free(pixels);
    return NULL;
}

/* An application might have these bytes in its executable, or in an archive. */
static yd_detector *load(const char *path)
{
    FILE *file = fopen(path, "rb");
    const long size = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : 0;
    void *bytes = size > 0 && fseek(file, 0, SEEK_SET) == 0 ? malloc((size_t)size) : NULL;
    if (!bytes || fread(bytes, (size_t)size, 1, file) != 1) fail(path, "cannot read it");
    fclose(file);

    yd_error error;
    yd_options *options = NULL;
    yd_detector *detector = NULL;
    int width = 0, height = 0;
    if (yd_options_create(YD_FOR_DETECTOR, &options, &error) ||
        yd_options_set(options, "threads", "1", &error) || /* the streams fill the cores */
        yd_detector_create_from_memory(options, bytes, (size_t)size, &detector, &error) ||
        yd_detector_input_size(detector, &width, &height, &error))
        fail(path, error.text);
    yd_options_destroy(options);
    free(bytes);
    printf("%d classes, frames scaled to fit %d x %d\n", yd_detector_class_count(detector), width,
           height);
    return detector;
}

int main(int argc, char **argv)
{
    const int count = argc - 4;
    const long width = count > 0 ? strtol(argv[2], NULL, 10) : 0;
    const long height = count > 0 ? strtol(argv[3], NULL, 10) : 0;
    if (count > MAX_STREAMS || width < 1 || width > MAX_SIDE || height < 1 || height > MAX_SIDE)
        fail("usage", "detect_streams WEIGHTS WIDTH HEIGHT STREAM... (up to 16)");

    yd_error error;
    yd_detector *detector = load(argv[1]);
    stream streams[MAX_STREAMS];
    for (int i = 0; i < count; i++) {
        stream *s = &streams[i];
        *s = (stream){.path = argv[4 + i], .width = (int)width, .height = (int)height};
        if (yd_detector_clone(detector, &s->detector, &error)) fail(s->path, error.text);
        if (pthread_create(&s->thread, NULL, detect_stream, s)) fail(s->path, "no thread");
    }
    yd_detector_destroy(detector);
    for (int i = 0; i < count; i++) {
        pthread_join(streams[i].thread, NULL);
        yd_detector_destroy(streams[i].detector);
    }
    return 0;
}
