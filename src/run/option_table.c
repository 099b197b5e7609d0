/* Every option of every command. To add one, add its field to yd__options and its row here. */
#include "run/option_table.h"

#include "base/text.h"

#include <assert.h>
#include <string.h>

/* clang-format off */
#define YD__ROW(flags, origin, kind, type, field) \
    flags, YD__OPTION_##origin, YD__OPTION_##kind, YD__OPTION_##type, offsetof(yd__options, field)
#define YD__ROW_SWITCH(flags, kind, field, train, val, bench, help) \
    {YD__ROW(flags, YOLOV5, kind, SWITCH, field), {train, val, bench}, 0, 0, NULL, help}
#define YD__ROW_REFUSED(flags, origin, kind, train, val, advice) \
    {flags, YD__OPTION_##origin, YD__OPTION_##kind, YD__OPTION_REFUSED, 0, {train, val, NULL}, \
     0, 0, NULL, advice}

/* YOLOv5's training options come first, in the order of its opt.yaml. */
static const yd__option yd__option_rows[] = {
    /* flags, origin, kind, type, field; defaults for {train, val, bench}; range, form, help */
    {YD__ROW("weights", YOLOV5, RUN, PATH, weights), {"yolov5s.pt", "yolov5s.pt", NULL},
     0, 0, "FILE", "a YOLOv5 .pt; for train, '' starts from scratch"},
    {YD__ROW("cfg", YOLOV5, RUN, PATH, cfg), {"", NULL, "yolov5s.yaml"},
     0, 0, "FILE", "model YAML; yolov5n/s/m/l/x and their P6 forms are built in"},
    {YD__ROW("data", YOLOV5, ADJUSTABLE, PATH, data),
     {"data/coco128.yaml", "data/coco128.yaml", NULL}, 1, 0, "FILE", "dataset YAML"},
    {YD__ROW("hyp", YOLOV5, RUN, HYP, hyp), {"data/hyps/hyp.scratch-low.yaml", NULL, NULL},
     1, 0, "FILE", "hyperparameters, or a built-in set"},
    {YD__ROW("epochs", YOLOV5, ADJUSTABLE, INT, epochs), {"100", NULL, NULL},
     1, 1e6, "N", "passes over the training images"},
    {YD__ROW("batch-size", YOLOV5, RUN, INT, batch_size), {"16", "32", "16"},
     1, 65536, "N", "images in a batch over all ranks; -1 trains with what fits"},
    {YD__ROW("imgsz|img|img-size", YOLOV5, RUN, INT, imgsz), {"640", "640", "640"},
     32, 16384, "PIXELS", "side of the model's input"},
    YD__ROW_REFUSED("rect", YOLOV5, RUN, "false", NULL, "leave it out to train on square images"),
    {YD__ROW("resume", YOLOV5, LAUNCH, RESUME, resume), {"", NULL, NULL},
     0, 0, "[PATH|auto]", "continue the newest run, or this one; auto starts --name or continues it"},
    YD__ROW_SWITCH("nosave", RUN, nosave, "", NULL, NULL, "save the last epoch only"),
    YD__ROW_SWITCH("noval", RUN, noval, "", NULL, NULL, "validate the last epoch only"),
    YD__ROW_SWITCH("noautoanchor", RUN, noautoanchor, "", NULL, NULL,
                   "keep the model's anchors, however they fit the labels"),
    YD__ROW_SWITCH("noplots", RUN, noplots, "", "", NULL, "accepted; no pictures are drawn"),
    YD__ROW_REFUSED("evolve", YOLOV5, RUN, "null", NULL, "give hyperparameters with --hyp"),
    YD__ROW_REFUSED("evolve_population", YOLOV5, PLACEMENT, "data/hyps", NULL,
                    "give hyperparameters with --hyp"),
    YD__ROW_REFUSED("resume_evolve", YOLOV5, PLACEMENT, "null", NULL,
                    "give hyperparameters with --hyp"),
    YD__ROW_REFUSED("bucket", YOLOV5, PLACEMENT, "''", NULL, "copy the run folder yourself"),
    {YD__ROW("cache", YOLOV5, PLACEMENT, CACHE, cache), {"", NULL, NULL},
     0, 0, "none|ram|val;disk", "keep images in memory: all (ram, or bare) or validation's"},
    YD__ROW_REFUSED("image-weights", YOLOV5, RUN, "false", NULL,
                    "leave it out to sample images evenly"),
    {YD__ROW("device", YOLOV5, PLACEMENT, TEXT, device), {"", "", ""},
     0, 0, "DEVICE", "cpu, or GPUs such as 0 or 0,1,2,3; by default a GPU if there is one"},
    YD__ROW_REFUSED("multi-scale", YOLOV5, RUN, "false", NULL, "the hyp `scale` varies sizes too"),
    YD__ROW_SWITCH("single-cls", RUN, single_cls, "", "", NULL, "treat all classes as one"),
    {YD__ROW("optimizer", YOLOV5, RUN, CHOICE, optimizer), {"SGD", NULL, NULL},
     0, 0, "SGD|Adam|AdamW", "the update rule"},
    YD__ROW_SWITCH("sync-bn", RUN, sync_bn, "", NULL, "",
                   "take batch-norm statistics over all ranks, as one rank would"),
    {YD__ROW("workers", YOLOV5, PLACEMENT, INT, workers), {"8", "8", NULL},
     0, 1024, "N", "most loader threads per rank"},
    {YD__ROW("project", YOLOV5, FOLDER, PATH, project), {"runs/train", "runs/val", NULL},
     1, 0, "FOLDER", "where run folders go"},
    {YD__ROW("name", YOLOV5, FOLDER, TEXT, name), {"exp", "exp", NULL},
     1, 0, "NAME", "the run folder; a number is added if it exists"},
    YD__ROW_SWITCH("exist-ok", PLACEMENT, exist_ok, "", "", NULL,
                   "write into the run folder even if it exists"),
    YD__ROW_REFUSED("quad", YOLOV5, RUN, "false", NULL, "leave it out, or raise --imgsz"),
    YD__ROW_SWITCH("cos-lr", RUN, cos_lr, "", NULL, NULL,
                   "lower the rate on a cosine, not a line"),
    {YD__ROW("label-smoothing", YOLOV5, RUN, REAL, label_smoothing), {"0.0", NULL, NULL},
     0, 1, "X", "soften class targets by this much"},
    {YD__ROW("patience", YOLOV5, ADJUSTABLE, INT, patience), {"100", NULL, NULL},
     0, 1e9, "N", "stop after N epochs without gain; 0 never stops"},
    {YD__ROW("freeze", YOLOV5, RUN, LAYERS, freeze), {"0", NULL, NULL},
     0, 4096, "N...", "freeze the first N layers, or the listed ones"},
    {YD__ROW("save-period", YOLOV5, ADJUSTABLE, INT, save_period), {"-1", NULL, NULL},
     -1, 1e9, "N", "also keep a checkpoint every N epochs, if N > 0"},
    {YD__ROW("seed", YOLOV5, RUN, INT, seed), {"0", NULL, NULL},
     0, 2147483647, "N", "seeds weights, order and augmentation"},
    {YD__ROW("local_rank|local-rank", YOLOV5, LAUNCH, INT, local_rank), {"-1", "-1", "-1"},
     -1, 65535, "N", "passed by launchers; not for typing"},
    YD__ROW_REFUSED("entity", YOLOV5, PLACEMENT, "null", NULL, "results.csv has the figures"),
    YD__ROW_REFUSED("upload_dataset", YOLOV5, PLACEMENT, "false", NULL, "nothing is uploaded"),
    YD__ROW_REFUSED("bbox_interval", YOLOV5, PLACEMENT, "-1", NULL, "nothing is uploaded"),

    {YD__ROW("conf-thres", YOLOV5, RUN, REAL, conf_thres), {NULL, "0.001", NULL},
     0, 1, "X", "drop detections that score below this"},
    {YD__ROW("iou-thres", YOLOV5, RUN, REAL, iou_thres), {NULL, "0.6", NULL},
     0, 1, "X", "NMS drops boxes that overlap more than this"},
    {YD__ROW("max-det", YOLOV5, RUN, INT, max_det), {NULL, "300", NULL},
     1, 30000, "N", "most detections per image"},
    {YD__ROW("task", YOLOV5, RUN, CHOICE, task), {NULL, "val", NULL},
     0, 0, "val|train|test;speed|study", "the split to measure"},
    YD__ROW_SWITCH("verbose", PLACEMENT, verbose, NULL, "", NULL, "print a row for every class"),
    YD__ROW_REFUSED("augment", YOLOV5, RUN, NULL, "false", "leave it out for a single pass"),
    YD__ROW_REFUSED("save-txt", YOLOV5, RUN, NULL, "false", "only metrics.json is written"),
    YD__ROW_REFUSED("save-hybrid", YOLOV5, RUN, NULL, "false", "only metrics.json is written"),
    YD__ROW_REFUSED("save-conf", YOLOV5, RUN, NULL, "false", "only metrics.json is written"),
    YD__ROW_REFUSED("save-json", YOLOV5, RUN, NULL, "false", "only metrics.json is written"),
    YD__ROW_SWITCH("half", PLACEMENT, half, NULL, "", NULL, "the same as --precision fp16"),
    YD__ROW_REFUSED("dnn", YOLOV5, PLACEMENT, NULL, "false", "give a .pt to --weights"),

    {YD__ROW("steps", OURS, RUN, INT, steps), {NULL, NULL, "10"},
     1, 1e6, "N", "training steps to time"},
    {YD__ROW("profile", OURS, RUN, SWITCH, profile), {NULL, NULL, ""},
     0, 0, NULL, "time each kind of op, and list the slowest layers"},
    {YD__ROW("save-minutes", OURS, ADJUSTABLE, REAL, save_minutes), {"10", NULL, NULL},
     0, 1e6, "X", "also save last.pt this often within an epoch; 0 never"},
    {YD__ROW("save-steps", OURS, ADJUSTABLE, INT, save_steps), {"0", NULL, NULL},
     0, 1e9, "N", "also save last.pt every N optimiser steps; 0 never"},
    {YD__ROW("precision", OURS, PLACEMENT, CHOICE, precision), {"auto", "fp32", "auto"},
     0, 0, "auto|fp32|fp16|bf16", "of activations on a GPU; the CPU has only fp32"},
    {YD__ROW("backend", OURS, PLACEMENT, CHOICE, backend), {"auto", "auto", "auto"},
     0, 0, "auto|nccl|tcp|mpi", "how ranks add gradients; auto: nccl on GPUs, mpi under mpirun"},
    {YD__ROW("no-graph", OURS, PLACEMENT, SWITCH, no_graph), {"", NULL, ""},
     0, 0, NULL, "launch a step's kernels one by one, not as a CUDA graph"},
    {YD__ROW("nproc-per-node|nproc_per_node", OURS, PLACEMENT, INT, nproc_per_node), {"", "", ""},
     1, 1024, "N", "start N ranks on this machine"},
    {YD__ROW("nnodes", OURS, PLACEMENT, INT, cluster.node_count), {"", "", ""},
     1, YD__MAX_RANKS, "N", "machines in the job; start the command once on each"},
    {YD__ROW("node-rank|node_rank", OURS, PLACEMENT, INT, cluster.node_rank), {"-1", "-1", "-1"},
     -1, YD__MAX_RANKS - 1, "N", "this machine among them, from 0"},
    {YD__ROW("master-addr|master_addr", OURS, PLACEMENT, TEXT, cluster.address), {"", "", ""},
     0, 0, "HOST", "the machine of rank 0"},
    {YD__ROW("master-port|master_port", OURS, PLACEMENT, INT, cluster.port), {"", "", ""},
     1, 65535, "PORT", "where rank 0 listens; 29500 with --nnodes"},
    {YD__ROW("max-restarts|max_restarts", OURS, PLACEMENT, INT, max_restarts), {"0", NULL, NULL},
     0, 1e6, "N", "after a failure, go on from the last checkpoint, N times at most"},
    {YD__ROW("timeout", OURS, PLACEMENT, REAL, timeout), {"60", "60", "60"},
     0.1, 1e6, "SECONDS", "give up a rank that is frozen or cut off for this long"},
    {YD__ROW("join-timeout", OURS, PLACEMENT, REAL, join_timeout), {"300", "300", "300"},
     0.1, 1e6, "SECONDS", "wait this long for all ranks to start; follows --timeout if that is given"},
    {YD__ROW("stall-timeout", OURS, PLACEMENT, REAL, stall_timeout), {"1800", "1800", "1800"},
     0, 1e9, "SECONDS", "end a job in which no rank gets anything done; 0 never"},
    {YD__ROW("threads", OURS, PLACEMENT, INT, threads), {"0", "0", "0"},
     0, 1024, "N", "compute threads per rank; 0 shares out the cores"},

    YD__ROW_REFUSED("notest", OLD_YOLOV5, RUN, "", NULL, "write --noval"),
    YD__ROW_REFUSED("cache-images", OLD_YOLOV5, PLACEMENT, "", NULL, "write --cache"),
    YD__ROW_REFUSED("save_period", OLD_YOLOV5, PLACEMENT, "", NULL, "write --save-period"),
    YD__ROW_REFUSED("adam", OLD_YOLOV5, RUN, "", NULL, "write --optimizer Adam"),
    YD__ROW_REFUSED("linear-lr", OLD_YOLOV5, RUN, "", NULL, "leave it out, as linear is the default"),
    YD__ROW_REFUSED("logdir", OLD_YOLOV5, PLACEMENT, "", NULL, "write --project"),
    YD__ROW_REFUSED("log-imgs|log-artifacts|artifact_alias", OLD_YOLOV5, PLACEMENT, "", NULL,
                    "nothing is uploaded"),
};
/* clang-format on */

static_assert(YD__COUNT(yd__option_rows) <= YD__OPTIONS_MAX_ROWS, "yd__options.given is too short");

const yd__option *yd__option_row(int index)
{
    return index < YD__COUNT(yd__option_rows) ? &yd__option_rows[index] : NULL;
}

bool yd__option_next_word(const char **list, yd__option_word *word)
{
    int length = (int)strcspn(*list, "|;");
    yd__format(word->text, sizeof word->text, "%.*s", length, *list);
    *list += length + ((*list)[length] == '|');
    return length > 0;
}

yd__option_word yd__option_name(const yd__option *row)
{
    const char *flags = row->flags;
    yd__option_word name;
    yd__option_next_word(&flags, &name);
    return name;
}

const char *yd__command_name(yd__command command)
{
    static const char *const names[] = {"train", "val", "bench", "yolodist"};
    return names[command];
}
