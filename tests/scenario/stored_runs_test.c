/* What users stored with release 0.1.0. See the README beside the files. */
#include "support/runs.h"

#include "base/file.h"

#include <stdlib.h>

static const char *stored(const char *name)
{
    return test_repo_path(test_format("tests/fixtures/release-0.1.0/%s", name));
}

static const char *copy_run(void)
{
    shell(test_format("rm -rf run; cp -R '%s' run; chmod -R u+w run", stored("run")));
    return test_format("--data '%s'", test_repo_path("tests/fixtures/format1/data.yaml"));
}

TEST(a_run_folder_of_0_1_0_resumes_in_place)
{
    static const char *const ways[] = {"run", "auto --project . --name run", "--max-restarts 1"};
    int count = 0, wanted_count = 0;
    const yd__result_row *wanted = test_read_results(stored("finished-results.csv"), &wanted_count);
    for (int way = 0; way < YD__COUNT(ways); way++) {
        CHECK_TEXT(test_run(0, "train --resume %s %s", ways[way], copy_run()).err, "");
        const yd__result_row *rows = test_read_results("run/results.csv", &count);
        CHECK_EQ(count, wanted_count);
        CHECK(!yd__is_folder("runs"));
        for (int i = 0; i < 3 * count; i++) {
            const yd__result_row *got = &rows[i / 3], *row = &wanted[i / 3];
            CHECK_NEAR(got->train_loss[i % 3], row->train_loss[i % 3],
                       1e-3 * row->train_loss[i % 3]);
            CHECK_NEAR(got->val_loss[i % 3], row->val_loss[i % 3], 1e-3 * row->val_loss[i % 3]);
        }
        CHECK_NE(test_read_cursor("run/weights/last.pt").run_id, 0);
    }
}

TEST(a_checkpoint_of_0_1_0_spares_newer_and_foreign_files)
{
    const char *data = copy_run(), *before = checksums("run");
    CHECK_CONTAINS(test_run(0, "train --resume run/weights/epoch0.pt %s", data).err, "is newer");
    CHECK_TEXT(checksums("run"), before);

    shell(test_format("cp '%s' run/weights", test_repo_path("tests/fixtures/format1/last.pt")));
    before = checksums("run");
    CHECK_CONTAINS(test_run(0, "train --resume run %s", data).err, "is not this run's");
    CHECK_TEXT(checksums("run"), before);

    copy_run();
    test_write_file("run/weights/last.pt", "damaged");
    CHECK_CONTAINS(test_run(0, "train --resume run %s", data).out, "Results saved to run\n");
}

TEST(an_own_models_checkpoint_of_0_1_0_resumes)
{
    const int folder = (int)(yd__path_name(test_program()) - test_program());
    const char *out =
        shell(test_format("cat '%s' > own_model.zip; '%.*sexample-own_model' --epochs 4",
                          stored("own_model.zip"), folder, test_program()));
    const char *start = "steps 40 to 80 give the weights";
    CHECK_CONTAINS(out, start);
    char *got = test_format("%s", out + strlen(start));
    char *wanted = test_read_file(stored("own_model-4-epochs.txt"), NULL) + strlen(start);
    for (int i = 0; i < 6; i++) CHECK_NEAR(strtod(got, &got), strtod(wanted, &wanted), 1e-12);
}
