/* The standard models, yolov5{n,s,m,l,x}.yaml and yolov5{n,s,m,l,x}6.yaml, which need no file. */

#include "base/file.h"
#include "base/text.h"
#include "base/yaml.h"

#include <string.h>

static const struct {
    char letter;
    const char *depth, *width;
} yd__builtin_sizes[] = {
    {'n', "0.33", "0.25"}, {'s', "0.33", "0.50"}, {'m', "0.67", "0.75"},
    {'l', "1.0", "1.0"},   {'x', "1.33", "1.25"},
};

/* Down to stride 16, where P5 and P6 models start to differ. */
static const char yd__builtin_stem[] = "backbone:\n"
                                       "- [-1, 1, Conv, [64, 6, 2, 2]]\n"
                                       "- [-1, 1, Conv, [128, 3, 2]]\n"
                                       "- [-1, 3, C3, [128]]\n"
                                       "- [-1, 1, Conv, [256, 3, 2]]\n"
                                       "- [-1, 6, C3, [256]]\n"
                                       "- [-1, 1, Conv, [512, 3, 2]]\n"
                                       "- [-1, 9, C3, [512]]\n";

static const char yd__builtin_p5[] = "- [-1, 1, Conv, [1024, 3, 2]]\n"
                                     "- [-1, 3, C3, [1024]]\n"
                                     "- [-1, 1, SPPF, [1024, 5]]\n"
                                     "head:\n"
                                     "- [-1, 1, Conv, [512, 1, 1]]\n"
                                     "- [-1, 1, nn.Upsample, [None, 2, nearest]]\n"
                                     "- [[-1, 6], 1, Concat, [1]]\n"
                                     "- [-1, 3, C3, [512, false]]\n"
                                     "- [-1, 1, Conv, [256, 1, 1]]\n"
                                     "- [-1, 1, nn.Upsample, [None, 2, nearest]]\n"
                                     "- [[-1, 4], 1, Concat, [1]]\n"
                                     "- [-1, 3, C3, [256, false]]\n"
                                     "- [-1, 1, Conv, [256, 3, 2]]\n"
                                     "- [[-1, 14], 1, Concat, [1]]\n"
                                     "- [-1, 3, C3, [512, false]]\n"
                                     "- [-1, 1, Conv, [512, 3, 2]]\n"
                                     "- [[-1, 10], 1, Concat, [1]]\n"
                                     "- [-1, 3, C3, [1024, false]]\n"
                                     "- [[17, 20, 23], 1, Detect, [nc, anchors]]\n"
                                     "anchors:\n"
                                     "- [10, 13, 16, 30, 33, 23]\n"
                                     "- [30, 61, 62, 45, 59, 119]\n"
                                     "- [116, 90, 156, 198, 373, 326]\n";

static const char yd__builtin_p6[] = "- [-1, 1, Conv, [768, 3, 2]]\n"
                                     "- [-1, 3, C3, [768]]\n"
                                     "- [-1, 1, Conv, [1024, 3, 2]]\n"
                                     "- [-1, 3, C3, [1024]]\n"
                                     "- [-1, 1, SPPF, [1024, 5]]\n"
                                     "head:\n"
                                     "- [-1, 1, Conv, [768, 1, 1]]\n"
                                     "- [-1, 1, nn.Upsample, [None, 2, nearest]]\n"
                                     "- [[-1, 8], 1, Concat, [1]]\n"
                                     "- [-1, 3, C3, [768, false]]\n"
                                     "- [-1, 1, Conv, [512, 1, 1]]\n"
                                     "- [-1, 1, nn.Upsample, [None, 2, nearest]]\n"
                                     "- [[-1, 6], 1, Concat, [1]]\n"
                                     "- [-1, 3, C3, [512, false]]\n"
                                     "- [-1, 1, Conv, [256, 1, 1]]\n"
                                     "- [-1, 1, nn.Upsample, [None, 2, nearest]]\n"
                                     "- [[-1, 4], 1, Concat, [1]]\n"
                                     "- [-1, 3, C3, [256, false]]\n"
                                     "- [-1, 1, Conv, [256, 3, 2]]\n"
                                     "- [[-1, 20], 1, Concat, [1]]\n"
                                     "- [-1, 3, C3, [512, false]]\n"
                                     "- [-1, 1, Conv, [512, 3, 2]]\n"
                                     "- [[-1, 16], 1, Concat, [1]]\n"
                                     "- [-1, 3, C3, [768, false]]\n"
                                     "- [-1, 1, Conv, [768, 3, 2]]\n"
                                     "- [[-1, 12], 1, Concat, [1]]\n"
                                     "- [-1, 3, C3, [1024, false]]\n"
                                     "- [[23, 26, 29, 32], 1, Detect, [nc, anchors]]\n"
                                     "anchors:\n"
                                     "- [19, 27, 44, 40, 38, 94]\n"
                                     "- [96, 68, 86, 152, 180, 137]\n"
                                     "- [140, 301, 303, 264, 238, 542]\n"
                                     "- [436, 615, 739, 380, 925, 792]\n";

/* NULL when there is no model of that name, or memory ran out. */
static const char *yd__builtin_text(yd__arena *arena, const char *name)
{
    if (!yd__starts_with(name, "yolov5")) return NULL;
    const char *size = name + strlen("yolov5");
    for (int i = 0; i < YD__COUNT(yd__builtin_sizes); i++) {
        if (*size != yd__builtin_sizes[i].letter) continue;
        bool p6 = size[1] == '6';
        if (strcmp(size + (p6 ? 2 : 1), ".yaml") != 0) return NULL;
        return yd__arena_format(arena, "nc: 80\ndepth_multiple: %s\nwidth_multiple: %s\n%s%s",
                                yd__builtin_sizes[i].depth, yd__builtin_sizes[i].width,
                                yd__builtin_stem, p6 ? yd__builtin_p6 : yd__builtin_p5);
    }
    return NULL;
}

yd_status yd__model_yaml_read(const char *path, yd__arena *arena, const yd__log *log,
                              yd__value **value, yd_error *err)
{
    if (yd__is_file(path) || yd__is_folder(path))
        return yd__yaml_read(path, arena, log, value, err);
    const char *name = yd__path_name(path), *text = yd__builtin_text(arena, name);
    if (arena->failed) return YD__FAIL_MEMORY(err);
    if (!text)
        return YD__FAIL(err, YD_ERR_ARG,
                        "%s: there is no such model file; built in are yolov5n.yaml, yolov5s.yaml, "
                        "yolov5m.yaml, yolov5l.yaml, yolov5x.yaml and yolov5n6.yaml to "
                        "yolov5x6.yaml",
                        path);
    const bool is_p6 = yd__ends_with(name, "6.yaml");
    YD__TRY(yd__path_check_builtin(path, is_p6 ? "models/hub/" : "models/", err));
    if (name != path) YD__INFO(log, "%s does not exist, so the built-in %s is used", path, name);
    return yd__yaml_parse(text, strlen(text), name, arena, log, value, err);
}
