/* train --evolve: one training after another, on all ranks. */
#ifndef YD__CLI_EVOLVE_H
#define YD__CLI_EVOLVE_H

#include "train/session.h"

/* Every rank calls it. */
YD__SHARED yd_status yd__evolve_search(const yd__session *session, const yd__train_options *options,
                                       yd_error *err);

#endif
