#include "support/models.h"
#include "support/program.h"
#include "support/weights.h"

#include <unistd.h>

#define RUN "runs/train/exp"

static yd__arena arena;

TEST(inspect_says_how_a_run_of_ours_goes_on)
{
    test_make_tiny_job(8, 2);
    test_run(0, TINY_TRAIN "--epochs 2 --batch-size 4 --save-period 1 --seed 7 --noplots");
    const char *out = test_run(0, "inspect " RUN "/weights/last.pt").out;
    CHECK_CONTAINS(out, "Written by    yolodist");
    CHECK_CONTAINS(out, "seed=7");
    CHECK_CONTAINS(out, "lr0=0.01");
    CHECK_CONTAINS(out, "Best fitness");
    CHECK_CONTAINS(out, "Progress      2 of 2 epochs done, on 1 rank\n");
    CHECK_CONTAINS(out, "it is finished, but goes on with a larger --epochs");

    yd__value *root = test_read_pickled(RUN "/weights/epoch0.pt");
    yd__value_set_int(&arena, yd__value_get(root, "yolodist"), "next_batch", 1);
    test_write_pickled(RUN "/weights/last.pt", root);
    out = test_run(0, "inspect " RUN "/weights/last.pt").out;
    CHECK_CONTAINS(out, "1 of 2 epochs done, and 1 batch of the next");
    CHECK_CONTAINS(out, "yes:\n              yolodist train --resume " RUN "/weights/last.pt\n");

    /* The command is for a shell, whose quotes are not Python's. */
    test_write_pickled("exp(2)$HOME.pt", root);
    CHECK_CONTAINS(test_run(0, "inspect 'exp(2)$HOME.pt'").out, "--resume 'exp(2)$HOME.pt'\n");
    test_write_pickled("it's $1.pt", root);
    CHECK_CONTAINS(test_run(0, "inspect it*.pt").out, "--resume 'it'\\''s $1.pt'\n");

    out = test_run(0, "inspect " RUN "/weights/best.pt").out;
    CHECK_CONTAINS(out, "Written by    yolodist");
    CHECK_CONTAINS(out, "Resumable     no: " RUN "/weights/best.pt holds weights but no optimizer");
}

TEST(inspect_describes_the_model_and_keeps_names_on_their_line)
{
    static const char *const names[] = {"big ant", "\x1B[2J\nResumable"};
    yd__model *model = NULL;
    CHECK_OK(test_build_model(test_mixed_model_yaml, &model));
    test_write_weights("a.pt", model, test_trained_values(model), names);
    const char *out = test_run(0, "inspect a.pt").out;
    CHECK_CONTAINS(out, "Classes       2\nNames         0 'big ant', 1 '\\x1b[2J\\x0aResumable'\n");
    CHECK_CONTAINS(out, test_format("12 layers, depth 0.67, width 0.25, %zu parameters",
                                    model->parameter_count));
    CHECK_CONTAINS(out, "Modules       Focus, Conv, Bottleneck, BottleneckCSP, SPP, SPPF,");
    CHECK_CONTAINS(out, "Strides       8, 16\n");
    CHECK_CONTAINS(out, "Anchors       10x13, 16x30\n              30x61, 62x45\n");

    yd__value *root = test_read_pickled("a.pt");
    test_pickled_module(yd__value_get(root, "model"), "model.10")->text = "models.common.C3TR";
    test_write_pickled("a.pt", root);
    const test_process refused = test_run(1, "inspect a.pt");
    CHECK_CONTAINS(refused.out, "0 'big ant'");
    CHECK_CONTAINS(refused.err, "model.10 is a models.common.C3TR");
    CHECK_CONTAINS(test_run(1, "inspect absent.pt").err, "there is no such file");
    yd__model_free(model);
}

TEST(inspect_tries_a_python_run_without_touching_it)
{
    size_t size = 0;
    const char *bytes =
        test_read_file(test_shared_path("data/interrupted/" RUN "/weights/last.pt"), &size);
    test_write_bytes(RUN "/weights/last.pt", bytes, size);
    const char *out = test_run(0, "inspect " RUN "/weights/last.pt").out;
    CHECK_CONTAINS(out, "Python YOLOv5 v7.0 or later");
    CHECK_CONTAINS(out, "15 of 30 epochs done\nResumable     yes");
    CHECK_EQ(unlink(RUN "/weights/last.pt"), 0);
    CHECK_EQ(rmdir(RUN "/weights"), 0);
    CHECK_EQ(rmdir(RUN), 0);

    test_write_bytes(RUN "/weights/last.pt", bytes, size);
    test_write_file(RUN "/opt.yaml", "epochs: 30\n");
    CHECK_CONTAINS(test_run(0, "inspect " RUN "/weights/last.pt").out, "opt.yaml has no 'data'");

    out = test_run(0, "inspect '%s'", test_shared_path("data/yolov5n.pt")).out;
    CHECK_CONTAINS(out, "Python YOLOv5 of about v6.1");
    CHECK_CONTAINS(out, "116x90, 156x198, 373x326");
}
