/* Private to the files behind cli/evolution.h: the hyperparameters as the search sees them. */
#ifndef YD__CLI_GENES_H
#define YD__CLI_GENES_H

#include "cli/evolution.h"
#include "train/val/metrics.h"
#include "train/yolov5/results.h"

enum { YD__GENES = sizeof(yd__hyp) / sizeof(double), YD__PARENTS = 5 };

typedef struct yd__gene {
    const char *name;
    size_t offset;
    double gain; /* of mutations; 0 keeps it as it is */
    double low, high;
} yd__gene;

YD__SHARED const yd__gene *yd__gene_at(int index);

static inline double *yd__gene_value(yd__hyp *hyp, int index)
{
    return (double *)(void *)((char *)hyp + yd__gene_at(index)->offset);
}

static inline yd__trial yd__evolution_trial(const yd__evolution *evolution, int index)
{
    return ((const yd__trial *)(const void *)evolution->trials.data)[index];
}

static inline double yd__trial_fitness(const yd__evolution *evolution, int index)
{
    const yd__trial trial = yd__evolution_trial(evolution, index);
    return yd__yolov5_fitness(trial.result.map50, trial.result.map50_95);
}

/* The number as it reads back from five digits. */
YD__SHARED double yd__evolution_round(double number);
/* Writes the fittest trials, best and then earliest first, and returns their number. */
YD__SHARED int yd__evolution_fittest(const yd__evolution *evolution, int fittest[YD__PARENTS]);

#endif
