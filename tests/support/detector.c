#include "support/detector.h"

#include "base/file.h"
#include "infer/heads/prediction.h"
#include "support/datasets.h"
#include "support/library.h"
#include "support/models.h"
#include "train/checkpoint/train_state.h"

#include <pthread.h>

static const char model_yaml[] =
    "nc: 2\ndepth_multiple: 1\nwidth_multiple: 1\n"
    "anchors: [[14, 14, 24, 18], [12, 8, 44, 40]]\n"
    "backbone: [[-1, 1, Conv, [8, 4, 4, 0]], [-1, 1, Conv, [8, 3, 2]],\n"
    "           [-1, 1, Conv, [8, 3, 2]], [-1, 1, Conv, [8, 3, 2]]]\n"
    "head: [[[2, 3], 1, Detect, [nc, anchors]]]\n";

static void write_weights(const char *path, yd__model *model, const float *values,
                          const char *const *names)
{
    const yd__value none = {YD__VALUE_NULL, .line = 0};
    const yd__train_state state = {.ema = values, .names = names, .opt = &none, .hyp = &none};
    yd__buffer file = {0};
    CHECK_OK(yd__checkpoint_write_stripped(model, &state, &file, &test_error));
    test_write_bytes(path, file.data, file.size);
    yd__buffer_free(&file);
    yd__model_free(model);
}

void test_write_random_weights(const char *path, uint64_t seed)
{
    yd__model *model;
    CHECK_OK(test_build_model(model_yaml, &model));
    float *values = test_initial_values(model, seed);
    memset(values, 0, model->sections[YD__SECTION_WEIGHTS] * sizeof *values);
    for (size_t i = model->sections[YD__SECTION_GAMMAS]; i < yd__model_trainable_count(model); i++)
        values[i] *= 3; /* or little of the image would reach the last layer */
    write_weights(path, model, values, (const char *[]){"cat", "dog"});
}

void test_write_grid_weights(const char *path, const char *first_name, const char *second_name)
{
    yd__model *model;
    CHECK_OK(test_build_model(model_yaml, &model));
    float *values = test_initial_values(model, 0);
    memset(values, 0, yd__model_trainable_count(model) * sizeof *values);
    float *fine = values + test_model_tensor(model, "model.4.m.0.bias")->offset;
    float *coarse = values + test_model_tensor(model, "model.4.m.1.bias")->offset;
    const int second_anchor = YD__PRED_CLASSES + 2;
    fine[YD__PRED_OBJECT] = fine[second_anchor + YD__PRED_OBJECT] = -30;
    coarse[second_anchor + YD__PRED_OBJECT] = coarse[YD__PRED_CLASSES] = -30;
    coarse[YD__PRED_OBJECT] = 30;
    coarse[YD__PRED_CLASSES + 1] = logf(3);
    write_weights(path, model, values, (const char *[]){first_name, second_name});
}

void test_write_wide_weights(const char *path)
{
    yd__model *model;
    CHECK_OK(
        test_build_model("nc: 2\ndepth_multiple: 1\nwidth_multiple: 1\nanchors: [[14, 14]]\n"
                         "backbone: [[-1, 1, Conv, [8, 4, 4, 0]], [-1, 1, Conv, [8, 4, 4, 0]],\n"
                         "           [-1, 1, Conv, [1024, 3, 2]], [-1, 1, Conv, [1024, 1, 1]]]\n"
                         "head: [[[3], 1, Detect, [nc, anchors]]]\n",
                         &model));
    write_weights(path, model, test_initial_values(model, 0), (const char *[]){"cat", "dog"});
}

yd_detector *test_open_detector(const char *line)
{
    yd_options *options = api_options(YD_FOR_DETECTOR, line);
    yd_detector *detector;
    API_OK(yd_detector_create(options, &detector, &api_error));
    yd_options_destroy(options);
    return detector;
}

yd_image test_frame(int index)
{
    const int sides[][2] = {{128, 40}, {40, 120}, {64, 64}, {96, 32}, {150, 140}};
    const int *side = sides[index % YD__COUNT(sides)];
    return (yd_image){test_noise_image(side[0], side[1], index).pixels, side[0], side[1], 0,
                      YD_PIXELS_RGB};
}

/* A copy, which outlives the next run. */
static yd_detections detect_alone(yd_detector *detector, const yd_image *image)
{
    yd_detections found;
    API_OK(yd_detector_run(detector, image, &found.items, &found.count, &api_error));
    CHECK_GT(found.count, 0);
    found.items = memcpy(test_alloc(found.count, sizeof *found.items), found.items,
                         found.count * sizeof *found.items);
    return found;
}

static void check_same_detections(yd_detections found, yd_detections wanted)
{
    CHECK_INT(found.count, wanted.count);
    CHECK_EQ(memcmp(found.items, wanted.items, found.count * sizeof *found.items), 0);
}

void test_check_batches(const char *device, int count)
{
    test_write_random_weights("a.pt", 1);
    const char *line = test_format("--weights a.pt --img 64 --conf-thres 0.1 %s", device);
    yd_detector *single = test_open_detector(line), *batched = test_open_detector(line);
    yd_image *images = test_alloc(count, sizeof *images);
    yd_detections *wanted = test_alloc(count, sizeof *wanted);
    yd_detections *found = test_alloc(count, sizeof *found);
    for (int i = 0; i < count; i++) {
        images[i] = test_frame(i);
        if (i % 3 == 0) images[i].format = YD_PIXELS_BGR;
        wanted[i] = detect_alone(single, &images[i]);
    }
    const int counts[] = {2, count, 3};
    for (int round = 0; round < YD__COUNT(counts); round++) {
        API_OK(yd_detector_run_batch(batched, images, counts[round], found, &api_error));
        for (int i = 0; i < counts[round]; i++) check_same_detections(found[i], wanted[i]);
    }
    yd_detector_destroy(single);
    yd_detector_destroy(batched);
}

typedef struct clone_job {
    yd_detector *detector;
    int rounds;
    yd_image image;
    yd_detections wanted;
} clone_job;

static void *detect_and_destroy(void *context)
{
    const clone_job *job = context;
    for (int i = 0; i < job->rounds; i++) {
        yd_detections found;
        API_OK(yd_detector_run_batch(job->detector, &job->image, 1, &found, &api_error));
        check_same_detections(found, job->wanted);
    }
    yd_detector_destroy(job->detector);
    return NULL;
}

void test_check_clones(const char *device, int rounds)
{
    enum { JOBS = 3 };
    test_write_random_weights("a.pt", 1);
    test_write_random_weights("b.pt", 2);
    const char *line = test_format("--weights a.pt b.pt --img 64 --classes 1 %s", device);
    yd_detector *separate = test_open_detector(line);
    API_OK(yd_detector_set_thresholds(separate, 0.1, 0.3, &api_error));
    clone_job jobs[JOBS];
    for (int i = 0; i < JOBS; i++) {
        jobs[i] = (clone_job){NULL, rounds, test_frame(i), {NULL, 0}};
        jobs[i].wanted = detect_alone(separate, &jobs[i].image);
    }
    yd_detector_destroy(separate);

    /* The first clone is made of a detector that has never run, and outlives it. */
    yd_detector *original = test_open_detector(line);
    API_OK(yd_detector_set_thresholds(original, 0.1, 0.3, &api_error));
    API_OK(yd_detector_clone(original, &jobs[0].detector, &api_error));
    yd_detector_destroy(original);
    for (int i = 1; i < JOBS; i++)
        API_OK(yd_detector_clone(jobs[0].detector, &jobs[i].detector, &api_error));
    pthread_t threads[JOBS];
    for (int i = 0; i < JOBS; i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, detect_and_destroy, &jobs[i]), 0);
    for (int i = 0; i < JOBS; i++) CHECK_EQ(pthread_join(threads[i], NULL), 0);
}

void test_write_noise_dataset(int count)
{
    const int sides[][2] = {{64, 64}, {128, 40}, {40, 120}, {66, 60}, {96, 32}};
    test_write_file("data.yaml", "train: images\nval: images\nnames: [cat, dog]\n");
    for (int i = 0; i < count; i++) {
        const int *side = sides[i % YD__COUNT(sides)];
        test_write_png(test_format("images/%d.png", i), test_noise_image(side[0], side[1], i));
        test_write_file(test_format("labels/%d.txt", i),
                        "0 0.5 0.5 0.5 0.5\n1 0.25 0.375 0.25 0.25\n");
    }
}

int test_check_same_files(const char *folder, const char *wanted)
{
    yd__arena arena = {0};
    const char **names, **wanted_names;
    int count, wanted_count, files = 0;
    CHECK_OK(yd__list_folder(folder, &arena, &names, &count, &test_error));
    CHECK_OK(yd__list_folder(wanted, &arena, &wanted_names, &wanted_count, &test_error));
    CHECK_INT(count, wanted_count);
    for (int i = 0; i < count; i++) {
        const char *path = test_format("%s/%s", folder, names[i]);
        const char *other = test_format("%s/%s", wanted, names[i]);
        if (yd__is_folder(path)) {
            files += test_check_same_files(path, other);
            continue;
        }
        size_t size, other_size;
        const char *bytes = test_read_file(path, &size);
        const char *other_bytes = test_read_file(other, &other_size);
        if (size != other_size || memcmp(bytes, other_bytes, size) != 0)
            FAIL("%s differs from %s", path, other);
        files++;
    }
    yd__arena_free(&arena);
    return files;
}
