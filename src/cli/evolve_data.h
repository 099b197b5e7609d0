/* A search's record of its dataset. Scores on two datasets cannot be ranked together, so a search
 * follows a run's rules when the dataset changes. Every rank makes these calls. */
#ifndef YD__CLI_EVOLVE_DATA_H
#define YD__CLI_EVOLVE_DATA_H

#include "train/data_check.h"
#include "train/session.h"

/* Starts as YD__ZERO with the first three set. */
typedef struct yd__search_data {
    const yd__session *session;
    const yd__train_options *options;
    yd__arena *arena;
    yd__saved_data saved; /* its hash is 0 until there is a record */
} yd__search_data;

/* Reads the record, if rank 0's `folder` has one, and checks the dataset against it. */
YD__SHARED yd_status yd__search_data_open(yd__search_data *data, const char *folder, yd_error *err);
/* Checks the dataset that a generation has scanned, and makes it the record if that is new. */
YD__SHARED yd_status yd__search_data_update(yd__search_data *data, const char *folder,
                                            yd__data_config config, const yd__data_fingerprint *now,
                                            yd_error *err);

#endif
