/* Paths as datasets write them. Functions that make one return NULL when memory ran out or given
 * NULL. */
#ifndef YD__TRAIN_DATA_PATH_H
#define YD__TRAIN_DATA_PATH_H

#include "base/memory.h"

#include <sys/stat.h>

/* Resolves `written` against `folder` to a normalised path, reading backslashes as slashes. Links
 * are followed only as far as a `..` needs it, because the names of the folders tell where the
 * labels are. */
YD__SHARED char *yd__data_path(yd__arena *arena, const char *folder, const char *written);

YD__SHARED bool yd__is_link(const char *path);
/* Whether both exist, and are not the same file or folder. */
YD__SHARED bool yd__are_different_files(const char *a, const char *b);

/* A list of files or folders, by whichever path each was reached. A walk keeps the folders that it
 * is inside, so that a link back to one of them ends it. */
typedef struct yd__inode {
    dev_t device;
    ino_t inode;
    const struct yd__inode *parent;
} yd__inode;

YD__SHARED bool yd__inode_is_among(const yd__inode *inodes, const struct stat *facts);

/* The last `images` folder becomes `labels`, and the last suffix `.txt`. */
YD__SHARED char *yd__label_path(yd__arena *arena, const char *image_path);
YD__SHARED char *yd__label_folder(yd__arena *arena, const char *image_folder);

#endif
