/* detect on emulated GPUs. */
#include "support/detector.h"
#include "support/program.h"

#include <stdlib.h>

#define DETECT                                                                                     \
    "detect --weights a.pt b.pt --augment --source images --img 64 --max-det 1 --save-txt "        \
    "--save-conf --precision fp32 "

TEST(two_gpus_find_what_one_does_and_what_the_cpu_does)
{
    test_write_noise_dataset(3);
    test_write_random_weights("a.pt", 1);
    test_write_random_weights("b.pt", 2);
    test_run(0, DETECT "--device cpu --name cpu");
    test_run(0, DETECT "--device 0 --name one");
    test_run(0, DETECT "--device 0,1 --name two");
    CHECK_INT(test_check_same_files("runs/detect/two", "runs/detect/one"), 2 * 3);
    for (int image = 0; image < 3; image++) {
        char *got = test_read_file(test_format("runs/detect/one/labels/%d.txt", image), NULL);
        char *wanted = test_read_file(test_format("runs/detect/cpu/labels/%d.txt", image), NULL);
        for (int field = 0; field < 6; field++)
            CHECK_NEAR(strtod(got, &got), strtod(wanted, &wanted), 1e-4);
    }
}
