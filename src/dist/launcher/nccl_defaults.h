/* The NCCL settings that make all-reduce deterministic. */
#ifndef YD__DIST_LAUNCHER_NCCL_DEFAULTS_H
#define YD__DIST_LAUNCHER_NCCL_DEFAULTS_H

#include "base/common.h"

/* NCCL takes them only from the environment, so call this before any thread starts. It leaves
 * alone what the user has set, there or in NCCL's configuration files. */
YD__SHARED void yd__nccl_set_defaults(void);

#endif
