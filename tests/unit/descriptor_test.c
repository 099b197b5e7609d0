/* A host program keeps its own descriptors, and the programs that it starts get none of ours. */
#include "base/file.h"
#include "dist/socket.h"
#include "support/ranks.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/time.h>
#include <unistd.h>

enum { ROUNDS = 1000 };

static int watched;
static volatile sig_atomic_t was_inheritable;

static void look(int signal_number)
{
    const int saved = errno;
    if (fcntl(watched, F_GETFD) == 0) was_inheritable = signal_number;
    errno = saved;
}

/* A timer stands for the thread that starts a program between two of our system calls. */
static void watch_next_descriptor(void)
{
    const struct sigaction action = {.sa_handler = look, .sa_flags = SA_RESTART};
    const struct itimerval often = {{0, 200}, {0, 200}};
    watched = dup(STDERR_FILENO);
    CHECK_EQ(close(watched), 0);
    CHECK_EQ(sigaction(SIGALRM, &action, NULL), 0);
    CHECK_EQ(setitimer(ITIMER_REAL, &often, NULL), 0);
}

TEST(an_unnamed_file_is_never_inheritable)
{
    watch_next_descriptor();
    for (int i = 0; i < ROUNDS; i++) {
        CHECK_INT(yd__file_unnamed("."), watched);
        close(watched);
    }
    CHECK(!was_inheritable);
}

TEST(an_accepted_socket_is_never_inheritable)
{
    yd__deadline deadline = yd__deadline_after(300, NULL);
    const yd__launch host = test_new_job(1).launch;
    yd__address address, peer;
    CHECK_OK(yd__address_resolve(host.address, host.port, &address, &test_error));
    watch_next_descriptor();
    for (int i = 0; i < ROUNDS; i++) {
        const int caller = yd__socket_connect(&address, &deadline);
        const int moved = fcntl(caller, F_DUPFD_CLOEXEC, 0);
        CHECK_EQ(caller, watched);
        CHECK_GE(moved, 0);
        CHECK_EQ(close(caller), 0);
        while (yd__socket_accept(host.listener, &peer) != watched)
            CHECK(yd__deadline_has_time(&deadline));
        close(watched);
        close(moved);
    }
    CHECK(!was_inheritable);
}

TEST(a_stale_variable_does_not_close_the_hosts_file)
{
    test_rank first = test_new_job(2);
    yd_group *group = NULL;
    first.launch.listener = dup(STDERR_FILENO);
    CHECK_REFUSED(yd__group_join(&first.launch, &first.settings, &group, &test_error),
                  YD__LISTENER_VARIABLE);
    CHECK_EQ(close(first.launch.listener), 0);
}
