#include "support/saved_run.h"

static const float *copy_floats(const float *floats, size_t count)
{
    return memcpy(test_alloc(count, sizeof *floats), floats, count * sizeof *floats);
}

static const test_tensor *learnt_tensors(const yd__model *model)
{
    test_tensor *tensors = test_alloc((size_t)model->tensor_count + 1, sizeof *tensors);
    for (int i = 0, count = 0; i < model->tensor_count; i++) {
        const yd__tensor_info *tensor = &model->tensors[i];
        if (tensor->offset < yd__model_trainable_count(model))
            tensors[count++] =
                (test_tensor){test_format("%s", tensor->key), tensor->offset, tensor->count};
    }
    return tensors;
}

test_saved_run test_read_run(const char *path)
{
    test_saved_run run;
    yd__buffer bytes = YD__ZERO;
    yd__checkpoint *checkpoint = NULL;
    yd__model *model = NULL;
    CHECK_OK(yd__checkpoint_read_file(path, &bytes, &test_error));
    CHECK_OK(yd__checkpoint_parse(&bytes, path, &checkpoint, &test_error));
    CHECK_OK(yd__checkpoint_build_model(checkpoint, 0, 0, &model, &test_error));
    CHECK_OK(yd__checkpoint_read_state(checkpoint, model, &run.state, &test_error));
    run.value_count = yd__model_param_count(model);
    run.moment_count = yd__model_trainable_count(model);
    run.values = copy_floats(run.state.params, run.value_count);
    run.moments = copy_floats(run.state.first_moments, run.moment_count);
    run.tensors = learnt_tensors(model);
    yd__model_free(model);
    yd__checkpoint_close(checkpoint);
    return run;
}

double test_relative_distance(const float *got, const float *wanted, size_t count)
{
    double difference = 0, length = 0;
    for (size_t i = 0; i < count; i++) {
        difference += ((double)got[i] - wanted[i]) * ((double)got[i] - wanted[i]);
        length += (double)wanted[i] * wanted[i];
    }
    return sqrt(difference / length);
}
