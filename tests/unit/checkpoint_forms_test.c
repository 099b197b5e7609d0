/* The forms that YOLOv5's releases and forks give a .pt file, made by changing one of ours. */
#include "base/text.h"
#include "base/yaml.h"
#include "infer/pt/torch.h"
#include "support/models.h"
#include "support/test.h"
#include "support/weights.h"
#include "train/checkpoint/torch_write.h"

static yd__arena arena;
static yd__model *model, *loaded;
static yd__checkpoint *checkpoint;
static float *values;
static yd__value *root, *stored;

/* Of the models of v4.0, with BottleneckCSP from their hub folder and a kernel given as a pair. */
static const char old_yaml[] = "nc: 2\ndepth_multiple: 0.33\nwidth_multiple: 0.125\n"
                               "anchors: [[10, 13, 16, 30], [30, 61, 62, 45]]\n"
                               "backbone:\n"
                               "- [-1, 1, Focus, [64, 3]]\n"
                               "- [-1, 1, Conv, [128, [3, 3], [2, 2]]]\n"
                               "- [-1, 3, BottleneckCSP, [128]]\n"
                               "- [-1, 1, Conv, [128, 3, 2]]\n"
                               "- [-1, 1, SPP, [128, [5, 9, 13]]]\n"
                               "head:\n"
                               "- [-1, 3, C3, [128, False]]\n"
                               "- [[2, 5], 1, Detect, [nc, anchors]]\n";

static void pickle_the_model(void)
{
    static const char *const names[] = {"ant", "bee"};
    values = test_trained_values(model);
    test_write_weights("a.pt", model, values, names);
    root = test_read_pickled("a.pt");
    stored = yd__value_get(root, "model");
}

static void start(void)
{
    if (!model) CHECK_OK(test_build_model(old_yaml, &model));
    pickle_the_model();
}

static yd_status load(void)
{
    yd__buffer file = YD__ZERO;
    yd__checkpoint_close(checkpoint);
    yd__model_free(loaded);
    loaded = NULL;
    CHECK_OK(yd__torch_write(root, &arena, &file, &test_error));
    YD__TRY(yd__checkpoint_parse(&file, "a.pt", &checkpoint, &test_error));
    YD__TRY(yd__checkpoint_build_model(checkpoint, 0, 0, &loaded, &test_error));
    float *got = test_initial_values(loaded, 7);
    YD__TRY(yd__checkpoint_load(checkpoint, loaded, got, &test_error));
    CHECK_INT(yd__model_param_count(loaded), yd__model_param_count(model));
    CHECK_BYTES(got, values, yd__model_param_count(model) * sizeof *got);
    CHECK_TEXT(checkpoint->names[1], "bee");
    return YD_OK;
}

static yd__value *parse(const char *text)
{
    yd__value *value = NULL;
    CHECK_OK(yd__yaml_parse(text, strlen(text), "text", &arena, NULL, &value, &test_error));
    return value;
}

static void each_module(yd__value *module, void (*change)(yd__value *module))
{
    const yd__value *children = yd__value_get(module, "_modules");
    change(module);
    for (int i = 0; i < children->count; i++) each_module(children->items[i], change);
}

static void widen_weights(yd__value *module)
{
    const yd__value *parameters = yd__value_get(module, "_parameters");
    for (int i = 0; i < parameters->count; i++) {
        yd__tensor_data *tensor = parameters->items[i]->tensor;
        if (!tensor) continue;
        float *floats = test_alloc(tensor->count, sizeof *floats);
        yd__tensor_to_floats(tensor, floats);
        tensor->data = (const char *)floats;
        tensor->type = tensor->stored_type = YD__ELEMENT_FLOAT;
    }
}

TEST(checkpoint_of_v4_loads)
{
    static const float pixels[8] = {0};
    start();
    root = parse("{epoch: 3, training_results: text, optimizer: null, wandb_id: null}");
    yd__value_set(&arena, root, "model", stored);
    yd__value_set(&arena, stored, "names", parse("[ant, bee]"));
    each_module(stored, widen_weights);
    yd__value_set(&arena, yd__value_get(test_pickled_module(stored, "model.6"), "_buffers"),
                  "anchor_grid",
                  yd__tensor_new(&arena, YD__ELEMENT_FLOAT, pixels, 6, (int[]){2, 1, 2, 1, 1, 2}));
    yd__value *activation = test_pickled_module(stored, "model.2.act");
    activation->text = "torch.nn.modules.activation.LeakyReLU";
    yd__value_set_real(&arena, activation, "negative_slope", 0.1);
    CHECK_OK(load());
    int leaky = 0;
    for (int i = 0; i < loaded->node_count; i++) leaky += loaded->nodes[i].activation.slope == 0.1f;
    CHECK_EQ(leaky, 2);
    CHECK(!checkpoint->opt);
}

TEST(checkpoint_of_a_p6_model_loads)
{
    yd__value *yaml = NULL;
    CHECK_OK(yd__model_yaml_read("yolov5n6.yaml", &arena, NULL, &yaml, &test_error));
    yd__value_set_real(&arena, yaml, "width_multiple", 0.03);
    CHECK_OK(yd__model_build(yaml, "p6", 2, 0, &model, &test_error));
    pickle_the_model();
    CHECK_OK(load());
    CHECK_EQ(loaded->level_count, 4);
    CHECK_EQ(loaded->strides[3], 64);
}

static void use_sync_batch_norm(yd__value *module)
{
    if (yd__ends_with(module->text, "BatchNorm2d"))
        module->text = "torch.nn.modules.batchnorm.SyncBatchNorm";
}

TEST(checkpoint_of_several_gpus_has_its_names_in_the_ema)
{
    start();
    yd__value *trained = yd__value_get(test_read_pickled("a.pt"), "model");
    each_module(trained, use_sync_batch_norm);
    yd__value_set(&arena, trained, "names", parse("['0', '1']"));
    yd__value_set(&arena, root, "model", trained);
    yd__value_set(&arena, root, "ema", stored);
    CHECK_OK(load());
    each_module(stored, use_sync_batch_norm);
    CHECK_OK(load());
    yd__value_set_null(&arena, root, "model");
    CHECK_OK(load());
}

static void move_to_a_package(yd__value *module)
{
    if (yd__starts_with(module->text, "models."))
        module->text = test_format("ultralytics.yolov5.%s", module->text);
    if (yd__ends_with(module->text, ".SiLU")) module->text = "utils.activations.SiLU";
}

TEST(checkpoint_of_a_fork_loads_if_its_layers_are_standard)
{
    start();
    each_module(stored, move_to_a_package);
    CHECK_OK(load());
    stored->text = "__main__.FishFinder";
    yd__value_set(&arena, stored, "names", parse("{'1': bee, '0': ant}"));
    CHECK_OK(load());
    test_pickled_module(stored, "model.5")->text = "models.common.C3Attention";
    CHECK_REFUSED(load(), "model.5 is a models.common.C3Attention");
}

TEST(another_family_is_known_by_its_last_layer_too)
{
    static const char *const heads[][2] = {
        {"models.yolo.Segment", "a.pt: it holds a segmentation model"},
        {"models.common.Classify", "a classification model"},
        {"models.yolo.IDetect", "a YOLOv7 model"},
        {"models.yolo.DualDDetect", "a YOLOv9 model"},
    };
    start();
    for (int i = 0; i < YD__COUNT(heads); i++) {
        test_pickled_module(stored, "model.6")->text = heads[i][0];
        CHECK_REFUSED(load(), heads[i][1]);
    }
}
