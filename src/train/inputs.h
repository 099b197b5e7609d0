/* The steps by which a command takes in its inputs. Every rank calls those that take a session. */
#ifndef YD__TRAIN_INPUTS_H
#define YD__TRAIN_INPUTS_H

#include "infer/pt/checkpoint.h"
#include "train/data/loader.h"
#include "train/session.h"

/* Fails, naming a flag, unless all ranks have the same run settings. `hyp` may be NULL. */
YD__SHARED yd_status yd__inputs_agree_on_settings(const yd__session *session,
                                                  const yd__options *options, const yd__hyp *hyp,
                                                  yd_error *err);

/* Only rank 0 needs the file: the others get its bytes. */
YD__SHARED yd_status yd__inputs_checkpoint(const yd__session *session, const char *path,
                                           yd__checkpoint **checkpoint, yd_error *err);

/* Scans a split, and fails unless all ranks see the same one. */
YD__SHARED yd_status yd__inputs_dataset(const yd__session *session, const yd__data_config *config,
                                        yd__data_split split, bool copy_paste,
                                        yd__dataset **dataset, yd_error *err);

/* The stream of a run's training batches, but for its augmentation, its cursor and its APs. */
YD__SHARED yd__train_stream yd__inputs_stream(const yd__session *session, const yd__model *model,
                                              const yd__options *options);

/* Unless --imgsz is given, sets `imgsz` and `img_width` to the largest size that these checkpoints
 * were trained at, and says so. One that records no size counts as 640. */
YD__SHARED void yd__inputs_default_image_size(yd__options *options,
                                              yd__checkpoint *const *checkpoints, int count,
                                              const yd__log *log);

/* Rounds --imgsz up to a size that a model with this grid takes, and warns if that changes it. */
YD__SHARED int yd__inputs_image_size(int grid, int requested, bool training, const yd__log *log);

/* New device memory that holds a copy of `host`, or zeros if that is NULL. Returns once it does,
 * and NULL in *memory on failure. `what` is a noun for the error: "weights". */
YD__SHARED yd_status yd__inputs_to_device(yd__device *device, const void *host, size_t bytes,
                                          const char *what, void **memory, yd_error *err);

/* New device memory with the checkpoint's weights for inference; NULL in *values on failure. */
YD__SHARED yd_status yd__inputs_inference_values(yd__device *device,
                                                 const yd__checkpoint *checkpoint,
                                                 const yd__model *model, float **values,
                                                 yd_error *err);

/* Makes a loader keep its batches where the device uploads from without blocking. */
YD__SHARED yd__loader_memory yd__inputs_loader_memory(yd__device *device);

#endif
