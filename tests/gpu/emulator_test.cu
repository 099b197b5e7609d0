/* The emulator's kernels and memory. */
#include "gpu/emulator_trial.h"

static __global__ void reverse(int *out, bool barrier)
{
    int *shared = (int *)yd__shared_memory();
    shared[threadIdx.x] = (int)threadIdx.x;
    if (barrier) __syncthreads();
    out[threadIdx.x] = shared[blockDim.x - 1 - threadIdx.x];
}

static int wrongly_reversed(int threads, bool barrier)
{
    int *out = on_device<int>(threads), wrong = 0;
    run(reverse, {1, threads, threads * sizeof(int)}, out, barrier);
    const int *got = download(out, threads, new_stream());
    for (int i = 0; i < threads; i++) wrong += got[i] != threads - 1 - i;
    return wrong;
}

TEST(a_removed_barrier_shows)
{
    for (int threads : {32, 100, 1024}) {
        CHECK_INT(wrongly_reversed(threads, true), 0);
        CHECK_INT(wrongly_reversed(threads, false), threads / 2);
    }
}

static __global__ void take_tickets(int *tickets, int *next)
{
    unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    tickets[block * 48 + thread] = atomicAdd(next, 1);
}

static void write_order(const char *seed, const char *path)
{
    enum { COUNT = 24 * 48 };
    setenv("YOLODIST_EMU_SEED", seed, 1);
    int *tickets = on_device<int>(COUNT), *next = on_device<int>(1), seen[COUNT] = {};
    cudaStream_t stream = new_stream();
    CUDA(cudaMemsetAsync(next, 0, sizeof *next, stream));
    CUDA(launch(take_tickets, {{4, 3, 2}, {6, 4, 2}}, stream, tickets, next));
    const int *got = download(tickets, COUNT, stream);
    for (int i = 0; i < COUNT; i++) {
        CHECK_GE(got[i], 0);
        CHECK_LT(got[i], COUNT);
        CHECK(!seen[got[i]]++);
    }
    test_write_bytes(path, got, sizeof seen);
}

TEST(every_thread_runs_once_in_an_order_that_the_seed_picks)
{
    PASSES(write_order("1", "first"));
    PASSES(write_order("1", "again"));
    PASSES(write_order("2", "other"));
    size_t size;
    const char *first = test_read_file("first", &size);
    CHECK_BYTES(first, test_read_file("again", NULL), size);
    CHECK_NE(memcmp(first, test_read_file("other", NULL), size), 0);
}

enum divergence {
    UNIFORM,
    TWO_BARRIERS,
    EXIT_THEN_BARRIER,
    EXIT_THEN_SHUFFLE,
    TWO_MASKS,
    NOT_IN_MASK
};

static __global__ void diverge(divergence how)
{
    bool odd = threadIdx.x % 2;
    if (odd && (how == EXIT_THEN_BARRIER || how == EXIT_THEN_SHUFFLE)) return;
    if (odd && how == TWO_BARRIERS) __syncthreads();
    if (how == EXIT_THEN_SHUFFLE) __shfl_xor_sync(~0u, 0, 1);
    if (how == TWO_MASKS) __syncwarp(odd ? ~0u : ~2u);
    if (how == NOT_IN_MASK) __ballot_sync(1, 1);
    __syncthreads();
}

TEST(divergence_is_reported)
{
    PASSES(run(diverge, {2, 64}, UNIFORM));
    CHECK_CONTAINS(REPORT_OF(run(diverge, {2, 64}, TWO_BARRIERS)), "divergent barrier: threads");
    CHECK_CONTAINS(REPORT_OF(run(diverge, {2, 64}, EXIT_THEN_BARRIER)), "32 of 64 threads exited");
    CHECK_CONTAINS(REPORT_OF(run(diverge, {2, 64}, EXIT_THEN_SHUFFLE)), "aaaaaaaa have exited");
    CHECK_CONTAINS(REPORT_OF(run(diverge, {2, 64}, TWO_MASKS)), "have another mask");
    CHECK_CONTAINS(REPORT_OF(run(diverge, {2, 64}, NOT_IN_MASK)), "is not in its own mask");
}

static __global__ void exchange(int *out)
{
    int lane = (int)threadIdx.x, *mine = out + 7 * lane;
    unsigned half = lane < 16 ? 0xffff : 0xffff0000;
    mine[0] = __shfl_sync(~0u, lane, 11, 8);
    mine[1] = __shfl_up_sync(~0u, lane, 3, 16);
    mine[2] = (int)__shfl_down_sync(~0u, (double)lane, 5);
    mine[3] = __shfl_xor_sync(half, lane, 6);
    mine[4] = __shfl_xor_sync(half, lane, 16);
    mine[5] = (int)__ballot_sync(half, lane % 4 == 1);
    mine[6] = __shfl_xor_sync(~0u, lane, 8, 8);
}

TEST(shuffles_and_ballots_follow_their_masks_and_widths)
{
    int *out = on_device<int>(7 * 32);
    run(exchange, {1, 32}, out);
    const int *got = download(out, 7 * 32, new_stream());
    for (int lane = 0; lane < 32; lane++, got += 7) {
        CHECK_INT(got[0], lane / 8 * 8 + 3);
        CHECK_INT(got[1], lane % 16 < 3 ? lane : lane - 3);
        CHECK_INT(got[2], lane < 27 ? lane + 5 : lane);
        CHECK_INT(got[3], lane ^ 6);
        CHECK_INT(got[4], -1);
        CHECK_INT(got[5], lane < 16 ? 0x2222 : 0x22220000);
        CHECK_INT(got[6], lane & ~8); /* a group reaches earlier groups, and not later ones */
    }
}

static __global__ void store_at(float *values, long index)
{
    values[index] = 1;
}

static __global__ void copy_value(float *to, const float *from)
{
    *to = *from;
}

static __global__ void store_shared_at(long index)
{
    ((volatile float *)yd__shared_memory())[index] = 1;
}

TEST(an_out_of_bounds_store_is_reported_with_its_kernel)
{
    PASSES(run(store_at, {1, 1}, on_device<float>(100), 99));
    for (long index : {100L, 127L, 128L, 10000L, -1L, -5000L}) {
        const char *report = REPORT_OF(run(store_at, {1, 1}, on_device<float>(100), index));
        CHECK_CONTAINS(report, test_format("byte %ld of 400 bytes of device memory", 4 * index));
        CHECK_CONTAINS(report, "in kernel store_at(");
    }
    CHECK_CONTAINS(
        REPORT_OF(float *poison = on_device<float>(1); run(copy_value, {1, 1}, poison + 1, poison)),
        "out-of-bounds store");
    CHECK_CONTAINS(REPORT_OF(cudaMemsetAsync(on_device<char>(10), 0, 11, new_stream())),
                   "out of bounds");
    CHECK_CONTAINS(REPORT_OF(float *freed = on_device<float>(1); CUDA(cudaFree(freed));
                             on_device<float>(1); run(store_at, {1, 1}, freed, 0)),
                   "was freed");
}

TEST(shared_memory_has_bounds)
{
    PASSES(run(store_shared_at, {1, 1, 40}, 9));
    for (long index : {10L, 32L, -1L, -100000L})
        CHECK_CONTAINS(REPORT_OF(run(store_shared_at, {1, 1, 40}, index)), "shared memory");
}

TEST(unwritten_memory_and_red_zones_read_as_nan)
{
    float *unwritten = on_device<float>(1), *out = on_device<float>(2);
    CHECK_INT((uintptr_t)unwritten % 256, 0);
    run(copy_value, {1, 1}, out, unwritten + 1);
    const float *got = download(out, 2, new_stream());
    CHECK(isnan(got[0]));
    CHECK(isnan(got[1]));
}

struct __align__(16) chunk
{
    __half values[8];
};

template <typename T> static __global__ void copy_one(char *to, const char *from)
{
#ifdef __clang__ /* it checks references and members, but not the assignment of a whole struct */
    T &destination = *(T *)to;
    const T &source = *(const T *)from;
    destination = source;
#else
    *(T *)to = *(const T *)from;
#endif
}

template <typename T> static void check_alignment_of()
{
    auto copy = [](size_t to, size_t from) {
        run(copy_one<T>, {1, 1}, on_device<char>(64) + to, on_device<char>(64) + from);
    };
    PASSES(copy(sizeof(T), sizeof(T)));
    CHECK_CONTAINS(REPORT_OF(copy(sizeof(T) / 2, 0)), "misaligned access");
    CHECK_CONTAINS(REPORT_OF(copy(0, sizeof(T) / 2)), "misaligned access");
}

TEST(a_misaligned_access_is_reported)
{
    check_alignment_of<uint4>();
    check_alignment_of<chunk>();
    check_alignment_of<float2>();
    check_alignment_of<__half2>();
    check_alignment_of<float>();
}

TEST(host_and_device_keep_to_their_own_memory)
{
    CHECK_CONTAINS(REPORT_OF(float *memory = on_device<float>(8); run(store_at, {1, 1}, memory, 2);
                             printf("%f", memory[2])),
                   "host code touched byte 8 of 32 bytes of device memory");
    /* The emulator takes the first megabyte of each 4 GB for pairs of ints. */
    float *pageable = (float *)test_alloc(1 << 19, sizeof(float));
    if ((uint32_t)(uintptr_t)pageable < 1 << 20) pageable += 1 << 18;
    CHECK_CONTAINS(REPORT_OF(run(store_at, {1, 1}, pageable, 0)), "pageable host memory");
    CHECK_CONTAINS(REPORT_OF(float *memory = on_device<float>(8); CUDA(cudaSetDevice(1));
                             run(store_at, {1, 1}, memory, 0)),
                   "on GPU 0");
    float *pinned;
    CUDA(cudaMallocHost(&pinned, sizeof *pinned));
    run(store_at, {1, 1}, pinned, 0);
    CHECK_EQ(*pinned, 1);
}

/* Copies two groups, the second with 6 bytes a thread. */
template <int Pending> static __global__ void stage(uint4 *out, const char *in, int shared_offset)
{
    uint4 *shared = (uint4 *)yd__shared_memory();
    for (int group = 0; group < 2; group++) {
        yd__copy_async((char *)(shared + group) + shared_offset, in, group == 0 ? 16 : 6);
        yd__copy_commit();
    }
    yd__copy_wait<Pending>();
    for (int group = 0; group < 2; group++) out[group] = shared[group];
}

template <int Pending> static const char *staged(int global_offset = 0, int shared_offset = 0)
{
    cudaStream_t stream = new_stream();
    char *out = on_device<char>(32), *in = upload("0123456789abcdef01234567", 24, stream);
    CUDA(launch(stage<Pending>, {1, 1, 32}, stream, (uint4 *)out, in + global_offset,
                shared_offset));
    return download(out, 32, stream);
}

TEST(a_missing_copy_wait_shows)
{
    CHECK_CONTAINS(REPORT_OF(staged<0>(8, 0)), "misaligned global address in cp.async");
    CHECK_CONTAINS(REPORT_OF(staged<0>(0, 8)), "misaligned shared address in cp.async");
    CHECK_CONTAINS(REPORT_OF(staged<0>(0, 16)), "cp.async is out of bounds");
    const char *right = "0123456789abcdef012345\0\0\0\0\0\0\0\0\0";
    CHECK_BYTES(staged<0>(), right, 32);
    const char *one_pending = staged<1>();
    CHECK_BYTES(one_pending, right, 16);
    CHECK_EQ((uint8_t)one_pending[16], 0xff);
    CHECK_INT((uint8_t)staged<2>()[0], 0xff);
}

static int a_value(int m, int k)
{
    return (m * 7 + k * k) % 13 - 6;
}

static int b_value(int k, int n)
{
    return (k * 5 + n * n * 3 + k * n) % 11 - 5;
}

/* 16x16x16, with A stored (m, k) and B stored (k, n). */
template <typename T, T (*narrow)(float)> static __global__ void multiply(float *out)
{
    T *a = (T *)yd__shared_memory(), *b = a + 256;
    int lane = (int)threadIdx.x, row = lane % 16 * 16 + lane / 16 * 8;
    for (int i = lane; i < 256; i += 32) {
        a[i] = narrow((float)a_value(i / 16, i % 16));
        b[i] = narrow((float)b_value(i / 16, i % 16));
    }
    __syncwarp();
    uint32_t a_parts[4], b_parts[4];
    yd__load_matrices<false>(a_parts, a + row);
    yd__load_matrices<true>(b_parts, b + row);
    for (int half = 0; half < 2; half++) {
        float sums[4] = {100, 100, 100, 100};
        yd__mma<T>(sums, a_parts, b_parts[2 * half], b_parts[2 * half + 1]);
        for (int i = 0; i < 4; i++)
            out[(lane / 4 + i / 2 * 8) * 16 + half * 8 + lane % 4 * 2 + i % 2] = sums[i];
    }
}

static int wrong_products(const char *architecture, bool bfloat)
{
    setenv("YOLODIST_EMU_ARCH", architecture, 1);
    float *out = on_device<float>(256);
    run(bfloat ? multiply<__nv_bfloat16, __float2bfloat16_rn> : multiply<__half, __float2half_rn>,
        {1, 32, 1024}, out);
    CHECK_INT(emulator_count().mma, 2);
    const float *got = download(out, 256, new_stream());
    int wrong = 0;
    for (int i = 0; i < 256; i++) {
        int sum = 100;
        for (int k = 0; k < 16; k++) sum += a_value(i / 16, k) * b_value(k, i % 16);
        wrong += got[i] != (float)sum;
    }
    return wrong;
}

TEST(tensor_cores_multiply_on_the_gpus_that_have_them)
{
    PASSES(CHECK_INT(wrong_products("75", false), 0));
    PASSES(CHECK_INT(wrong_products("80", true), 0));
    CHECK_CONTAINS(REPORT_OF(wrong_products("70", false)), "ldmatrix needs sm_75");
    CHECK_CONTAINS(REPORT_OF(wrong_products("75", true)), "mma on bf16 needs sm_80");
    setenv("YOLODIST_EMU_CORRUPT", "mma", 1);
    CHECK_INT(wrong_products("80", false), 2);
}

/* Adds three quarters of an ulp to 1, and takes a logarithm for each thread. */
static __global__ void lose_bits(float *out)
{
    const uint32_t a[4] = {0x0c00, 0, 0, 0}, b = threadIdx.x % 4 == 0 ? 0x0e00 : 0; /* as fp16 */
    float sums[4] = {1, 1, 1, 1};
    yd__mma<__half>(sums, a, b, 0);
    out[threadIdx.x] = sums[0];
    out[32 + threadIdx.x] = log1pf((float)threadIdx.x + 1);
}

static void check_rounding(float sum, bool maths_is_exact, int multiprocessors)
{
    cudaDeviceProp properties;
    float *out = on_device<float>(64);
    int inexact = 0;
    run(lose_bits, {1, 32}, out);
    const float *got = download(out, 64, new_stream());
    CHECK_NEAR(got[0], sum, 0);
    for (int i = 0; i < 32; i++) {
        const float exact = (log1pf)((float)i + 1);
        CHECK_NEAR(got[32 + i], exact, exact * 0x1p-22);
        inexact += got[32 + i] != exact;
    }
    CHECK_INT(inexact == 0, maths_is_exact);
    CUDA(cudaGetDeviceProperties(&properties, 0));
    CHECK_INT(properties.multiProcessorCount, multiprocessors);
}

TEST(a_realistic_gpu_rounds_as_gpus_do)
{
    PASSES(check_rounding(1 + 0x1p-23F, true, 4));
    setenv("YOLODIST_EMU_REALISTIC", "1", 1);
    check_rounding(1, false, 132);
}

TEST(conversions_round_to_nearest_even)
{
    for (unsigned bits = 0; bits < 0x7bff; bits++) {
        float low = __half2float({(uint16_t)bits}), high = __half2float({(uint16_t)(bits + 1)});
        float middle = (low + high) / 2;
        int exponent = (int)bits >> 10, fraction = (int)bits & 1023;
        CHECK_EQ(low, ldexpf((float)(fraction + (exponent ? 1024 : 0)), max(exponent, 1) - 25));
        CHECK_INT(__half_as_ushort(__float2half_rn(-middle)), 0x8000 + bits + bits % 2);
        CHECK_INT(__half_as_ushort(__float2half_rn(nextafterf(middle, 0))), bits);
    }
    CHECK(isinf(__half2float(__float2half_rn(65520))));
    CHECK(isnan(__half2float(__float2half_rn(NAN))));
    CHECK_EQ(__bfloat162float(__float2bfloat16_rn(257)), 256);
    CHECK_EQ(__bfloat162float(__float2bfloat16_rn(259)), 260);
}

static void launch_at_the_limits()
{
    setenv("YOLODIST_EMU_ARCH", "75", 1);
    cudaStream_t stream = new_stream();
    auto attempt = [&](geometry size) { return launch(store_shared_at, size, stream, 0); };
    auto allow = [](int bytes) {
        return cudaFuncSetAttribute(store_shared_at, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                    bytes);
    };
    CUDA(attempt({{INT32_MAX, 65535, 65535}, {16, 1, 64}, 48 << 10}));
    for (geometry size : {geometry{0, 1},
                          {{1, 65536}, 1},
                          {{1, 1, 65536}, 1},
                          {1u << 31, 1},
                          {1, {33, 32}},
                          {1, {1, 1, 65}}})
        CHECK_INT(attempt(size), cudaErrorInvalidConfiguration);
    CHECK_INT(attempt({1, 1, 64 << 10}), cudaErrorInvalidValue);
    CHECK_INT(allow((64 << 10) + 1), cudaErrorInvalidValue);
    CUDA(allow(64 << 10));
    CUDA(attempt({1, 1, 64 << 10}));
    CUDA(cudaSetDevice(1));
    CHECK_INT(attempt({1, 1}), cudaErrorInvalidResourceHandle);
    CHECK_INT(cudaGetLastError(), cudaErrorInvalidResourceHandle);
    CUDA(cudaGetLastError());
}

TEST(launches_keep_to_the_gpus_limits)
{
    CHECK_CONTAINS(PASSES(launch_at_the_limits()), "store_shared_at(long) asks for 65536 bytes");
}

TEST(gpus_follow_the_environment)
{
    int count = -1;
    PASSES(setenv("CUDA_VISIBLE_DEVICES", "", 1);
           CHECK_INT(cudaGetDeviceCount(&count), cudaErrorNoDevice));
    setenv("YOLODIST_EMU_ARCH", "61,75,86,90", 1);
    setenv("YOLODIST_EMU_MEMORY", "3M", 1);
    setenv("CUDA_VISIBLE_DEVICES", "2,GPU-a1a1,7,0", 1);
    CUDA(cudaGetDeviceCount(&count));
    CHECK_INT(count, 2);
    CHECK_INT(cudaSetDevice(2), cudaErrorInvalidDevice);
    cudaDeviceProp first, second;
    CUDA(cudaGetDeviceProperties(&first, 0));
    CUDA(cudaGetDeviceProperties(&second, 1));
    CHECK_EQ(first.major, 8);
    CHECK_EQ(first.minor, 6);
    CHECK_EQ(second.major, 7);
    CHECK_EQ(second.minor, 5);
    CHECK_NE(memcmp(&first.uuid, &second.uuid, sizeof first.uuid), 0);

    size_t free_bytes, total_bytes;
    char *held = on_device<char>(2 << 20), *more;
    CUDA(cudaMemGetInfo(&free_bytes, &total_bytes));
    CHECK_EQ(free_bytes, 1 << 20);
    CHECK_EQ(total_bytes, 3 << 20);
    CHECK_INT(cudaMalloc(&more, 2 << 20), cudaErrorMemoryAllocation);
    CUDA(cudaFree(held));
    CUDA(cudaMalloc(&more, 2 << 20));
    CHECK_EQ(emulator_count().allocations, 2);
    CHECK_EQ(emulator_count().live_objects, 1);
    PASSES(CHECK_INT(cudaGetDeviceCount(&count), cudaErrorInitializationError));
}

template <typename Index> static __global__ void fill(float *values)
{
    values[(Index)((size_t)blockIdx.x * blockDim.x + threadIdx.x)] = 1;
}

TEST(a_dry_run_checks_the_ends_of_a_huge_grid)
{
    setenv("YOLODIST_EMU_DRY", "1", 1);
    unsigned blocks = 3 << 20;
    size_t count = (size_t)blocks * 1024;
    PASSES(run(fill<size_t>, {blocks, 1024}, on_device<float>(count)));
    CHECK_CONTAINS(REPORT_OF(run(fill<int>, {blocks, 1024}, on_device<float>(count))), "byte -");
    CHECK_CONTAINS(REPORT_OF(run(fill<size_t>, {blocks + 1, 1024}, on_device<float>(count))),
                   "of block (3145728, 0, 0)");
}
