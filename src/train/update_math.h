/* The optimiser's arithmetic on one parameter, for every backend. */
#ifndef YD__TRAIN_UPDATE_MATH_H
#define YD__TRAIN_UPDATE_MATH_H

#include "train/backend.h"

#include <math.h>

/* What is the same for every parameter of one update. */
typedef struct yd__update_terms {
    float factor, rate, momentum, weight_decay;
    float adam_rate, adam_deviation; /* with the corrections for their start at 0 */
} yd__update_terms;

/* The scale stays a power of two, so that scaling rounds nothing. */
YD__PORTABLE void yd__loss_scale_adjust(bool finite, yd__step_state *state)
{
    if (finite && ++state->clean_steps < YD__LOSS_SCALE_PATIENCE) return;
    float scale = fmaxf(state->loss_scale * (finite ? 2.0f : 0.5f), 1.0f);
    if (scale < INFINITY) state->loss_scale = scale;
    state->clean_steps = 0;
}

/* Sets the norm and factor, counts the update unless it is to be skipped, and moves the scale. */
YD__PORTABLE void yd__clip_decide(double sum_of_squares, yd__step_state *state)
{
    state->gradient_norm = sqrt(sum_of_squares) / state->loss_scale;
    double loss = 0;
    for (int term = 0; term < YD__MAX_LOSS_TERMS; term++) loss += state->terms[term];
    bool finite = state->gradient_norm + fabs(loss) < (double)INFINITY;
    double clip = fmin(1.0, YD__CLIP_NORM / (state->gradient_norm + 1e-6));
    state->gradient_factor = finite ? (float)(clip / state->loss_scale) : 0.0f;
    state->updates += finite;
    if (state->scales_loss) yd__loss_scale_adjust(finite, state);
}

YD__PORTABLE yd__update_terms yd__update_terms_of(const yd__update_op *op)
{
    double steps = (double)op->state->updates;
    yd__update_terms terms;
    terms.factor = op->state->gradient_factor;
    terms.rate = op->scalars->rates[op->group];
    terms.momentum = op->scalars->momentum;
    terms.weight_decay = op->weight_decay;
    terms.adam_rate = (float)(terms.rate / (1 - pow((double)terms.momentum, steps)));
    terms.adam_deviation = (float)sqrt(1 - pow(YD__ADAM_BETA2, steps));
    return terms;
}

/* With Nesterov momentum. */
YD__PORTABLE void yd__update_sgd(const yd__update_terms *terms, float gradient, float *param,
                                 float *velocity)
{
    gradient = gradient * terms->factor + terms->weight_decay * *param;
    *velocity = terms->momentum * *velocity + gradient;
    *param -= terms->rate * (gradient + terms->momentum * *velocity);
}

YD__PORTABLE void yd__update_adam(const yd__update_terms *terms, bool decoupled, float gradient,
                                  float *param, float *mean, float *square)
{
    gradient *= terms->factor;
    if (decoupled)
        *param *= 1 - terms->rate * terms->weight_decay;
    else
        gradient += terms->weight_decay * *param;
    *mean += (1 - terms->momentum) * (gradient - *mean);
    *square = (float)YD__ADAM_BETA2 * *square + (float)(1 - YD__ADAM_BETA2) * gradient * gradient;
    *param -= terms->adam_rate * *mean /
              (sqrtf(*square) / terms->adam_deviation + (float)YD__ADAM_EPSILON);
}

YD__PORTABLE float yd__update_average(const yd__step_scalars *scalars, float average, float param)
{
    return scalars->ema_decay * average + scalars->ema_share * param;
}

#endif
