#include "base/random.h"
#include "base/thread.h"
#include "support/datasets.h"
#include "support/devices.h"
#include "support/models.h"
#include "support/ranks.h"
#include "train/inputs.h"
#include "train/loss/anchor_loss.h"
#include "train/net.h"
#include "train/val/validator.h"

enum { IMAGES = 7, LABELS_PER_IMAGE = 4, CLASSES = 2, MAX_RANKS = 8 };

static const char model_yaml[] =
    "nc: 2\ndepth_multiple: 1\nwidth_multiple: 1\n"
    "anchors: [[14, 14, 24, 18], [30, 36, 44, 40]]\n"
    "backbone: [[-1, 1, Conv, [8, 6, 2, 2]], [-1, 1, Conv, [8, 3, 2]],\n"
    "           [-1, 1, Conv, [16, 3, 2]], [-1, 1, Conv, [16, 3, 2]]]\n"
    "head: [[[2, 3], 1, Detect, [nc, anchors]]]\n";

typedef struct job_plan {
    int ranks, threads, batch_size;
    size_t chunk_bytes;
    int stopped_rank;         /* its signal is set; 0 for none */
    bool single_class, blank; /* blank: all weights are 0 */
    bool deferred;            /* on a device that behaves as a GPU does */
} job_plan;

typedef struct rank_state {
    job_plan job;
    test_rank place;
    const yd__model *model;
    const float *values;
    yd_status status;
    yd_error error;
    yd__validation result;
} rank_state;

/* Flat, square and tall images. The last has no label. */
static void write_dataset(void)
{
    const int sides[IMAGES][2] = {{64, 64}, {128, 40}, {40, 120}, {64, 60},
                                  {96, 32}, {48, 48},  {20, 64}};
    yd__random random = yd__random_stream(4, YD__RANDOM_SYNTHETIC, 0, 0);
    test_write_file("data.yaml", "train: images\nval: images\nnames: [a, b]\n");
    for (int i = 0; i < IMAGES; i++) {
        test_write_png(test_format("images/%d.png", i),
                       test_noise_image(sides[i][0], sides[i][1], i));
        const char *text = "";
        for (int k = 0; i < IMAGES - 1 && k < LABELS_PER_IMAGE; k++)
            text = test_format("%s%d %g %g 0.4 0.5\n", text, k == 0,
                               yd__random_uniform(&random, 0.3, 0.7), 0.3 + 0.1 * k);
        test_write_file(test_format("labels/%d.txt", i), text);
    }
}

static void validate_on(rank_state *self, const yd__session *session)
{
    const job_plan *job = &self->job;
    yd__arena arena = {0};
    yd__data_config config;
    yd__dataset *dataset;
    yd__net *net;
    void *values;
    CHECK_OK(
        yd__data_config_read("data.yaml", job->single_class, &arena, NULL, &config, &test_error));
    CHECK_OK(yd__inputs_dataset(session, &config, YD__DATA_VAL, false, &dataset, &test_error));
    CHECK_OK(yd__net_create_training(self->model, session->device, NULL, &net, &test_error));
    CHECK_OK(yd__device_alloc_copy(session->device, self->values,
                                   yd__model_param_count(self->model) * sizeof(float), "weights",
                                   &values, &test_error));

    const yd__loss_settings loss = {1, 1, 1, 1, 1, 4, 0, 0, 0, NULL};
    yd__validation_settings settings = {
        dataset,      NULL, 64, job->batch_size, {0, 0.6, 1000, .single_class = job->single_class},
        .loss = &loss};
    const yd__ensemble ensemble = {&(yd__ensemble_member){self->model, net, values}, 1, false};
    if (job->stopped_rank > 0 && job->stopped_rank == self->place.launch.rank)
        yd__stop_signal_set(self->place.settings.stop_signal, SIGINT);
    self->status = yd__validate(session, &ensemble, &settings, &self->result, &self->error);
    CHECK_OK(yd__group_agree(session->group, self->status, "status", &test_error));

    session->device->ops->free(session->device, values);
    yd__net_destroy(net);
    yd__dataset_free(dataset);
    yd__arena_free(&arena);
}

static void *run_rank(void *context)
{
    rank_state *self = context;
    const job_plan *job = &self->job;
    volatile sig_atomic_t stop = 0;
    yd__session session = {.workers = job->threads - 1, .threads = job->threads};
    self->place.settings.stop_signal = &stop;
    CHECK_OK(
        yd__group_join(&self->place.launch, &self->place.settings, &session.group, &test_error));
    if (job->deferred)
        session.device = test_deferred_device();
    else
        session.device = test_cpu(NULL, job->threads);
    session.device->chunk_bytes = job->chunk_bytes;
    validate_on(self, &session);
    session.device->ops->close(session.device);
    yd_group_destroy(session.group);
    return NULL;
}

/* Runs each rank on a thread, so that their results can be compared. */
static rank_state *run_job(job_plan job)
{
    yd__model *model;
    CHECK_OK(test_build_model(model_yaml, &model));
    float *values = test_initial_values(model, 0);
    if (job.blank) memset(values, 0, yd__model_trainable_count(model) * sizeof *values);

    test_rank first = test_new_job(job.ranks);
    rank_state *ranks = test_alloc(job.ranks, sizeof *ranks);
    pthread_t threads[MAX_RANKS];
    for (int i = 0; i < job.ranks; i++) {
        test_rank place = i == 0 ? first : test_other_rank(first, i);
        ranks[i] = (rank_state){job, place, model, .values = values};
        CHECK_EQ(pthread_create(&threads[i], NULL, run_rank, &ranks[i]), 0);
    }
    for (int i = 0; i < job.ranks; i++) CHECK_EQ(pthread_join(threads[i], NULL), 0);
    yd__model_free(model);
    return ranks;
}

static yd__validation *result_of(rank_state *rank)
{
    if (rank->status != YD_OK) FAIL("rank %d: %s", rank->place.launch.rank, rank->error.text);
    return &rank->result;
}

static void check_same_scores(const yd__scores *got, const yd__scores *wanted)
{
    CHECK_INT(got->instances, wanted->instances);
    CHECK_NEAR(got->precision, wanted->precision, 0);
    CHECK_NEAR(got->recall, wanted->recall, 0);
    CHECK_NEAR(got->map50, wanted->map50, 0);
    CHECK_NEAR(got->map50_95, wanted->map50_95, 0);
}

static void check_any_sharing(bool blank)
{
    write_dataset();
    yd__validation *alone = result_of(run_job((job_plan){1, 1, 2, 1, .blank = blank}));
    CHECK_INT(alone->metrics.images, IMAGES);
    CHECK_INT(alone->metrics.classes[1].instances, IMAGES - 1);
    CHECK_INT(alone->metrics.all.instances, (IMAGES - 1) * LABELS_PER_IMAGE);
    CHECK_GT(alone->metrics.all.map50_95, 0);
    CHECK_GT(alone->loss[YD__LOSS_BOX], 0);

    const job_plan jobs[] = {{1, 3, 2, SIZE_MAX / 2, .blank = blank},
                             {2, 2, 2, SIZE_MAX / 2, .blank = blank},
                             {1, 2, 2, SIZE_MAX / 2, .blank = blank, .deferred = true},
                             {3, 1, 2, 1, .blank = blank},
                             {IMAGES + 1, 1, 2, 1, .blank = blank}};
    for (int j = 0; j < YD__COUNT(jobs); j++) {
        rank_state *ranks = run_job(jobs[j]);
        int images = 0;
        for (int i = 0; i < jobs[j].ranks; i++) {
            yd__validation *shared = result_of(&ranks[i]);
            images += shared->time.images;
            for (int id = 0; id < CLASSES; id++)
                check_same_scores(&shared->metrics.classes[id], &alone->metrics.classes[id]);
            for (int term = 0; term < YD__MAX_LOSS_TERMS; term++)
                CHECK_NEAR(shared->loss[term], alone->loss[term], 0);
            yd__metrics_free(&shared->metrics);
        }
        CHECK_INT(images, IMAGES);
    }
    yd__metrics_free(&alone->metrics);
}

TEST(ranks_threads_and_chunks_change_no_bit)
{
    check_any_sharing(false);
}

TEST(nor_do_they_when_all_scores_tie)
{
    check_any_sharing(true);
}

TEST(the_device_has_work_queued_until_the_last_chunk)
{
    write_dataset();
    yd__metrics_free(
        &result_of(run_job((job_plan){1, 2, IMAGES, SIZE_MAX / 2, .deferred = true}))->metrics);
    const int for_one_chunk = test_deferred_full_waits;
    yd__metrics_free(&result_of(run_job((job_plan){1, 2, IMAGES, 1, .deferred = true}))->metrics);
    CHECK_GT(for_one_chunk, 0);
    CHECK_INT(test_deferred_full_waits - for_one_chunk, for_one_chunk);
}

/* Every logit is 0, so every cross-entropy is ln 2. In batches of one, the image without labels is
 * a batch whose class term is 0. */
TEST(the_loss_is_a_mean_over_batches)
{
    write_dataset();
    yd__validation *whole = result_of(run_job((job_plan){1, 1, IMAGES, 1, .blank = true}));
    yd__validation *each = result_of(run_job((job_plan){1, 1, 1, 1, .blank = true}));
    CHECK_NEAR(whole->loss[YD__LOSS_OBJECT], (4 + 1) * log(2), 1e-6);
    CHECK_NEAR(each->loss[YD__LOSS_OBJECT], (4 + 1) * log(2), 1e-6);
    CHECK_NEAR(whole->loss[YD__LOSS_CLASS], 2 * log(2), 1e-6);
    CHECK_NEAR(each->loss[YD__LOSS_CLASS], 2 * log(2) * (IMAGES - 1) / IMAGES, 1e-6);
    yd__metrics_free(&whole->metrics);
    yd__metrics_free(&each->metrics);
}

TEST(a_single_class_takes_all_labels)
{
    write_dataset();
    yd__metrics *metrics =
        &result_of(run_job((job_plan){1, 1, 2, 1, .single_class = true}))->metrics;
    CHECK_INT(metrics->class_count, 1);
    CHECK_INT(metrics->classes[0].instances, (IMAGES - 1) * LABELS_PER_IMAGE);
    CHECK_GT(metrics->all.map50, 0);
    yd__metrics_free(metrics);
}

TEST(one_rank_that_must_stop_stops_all)
{
    write_dataset();
    rank_state *ranks = run_job((job_plan){3, 2, 2, 1, .stopped_rank = 2});
    for (int i = 0; i < 3; i++) {
        CHECK_INT(ranks[i].status, YD_STOPPED);
        CHECK(!ranks[i].result.metrics.classes);
    }
}

TEST(the_image_size_is_rounded_up_with_a_warning)
{
    CHECK_INT(yd__round_image_size(64, 64, false, &test_log), 64);
    CHECK_TEXT(test_logged(), "");
    CHECK_INT(yd__round_image_size(64, 64, true, &test_log), 128);
    CHECK_INT(yd__round_image_size(64, 416, false, &test_log), 448);
    CHECK_CONTAINS(test_logged(), "warning: --imgsz 416 becomes 448");
}
