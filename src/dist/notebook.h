/* A few words that rank 0 leaves for its successor, when the launcher restarts the ranks. They lie
 * in memory that the launcher holds open. A notebook of -1 is empty, and ignores what is written.
 */
#ifndef YD__DIST_NOTEBOOK_H
#define YD__DIST_NOTEBOOK_H

#include "base/common.h"

enum { YD__NOTEBOOK_SIZE = 4096 };

/* Replaces the text, which is dropped if it is too long. */
YD__SHARED void yd__notebook_write(int notebook, const char *text);
YD__SHARED void yd__notebook_read(int notebook, char text[YD__NOTEBOOK_SIZE]);

#endif
