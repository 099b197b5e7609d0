/* What the runner and the tests' helpers share. */
#ifndef TESTS_SUPPORT_RUNNER_H
#define TESTS_SUPPORT_RUNNER_H

enum { TEST_EXIT_SKIPPED = 77 };

extern char test_repo_folder[]; /* where the runner was started */

#endif
