/* Queued work is a graph of tasks. Nothing runs until it is waited for, and then only what that
 * wait depends on, preferring an order unlike the one in which it was queued. */
#ifndef TESTS_GPU_EMULATOR_WORK_H
#define TESTS_GPU_EMULATOR_WORK_H

#include "state.h"

#include <deque>
#include <functional>
#include <memory>

namespace emu
{

/* Returns false if it has to be called again later. Each task has a copy of its own. */
using Action = std::function<bool()>;

struct Task;
using TaskPointer = std::shared_ptr<Task>;

struct Task {
    Action action; /* empty when it only joins others */
    std::vector<TaskPointer> after;
    uint64_t number = 0;
    int polls = 0;
    bool done = false;
};

/* Tasks that run in the order of queueing whatever their streams, as a communicator's do. */
using Series = std::deque<TaskPointer>;

TaskPointer make_task(Action action, std::vector<TaskPointer> after, Series *series = nullptr);

/* All three take null for a task that is done. */
bool advance(const TaskPointer &task);
bool poll(const TaskPointer &task); /* advances only once it has been asked a few times */
void synchronize(Call &call, TaskPointer task);

struct Capture;
using Steps = std::set<size_t>; /* by their place in a capture */

} // namespace emu

struct CUstream_st {
    emu::Gpu *gpu;
    emu::TaskPointer last;
    std::shared_ptr<emu::Capture> capture;
    emu::Steps frontier;    /* what the next captured step comes after */
    bool awaits_collective; /* NCCL has not put it here yet */
};

struct CUevent_st {
    emu::Gpu *gpu;
    emu::TaskPointer task;
    std::shared_ptr<emu::Capture> capture;
    emu::Steps frontier;
};

namespace emu
{

using Stream = CUstream_st;
using Event = CUevent_st;

extern Handles<Stream> &streams;

/* Faults on the default stream, and on one that a collective is about to enter. */
Stream &stream_of(const Call &call, cudaStream_t handle);
cudaError_t submit(const Call &call, Stream &stream, Action action,
                   const std::shared_ptr<Series> &series = nullptr);
void finish_gpu(Call &call, const Gpu &gpu);

/* In capture.cpp. */
cudaError_t capture_step(Stream &stream, Action action, const std::shared_ptr<Series> &series);
cudaError_t capture_wait(Stream &stream, const Event &event);
cudaError_t void_capture(Capture &capture, cudaError_t code, const std::string &why);
/* For the calls that a capture forbids: its own thread's, and in global mode every thread's. */
cudaError_t check_outside_capture(const Call &call);
bool is_in_live_graph(const Series &series);

} // namespace emu

#endif
