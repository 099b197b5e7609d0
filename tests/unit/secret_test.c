/* Who may join a job: where its secret comes from, and what holds without one. */
#include "base/file.h"
#include "dist/bootstrap/master.h"
#include "dist/token.h"
#include "support/ranks.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define SECRET_FILE ".config/yolodist/token"

static void join(const test_rank *rank)
{
    yd_group *group = NULL;
    CHECK_OK(yd__group_join(&rank->launch, &rank->settings, &group, &test_error));
    yd_group_destroy(group);
}

static void check_refused(test_rank rank, const char *reason)
{
    yd_group *group = NULL;
    CHECK_REFUSED(yd__group_join(&rank.launch, &rank.settings, &group, &test_error), reason);
}

static void check_pair_meets(test_rank first)
{
    const test_rank second = test_other_rank(first, 1);
    const pid_t host = test_start_rank(&first, join);
    join(&second);
    test_await_success(host);
}

static void move_home(const char *home)
{
    CHECK_EQ(unsetenv("XDG_CONFIG_HOME"), 0);
    CHECK_EQ(setenv("HOME", home, 1), 0);
}

/* Not even root can make a folder under a file. */
static void make_home_unwritable(void)
{
    test_write_file("file", "");
    move_home("file");
}

static bool is_secret(yd__token token, const char *text)
{
    const yd__token wanted = yd__token_of(text);
    return token.is_set && memcmp(token.key, wanted.key, sizeof token.key) == 0;
}

static int start_line[2];

static void read_secret_at_the_start(const test_rank *rank)
{
    yd__token token;
    char byte = 0;
    CHECK_EQ(close(start_line[1]), 0);
    CHECK_EQ(read(start_line[0], &byte, 1), 0);
    CHECK_OK(yd__secret_file_read(&token, &test_error));
    test_write_bytes(test_format("key%d", rank->launch.rank), token.key, sizeof token.key);
}

TEST(ranks_that_start_at_once_make_one_private_file)
{
    pid_t children[16];
    struct stat facts;
    umask(0);
    CHECK_EQ(pipe(start_line), 0);
    for (int i = 0; i < YD__COUNT(children); i++) {
        test_rank rank = {.launch = {.rank = i, .listener = -1}};
        children[i] = test_start_rank(&rank, read_secret_at_the_start);
    }
    CHECK_EQ(close(start_line[1]), 0);
    for (int i = 0; i < YD__COUNT(children); i++) test_await_success(children[i]);
    const yd__token saved = yd__token_of(test_read_file(SECRET_FILE, NULL));
    for (int i = 0; i < YD__COUNT(children); i++)
        CHECK_BYTES(test_read_file(test_format("key%d", i), NULL), saved.key, sizeof saved.key);
    CHECK_EQ(stat(SECRET_FILE, &facts), 0);
    CHECK_INT(facts.st_mode & 0777, 0600);
    CHECK_INT(facts.st_size, 33);
    CHECK_EQ(unlink(SECRET_FILE), 0);
    CHECK_EQ(rmdir(".config/yolodist"), 0); /* nothing else is there */
}

TEST(a_file_of_the_users_making_counts_unless_it_is_open_or_empty)
{
    yd__token token;
    CHECK_EQ(setenv("XDG_CONFIG_HOME", "relative", 1), 0);
    test_write_file(SECRET_FILE, "my words\r\n");
    CHECK_EQ(chmod(SECRET_FILE, 0640), 0);
    CHECK_REFUSED(yd__secret_file_read(&token, &test_error), "token is open to other users");
    CHECK_EQ(chmod(SECRET_FILE, 0600), 0);
    CHECK_OK(yd__secret_file_read(&token, &test_error));
    CHECK(is_secret(token, "my words"));
    CHECK_EQ(truncate(SECRET_FILE, 0), 0);
    CHECK_REFUSED(yd__secret_file_read(&token, &test_error), "token is empty");
}

static void join_and_keep_log(const test_rank *rank)
{
    join(rank);
    test_write_file("log", test_logged());
}

TEST(several_machines_need_the_same_home_or_variable)
{
    test_rank first = test_new_job(2);
    first.launch.local_size = 1;
    first.settings.log = &test_log;
    test_rank second = test_other_rank(first, 1);
    const pid_t host = test_start_rank(&first, join_and_keep_log);
    move_home("elsewhere");
    for (int i = 0; i < 2; i++) check_refused(second, "lacks its secret; set YOLODIST_TOKEN");
    make_home_unwritable();
    check_refused(second, "needs a secret, so set YOLODIST_TOKEN");
    second.launch.token = yd__token_of(test_read_file(SECRET_FILE, NULL));
    join(&second);
    test_await_success(host);
    const char *log = test_read_file("log", NULL);
    CHECK_CONTAINS(log,
                   "warning: refused a connection from 127.0.0.1, which lacks this job's secret");
    CHECK_TEXT(strchr(log, '\n'), "\n"); /* once */
}

TEST(one_machine_needs_no_home)
{
    for (int local_size = 0; local_size <= 2; local_size += 2) {
        test_rank first = test_new_job(2);
        first.launch.local_size = local_size;
        check_pair_meets(first);
    }
    CHECK(!yd__is_folder(".config"));
    /* Nothing says that this job is on one machine: the name is no plain loopback address. */
    test_rank first = test_new_job(2);
    strcpy(first.launch.address, "0x7f000001");
    make_home_unwritable();
    check_pair_meets(first);
}

static void be_refused_as_another_user(const test_rank *rank)
{
    enum { NOBODY = 65534 };
    if (setuid(NOBODY) != 0) _exit(EXIT_FAILURE);
    check_refused(*rank, "refused this rank");
    _exit(EXIT_SUCCESS); /* a leak checker could not trace this process */
}

TEST(on_one_machine_another_user_cannot_join)
{
    test_write_file("probe", "");
    if (geteuid() != 0 || chown("probe", 65534, 0) != 0) test_skip("needs to become another user");
    test_rank first = test_new_job(2), second = test_other_rank(first, 1);
    const pid_t host = test_start_rank(&first, join);
    test_await_success(test_start_rank(&second, be_refused_as_another_user));
    join(&second);
    test_await_success(host);
}

TEST(a_request_that_is_relayed_to_another_port_is_refused)
{
    const yd__launch launch = {
        .port = 20001, .port_rule = YD__PORT_OR_NEXT, .job_id = 7, .token = yd__token_of("s")};
    const yd__auth_request direct = yd__handshake_request(&launch, 20001, 5);
    yd__auth_request relayed = yd__handshake_request(&launch, 20000, 5);
    CHECK_INT(yd__handshake_reply(&launch, -1, &direct, 9).result, YD__AUTH_ACCEPTED);
    CHECK_INT(yd__handshake_reply(&launch, -1, &relayed, 9).result, YD__AUTH_OTHER_JOB);
    relayed.job_id = direct.job_id;
    const yd__auth_reply refusal = yd__handshake_reply(&launch, -1, &relayed, 9);
    CHECK_EQ(refusal.result, YD__AUTH_OTHER_SECRET);
    CHECK_EQ(refusal.nonce, 0);
    CHECK_EQ(refusal.mac, 0);
}

TEST(a_rank_0_that_cannot_prove_the_secret_is_not_followed)
{
    const yd__launch launch = {.token = yd__token_of("s")};
    const yd__auth_request request = yd__handshake_request(&launch, 1, 5);
    const yd__auth_request later = yd__handshake_request(&launch, 1, 7);
    const yd__auth_reply reply = yd__handshake_reply(&launch, -1, &request, 9);
    CHECK_INT(yd__handshake_check(&launch, -1, &request, &reply), YD__AUTH_ACCEPTED);
    CHECK_INT(yd__handshake_check(&launch, -1, &later, &reply), YD__AUTH_OTHER_JOB);
}

static const char *listened_on(const char *name, const char *resolved)
{
    yd__launch launch = YD__ZERO;
    yd__address address;
    int port = 0, listener = -1;
    char *text = test_alloc(INET6_ADDRSTRLEN, 1);
    memcpy(launch.address, name, strlen(name));
    CHECK_OK(yd__address_resolve(resolved, 0, &address, &test_error));
    CHECK_OK(yd__master_listen(&launch, &address, &port, &listener, &test_error));
    CHECK(yd__socket_own_address(listener, &address));
    CHECK_EQ(close(listener), 0);
    yd__address_format(&address, text);
    return text;
}

TEST(every_interface_is_listened_on_only_where_the_address_will_not_do)
{
    CHECK_TEXT(listened_on("localhost", "127.0.0.1"), "127.0.0.1");
    CHECK_TEXT(listened_on("node0", "127.0.1.1"), "0.0.0.0");
    CHECK_TEXT(listened_on("node0", "203.0.113.9"), "0.0.0.0"); /* reserved for examples */
}
