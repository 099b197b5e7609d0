/* Slurm's compressed lists. */
#ifndef YD__DIST_SLURM_H
#define YD__DIST_SLURM_H

#include "base/common.h"

/* The first host of a list such as "a[01-03,07],b5". False if it is malformed or does not fit. */
YD__SHARED bool yd__slurm_first_host(const char *list, char *host, size_t size);

/* A node's item in task counts such as "2(x3),1", or 0 if there is none. */
YD__SHARED int yd__slurm_tasks_on_node(const char *counts, int node);

#endif
