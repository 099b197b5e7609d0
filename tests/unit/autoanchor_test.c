#include "base/random.h"
#include "support/test.h"
#include "train/data/autoanchor.h"

static const float clusters[3][2] = {{4, 4}, {200, 5}, {30, 300}};

/* Images of 200 x 100, whose labels at a size of 640 lie within `spread` of the clusters. */
static yd__dataset clustered_dataset(int count, double spread)
{
    yd__dataset dataset = YD__ZERO;
    dataset.images = (yd__dataset_image *)test_alloc((size_t)count, sizeof *dataset.images);
    dataset.labels = (yd__label *)test_alloc((size_t)count, sizeof *dataset.labels);
    dataset.label_count = (size_t)(dataset.image_count = count);
    yd__random random = yd__random_stream(1, YD__RANDOM_SYNTHETIC, 0, 0);
    for (int i = 0; i < count; i++) {
        yd__dataset_image image = {"", 200, 100, 1, 1, (size_t)i, 0};
        dataset.images[i] = image;
        dataset.labels[i].w =
            (float)(clusters[i % 3][0] / 640 * yd__random_uniform(&random, 1 - spread, 1 + spread));
        dataset.labels[i].h =
            (float)(clusters[i % 3][1] / 320 * yd__random_uniform(&random, 1 - spread, 1 + spread));
    }
    return dataset;
}

static bool replaces(yd__dataset dataset, float *anchors, int count, uint64_t seed)
{
    yd__autoanchor_settings settings = {640, 4, seed, &test_log};
    bool replaced = false;
    CHECK_OK(yd__autoanchor(&dataset, &settings, anchors, count, &replaced, &test_error));
    return replaced;
}

TEST(autoanchor_keeps_anchors_that_fit)
{
    float anchors[] = {60, 150, 8, 8, 100, 10};
    CHECK(!replaces(clustered_dataset(300, 0.1), anchors, 3, 0));
    CHECK_EQ(anchors[0], 60);
    CHECK_EQ(anchors[5], 10);
    CHECK_CONTAINS(test_logged(), "1.00 anchors per label, best possible recall 1.000");
}

TEST(autoanchor_finds_the_clusters_again_and_again)
{
    float runs[3][6] = {{0, 1, 2, 3, 4, 5}, {0, 1, 2, 3, 4, 5}, {0, 1, 2, 3, 4, 5}};
    for (int run = 0; run < 3; run++) {
        CHECK(replaces(clustered_dataset(300, 0.1), runs[run], 3, run == 2));
        for (int i = 0; i < 6; i++) CHECK_NEAR(runs[run][i] / clusters[i / 2][i % 2], 1, 0.03);
    }
    CHECK_CONTAINS(test_logged(), "best possible recall 0.333: a poor fit");
    for (int i = 0; i < 6; i++) CHECK_EQ(runs[0][i], runs[1][i]);
    CHECK_NE(runs[0][0], runs[2][0]);
}

TEST(autoanchor_copes_with_fewer_sizes_than_anchors)
{
    float anchors[18] = {0};
    CHECK(replaces(clustered_dataset(30, 0), anchors, 9, 0));
    CHECK_CONTAINS(test_logged(), "starting from random anchors");
    for (int i = 0; i < 18; i++) CHECK_GE(anchors[i], 2);
    for (int i = 2; i < 18; i += 2)
        CHECK_GE(anchors[i] * anchors[i + 1], anchors[i - 2] * anchors[i - 1]);
}

TEST(autoanchor_keeps_anchors_that_it_cannot_beat)
{
    yd__dataset dataset = clustered_dataset(30, 0.1);
    dataset.labels[0].w = dataset.labels[1].h = 0;
    float anchors[] = {4, 4, 200, 5, 30, 300};
    CHECK(!replaces(dataset, anchors, 3, 0));
    CHECK_EQ(anchors[2], 200);
    CHECK_CONTAINS(test_logged(), "the old ones stay");
}
