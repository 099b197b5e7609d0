/* Runs a job again and again, with another of its allocations failing each time. */
#ifndef TESTS_ALLOCATION_SWEEP_H
#define TESTS_ALLOCATION_SWEEP_H

#define SWEEP_TRAIN                                                                                \
    "train --data shapes/data.yaml --weights= --cfg tiny.yaml --img 64 --batch-size 2 "
#define SWEEP_WEIGHTS "runs/train/exp/weights/last.pt"

/* Makes a model and a dataset in the folder `start`, and runs `command` there unless it is NULL. */
void sweep_prepare(const char *command);

/* A job runs in a process of its own, in a copy of that folder. It returns 0 or,
 * once it has printed why, 1. It must say that memory ran out, or else write what it would have
 * written anyway; and it must leave no block, descriptor or thread behind.
 *
 * Of the call stacks that allocate, one in `stride` is tried: which ones follows from
 * YOLODIST_ALLOCATION_SEED. YOLODIST_ALLOCATION_PARTS=N tries one in N of all allocations instead.
 */
void sweep_allocations(int (*job)(const char *argument), const char *argument, int stride);

#endif
