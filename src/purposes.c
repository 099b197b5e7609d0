/* The one place that knows which purposes a size of the header has. It is packed after all parts.
 */
#include "base/api_options.h"

#if defined(YOLODIST_ONLY_DIST) || !defined(YOLODIST_ONLY_DETECT)
#define YD__HAS_GROUP
#include "dist/group_options.h"
#endif

#if defined(YOLODIST_ONLY_DETECT) || !defined(YOLODIST_ONLY_DIST)
#define YD__HAS_DETECTOR
#include "infer/detect/detector_options.h"
#endif

#if !defined(YOLODIST_ONLY_DIST) && !defined(YOLODIST_ONLY_DETECT)
#define YD__HAS_TRAINER
#include "cli/commands.h"
#include "train/options.h"

static yd_status yd__purpose_set_for_trainer(yd_options *options, const char *name,
                                             yd__arguments values, yd_error *err)
{
    return yd__api_train_set(options, name, values, yd__commands_have_flag, err);
}
#endif

static yd_status yd__purpose_init(yd_options *options, yd_error *err)
{
    const yd__option_table *table = NULL;
    options->set = yd__api_options_set_row;
#ifdef YD__HAS_GROUP
    if (options->purpose == YD_FOR_GROUP) table = yd__api_group_table();
#endif
#ifdef YD__HAS_DETECTOR
    if (options->purpose == YD_FOR_DETECTOR) table = yd__api_detector_table();
#endif
#ifdef YD__HAS_TRAINER
    if (options->purpose == YD_FOR_TRAINER) {
        table = yd__train_table();
        options->set = yd__purpose_set_for_trainer;
    }
#endif
    if (!table) {
        static const char *const advice[] = {
            "without YOLODIST_ONLY_DIST and YOLODIST_ONLY_DETECT",
            "with YOLODIST_ONLY_DETECT too, or without YOLODIST_ONLY_DIST",
            "with YOLODIST_ONLY_DIST too, or without YOLODIST_ONLY_DETECT"};
        return YD__FAIL(err, YD_ERR_ARG, "this build of yolodist.h lacks %s; compile it %s",
                        yd__purpose_name(options->purpose),
                        advice[options->purpose - YD_FOR_TRAINER]);
    }
    options->fields = yd__arena_alloc(&options->arena, 1, table->size);
    options->scratch = yd__arena_alloc(&options->arena, 1, table->size);
    if (!options->fields || !options->scratch) return YD__FAIL_MEMORY(err);
    return yd__options_init(table, options->fields, err);
}

yd_status yd_options_create(yd_purpose purpose, yd_options **options, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(options);
    *options = NULL;
    YD__API_RANGE(purpose, YD_FOR_TRAINER, YD_FOR_GROUP);
    yd_options *made = YD__NEW(yd_options, 1);
    if (!made) return YD__FAIL_MEMORY(err);
    made->purpose = purpose;
    const yd_status status = yd__purpose_init(made, err);
    if (status == YD_OK)
        *options = made;
    else
        yd_options_destroy(made);
    return status;
}
