/* The types of a program's own options: from arguments, from YAML and from a checkpoint. */
#include "support/library.h"

static struct {
    int verbose, shuffle, optimizer, width;
    yd_int_list hidden;
    const char *data, *title;
    double rate;
} v;

static const yd_option own[] = {
    {"verbose", YD_OPTION_PLACEMENT, YD_ARG_SWITCH, &v.verbose, 0, 0, NULL, NULL},
    {"shuffle", YD_OPTION_RUN, YD_ARG_SWITCH, &v.shuffle, 0, 0, NULL, NULL},
    {"optimizer", YD_OPTION_RUN, YD_ARG_CHOICE, &v.optimizer, 0, 0, "sgd|adam|off", NULL},
    {"net.layer-width", YD_OPTION_RUN, YD_ARG_INT, &v.width, 1, INFINITY, NULL, NULL},
    {"net.hidden", YD_OPTION_RUN, YD_ARG_INTS, &v.hidden, -1, 99, NULL, NULL},
    {"data", YD_OPTION_RUN, YD_ARG_PATH, &v.data, 0, 0, NULL, NULL},
    {"title", YD_OPTION_RUN, YD_ARG_TEXT, &v.title, 0, 0, NULL, NULL},
    {"rate", YD_OPTION_ADJUSTABLE, YD_ARG_REAL, &v.rate, 0, 1, NULL, NULL},
    {"config", YD_OPTION_PLACEMENT, YD_ARG_YAML, NULL, 0, 0, NULL, NULL}};

static yd_options *open_options(const char *line)
{
    yd_options *options = api_options(YD_FOR_GROUP, "");
    memset(&v, 0, sizeof v);
    v.shuffle = v.width = v.hidden.count = 1;
    v.data = "points.bin";
    for (int i = 0; i < YD__COUNT(own); i++) API_OK(yd_options_add(options, &own[i], &api_error));
    API_OK(api_parse(options, line));
    return options;
}

TEST(own_switches_choices_lists_and_paths_are_parsed_or_left_alone)
{
    yd_options *options =
        open_options("--verbose --shuffle false --optimizer Adam --net.hidden 8 -1 --data=a/b.bin");
    const char *const refused[][2] = {
        {"--verbose maybe", "--verbose must be one of false|true, not 'maybe'"},
        {"--optimizer lion", "must be one of sgd|adam|off, not 'lion'"},
        {"--optimizer", "takes one value"},
        {"--net.hidden 5 100", "from -1 to 99, not '100'"},
        {"--net.layer-width 2147483648", "from 1 to 2147483647"},
        {"--data ''", "--data cannot be empty"},
        {"--data a\r", "control character 0x0D"}};
    for (int i = 0; i < YD__COUNT(refused); i++)
        API_REFUSED(api_parse(options, refused[i][0]), YD_ERR_ARG, refused[i][1]);
    CHECK_EQ(v.verbose, 1);
    CHECK_EQ(v.shuffle, 0);
    CHECK_EQ(v.optimizer, 1);
    CHECK_EQ(v.hidden.count, 2);
    CHECK_EQ(v.hidden.items[0], 8);
    CHECK_EQ(v.hidden.items[1], -1);
    CHECK_TEXT(v.data, "a/b.bin");
    API_OK(yd_options_set(options, "net.hidden", "1 2 3", &api_error));
    CHECK_EQ(v.hidden.count, 3);
    yd_options_destroy(options);
}

TEST(own_yaml_has_sections_and_yields_to_the_arguments)
{
    test_write_file("a.yaml", "verbose: yes\noptimizer: off\ntitle: no\nrate: 0.5\n"
                              "net:\n  layer_width: 7\n  hidden: []\n");
    yd_options *options = open_options("--rate 0.25 --config a.yaml");
    CHECK_EQ(v.verbose, 1);
    CHECK_EQ(v.optimizer, 2);
    CHECK_TEXT(v.title, "no");
    CHECK_EQ(v.rate, 0.25);
    CHECK_EQ(v.width, 7);
    CHECK_EQ(v.hidden.count, 0);
    const char *const refused[][2] = {
        {"net:\n  hidden: [1]\n  depth: 2\n", "b.yaml:3: unknown option --net.depth"},
        {"rate: {a: 1}\n", "b.yaml:1: an option has one value"},
        {"config: b.yaml\n", "b.yaml:1: --config cannot be given in a file of options"}};
    for (int i = 0; i < YD__COUNT(refused); i++) {
        test_write_file("b.yaml", refused[i][0]);
        API_REFUSED(api_parse(options, "--config b.yaml"), YD_ERR_ARG, refused[i][1]);
    }
    API_REFUSED(api_parse(options, "--config c.yaml"), YD_ERR_IO, "c.yaml");
    yd_options_destroy(options);
}

static yd_status resume(yd_group *group, yd_options *options)
{
    yd_checkpoint *checkpoint;
    const yd_status status = yd_checkpoint_open(group, "run.zip", options, &checkpoint, &api_error);
    yd_checkpoint_close(checkpoint);
    return status;
}

TEST(own_options_of_every_type_are_restored_or_refused)
{
    yd_group *group;
    yd_options *options =
        open_options("--shuffle false --optimizer off --net.hidden 4 5 --data a/b");
    API_OK(yd_group_create(options, &group, &api_error));
    API_OK(yd_checkpoint_save(group, "run.zip", options, NULL, 0, &api_error));
    yd_options_destroy(options);

    options = open_options("");
    API_OK(resume(group, options));
    CHECK_EQ(v.shuffle, 0);
    CHECK_EQ(v.optimizer, 2);
    CHECK_EQ(v.hidden.count, 2);
    CHECK_EQ(v.hidden.items[1], 5);
    CHECK_TEXT(v.data, "a/b");
    yd_options_destroy(options);

    options = open_options("--shuffle --optimizer sgd --net.hidden 4 --data b");
    API_REFUSED(resume(group, options), YD_ERR_RESUME,
                "--shuffle: the run has false, this command true; --optimizer: the run has off, "
                "this command sgd; --net.hidden: the run has 4 5, this command 4; --data: the run "
                "has a/b, this command b");
    yd_options_destroy(options);
    yd_group_destroy(group);
}

TEST(own_options_that_are_declared_wrongly_are_refused)
{
    int two = 2;
    yd_int_list list = {1, {7}}, overfull = {YD_INT_LIST_MAX + 1, {0}};
    const yd_option_kind run = YD_OPTION_RUN;
    const struct {
        yd_option option;
        const char *message;
    } cases[] = {
        {{NULL, run, YD_ARG_INT, &two, 0, 9, NULL, NULL}, "name is NULL"},
        {{"a", run, YD_ARG_INT, NULL, 0, 9, NULL, NULL}, "variable is NULL"},
        {{"a", run, 0, &two, 0, 9, NULL, NULL}, "0 is no type"},
        {{"a", run, YD_ARG_INT, &two, NAN, 9, NULL, NULL}, "the default of --a is 2"},
        {{"a", run, YD_ARG_SWITCH, &two, 0, 0, NULL, NULL}, "not from 0 to 1"},
        {{"a", run, YD_ARG_CHOICE, &two, 0, 0, "x|y", NULL}, "not from 0 to 1"},
        {{"a", run, YD_ARG_CHOICE, &two, 0, 0, NULL, NULL}, "needs choices"},
        {{"a", run, YD_ARG_CHOICE, &two, 0, 0, "x||y", NULL}, "needs choices"},
        {{"a", run, YD_ARG_CHOICE, &two, 0, 0, "x, y, z", NULL}, "needs choices"},
        {{"a", run, YD_ARG_INTS, &list, 0, 5, NULL, NULL}, "the default of --a is 7"},
        {{"a", run, YD_ARG_INTS, &overfull, 0, 5, NULL, NULL}, "has 1025 numbers"},
        {{"a", run, YD_ARG_YAML, NULL, 0, 0, NULL, NULL}, "add it as YD_OPTION_PLACEMENT"}};
    yd_options *options = api_options(YD_FOR_GROUP, "");
    for (int i = 0; i < YD__COUNT(cases); i++)
        API_REFUSED(yd_options_add(options, &cases[i].option, &api_error), YD_ERR_ARG,
                    cases[i].message);
    API_REFUSED(yd_options_add(options, NULL, &api_error), YD_ERR_ARG, "option is NULL");
    API_REFUSED(yd_options_add(NULL, own, &api_error), YD_ERR_ARG, "options is NULL");
    yd_options_destroy(options);
}
