#include "support/oracle.h"

double oracle_activation(yd__activation activation, double u)
{
    switch (activation.kind) {
    case YD__ACT_SILU: return u / (1 + exp(-u));
    case YD__ACT_LEAKY_RELU: return u > 0 ? u : u * activation.slope;
    case YD__ACT_HARDSWISH: return u * fmin(fmax(u + 3, 0), 6) / 6;
    default: return u;
    }
}

double *oracle_widen(const float *values, size_t count)
{
    double *wide = test_alloc(count, sizeof *wide);
    for (size_t i = 0; i < count; i++) wide[i] = values[i];
    return wide;
}

void oracle_check(const char *what, const float *got, const double *wanted, size_t count,
                  double tolerance)
{
    double largest = 0;
    for (size_t i = 0; i < count; i++) largest = fmax(largest, fabs(wanted[i]));
    for (size_t i = 0; i < count; i++)
        if (!(fabs(got[i] - wanted[i]) <= tolerance * largest))
            FAIL("%s: element %zu is %.9g, not %.9g", what, i, got[i], wanted[i]);
}

void oracle_check_gradient(const char *what, oracle_forward forward, const void *context,
                           const float *output_gradient, size_t outputs, double *input,
                           const float *input_gradient, size_t inputs)
{
    const size_t probes = YD__MIN(inputs, 24);
    const double step = 1e-7;
    double *above = test_alloc(outputs, sizeof *above), *below = test_alloc(outputs, sizeof *below);
    double largest = 1e-3;
    for (size_t i = 0; i < inputs; i++) largest = fmax(largest, fabs((double)input_gradient[i]));
    for (size_t probe = 0; probe < probes; probe++) {
        size_t at = probes > 1 ? probe * (inputs - 1) / (probes - 1) : 0;
        double saved = input[at], slope = 0;
        input[at] = saved + step;
        forward(context, above);
        input[at] = saved - step;
        forward(context, below);
        input[at] = saved;
        for (size_t i = 0; i < outputs; i++)
            slope += (above[i] - below[i]) * output_gradient[i] / (2 * step);
        if (!(fabs(input_gradient[at] - slope) <= 1e-4 * largest))
            FAIL("%s: gradient %zu is %.9g, but differences give %.9g", what, at,
                 input_gradient[at], slope);
    }
}

float *oracle_added(const float *got, const float *start, size_t count)
{
    float *added = test_alloc(count, sizeof *added);
    for (size_t i = 0; i < count; i++) added[i] = got[i] - start[i];
    return added;
}
