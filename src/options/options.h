/* The command line, and what a run saves of it. One table (option_table.c) drives it all. */
#ifndef YD__OPTIONS_OPTIONS_H
#define YD__OPTIONS_OPTIONS_H

#include "dist/launch.h"
#include "options/hyp.h"
#include "train/backend.h"

typedef enum yd__command {
    YD__COMMAND_TRAIN,
    YD__COMMAND_VAL,
    YD__COMMAND_BENCH,
    YD__COMMAND_DETECT,
    YD__COMMAND_EXPORT,
    YD__COMMAND_CHECK,
    YD__COMMAND_AUTOSPLIT,
    YD__COMMAND_INSPECT,
    YD__COMMAND_NONE /* only with `help` or `version`; also the count of commands */
} yd__command;

typedef enum yd__cache_option {
    YD__CACHE_OPTION_NONE,
    YD__CACHE_OPTION_RAM,
    YD__CACHE_OPTION_VAL, /* validation images only */
    YD__CACHE_OPTION_DISK
} yd__cache_option;

typedef enum yd__split_option {
    YD__SPLIT_OPTION_VAL,
    YD__SPLIT_OPTION_TRAIN,
    YD__SPLIT_OPTION_TEST,
    YD__SPLIT_OPTION_SPEED,
    YD__SPLIT_OPTION_STUDY
} yd__split_option;

typedef enum yd__backend_option {
    YD__BACKEND_OPTION_AUTO,
    YD__BACKEND_OPTION_NCCL,
    YD__BACKEND_OPTION_TCP,
    YD__BACKEND_OPTION_MPI
} yd__backend_option;

typedef enum yd__format_option { YD__FORMAT_OPTION_ONNX } yd__format_option;

enum {
    YD__OPTIONS_MAX_ROWS = 192,
    YD__NUMBERS_MAX = 1024,
    YD__ENSEMBLE_MAX = 16,
    YD__BATCH_AUTO = -1,
    YD__IMGSZ_LEAST = 32,
    YD__IMGSZ_USUAL = 640,
    YD__IMGSZ_MOST = 16384
};

typedef struct yd__numbers {
    int count, items[YD__NUMBERS_MAX];
} yd__numbers;

typedef struct yd__paths {
    int count;
    const char *items[YD__ENSEMBLE_MAX];
} yd__paths;

typedef struct yd__shares {
    int count;
    double items[3];
} yd__shares;

/* A setting that the command does not take is 0, or "" for text. */
typedef struct yd__options {
    yd__command command;
    bool help;    /* print yd__options_help and do nothing else */
    bool version; /* likewise */

    /* Run settings say what is learnt. They are saved, and restored on resuming. */
    const char *weights, *cfg, *data, *hyp, *project, *name;
    int epochs, batch_size, imgsz, patience, save_period, save_steps, seed;
    yd__optimizer_kind optimizer;
    yd__numbers freeze; /* as typed; see yd__options_freezes */
    double label_smoothing, save_minutes;
    bool cos_lr, sync_bn, single_cls, noautoanchor, nosave, noval, noplots;
    bool rect, multi_scale, image_weights, quad;
    int evolve; /* generations, or 0 */
    const char *evolve_population, *resume_evolve;

    /* Placement says where it runs, and always comes from this launch. */
    const char *device; /* see options/placement.h */
    yd__precision precision;
    yd__backend_option backend;
    const char *resume; /* NULL when not resuming, "" when given bare, else "auto" or a path */
    yd__cache_option cache;
    int workers;
    int threads, nproc_per_node; /* 0 when not given */
    int local_rank;              /* -1 when not given */
    yd__cluster cluster;
    double timeout, join_timeout, stall_timeout; /* seconds */
    int max_restarts;
    bool exist_ok, no_graph, save_on_each_node, allow_data_change;

    /* val and detect */
    yd__paths ensemble; /* all of --weights; `weights` is the first */
    bool augment, save_txt, save_conf;
    bool save_hybrid, save_json; /* val; the first sets `save_txt` */
    double conf_thres, iou_thres;
    int max_det;
    yd__split_option task;
    bool verbose;
    bool half; /* `precision` is then fp16 */

    /* detect and export, for which `imgsz` is the height */
    yd__numbers sizes; /* --imgsz as typed */
    int img_width;

    /* detect, which also takes `nosave`; `data` is "" unless it is given */
    const char *source;
    yd__numbers classes; /* none means all */
    int save_format, line_thickness;
    bool save_csv, save_crop, agnostic_nms, hide_labels, hide_conf, update;

    /* export, which also takes `half`, whatever the device */
    yd__format_option format;
    int opset;
    bool dynamic, simplify, inplace;

    /* autosplit and inspect */
    const char *path;         /* the argument without a flag */
    yd__shares split_weights; /* train, val and test; all three */
    bool annotated_only;

    /* bench */
    int steps;
    bool profile;

    /* Only a program that uses the library sets these. */
    const struct yd__held_data *held_data; /* in place of `data`; see train/data/held.h */
    yd__hyp_changes hyp_changes;

    bool given[YD__OPTIONS_MAX_ROWS]; /* by row of the table; see yd__options_given */
} yd__options;

/* Takes main's arguments; text in `options` points into them. No arguments at all set `help`. */
YD__SHARED yd_status yd__options_parse(int argc, char *const *argv, yd__options *options,
                                       yd_error *err);
/* Whether the command line held this flag, named without dashes: "batch-size". */
YD__SHARED bool yd__options_given(const yd__options *options, const char *flag);
/* Points every text of the options to a copy in the arena. Check arena->failed. */
YD__SHARED void yd__options_keep_texts(yd__options *options, yd__arena *arena);

/* Refuses a new run that has neither --weights nor --cfg. */
YD__SHARED yd_status yd__options_check_model(const yd__options *options, yd_error *err);

YD__SHARED bool yd__options_resume_auto(const yd__options *options);
YD__SHARED bool yd__options_freezes(const yd__options *options, int layer);

/* Sends the command's help, or for YD__COMMAND_NONE the overview, as YD_LOG_INFO lines. */
YD__SHARED void yd__options_help(yd__command command, const yd__log *log);

/* A training run's opt.yaml, and its checkpoints' `opt`: YOLOv5's keys in its order, and our
 * own where they are not the defaults. `data` is made absolute, so that the run resumes from any
 * folder. Check arena->failed. */
YD__SHARED yd__value *yd__options_to_value(const yd__options *options, const yd__hyp *hyp,
                                           const char *save_dir, yd__arena *arena);

/* Replaces the run settings of this launch's `options` with those of `saved`, whose text it then
 * points into, and fills `hyp`. A run setting that was given and differs is refused, except
 * --epochs, --patience, the save intervals and --data, which are kept and logged. */
YD__SHARED yd_status yd__options_restore(yd__options *options, yd__hyp *hyp, const yd__value *saved,
                                         const char *source_name, const yd__log *log,
                                         yd_error *err);

/* One thing that all ranks must have alike. */
typedef struct yd__setting_digest {
    char name[48]; /* "--seed" */
    uint64_t hash;
} yd__setting_digest;

/* Fills in the command and each run setting, and returns their number. Paths count by their last
 * part, since machines mount things in different places, and the run folder not at all. `hyp` may
 * be NULL. */
YD__SHARED int yd__options_digest(const yd__options *options, const yd__hyp *hyp,
                                  yd__setting_digest digests[YD__OPTIONS_MAX_ROWS]);

#endif
