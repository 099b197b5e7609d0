#include "train/data/autoanchor.h"

#include "base/random.h"
#include "base/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    YD__ANCHOR_MAX_FITTED = 32768, /* labels; more would cost time and move no anchor much */
    YD__ANCHOR_STARTS = 30,
    YD__ANCHOR_MAX_PASSES = 300,
    YD__ANCHOR_GENERATIONS = 1000,
    YD__ANCHOR_BLOCK = 64 /* loops of a fixed length are vectorised */
};

#define YD__ANCHOR_GOOD_RECALL 0.98
#define YD__ANCHOR_MIN_SIDE 2.0F

typedef struct yd__anchor {
    float w, h;
} yd__anchor;

/* Label sizes in pixels, and their reciprocals. Unused entries are 0, and so match no anchor. */
typedef struct yd__anchor_block {
    float w[YD__ANCHOR_BLOCK], h[YD__ANCHOR_BLOCK];
    float per_w[YD__ANCHOR_BLOCK], per_h[YD__ANCHOR_BLOCK];
} yd__anchor_block;

typedef struct yd__anchor_labels {
    yd__anchor_block *blocks;
    size_t count;
} yd__anchor_labels;

/* Means over the labels. */
typedef struct yd__anchor_score {
    double recall;  /* 1 if the label has an anchor within the threshold */
    double fitness; /* the best ratio, if it is within the threshold */
    double matches; /* the number of anchors within it */
} yd__anchor_score;

typedef struct yd__anchor_cluster {
    double w, h, members;
} yd__anchor_cluster;

typedef struct yd__anchor_search {
    const yd__autoanchor_settings *settings;
    yd__random random;
    yd__anchor_labels jittered, fitted;
    int count;
    yd__anchor *best, *trial;
    yd__anchor_cluster *clusters;
} yd__anchor_search;

static float yd__anchor_reciprocal(float side)
{
    return 1 / YD__MAX(side, 1e-9F);
}

static void yd__anchor_add_label(yd__anchor_labels *labels, float w, float h)
{
    yd__anchor_block *block = &labels->blocks[labels->count / YD__ANCHOR_BLOCK];
    size_t i = labels->count++ % YD__ANCHOR_BLOCK;
    block->w[i] = w;
    block->h[i] = h;
    block->per_w[i] = yd__anchor_reciprocal(w);
    block->per_h[i] = yd__anchor_reciprocal(h);
}

static yd__anchor yd__anchor_label_at(const yd__anchor_labels *labels, size_t index)
{
    const yd__anchor_block *block = &labels->blocks[index / YD__ANCHOR_BLOCK];
    yd__anchor size = {block->w[index % YD__ANCHOR_BLOCK], block->h[index % YD__ANCHOR_BLOCK]};
    return size;
}

static void yd__anchor_collect(yd__anchor_search *search, const yd__dataset *dataset)
{
    size_t left = dataset->label_count, wanted = YD__MIN(left, (size_t)YD__ANCHOR_MAX_FITTED);
    for (int i = 0; i < dataset->image_count; i++) {
        const yd__dataset_image *image = &dataset->images[i];
        float scale =
            (float)search->settings->image_size / (float)YD__MAX(image->width, image->height);
        float jitter = (float)yd__random_uniform(&search->random, 0.9, 1.1);
        for (int k = 0; k < image->label_count; k++, left--) {
            const yd__label *label = &dataset->labels[image->first_label + k];
            float w = label->w * (float)image->width * scale;
            float h = label->h * (float)image->height * scale;
            yd__anchor_add_label(&search->jittered, w * jitter, h * jitter);
            /* Selection sampling: a uniform sample of `wanted` labels. */
            if (yd__random_bits(&search->random) % left >= wanted) continue;
            wanted--;
            if (YD__MAX(w, h) >= YD__ANCHOR_MIN_SIDE) yd__anchor_add_label(&search->fitted, w, h);
        }
    }
}

static yd__anchor_score yd__anchor_measure(const yd__anchor_search *search,
                                           const yd__anchor_labels *labels,
                                           const yd__anchor *anchors)
{
    const float least = (float)(1 / search->settings->threshold);
    size_t recalled = 0, matches = 0;
    double fitness = 0;
    for (size_t first = 0; first < labels->count; first += YD__ANCHOR_BLOCK) {
        const yd__anchor_block *block = &labels->blocks[first / YD__ANCHOR_BLOCK];
        float best[YD__ANCHOR_BLOCK] = {0};
        int block_matches = 0;
        for (int k = 0; k < search->count; k++) {
            float w = anchors[k].w, per_w = yd__anchor_reciprocal(w);
            float h = anchors[k].h, per_h = yd__anchor_reciprocal(h);
            for (int i = 0; i < YD__ANCHOR_BLOCK; i++) {
                float narrow = block->w[i] * per_w, wide = w * block->per_w[i];
                float low = block->h[i] * per_h, tall = h * block->per_h[i];
                float across = YD__MIN(narrow, wide), down = YD__MIN(low, tall);
                float ratio = YD__MIN(across, down);
                best[i] = YD__MAX(best[i], ratio);
                block_matches += ratio > least;
            }
        }
        for (int i = 0; i < YD__ANCHOR_BLOCK; i++) {
            recalled += best[i] > least;
            fitness += best[i] > least ? best[i] : 0;
        }
        matches += (size_t)block_matches;
    }
    double count = (double)YD__MAX(labels->count, 1);
    yd__anchor_score score = {(double)recalled / count, fitness / count, (double)matches / count};
    return score;
}

/* One pass of k-means over the trial centres, with each axis multiplied by `weight`. Returns the
 * mean distance to them before they moved, or infinity if one has no member. */
static double yd__anchor_kmeans_step(yd__anchor_search *search, yd__anchor weight)
{
    const yd__anchor_labels *labels = &search->fitted;
    memset(search->clusters, 0, (size_t)search->count * sizeof *search->clusters);
    double distance = 0;
    for (size_t first = 0; first < labels->count; first += YD__ANCHOR_BLOCK) {
        const yd__anchor_block *block = &labels->blocks[first / YD__ANCHOR_BLOCK];
        float squares[YD__ANCHOR_BLOCK];
        int nearest[YD__ANCHOR_BLOCK] = {0};
        for (int i = 0; i < YD__ANCHOR_BLOCK; i++) squares[i] = INFINITY;
        for (int k = 0; k < search->count; k++) {
            yd__anchor centre = search->trial[k];
            for (int i = 0; i < YD__ANCHOR_BLOCK; i++) {
                float x = (block->w[i] - centre.w) * weight.w;
                float y = (block->h[i] - centre.h) * weight.h, square = x * x + y * y;
                nearest[i] += (k - nearest[i]) & -(int)(square < squares[i]);
                squares[i] = YD__MIN(square, squares[i]);
            }
        }
        for (size_t i = 0; i < YD__MIN(labels->count - first, (size_t)YD__ANCHOR_BLOCK); i++) {
            yd__anchor_cluster *cluster = &search->clusters[nearest[i]];
            cluster->w += block->w[i];
            cluster->h += block->h[i];
            cluster->members++;
            distance += sqrtf(squares[i]);
        }
    }
    for (int k = 0; k < search->count; k++) {
        const yd__anchor_cluster *cluster = &search->clusters[k];
        if (cluster->members == 0) return INFINITY;
        search->trial[k].w = (float)(cluster->w / cluster->members);
        search->trial[k].h = (float)(cluster->h / cluster->members);
    }
    return distance / (double)labels->count;
}

/* The reciprocal of each axis's standard deviation. */
static yd__anchor yd__anchor_axis_weights(const yd__anchor_labels *labels)
{
    double w = 0, h = 0, w_squared = 0, h_squared = 0, count = (double)labels->count;
    for (size_t i = 0; i < labels->count; i++) {
        yd__anchor size = yd__anchor_label_at(labels, i);
        w += size.w / count;
        h += size.h / count;
        w_squared += (double)size.w * size.w / count;
        h_squared += (double)size.h * size.h / count;
    }
    yd__anchor weight = {(float)(1 / sqrt(fmax(w_squared - w * w, 1e-6))),
                         (float)(1 / sqrt(fmax(h_squared - h * h, 1e-6)))};
    return weight;
}

/* False when the labels have too few different sizes to give every anchor a cluster. */
static bool yd__anchor_kmeans(yd__anchor_search *search)
{
    const yd__anchor_labels *labels = &search->fitted;
    if (labels->count < (size_t)search->count) return false;
    yd__anchor weight = yd__anchor_axis_weights(labels);
    double least = INFINITY;
    for (int start = 0; start < YD__ANCHOR_STARTS; start++) {
        for (size_t i = 0, k = 0; k < (size_t)search->count; i++)
            if (yd__random_bits(&search->random) % (labels->count - i) < search->count - k)
                search->trial[k++] = yd__anchor_label_at(labels, i);
        double distance = INFINITY;
        for (int pass = 0; pass < YD__ANCHOR_MAX_PASSES; pass++) {
            double before = distance;
            distance = yd__anchor_kmeans_step(search, weight);
            if (isinf(distance) || fabs(before - distance) <= 1e-5) break;
        }
        if (distance >= least) continue;
        least = distance;
        memcpy(search->best, search->trial, (size_t)search->count * sizeof *search->best);
    }
    return !isinf(least);
}

/* Sorted uniform samples, generated in order: each is the minimum of those still to come. */
static void yd__anchor_randomize(yd__anchor_search *search)
{
    double above = 1;
    for (int i = 0; i < 2 * search->count; i++) {
        above *= pow(yd__random_uniform(&search->random, 0, 1), 1.0 / (2 * search->count - i));
        float *side = i % 2 ? &search->best[i / 2].h : &search->best[i / 2].w;
        *side = (float)((1 - above) * search->settings->image_size);
    }
}

static float yd__anchor_mutate(yd__random *random, float side, double strength)
{
    bool changes = yd__random_uniform(random, 0, 1) < 0.9;
    double factor = changes ? 1 + 0.1 * strength * yd__random_normal(random) : 1;
    return fmaxf(side * (float)fmin(fmax(factor, 0.3), 3), YD__ANCHOR_MIN_SIDE);
}

static void yd__anchor_evolve(yd__anchor_search *search)
{
    double best = yd__anchor_measure(search, &search->fitted, search->best).fitness;
    for (int generation = 0; generation < YD__ANCHOR_GENERATIONS; generation++) {
        double strength = yd__random_uniform(&search->random, 0, 1);
        for (int k = 0; k < search->count; k++) {
            search->trial[k].w = yd__anchor_mutate(&search->random, search->best[k].w, strength);
            search->trial[k].h = yd__anchor_mutate(&search->random, search->best[k].h, strength);
        }
        double fitness = yd__anchor_measure(search, &search->fitted, search->trial).fitness;
        if (fitness <= best) continue;
        best = fitness;
        memcpy(search->best, search->trial, (size_t)search->count * sizeof *search->best);
    }
}

static int yd__anchor_by_area(const void *left, const void *right)
{
    const yd__anchor *a = (const yd__anchor *)left, *b = (const yd__anchor *)right;
    float a_area = a->w * a->h, b_area = b->w * b->h;
    if (a_area != b_area) return a_area < b_area ? -1 : 1;
    return (a->w > b->w) - (a->w < b->w);
}

static void yd__anchor_log(const yd__anchor_search *search, yd__anchor_score score)
{
    char sizes[1024] = "";
    size_t length = 0;
    for (int k = 0; k < search->count && length < sizeof sizes; k++)
        length += yd__format(sizes + length, sizeof sizes - length, "%s%.0f,%.0f", k ? ", " : "",
                             (double)search->best[k].w, (double)search->best[k].h);
    YD__INFO(search->settings->log,
             "AutoAnchor: %.2f anchors per label, best possible recall %.3f with %s", score.matches,
             score.recall, sizes);
}

/* search->best starts as the model's anchors. Returns true if it ends as better ones. */
static bool yd__anchor_improve(yd__anchor_search *search)
{
    const yd__log *log = search->settings->log;
    yd__anchor_score before = yd__anchor_measure(search, &search->jittered, search->best);
    const bool are_placeholders = search->best[0].w == 0; /* see train/yolov5/anchors.c */
    bool is_good = !are_placeholders && before.recall > YD__ANCHOR_GOOD_RECALL;
    YD__INFO(log, "AutoAnchor: %.2f anchors per label, best possible recall %.3f: %s",
             before.matches, before.recall,
             is_good ? "the anchors suit the dataset" : "a poor fit, so trying new anchors");
    if (is_good) return false;

    size_t tiny = 0;
    for (size_t i = 0; i < search->jittered.count; i++) {
        yd__anchor size = yd__anchor_label_at(&search->jittered, i);
        tiny += YD__MIN(size.w, size.h) < 3;
    }
    if (tiny > 0)
        YD__WARN(log,
                 "AutoAnchor: %zu of %zu labels are under about 3 pixels; --img may be too low",
                 tiny, search->jittered.count);
    if (!yd__anchor_kmeans(search)) {
        YD__INFO(log, "AutoAnchor: too few sizes for k-means, so starting from random anchors");
        yd__anchor_randomize(search);
    }
    yd__anchor_evolve(search);
    qsort(search->best, (size_t)search->count, sizeof *search->best, yd__anchor_by_area);
    yd__anchor_score after = yd__anchor_measure(search, &search->jittered, search->best);
    yd__anchor_log(search, after);
    bool is_better = are_placeholders || after.recall > before.recall;
    YD__INFO(log, "AutoAnchor: %s",
             is_better ? "using the new anchors; put them in the model YAML to keep them"
                       : "the new anchors are no better, so the old ones stay");
    return is_better;
}

yd_status yd__autoanchor(const yd__dataset *dataset, const yd__autoanchor_settings *settings,
                         float *anchors, int count, bool *replaced, yd_error *err)
{
    yd__arena arena = YD__ZERO;
    yd__anchor_search search = YD__ZERO;
    size_t blocks = YD__CEIL_DIV(dataset->label_count, (size_t)YD__ANCHOR_BLOCK);
    size_t fitted_blocks = YD__MIN(blocks, (size_t)YD__ANCHOR_MAX_FITTED / YD__ANCHOR_BLOCK);
    search.settings = settings;
    search.random = yd__random_stream(settings->seed, YD__RANDOM_ANCHORS, 0, 0);
    search.count = count;
    search.jittered.blocks = YD__ARENA_NEW(&arena, yd__anchor_block, blocks);
    search.fitted.blocks = YD__ARENA_NEW(&arena, yd__anchor_block, fitted_blocks);
    search.best = YD__ARENA_NEW(&arena, yd__anchor, count);
    search.trial = YD__ARENA_NEW(&arena, yd__anchor, count);
    search.clusters = YD__ARENA_NEW(&arena, yd__anchor_cluster, count);
    yd_status status = arena.failed ? YD__FAIL_MEMORY(err) : YD_OK;
    *replaced = false;
    if (status == YD_OK) {
        memcpy(search.best, anchors, (size_t)count * sizeof *search.best);
        yd__anchor_collect(&search, dataset);
        *replaced = yd__anchor_improve(&search);
    }
    if (*replaced) memcpy(anchors, search.best, (size_t)count * sizeof *search.best);
    yd__arena_free(&arena);
    return status;
}
