/* Training. It takes the flags of `yolodist train`, and runs under torchrun, mpirun or srun too:
 *
 *     cc -O2 -I. -I/usr/include/stb examples/train.c -lm -pthread -o train
 *     ./train --data data.yaml --weights yolov5n.pt --epochs 20
 */
#define YOLODIST_IMPLEMENTATION
#include "yolodist.h"

#include <stdio.h>

int main(int argc, char **argv)
{
    yd_error error;
    yd_options *options = NULL;
    yd_trainer *trainer = NULL;
    const int failed = yd_options_create(YD_FOR_TRAINER, &options, &error) ||
                       yd_options_set(options, "imgsz", "320", &error) ||
                       yd_options_parse(options, argc, argv, &error) ||
                       yd_trainer_create(options, NULL, &trainer, &error) ||
                       yd_trainer_fit(trainer, &error);
    const yd_progress *progress = yd_trainer_progress(trainer);
    if (failed)
        fprintf(stderr, "%s\n", error.text);
    else if (progress->rank == 0)
        printf("mAP50 %.4f, weights in %s/weights\n", progress->scores.map50, progress->folder);
    yd_trainer_destroy(trainer);
    yd_options_destroy(options);
    return failed;
}
