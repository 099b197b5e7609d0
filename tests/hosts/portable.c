/* A host of the detector, in C or C++, that must print the same on every system and in the locale
 * that its argument names. So it prints no fraction itself. */
#define YOLODIST_IMPLEMENTATION
#include "yolodist.h"

#include <locale.h>
#include <pthread.h>
#include <stdio.h>

/* With characters of two, three and four bytes. */
#define FOLDER "mod\xC3\xA8le \xE6\xA8\xA1\xE5\x9E\x8B \xF0\x9F\x90\x88"

enum { WIDTH = 96, HEIGHT = 72, THREADS = 2 };

typedef struct job {
    pthread_t thread;
    yd_detector *clone;
    yd_image image;
    yd_detections found;
} job;

static void *detect(void *argument)
{
    job *own = (job *)argument;
    yd_error error;
    if (yd_detector_run_batch(own->clone, &own->image, 1, &own->found, &error))
        fprintf(stderr, "%s\n", error.text);
    return NULL;
}

static int detect_in_threads(const yd_detector *detector, yd_image image)
{
    job jobs[THREADS];
    for (int i = 0; i < THREADS; i++, image.height /= 2) {
        jobs[i].image = image;
        if (yd_detector_clone(detector, &jobs[i].clone, NULL) ||
            pthread_create(&jobs[i].thread, NULL, detect, &jobs[i]))
            return 1;
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(jobs[i].thread, NULL);
        const yd_detection *box = jobs[i].found.items;
        for (int left = jobs[i].found.count; left > 0; left--, box++)
            printf("box of class %d at %.0f %.0f %.0f %.0f in thread %d\n", box->class_id,
                   box->left, box->top, box->right, box->bottom, i);
        yd_detector_destroy(jobs[i].clone);
    }
    return 0;
}

static yd_status create(const char *weights, yd_detector **detector, yd_error *error)
{
    yd_options *options = NULL;
    yd_status status = yd_options_create(YD_FOR_DETECTOR, &options, error);
    if (!status) status = yd_options_set(options, "weights", weights, error);
    if (!status) status = yd_options_set(options, "conf-thres", "0.000001", error);
    if (!status) status = yd_options_set(options, "threads", "3", error);
    if (!status) status = yd_detector_create(options, detector, error);
    yd_options_destroy(options);
    return status;
}

int main(int argc, char **argv)
{
    if (argc != 2 || !setlocale(LC_ALL, argv[1])) return 2;
    static unsigned char pixels[WIDTH * HEIGHT * 3];
    for (size_t i = 0; i < sizeof pixels; i++) pixels[i] = (unsigned char)(i * i / 997);
    yd_image image = {pixels, WIDTH, HEIGHT, 0, YD_PIXELS_RGB};
    yd_error error;
    yd_detector *detector = NULL, *refused = NULL;
    const yd_detection *found = NULL;
    int count = 0;
    if (create(FOLDER "/best.pt", &detector, &error)) {
        fprintf(stderr, "%s\n", error.text);
        return 1;
    }
    if (detect_in_threads(detector, image)) return 1;

    /* Messages with a fraction, a size_t and paths. */
    image.stride = 7;
    if (yd_detector_set_thresholds(detector, 1.25, 0.5, &error)) puts(error.text);
    if (yd_detector_run(detector, &image, &found, &count, &error)) puts(error.text);
    if (create(FOLDER, &refused, &error)) puts(error.text);
    if (create(FOLDER "/1,5.pt", &refused, &error)) puts(error.text);
    yd_detector_destroy(detector);
    fprintf(stderr, "the host's point is %s\n", localeconv()->decimal_point);
    return 0;
}
