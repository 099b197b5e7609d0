#include "base/file.h"
#include "support/command_line.h"
#include "support/datasets.h"
#include "support/devices.h"
#include "support/ranks.h"

#include <stdlib.h>
#include <unistd.h>

static yd_status run_val(yd_group *group, const char *flags)
{
    yd__session session = {group, test_cpu(NULL, 1), &test_log, .workers = 1, .threads = 1};
    const yd__command_line line = test_line(test_format("val %s", flags));
    yd_status status = line.command.run_on_rank(&session, line.options, &test_error);
    test_close_device(session.device);
    return status;
}

static void link_shared_inputs(void)
{
    CHECK_EQ(symlink(test_shared_path("data/yolov5n.pt"), "yolov5n.pt"), 0);
    CHECK_EQ(symlink(test_shared_path("data/parity"), "parity"), 0);
}

static double figure(const char *json, const char *key)
{
    const char *quoted = test_format("\"%s\":", key);
    CHECK_CONTAINS(json, quoted);
    return strtod(strstr(json, quoted) + strlen(quoted), NULL);
}

static void validate_parity(yd_group *group)
{
    const char *weights = yd_group_rank(group) == 0 ? "yolov5n.pt" : "not/here/yolov5n.pt";
    CHECK_OK(
        run_val(group, test_format("--data parity/data.yaml --weights %s --img 190", weights)));
    CHECK_CONTAINS(test_logged(), "190 becomes 192");
    if (yd_group_rank(group) == 0) CHECK_CONTAINS(test_logged(), "all          8         28");
}

/* The figures are those of YOLOv5's val.py at commit 5081342f. */
TEST(it_agrees_with_yolov5_on_one_rank_and_on_three)
{
    link_shared_inputs();
    test_run_group(1, validate_parity);
    test_run_group(3, validate_parity);
    const char *json = test_read_file("runs/val/exp/metrics.json", NULL);
    CHECK_NEAR(figure(json, "precision"), 0.70680, 1e-4);
    CHECK_NEAR(figure(json, "recall"), 0.60742, 1e-4);
    CHECK_NEAR(figure(json, "mAP50"), 0.67579, 1e-4);
    CHECK_NEAR(figure(json, "mAP50-95"), 0.39190, 1e-4);
    CHECK_TEXT(test_read_file("runs/val/exp2/metrics.json", NULL), json);
    CHECK(!yd__is_folder("runs/val/exp3"));
}

/* Likewise. The views are rounded to 8 bits here, and are not there. */
TEST(it_agrees_with_yolov5_under_augment)
{
    link_shared_inputs();
    CHECK_OK(run_val(test_lone_group(),
                     "--data parity/data.yaml --weights yolov5n.pt --img 192 --augment --noplots"));
    const char *json = test_read_file("runs/val/exp/metrics.json", NULL);
    CHECK_NEAR(figure(json, "mAP50"), 0.63871, 1e-3);
    CHECK_NEAR(figure(json, "mAP50-95"), 0.37367, 1e-3);
}

static void refuse_then_accept(yd_group *group)
{
    CHECK_REFUSED(run_val(group, "--data pets.yaml --weights absent.pt"), "absent.pt");
    CHECK_REFUSED(run_val(group, "--data pets.yaml --weights yolov5n.pt"),
                  "yolov5n.pt has 80 classes but");
    CHECK_REFUSED(run_val(group, "--data pets.yaml --weights yolov5n.pt --single-cls --task test"),
                  "test");
    CHECK(!yd__is_folder("runs"));
    CHECK_OK(run_val(group, "--data pets.yaml --weights yolov5n.pt --single-cls --img 32"));
    CHECK_NEAR(figure(test_read_file("runs/val/exp/metrics.json", NULL), "instances"), 1, 0);
}

TEST(refused_inputs_leave_no_run_folder)
{
    link_shared_inputs();
    test_write_file("pets.yaml", "train: images\nval: images\nnames: [cat, dog]\n");
    test_write_png("images/a.png", test_noise_image(32, 32, 0));
    test_write_file("labels/a.txt", "1 0.5 0.5 0.5 0.5\n");
    test_run_group(1, refuse_then_accept);
}
