/* Whether a run or a search may go on with the dataset as it is now. */
#ifndef YD__TRAIN_DATA_CHECK_H
#define YD__TRAIN_DATA_CHECK_H

#include "train/data/fingerprint.h"
#include "train/options.h"

/* What a run has saved of its dataset. */
typedef struct yd__saved_data {
    const char *source; /* the run's name in messages */
    int class_count;
    const char *const *names;
    yd__data_fingerprint fingerprint;
} yd__saved_data;

/* These refuse a change, or under --allow-data-change warn of it. Another number or order of
 * classes is always refused. Check the classes before the scan, since that also sets the rules by
 * which the scan reads labels. */
YD__SHARED yd_status yd__data_check_classes(const yd__saved_data *saved, yd__data_config *config,
                                            const yd__train_options *options, const yd__log *log,
                                            yd_error *err);
YD__SHARED yd_status yd__data_check_files(const yd__saved_data *saved,
                                          const yd__data_fingerprint *now,
                                          const yd__train_options *options, const yd__log *log,
                                          yd_error *err);

#endif
