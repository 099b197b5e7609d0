#include "support/detector.h"

#include "base/file.h"
#include "infer/heads/prediction.h"
#include "support/datasets.h"
#include "support/models.h"
#include "train/checkpoint/train_state.h"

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
