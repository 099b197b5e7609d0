/* Holds up whoever opens a file, as a hung disk would, by putting a pipe in its place. */
#ifndef TESTS_SUPPORT_GATE_H
#define TESTS_SUPPORT_GATE_H

#include <stddef.h>

typedef struct test_gate {
    const char *path, *contents;
    size_t size;
    int pipe;
} test_gate;

/* The file need not exist, and then reads as empty. */
test_gate test_gate_shut(const char *path);
/* Returns once a reader is held up. */
void test_gate_await(test_gate *gate);
/* After test_gate_await: puts the file back, and gives the reader its contents. */
void test_gate_open(test_gate *gate);
/* The same, but the next reader is held up in turn. */
void test_gate_pass(test_gate *gate);

#endif
