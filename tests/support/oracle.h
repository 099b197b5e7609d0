/* The layers by their definitions, in double and on dense channels-last arrays, and checks of a
 * device's results against them. */
#ifndef TESTS_SUPPORT_ORACLE_H
#define TESTS_SUPPORT_ORACLE_H

#include "support/devices.h"

double oracle_activation(yd__activation activation, double u);
double *oracle_widen(const float *values, size_t count);

/* Fails unless each value is within `tolerance` of the wanted one, relative to the largest. */
void oracle_check(const char *what, const float *got, const double *wanted, size_t count,
                  double tolerance);

/* A forward pass, which reads the array that is being differentiated. */
typedef void (*oracle_forward)(const void *context, double *outputs);

/* Checks a gradient by central differences of sum(output * output_gradient), at up to 24 inputs. */
void oracle_check_gradient(const char *what, oracle_forward forward, const void *context,
                           const float *output_gradient, size_t outputs, double *input,
                           const float *input_gradient, size_t inputs);

/* got - start, for an op that adds to what was there. */
float *oracle_added(const float *got, const float *start, size_t count);

#endif
