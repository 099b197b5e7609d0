/* The steps by which a command takes in its inputs. Every rank calls those that take a session. */
#ifndef YD__TRAIN_INPUTS_H
#define YD__TRAIN_INPUTS_H

#include "infer/pt/checkpoint.h"
#include "train/data/loader.h"
#include "train/session.h"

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
