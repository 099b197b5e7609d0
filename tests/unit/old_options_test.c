/* opt.yaml as YOLOv5's releases and forks wrote it. */
#include "base/yaml.h"
#include "support/command_line.h"
#include "train/yolov5/yolov5.h"

static yd__arena arena;
static yd__train_options options;
static yd__hyp hyp;

static const char *hyp_text(const char *name)
{
    yd__buffer out = YD__ZERO;
    CHECK_OK(yd__hyp_load(name, NULL, &hyp, &test_error));
    yd__yaml_write(yd__hyp_to_value(&hyp, &arena), &out);
    const char *text = test_format("%s", out.data);
    yd__buffer_free(&out);
    return text;
}

static void resume(const char *keys)
{
    const yd__checkpoint checkpoint = {.source = "last.pt"};
    yd__value *saved = NULL;
    const char *source = NULL;
    test_write_file("run/hyp.yaml", hyp_text("hyp.scratch-med.yaml"));
    test_write_file("run/opt.yaml", test_format("%s\ndata: a.yaml\nepochs: 3\n", keys));
    options = *test_options("train --resume");
    CHECK_OK(yd__python_options(&checkpoint, "run", &options, &test_log, &arena, &saved, &source,
                                &test_error));
    CHECK_OK(yd__train_options_restore(&options, &hyp, saved, source, &test_log, &test_error));
}

#define USUAL "\nimgsz: 64\nbatch_size: 8\nhyp: ''"

TEST(old_options_have_other_names)
{
    resume("img_size:\n- 352\n- 352\nnotest: true\ncache_images: true\nadam: true\nfreeze: 10\n"
           "batch_size: 6\ntotal_batch_size: 24\nworld_size: 4\nlocal_rank: 2\nhyp: gone.yaml");
    CHECK_EQ(options.imgsz, 352);
    CHECK(options.noval);
    CHECK_EQ(options.optimizer, YD__ADAM);
    CHECK(yd__train_options_freezes(&options, 9));
    CHECK(!yd__train_options_freezes(&options, 10));
    CHECK_EQ(options.batch_size, 24);
    CHECK_EQ(options.rank.group.local_rank, -1);
    CHECK_EQ(hyp.mixup, 0.1);
    CHECK_TEXT(test_logged(), "");
}

TEST(old_options_have_the_opposite_schedule_flag)
{
    const char *cosine[] = {"linear_lr: false", "", "cos_lr: true"};
    const char *linear[] = {"linear_lr: true", "cos_lr: false"};
    for (int i = 0; i < YD__COUNT(cosine); i++) {
        resume(test_format("%s" USUAL, cosine[i]));
        CHECK(options.cos_lr);
    }
    for (int i = 0; i < YD__COUNT(linear); i++) {
        resume(test_format("%s" USUAL, linear[i]));
        CHECK(!options.cos_lr);
    }
}

TEST(old_options_hold_python_objects_and_stale_places)
{
    resume(
        "!!python/object:argparse.Namespace\ndevice: 2, 3\nweights: ' '\n"
        "save_dir: !!python/object/apply:pathlib.PosixPath\n- out\n- a\n"
        "freeze: &id001\n- 7\n- 9\nentity: null\nbbox_interval: -1\nupload_dataset: false" USUAL);
    CHECK_TEXT(options.weights, "");
    CHECK_TEXT(options.rank.device.device, test_options("train --resume")->rank.device.device);
    CHECK(yd__train_options_freezes(&options, 7));
    CHECK(!yd__train_options_freezes(&options, 8));
    CHECK_TEXT(test_logged(), "");
    resume("blur_p: 0.3" USUAL);
    CHECK_CONTAINS(test_logged(), "warning: run/opt.yaml");
    CHECK_CONTAINS(test_logged(), "unknown option 'blur_p' is skipped");
}

TEST(old_options_may_hold_the_hyperparameters)
{
    char *entries = test_format("%s", hyp_text("hyp.VOC.yaml"));
    for (char *end = entries; (end = strchr(end, '\n')) != NULL;) *end = ',';
    resume(test_format("imgsz: 64\nbatch_size: 8\nhyp: {%s}", entries));
    CHECK_EQ(hyp.lr0, 0.00334);
}
