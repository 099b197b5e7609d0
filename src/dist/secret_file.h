/* The user's own secret, in yolodist/token under $XDG_CONFIG_HOME or $HOME/.config. */
#ifndef YD__DIST_SECRET_FILE_H
#define YD__DIST_SECRET_FILE_H

#include "dist/token.h"

/* Makes the file if there is none; processes that do so at once all get the same secret. Returns
 * YD_ERR_IO if it can be neither read nor made, and YD_ERR_INPUT if it is unfit. */
YD__SHARED yd_status yd__secret_file_read(yd__token *token, yd_error *err);

#endif
