/* The hyperparameters that a search trains before it begins to mutate. */
#ifndef YD__CLI_EVOLVE_SEEDS_H
#define YD__CLI_EVOLVE_SEEDS_H

#include "train/options.h"

/* Appends yd__hyp values: `base`, then the files of a given --evolve_population, then the entries
 * of --resume_evolve. A file or entry takes the keys that it lacks from `base`. */
YD__SHARED yd_status yd__evolve_seeds(const yd__train_options *options, const yd__hyp *base,
                                      const yd__log *log, yd__buffer *seeds, yd_error *err);

#endif
