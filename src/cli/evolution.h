/* The search of --evolve: the trials so far, their files, and the next one to try. It is that of
 * YOLOv5 v7.0, with one training for each generation. */
#ifndef YD__CLI_EVOLUTION_H
#define YD__CLI_EVOLUTION_H

#include "train/checkpoint/results.h"
#include "train/hyp.h"

typedef struct yd__trial {
    yd__result_row result; /* only its metrics and validation losses are kept */
    yd__hyp hyp;
} yd__trial;

/* Starts as YD__ZERO. Its numbers are rounded to evolve.csv's five digits, so that a resumed search
 * goes on exactly as an uninterrupted one. */
typedef struct yd__evolution {
    yd__buffer trials; /* of yd__trial */
} yd__evolution;

static inline int yd__evolution_count(const yd__evolution *evolution)
{
    return (int)(evolution->trials.size / sizeof(yd__trial));
}

static inline yd__trial yd__evolution_trial(const yd__evolution *evolution, int index)
{
    return ((const yd__trial *)(const void *)evolution->trials.data)[index];
}

/* Without an evolve.csv in the folder, there are no trials. */
YD__SHARED yd_status yd__evolution_read(yd__evolution *evolution, const char *folder,
                                        yd_error *err);
/* Adds a trial and rewrites the folder's files. evolve.csv comes last, and commits the trial. */
YD__SHARED yd_status yd__evolution_record(yd__evolution *evolution, const yd__trial *trial,
                                          const char *folder, bool plots, yd_error *err);

/* The hyperparameters as a trial has them: within the search's limits, and rounded. */
YD__SHARED yd__hyp yd__evolution_clamp(yd__hyp hyp);
/* A mutation of one of the fittest trials, of which there must be one. */
YD__SHARED yd__hyp yd__evolution_mutate(const yd__evolution *evolution, uint64_t seed);
YD__SHARED int yd__evolution_best(const yd__evolution *evolution, double *fitness);

#endif
