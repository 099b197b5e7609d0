#include "options/options.h"

#include "base/text.h"
#include "options/option_table.h"

#include <string.h>

enum { YD__HELP_FLAG_WIDTH = 26, YD__HELP_LINE_WIDTH = 100 };

static const struct {
    const char *summary, *examples, *argument;
} yd__help_commands[YD__COMMAND_NONE] = {
    {"Train a YOLOv5 model, or resume a run",
     "  yolodist train --data data.yaml --weights yolov5s.pt --epochs 50\n"
     "  yolodist train --data data.yaml --weights yolov5s.pt --device 0,1,2,3 --batch-size -1\n"
     "  yolodist train --data data.yaml --weights '' --cfg yolov5n.yaml --nproc-per-node 2\n"
     "  yolodist train --data data.yaml --device 0,1 --nnodes 2 --node-rank 0 --master-addr node0\n"
     "  yolodist train --data data.yaml --name job7 --resume auto\n"
     "  yolodist train --resume",
     ""},
    {"Measure a model's precision, recall and mAP on a dataset",
     "  yolodist val --data data.yaml --weights runs/train/exp/weights/best.pt\n"
     "  yolodist val --data data.yaml --weights yolov5s.pt --task test --nproc-per-node 2",
     ""},
    {"Time training steps on random pixels",
     "  yolodist bench --cfg yolov5n.yaml --img 640 --batch-size 8 --device cpu\n"
     "  yolodist bench --cfg yolov5s.yaml --batch-size 64 --device 0 --profile",
     ""},
    {"Find objects in images",
     "  yolodist detect --weights best.pt --source photos\n"
     "  yolodist detect --weights yolov5s.pt --source list.txt --classes 0 2 --save-txt "
     "--save-crop",
     ""},
    {"Write a model as ONNX",
     "  yolodist export --weights best.pt --include onnx\n"
     "  yolodist export --weights best.pt --include onnx --imgsz 384 640 --dynamic",
     ""},
    {"List a dataset's problems and count its classes, without training",
     "  yolodist check --data data.yaml", ""},
    {"Divide a folder of images into lists for train, val and test",
     "  yolodist autosplit dataset/images\n"
     "  yolodist autosplit dataset/images --weights 0.8 0.1 0.1 --annotated-only",
     " FOLDER"},
    {"Say what a .pt file holds", "  yolodist inspect runs/train/exp/weights/last.pt", " FILE"},
};

static void yd__help_overview(const yd__log *log)
{
    yd__say_lines(log, "yolodist trains YOLOv5 on one rank or many.\n\n"
                       "Usage: yolodist COMMAND [OPTION...]\n\nCommands:");
    for (int command = 0; command < YD__COMMAND_NONE; command++)
        YD__INFO(log, "  %-11s%s", yd__command_name((yd__command)command),
                 yd__help_commands[command].summary);
    yd__say_lines(
        log,
        "\nyolodist COMMAND --help lists its options, with examples; --version gives the version.");
}

static void yd__help_option(const yd__option *row, const char *preset, const yd__log *log)
{
    char usage[160], note[64] = "";
    size_t length = 0;
    yd__option_word flag;
    for (const char *flags = row->flags; yd__option_next_word(&flags, &flag);)
        length += yd__format(usage + length, sizeof usage - length, "%s--%s", length ? ", " : "",
                             flag.text);
    if (row->form)
        length += yd__format(usage + length, sizeof usage - length,
                             row->type == YD__OPTION_CACHE ? " [%.*s]" : " %.*s",
                             (int)strcspn(row->form, ";"), row->form);
    if (length > YD__HELP_FLAG_WIDTH) {
        YD__INFO(log, "  %s", usage);
        usage[0] = '\0';
    }
    /* That default is only for opt.yaml: the folder is read if it is given. */
    if (*preset && row->offset != offsetof(yd__options, evolve_population))
        yd__format(note, sizeof note, " (default %s)", preset);
    bool fits = YD__HELP_FLAG_WIDTH + 4 + strlen(row->help) + strlen(note) <= YD__HELP_LINE_WIDTH;
    YD__INFO(log, "  %-*s  %s%s", YD__HELP_FLAG_WIDTH, usage, row->help, fits ? note : "");
    if (!fits) YD__INFO(log, "  %*s %s", YD__HELP_FLAG_WIDTH, "", note);
}

static void yd__help_section(yd__command command, bool placement, const yd__log *log)
{
    const yd__option *row = NULL;
    for (int i = 0; (row = yd__option_row(i)) != NULL; i++) {
        if (row->defaults[command] && yd__option_has_field(row) &&
            yd__option_is_placement(row) == placement)
            yd__help_option(row, row->defaults[command], log);
    }
}

void yd__options_help(yd__command command, const yd__log *log)
{
    if (command == YD__COMMAND_NONE) {
        yd__help_overview(log);
        return;
    }
    bool resumable = command == YD__COMMAND_TRAIN;
    if (command == YD__COMMAND_INSPECT) {
        yd__say_lines(log, "%s.\n\nUsage: yolodist inspect FILE\n\nExamples:\n%s",
                      yd__help_commands[command].summary, yd__help_commands[command].examples);
        return;
    }
    yd__say_lines(log, "%s.\n\nUsage: yolodist %s%s [OPTION...]\n\n%s",
                  yd__help_commands[command].summary, yd__command_name(command),
                  yd__help_commands[command].argument,
                  resumable ? "Run settings, which --resume restores:" : "Options:");
    yd__help_section(command, false, log);
    if (resumable) yd__say_lines(log, "\nPlacement, which always comes from this command line:");
    yd__help_section(command, true, log);
    yd__say_lines(
        log, "\nFlags that YOLOv5 has may be shortened to an unambiguous prefix.\n\nExamples:\n%s",
        yd__help_commands[command].examples);
}
