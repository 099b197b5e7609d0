/* The rules between the options of a command. */
#include "options/option_table.h"

static yd_status yd__settle_contradiction(const char *first, const char *second, yd_error *err)
{
    return YD__FAIL(err, YD_ERR_ARG, "--%s and --%s contradict each other", first, second);
}

static yd_status yd__settle_evolution(yd__options *options, yd_error *err)
{
    static const char *const companions[] = {"evolve_population", "resume_evolve"};
    for (int i = 0; options->evolve == 0 && i < YD__COUNT(companions); i++)
        if (yd__options_given(options, companions[i]))
            return YD__FAIL(err, YD_ERR_ARG, "--%s needs --evolve", companions[i]);
    if (options->evolve > 0 && !yd__options_given(options, "project"))
        options->project = "runs/evolve";
    return YD_OK;
}

yd_status yd__options_check_model(const yd__options *options, yd_error *err)
{
    if (*options->weights || *options->cfg) return YD_OK;
    return YD__FAIL(err, YD_ERR_ARG,
                    "--weights '' trains from scratch, which needs a model: add --cfg, such as "
                    "--cfg yolov5s.yaml");
}

static yd_status yd__settle_train(yd__options *options, yd_error *err)
{
    if (options->nosave && yd__options_given(options, "save-steps") && options->save_steps > 0)
        return yd__settle_contradiction("nosave", "save-steps", err);
    if (options->nosave && yd__options_given(options, "save-minutes") && options->save_minutes > 0)
        return yd__settle_contradiction("nosave", "save-minutes", err);
    YD__TRY(yd__settle_evolution(options, err));
    return options->resume ? YD_OK : yd__options_check_model(options, err);
}

static yd_status yd__settle_inference(yd__options *options, yd_error *err)
{
    options->weights = options->ensemble.items[0];
    options->save_txt |= options->save_hybrid;
    if (!options->half) return YD_OK;
    if (yd__options_given(options, "precision") && options->precision != YD__PRECISION_FP16)
        return YD__FAIL(err, YD_ERR_ARG, "--half means --precision fp16; give only one of them");
    options->precision = YD__PRECISION_FP16;
    return YD_OK;
}

static yd_status yd__settle_sizes(yd__options *options, yd_error *err)
{
    const yd__numbers *sizes = &options->sizes;
    if (sizes->count > 2)
        return YD__FAIL(err, YD_ERR_ARG, "--imgsz takes one size, or a height and a width");
    if (sizes->count == 0) return YD_OK; /* see yd__inputs_default_image_size */
    options->imgsz = sizes->items[0];
    options->img_width = sizes->items[sizes->count - 1];
    return YD_OK;
}

static yd_status yd__settle_split(yd__options *options, yd_error *err)
{
    const yd__shares usual = {3, {0.9, 0.1, 0}};
    yd__shares *shares = &options->split_weights;
    if (shares->count == 0) *shares = usual;
    if (shares->count != 3 || shares->items[0] + shares->items[1] + shares->items[2] == 0)
        return YD__FAIL(
            err, YD_ERR_ARG,
            "--weights takes three shares, for train, val and test, such as 0.8 0.1 0.1");
    return *options->path ? YD_OK : YD__FAIL(err, YD_ERR_ARG, "autosplit needs a folder of images");
}

yd_status yd__options_settle(yd__options *options, yd_error *err)
{
    const yd__command command = options->command;
    if (options->batch_size == YD__BATCH_AUTO && command != YD__COMMAND_TRAIN &&
        command != YD__COMMAND_BENCH)
        return YD__FAIL(err, YD_ERR_ARG,
                        "%s does not take --batch-size -1, since its results depend on the size; "
                        "give a number, such as 32",
                        yd__command_name(command));
    switch (command) {
    case YD__COMMAND_TRAIN: return yd__settle_train(options, err);
    case YD__COMMAND_VAL: return yd__settle_inference(options, err);
    case YD__COMMAND_BENCH:
        return *options->cfg ? YD_OK : YD__FAIL(err, YD_ERR_ARG, "--cfg cannot be empty");
    case YD__COMMAND_DETECT:
        YD__TRY(yd__settle_sizes(options, err));
        return yd__settle_inference(options, err);
    case YD__COMMAND_EXPORT: return yd__settle_sizes(options, err);
    case YD__COMMAND_CHECK:
        options->cluster.node_count = 1; /* alone, inside any launcher */
        options->timeout = options->join_timeout = 60;
        return YD_OK;
    case YD__COMMAND_AUTOSPLIT: return yd__settle_split(options, err);
    case YD__COMMAND_INSPECT:
        return *options->path ? YD_OK : YD__FAIL(err, YD_ERR_ARG, "inspect needs a .pt file");
    default: return YD_OK;
    }
}
