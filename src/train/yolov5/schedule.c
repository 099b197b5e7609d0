#include "train/yolov5/schedule.h"

#include <math.h>

#define YD__SCHEDULE_NOMINAL_BATCH 64.0
#define YD__SCHEDULE_LEAST_WARMUP 100.0

static double yd__schedule_factor(const yd__schedule *schedule, int64_t epoch)
{
    double share = (double)epoch / schedule->epochs, last = schedule->hyp->lrf;
    if (schedule->cosine) return 1 + (last - 1) * (1 - cos(YD__PI * share)) / 2;
    return (1 - share) * (1 - last) + last;
}

/* In numpy.interp's order of operations: the accumulation is rounded from this, so a last bit can
 * move a step. */
static double yd__schedule_ramp(double at, double end, double from, double to)
{
    if (at >= end) return to;
    volatile double rise = (to - from) / end * at; /* never fused with the sum */
    return rise + from;
}

yd__schedule_point yd__yolov5_schedule_at(const yd__schedule *schedule, int64_t iteration)
{
    const yd__hyp *hyp = schedule->hyp;
    double warmup =
        fmax(rint(hyp->warmup_epochs * schedule->epoch_batches), YD__SCHEDULE_LEAST_WARMUP);
    double at = (double)iteration;
    int64_t epoch = iteration / schedule->epoch_batches;
    /* YOLOv5 sets an epoch's rate when that epoch ends, so without warm-up it comes one late. */
    bool lags = (double)(epoch * schedule->epoch_batches) > warmup;
    double rate = hyp->lr0 * yd__schedule_factor(schedule, lags ? epoch - 1 : epoch);

    yd__schedule_point point = YD__ZERO;
    point.rates[YD__SECTION_BIASES] = yd__schedule_ramp(at, warmup, hyp->warmup_bias_lr, rate);
    point.rates[YD__SECTION_WEIGHTS] = point.rates[YD__SECTION_GAMMAS] =
        yd__schedule_ramp(at, warmup, 0, rate);
    point.momentum = schedule->warms_momentum
                         ? yd__schedule_ramp(at, warmup, hyp->warmup_momentum, hyp->momentum)
                         : hyp->momentum;
    double batches =
        yd__schedule_ramp(at, warmup, 1, YD__SCHEDULE_NOMINAL_BATCH / schedule->batch_size);
    point.accumulate = (int)fmax(1, rint(batches));
    return point;
}

double yd__yolov5_weight_decay(const yd__hyp *hyp, int batch_size)
{
    double accumulate = fmax(1, rint(YD__SCHEDULE_NOMINAL_BATCH / batch_size));
    return hyp->weight_decay * (batch_size * accumulate / YD__SCHEDULE_NOMINAL_BATCH);
}
