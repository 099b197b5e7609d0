/* What a replaced file keeps, and the forms of a path that leave the program. */
#include "base/file.h"
#include "support/program.h"

#include <sys/stat.h>
#include <unistd.h>

static yd__arena arena;
static char text[] = "new";
static const yd__buffer contents = {text, 3, sizeof text, false};

static unsigned mode_of(const char *path)
{
    struct stat facts;
    CHECK_EQ(stat(path, &facts), 0);
    return facts.st_mode & 0777;
}

static void make_file(const char *path, mode_t mode)
{
    unlink(path);
    test_write_file(path, "old");
    CHECK_EQ(chmod(path, mode), 0);
}

TEST(a_replaced_file_keeps_its_mode_whatever_the_umask)
{
    static const mode_t modes[] = {0600, 0400, 0664, 0750};
    umask(022);
    for (int i = 0; i < YD__COUNT(modes); i++) {
        make_file("file", modes[i]);
        CHECK_OK(yd__file_write("file", &contents, &test_error));
        CHECK_INT(mode_of("file"), modes[i]);
        CHECK_OK(yd__file_replace("file", "newer", 5, &test_error));
        CHECK_INT(mode_of("file"), modes[i]);
        CHECK_TEXT(test_read_file("file", NULL), "newer");
    }
}

TEST(a_replaced_file_keeps_its_owner_and_group)
{
    struct stat facts;
    make_file("file", 0640);
    if (chown("file", 1234, 5678) != 0) test_skip("needs the right to give a file away");
    CHECK_OK(yd__file_write("file", &contents, &test_error));
    CHECK_EQ(stat("file", &facts), 0);
    CHECK_EQ(facts.st_uid, 1234);
    CHECK_EQ(facts.st_gid, 5678);
}

TEST(a_kept_or_derived_file_is_as_private_as_its_source)
{
    umask(022);
    for (int is_kept_private = 0; is_kept_private < 2; is_kept_private++) {
        make_file("last", is_kept_private ? 0644 : 0600);
        make_file("previous", is_kept_private ? 0600 : 0644);
        CHECK_OK(yd__file_write_with_backup("last", &contents, "previous", &contents, &test_error));
        CHECK_INT(mode_of("last"), is_kept_private ? 0644 : 0600);
        CHECK_INT(mode_of("previous"), 0600);
    }
    make_file("source", 0440);
    CHECK_OK(yd__file_write_mode("new", &contents, yd__file_inherited_mode("source"), &test_error));
    CHECK_INT(mode_of("new"), 0640);
}

TEST(a_relative_path_names_no_folder_above_the_common_one)
{
    const char *top = yd__path_absolute(&arena, ".");
    test_write_file("data/set.yaml", "");
    test_write_file("dat/a/file", "");
    CHECK_TEXT(yd__path_relative(&arena, test_format("%s/data/set.yaml", top)), "data/set.yaml");
    CHECK_TEXT(yd__path_relative(&arena, top), ".");
    CHECK_EQ(chdir("dat/a"), 0);
    CHECK_TEXT(yd__path_relative(&arena, test_format("%s/data/set.yaml", top)),
               "../../data/set.yaml");
    CHECK_TEXT(yd__path_relative(&arena, top), "../..");
    CHECK_TEXT(yd__path_relative(&arena, "/no-such-top/user/set.yaml"), "set.yaml");
}

TEST(a_path_for_the_shell_comes_back_as_it_was)
{
    static const char *const paths[] = {"my run (2);id", "it's '' $HOME `id` \\", "~/a*", "a\nb",
                                        ""};
    CHECK_TEXT(yd__path_for_shell(&arena, "runs/exp-2/last.pt"), "runs/exp-2/last.pt");
    CHECK_TEXT(yd__path_for_shell(&arena, "-x/last.pt"), "./-x/last.pt");
    for (int i = 0; i < YD__COUNT(paths); i++) {
        const char *command =
            test_format("printf '[%%s]' %s", yd__path_for_shell(&arena, paths[i]));
        CHECK_TEXT(test_finish(test_start_shell(command)).out, test_format("[%s]", paths[i]));
    }
}
