#include "train/data/coco.h"

#include <string.h>

#define YD__COCO_NAMES                                                                             \
    "names: [person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, " \
    "fire hydrant, stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, " \
    "bear, zebra, giraffe, backpack, umbrella, handbag, tie, suitcase, frisbee, skis, snowboard, " \
    "sports ball, kite, baseball bat, baseball glove, skateboard, surfboard, tennis racket, "      \
    "bottle, wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich, orange, "         \
    "broccoli, carrot, hot dog, pizza, donut, cake, chair, couch, potted plant, bed, "             \
    "dining table, toilet, tv, laptop, mouse, remote, keyboard, cell phone, microwave, oven, "     \
    "toaster, sink, refrigerator, book, clock, vase, scissors, teddy bear, hair drier, "           \
    "toothbrush]\n"

const yd__builtin_data *yd__builtin_data_named(const char *name)
{
    static const yd__builtin_data sets[] = {
        {"coco128.yaml",
         "path: ../datasets/coco128\n"
         "train: images/train2017\n"
         "val: images/train2017\n" YD__COCO_NAMES,
         "Nothing is downloaded: unpack YOLOv5's coco128.zip in ../datasets, so that "
         "../datasets/coco128 holds images/train2017 and labels/train2017"},
        {"coco.yaml",
         "path: ../datasets/coco\n"
         "train: train2017.txt\n"
         "val: val2017.txt\n"
         "test: test-dev2017.txt\n" YD__COCO_NAMES,
         "Nothing is downloaded: unpack YOLOv5's coco2017labels.zip in ../datasets, and COCO's "
         "train2017.zip and val2017.zip in ../datasets/coco/images"}};
    for (int i = 0; i < YD__COUNT(sets); i++)
        if (strcmp(sets[i].name, name) == 0) return &sets[i];
    return NULL;
}
