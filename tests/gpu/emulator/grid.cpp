#include "grid.h"

#include "memory.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace emu
{

constexpr size_t SHARED_AREA_BYTES = 256 << 10;
constexpr int RESIDENT_BLOCKS = 2, ORDER_COUNT = 256;

struct Block {
    uint3 index;
    char *area = map_fenced(SHARED_AREA_BYTES, "the block's shared memory");
    char *shared; /* at the area's end */
    uint32_t live[32];
    Site barrier;
    unsigned at_barrier;
    Thread threads[1024];
};

using Order = std::array<uint8_t, 32>;

Position position;
Warp warp;
static Block *running_block;

/* Shuffling anew for each instruction would cost more than the instruction. */
static const Order &random_order()
{
    static const Order *orders = [] {
        Order *made = new Order[ORDER_COUNT];
        for (Order *order = made; order < made + ORDER_COUNT; order++) {
            std::iota(order->begin(), order->end(), 0);
            std::shuffle(order->begin(), order->end(), shuffler);
        }
        return made;
    }();
    return orders[shuffler() % ORDER_COUNT];
}

static void make_ready(uint32_t lanes)
{
    uint8_t chosen[32];
    int count = 0;
    for (uint8_t lane : random_order()) {
        chosen[count] = lane;
        count += lanes >> lane & 1;
    }
    memcpy(warp.ready + warp.ready_count, chosen, count);
    warp.ready_count += count;
}

bool release_lanes(uint32_t mask, uint64_t request)
{
    uint64_t differences = 0;
    if (mask == ~0u)
        for (uint64_t other : warp.requests) differences |= other ^ request;
    else
        for (uint32_t rest = mask; rest; rest &= rest - 1)
            differences |= warp.requests[__builtin_ctz(rest)] ^ request;
    if (differences) return false;
    warp.waiting &= ~mask;
    make_ready(mask & ~(1u << position.lane));
    return true;
}

static char *new_stack;

/* A thread that ends hands its stack straight to the next, if that has not begun. */
static void run_threads()
{
    char *stack = new_stack;
    const Launch &launch = *warp.launch;
    for (;;) {
        launch.kernel.call(launch.kernel.address, launch.arguments);
        Thread &ended = warp.threads[position.lane];
        if (!ended.copies.empty()) finish_copies(-1);
        ended.context = nullptr;
        warp.live &= ~(1u << position.lane);
        if (warp.ready_count == 0 || warp.threads[warp.ready[warp.ready_count - 1]].context) break;
        enter_next_lane();
    }
    return_stack(stack);
    void *never_resumed;
    emu_switch_context(&never_resumed, next_context());
}

void *start_context()
{
    new_stack = take_stack();
    return make_context(new_stack, run_threads);
}

void sync_block(Site site)
{
    Block &block = *running_block;
    if (block.at_barrier++ == 0) block.barrier = site;
    if (site.line != block.barrier.line)
        fault("divergent barrier: threads wait at %s:%d and at %s:%d", block.barrier.file,
              block.barrier.line, site.file, site.line);
    suspend();
}

[[noreturn]] static void report_stuck_warp()
{
    static const char *const names[] = {"__syncwarp", "a shuffle", "a ballot", "ldmatrix", "mma"};
    int lane = __builtin_ctz(warp.waiting);
    uint64_t request = warp.requests[lane];
    uint32_t mask = (uint32_t)request;
    std::string place = warp.files[lane];
    if (request >> 40) place += text(":%d", (int)(request >> 40));
    position.thread = warp.threads[lane].index;
    fault("%s: %s waits for lanes %08x, but %s", place.c_str(), names[request >> 32 & 0xff], mask,
          mask & ~warp.live ? text("lanes %08x have exited", mask & ~warp.live).c_str()
                            : "some are at another instruction or have another mask");
}

static unsigned thread_count(const Launch &launch)
{
    return launch.block.x * launch.block.y * launch.block.z;
}

/* Runs the block up to its next barrier. Returns whether it has ended instead. */
static bool run_to_barrier(const Launch &launch, Block &block)
{
    running_block = &block;
    position.block = block.index;
    position.shared = block.shared;
    block.at_barrier = 0;
    unsigned threads = thread_count(launch);
    for (unsigned index : random_order()) {
        if (index * 32 >= threads) continue;
        warp.threads = block.threads + index * 32;
        warp.live = block.live[index];
        make_ready(warp.live);
        emu_switch_context(&warp.scheduler, next_context());
        if (warp.waiting) report_stuck_warp();
        block.live[index] = warp.live;
    }
    if (block.at_barrier != 0 && block.at_barrier != threads)
        fault("divergent barrier: %u of %u threads exited while the others wait at %s:%d",
              threads - block.at_barrier, threads, block.barrier.file, block.barrier.line);
    return block.at_barrier == 0;
}

static void begin_block(const Launch &launch, Block &block, uint64_t number)
{
    uint64_t row = number / launch.grid.x;
    block.index = {(unsigned)(number % launch.grid.x), (unsigned)(row % launch.grid.y),
                   (unsigned)(row / launch.grid.y)};
    memset(block.shared, POISON, launch.shared_bytes);
    for (int index = 0, left = (int)thread_count(launch); left > 0; index++, left -= 32)
        block.live[index] = left >= 32 ? ~0u : (1u << left) - 1;
}

static void prepare(const Launch &launch, Block &block)
{
    char *end = block.area + SHARED_AREA_BYTES;
    block.shared = end - (launch.shared_bytes + 127) / 128 * 128;
    fill_red_zone(block.area, end);
    Thread *thread = block.threads;
    for (unsigned z = 0; z < launch.block.z; z++)
        for (unsigned y = 0; y < launch.block.y; y++)
            for (unsigned x = 0; x < launch.block.x; x++) (thread++)->index = {x, y, z};
}

static void check_shared_bounds(const Launch &launch, const Block &block)
{
    const char *damage = find_damage(block.area, block.shared);
    if (!damage)
        damage = find_damage(block.shared + launch.shared_bytes, block.area + SHARED_AREA_BYTES);
    if (damage)
        fault("out-of-bounds store to byte %td of %zu bytes of shared memory",
              damage - block.shared, launch.shared_bytes);
}

/* Gives each block's number once, by a random start and a stride coprime to their count. A dry run
 * gets the first and the last. */
class BlockOrder
{
  public:
    explicit BlockOrder(dim3 grid) : count((uint64_t)grid.x * grid.y * grid.z)
    {
        left = settings.dry ? std::min<uint64_t>(count, 2) : count;
        number = settings.dry ? 0 : shuffler() % count;
        stride = settings.dry ? count - 1 : shuffler() % count;
        while (std::gcd(stride, count) != 1) stride++;
    }
    uint64_t take()
    {
        left--;
        return std::exchange(number, (number + stride) % count);
    }
    uint64_t left;

  private:
    uint64_t count, number, stride;
};

void run_grid(const Launch &launch)
{
    static Block *blocks = new Block[RESIDENT_BLOCKS]();
    DeviceWork work(*launch.gpu, "a kernel", launch.kernel.address);
    counters.kernels_run++;
    counters.blocks_run += (uint64_t)launch.grid.x * launch.grid.y * launch.grid.z;
    warp.launch = &launch;
    position.block_size = launch.block;
    position.grid_size = launch.grid;
    for (int i = 0; i < RESIDENT_BLOCKS; i++) prepare(launch, blocks[i]);
    BlockOrder order(launch.grid);
    activity.in_thread = true;
    for (uint32_t resident = 0; resident || order.left > 0;) {
        unsigned slot = shuffler() % RESIDENT_BLOCKS;
        if (!(resident >> slot & 1)) {
            if (order.left == 0) continue;
            begin_block(launch, blocks[slot], order.take());
            resident |= 1u << slot;
        }
        if (run_to_barrier(launch, blocks[slot])) resident &= ~(1u << slot);
    }
    activity.in_thread = false;
    for (int i = 0; i < RESIDENT_BLOCKS; i++) check_shared_bounds(launch, blocks[i]);
}

} // namespace emu
