#include "api.h"
#include "base/thread.h"
#include "dist/door.h"
#include "support/ranks.h"

#include <errno.h>
#include <poll.h>

static const char *expected_refusal;

static void join_and_sum(const test_rank *rank)
{
    yd__group *group = NULL;
    double one = 1;
    CHECK_OK(yd__group_join(&rank->launch, &rank->settings, &group, &test_error));
    CHECK_INT(yd__group_rank(group), rank->launch.rank);
    CHECK_OK(yd__group_sum_doubles(group, &one, 1, &test_error));
    CHECK_NEAR(one, rank->launch.world_size, 0);
    yd__group_leave(group);
}

static void be_refused(const test_rank *rank)
{
    yd__group *group = NULL;
    CHECK_REFUSED(yd__group_join(&rank->launch, &rank->settings, &group, &test_error),
                  expected_refusal);
    CHECK(!group);
}

static pid_t start_other(test_rank first, int rank, void (*run)(const test_rank *rank))
{
    test_rank other = test_other_rank(first, rank);
    return test_start_rank(&other, run);
}

static yd__patience long_patience(void)
{
    yd__patience patience = {yd__seconds() + YD__JOIN_SECONDS, NULL};
    return patience;
}

static int dial(const char *host, int port)
{
    yd__address address;
    yd__patience patience = long_patience();
    CHECK_OK(yd__address_resolve(host, port, &address, &test_error));
    return yd__socket_connect(&address, &patience);
}

static int dial_and_send(const test_rank *first, const void *bytes, size_t size)
{
    yd__patience patience = long_patience();
    int fd = dial(first->launch.address, first->launch.port);
    CHECK(fd >= 0 && yd__socket_send_all(fd, bytes, size, &patience));
    return fd;
}

static yd__hello hello_of(int rank, int world_size)
{
    yd__hello hello = {YD__WIRE_MAGIC, 0, rank, world_size, 1, YOLODIST_VERSION, "visitor"};
    return hello;
}

TEST(rank_0_may_come_last_and_bind_the_port_itself)
{
    test_rank first = test_new_job(3);
    strcpy(first.launch.address, "localhost");
    yd__socket_close(&first.launch.listener);
    for (int restart = 0; restart < 2; restart++) {
        pid_t second = start_other(first, 1, join_and_sum);
        pid_t third = start_other(first, 2, join_and_sum);
        poll(NULL, 0, 100);
        join_and_sum(&first);
        test_await_success(second);
        test_await_success(third);
    }
}

/* 127.0.0.2 is this machine too, and would reach a listener on every interface. */
TEST(a_loopback_address_is_the_only_one_listened_on)
{
    test_rank first = test_new_job(2);
    yd__socket_close(&first.launch.listener);
    pid_t host = test_start_rank(&first, join_and_sum);
    while (dial("127.0.0.1", first.launch.port) < 0) poll(NULL, 0, 5);
    CHECK(dial("127.0.0.2", first.launch.port) < 0 && errno == ECONNREFUSED);
    test_await_success(start_other(first, 1, join_and_sum));
    test_await_success(host);
}

TEST(strays_do_not_harm_the_job)
{
    static const char request[] = "GET / HTTP/1.1\r\n\r\n";
    test_rank first = test_new_job(2);
    yd__hello impossible = hello_of(7, 2), negative = hello_of(-1, 2), foreign = hello_of(1, 2);
    foreign.job = 99;
    pid_t host = test_start_rank(&first, join_and_sum);
    for (int i = 0; i < 50; i++) dial_and_send(&first, "", 0);
    int fd = dial_and_send(&first, "", 0);
    yd__socket_close(&fd);
    dial_and_send(&first, &foreign, sizeof foreign / 2);
    int dropped[] = {dial_and_send(&first, request, sizeof request),
                     dial_and_send(&first, &impossible, sizeof impossible),
                     dial_and_send(&first, &negative, sizeof negative),
                     dial_and_send(&first, &foreign, sizeof foreign)};
    for (int i = 0; i < YD__COUNT(dropped); i++) {
        yd__patience patience = long_patience();
        char byte = 0;
        CHECK(!yd__socket_receive_all(dropped[i], &byte, 1, &patience) && errno == ECONNRESET);
    }
    test_await_success(start_other(first, 1, join_and_sum));
    test_await_success(host);
}

TEST(missing_ranks_are_named_to_those_that_came)
{
    test_rank first = test_new_job(4), patient = test_other_rank(first, 2);
    first.settings.join_seconds = 1.5;
    expected_refusal = "ranks 1, 3 of 4 did not join at 127.0.0.1";
    pid_t host = test_start_rank(&first, be_refused);
    be_refused(&patient);
    test_await_success(host);
}

TEST(a_missing_rank_0_is_named)
{
    test_rank first = test_new_job(2), second = test_other_rank(first, 1);
    CHECK(shutdown(first.launch.listener, SHUT_RD) == 0);
    second.settings.join_seconds = 0.2;
    expected_refusal = "rank 0 did not appear at 127.0.0.1";
    be_refused(&second);
}

TEST(a_duplicate_rank_is_named_to_both)
{
    test_rank first = test_new_job(3);
    expected_refusal = "rank 1 joined twice";
    pid_t children[3];
    children[0] = test_start_rank(&first, be_refused);
    for (int i = 1; i < 3; i++) children[i] = start_other(first, 1, be_refused);
    for (int i = 0; i < 3; i++) test_await_success(children[i]);
}

TEST(a_second_rank_0_finds_the_port_taken)
{
    test_rank twin = test_other_rank(test_new_job(2), 0);
    expected_refusal = test_format("port %d is taken", twin.launch.port);
    be_refused(&twin);
}

TEST(another_world_size_is_named)
{
    test_rank first = test_new_job(2), second = test_other_rank(first, 2);
    second.launch.world_size = 3;
    expected_refusal = "has WORLD_SIZE 3, but rank 0 has 2";
    pid_t host = test_start_rank(&first, be_refused);
    be_refused(&second);
    test_await_success(host);
}

TEST(another_version_is_named)
{
    test_rank first = test_new_job(2);
    yd__hello hello = hello_of(1, 2);
    strcpy(hello.version, "0.0.1\n");
    dial_and_send(&first, &hello, sizeof hello);
    expected_refusal = "rank 1 (host visitor) runs yolodist 0.0.1?, but rank 0 runs";
    be_refused(&first);
}

TEST(a_rank_that_dies_while_waiting_is_named)
{
    test_rank first = test_new_job(3);
    yd__hello hello = hello_of(2, 3);
    int fd = dial_and_send(&first, &hello, sizeof hello);
    yd__socket_close(&fd);
    expected_refusal = "rank 2 (host visitor, joining) died";
    be_refused(&first);
}

static void answer_with_junk(const test_rank *rank)
{
    static const char junk[4096] = "HTTP/1.1 400 Bad Request";
    yd__patience patience = long_patience();
    yd__address caller;
    yd__hello hello;
    int fd = -1;
    while ((fd = yd__socket_accept(rank->launch.listener, &caller)) < 0) poll(NULL, 0, 5);
    CHECK(yd__socket_receive_all(fd, &hello, sizeof hello, &patience));
    CHECK(yd__socket_send_all(fd, junk, sizeof junk, &patience));
}

TEST(another_program_on_the_port_is_not_taken_for_rank_0)
{
    test_rank first = test_new_job(2), second = test_other_rank(first, 1);
    pid_t server = test_start_rank(&first, answer_with_junk);
    expected_refusal = "another program may hold that port";
    be_refused(&second);
    test_await_success(server);
}

TEST(a_stop_request_ends_the_wait)
{
    static const volatile sig_atomic_t stop_signal = SIGINT;
    test_rank first = test_new_job(2);
    yd__group *group = NULL;
    first.settings.stop_signal = &stop_signal;
    test_rank second = test_other_rank(first, 1);
    CHECK_INT(yd__group_join(&second.launch, &second.settings, &group, &test_error),
              YD__ERR_INTERRUPTED);
    CHECK_INT(yd__group_join(&first.launch, &first.settings, &group, &test_error),
              YD__ERR_INTERRUPTED);
}
