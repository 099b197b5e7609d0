/* A group's GPU. Its public calls are in dist/api.h, and cuda/comm does their work. */
#ifndef YD__DIST_GPU_H
#define YD__DIST_GPU_H

#include "dist/comm_driver.h"

/* NULL in a build without YOLODIST_CUDA. */
YD__SHARED const yd__comm_driver *yd__group_comm_driver(void);
YD__SHARED const yd__host_collectives *yd__group_host_collectives(void);

/* Collective, if the group has a GPU. */
YD__SHARED void yd__group_close_gpu(yd_group *group);

#endif
