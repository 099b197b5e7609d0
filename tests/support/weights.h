/* Small .pt files for tests. */
#ifndef TESTS_SUPPORT_WEIGHTS_H
#define TESTS_SUPPORT_WEIGHTS_H

#include "train/checkpoint/train_state.h"

/* Values that fp16 holds exactly, with BN unlike a new model's and logits of a lively size. */
float *test_trained_values(const yd__model *model);
void test_write_weights(const char *path, const yd__model *model, const float *values,
                        const char *const *names);

/* A file's pickled tree, to be changed and written back. It lives until the test ends. */
yd__value *test_read_pickled(const char *path);
void test_write_pickled(const char *path, yd__value *root);
/* The module at a path such as "model.4.cv1.bn", below a pickled model. */
yd__value *test_pickled_module(const yd__value *model, const char *path);

#endif
