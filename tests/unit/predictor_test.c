/* Ensembles and --augment, through the commands that use them. */
#include "support/command_line.h"
#include "support/datasets.h"
#include "support/detector.h"
#include "support/devices.h"
#include "support/program.h"
#include "support/sessions.h"

static void run_on(yd__device *device, size_t chunk_bytes, const char *line)
{
    yd__session session = test_session(device);
    const yd__command_line parsed = test_line(line);
    device->chunk_bytes = chunk_bytes;
    CHECK_OK(parsed.command.run_on_rank(&session, parsed.options, &test_error));
    yd__session_close(&session);
}

TEST(a_queued_device_and_its_batches_change_no_bit)
{
    const char *const jobs[] = {"detect --source images --nosave",
                                "val --data data.yaml --noplots"};
    test_write_noise_dataset(10);
    test_write_random_weights("a.pt", 1);
    test_write_random_weights("b.pt", 2);
    for (int i = 0; i < YD__COUNT(jobs); i++) {
        const char *job = test_format(
            "%s --weights a.pt b.pt --augment --img 96 --save-txt --save-conf --project %d",
            jobs[i], i);
        run_on(test_cpu(NULL, 1), 1, job);
        run_on(test_deferred_device(), SIZE_MAX / 2, job);
        CHECK_INT(test_check_same_files(test_format("%d/exp2/labels", i),
                                        test_format("%d/exp/labels", i)),
                  10);
    }
}

static const char *boxes_of(const char *name, const char *flags)
{
    run_on(test_cpu(NULL, 1), 1,
           test_format("detect --source a.png --img 64 --save-txt --save-format 1 --name %s %s",
                       name, flags));
    return test_read_file(test_format("runs/detect/%s/labels/a.txt", name), NULL);
}

TEST(an_ensemble_pools_its_members_boxes)
{
    test_write_png("a.png", test_noise_image(64, 64, 0));
    test_write_random_weights("a.pt", 1);
    test_write_grid_weights("grid.pt", "cat", "dog");
    const char *first = boxes_of("a", "--iou 1 --weights a.pt");
    const char *second = boxes_of("b", "--iou 1 --weights grid.pt");
    CHECK_TEXT(boxes_of("both", "--iou 1 --weights a.pt grid.pt"),
               test_format("%s%s", first, second));
}

/* The grid's level is the coarsest, which the first view loses. Its first box, (10, 12, 22, 20),
 * is (37, 14, 52, 24) when seen mirrored at 0.83, and (15, 18, 33, 30) at 0.67. */
TEST(the_views_are_mapped_back)
{
    test_write_png("a.png", test_noise_image(64, 64, 0));
    test_write_grid_weights("grid.pt", "cat", "dog");
    const char *boxes = boxes_of("views", "--iou 1 --weights grid.pt --augment");
    CHECK_INT(test_occurrences(boxes, "\n"), 2 * 4);
    CHECK_CONTAINS(boxes, "1 0.578125 0.21875 0.8125 0.375\n");
    CHECK_CONTAINS(boxes, "1 0.234375 0.28125 0.515625 0.46875\n");
}
