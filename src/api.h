#ifndef YOLODIST_H
#define YOLODIST_H

#include <stddef.h>
#include <stdint.h>

#define YOLODIST_VERSION "0.1.0"

#ifndef YD_API
#ifdef YOLODIST_STATIC
#define YD_API static __attribute__((unused))
#else
#define YD_API extern
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The command line ------------------------------------------------------------------------ */

/* Runs the yolodist command line and returns its exit code. It prints, handles signals, and starts
 * ranks by running this executable again with the same arguments, so call it first thing in main.
 * It ends the process if that is stuck after another rank has failed. */
YD_API int yd_main(int argc, char **argv);

/* ---- Rules for all the rest --------------------------------------------------------------------
 *
 * - Nothing prints, exits, starts a process or installs a signal handler.
 * - A call that fails leaves a message in `error`, which may be NULL, and gives NULL for a handle.
 * - Arguments are copied unless a comment says otherwise. Handles are destroyed in any order, and
 *   destroying NULL does nothing.
 * - A handle serves one thread at a time. Different handles are independent. One that has a GPU
 *   makes that the calling thread's current device.
 * - Ranks are processes that torchrun, mpirun, srun or a script has started. All of them make the
 *   calls marked "collective", in the same order. Such a call waits while the other ranks live, and
 *   returns YD_ERR_PEER once one has died, failed, frozen or made another call.
 * - Later releases add to the ends of enums, and of structs that lead with `size`. Other structs
 *   never change. */

typedef enum yd_status {
    YD_OK = 0,
    YD_STOPPED = 1,     /* on request */
    YD_ERR_ARG = 2,     /* an argument or an option */
    YD_ERR_STATE = 3,   /* the call is not allowed at this point */
    YD_ERR_INPUT = 4,   /* the contents of a file or a dataset */
    YD_ERR_IO = 5,      /* the system refused a file, thread or socket operation */
    YD_ERR_MEMORY = 6,  /* of the host or the device */
    YD_ERR_PEER = 7,    /* another rank failed, vanished or fell out of step */
    YD_ERR_DEVICE = 8,  /* a GPU or its libraries */
    YD_ERR_NUMERIC = 9, /* training diverged */
    YD_ERR_RESUME = 10  /* the saved run cannot go on as asked */
} yd_status;

typedef struct yd_error {
    char text[2048];
} yd_error;

/* ---- Options --------------------------------------------------------------------------------- */

typedef struct yd_options yd_options;

/* What the options will create, which decides the names that they have. */
typedef enum yd_purpose {
    YD_FOR_TRAINER = 1,  /* the flags of `yolodist train`, and hyperparameters such as "lr0" */
    YD_FOR_DETECTOR = 2, /* the flags of `yolodist detect` that say how to detect */
    YD_FOR_GROUP = 3     /* the flags that say how ranks meet */
} yd_purpose;

YD_API yd_status yd_options_create(yd_purpose purpose, yd_options **options, yd_error *error);
YD_API void yd_options_destroy(yd_options *options);

/* Does what --name value does on the command line, or with NULL what --name does. A switch also
 * takes "true" or "false". Of these three calls, the last one to set an option counts. */
YD_API yd_status yd_options_set(yd_options *options, const char *name, const char *value,
                                yd_error *error);
/* Takes main's arguments. */
YD_API yd_status yd_options_parse(yd_options *options, int argc, char *const *argv,
                                  yd_error *error);
/* Takes a YAML file of `name: value` lines. */
YD_API yd_status yd_options_read(yd_options *options, const char *path, yd_error *error);

typedef enum yd_log_level {
    YD_LOG_PROGRESS = 1, /* a passing state, up to ten times a second */
    YD_LOG_INFO = 2,
    YD_LOG_WARNING = 3
} yd_log_level;

/* `line` has no final newline. Calls for one handle never overlap, but may come from any thread. */
typedef void (*yd_log_callback)(void *user, yd_log_level level, const char *line);

/* For the handles that are created from now on. Only rank 0 logs, and by default nothing does. */
YD_API void yd_options_set_log(yd_options *options, yd_log_callback log, void *user);

/* What becomes of a program's own option when yd_checkpoint_open resumes a run. */
typedef enum yd_option_kind {
    YD_OPTION_RUN = 1,        /* restored; a different value is refused */
    YD_OPTION_ADJUSTABLE = 2, /* restored, unless it was set again */
    YD_OPTION_PLACEMENT = 3   /* never saved; the only kind for a trainer or a detector */
} yd_option_kind;

/* These add an option that lives in *variable, whose present value is the default. The variable
 * must outlive the options, and a text that they put there lasts as long as they do. The name hides
 * any of the library's, so that no release can take it away. */
YD_API yd_status yd_options_add_int(yd_options *options, const char *name, yd_option_kind kind,
                                    int *variable, int low, int high, yd_error *error);
YD_API yd_status yd_options_add_real(yd_options *options, const char *name, yd_option_kind kind,
                                     double *variable, double low, double high, yd_error *error);
YD_API yd_status yd_options_add_text(yd_options *options, const char *name, yd_option_kind kind,
                                     const char **variable, yd_error *error);

/* ---- Images in memory ------------------------------------------------------------------------ */

/* One byte for each channel. Alpha is ignored. */
typedef enum yd_pixel_format {
    YD_PIXELS_RGB = 1,
    YD_PIXELS_BGR = 2,
    YD_PIXELS_RGBA = 3,
    YD_PIXELS_BGRA = 4,
    YD_PIXELS_GREY = 5
} yd_pixel_format;

typedef struct yd_image {
    const void *pixels; /* the top row first */
    int width, height;
    size_t stride; /* bytes from one row to the next; 0 if there is no gap */
    yd_pixel_format format;
} yd_image;

/* A row of a YOLO label file: the centre and the size, as shares of the image's sides. */
typedef struct yd_label {
    int class_id;
    float x, y, width, height;
} yd_label;

typedef enum yd_split { YD_SPLIT_TRAIN = 1, YD_SPLIT_VAL = 2 } yd_split;

/* Stands for a data YAML and its files. Trainers may share one. */
typedef struct yd_dataset yd_dataset;

YD_API yd_status yd_dataset_create(const char *const *class_names, int class_count,
                                   yd_dataset **dataset, yd_error *error);
YD_API void yd_dataset_destroy(yd_dataset *dataset);

/* Every rank adds the same images in the same order, and so does a launch that resumes. Refused
 * while a trainer uses the dataset. */
YD_API yd_status yd_dataset_add(yd_dataset *dataset, yd_split split, const yd_image *image,
                                const yd_label *labels, int label_count, yd_error *error);

/* ---- The trainer ----------------------------------------------------------------------------- */

/* A run of `yolodist train`, with the same folder, checkpoints and bits. After YD_STOPPED or a
 * failure of the run, its collective calls return YD_ERR_STATE; a new trainer can resume it. */
typedef struct yd_trainer yd_trainer;

typedef struct yd_losses {
    double box, objectness, classes;
} yd_losses;

typedef struct yd_scores {
    double precision, recall, map50, map50_95;
} yd_scores;

/* Between calls, all ranks have the same but for `rank` and `folder`. */
typedef struct yd_progress {
    size_t size; /* of this struct in the library */
    int rank, world_size;
    const char *folder;   /* of the run, even if it is moved; NULL on a rank that does not save */
    int finished;         /* 1 once there is no step left */
    int epoch, epochs;    /* those that are done, and those that are planned */
    int batch, batches;   /* the same within the epoch under way */
    double learning_rate; /* of the weights, in the latest batch */
    yd_losses train_loss; /* the mean over the epoch under way, or at batch 0 over the one before */
    yd_losses val_loss;   /* these two of the latest epoch that was validated, else 0 */
    yd_scores scores;
} yd_progress;

/* Starts a run or, with the option "resume", continues one. `dataset` takes the place of the option
 * "data", and may be NULL. Collective. */
YD_API yd_status yd_trainer_create(const yd_options *options, yd_dataset *dataset,
                                   yd_trainer **trainer, yd_error *error);
/* Saves nothing. Collective, and not for a callback. */
YD_API void yd_trainer_destroy(yd_trainer *trainer);

/* Trains up to the next optimiser step or the epoch's end. There it also validates and saves, and
 * after the last epoch it finishes the run. A finished run is left as it is. Collective. */
YD_API yd_status yd_trainer_step(yd_trainer *trainer, yd_error *error);
/* Takes all the steps that are left. Collective. */
YD_API yd_status yd_trainer_fit(yd_trainer *trainer, yd_error *error);
/* Measures the averaged weights as they stand, and changes no bit of the run. Collective. */
YD_API yd_status yd_trainer_validate(yd_trainer *trainer, yd_scores *scores, yd_error *error);
/* Returns once weights/last.pt in the run's folder holds the run as it stands. Collective. */
YD_API yd_status yd_trainer_save(yd_trainer *trainer, yd_error *error);

/* Has all ranks save the run and return YD_STOPPED, from a step or a validation. Safe from any
 * thread and in a signal handler, and accepts NULL. */
YD_API void yd_trainer_request_stop(yd_trainer *trainer);

/* Lives as long as the trainer, which keeps it current. */
YD_API const yd_progress *yd_trainer_progress(const yd_trainer *trainer);

typedef enum yd_event {
    YD_EVENT_BATCH = 1, /* a batch's loss is known */
    YD_EVENT_EPOCH = 2  /* an epoch has been validated, and its files are written */
} yd_event;

/* Runs on every rank, within a call to the trainer. All it may ask of the trainer is to stop. */
typedef void (*yd_trainer_callback)(void *user, yd_trainer *trainer, const yd_progress *progress);

/* Replaces the event's callback; NULL removes it. */
YD_API yd_status yd_trainer_set_callback(yd_trainer *trainer, yd_event event,
                                         yd_trainer_callback callback, void *user, yd_error *error);

/* ---- The detector ---------------------------------------------------------------------------- */

/* Finds what `yolodist detect` finds. It involves no other rank. */
typedef struct yd_detector yd_detector;

typedef struct yd_detection {
    int class_id;
    float score;
    float left, top, right, bottom; /* in whole pixels of the image */
} yd_detection;

YD_API yd_status yd_detector_create(const yd_options *options, yd_detector **detector,
                                    yd_error *error);
YD_API void yd_detector_destroy(yd_detector *detector);

/* Gives the detections, best first. They last until the detector's next run. */
YD_API yd_status yd_detector_run(yd_detector *detector, const yd_image *image,
                                 const yd_detection **detections, int *count, yd_error *error);

YD_API int yd_detector_class_count(const yd_detector *detector);
/* Lives as long as the detector. NULL if there is no such class. */
YD_API const char *yd_detector_class_name(const yd_detector *detector, int class_id);

/* ---- The host logic, for a model of one's own ------------------------------------------------ */

/* Gives `rank` its slice [*first, *first + *count) of a batch. Slices differ by at most one, the
 * larger first: 30 over 4 ranks is 8, 8, 7, 7. One is empty if there are more ranks than samples.
 */
YD_API yd_status yd_batch_split(int batch_size, int rank, int world_size, int *first, int *count,
                                yd_error *error);

/* These two are pure functions, the same on every machine and in every release. The first shuffles
 * the numbers below `count` into `order`. The second gives the sample at a position of that order
 * as many random numbers in [0, 1) as it needs, one for each `draw`. */
YD_API yd_status yd_sample_order(uint64_t seed, int epoch, int *order, int count, yd_error *error);
YD_API double yd_sample_random(uint64_t seed, int epoch, int position, int draw);

/* The ranks of a job. Without a launcher, this process is the only one. */
typedef struct yd_group yd_group;

/* Returns when all ranks have met, and fails unless they have the same run and adjustable options.
 * Collective, and so is destroying. */
YD_API yd_status yd_group_create(const yd_options *options, yd_group **group, yd_error *error);
YD_API void yd_group_destroy(yd_group *group);

YD_API int yd_group_rank(const yd_group *group);
YD_API int yd_group_size(const yd_group *group);

/* In place. All ranks get the same bits, which timing cannot change. Collective. */
YD_API yd_status yd_group_sum_floats(yd_group *group, float *values, size_t count, yd_error *error);
YD_API yd_status yd_group_sum_doubles(yd_group *group, double *values, size_t count,
                                      yd_error *error);
/* Gives all ranks the bytes of rank 0. Collective. */
YD_API yd_status yd_group_broadcast(yd_group *group, void *data, size_t size, yd_error *error);

/* Safe from any thread and in a signal handler, and accepts NULL. */
YD_API void yd_group_request_stop(yd_group *group);
/* Returns YD_STOPPED on all ranks once any was asked to stop. The group stays usable. Collective.
 */
YD_API yd_status yd_group_check_stop(yd_group *group, yd_error *error);
/* Ends the job: the collectives of all ranks return YD_ERR_PEER, with this reason. Accepts NULL. */
YD_API void yd_group_fail(yd_group *group, const char *reason);

/* Named bytes of a model's state, which all ranks hold alike. */
typedef struct yd_part {
    const char *name;
    void *data;
    size_t size;
} yd_part;

typedef struct yd_checkpoint yd_checkpoint;

/* Rank 0 writes its parts and options, with checksums. A crash at any moment leaves the old file or
 * the new one. All ranks get rank 0's status, once the file is safe. Collective. */
YD_API yd_status yd_checkpoint_save(yd_group *group, const char *path, const yd_options *options,
                                    const yd_part *parts, int part_count, yd_error *error);

/* Rank 0 reads the file for all, and the options are restored by their kinds. If there is no such
 * file, it succeeds with *checkpoint NULL. Collective. */
YD_API yd_status yd_checkpoint_open(yd_group *group, const char *path, yd_options *options,
                                    yd_checkpoint **checkpoint, yd_error *error);
/* Fills all the parts, or none if one was not saved with that name and size. */
YD_API yd_status yd_checkpoint_read(const yd_checkpoint *checkpoint, const yd_part *parts,
                                    int part_count, yd_error *error);
YD_API void yd_checkpoint_close(yd_checkpoint *checkpoint); /* accepts NULL */

#ifdef __cplusplus
}
#endif

#endif
