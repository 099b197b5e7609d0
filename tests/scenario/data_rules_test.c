/* tests/fixtures/rules1 is a run of 0.1.0, stopped in its last epoch, on files that later rules
 * read otherwise: damaged and odd images, labels behind a link, misnamed or with bad rows, and over
 * a tenth skipped. Its model has placeholders for anchors. results.csv has the training losses with
 * which 0.1.0 went on. It is never made anew, since every later release must resume it. */
#include "base/file.h"
#include "support/program.h"

#include <stdio.h>
#include <unistd.h>

static void copy_fixture(void)
{
#ifndef YOLODIST_LIBJPEG
    test_skip("needs libjpeg-turbo, as the run had");
#endif
    const char *copy = test_format("cp -R '%s/.' .", test_repo_path("tests/fixtures/rules1"));
    CHECK_INT(test_finish(test_start_shell(copy)).exit_code, 0);
    CHECK_OK(yd__make_folders("run/weights", &test_error));
    CHECK_EQ(rename("last.pt", "run/weights/last.pt"), 0);
    CHECK_EQ(symlink("store/images", "extra"), 0);
}

#define RESUME "train --resume run --data data.yaml "

TEST(a_run_of_0_1_0_resumes_with_the_images_and_labels_that_it_had)
{
    copy_fixture();
    const test_process job = test_run(0, RESUME);
    CHECK_CONTAINS(job.out, "9 images, 2 backgrounds, 4 skipped, 8 labels");
    const char *differences[] = {"fails its CRC. It is used, as when this run began",
                                 "half.jpg: part of the JPEG's pixels is missing",
                                 "late-exif.png is not turned upright",
                                 "store/labels/linked.txt is not read"};
    for (int i = 0; i < YD__COUNT(differences); i++) CHECK_CONTAINS(job.err, differences[i]);

    int count = 0, wanted_count = 0;
    const yd__result_row *last = test_read_results("run/results.csv", &count) + 2;
    const yd__result_row *wanted = test_read_results("results.csv", &wanted_count) + 2;
    CHECK_EQ(count, 3);
    CHECK_EQ(wanted_count, 3);
    for (int term = 0; term < 2; term++)
        CHECK_NEAR(last->train_loss[term], wanted->train_loss[term],
                   1e-3 * wanted->train_loss[term]);

    /* Its new checkpoint still has those rules. */
    CHECK_CONTAINS(test_run(0, RESUME "--epochs 4 --nproc-per-node 2").out,
                   "9 images, 2 backgrounds");
}

TEST(such_a_run_still_notices_a_change_and_can_take_todays_rules)
{
    copy_fixture();
    for (int i = 0; i < 3; i++)
        test_write_file(test_format("labels/bad-row%d.txt", i), "0 0.5 0.5 0.5 0.5\n");
    CHECK_CONTAINS(test_run(1, RESUME).err, "--allow-data-change");
    const char *todays = "11 images, 1 background, 2 skipped, 11 labels";
    CHECK_CONTAINS(test_run(0, RESUME "--allow-data-change").out, todays);
    CHECK_CONTAINS(test_run(0, RESUME "--epochs 4").out, todays);
}
