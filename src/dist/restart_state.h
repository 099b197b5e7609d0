/* A short text, such as the run's path, that survives a restart, so that --max-restarts resumes the
 * same run. It is a file in memory that the launcher keeps open. With an `fd` of -1, reads give ""
 * and writes do nothing. */
#ifndef YD__DIST_RESTART_STATE_H
#define YD__DIST_RESTART_STATE_H

#include "base/common.h"

enum { YD__RESTART_STATE_SIZE = 4096 };

/* Replaces the text, which is dropped if it is too long. */
YD__SHARED void yd__restart_state_write(int fd, const char *text);
YD__SHARED void yd__restart_state_read(int fd, char text[YD__RESTART_STATE_SIZE]);

#endif
