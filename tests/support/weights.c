#include "support/weights.h"

#include "base/half.h"
#include "base/random.h"
#include "base/text.h"
#include "infer/pt/torch.h"
#include "support/models.h"
#include "support/test.h"
#include "train/checkpoint/torch_write.h"

static yd__arena arena;

float *test_trained_values(const yd__model *model)
{
    float *values = test_initial_values(model, 1);
    yd__random random = yd__random_stream(2, YD__RANDOM_SYNTHETIC, 0, 0);
    for (int i = 0; i < model->tensor_count; i++) {
        const yd__tensor_info *tensor = &model->tensors[i];
        const bool scales =
            tensor->section == YD__SECTION_GAMMAS || yd__ends_with(tensor->key, "_var");
        for (float *value = values + tensor->offset;
             value < values + tensor->offset + tensor->count; value++) {
            if (tensor->section == YD__SECTION_WEIGHTS)
                *value *= 2;
            else if (tensor->section != YD__SECTION_ANCHORS)
                *value = (float)yd__random_uniform(&random, -0.3, 0.3) + (float)scales;
        }
    }
    yd__round_through_half(values, yd__model_param_count(model));
    return values;
}

void test_write_weights(const char *path, const yd__model *model, const float *values,
                        const char *const *names)
{
    yd__buffer file = YD__ZERO;
    yd__train_state state = YD__ZERO;
    state.ema = values;
    state.names = names;
    state.opt = state.hyp = yd__value_new(&arena, YD__VALUE_MAP);
    CHECK_OK(yd__checkpoint_write_stripped(model, &state, &file, &test_error));
    test_write_bytes(path, file.data, file.size);
    yd__buffer_free(&file);
}

yd__value *test_read_pickled(const char *path)
{
    yd__value *root = NULL;
    size_t size = 0;
    const char *bytes = test_read_file(path, &size);
    CHECK_OK(yd__torch_read(bytes, size, &arena, &root, &test_error));
    return root;
}

void test_write_pickled(const char *path, yd__value *root)
{
    yd__buffer file = YD__ZERO;
    CHECK_OK(yd__torch_write(root, &arena, &file, &test_error));
    test_write_bytes(path, file.data, file.size);
    yd__buffer_free(&file);
}

yd__value *test_pickled_module(const yd__value *model, const char *path)
{
    yd__value *module = NULL;
    char *rest = NULL;
    for (char *name = strtok_r(test_format("%s", path), ".", &rest); name;
         name = strtok_r(NULL, ".", &rest))
        model = module = yd__value_get(yd__value_get(model, "_modules"), name);
    CHECK(module);
    return module;
}
