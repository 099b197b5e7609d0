/* Every option of every command. To add one, add its field to yd__options and its row here. */
#include "options/option_table.h"

#include "base/text.h"

#include <assert.h>
#include <string.h>

/* clang-format off */
#define YD__ROW(flags, origin, kind, type, field) \
    flags, YD__OPTION_##origin, YD__OPTION_##kind, YD__OPTION_##type, offsetof(yd__options, field)
#define YD__ROW_SWITCH(flags, kind, field, commands, help) \
    {YD__ROW(flags, YOLOV5, kind, SWITCH, field), commands, 0, 0, NULL, help}
#define YD__ROW_REFUSED(flags, origin, commands, advice) \
    {flags, YD__OPTION_##origin, YD__OPTION_PLACEMENT, YD__OPTION_REFUSED, 0, commands, 0, 0, NULL, \
     advice}
#define YD__ROW_SYNONYM(flags, todays) \
    {flags, YD__OPTION_OLD_YOLOV5, YD__OPTION_PLACEMENT, YD__OPTION_SYNONYM, 0, YD__TRAIN(""), 0, 0, \
     todays, NULL}

/* A row's default for each command that takes it. */
#define YD__FOR(train, val, bench, detect, exporting) {train, val, bench, detect, exporting}
#define YD__TRAIN(value) YD__FOR(value, NULL, NULL, NULL, NULL)
#define YD__VAL(value) YD__FOR(NULL, value, NULL, NULL, NULL)
#define YD__BENCH(value) YD__FOR(NULL, NULL, value, NULL, NULL)
#define YD__DETECT(value) YD__FOR(NULL, NULL, NULL, value, NULL)
#define YD__EXPORT(value) YD__FOR(NULL, NULL, NULL, NULL, value)
#define YD__AUTOSPLIT(value) {NULL, NULL, NULL, NULL, NULL, NULL, value}
#define YD__CHECKED_DATA {"", "", NULL, NULL, NULL, ""}
#define YD__INFERENCE(val, detect) YD__FOR(NULL, val, NULL, detect, NULL)
#define YD__ON_RANKS(value) YD__FOR(value, value, value, value, NULL)

#define YD__IMGSZ_RANGE (double)YD__IMGSZ_LEAST, (double)YD__IMGSZ_MOST

#define YD__NO_LOGGER "nothing is uploaded; a logger can follow the run's TensorBoard file"
#define YD__NO_VIDEO "there is no video input; write frames to a folder with ffmpeg"

/* YOLOv5's training options come first, in the order of its opt.yaml. */
static const yd__option yd__option_rows[] = {
    /* flags, origin, kind, type, field; defaults; range, form, help */
    {YD__ROW("weights", YOLOV5, RUN, PATH, weights), YD__TRAIN("yolov5s.pt"),
     0, 0, "FILE", "a YOLOv5 .pt; '' starts from scratch"},
    {YD__ROW("cfg", YOLOV5, RUN, PATH, cfg), YD__FOR("", NULL, "yolov5s.yaml", NULL, NULL),
     0, 0, "FILE", "model YAML; yolov5n/s/m/l/x and their P6 forms are built in"},
    {YD__ROW("data", YOLOV5, ADJUSTABLE, PATH, data),
     {"data/coco128.yaml", "data/coco128.yaml", NULL, NULL, NULL, "data/coco128.yaml"},
     1, 0, "FILE", "dataset YAML"},
    {YD__ROW("hyp", YOLOV5, RUN, HYP, hyp), YD__TRAIN("data/hyps/hyp.scratch-low.yaml"),
     1, 0, "FILE", "hyperparameters, or a built-in set"},
    {YD__ROW("epochs", YOLOV5, ADJUSTABLE, INT, epochs), YD__TRAIN("100"),
     1, 1e6, "N", "passes over the training images"},
    {YD__ROW("batch-size", YOLOV5, RUN, INT, batch_size), YD__FOR("16", NULL, "16", NULL, NULL),
     1, 65536, "N", "images in a batch over all ranks; -1 trains with what fits"},
    {YD__ROW("imgsz|img|img-size", YOLOV5, RUN, INT, imgsz), YD__FOR("640", NULL, "640", NULL, NULL),
     YD__IMGSZ_RANGE, "PIXELS", "side of the model's input"},
    YD__ROW_SWITCH("rect", RUN, rect, YD__TRAIN(""),
                   "batch images of like shape, with no shuffling or mosaic"),
    {YD__ROW("resume", YOLOV5, LAUNCH, RESUME, resume), YD__TRAIN(""),
     0, 0, "[PATH|auto]", "continue the newest run, or this one; auto: that of --name, if any"},
    YD__ROW_SWITCH("nosave", RUN, nosave, YD__TRAIN(""), "save the last epoch only"),
    YD__ROW_SWITCH("noval", RUN, noval, YD__TRAIN(""), "validate the last epoch only"),
    YD__ROW_SWITCH("noautoanchor", RUN, noautoanchor, YD__TRAIN(""),
                   "keep the model's anchors, however they fit the labels"),
    YD__ROW_SWITCH("noplots", RUN, noplots, YD__TRAIN(""), "draw no pictures"),
    {YD__ROW("evolve", YOLOV5, LAUNCH, GENERATIONS, evolve), YD__TRAIN(""),
     1, 1e6, "[N]", "search for hyperparameters over N trainings; bare, 300"},
    {YD__ROW("evolve_population", YOLOV5, PLACEMENT, PATH, evolve_population), YD__TRAIN("data/hyps"),
     1, 0, "FOLDER", "hyp files that --evolve tries first"},
    {YD__ROW("resume_evolve", YOLOV5, LAUNCH, PATH, resume_evolve), YD__TRAIN(""),
     1, 0, "FILE", "an evolve_population.yaml, whose entries --evolve tries first"},
    YD__ROW_REFUSED("bucket", YOLOV5, YD__TRAIN("''"), "copy the run folder yourself"),
    {YD__ROW("cache", YOLOV5, PLACEMENT, CACHE, cache), YD__TRAIN(""),
     0, 0, "none|ram|val|disk", "keep resized images: in memory (ram, or bare), only val's, or on disk"},
    YD__ROW_SWITCH("image-weights", RUN, image_weights, YD__TRAIN(""),
                   "draw more images of rare classes, and of those with a low AP"),
    {YD__ROW("device", YOLOV5, PLACEMENT, TEXT, device), YD__ON_RANKS(""),
     0, 0, "DEVICE", "cpu, or GPUs such as 0 or 0,1,2,3; by default a GPU if there is one"},
    YD__ROW_SWITCH("multi-scale", RUN, multi_scale, YD__TRAIN(""),
                   "vary each batch's size by up to half of --imgsz"),
    YD__ROW_SWITCH("single-cls", RUN, single_cls, YD__CHECKED_DATA, "treat all classes as one"),
    {YD__ROW("optimizer", YOLOV5, RUN, CHOICE, optimizer), YD__TRAIN("SGD"),
     0, 0, "SGD|Adam|AdamW", "the update rule"},
    YD__ROW_SWITCH("sync-bn", RUN, sync_bn, YD__FOR("", NULL, "", NULL, NULL),
                   "take batch-norm statistics over all ranks, as one rank would"),
    {YD__ROW("workers", YOLOV5, PLACEMENT, INT, workers), YD__FOR("8", "8", NULL, NULL, NULL),
     0, 1024, "N", "most loader threads per rank"},
    {YD__ROW("project", YOLOV5, FOLDER, PATH, project),
     YD__FOR("runs/train", "runs/val", NULL, "runs/detect", NULL), 1, 0, "FOLDER", "where run folders go"},
    {YD__ROW("name", YOLOV5, FOLDER, TEXT, name), YD__FOR("exp", "exp", NULL, "exp", NULL),
     1, 0, "NAME", "the run folder; a number is added if it exists"},
    YD__ROW_SWITCH("exist-ok", PLACEMENT, exist_ok, YD__TRAIN(""),
                   "use the run folder even if it exists; an earlier run is moved aside"),
    YD__ROW_SWITCH("quad", RUN, quad, YD__TRAIN(""), "make one image of twice the size from each four"),
    YD__ROW_SWITCH("cos-lr", RUN, cos_lr, YD__TRAIN(""), "lower the rate on a cosine, not a line"),
    {YD__ROW("label-smoothing", YOLOV5, RUN, REAL, label_smoothing), YD__TRAIN("0.0"),
     0, 1, "X", "soften class targets by this much"},
    {YD__ROW("patience", YOLOV5, ADJUSTABLE, INT, patience), YD__TRAIN("100"),
     0, 1e9, "N", "stop after N epochs without gain; 0 never stops"},
    {YD__ROW("freeze", YOLOV5, RUN, NUMBERS, freeze), YD__TRAIN("0"),
     0, 4096, "N...", "freeze the first N layers, or the listed ones"},
    {YD__ROW("save-period", YOLOV5, ADJUSTABLE, INT, save_period), YD__TRAIN("-1"),
     -1, 1e9, "N", "also keep a checkpoint every N epochs, if N > 0"},
    {YD__ROW("seed", YOLOV5, RUN, INT, seed), YD__TRAIN("0"),
     0, 2147483647, "N", "seeds weights, order and augmentation"},
    {YD__ROW("local_rank|local-rank", YOLOV5, LAUNCH, INT, local_rank), YD__TRAIN("-1"),
     -1, 65535, "N", "passed by launchers; not for typing"},
    YD__ROW_REFUSED("entity", YOLOV5, YD__TRAIN("null"), YD__NO_LOGGER),
    YD__ROW_REFUSED("upload_dataset", YOLOV5, YD__TRAIN("false"), YD__NO_LOGGER),
    YD__ROW_REFUSED("bbox_interval", YOLOV5, YD__TRAIN("-1"), YD__NO_LOGGER),

    {YD__ROW("weights", YOLOV5, RUN, PATHS, ensemble), YD__INFERENCE("yolov5s.pt", "yolov5s.pt"),
     1, 0, "FILE...", "a YOLOv5 .pt, or several as an ensemble"},
    {YD__ROW("batch-size", YOLOV5, RUN, INT, batch_size), YD__VAL("32"),
     1, 65536, "N", "images that are padded to one shape"},
    {YD__ROW("imgsz|img|img-size", YOLOV5, RUN, INT, imgsz), YD__VAL(""),
     YD__IMGSZ_RANGE, "PIXELS", "side of the model's input; by default as it was trained"},
    {YD__ROW("source", YOLOV5, RUN, PATH, source), YD__DETECT("data/images"),
     1, 0, "PATH", "an image, a folder, a glob or a .txt list"},
    {YD__ROW("data", YOLOV5, RUN, PATH, data), YD__DETECT(""),
     1, 0, "FILE", "a dataset YAML, for class names if the weights have none"},
    {YD__ROW("imgsz|img|img-size", YOLOV5, RUN, NUMBERS, sizes), YD__FOR(NULL, NULL, NULL, "", ""),
     YD__IMGSZ_RANGE, "PIXELS...", "the input's side, or height and width; by default as it was trained"},
    {YD__ROW("conf-thres", YOLOV5, RUN, REAL, conf_thres), YD__INFERENCE("0.001", "0.25"),
     0, 1, "X", "drop detections that score below this"},
    {YD__ROW("iou-thres", YOLOV5, RUN, REAL, iou_thres), YD__INFERENCE("0.6", "0.45"),
     0, 1, "X", "NMS drops boxes that overlap more than this"},
    {YD__ROW("max-det", YOLOV5, RUN, INT, max_det), YD__INFERENCE("300", "1000"),
     1, 30000, "N", "most detections per image"},
    {YD__ROW("task", YOLOV5, RUN, CHOICE, task), YD__VAL("val"),
     0, 0, "val|train|test|speed|study", "the split to measure, or a study of speed or of sizes"},
    {YD__ROW("classes", YOLOV5, RUN, NUMBERS, classes), YD__DETECT(""),
     0, 1e6, "N...", "keep only these classes"},
    YD__ROW_SWITCH("agnostic-nms", RUN, agnostic_nms, YD__DETECT(""), "let any class suppress any other"),
    YD__ROW_SWITCH("augment", RUN, augment, YD__INFERENCE("", ""), "pool three passes, scaled and mirrored"),
    YD__ROW_SWITCH("verbose", PLACEMENT, verbose, YD__VAL(""), "print a row for every class"),
    YD__ROW_SWITCH("save-txt", RUN, save_txt, YD__INFERENCE("", ""), "write labels/<image>.txt"),
    {YD__ROW("save-format", YOLOV5, RUN, INT, save_format), YD__DETECT("0"),
     0, 1, "0|1", "boxes in those files as centre and size, or as corners"},
    YD__ROW_SWITCH("save-conf", RUN, save_conf, YD__INFERENCE("", ""), "add scores to those files"),
    YD__ROW_SWITCH("save-hybrid", RUN, save_hybrid, YD__VAL(""), "add the true labels to those files"),
    YD__ROW_SWITCH("save-json", RUN, save_json, YD__VAL(""), "write the detections as COCO's JSON"),
    YD__ROW_SWITCH("save-csv", RUN, save_csv, YD__DETECT(""), "write predictions.csv"),
    YD__ROW_SWITCH("save-crop", RUN, save_crop, YD__DETECT(""), "write each object into crops/<class>/"),
    YD__ROW_SWITCH("nosave", RUN, nosave, YD__DETECT(""), "write no annotated pictures"),
    {YD__ROW("line-thickness", YOLOV5, RUN, INT, line_thickness), YD__DETECT("3"),
     1, 1000, "PIXELS", "of the boxes"},
    YD__ROW_SWITCH("hide-labels", RUN, hide_labels, YD__DETECT(""), "draw boxes without captions"),
    YD__ROW_SWITCH("hide-conf", RUN, hide_conf, YD__DETECT(""), "draw captions without scores"),
    YD__ROW_SWITCH("update", RUN, update, YD__DETECT(""), "strip the training state from --weights"),
    YD__ROW_SWITCH("exist-ok", PLACEMENT, exist_ok, YD__INFERENCE("", ""),
                   "write into the run folder even if it exists"),
    YD__ROW_SWITCH("half", PLACEMENT, half, YD__INFERENCE("", ""), "the same as --precision fp16"),
    YD__ROW_REFUSED("dnn", YOLOV5, YD__INFERENCE("", ""),
                    "give a .pt to --weights; `yolodist export` writes ONNX for OpenCV's DNN"),
    YD__ROW_REFUSED("view-img", YOLOV5, YD__DETECT(""), "open the pictures in the run folder"),
    YD__ROW_REFUSED("vid-stride", YOLOV5, YD__DETECT(""), YD__NO_VIDEO),

    {YD__ROW("weights", YOLOV5, RUN, PATH, weights), YD__EXPORT("yolov5s.pt"),
     1, 0, "FILE", "a YOLOv5 .pt"},
    {YD__ROW("include", YOLOV5, RUN, CHOICE, format), YD__EXPORT("onnx"), 0, 0,
     "onnx;torchscript|openvino|engine|coreml|saved_model|pb|tflite|edgetpu|tfjs|paddle",
     "the format; TensorRT, OpenVINO and OpenCV read ONNX"},
    {YD__ROW("batch-size", YOLOV5, RUN, INT, batch_size), YD__EXPORT("1"),
     1, 65536, "N", "images in the input"},
    YD__ROW_SWITCH("dynamic", RUN, dynamic, YD__EXPORT(""), "leave the input's size open"),
    YD__ROW_SWITCH("half", RUN, half, YD__EXPORT(""), "write fp16"),
    {YD__ROW("opset", YOLOV5, RUN, INT, opset), YD__EXPORT("17"), 1, 100, "N", "ONNX's operator set"},
    YD__ROW_SWITCH("simplify", RUN, simplify, YD__EXPORT(""), "accepted; the graph is always folded"),
    YD__ROW_SWITCH("inplace", RUN, inplace, YD__EXPORT(""), "accepted; ONNX has no such choice"),
    {YD__ROW("device", YOLOV5, PLACEMENT, TEXT, device), YD__EXPORT(""),
     0, 0, "DEVICE", "accepted; exporting needs no GPU"},
    {YD__ROW("data", YOLOV5, RUN, PATH, data), YD__EXPORT(""),
     0, 0, "FILE", "accepted; the class names are those of the weights"},
    YD__ROW_REFUSED("nms|agnostic-nms|topk-per-class|topk-all|iou-thres|conf-thres", YOLOV5,
                    YD__EXPORT(""), "the graph gives all boxes, and NMS is the caller's"),
    YD__ROW_REFUSED("int8|per-tensor|keras|optimize|mlmodel|cache|workspace|verbose", YOLOV5,
                    YD__EXPORT(""), "it is for another format, so use it when converting the ONNX file"),

    {YD__ROW("weights|split", OURS, RUN, SHARES, split_weights), YD__AUTOSPLIT(""),
     0, 1e9, "TRAIN VAL TEST", "the splits' shares (default 0.9 0.1 0)"},
    {YD__ROW("annotated-only|annotated_only", OURS, RUN, SWITCH, annotated_only), YD__AUTOSPLIT(""),
     0, 0, NULL, "leave out images that have no label file"},

    {YD__ROW("noplots", OURS, RUN, SWITCH, noplots), YD__VAL(""), 0, 0, NULL, "draw no pictures"},
    {YD__ROW("local_rank|local-rank", OURS, LAUNCH, INT, local_rank), YD__FOR(NULL, "-1", "-1", "-1", NULL),
     -1, 65535, "N", "passed by launchers; not for typing"},
    {YD__ROW("steps", OURS, RUN, INT, steps), YD__BENCH("10"), 1, 1e6, "N", "training steps to time"},
    {YD__ROW("profile", OURS, RUN, SWITCH, profile), YD__BENCH(""),
     0, 0, NULL, "time each kind of op, and list the slowest layers"},
    {YD__ROW("save-minutes", OURS, ADJUSTABLE, REAL, save_minutes), YD__TRAIN("10"),
     0, 1e6, "X", "also save last.pt this often within an epoch; 0 never"},
    {YD__ROW("save-steps", OURS, ADJUSTABLE, INT, save_steps), YD__TRAIN("0"),
     0, 1e9, "N", "also save last.pt every N optimiser steps; 0 never"},
    {YD__ROW("save-on-each-node", OURS, PLACEMENT, SWITCH, save_on_each_node), YD__TRAIN(""),
     0, 0, NULL, "keep a copy of the checkpoint on each machine"},
    {YD__ROW("allow-data-change", OURS, LAUNCH, SWITCH, allow_data_change), YD__TRAIN(""),
     0, 0, NULL, "resume although images, labels or class names have changed"},
    {YD__ROW("precision", OURS, PLACEMENT, CHOICE, precision), YD__FOR("auto", "fp32", "auto", "fp32", NULL),
     0, 0, "auto|fp32|fp16|bf16", "of activations on a GPU; the CPU has only fp32"},
    {YD__ROW("backend", OURS, PLACEMENT, CHOICE, backend), YD__ON_RANKS("auto"),
     0, 0, "auto|nccl|tcp|mpi", "how ranks send tensors; auto: nccl on GPUs, mpi under mpirun"},
    {YD__ROW("no-graph", OURS, PLACEMENT, SWITCH, no_graph), YD__FOR("", NULL, "", NULL, NULL),
     0, 0, NULL, "launch a step's kernels one by one, not as a CUDA graph"},
    {YD__ROW("nproc-per-node|nproc_per_node", OURS, PLACEMENT, INT, nproc_per_node), YD__ON_RANKS(""),
     1, 1024, "N", "start N ranks on this machine"},
    {YD__ROW("nnodes", OURS, PLACEMENT, INT, cluster.node_count), YD__ON_RANKS(""),
     1, (double)YD__MAX_RANKS, "N", "machines in the job; start the command once on each"},
    {YD__ROW("node-rank|node_rank", OURS, PLACEMENT, INT, cluster.node_rank), YD__ON_RANKS(""),
     0, (double)YD__MAX_RANKS - 1, "N", "this machine among them, from 0"},
    {YD__ROW("master-addr|master_addr", OURS, PLACEMENT, TEXT, cluster.address), YD__ON_RANKS(""),
     0, 0, "HOST", "the machine of rank 0"},
    {YD__ROW("master-port|master_port", OURS, PLACEMENT, INT, cluster.port), YD__ON_RANKS(""),
     1, 65535, "PORT", "where rank 0 listens; 29500 with --nnodes"},
    {YD__ROW("max-restarts|max_restarts", OURS, PLACEMENT, INT, max_restarts), YD__TRAIN("0"),
     0, 1e6, "N", "after a failure, go on from the last checkpoint, N times at most"},
    {YD__ROW("timeout", OURS, PLACEMENT, REAL, timeout), YD__ON_RANKS("60"),
     0.1, 1e6, "SECONDS", "give up a rank that is frozen or cut off for this long"},
    {YD__ROW("join-timeout", OURS, PLACEMENT, REAL, join_timeout), YD__ON_RANKS("300"),
     0.1, 1e6, "SECONDS", "wait this long for all ranks to start; follows a given --timeout"},
    {YD__ROW("stall-timeout", OURS, PLACEMENT, REAL, stall_timeout), YD__ON_RANKS("1800"),
     0, 1e9, "SECONDS", "end a job in which no rank gets anything done; 0 never"},
    {YD__ROW("threads", OURS, PLACEMENT, INT, threads), {"0", "0", "0", "0", NULL, "0"},
     0, 1024, "N", "compute threads per rank; 0 shares out the cores"},

    YD__ROW_SYNONYM("notest", "noval"),
    YD__ROW_SYNONYM("cache-images", "cache"),
    YD__ROW_SYNONYM("save_period", "save-period"),
    YD__ROW_SYNONYM("adam", "optimizer=Adam"),
    YD__ROW_SYNONYM("linear-lr", "cos-lr=false"),
    YD__ROW_SYNONYM("logdir", "project"),
    YD__ROW_REFUSED("log-imgs|log-artifacts|artifact_alias", OLD_YOLOV5, YD__TRAIN(""), YD__NO_LOGGER),
    YD__ROW_REFUSED("visualize", OLD_YOLOV5, YD__DETECT(""),
                    "feature maps are not drawn; an ONNX viewer shows the exported model"),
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
    static const char *const names[] = {"train", "val",       "bench",   "detect",  "export",
                                        "check", "autosplit", "inspect", "yolodist"};
    return names[command];
}

bool yd__options_row_matches(const yd__option *row, const char *name, bool whole)
{
    yd__option_word flag;
    for (const char *flags = row->flags; yd__option_next_word(&flags, &flag);)
        if (whole ? strcmp(flag.text, name) == 0 : yd__starts_with(flag.text, name)) return true;
    return false;
}

int yd__options_find_whole(yd__command command, const char *name)
{
    const yd__option *row = NULL;
    for (int i = 0; (row = yd__option_row(i)) != NULL; i++)
        if ((command == YD__COMMAND_NONE || row->defaults[command]) &&
            yd__options_row_matches(row, name, true))
            return i;
    return -1;
}

bool yd__options_given(const yd__options *options, const char *flag)
{
    int index = yd__options_find_whole(options->command, flag);
    return index >= 0 && options->given[index];
}
