/* train --evolve: one training after another, on all ranks. */
#ifndef YD__COMMAND_EVOLVE_H
#define YD__COMMAND_EVOLVE_H

#include "run/session.h"

/* Every rank calls it. */
YD__SHARED yd__status yd__evolve_command(const yd__session *session, const yd__options *options,
                                         yd__error *err);

#endif
