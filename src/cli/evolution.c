/* Selection and mutation. */
#include "cli/genes.h"

#include "base/random.h"
#include "base/text.h"

#include <math.h>
#include <string.h>

#define YD__GENE(name) #name, offsetof(yd__hyp, name)

static const yd__gene yd__genes[YD__GENES] = {
    {YD__GENE(lr0), 1, 1e-5, 0.1},
    {YD__GENE(lrf), 1, 0.01, 1},
    {YD__GENE(momentum), 0.3, 0.6, 0.98},
    {YD__GENE(weight_decay), 1, 0, 0.001},
    {YD__GENE(warmup_epochs), 1, 0, 5},
    {YD__GENE(warmup_momentum), 1, 0, 0.95},
    {YD__GENE(warmup_bias_lr), 1, 0, 0.2},
    {YD__GENE(box), 1, 0.02, 0.2},
    {YD__GENE(cls), 1, 0.2, 4},
    {YD__GENE(cls_pw), 1, 0.5, 2},
    {YD__GENE(obj), 1, 0.2, 4},
    {YD__GENE(obj_pw), 1, 0.5, 2},
    {YD__GENE(iou_t), 0, 0.1, 0.7},
    {YD__GENE(anchor_t), 1, 2, 8},
    {YD__GENE(anchors), 2, 2, 10},
    {YD__GENE(fl_gamma), 0, 0, 2},
    {YD__GENE(hsv_h), 1, 0, 0.1},
    {YD__GENE(hsv_s), 1, 0, 0.9},
    {YD__GENE(hsv_v), 1, 0, 0.9},
    {YD__GENE(degrees), 1, 0, 45},
    {YD__GENE(translate), 1, 0, 0.9},
    {YD__GENE(scale), 1, 0, 0.9},
    {YD__GENE(shear), 1, 0, 10},
    {YD__GENE(perspective), 0, 0, 0.001},
    {YD__GENE(flipud), 1, 0, 1},
    {YD__GENE(fliplr), 0, 0, 1},
    {YD__GENE(mosaic), 1, 0, 1},
    {YD__GENE(mixup), 1, 0, 1},
    {YD__GENE(copy_paste), 1, 0, 1},
};

const yd__gene *yd__gene_at(int index)
{
    return &yd__genes[index];
}

double yd__evolution_round(double number)
{
    char text[YD__REAL_TEXT_SIZE];
    const size_t length = yd__format(text, sizeof text, "%.5g", number);
    return yd__parse_real(text, length, &number) ? number : (double)NAN;
}

yd__hyp yd__evolution_confine(yd__hyp hyp)
{
    for (int i = 0; i < YD__GENES; i++) {
        double *value = yd__gene_value(&hyp, i);
        if (value == &hyp.anchors && hyp.anchors == 0) continue; /* it keeps the model's */
        *value = fmin(fmax(*value, yd__genes[i].low), yd__genes[i].high);
        *value = yd__evolution_round(rint(*value * 1e5) / 1e5);
    }
    return hyp;
}

int yd__evolution_fittest(const yd__evolution *evolution, int fittest[YD__PARENTS])
{
    int count = 0;
    for (int trial = 0; trial < yd__evolution_count(evolution); trial++) {
        int place = count;
        count = YD__MIN(count + 1, (int)YD__PARENTS);
        for (; place > 0 && yd__trial_fitness(evolution, fittest[place - 1]) <
                                yd__trial_fitness(evolution, trial);
             place--)
            if (place < count) fittest[place] = fittest[place - 1];
        if (place < count) fittest[place] = trial;
    }
    return count;
}

int yd__evolution_best(const yd__evolution *evolution, double *fitness)
{
    int fittest[YD__PARENTS] = YD__ZERO;
    *fitness = yd__evolution_fittest(evolution, fittest) > 0
                   ? yd__trial_fitness(evolution, fittest[0])
                   : 0;
    return fittest[0];
}

static int yd__evolution_pick_parent(const yd__evolution *evolution, yd__random *random)
{
    int fittest[YD__PARENTS] = YD__ZERO;
    double sums[YD__PARENTS + 1] = YD__ZERO;
    const int count = yd__evolution_fittest(evolution, fittest);
    for (int i = 0; i < count; i++)
        sums[i + 1] = sums[i] + yd__trial_fitness(evolution, fittest[i]) -
                      yd__trial_fitness(evolution, fittest[count - 1]) + 1e-6;
    const double drawn = yd__random_uniform(random, 0, sums[count]);
    int place = 0;
    while (place + 1 < count && sums[place + 1] <= drawn) place++;
    return fittest[place];
}

yd__hyp yd__evolution_mutate(const yd__evolution *evolution, uint64_t seed)
{
    const double chance = 0.8, spread = 0.2;
    yd__random random =
        yd__random_stream(seed, YD__RANDOM_EVOLUTION, (uint64_t)yd__evolution_count(evolution), 0);
    yd__hyp parent =
        yd__evolution_trial(evolution, yd__evolution_pick_parent(evolution, &random)).hyp;
    for (;;) {
        const double strength = spread * yd__random_uniform(&random, 0, 1);
        yd__hyp child = parent;
        bool differs = false;
        for (int i = 0; i < YD__GENES; i++) {
            const double step = strength * yd__genes[i].gain * yd__random_normal(&random);
            if (yd__random_uniform(&random, 0, 1) < chance)
                *yd__gene_value(&child, i) *= fmin(fmax(1 + step, 0.3), 3);
        }
        child = yd__evolution_confine(child);
        for (int i = 0; i < YD__GENES; i++)
            differs |= *yd__gene_value(&child, i) != *yd__gene_value(&parent, i);
        if (differs) return child;
    }
}
