#include "train/data/dataset.h"

void yd__dataset_free(yd__dataset *dataset)
{
    if (!dataset) return;
    yd__free(dataset->labels);
    yd__free(dataset->corner_starts);
    yd__free(dataset->corners);
    yd__arena_free(&dataset->arena);
    yd__free(dataset);
}
