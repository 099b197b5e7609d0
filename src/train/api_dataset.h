/* What a yd_dataset holds. */
#ifndef YD__TRAIN_API_DATASET_H
#define YD__TRAIN_API_DATASET_H

#include "train/api.h"
#include "train/data/memory_dataset.h"

struct yd_dataset {
    yd__memory_dataset in_memory;
    int owners; /* atomic: the program, and each trainer. All let go by yd_dataset_destroy */
};

static inline void yd__api_dataset_retain(yd_dataset *dataset)
{
    __atomic_add_fetch(&dataset->owners, 1, __ATOMIC_RELAXED);
}

#endif
