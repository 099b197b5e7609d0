/* The CUDA backend's GPUs, queue, graphs and collectives, with ranks as real processes. */
#include "gpu/runtime_trial.h"

#include <poll.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

TEST(no_driver_is_explained)
{
    set("YOLODIST_EMU_DRIVER", "0");
    CHECK_REFUSED(probe(0, YD__PRECISION_AUTO), "there is no NVIDIA driver");
}

TEST(an_old_driver_is_explained)
{
    set("YOLODIST_EMU_DRIVER", "12040");
    CHECK_REFUSED(probe(0, YD__PRECISION_AUTO), "supports CUDA 12.4, and this build needs CUDA 13");
}

TEST(no_gpu_is_explained)
{
    set("YOLODIST_EMU_CARDS", "0");
    CHECK_REFUSED(probe(0, YD__PRECISION_AUTO), "finds no GPU");
}

TEST(an_index_counts_the_visible_gpus)
{
    set("CUDA_VISIBLE_DEVICES", "3,1");
    CHECK_OK(probe(1, YD__PRECISION_AUTO));
    CHECK_REFUSED(probe(2, YD__PRECISION_AUTO),
                  "there is no GPU 2: 2 are visible with CUDA_VISIBLE_DEVICES=3,1");
}

TEST(precision_follows_the_gpu)
{
    set("YOLODIST_EMU_ARCH", "61,70,75,80");
    CHECK_INT(choice_of_gpu(0), YD__PRECISION_FP32);
    CHECK_INT(choice_of_gpu(1), YD__PRECISION_FP16);
    CHECK_INT(choice_of_gpu(3), YD__PRECISION_FP16);
    CHECK_REFUSED(probe(0, YD__PRECISION_FP16), "fp16 needs sm_70 or later");
    CHECK_REFUSED(probe(2, YD__PRECISION_BF16), "and the Emulated GPU is sm_75");
    CHECK_OK(probe(3, YD__PRECISION_BF16));
}

TEST(a_build_for_another_architecture_is_explained)
{
    set("YOLODIST_EMU_ARCH", "70,90");
    set("YOLODIST_EMU_BUILT_FOR", "75");
    CHECK_REFUSED(probe(0, YD__PRECISION_AUTO), "build with CUDA_ARCHS=70");
    CHECK_OK(probe(1, YD__PRECISION_FP16));
    CHECK_REFUSED(probe(1, YD__PRECISION_BF16), "this build's code for the Emulated GPU is sm_75");
}

TEST(running_out_of_memory_leaves_the_gpu_usable)
{
    set("YOLODIST_EMU_MEMORY", "64M");
    with_device(lone_settings(), [](yd__device *device) {
        CHECK(!device->ops->alloc(device, 65 << 20));
        const size_t promised = device->ops->free_bytes(device);
        void *all = device->ops->alloc(device, promised);
        CHECK(all);
        CHECK_GT(promised, 48 << 20);
        CHECK_INT(device->ops->free_bytes(device), 0);
        device->ops->free(device, all);
        Array<float> values(device, 100);
        values.fill(1);
        values.check(1);
    });
}

TEST(a_mark_outlives_its_event)
{
    with_device(lone_settings(), [](yd__device *device) {
        Array<float> values(device, 100);
        values.fill(1);
        values.scale(2);
        device->ops->download(device, values.host, values.data, sizeof(float));
        const uint64_t first = device->ops->event_record(device);
        CHECK(!device->ops->event_query(device, first));
        for (int i = 0; i < 1000; i++) device->ops->event_record(device);
        CHECK_OK(device->ops->event_wait(device, first, &test_error));
        CHECK(device->ops->event_query(device, first));
        CHECK_NEAR(values.host[0], 2, 0);
    });
}

TEST(an_upload_ahead_follows_its_mark_and_precedes_later_ops)
{
    with_device(lone_settings(), [](yd__device *device) {
        enum { ROUNDS = 20 };
        Array<float> buffer(device, 1), sent(device, ROUNDS), seen(device, ROUNDS);
        uint64_t read = 0;
        for (int i = 0; i < ROUNDS; i++) {
            sent.host[i] = (float)i;
            device->ops->prefetch(device, buffer.data, &sent.host[i], sizeof(float), read);
            buffer.scale(3);
            device->ops->download(device, &seen.host[i], buffer.data, sizeof(float));
            read = device->ops->event_record(device);
        }
        CHECK_OK(device->ops->event_wait(device, read, &test_error));
        for (int i = 0; i < ROUNDS; i++) CHECK_NEAR(seen.host[i], 3 * i, 0);
    });
}

TEST(work_runs_once_plainly_and_then_as_a_graph)
{
    with_device(lone_settings(), [](yd__device *device) {
        Array<float> values(device, 100);
        int calls = 0;
        const auto twice = [&] { calls++, values.scale(2); };
        values.fill(1);
        const emulator_counters before = emulator_count();
        for (int i = 0; i < 5; i++) replay(device, 0, twice);
        device->train->graph_clear(device); /* with the graph still queued */
        values.check(32);
        const emulator_counters after = emulator_count();
        CHECK_INT(calls, 2);
        CHECK_INT(after.graph_launches - before.graph_launches, 4);
        CHECK_INT(after.allocations, before.allocations);
        CHECK_INT(after.synchronizations, before.synchronizations);

        for (int i = 0; i < 3; i++) replay(device, 0, [&] { values.scale(-1); });
        values.check(-32);
    });
}

TEST(graphs_can_be_turned_off)
{
    yd__device_settings settings = lone_settings();
    settings.use_graphs = false;
    with_device(settings, [](yd__device *device) {
        int calls = 0;
        for (int i = 0; i < 5; i++) replay(device, 1, [&] { calls++; });
        CHECK_INT(calls, 5);
    });
}

TEST(only_the_graphs_in_use_are_kept)
{
    with_device(lone_settings(), [](yd__device *device) {
        Array<float> values(device, 1);
        const uint64_t objects = emulator_count().live_objects;
        int calls = 0;
        values.fill(1);
        for (uint64_t key = 1; key <= 300; key++) {
            replay(device, 0, [&] { calls++; });
            for (int i = 0; i < 3; i++)
                replay(device, key, [&] { values.scale(key % 2 ? 2 : 0.5F); });
        }
        values.check(1);
        CHECK_INT(calls, 2);
        CHECK_LE(emulator_count().live_objects, objects + 100);
    });
}

TEST(a_failed_recording_sticks_and_is_cleaned_up)
{
    with_device(lone_settings(), [](yd__device *device) {
        Array<float> values(device, 1);
        values.fill(1);
        replay(device, 1, [] {});
        replay(device, 1, [&] {
            values.scale(2);
            yd__cuda_fail(yd__cuda_of(device), YD_ERR_ARG, "an op was refused");
        });
        values.scale(2);
        CHECK_REFUSED(yd__device_finish(device, &test_error), "an op was refused");
        CHECK_REFUSED(yd__device_finish(device, &test_error), "an op was refused");
    });
}

/* Doubles the values three times over, of which the second is captured and disturbed. */
static void double_beside_another_thread(yd__device *device, Array<float> &values)
{
    int calls = 0;
    values.fill(1);
    for (int i = 0; i < 3; i++)
        replay(device, 1, [&] {
            values.scale(4);
            if (++calls == 2)
                std::thread([&] {
                    cudaSetDevice(yd__cuda_of(device)->settings.index);
                    cudaDeviceSynchronize();
                }).join();
            values.scale(0.5F);
        });
}

TEST(a_capture_that_another_thread_spoils_runs_without_a_graph)
{
    with_device(lone_settings(), [](yd__device *device) {
        Array<float> values(device, 10);
        double_beside_another_thread(device, values);
        values.check(8);
        CHECK_INT(emulator_count().graph_launches, 1);
    });
}

TEST(a_spoilt_capture_among_ranks_names_the_way_out)
{
    test_run_group(2, [](yd_group *group) {
        with_device(rank_settings(group), [](yd__device *device) {
            Array<float> values(device, 10);
            double_beside_another_thread(device, values);
            CHECK_REFUSED(yd__device_finish(device, &test_error), "--no-graph turns graphs off");
        });
    });
}

/* Each rank clips the summed gradient by itself, and all must then take the same step. */
TEST(unlike_gpus_clip_alike)
{
    enum { COUNT = 200000 };
    yd__device *device = open_device(lone_settings());
    yd__random random = yd__random_stream(1, YD__RANDOM_SYNTHETIC, 0, 0);
    Array<yd__step_state> state(device, 1);
    for (int trial = 0; trial < 4; trial++) {
        const float *gradients = (const float *)test_to_device(
            device, test_random_floats(&random, COUNT, 1), COUNT * sizeof(float));
        const auto norm_on = [&](int multiprocessors) {
            yd__cuda_of(device)->gpu.multiprocessors = multiprocessors;
            *state.host = {};
            state.host->loss_scale = 1;
            device->ops->upload(device, state.data, state.host, sizeof *state.host);
            device->train->clip(device, gradients, COUNT, state.data);
            device->ops->download(device, state.host, state.data, sizeof *state.host);
            CHECK_OK(yd__device_finish(device, &test_error));
            return state.host->gradient_norm;
        };
        const double norm = norm_on(1);
        CHECK_GT(norm, 0);
        CHECK_EQ(norm_on(7), norm);
        CHECK_EQ(norm_on(40), norm);
    }
}

/* Two buckets are summed aside while a third array is worked on, and all are used after the join.
 */
static void check_sums(const yd__device_settings &settings)
{
    with_device(settings, [&](yd__device *device) {
        const int ranks = settings.world_size, all = ranks * (ranks + 1) / 2;
        Array<float> first(device, 1001), second(device, 3), own(device, 5);
        Array<double> doubles(device, settings.reduces_on_host ? 1200000 : 9); /* over one stage */
        const emulator_counters before = emulator_count();
        for (int step = 1; step <= 4; step++) {
            first.fill(step * (settings.rank + 1));
            second.fill(step);
            own.fill(step);
            doubles.fill((settings.rank + 1) * 1e10 + step);
            replay(device, 1, [&] {
                device->train->all_reduce_wait(device);
                device->train->all_reduce(device, doubles.data, doubles.count, YD_FLOAT64);
                first.scale(2);
                device->train->all_reduce_async(device, first.data, first.count, YD_FLOAT32);
                second.scale(3);
                device->train->all_reduce_async(device, second.data, second.count, YD_FLOAT32);
                own.scale(5);
                device->train->all_reduce_wait(device);
                second.scale(-1);
            });
            first.check(2 * step * all);
            second.check(-3 * step * ranks);
            own.check(5 * step);
            doubles.check(all * 1e10 + step * ranks);
        }
        const emulator_counters after = emulator_count();
        CHECK_INT(after.graph_launches, settings.reduces_on_host ? 0 : 3);
        CHECK_INT(after.collectives - before.collectives, settings.reduces_on_host ? 0 : 12);
        CHECK_INT(after.allocations, before.allocations);
        CHECK_INT(after.synchronizations, before.synchronizations);
    });
}

/* The environment is the host program's, and its own NCCL reads it too. */
TEST(ranks_sum_through_nccl)
{
    CHECK_EQ(unsetenv("NCCL_ALGO"), 0);
    test_run_group(3, [](yd_group *group) {
        check_sums(rank_settings(group));
        CHECK(!getenv("NCCL_ALGO"));
        CHECK_CONTAINS(test_logged(), "start the program with NCCL_ALGO=Ring");
    });
}

TEST(the_users_nccl_settings_hold)
{
    set("NCCL_ALGO", "Tree");
    set("NCCL_COMM_BLOCKING", "1");
    test_run_group(2, [](yd_group *group) {
        check_sums(rank_settings(group));
        CHECK_TEXT(getenv("NCCL_ALGO"), "Tree");
        CHECK_CONTAINS(test_logged(), "warning: with NCCL_COMM_BLOCKING=1");
    });
}

TEST(ranks_on_one_gpu_sum_through_the_host)
{
    test_run_group(2, [](yd_group *group) {
        yd__device_settings settings = rank_settings(group);
        settings.index = 0;
        settings.reduces_on_host = true;
        check_sums(settings);
    });
}

TEST(ranks_share_a_gpu_only_if_nccl_was_told)
{
    test_run_group(3, [](yd_group *group) {
        yd__device_settings settings = rank_settings(group);
        settings.index = settings.rank % 2;
        check_open_fails(settings, "ranks 0 and 2 are on the same GPU");
        set("NCCL_HOSTID", "all the same");
        check_open_fails(settings, "Duplicate GPU detected");
        set("NCCL_HOSTID", test_format("host %d", settings.rank));
        check_sums(settings);
    });
}

TEST(a_wrong_trial_sum_stops_the_run)
{
    set("YOLODIST_EMU_CORRUPT", "all-reduce");
    test_run_group(2, [](yd_group *group) {
        check_open_fails(rank_settings(group), "a trial sum over the GPUs came out wrong");
    });
}

/* Rank 1 of 3 is expected to end by SIGKILL. */
static void run_group_that_loses_a_rank(void (*run)(yd_group *group))
{
    pid_t children[3];
    int status = 0;
    test_start_group(test_new_job(3), run, children);
    CHECK_EQ(waitpid(children[1], &status, 0), children[1]);
    CHECK(WIFSIGNALED(status));
    CHECK_EQ(WTERMSIG(status), SIGKILL);
    test_await_success(children[0]);
    test_await_success(children[2]);
}

TEST(a_rank_lost_while_joining_ends_the_others)
{
    run_group_that_loses_a_rank([](yd_group *group) {
        static const yd__device_settings sound = rank_settings(group);
        yd__device_settings settings = sound;
        yd__host_collectives host = *sound.host;
        settings.host = &host;
        host.broadcast = [](yd_group *ranks, void *data, size_t bytes, yd_error *err) {
            CHECK_OK(sound.host->broadcast(ranks, data, bytes, &test_error));
            test_write_file(test_format("has-id-%d", sound.rank), "");
            if (sound.rank != 1) return YD_OK;
            test_await_file("has-id-0");
            test_await_file("has-id-2");
            raise(SIGKILL);
            return YD__FAIL(err, YD_ERR_PEER, "survived");
        };
        check_open_fails(settings, "rank 1 ");
    });
}

/* After `steps` in common, the survivors queue one more, and then call `meanwhile`. */
static void lose_rank_in_step(yd_group *group, int steps, void (*meanwhile)())
{
    const int rank = yd_group_rank(group);
    with_device(rank_settings(group), [&](yd__device *device) {
        Array<float> values(device, 10);
        const auto step = [&] {
            device->train->all_reduce_async(device, values.data, values.count, YD_FLOAT32);
            device->train->all_reduce_wait(device);
        };
        values.fill(1);
        for (int i = 0; i < steps; i++) replay(device, 1, step);
        values.check(pow(3, steps));
        if (rank == 1) {
            test_await_file("queued-0");
            test_await_file("queued-2");
            raise(SIGKILL);
        }
        replay(device, 1, step);
        const uint64_t mark = device->ops->event_record(device);
        test_write_file(test_format("queued-%d", rank), "");
        meanwhile();
        CHECK_INT(device->ops->event_wait(device, mark, &test_error), YD_ERR_PEER);
        CHECK_CONTAINS(test_error.text, "rank 1 ");
    });
    CHECK_LACKS(test_logged(), "warning");
}

TEST(a_rank_lost_in_a_plain_step_ends_the_others)
{
    run_group_that_loses_a_rank([](yd_group *group) { lose_rank_in_step(group, 0, [] {}); });
}

TEST(a_rank_lost_in_a_graph_ends_the_others)
{
    run_group_that_loses_a_rank([](yd_group *group) { lose_rank_in_step(group, 3, [] {}); });
}

/* As when the driver holds the issuing thread behind the collective. The abort lets the step end,
 * and the wait must not take that for success. */
TEST(the_guard_aborts_while_the_issuing_thread_is_away)
{
    run_group_that_loses_a_rank([](yd_group *group) {
        lose_rank_in_step(group, 3, [] {
            while (emulator_count().aborts == 0) poll(nullptr, 0, 20);
        });
    });
}
