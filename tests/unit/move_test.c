#include "support/oracle.h"

typedef enum move_kind { MAX_POOL, UPSAMPLE, FOCUS } move_kind;

typedef struct problem {
    move_kind kind;
    int window, n, h, w, c, margin;
    int out_h, out_w, out_c;
    double *x;
} problem;

static double input(const problem *p, int image, int y, int x, int c)
{
    bool inside = y >= 0 && y < p->h && x >= 0 && x < p->w;
    return inside ? p->x[((image * p->h + y) * p->w + x) * p->c + c] : -INFINITY;
}

static double output(const problem *p, int image, int y, int x, int c)
{
    if (p->kind == UPSAMPLE) return input(p, image, y / p->window, x / p->window, c);
    if (p->kind == FOCUS)
        return input(p, image, 2 * y + c / p->c % 2, 2 * x + c / p->c / 2, c % p->c);
    double largest = -INFINITY;
    for (int tap = 0; tap < p->window * p->window; tap++)
        largest = fmax(largest, input(p, image, y + tap / p->window - p->window / 2,
                                      x + tap % p->window - p->window / 2, c));
    return largest;
}

static void forward(const void *context, double *y)
{
    const problem *p = context;
    for (int cell = 0; cell < p->n * p->out_h * p->out_w; cell++)
        for (int c = 0; c < p->out_c; c++)
            *y++ = output(p, cell / p->out_w / p->out_h, cell / p->out_w % p->out_h,
                          cell % p->out_w, c);
}

static void run(yd__device *device, move_kind kind, bool backward, const yd__move_op *op)
{
    const yd__infer_ops *ops = device->ops;
    if (kind == MAX_POOL)
        (backward ? device->train->max_pool_backward : ops->max_pool_forward)(device, op);
    if (kind == UPSAMPLE)
        (backward ? device->train->upsample_backward : ops->upsample_forward)(device, op);
    if (kind == FOCUS) (backward ? device->train->focus_backward : ops->focus_forward)(device, op);
    test_check_margins(device, backward ? &op->x : &op->y);
}

static void check_case(yd__device *device, problem p, yd__random *random)
{
    p.out_h = p.kind == UPSAMPLE ? p.h * p.window : p.kind == FOCUS ? p.h / 2 : p.h;
    p.out_w = p.kind == UPSAMPLE ? p.w * p.window : p.kind == FOCUS ? p.w / 2 : p.w;
    p.out_c = p.kind == FOCUS ? 4 * p.c : p.c;
    const size_t inputs = (size_t)p.n * p.h * p.w * p.c,
                 outputs = (size_t)p.n * p.out_h * p.out_w * p.out_c;
    const char *name = test_format("%s, kind %d, window %d", device->description, p.kind, p.window);
    const float *x = test_random_floats(random, inputs, 1),
                *dy = test_random_floats(random, outputs, 1);
    double *y = test_alloc(outputs, sizeof *y);
    p.x = oracle_widen(x, inputs);
    forward(&p, y);

    yd__move_op op = {.window = p.window, .argmax = test_to_device(device, NULL, outputs)};
    op.x = test_view(device, x, p.n, p.h, p.w, p.c, p.margin);
    op.y = test_view(device, NULL, p.n, p.out_h, p.out_w, p.out_c, p.margin);
    run(device, p.kind, false, &op);
    oracle_check(name, test_view_values(device, &op.y), y, outputs, 0);

    op.y = test_view(device, dy, p.n, p.out_h, p.out_w, p.out_c, p.margin);
    for (int accumulate = 0; accumulate < 2; accumulate++) {
        op.accumulate = accumulate;
        op.x = test_view(device, accumulate ? x : NULL, p.n, p.h, p.w, p.c, p.margin);
        run(device, p.kind, true, &op);
        const float *dx = test_view_values(device, &op.x);
        oracle_check_gradient(name, forward, &p, dy, outputs, p.x,
                              accumulate ? oracle_added(dx, x, inputs) : dx, inputs);
    }
}

static void check_cases(yd__device *device)
{
    static const problem cases[] = {
        {MAX_POOL, 5, .n = 2, .h = 6, .w = 4, .c = 37, .margin = 3},
        {MAX_POOL, 15, .n = 1, .h = 9, .w = 10, .c = 2, .margin = 0},
        {MAX_POOL, 3, .n = 3, .h = 1, .w = 1, .c = 8, .margin = 0},
        {MAX_POOL, 5, .n = 0, .h = 2, .w = 2, .c = 8, .margin = 0},
        {UPSAMPLE, 2, .n = 2, .h = 3, .w = 5, .c = 19, .margin = 2},
        {UPSAMPLE, 3, .n = 1, .h = 1, .w = 2, .c = 1, .margin = 0},
        {UPSAMPLE, 1, .n = 2, .h = 2, .w = 3, .c = 16, .margin = 8},
        {FOCUS, 0, .n = 2, .h = 4, .w = 6, .c = 3, .margin = 0},
        {FOCUS, 0, .n = 1, .h = 2, .w = 2, .c = 17, .margin = 1},
    };
    yd__random random = yd__random_stream(1, YD__RANDOM_SYNTHETIC, 0, 0);
    for (int i = 0; i < YD__COUNT(cases); i++) check_case(device, cases[i], &random);
}

TEST(forward_matches_the_definition_and_backward_its_differences)
{
    test_each_device(check_cases);
}

static void check_ties(yd__device *device)
{
    const float x[] = {0, 7, 7, 7, 7, 7}, dy[] = {1, 2, 4, 8, 16, 32};
    const double dx[] = {0, 63, 0, 0, 0, 0};
    yd__move_op op = {test_view(device, x, 1, 2, 3, 1, 0), test_view(device, NULL, 1, 2, 3, 1, 0),
                      3, test_to_device(device, NULL, 6), false};
    device->ops->max_pool_forward(device, &op);
    op.y = test_view(device, dy, 1, 2, 3, 1, 0);
    device->train->max_pool_backward(device, &op);
    oracle_check(device->description, test_view_values(device, &op.x), dx, 6, 0);
}

TEST(a_tie_goes_to_the_first_maximum)
{
    test_each_device(check_ties);
}
