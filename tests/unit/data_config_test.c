#include "base/file.h"
#include "data/config.h"
#include "support/test.h"

#include <unistd.h>

static yd__arena arena;
static yd__data_config config;

static yd__status read_yaml(const char *text, bool single_class)
{
    test_write_file("set/data.yaml", text);
    CHECK_OK(yd__make_folders("set/img/val", &test_error));
    return yd__data_config_read("set/data.yaml", single_class, &arena, &test_log, &config,
                                &test_error);
}

static const char *here(const char *relative)
{
    return test_format("%s/%s", yd__path_absolute(&arena, "."), relative);
}

static const char *val_path(const char *keys)
{
    CHECK_OK(read_yaml(test_format("%s\nnames: [ant]\n", keys), false));
    return config.splits[YD__DATA_VAL].paths[0];
}

TEST(data_config_keeps_names_as_typed)
{
    CHECK_OK(read_yaml("val: img/val\nnames: [no, 1, null, 007, 1.50, big bee]\n", false));
    const char *wanted[] = {"no", "1", "null", "007", "1.50", "big bee"};
    CHECK_INT(config.class_count, 6);
    for (int i = 0; i < 6; i++) CHECK_TEXT(config.names[i], wanted[i]);

    CHECK_OK(read_yaml("val: img/val\nnc: 2\nnames:\n  1: 蚂蚁\n  0: bee\n", false));
    CHECK_TEXT(config.names[0], "bee");
    CHECK_TEXT(config.names[1], "蚂蚁");
    CHECK_TEXT(test_logged(), "");
}

TEST(data_config_lets_names_overrule_nc)
{
    CHECK_OK(read_yaml("val: img/val\nnc: 1\nnames: [ant, bee]\ndownload: |\n  nc: 9\n", false));
    CHECK_INT(config.class_count, 2);
    CHECK_CONTAINS(test_logged(), "warning: set/data.yaml:2: `nc` is skipped");
}

TEST(data_config_has_a_single_class_mode)
{
    CHECK_OK(read_yaml("val: img/val\nnames: [ant, bee]\n", true));
    CHECK_INT(config.class_count, 1);
    CHECK_TEXT(config.names[0], "item");
    CHECK_OK(read_yaml("val: img/val\nnames: [ant]\n", true));
    CHECK_TEXT(config.names[0], "ant");
}

TEST(data_config_finds_splits)
{
    const char *val = here("set/img/val");
    CHECK_TEXT(val_path("val: ./img//val/"), val);
    CHECK_TEXT(val_path("val: img\\\\val"), val);
    CHECK_TEXT(val_path("path: img\nval: val\ntest: absent"), val);
    CHECK_TEXT(val_path("path: ../set/img\nval: val"), val);
    CHECK_TEXT(val_path(test_format("path: Q:\\pets\nval: %s", val)), val);
    CHECK_TEXT(test_logged(), "");
    CHECK_TEXT(val_path("path: set\nval: img/val"), val);
    CHECK_TEXT(val_path("val: ../img/val"), val);
    CHECK_TEXT(val_path("path: absent/folder\nval: ../img/val"), val);
    CHECK_CONTAINS(test_logged(), test_format("val: using %s for ../img/val", val));

    CHECK_OK(yd__make_folders("img/val", &test_error));
    CHECK_TEXT(val_path("val: img/val"), val);
    CHECK_TEXT(val_path("val: ../img/val"), here("img/val"));

    CHECK(symlink("img", "set/images") == 0);
    test_write_file("set/night.txt", "");
    CHECK_TEXT(val_path("val: [images/val, night.txt]\ntrain: day"), here("set/images/val"));
    CHECK_INT(config.splits[YD__DATA_VAL].count, 2);
    CHECK_TEXT(config.splits[YD__DATA_VAL].paths[1], here("set/night.txt"));
    CHECK_CONTAINS(config.splits[YD__DATA_TRAIN].problem, "data.yaml:2: the `train` images");
}

TEST(data_config_refuses_what_it_cannot_be_sure_of)
{
    const char *cases[][2] = {
        {"val: img/val\nnc: 2\n", "has no `names`"},
        {"val: img/val\nnames:\n  0:ant\n  1:bee\n", "`names` must be a list"},
        {"val: img/val\nnames: []\n", "data.yaml:2: `names` must be a list"},
        {"val: img/val\nnames:\n  0: ant\n  2: bee\n", "data.yaml:4: the keys of `names`"},
        {"val: img/val\nnames:\n  0: ant\n  1:\n", "class 1 needs a name"},
        {"val: img/val\nnames:\n- 0: ant\n", "class 0 needs a name"},
        {"train: img/val\nnames: [ant]\n", "has no `val`"},
        {"val: {a: b}\nnames: [ant]\n", "not a path"},
        {"val: \"img\\test\"\nnames: [ant]\n", "write `/`"},
        {"path: Q:\\pets\nval: img/val\nnames: [ant]\n", "set/Q:/pets/img/val, "},
        {"val: absent\nnames: [ant]\ndownload: touch ran\n", "`download` is never run"},
        {"val: img/val\nnames: [ant]\nkpt_shape: [4, 3]\n", "data.yaml:3: `kpt_shape`"},
        {"ant\nbee\n", "`train`, `val` and `names`"}};
    for (int i = 0; i < YD__COUNT(cases); i++)
        CHECK_REFUSED(read_yaml(cases[i][0], false), cases[i][1]);
    CHECK_REFUSED(yd__data_config_read("set", false, &arena, NULL, &config, &test_error),
                  "`train`, `val` and `names`");
}
