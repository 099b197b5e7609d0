#include "support/gate.h"

#include "base/file.h"
#include "support/test.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

test_gate test_gate_shut(const char *path)
{
    test_gate gate = {path, "", 0, -1};
    if (!yd__is_file(path)) test_write_file(path, "");
    gate.contents = test_read_file(path, &gate.size);
    CHECK_EQ(mkfifo(".gate", 0600), 0);
    CHECK_EQ(rename(".gate", path), 0);
    return gate;
}

void test_gate_await(test_gate *gate)
{
    gate->pipe = open(gate->path, O_WRONLY | O_CLOEXEC);
    CHECK_GE(gate->pipe, 0);
}

static void release_reader(test_gate *gate)
{
    CHECK_EQ(rename(".gate", gate->path), 0);
    void (*handler)(int) = signal(SIGPIPE, SIG_IGN); /* the reader may have been killed */
    (void)!write(gate->pipe, gate->contents, gate->size);
    signal(SIGPIPE, handler);
    close(gate->pipe);
}

void test_gate_open(test_gate *gate)
{
    test_write_bytes(".gate", gate->contents, gate->size);
    release_reader(gate);
}

void test_gate_pass(test_gate *gate)
{
    CHECK_EQ(mkfifo(".gate", 0600), 0);
    release_reader(gate);
}
