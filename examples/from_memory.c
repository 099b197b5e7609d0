/* Training from images and labels in memory: it learns to find red and blue boxes, and reads no
 * file.
 *
 *     ./from_memory --epochs 30
 */
#define YOLODIST_IMPLEMENTATION
#include "yolodist.h"

#include <stdio.h>

enum { WIDTH = 96, HEIGHT = 64, TRAIN_IMAGES = 96, VAL_IMAGES = 24 };

static int pick(int image, int draw, int low, int high)
{
    return low + (int)(yd_sample_random(1, 0, image, draw) * (high - low + 1));
}

static yd_status add_image(yd_dataset *dataset, int number, yd_error *error)
{
    unsigned char pixels[HEIGHT][WIDTH][3];
    const int class_id = number % 2, width = pick(number, 0, 16, 36),
              height = pick(number, 1, 16, 36);
    const int left = pick(number, 2, 0, WIDTH - width), top = pick(number, 3, 0, HEIGHT - height);
    for (int y = 0; y < HEIGHT; y++) {
        for (int x = 0; x < WIDTH; x++) {
            unsigned char *pixel = pixels[y][x];
            pixel[0] = pixel[1] = pixel[2] = (unsigned char)pick(number, 4 + y * WIDTH + x, 0, 60);
            if (x >= left && x < left + width && y >= top && y < top + height)
                pixel[class_id == 0 ? 0 : 2] = 240;
        }
    }
    const yd_image image = {pixels, WIDTH, HEIGHT, sizeof pixels[0], YD_PIXELS_RGB};
    const yd_label label = {class_id, (float)(2 * left + width) / (2 * WIDTH),
                            (float)(2 * top + height) / (2 * HEIGHT), (float)width / WIDTH,
                            (float)height / HEIGHT};
    return yd_dataset_add(dataset, number < TRAIN_IMAGES ? YD_SPLIT_TRAIN : YD_SPLIT_VAL, &image,
                          &label, 1, error);
}

int main(int argc, char **argv)
{
    const char *const names[] = {"red", "blue"};
    yd_error error;
    yd_dataset *dataset = NULL;
    yd_options *options = NULL;
    yd_trainer *trainer = NULL;
    int failed = yd_dataset_create(names, 2, &dataset, &error);
    for (int i = 0; i < TRAIN_IMAGES + VAL_IMAGES && !failed; i++)
        failed = add_image(dataset, i, &error) != YD_OK;
    failed = failed || yd_options_create(YD_FOR_TRAINER, &options, &error) ||
             yd_options_set(options, "weights", "", &error) ||
             yd_options_set(options, "cfg", "yolov5n.yaml", &error) ||
             yd_options_set(options, "imgsz", "96", &error) ||
             yd_options_set(options, "optimizer", "Adam", &error) ||
             yd_options_set(options, "lr0", "0.005", &error) ||
             yd_options_parse(options, argc, argv, &error) ||
             yd_trainer_create(options, dataset, &trainer, &error) ||
             yd_trainer_fit(trainer, &error);
    const yd_progress *progress = yd_trainer_progress(trainer);
    if (failed)
        fprintf(stderr, "%s\n", error.text);
    else if (progress->rank == 0)
        printf("mAP50 %.4f, weights in %s/weights\n", progress->scores.map50, progress->folder);
    yd_trainer_destroy(trainer);
    yd_options_destroy(options);
    yd_dataset_destroy(dataset);
    return failed;
}
