/* yolodist's CUDA backend: training and validation on NVIDIA GPUs. MIT licence, at the end.
 *
 * This file is packed from src/ by `./build.sh pack`. Edit those files, not this one.
 *
 * Compile it beside the yolodist.h of the same release, and define YOLODIST_CUDA there. With the
 * main.c from that header's first lines:
 *
 *     nvcc -O2 -arch=native -DYOLODIST_CUDA -I/usr/include/stb main.c yolodist_cuda.cu -o yolodist
 *     ./yolodist train --data data.yaml --weights yolov5s.pt --device 0,1
 *
 * It needs nvcc (CUDA 12 or 13), and no header of cuBLAS or NCCL. Do not use --use_fast_math. Where
 * the machine that compiles has no GPU, name the architecture, as in -arch=sm_80.
 *
 * Link neither cuBLAS nor NCCL: they are loaded when first needed, from the loader's path, the
 * toolkit or PyTorch's wheels. One GPU trains without them, and the CPU also without a driver.
 */

/* A smaller size leaves out the callers of some functions. */
#if !defined(YOLODIST_ONLY_DIST) && !defined(YOLODIST_ONLY_DETECT)
#define YD__SHARED static
#else
#define YD__SHARED static __attribute__((unused))
#endif

#pragma nv_diag_suppress declared_but_not_referenced
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-function"

/* ======== src/base/allocator.h ======== */

/* Where host memory comes from: the C library, or the three macros of the host program. */
#ifndef YD__BASE_ALLOCATOR_H
#define YD__BASE_ALLOCATOR_H

#include <stdlib.h>
#include <string.h>

#if defined(YOLODIST_MALLOC) && defined(YOLODIST_REALLOC) && defined(YOLODIST_FREE)

/* The hooks never see a null block. */
static inline void *yd__allocator_resize(void *block, size_t bytes)
{
    return block ? YOLODIST_REALLOC(block, bytes) : YOLODIST_MALLOC(bytes);
}

static inline void *yd__allocator_cleared(size_t bytes)
{
    void *block = YOLODIST_MALLOC(bytes);
    return block ? memset(block, 0, bytes) : NULL;
}

static inline void yd__allocator_release(void *block)
{
    if (block) YOLODIST_FREE(block);
}

#elif defined(YOLODIST_MALLOC) || defined(YOLODIST_REALLOC) || defined(YOLODIST_FREE)
#error "define all of YOLODIST_MALLOC, YOLODIST_REALLOC and YOLODIST_FREE, or none"
#else

static inline void *yd__allocator_resize(void *block, size_t bytes)
{
    return realloc(block, bytes);
}

static inline void *yd__allocator_cleared(size_t bytes)
{
    return calloc(bytes, 1);
}

static inline void yd__allocator_release(void *block)
{
    free(block);
}

#endif
#endif

/* ======== src/base/error.h ======== */

/* A failure is a status, returned, and a message, left in the caller's yd_error. */
#ifndef YD__BASE_ERROR_H
#define YD__BASE_ERROR_H


/* ======== src/base/api.h ======== */

/* The public API that every size of the header has: status codes, options and the log. */
#ifndef YOLODIST_BASE_H
#define YOLODIST_BASE_H

#include <stddef.h>
#include <stdint.h>

#define YOLODIST_VERSION "0.2.0"

#ifndef YD_API
#ifdef YOLODIST_STATIC
#define YD_API static __attribute__((unused))
#else
#define YD_API extern
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Rules for all but yd_main and yd_launch ---------------------------------------------------
 *
 * - Nothing prints, exits, starts a process or installs a signal handler.
 * - A call that fails leaves a message in `error`, which may be NULL, and gives NULL for a handle.
 * - Arguments are copied unless a comment says otherwise. Handles are destroyed in any order, and
 *   destroying NULL does nothing.
 * - A handle serves one thread at a time. Different handles are independent. One that has a GPU
 *   makes that the calling thread's current device.
 * - A forked child may destroy the handles that it inherits, or keep them; neither disturbs the
 *   parent. It makes no other call on its parent's group, trainer or detector.
 * - Ranks are processes that torchrun, mpirun, srun or a script has started. All of them make the
 *   calls marked "collective", in the same order. Such a call waits while the other ranks live, and
 *   returns YD_ERR_PEER once one has died, failed, frozen or made another call.
 * - Later releases add to the ends of enums, and of structs that lead with `size`. Other structs
 *   never change. */

typedef enum yd_status {
    YD_OK = 0,
    YD_STOPPED = 1,     /* on request */
    YD_ERR_ARG = 2,     /* an argument or an option */
    YD_ERR_STATE = 3,   /* the call is not allowed at this point */
    YD_ERR_INPUT = 4,   /* the contents of a file or a dataset */
    YD_ERR_IO = 5,      /* the system refused a file, thread or socket operation */
    YD_ERR_MEMORY = 6,  /* of the host or the device */
    YD_ERR_PEER = 7,    /* another rank failed, vanished or fell out of step */
    YD_ERR_DEVICE = 8,  /* a GPU or its libraries */
    YD_ERR_NUMERIC = 9, /* training diverged */
    YD_ERR_RESUME = 10  /* the saved run cannot go on as asked */
} yd_status;

typedef struct yd_error {
    char text[2048];
} yd_error;

/* The YOLODIST_VERSION that the implementation was compiled with. The text is static. */
YD_API const char *yd_version(void);

/* ---- Options --------------------------------------------------------------------------------- */

typedef struct yd_options yd_options;

/* What the options will create, which decides the names that they have. */
typedef enum yd_purpose {
    YD_FOR_TRAINER = 1,  /* the flags of `yolodist train`, and hyperparameters such as "lr0" */
    YD_FOR_DETECTOR = 2, /* the flags of `yolodist detect` that say how to detect */
    YD_FOR_GROUP = 3     /* the flags that say how ranks meet */
} yd_purpose;

YD_API yd_status yd_options_create(yd_purpose purpose, yd_options **options, yd_error *error);
YD_API void yd_options_destroy(yd_options *options);

/* Does what --name value does on the command line, or with NULL what --name does. A switch also
 * takes "true" or "false". Of these three calls, the last one to set an option counts. */
YD_API yd_status yd_options_set(yd_options *options, const char *name, const char *value,
                                yd_error *error);
/* Takes main's arguments. */
YD_API yd_status yd_options_parse(yd_options *options, int argc, char *const *argv,
                                  yd_error *error);
/* Takes a YAML file of `name: value` lines. */
YD_API yd_status yd_options_read(yd_options *options, const char *path, yd_error *error);

typedef enum yd_log_level {
    YD_LOG_PROGRESS = 1, /* a passing state, up to ten times a second */
    YD_LOG_INFO = 2,
    YD_LOG_WARNING = 3
} yd_log_level;

/* `line` has no final newline. Calls for one handle never overlap, but may come from any thread. */
typedef void (*yd_log_callback)(void *user, yd_log_level level, const char *line);

/* For the handles that are created from now on. Only rank 0 logs, and by default nothing does. */
YD_API void yd_options_set_log(yd_options *options, yd_log_callback log, void *user);

/* What becomes of a program's own option when yd_checkpoint_open resumes a run. */
typedef enum yd_option_kind {
    YD_OPTION_RUN = 1,        /* restored; a different value is refused */
    YD_OPTION_ADJUSTABLE = 2, /* restored, unless it was set again */
    YD_OPTION_PLACEMENT = 3   /* never saved; the only kind for a trainer or a detector */
} yd_option_kind;

enum { YD_INT_LIST_MAX = 1024 };

typedef struct yd_int_list {
    int count, items[YD_INT_LIST_MAX];
} yd_int_list;

/* What a program's own option takes, and the type of its variable. */
typedef enum yd_option_type {
    YD_ARG_SWITCH = 1, /* int, 0 or 1: nothing, which means true, or "true" or "false" */
    YD_ARG_INT = 2,    /* int */
    YD_ARG_REAL = 3,   /* double */
    YD_ARG_CHOICE = 4, /* int: the index of one of `choices`, which is saved as the word */
    YD_ARG_TEXT = 5,   /* const char * */
    YD_ARG_PATH = 6,   /* const char *; ranks compare only its last part, since mounts differ */
    YD_ARG_INTS = 7,   /* yd_int_list: any number of values, or none */
    YD_ARG_YAML = 8    /* no variable, and of the placement kind: a file for yd_options_read. Among
                          main's arguments it is read first, so that the others win. */
} yd_option_type;

typedef struct yd_option {
    const char *name; /* without dashes; a YAML file may give "a.b" as the key b of a map a */
    yd_option_kind kind;
    yd_option_type type;
    void *variable;
    double low, high;    /* the range of a number, or of each in a list */
    const char *choices; /* such as "sgd|adam"; NULL for other types */
    const char *help;    /* one line for the --help of yd_launch, or NULL */
} yd_option;

/* These add an option that lives in *variable, whose present value is the default. The variable
 * must outlive the options, and a text that they put there lasts as long as they do. The name hides
 * any of the library's, so that no release can take it away. */
YD_API yd_status yd_options_add(yd_options *options, const yd_option *option, yd_error *error);
YD_API yd_status yd_options_add_int(yd_options *options, const char *name, yd_option_kind kind,
                                    int *variable, int low, int high, yd_error *error);
YD_API yd_status yd_options_add_real(yd_options *options, const char *name, yd_option_kind kind,
                                     double *variable, double low, double high, yd_error *error);
YD_API yd_status yd_options_add_text(yd_options *options, const char *name, yd_option_kind kind,
                                     const char **variable, yd_error *error);

#ifdef __cplusplus
}
#endif

#endif

/* ======== src/base/common.h ======== */

/* What every private file needs: linkage, and the spellings that differ between C and C++. */
#ifndef YD__BASE_COMMON_H
#define YD__BASE_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "yolodist needs IEEE arithmetic: compile it without -ffast-math"
#endif

/* Marks the declaration of a function that files share. The packed header makes it static. */
#ifndef YD__SHARED
#define YD__SHARED extern
#endif

/* Marks arithmetic that is written once, in a header, for the host and for a device. */
#ifdef __CUDACC__
#define YD__PORTABLE static inline __host__ __device__
#else
#define YD__PORTABLE static inline
#endif

/* clang-format off */
#ifdef __cplusplus
#define YD__ZERO {}
#else
#define YD__ZERO {0}
#endif
/* clang-format on */

/* MinGW's gcc takes `printf` to mean msvcrt's, which has no %zu. */
#if defined(__MINGW32__) && !defined(__clang__)
#define YD__FORMAT(index, first) __attribute__((format(gnu_printf, index, first)))
#else
#define YD__FORMAT(index, first) __attribute__((format(printf, index, first)))
#endif
#define YD__PRINTF(format_index) YD__FORMAT(format_index, (format_index) + 1)
#define YD__VPRINTF(format_index) YD__FORMAT(format_index, 0)

#define YD__COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define YD__MIN(a, b) ((a) < (b) ? (a) : (b))
#define YD__MAX(a, b) ((a) > (b) ? (a) : (b))
#define YD__CEIL_DIV(value, unit) (((value) + (unit)-1) / (unit))
#define YD__ROUND_UP(value, unit) (YD__CEIL_DIV(value, unit) * (unit))
#define YD__PI 3.14159265358979323846

/* A product that is never contracted into an FMA, for where one bit decides a cell or a pixel. */
YD__PORTABLE float yd__rounded_product(float a, float b)
{
#ifdef __CUDA_ARCH__
    return __fmul_rn(a, b);
#else
    volatile float product = a * b;
    return product;
#endif
}

#endif

/* ======== src/base/error.h, continued ======== */

#include <errno.h>

YD__SHARED void yd__error_set(yd_error *err, const char *format, ...) YD__PRINTF(2);
/* Appends ": " and the system's text for `code`, which it returns and leaves in errno. */
YD__SHARED int yd__error_set_errno(yd_error *err, int code, const char *format, ...) YD__PRINTF(3);
/* Puts context and ": " before the message that is already there. */
YD__SHARED void yd__error_prefix(yd_error *err, const char *format, ...) YD__PRINTF(2);

/* Whether the errno means that memory or descriptors ran out. It then says nothing about the file,
 * which must not be treated as absent or damaged. */
static inline bool yd__is_resource_exhausted(int code)
{
    return code == ENOMEM || code == EMFILE || code == ENFILE;
}

/* Macros, so that compilers and analysers see which status comes back. */
#define YD__FAIL(err, status, ...) (yd__error_set(err, __VA_ARGS__), (status))
#define YD__FAIL_ERRNO(err, code, ...)                                                             \
    (yd__error_set_errno(err, code, __VA_ARGS__) == ENOMEM ? YD_ERR_MEMORY : YD_ERR_IO)
#define YD__FAIL_MEMORY(err) YD__FAIL(err, YD_ERR_MEMORY, "out of memory")

/* Returns a failure at once. Only for functions that hold nothing to release. */
#define YD__TRY(call)                                                                              \
    do {                                                                                           \
        yd_status yd__tried = (call);                                                              \
        if (yd__tried != YD_OK) return yd__tried;                                                  \
    } while (0)

/* A public function begins with this. Its caller's `error` may be NULL, but the `err` that this
 * declares, like that of every private function, never is. */
#define YD__API_BEGIN(error) yd_error yd__unread, *const err = (error) ? (error) : &yd__unread

/* These two check an argument of a public function. */
#define YD__API_NEED(pointer)                                                                      \
    do {                                                                                           \
        if (!(pointer)) return YD__FAIL(err, YD_ERR_ARG, "%s: %s is NULL", __func__, #pointer);    \
    } while (0)

#define YD__API_RANGE(value, low, high)                                                            \
    do {                                                                                           \
        if ((int)(value) < (int)(low) || (int)(value) > (int)(high))                               \
            return YD__FAIL(err, YD_ERR_ARG, "%s: %s must be from %d to %d, not %d", __func__,     \
                            #value, (int)(low), (int)(high), (int)(value));                        \
    } while (0)

#endif

/* ======== src/base/log.h ======== */

/* Messages for the user. The library never prints: it hands whole lines to a callback. */
#ifndef YD__BASE_LOG_H
#define YD__BASE_LOG_H

#include <pthread.h>

/* One more level, for the console and the dataset check. A program's callback gets such a
 * line as a warning. */
#define YD__LOG_ERROR ((yd_log_level)0)

enum { YD__LOG_LINE_SIZE = 8000 };

/* `line` is printable UTF-8: newlines, other control codes and stray bytes are escapes, as \x0a. A
 * log that is NULL or has no `write` is silent. */
typedef struct yd__log {
    yd_log_callback write;
    void *user;
} yd__log;

YD__SHARED void yd__log_printf(const yd__log *log, yd_log_level level, const char *format, ...)
    YD__PRINTF(3);
/* Information of several lines, such as --help. Only for the program's own text, never a name. */
YD__SHARED void yd__log_lines(const yd__log *log, const char *format, ...) YD__PRINTF(2);
#define YD__INFO(log, ...) yd__log_printf(log, YD_LOG_INFO, __VA_ARGS__)
#define YD__WARN(log, ...) yd__log_printf(log, YD_LOG_WARNING, __VA_ARGS__)

/* The log of a public handle. It calls the program's callback from one thread at a time. */
typedef struct yd__user_log {
    yd__log log, callback;
    pthread_mutex_t lock;
} yd__user_log;

/* `callback` may be NULL. The struct must not move until it is closed. */
YD__SHARED void yd__user_log_open(yd__user_log *user_log, yd_log_callback callback, void *user);
YD__SHARED void yd__user_log_close(yd__user_log *user_log);

#endif

/* ======== src/dist/comm_driver.h ======== */

/* Where a process group meets cuda/comm, which is compiled separately. */
#ifndef YD__DIST_COMM_DRIVER_H
#define YD__DIST_COMM_DRIVER_H


/* ======== src/dist/api.h ======== */

/* The public API of the host logic. YOLODIST_ONLY_DIST builds it alone. */
#ifndef YOLODIST_DIST_H
#define YOLODIST_DIST_H

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The host logic, for a model of one's own ------------------------------------------------ */

/* Gives `rank` its slice [*first, *first + *count) of a batch. Slices differ by at most one, the
 * larger first: 30 over 4 ranks is 8, 8, 7, 7. One is empty if there are more ranks than samples.
 */
YD_API yd_status yd_batch_split(int batch_size, int rank, int world_size, int *first, int *count,
                                yd_error *error);

/* These two are pure functions, the same on every machine and in every release. The first shuffles
 * the numbers below `count` into `order`. The second gives the sample at a position of that order
 * as many random numbers in [0, 1) as it needs, one for each `draw`. */
YD_API yd_status yd_sample_order(uint64_t seed, int epoch, int *order, int count, yd_error *error);
YD_API double yd_sample_random(uint64_t seed, int epoch, int position, int draw);

/* A process group: the ranks of a job. Without a launcher, this process is the only one. */
typedef struct yd_group yd_group;

/* Returns when all ranks have joined with the same run and adjustable options. A rank with other
 * ones fails; if it was started by hand, the others go on waiting until the join timeout.
 * Collective, and so is destroying. */
YD_API yd_status yd_group_create(const yd_options *options, yd_group **group, yd_error *error);
YD_API void yd_group_destroy(yd_group *group);

YD_API int yd_group_rank(const yd_group *group);
YD_API int yd_group_size(const yd_group *group);

typedef enum yd_dtype {
    YD_FLOAT32 = 1,
    YD_FLOAT64 = 2,
    YD_FLOAT16 = 3,
    YD_BFLOAT16 = 4,
    YD_UINT8 = 5,
    YD_INT32 = 6,
    YD_INT64 = 7
} yd_dtype;

typedef enum yd_reduction {
    YD_REDUCE_SUM = 1,  /* in the values' own type, so that of integers wraps */
    YD_REDUCE_MEAN = 2, /* of integers, that sum divided and rounded toward zero */
    YD_REDUCE_MAX = 3   /* a NaN counts only if all are NaN */
} yd_reduction;

/* In place. All ranks get the same bits, which timing cannot change. Collective. */
YD_API yd_status yd_group_all_reduce(yd_group *group, void *values, size_t count, yd_dtype type,
                                     yd_reduction reduction, yd_error *error);
/* The same, for sums of these two types. */
YD_API yd_status yd_group_sum_floats(yd_group *group, float *values, size_t count, yd_error *error);
YD_API yd_status yd_group_sum_doubles(yd_group *group, double *values, size_t count,
                                      yd_error *error);
/* Gives all ranks the bytes of rank 0. Collective. */
YD_API yd_status yd_group_broadcast(yd_group *group, void *data, size_t size, yd_error *error);
/* Fills `all` with the `size` bytes of each rank, in rank order. `mine` lies outside `all`, or is
 * this rank's place in it. Collective. */
YD_API yd_status yd_group_all_gather(yd_group *group, const void *mine, void *all, size_t size,
                                     yd_error *error);
/* Returns when all ranks have called it. Collective. */
YD_API yd_status yd_group_barrier(yd_group *group, yd_error *error);

/* Gives the group a GPU, makes that the current device, and connects the ranks through NCCL. *gpu
 * is CUDA's number for it. Pass -1 to get this rank's own: its place among the ranks of its
 * machine, or 0 if it sees only one GPU. Needs YOLODIST_CUDA and yolodist_cuda.cu. Collective. */
YD_API yd_status yd_group_open_gpu(yd_group *group, int *gpu, yd_error *error);

/* The collectives above, on that GPU's memory. `stream` is a cudaStream_t of that GPU. A call waits
 * until all ranks have made it, queues the work on the stream, and returns. A CUDA graph may
 * capture it; destroy the graph before the group. With --backend tcp or mpi the data goes through
 * the host: the call then waits for the stream, and cannot be captured.
 *
 * On three GPUs or more, NCCL's bits repeat from run to run only with NCCL_ALGO=Ring and
 * NCCL_NVLS_ENABLE=0, which yd_launch sets.
 *
 * When a rank dies or fails, the queued collectives are aborted within seconds, so no wait for the
 * stream hangs. Their results are then invalid, and every later collective returns the error. */
YD_API yd_status yd_group_gpu_all_reduce(yd_group *group, void *values, size_t count, yd_dtype type,
                                         yd_reduction reduction, void *stream, yd_error *error);
YD_API yd_status yd_group_gpu_broadcast(yd_group *group, void *data, size_t size, void *stream,
                                        yd_error *error);
YD_API yd_status yd_group_gpu_all_gather(yd_group *group, const void *mine, void *all, size_t size,
                                         void *stream, yd_error *error);
/* Returns when the stream of every rank has run all its work. YD_OK means that the results of the
 * collectives on it are valid. Collective. */
YD_API yd_status yd_group_gpu_barrier(yd_group *group, void *stream, yd_error *error);

/* Safe from any thread and in a signal handler, and accepts NULL. */
YD_API void yd_group_request_stop(yd_group *group);
/* Returns YD_STOPPED on all ranks once any was asked to stop. The group stays usable. Collective.
 */
YD_API yd_status yd_group_check_stop(yd_group *group, yd_error *error);
/* Ends the job: the collectives of all ranks return YD_ERR_PEER, with this reason. Accepts NULL. */
YD_API void yd_group_fail(yd_group *group, const char *reason);

/* A named piece of a model's state, which is the same on all ranks. */
typedef struct yd_part {
    const char *name;
    void *data;
    size_t size;
} yd_part;

typedef struct yd_checkpoint yd_checkpoint;

/* Rank 0 writes its parts and options, with checksums. A crash at any moment leaves the old file or
 * the new one. The old one is kept, with ".previous" after its name, unless it is damaged. All
 * ranks get rank 0's status, once the file is safe. Collective. */
YD_API yd_status yd_checkpoint_save(yd_group *group, const char *path, const yd_options *options,
                                    const yd_part *parts, int part_count, yd_error *error);

/* Rank 0 reads the file for all, and the options are restored by their kinds. If the file is
 * damaged, it logs a warning and reads the previous one. If there is no such file, it succeeds with
 * *checkpoint NULL. Collective. */
YD_API yd_status yd_checkpoint_open(yd_group *group, const char *path, yd_options *options,
                                    yd_checkpoint **checkpoint, yd_error *error);
/* Fills all the parts, or none if one was not saved with that name and size. */
YD_API yd_status yd_checkpoint_read(const yd_checkpoint *checkpoint, const yd_part *parts,
                                    int part_count, yd_error *error);
YD_API void yd_checkpoint_close(yd_checkpoint *checkpoint); /* accepts NULL */

/* One rank's work, in a group that yd_launch creates and destroys. A status other than YD_OK needs
 * a message in `error`, which is never NULL. A stop signal only makes yd_group_check_stop return
 * YD_STOPPED, so call that at every step, and then save and return it. */
typedef yd_status (*yd_rank_main)(void *user, yd_group *group, yd_options *options,
                                  yd_error *error);

/* The whole of a program's main, and like yd_main exempt from the rules for other calls. It parses
 * the arguments, for the program's `own` options and those that start ranks, such as
 * --nproc-per-node, --nnodes and --max-restarts. For --help it only prints `summary` and the
 * options. It sets NCCL's variables for sums that repeat, and calls `run` on each rank. The log and
 * errors go to stderr.
 *
 * Ranks are this executable, run again, so call it first thing in main, before any thread or CUDA
 * call. It ends a process that is stuck after another rank has failed. It returns the exit code: 0,
 * 2 for YD_ERR_ARG, 128 + the signal for YD_STOPPED, and otherwise 1. */
YD_API int yd_launch(int argc, char **argv, const char *summary, const yd_option *own,
                     int own_count, yd_rank_main run, void *user);

#ifdef __cplusplus
}
#endif

#endif

/* ======== src/dist/comm_driver.h, continued ======== */

/* Raise it with any change to this file. */
enum { YD__COMM_DRIVER_VERSION = 1 };

/* The group's own calls, on host memory. */
typedef struct yd__host_collectives {
    yd_status (*all_reduce)(yd_group *group, void *values, size_t count, yd_dtype type,
                            yd_reduction reduction, yd_error *err);
    yd_status (*broadcast)(yd_group *group, void *data, size_t size, yd_error *err);
    yd_status (*all_gather)(yd_group *group, const void *mine, void *all, size_t size,
                            yd_error *err);
    /* These two never block, and are safe from any thread. `check` fails once a rank has died or
     * failed. */
    yd_status (*check)(const yd_group *group, yd_error *err);
    void (*fail)(yd_group *group, const char *reason);
} yd__host_collectives;

typedef struct yd__comm_settings {
    int gpu_index, rank, world_size;
    const yd__log *log;
    yd_group *group;
    const yd__host_collectives *host;
} yd__comm_settings;

/* Those after the first three occur only on the host. */
typedef enum yd__collective_kind {
    YD__ALL_REDUCE,
    YD__BROADCAST,
    YD__ALL_GATHER,
    YD__BARRIER,
    YD__AGREE,
    YD__SHARE_STATUS,
    YD__LEAVE,
    YD__COLLECTIVE_KINDS
} yd__collective_kind;

/* A collective on device memory. Only an all-gather has `from` apart from `to`, and only an
 * all-reduce has a type other than YD_UINT8. */
typedef struct yd__comm_op {
    yd__collective_kind kind;
    const void *from;
    void *to;
    size_t count, element_bytes; /* of `from` */
    yd_dtype type;
    yd_reduction reduction;
} yd__comm_op;

/* A rank's GPU, with its NCCL communicator or its staging buffer. */
typedef struct yd__group_gpu yd__group_gpu;

typedef struct yd__comm_driver {
    /* What it was compiled with. These two never move, so that any release can refuse any other. */
    const char *release;
    int version;

    /* Makes GPU *index current. -1 becomes the local rank, or 0 if only one GPU is visible. */
    yd_status (*select)(int *index, int local_rank, yd_error *err);
    /* All ranks call it together. After a failure there is nothing to close. */
    yd_status (*open)(const yd__comm_settings *settings, bool is_staged, yd__group_gpu **gpu,
                      yd_error *err);
    yd_status (*run)(yd__group_gpu *gpu, const yd__comm_op *op, void *stream, yd_error *err);
    yd_status (*wait)(yd__group_gpu *gpu, void *stream, yd_error *err);
    void (*close)(yd__group_gpu *gpu, bool aborts);
} yd__comm_driver;

/* Exported by yolodist_cuda.cu. Its signature never changes, and it makes no CUDA call. */
#ifdef __cplusplus
extern "C" const yd__comm_driver *yd_cuda_comm_driver(void);
#else
const yd__comm_driver *yd_cuda_comm_driver(void);
#endif

#endif

/* ======== src/infer/backend.h ======== */

/* The ops that every backend implements for inference: coarse, fused, and on memory that it owns.
 * train/backend.h adds those of training, under the same rules.
 *
 * Memory    Every pointer in an op's arguments is device memory, which the host offsets but never
 *           reads or writes. The argument structs themselves are read before the call returns.
 * Order     Ops are queued on one stream, and run in order. Only an event tells that they have run.
 * Failure   The first failure sticks: later ops may do nothing, and every event_wait reports it.
 * Bits      Reductions have an order that depends only on shapes and the kind of GPU. In inference,
 *           an image's result does not depend on the rest of its batch.
 * No image  A batch of 0 images is legal everywhere, and gives sums of 0. */
#ifndef YD__INFER_BACKEND_H
#define YD__INFER_BACKEND_H


/* ======== src/infer/image/label.h ======== */

/* Ground-truth boxes and polygons. */
#ifndef YD__INFER_IMAGE_LABEL_H
#define YD__INFER_IMAGE_LABEL_H

/* One object: its centre and size, normalised to the image's width and height. */
typedef struct yd__label {
    int32_t class_id;
    float x, y, w, h;
} yd__label;

/* A label's polygon has normalised corners; elsewhere a point is in pixels. */
typedef struct yd__point {
    float x, y;
} yd__point;

#endif

/* ======== src/infer/model/layer.h ======== */

/* Layer settings that the model, the plan and the backends share. */
#ifndef YD__INFER_MODEL_LAYER_H
#define YD__INFER_MODEL_LAYER_H

enum { YD__IMAGE_CHANNELS = 3, YD__MAX_LEVELS = 5, YD__MAX_ANCHORS = 32, YD__MAX_KERNEL = 15 };

/* The channels of one head of attention. */
enum { YD__MAX_KEY_DEPTH = 64, YD__MAX_VALUE_DEPTH = 128 };

#define YD__BN_EPSILON 1e-3
#define YD__BN_MOMENTUM 0.03

/* Kernels are square, of a side up to YD__MAX_KERNEL. */
typedef struct yd__conv {
    int in_channels, out_channels;
    int kernel, stride, padding, dilation, groups;
} yd__conv;

typedef enum yd__activation_kind {
    YD__ACT_NONE,
    YD__ACT_SILU,
    YD__ACT_LEAKY_RELU, /* ReLU has a slope of 0 */
    YD__ACT_HARDSWISH
} yd__activation_kind;

typedef struct yd__activation {
    yd__activation_kind kind;
    float slope;
} yd__activation;

YD__PORTABLE int yd__conv_output_side(const yd__conv *conv, int side)
{
    int span = side + 2 * conv->padding - conv->dilation * (conv->kernel - 1) - 1;
    return span < 0 ? 0 : span / conv->stride + 1;
}

#endif

/* ======== src/infer/backend.h, continued ======== */

#include <math.h>

enum { YD__BACKEND_VERSION = 12 };

struct yd__recipe;
typedef struct yd__device yd__device;

/* Channels-last activations of the device's element type: channel k of pixel p is element
 * p * pitch + k. A slice of a concat has its parent's pitch. Absent when `data` is NULL. */
typedef struct yd__view {
    void *data;
    int n, h, w, c, pitch;
} yd__view;

YD__PORTABLE size_t yd__view_pixels(const yd__view *view)
{
    return (size_t)view->n * view->h * view->w;
}

/* The top left pixel of the quad cell that recipe `index` draws; see `render`. */
YD__PORTABLE size_t yd__view_cell_corner(const yd__view *view, int quad_side, int index)
{
    const int image = index / (quad_side * quad_side), cell = index % (quad_side * quad_side);
    const int top = cell / quad_side * (view->h / quad_side),
              left = cell % quad_side * (view->w / quad_side);
    return ((size_t)image * view->h + top) * view->w + left;
}

/* Packed weights are the backend's own form of a convolution's weights. */
typedef struct yd__pack_op {
    yd__conv conv;
    const float *weights;
    bool backward; /* without it, the result does not serve conv_backward_data */
    void *packed;
} yd__pack_op;

/* The most that one call of `pack` takes. */
enum { YD__MAX_PACK_OPS = 96 };

/* The pixels of a head that a decode op may keep: those where the sigmoid of one of the channels
 * first, first + step, ... of `logits` is above the threshold. Absent when that view is. */
typedef struct yd__candidates {
    yd__view logits;
    int first, step;
    float threshold;
    int reach; /* the pixels up to this many rows and columns away are needed too */
    /* In training, a loss's `positive_cells` take the threshold's place. */
    const uint8_t *positive_cells;
} yd__candidates;

/* A result's rounding may depend on inputs this many pixels beyond a kernel larger than 1x1. */
enum { YD__CONV_TILE_MARGIN = 3 };

enum { YD__COARSE_CHANNELS_ALIGN = 64 };

typedef struct yd__conv_op {
    yd__conv conv;
    const void *packed;
    yd__view x, y;
    void *workspace;

    /* Only a device that folds upsampling gets this, and only in a plain 1x1: the first input
     * channels are these, upsampled to the size of x, which has the rest. conv_backward_data leaves
     * them out if they have no data. */
    yd__view coarse;
    bool accumulates_coarse;

    /* conv_forward: y = activation(conv(x) * scale + shift) + residual, each part optional. Or, for
     * BN in training, y = conv(x), and `stats` gets each channel's sum, then each one's sum of
     * squares. train/backend.h explains `accumulator`. */
    const float *scale, *shift;
    yd__activation activation;
    yd__view residual;
    double *stats;
    void *accumulator;

    /* conv_forward may then leave the pixels that are not needed undefined. The needed ones get the
     * same bits. In a 1x1 convolution with only a shift, `logits` may be y itself: those channels
     * then stay below the threshold in the other pixels, or with `positive_cells` are exact there.
     * The two gradients then take the rest of those pixels as 0. */
    yd__candidates candidates;

    /* conv_backward_data: x and y are gradients, and x is written or added to. */
    bool accumulate;
    const struct yd__bn_ranges *bn_ranges; /* optional */

    /* conv_backward_weights: y is a gradient. Both are added to; the second is optional. */
    float *weight_gradient, *bias_gradient;
} yd__conv_op;

/* Folds BN's running statistics into the scale and shift of conv_forward. */
typedef struct yd__bn_fold_op {
    int channels;
    const float *gamma, *beta, *running_mean, *running_variance;
    float *scale, *shift; /* written */
} yd__bn_fold_op;

YD__PORTABLE void yd__bn_fold_channel(const yd__bn_fold_op *op, int c)
{
    const float scale = op->gamma[c] / sqrtf(op->running_variance[c] + (float)YD__BN_EPSILON);
    op->scale[c] = scale;
    op->shift[c] = op->beta[c] - op->running_mean[c] * scale;
}

/* An op without weights. Backward reads the gradient `y`, and writes or adds to gradient `x`. */
typedef struct yd__move_op {
    yd__view x, y;
    int window;      /* max pool: the side. upsample: the factor */
    uint8_t *argmax; /* max pool: one per output element, kept for backward; NULL in inference */
    bool accumulate;
    int stride;        /* max pool */
    int top, left;     /* max pool and pad: the padding. That of the other sides follows from y */
    yd__view residual; /* add: y = x + residual */
} yd__move_op;

/* Multi-head self-attention over all positions of each image: y = softmax(q k^T / sqrt(key depth))
 * v. A head has consecutive channels of `qkv`: its queries, keys and values. `y` and `v` have the
 * heads side by side. Nothing is kept between the passes; backward recomputes the softmax. */
typedef struct yd__attention_op {
    int heads;
    yd__view qkv;
    yd__view y, v; /* forward writes both, `v` with the values. Backward reads their gradients */
    yd__view qkv_gradient; /* backward writes it */
    void *workspace;
} yd__attention_op;

typedef struct yd__attention_shape {
    int positions;
    int key_depth, value_depth, head_channels;
    float scale; /* of the scores */
} yd__attention_shape;

YD__PORTABLE yd__attention_shape yd__attention_shape_of(const yd__attention_op *op)
{
    const int all = op->qkv.c / op->heads, value = op->y.c / op->heads, key = (all - value) / 2;
    const yd__attention_shape shape = {op->qkv.h * op->qkv.w, key, value, all,
                                       1.0f / sqrtf((float)key)};
    return shape;
}

/* The logits of one branch of a head. The anchor head has channel a * (5 + class_count) + j of each
 * level, and no `classes`. The anchor-free head has only the boxes' bins in `levels`. */
typedef struct yd__head_outputs {
    int level_count, anchor_count, class_count;
    int strides[YD__MAX_LEVELS];
    yd__view levels[YD__MAX_LEVELS], classes[YD__MAX_LEVELS];
    const float *anchors; /* (level, anchor, 2), in cells */
} yd__head_outputs;

/* Keeps the predictions whose objectness times their best class is above `threshold`, in the order
 * level, anchor, y, x. A row is centre and size in pixels, objectness, and the class probabilities.
 */
typedef struct yd__decode_op {
    yd__head_outputs heads;
    float threshold;
    float *rows; /* image i's begin at row i * (its number of predictions) */
    int32_t *row_counts;
} yd__decode_op;

/* The element type of activations and their gradients. Weights, their gradients and all statistics
 * are single precision or wider. A device that is open is never on AUTO. */
typedef enum yd__precision {
    YD__PRECISION_AUTO,
    YD__PRECISION_FP32,
    YD__PRECISION_FP16,
    YD__PRECISION_BF16
} yd__precision;

typedef struct yd__device_settings {
    int index; /* among the visible GPUs */
    yd__precision precision;
    bool trains;          /* only decides what is worth a warning */
    bool use_graphs;      /* whether graph_launch may capture a CUDA graph */
    bool reduces_on_host; /* all_reduce goes through `host`, even where NCCL could serve */
    int rank, world_size;
    const yd__log *log;
    int threads;
    const char *kernels; /* a set to force, by name; NULL picks the fastest */
    /* For tests of a GPU's kernels: no fallback hides them, and they take no more shared memory
     * than a smaller GPU has, unless the limit is 0. */
    bool skips_self_check;
    size_t shared_bytes_limit;
    /* The process group and its collectives, which only training on several ranks uses. */
    struct yd_group *group;
    const struct yd__host_collectives *host;
} yd__device_settings;

/* The lists of ops. The struct below, each backend's table and its prototypes are made from them,
 * so a backend that lacks an op does not compile. A row is one of: OP(name, parameters, the
 * arguments that pass them on to another device) QUERY(result type, name, parameters, arguments) */
/* clang-format off */
#define YD__RUNTIME_OPS(OP, QUERY)                                                                 \
    OP(close, (yd__device *device), (device))                                                      \
    /* Memory is never allocated within a step. It is not cleared, and NULL if none is left. The   \
     * frees accept NULL, and first wait for the stream. */                                        \
    QUERY(void *, alloc, (yd__device *device, size_t bytes), (device, bytes))                      \
    OP(free, (yd__device *device, void *memory), (device, memory))                                 \
    /* Pinned while the system grants that, so that copies to and from it do not block. */         \
    QUERY(void *, alloc_host, (yd__device *device, size_t bytes), (device, bytes))                 \
    OP(free_host, (yd__device *device, void *memory), (device, memory))                            \
    /* What `alloc` could still give, less room for graphs and NCCL. SIZE_MAX if unknown. */       \
    QUERY(size_t, free_bytes, (yd__device *device), (device))                                      \
    /* The host side of a copy must stay untouched until a later event has been waited for. */     \
    OP(upload, (yd__device *device, void *to, const void *from, size_t bytes),                     \
       (device, to, from, bytes))                                                                  \
    /* An upload that overlaps the ops already queued. It waits only for earlier prefetches and    \
     * for the event `after`, unless that is 0. All that is queued later waits for it. */          \
    OP(prefetch, (yd__device *device, void *to, const void *from, size_t bytes, uint64_t after),   \
       (device, to, from, bytes, after))                                                           \
    OP(download, (yd__device *device, void *to, const void *from, size_t bytes),                   \
       (device, to, from, bytes))                                                                  \
    OP(zero, (yd__device *device, void *memory, size_t bytes), (device, memory, bytes))            \
    /* An event, which is never 0, completes when all that was queued before it has run. */        \
    QUERY(uint64_t, event_record, (yd__device *device), (device))                                  \
    QUERY(bool, event_query, (yd__device *device, uint64_t event), (device, event))                \
    QUERY(yd_status, event_wait, (yd__device *device, uint64_t event, yd_error *err),              \
          (device, event, err))

#define YD__FORWARD_OPS(OP, QUERY)                                                                 \
    /* Draws RGB / 255. Each image is a grid of `quad_side` by `quad_side` recipes, in reading order. */   \
    OP(render, (yd__device *device, const struct yd__recipe *recipes, const uint8_t *pixels,       \
                const yd__view *images, int quad_side), (device, recipes, pixels, images, quad_side))      \
    QUERY(size_t, packed_bytes, (yd__device *device, const yd__conv *conv), (device, conv))        \
    OP(pack, (yd__device *device, const yd__pack_op *ops, int count), (device, ops, count))        \
    /* Enough for conv_forward without sums, on up to x.n images. Reads only shapes. */            \
    QUERY(size_t, conv_workspace, (yd__device *device, const yd__conv_op *op), (device, op))       \
    OP(conv_forward, (yd__device *device, const yd__conv_op *op), (device, op))                    \
    OP(bn_fold, (yd__device *device, const yd__bn_fold_op *op), (device, op))                      \
    /* Enough for either pass on up to qkv.n images. Reads only shapes. */                         \
    QUERY(size_t, attention_workspace, (yd__device *device, const yd__attention_op *op),           \
          (device, op))                                                                            \
    OP(attention_forward, (yd__device *device, const yd__attention_op *op), (device, op))          \
    OP(max_pool_forward, (yd__device *device, const yd__move_op *op), (device, op))                \
    /* A factor of 1 is the copy for a tensor that is in more than one concat. */                  \
    OP(upsample_forward, (yd__device *device, const yd__move_op *op), (device, op))                \
    OP(pad_forward, (yd__device *device, const yd__move_op *op), (device, op))                     \
    /* Its backward pass is two copies, by upsample_backward with a factor of 1. */                \
    OP(add, (yd__device *device, const yd__move_op *op), (device, op))                             \
    OP(focus_forward, (yd__device *device, const yd__move_op *op), (device, op))                   \
    OP(decode, (yd__device *device, const yd__decode_op *op), (device, op))                        \
    /* Keeps the points whose best class is above the threshold, with an objectness of 1. It may   \
     * also write to the rows past an image's count. */                                            \
    OP(anchor_free_decode, (yd__device *device, const yd__decode_op *op), (device, op))
/* clang-format on */

#define YD__INFER_OPS(OP, QUERY) YD__RUNTIME_OPS(OP, QUERY) YD__FORWARD_OPS(OP, QUERY)

/* NOLINTBEGIN(bugprone-macro-parentheses): these are declarators */
#define YD__OP_FIELD(name, parameters, arguments) void(*name) parameters;
#define YD__QUERY_FIELD(type, name, parameters, arguments) type(*name) parameters;
/* NOLINTEND(bugprone-macro-parentheses) */

typedef struct yd__infer_ops {
    YD__INFER_OPS(YD__OP_FIELD, YD__QUERY_FIELD)
} yd__infer_ops;

/* A backend's own state begins with this. */
struct yd__device {
    const yd__infer_ops *ops;
    const struct yd__train_ops *train; /* NULL unless it was opened for training */
    yd__precision precision;
    int image_pitch; /* `render` clears the channels past the third; all other padding is junk */
    /* Added to a pitch with a large power of two in it, which would crowd a few cache sets. */
    int pitch_padding;
    size_t element_bytes; /* of activations */
    size_t chunk_bytes;   /* the activation memory that suits one pass of inference */
    /* Activation checkpointing: training that would take more bytes than this recomputes BN's
     * outputs in the backward pass. With 0 it never does. */
    size_t recompute_threshold;
    bool folds_upsampling; /* its convolutions take `coarse` */
    char description[128];
    int node; /* of the model, while the net queues a convolution or its BN: for profiles */
};

/* The entry points of a backend that is compiled separately. */
typedef struct yd__driver {
    /* What it was compiled with. These two never move, so that any release can refuse any other. */
    const char *release; /* YOLODIST_VERSION */
    int version;         /* YD__BACKEND_VERSION */

    /* Fails, saying why, unless GPU `index` is there and can work in *precision. Replaces AUTO by
     * that GPU's choice. It involves no other rank, so that all can agree before they open. */
    yd_status (*probe)(int index, yd__precision *precision, yd_error *err);
    /* All ranks call it together. */
    yd_status (*open)(const yd__device_settings *settings, yd__device **device, yd_error *err);
    /* A thread works with one GPU at a time: the last that it probed, opened or selected. */
    void (*select)(int index);
} yd__driver;

/* Exported by yolodist_cuda.cu. Its signature never changes, and it makes no CUDA call. */
#ifdef __cplusplus
extern "C" const yd__driver *yd_cuda_driver(void);
#else
const yd__driver *yd_cuda_driver(void);
#endif

static inline yd_status yd__device_finish(yd__device *device, yd_error *err)
{
    return device->ops->event_wait(device, device->ops->event_record(device), err);
}

#endif

/* ======== src/infer/heads/anchor_box.h ======== */

/* Where the anchor head keeps a prediction's logits, and how they give a box. For both backends. */
#ifndef YD__INFER_HEADS_ANCHOR_BOX_H
#define YD__INFER_HEADS_ANCHOR_BOX_H


/* ======== src/infer/heads/prediction.h ======== */

/* A prediction is what a head gives for one anchor of one cell. Decoded, it is a row of floats. */
#ifndef YD__INFER_HEADS_PREDICTION_H
#define YD__INFER_HEADS_PREDICTION_H

#include <math.h>

/* The order of a decoded row, for every head, and of the anchor head's logits. */
enum { YD__PRED_X, YD__PRED_Y, YD__PRED_W, YD__PRED_H, YD__PRED_OBJECT, YD__PRED_CLASSES };

typedef struct yd__box {
    float x, y, w, h; /* centre and size */
} yd__box;

YD__PORTABLE int yd__prediction_size(const yd__head_outputs *heads)
{
    return YD__PRED_CLASSES + heads->class_count;
}

/* Of one image, on one level. */
YD__PORTABLE size_t yd__level_predictions(const yd__head_outputs *heads, int level)
{
    return (size_t)heads->anchor_count * heads->levels[level].h * heads->levels[level].w;
}

/* Of one image, on all levels. */
YD__PORTABLE size_t yd__image_predictions(const yd__head_outputs *heads)
{
    size_t predictions = 0;
    for (int level = 0; level < heads->level_count; level++)
        predictions += yd__level_predictions(heads, level);
    return predictions;
}

/* An anchor box's width and height, in cells. */
YD__PORTABLE const float *yd__anchor_size(const yd__head_outputs *heads, int level, int anchor)
{
    return heads->anchors + ((size_t)level * heads->anchor_count + anchor) * 2;
}

YD__PORTABLE float yd__sigmoid(float logit)
{
    return 1.0f / (1.0f + expf(-logit));
}

#endif

/* ======== src/infer/heads/anchor_box.h, continued ======== */

/* The index of a prediction's first element in a level's view, or in that of its gradient. */
YD__PORTABLE size_t yd__anchor_offset(const yd__head_outputs *heads, const yd__view *view,
                                      int image, int anchor, int y, int x)
{
    size_t pixel = ((size_t)image * view->h + y) * view->w + x;
    return pixel * view->pitch + (size_t)anchor * yd__prediction_size(heads);
}

/* The box in cells, from its cell's corner. `grads` gets each part's derivative by its logit. */
YD__PORTABLE yd__box yd__anchor_box(const float logits[4], const float anchor[2], yd__box *grads)
{
    float x = yd__sigmoid(logits[YD__PRED_X]), y = yd__sigmoid(logits[YD__PRED_Y]);
    float w = yd__sigmoid(logits[YD__PRED_W]), h = yd__sigmoid(logits[YD__PRED_H]);
    yd__box box = {2 * x - 0.5f, 2 * y - 0.5f, 4 * w * w * anchor[0], 4 * h * h * anchor[1]};
    grads->x = 2 * x * (1 - x);
    grads->y = 2 * y * (1 - y);
    grads->w = 2 * box.w * (1 - w);
    grads->h = 2 * box.h * (1 - h);
    return box;
}

/* Writes the first four values of a decoded row: the box in the input's pixels. */
YD__PORTABLE void yd__anchor_decode_box(const float logits[4], const float anchor[2], int stride,
                                        int y, int x, float row[4])
{
    yd__box grads;
    yd__box box = yd__anchor_box(logits, anchor, &grads);
    row[YD__PRED_X] = (box.x + (float)x) * (float)stride;
    row[YD__PRED_Y] = (box.y + (float)y) * (float)stride;
    row[YD__PRED_W] = box.w * (float)stride;
    row[YD__PRED_H] = box.h * (float)stride;
}

#endif

/* ======== src/infer/heads/anchor_free_box.h ======== */

/* How the anchor-free head's logits give a box. For both backends.
 *
 * Each cell is one point, at its centre. A box is the point's distances to four sides, in cells.
 * A side has reg_max bins, and its distance is the mean bin under their softmax (DFL). With one bin
 * the distance is the logit itself, and may be negative. */
#ifndef YD__INFER_HEADS_ANCHOR_FREE_BOX_H
#define YD__INFER_HEADS_ANCHOR_FREE_BOX_H

enum { YD__SIDE_LEFT, YD__SIDE_TOP, YD__SIDE_RIGHT, YD__SIDE_BOTTOM, YD__SIDES };
enum { YD__MAX_REG_MAX = 64 };

YD__PORTABLE int yd__reg_max(const yd__head_outputs *heads)
{
    return heads->levels[0].c / YD__SIDES;
}

typedef struct yd__cell {
    int level, y, x;
} yd__cell;

/* An image's points are numbered in the order level, y, x. */
YD__PORTABLE yd__cell yd__cell_of_point(const yd__head_outputs *heads, int point)
{
    int level = 0;
    for (; point >= heads->levels[level].h * heads->levels[level].w; level++)
        point -= heads->levels[level].h * heads->levels[level].w;
    const yd__cell cell = {level, point / heads->levels[level].w, point % heads->levels[level].w};
    return cell;
}

/* The index of a cell's first element, in a view of its level. */
YD__PORTABLE size_t yd__cell_offset(const yd__view *view, int image, yd__cell cell)
{
    return (((size_t)image * view->h + cell.y) * view->w + cell.x) * view->pitch;
}

/* The softmax of one side. Set `largest` to the largest logit, and then add each bin. */
typedef struct yd__side_softmax {
    float largest, sum, moment;
} yd__side_softmax;

YD__PORTABLE void yd__side_add_bin(yd__side_softmax *softmax, int bin, float logit)
{
    const float share = expf(logit - softmax->largest);
    softmax->sum += share;
    softmax->moment += share * (float)bin;
}

YD__PORTABLE float yd__side_distance(yd__side_softmax softmax, int reg_max)
{
    return reg_max == 1 ? softmax.largest : softmax.moment / softmax.sum;
}

static inline yd__side_softmax yd__side_softmax_of(const float *bins, int reg_max)
{
    yd__side_softmax softmax = {bins[0], 0, 0};
    for (int bin = 1; bin < reg_max; bin++) softmax.largest = YD__MAX(softmax.largest, bins[bin]);
    for (int bin = 0; bin < reg_max; bin++) yd__side_add_bin(&softmax, bin, bins[bin]);
    return softmax;
}

/* The box around a point at the origin, with `unit` to a cell. */
YD__PORTABLE yd__box yd__box_of_distances(const float distances[YD__SIDES], float unit)
{
    const float left = distances[YD__SIDE_LEFT] * unit, top = distances[YD__SIDE_TOP] * unit;
    const float right = distances[YD__SIDE_RIGHT] * unit,
                bottom = distances[YD__SIDE_BOTTOM] * unit;
    const yd__box box = {(right - left) / 2, (bottom - top) / 2, left + right, top + bottom};
    return box;
}

/* Writes a decoded row up to its classes: the box in the input's pixels, and an objectness of 1. */
YD__PORTABLE void yd__anchor_free_decode_box(const float distances[YD__SIDES], int stride, int y,
                                             int x, float row[YD__PRED_CLASSES])
{
    const yd__box box = yd__box_of_distances(distances, (float)stride);
    row[YD__PRED_X] = box.x + ((float)x + 0.5f) * (float)stride;
    row[YD__PRED_Y] = box.y + ((float)y + 0.5f) * (float)stride;
    row[YD__PRED_W] = box.w;
    row[YD__PRED_H] = box.h;
    row[YD__PRED_OBJECT] = 1;
}

#endif

/* ======== src/infer/image/pixel.h ======== */

/* The arithmetic of one rendered pixel, for every backend. It is in integers, and rounds to 8 bits
 * after the warp, the mixup and the HSV gains, as YOLOv5's separate passes do. */
#ifndef YD__INFER_IMAGE_PIXEL_H
#define YD__INFER_IMAGE_PIXEL_H


/* ======== src/infer/image/recipe.h ======== */

/* How to draw one input image from loaded pixels. Plain data, since it is uploaded to a device.
 * infer/image/pixel.h has the arithmetic that renders it. */
#ifndef YD__INFER_IMAGE_RECIPE_H
#define YD__INFER_IMAGE_RECIPE_H

enum {
    YD__MAX_TILES = 4,
    YD__MAX_SCENES = 2,
    YD__CANVAS_GREY = 114,
    YD__HUES = 180,
    YD__POSITION_BITS = 32, /* the binary places of a position on the canvas */
    YD__MIX_BITS = 16
};

/* A rectangle of whole pixels. */
typedef struct yd__rect {
    int32_t x, y, width, height;
} yd__rect;

typedef struct yd__tile {
    uint64_t offset; /* in the batch's pixels, of rows of RGB bytes with no gaps */
    yd__rect place;  /* on the canvas */
} yd__tile;

/* An endless grey canvas with tiles that do not overlap, and the warp through which it is seen. */
typedef struct yd__scene {
    yd__tile tiles[YD__MAX_TILES];
    int32_t tile_count;
    int32_t has_perspective;
    /* From an output pixel (x, y, 1) to the canvas. Without perspective the map is in fixed point,
     * so that stepping along a row gives the same bits as multiplying. */
    int64_t affine[2][3];
    float projective[3][3];
} yd__scene;

/* In order: warp each scene, blend them (mixup), paste the patch (cutmix), change the HSV, flip,
 * and reverse the channels. */
typedef struct yd__recipe {
    yd__scene scenes[YD__MAX_SCENES];
    int32_t scene_count;
    int32_t mixup_weight; /* the weight of scenes[0] in mixup, out of 1 << YD__MIX_BITS */
    float hue_gain, saturation_gain, value_gain;
    bool recolor, flip_x, flip_y, is_bgr;
    int32_t hue_shift; /* added after the gain; from -YD__HUES to YD__HUES */
    yd__rect patch;    /* the output pixels that show `patch_scene` instead; may be empty */
    yd__scene patch_scene;
} yd__recipe;

/* Draws the pixels at `offset` as they are. */
static inline yd__recipe yd__recipe_plain(uint64_t offset, int width, int height)
{
    yd__recipe recipe = YD__ZERO;
    yd__scene *scene = &recipe.scenes[0];
    recipe.scene_count = scene->tile_count = 1;
    scene->tiles[0].offset = offset;
    scene->tiles[0].place.width = width;
    scene->tiles[0].place.height = height;
    scene->affine[0][0] = scene->affine[1][1] = (int64_t)1 << YD__POSITION_BITS;
    return recipe;
}

#endif

/* ======== src/infer/image/pixel.h, continued ======== */

enum {
    YD__WEIGHT_BITS = 11,
    YD__POSITION_LIMIT = 1 << 20 /* in pixels: far outside any canvas */
};

typedef struct yd__rgb {
    int32_t r, g, b;
} yd__rgb;

/* On the canvas, with YD__POSITION_BITS binary places. Pixel centres are whole numbers. */
typedef struct yd__position {
    int64_t x, y;
} yd__position;

YD__PORTABLE yd__rgb yd__pixel_load(const uint8_t *bytes)
{
    yd__rgb pixel = {bytes[0], bytes[1], bytes[2]};
    return pixel;
}

YD__PORTABLE yd__rgb yd__pixel_grey(void)
{
    yd__rgb pixel = {YD__CANVAS_GREY, YD__CANVAS_GREY, YD__CANVAS_GREY};
    return pixel;
}

/* Where the output pixel (x, y) lies on the canvas, before any flip. */
YD__PORTABLE yd__position yd__pixel_position(const yd__scene *scene, int x, int y)
{
    yd__position at = {0, 0};
    if (!scene->has_perspective) {
        at.x = scene->affine[0][0] * x + scene->affine[0][1] * y + scene->affine[0][2];
        at.y = scene->affine[1][0] * x + scene->affine[1][1] * y + scene->affine[1][2];
        return at;
    }
    float mapped[3];
    for (int i = 0; i < 3; i++) {
        const float *row = scene->projective[i];
        mapped[i] =
            yd__rounded_product(row[0], (float)x) + yd__rounded_product(row[1], (float)y) + row[2];
    }
    const float limit = (float)YD__POSITION_LIMIT, one = (float)((int64_t)1 << YD__POSITION_BITS);
    float inverse_depth = mapped[2] > 0 ? 1 / mapped[2] : 0;
    float u = mapped[0] * inverse_depth, v = mapped[1] * inverse_depth;
    /* Beyond the horizon there is only grey. */
    bool is_visible = inverse_depth > 0 && u > -limit && u < limit && v > -limit && v < limit;
    at.x = (int64_t)((is_visible ? u : limit) * one);
    at.y = (int64_t)((is_visible ? v : limit) * one);
    return at;
}

/* The pixel at or before a coordinate, and the weight of the one after it. */
YD__PORTABLE int32_t yd__pixel_whole(int64_t coordinate)
{
    return (int32_t)(coordinate >> YD__POSITION_BITS);
}

YD__PORTABLE int32_t yd__pixel_weight(int64_t coordinate)
{
    uint32_t halves = (uint32_t)coordinate >> (YD__POSITION_BITS - YD__WEIGHT_BITS - 1);
    return (int32_t)((halves + 1) >> 1);
}

YD__PORTABLE int32_t yd__pixel_blend_channel(int32_t top_left, int32_t top_right,
                                             int32_t bottom_left, int32_t bottom_right,
                                             int32_t across, int32_t down)
{
    const int32_t one = 1 << YD__WEIGHT_BITS;
    int32_t top = top_left * one + (top_right - top_left) * across;
    int32_t bottom = bottom_left * one + (bottom_right - bottom_left) * across;
    return (top * one + (bottom - top) * down + one * one / 2) >> (2 * YD__WEIGHT_BITS);
}

YD__PORTABLE yd__rgb yd__pixel_blend(yd__rgb top_left, yd__rgb top_right, yd__rgb bottom_left,
                                     yd__rgb bottom_right, yd__position at)
{
    int32_t x = yd__pixel_weight(at.x), y = yd__pixel_weight(at.y);
    yd__rgb pixel = {
        yd__pixel_blend_channel(top_left.r, top_right.r, bottom_left.r, bottom_right.r, x, y),
        yd__pixel_blend_channel(top_left.g, top_right.g, bottom_left.g, bottom_right.g, x, y),
        yd__pixel_blend_channel(top_left.b, top_right.b, bottom_left.b, bottom_right.b, x, y)};
    return pixel;
}

YD__PORTABLE const uint8_t *yd__pixel_address(const yd__tile *tile, const uint8_t *pixels, int x,
                                              int y)
{
    size_t index = (size_t)(y - tile->place.y) * (size_t)tile->place.width + (x - tile->place.x);
    return pixels + tile->offset + index * 3;
}

/* Whether the square of `side` pixels from (x, y) lies wholly in the tile. */
YD__PORTABLE bool yd__pixel_is_inside(const yd__tile *tile, int x, int y, int side)
{
    const yd__rect *place = &tile->place;
    return x >= place->x && y >= place->y && x <= place->x + place->width - side &&
           y <= place->y + place->height - side;
}

YD__PORTABLE yd__rgb yd__pixel_of_canvas(const yd__scene *scene, const uint8_t *pixels, int x,
                                         int y)
{
    for (int i = 0; i < scene->tile_count; i++)
        if (yd__pixel_is_inside(&scene->tiles[i], x, y, 1))
            return yd__pixel_load(yd__pixel_address(&scene->tiles[i], pixels, x, y));
    return yd__pixel_grey();
}

/* For a position whose four neighbours are all in `tile`. */
YD__PORTABLE yd__rgb yd__pixel_sample_tile(const yd__tile *tile, const uint8_t *pixels,
                                           yd__position at)
{
    const uint8_t *top =
        yd__pixel_address(tile, pixels, yd__pixel_whole(at.x), yd__pixel_whole(at.y));
    const uint8_t *bottom = top + (size_t)tile->place.width * 3;
    return yd__pixel_blend(yd__pixel_load(top), yd__pixel_load(top + 3), yd__pixel_load(bottom),
                           yd__pixel_load(bottom + 3), at);
}

/* For any position: on a seam, the neighbours come from several tiles or from the grey. */
YD__PORTABLE yd__rgb yd__pixel_sample(const yd__scene *scene, const uint8_t *pixels,
                                      yd__position at)
{
    int x = yd__pixel_whole(at.x), y = yd__pixel_whole(at.y);
    for (int i = 0; i < scene->tile_count; i++)
        if (yd__pixel_is_inside(&scene->tiles[i], x, y, 2))
            return yd__pixel_sample_tile(&scene->tiles[i], pixels, at);
    return yd__pixel_blend(yd__pixel_of_canvas(scene, pixels, x, y),
                           yd__pixel_of_canvas(scene, pixels, x + 1, y),
                           yd__pixel_of_canvas(scene, pixels, x, y + 1),
                           yd__pixel_of_canvas(scene, pixels, x + 1, y + 1), at);
}

YD__PORTABLE yd__rgb yd__pixel_mix(yd__rgb first, yd__rgb second, int32_t mixup_weight)
{
    int32_t second_weight = (1 << YD__MIX_BITS) - mixup_weight;
    yd__rgb pixel = {(first.r * mixup_weight + second.r * second_weight) >> YD__MIX_BITS,
                     (first.g * mixup_weight + second.g * second_weight) >> YD__MIX_BITS,
                     (first.b * mixup_weight + second.b * second_weight) >> YD__MIX_BITS};
    return pixel;
}

/* A recipe's HSV lookup tables, which take every division out of the work on a pixel. */
typedef struct yd__hsv_lut {
    int32_t saturation_scale[256], hue_scale[256]; /* OpenCV's reciprocals */
    /* For a hue before its gain: the fraction of value that a unit of saturation takes from each
     * channel, with 24 binary places. */
    uint32_t fade[256][3];
    uint8_t saturation[256], value[256]; /* after their gains */
    float unit[256];                     /* level / 255 */
} yd__hsv_lut;

YD__PORTABLE uint8_t yd__hsv_lut_gain(int level, float gain)
{
    float scaled = (float)level * gain;
    return (uint8_t)(scaled < 0 ? 0 : YD__MIN(scaled, 255));
}

/* Fills entry `level`, from 0 to 255, of each table. */
YD__PORTABLE void yd__hsv_lut_fill(yd__hsv_lut *lut, const yd__recipe *recipe, int level)
{
    lut->unit[level] = (float)level / 255;
    if (!recipe->recolor) return;
    lut->saturation_scale[level] = level ? (2 * 255 * 4096 + level) / (2 * level) : 0;
    lut->hue_scale[level] = level ? (2 * 30 * 4096 + level) / (2 * level) : 0;
    lut->saturation[level] = yd__hsv_lut_gain(level, recipe->saturation_gain);
    lut->value[level] = yd__hsv_lut_gain(level, recipe->value_gain);

    const int sector = YD__HUES / 6;
    const int turned = (int)((float)level * recipe->hue_gain) + recipe->hue_shift;
    const int hue = (turned % YD__HUES + YD__HUES) % YD__HUES;
    for (int channel = 0; channel < 3; channel++) {
        /* A channel is whole within one sector of its own hue, and fades over the next. */
        int ahead = (hue + YD__HUES - 2 * sector * channel) % YD__HUES;
        int faded = YD__MIN(ahead, YD__HUES - ahead) - sector;
        faded = YD__MAX(0, YD__MIN(faded, sector));
        lut->fade[level][channel] = ((uint32_t)faded << 24) / (uint32_t)(255 * sector);
    }
}

/* To OpenCV's 8-bit HSV, through the gains, and back with truncation. */
YD__PORTABLE yd__rgb yd__pixel_recolor(const yd__hsv_lut *lut, yd__rgb pixel)
{
    int32_t r = pixel.r, g = pixel.g, b = pixel.b;
    int32_t high = YD__MAX(r, g), low = YD__MIN(r, g);
    high = YD__MAX(high, b);
    int32_t range = high - YD__MIN(low, b);
    /* Masks, since branches on a photograph's colours cannot be predicted. */
    int32_t is_red = -(int32_t)(high == r), is_green = -(int32_t)(high == g);
    int32_t turn = (is_green & (b - r + 2 * range)) | (~is_green & (r - g + 4 * range));
    turn = (is_red & (g - b)) | (~is_red & turn);
    int32_t hue = (turn * lut->hue_scale[range] + 2048) >> 12;
    hue += (hue >> 31) & YD__HUES;
    int32_t saturation = (range * lut->saturation_scale[high] + 2048) >> 12;

    uint32_t value = lut->value[high], depth = value * lut->saturation[saturation];
    const uint32_t *fade = lut->fade[hue];
    yd__rgb out = {(int32_t)(((value << 24) - depth * fade[0]) >> 24),
                   (int32_t)(((value << 24) - depth * fade[1]) >> 24),
                   (int32_t)(((value << 24) - depth * fade[2]) >> 24)};
    return out;
}

/* All of a recipe, for the pixel (x, y) before any flip. */
YD__PORTABLE yd__rgb yd__pixel_draw(const yd__recipe *recipe, const yd__hsv_lut *lut,
                                    const uint8_t *pixels, int x, int y)
{
    const yd__rect *patch = &recipe->patch;
    const bool is_patch = x >= patch->x && x < patch->x + patch->width && y >= patch->y &&
                          y < patch->y + patch->height;
    const yd__scene *first = is_patch ? &recipe->patch_scene : &recipe->scenes[0];
    const yd__scene *second = &recipe->scenes[1];
    yd__rgb color = yd__pixel_sample(first, pixels, yd__pixel_position(first, x, y));
    if (recipe->scene_count > 1 && !is_patch)
        color =
            yd__pixel_mix(color, yd__pixel_sample(second, pixels, yd__pixel_position(second, x, y)),
                          recipe->mixup_weight);
    if (recipe->recolor) color = yd__pixel_recolor(lut, color);
    const yd__rgb reversed = {color.b, color.g, color.r};
    return recipe->is_bgr ? reversed : color;
}

#endif

/* ======== src/infer/model/argmax.h ======== */

/* A max pool's argmax names, in one byte, the tap of its window that had the largest value. */
#ifndef YD__INFER_MODEL_ARGMAX_H
#define YD__INFER_MODEL_ARGMAX_H

enum { YD__ARGMAX_ROW = 16 }; /* no less than YD__MAX_KERNEL */

/* Of the tap that lies (dy, dx) from the window's top left corner. */
YD__PORTABLE int yd__argmax_of(int dy, int dx)
{
    return dy * YD__ARGMAX_ROW + dx;
}

/* How many pixels after that corner the tap lies, in rows of `width`. */
YD__PORTABLE int yd__argmax_offset(uint8_t argmax, int width)
{
    return argmax / YD__ARGMAX_ROW * width + argmax % YD__ARGMAX_ROW;
}

#endif

/* ======== src/infer/model/igemm_axis.h ======== */

/* One axis of an implicit GEMM. The GEMM's rows are a grid of cells: each reads a window of taps
 * from a source, and writes one pixel of a target. The forward pass (fprop) is one GEMM. The data
 * gradient (dgrad) is one per phase of the stride, so that it multiplies no inserted zeros. */
#ifndef YD__INFER_MODEL_IGEMM_AXIS_H
#define YD__INFER_MODEL_IGEMM_AXIS_H

typedef struct yd__igemm_axis {
    int taps;
    int first_tap, tap_step;                  /* which of the kernel's taps, in the order read */
    int source_start, source_step, tap_reach; /* tap t of cell i: start + i * step + t * reach */
    int target_start, target_step;
} yd__igemm_axis;

YD__PORTABLE yd__igemm_axis yd__igemm_forward_axis(const yd__conv *conv)
{
    yd__igemm_axis axis = {conv->kernel, 0, 1, -conv->padding, conv->stride, conv->dilation, 0, 1};
    return axis;
}

/* Input position phase + i * stride was read by tap t of output i + (phase + padding -
 * t * dilation) / stride, where that divides. Taps are listed last first, so that positions rise.
 */
YD__PORTABLE yd__igemm_axis yd__igemm_backward_axis(const yd__conv *conv, int phase)
{
    yd__igemm_axis axis = {0, 0, -1, 0, 1, 1, phase, conv->stride};
    for (int tap = conv->kernel - 1; tap >= 0; tap--) {
        int distance = phase + conv->padding - tap * conv->dilation;
        if (distance % conv->stride != 0) continue;
        if (axis.taps == 0) {
            axis.first_tap = tap;
            axis.source_start = distance / conv->stride;
        } else if (axis.taps == 1) {
            axis.tap_step = tap - axis.first_tap;
            axis.tap_reach = distance / conv->stride - axis.source_start;
        }
        axis.taps++;
    }
    return axis;
}

/* How many cells lie along a side of the target. */
YD__PORTABLE int yd__igemm_cells(const yd__igemm_axis *axis, int side)
{
    return YD__CEIL_DIV(side - axis->target_start, axis->target_step);
}

/* The index, in a filter of side `kernel`, of the `nth` tap that the GEMM reads. */
YD__PORTABLE int yd__igemm_filter_place(const yd__igemm_axis *y, const yd__igemm_axis *x,
                                        int kernel, int nth)
{
    return (y->first_tap + nth / x->taps * y->tap_step) * kernel + x->first_tap +
           nth % x->taps * x->tap_step;
}

#endif

/* ======== src/train/backend.h ======== */

/* The ops that a backend adds for training, under the rules in infer/backend.h.
 *
 * Every rank repeats `clip`, so its order of addition is the same on all GPUs. An image's share of
 * the loss does not depend on the rest of its batch. */
#ifndef YD__TRAIN_BACKEND_H
#define YD__TRAIN_BACKEND_H

/* Array sizes. A model family may use fewer, and the rest are then 0. */
enum { YD__MAX_LOSS_TERMS = 3, YD__MAX_PARAM_GROUPS = 8 };

/* Training-mode BN of a convolution's output z, with its activation and residual.
 *
 * A backend may have accumulators: cleared memory to which any number of its ops add BN's sums, in
 * a form of its own. An op that makes sums adds them to its `accumulator`, if given, and writes the
 * totals to `stats`, if given. An op that needs them reads `stats`, or else `accumulator`. */
typedef struct yd__bn_op {
    yd__view z;
    yd__view y, residual; /* backward: their gradients */
    /* If given, z is two BNs of one width with no residual, and this is the second's y. Its running
     * mean and variance follow the first's, which adjoin. */
    yd__view sibling_y;
    yd__activation activation;
    const float *gamma, *beta;
    double *stats; /* 2 sums per channel; SyncBN all-reduces them between the ops */
    void *accumulator;
    bool is_summed;     /* bn_backward_reduce: data gradients have filled the accumulator */
    double count;       /* the values per channel that are behind `stats` */
    float *saved_stats; /* the batch's means, then its inverse deviations, for backward */
    void *workspace;

    /* A frozen BN normalises by the running statistics, and leaves them alone. Only
     * bn_backward_reduce then uses `stats`, and bn_backward does not need it to have run. */
    bool is_frozen;
    /* bn_forward updates them, unless count is 0 or the channel's stats are not finite. */
    float *running_mean, *running_variance;
    /* If given, bn_backward_reduce adds to them; or, without `stats`, bn_backward does. */
    float *gamma_gradient, *beta_gradient;
    bool accumulate; /* bn_backward adds to `residual`, or writes it */
    /* Backward: the sums are taken once, there is no residual, and only bn_backward reads y's
     * gradient after that. So the ops that sum may leave something else there for it. */
    bool may_overwrite_y;
} yd__bn_op;

/* Channels of a data gradient that are the finished gradient of a BN's output. conv_backward_data
 * adds their backward sums to that BN's accumulator, which saves reading them again. */
typedef struct yd__bn_range {
    yd__bn_op bn;
    int first, count; /* among z's channels */
    int x_first;      /* among the data gradient's */
} yd__bn_range;

enum { YD__MAX_BN_RANGES = 2 };

typedef struct yd__bn_ranges {
    yd__bn_range of[YD__MAX_BN_RANGES]; /* those with a count of 0 are absent */
} yd__bn_ranges;

/* The whole backward pass of a convolution and its BN, whose sums are complete. */
typedef struct yd__conv_bn_op {
    yd__bn_op bn;             /* its z is absent without BN */
    yd__conv_op wgrad, dgrad; /* the second's x is absent if the input needs no gradient */
} yd__conv_bn_op;

/* The gains are those already scaled for the levels, classes and image size. */
typedef struct yd__loss_settings {
    float box_gain, object_gain, class_gain;
    float object_positive_weight, class_positive_weight;
    float anchor_threshold, focal_gamma, label_smoothing;
    /* The anchor-free head has the box and class gains, and these. */
    float distance_gain;
    const float *class_weights; /* on the device: one for each class, or NULL for all 1 */
} yd__loss_settings;

/* One image's share of one level's loss, before any denominator, gain or level weight. */
typedef struct yd__loss_sums {
    double positives; /* their number; for the anchor-free head, the sum of their targets */
    double box, object, classes, distance;
} yd__loss_sums;

YD__PORTABLE void yd__loss_add_sums(yd__loss_sums *total, const yd__loss_sums *part)
{
    total->positives += part->positives;
    total->box += part->box;
    total->object += part->object;
    total->classes += part->classes;
    total->distance += part->distance;
}

typedef struct yd__loss_op {
    yd__loss_settings settings;
    yd__head_outputs heads;
    const yd__label *labels;
    const int32_t *label_starts; /* image i has labels [starts[i], starts[i + 1]) */
    yd__loss_sums *image_sums;   /* written: (image, level) */
    void *workspace;

    /* Training only; validation leaves `positives` NULL. */
    double *positives; /* per level: loss_count writes them, the ranks add them, loss reads them */
    int global_images;
    const float *loss_scale;
    yd__view gradients[YD__MAX_LEVELS]; /* written: of total * global_images * loss_scale */
    double *terms;                      /* written: this rank's share of each */
    /* Optional: a byte for each cell, in which loss_count may mark those that have a positive. Of
     * the others, `loss` then reads and writes only the objectness; see yd__candidates. */
    uint8_t *positive_cells[YD__MAX_LEVELS];

    /* The anchor-free head. tal_assign writes just one of `positives`, for all levels. */
    bool is_one_to_one;
    yd__view class_gradients[YD__MAX_LEVELS]; /* of heads.classes */
    const float *branch_weight;               /* multiplies the gradient alone; NULL for 1 */
} yd__loss_op;

typedef enum yd__optimizer_kind {
    YD__SGD,
    YD__ADAM,
    YD__ADAMW,
    YD__MUSGD,
    YD__OPTIMIZER_AUTO /* only in the options, until the run's family has chosen one */
} yd__optimizer_kind;

/* What changes from step to step lives on the device, so that a step can be a CUDA graph. */
typedef struct yd__step_scalars {
    float rates[YD__MAX_PARAM_GROUPS]; /* per group */
    float momentum;                    /* Adam's beta 1 */
    float ema_decay, ema_share;        /* the share is 1 - decay, taken in double */
} yd__step_scalars;

typedef struct yd__step_state {
    float loss_scale;
    float gradient_factor; /* unscales and clips; 0 when the gradient is not finite */
    double gradient_norm;
    int64_t updates;     /* those not skipped: Adam's t */
    int32_t clean_steps; /* since the scale last changed or a step was skipped */
    bool scales_loss;    /* whether `clip` moves the scale; if not, it stays as it is */
    double terms[YD__MAX_LOSS_TERMS]; /* the latest batch's loss: a step is also skipped unless it
                                         is finite */
} yd__step_state;

#define YD__LOSS_SCALE_START 65536.0f
enum { YD__LOSS_SCALE_PATIENCE = 2000 }; /* the clean steps after which it doubles */

#define YD__CLIP_NORM 10.0
#define YD__ADAM_BETA2 0.999
#define YD__ADAM_EPSILON 1e-8

/* Updates one run of parameters of one group with SGD, Adam or AdamW, unless gradient_factor is 0.
 */
typedef struct yd__update_op {
    yd__optimizer_kind optimizer;
    int group;
    float weight_decay;
    size_t count;
    float *params, *first_moments, *second_moments; /* SGD has no second */
    const float *gradients;
    const yd__step_scalars *scalars;
    const yd__step_state *state;
} yd__update_op;

/* Muon's step on some weights, unless gradient_factor is 0. train/muon.h lays it out. */
typedef struct yd__muon_op {
    const struct yd__muon_matrix *matrices; /* on the device */
    int count, tall_tiles, square_tiles;
    size_t workspace_floats;
    float *workspace;
    float *params, *moments; /* whole, as the gradients are */
    const float *gradients;
    const yd__step_scalars *scalars;
    const yd__step_state *state;
} yd__muon_op;

/* clang-format off */
#define YD__TRAIN_OPS(OP, QUERY)                                                                   \
    /* Queues what `work` queues. The backend may capture that as a graph under `key`, and from    \
     * then on launch the graph without calling `work`. So `work` changes nothing on the host, and \
     * queues the same ops with the same arguments whenever the key is the same. It allocates      \
     * nothing, copies nothing to or from the host, and uses no event. All ranks call these two    \
     * alike, with the same keys, and so must capture alike. */                                    \
    OP(graph_launch, (yd__device *device, uint64_t key, void (*work)(void *context),               \
                      void *context), (device, key, work, context))                                \
    /* Drops all graphs. Those that are queued still run. Freeing memory drops none. */            \
    OP(graph_clear, (yd__device *device), (device))                                                \
    /* Sums over the ranks, in place. All get the same bits. */                                    \
    OP(all_reduce, (yd__device *device, void *data, size_t count, yd_dtype type),           \
       (device, data, count, type))                                                                \
    /* The same, but later ops wait for it only from all_reduce_wait on. That comes before the     \
     * next all_reduce or event and before a graph's end, and is legal with nothing pending. */    \
    OP(all_reduce_async, (yd__device *device, void *data, size_t count, yd_dtype type),     \
       (device, data, count, type))                                                                \
    OP(all_reduce_wait, (yd__device *device), (device))                                            \
    /* As conv_workspace, but enough for all three passes and their BN ops. A head's op comes      \
     * with the `first` and `step` of its candidates. */                                           \
    QUERY(size_t, conv_backward_workspace, (yd__device *device, const yd__conv_op *op),            \
          (device, op))                                                                            \
    OP(conv_backward_data, (yd__device *device, const yd__conv_op *op), (device, op))              \
    OP(conv_backward_weights, (yd__device *device, const yd__conv_op *op), (device, op))           \
    /* For one pass of a BN of that many channels. 0 if the backend has no accumulators. */        \
    QUERY(size_t, bn_accumulator_bytes, (yd__device *device, int channels), (device, channels))    \
    /* Without sums it only recomputes y from saved_stats; see recompute_threshold. */             \
    OP(bn_forward, (yd__device *device, const yd__bn_op *op), (device, op))                        \
    OP(bn_backward_reduce, (yd__device *device, const yd__bn_op *op), (device, op))                \
    /* Overwrites z with its gradient. */                                                          \
    OP(bn_backward, (yd__device *device, const yd__bn_op *op), (device, op))                       \
    /* bn_backward and both gradients, fused; z is then undefined. Returns false, and queues       \
     * nothing, if the backend would gain nothing over those three ops. */                         \
    QUERY(bool, conv_bn_backward, (yd__device *device, const yd__conv_bn_op *op), (device, op))    \
    OP(attention_backward, (yd__device *device, const yd__attention_op *op), (device, op))         \
    OP(max_pool_backward, (yd__device *device, const yd__move_op *op), (device, op))               \
    OP(upsample_backward, (yd__device *device, const yd__move_op *op), (device, op))               \
    OP(pad_backward, (yd__device *device, const yd__move_op *op), (device, op))                    \
    OP(focus_backward, (yd__device *device, const yd__move_op *op), (device, op))                  \
    OP(zero_view, (yd__device *device, const yd__view *view), (device, view))                      \
    /* Reads only shapes. */                                                                       \
    QUERY(size_t, loss_workspace, (yd__device *device, const yd__head_outputs *heads), (device, heads))   \
    OP(loss_count, (yd__device *device, const yd__loss_op *op), (device, op))                      \
    OP(loss, (yd__device *device, const yd__loss_op *op), (device, op))                            \
    /* The anchor-free head's: the task-aligned assigner leaves its result in the workspace, for   \
     * the loss of the same op. */                                                                 \
    QUERY(size_t, tal_workspace, (yd__device *device, const yd__head_outputs *heads),              \
          (device, heads))                                                                         \
    OP(tal_assign, (yd__device *device, const yd__loss_op *op), (device, op))                      \
    OP(tal_loss, (yd__device *device, const yd__loss_op *op), (device, op))                        \
    /* Gives the gradients' sum of squares to yd__clip_decide. */                                  \
    OP(clip, (yd__device *device, const float *gradients, size_t count, yd__step_state *state),    \
       (device, gradients, count, state))                                                          \
    OP(update, (yd__device *device, const yd__update_op *op), (device, op))                        \
    OP(muon, (yd__device *device, const yd__muon_op *op), (device, op))                            \
    /* Does nothing if the step is skipped. */                                                     \
    OP(ema, (yd__device *device, float *average, const float *params, size_t count,                \
             const yd__step_scalars *scalars, const yd__step_state *state),                        \
       (device, average, params, count, scalars, state))                                           \
    /* Copies `values` over `backup`, or `backup` over `values` if *commit is 0. */                \
    OP(commit_or_roll_back, (yd__device *device, float *values, float *backup, size_t count,       \
                             const float *commit), (device, values, backup, count, commit))        \
    OP(scale, (yd__device *device, float *values, size_t count, float factor),                     \
       (device, values, count, factor))
/* clang-format on */

typedef struct yd__train_ops {
    YD__TRAIN_OPS(YD__OP_FIELD, YD__QUERY_FIELD)
} yd__train_ops;

/* As yd_cuda_driver, but the devices that it opens also have `train`. */
#ifdef __cplusplus
extern "C" const yd__driver *yd_cuda_train_driver(void);
#else
const yd__driver *yd_cuda_train_driver(void);
#endif

#endif

/* ======== src/train/bn_math.h ======== */

/* BN's arithmetic on one channel, for every backend. */
#ifndef YD__TRAIN_BN_MATH_H
#define YD__TRAIN_BN_MATH_H

#include <math.h>

typedef struct yd__bn_batch {
    double mean, variance;
    float inverse_deviation;
} yd__bn_batch;

/* The activation's input is u = z * scale + shift. */
typedef struct yd__bn_affine {
    float scale, shift;
} yd__bn_affine;

/* The part of z's gradient that comes through the batch's mean and variance is (z - mean) * slope +
 * offset. */
typedef struct yd__bn_stats_gradient {
    float slope, offset;
} yd__bn_stats_gradient;

/* Forward, the sums of z and of its square. Backward, those of u's gradient, and of that times
 * z - mean. */
typedef struct yd__bn_sums {
    double first, second;
} yd__bn_sums;

YD__PORTABLE yd__bn_sums yd__bn_stats_of(const yd__bn_op *op, int c)
{
    const yd__bn_sums sums = {op->stats[c], op->stats[op->z.c + c]};
    return sums;
}

/* A channel's index in running_mean and running_variance. */
YD__PORTABLE int yd__bn_running_index(const yd__bn_op *op, int c)
{
    return c < op->z.c - op->sibling_y.c ? c : c + op->sibling_y.c;
}

YD__PORTABLE yd__bn_batch yd__bn_batch_of(const yd__bn_op *op, int c, yd__bn_sums sums)
{
    const int running = yd__bn_running_index(op, c);
    yd__bn_batch batch;
    batch.mean = op->is_frozen ? op->running_mean[running] : sums.first / op->count;
    batch.variance = op->is_frozen ? op->running_variance[running]
                                   : sums.second / op->count - batch.mean * batch.mean;
    if (batch.variance < 0) batch.variance = 0;
    batch.inverse_deviation = (float)(1 / sqrt(batch.variance + YD__BN_EPSILON));
    return batch;
}

YD__PORTABLE void yd__bn_update_running(float *running, double batch)
{
    *running = (float)((1 - YD__BN_MOMENTUM) * *running + YD__BN_MOMENTUM * batch);
}

/* Writes saved_stats, and updates the running statistics unless an overflow would ruin them. */
YD__PORTABLE void yd__bn_save_stats(const yd__bn_op *op, int c, yd__bn_batch batch)
{
    op->saved_stats[c] = (float)batch.mean;
    op->saved_stats[op->z.c + c] = batch.inverse_deviation;
    if (op->is_frozen || !(fabs(batch.mean) + batch.variance < (double)INFINITY)) return;
    const int running = yd__bn_running_index(op, c);
    yd__bn_update_running(&op->running_mean[running], batch.mean);
    yd__bn_update_running(&op->running_variance[running],
                          batch.variance * op->count / fmax(op->count - 1, 1.0));
}

YD__PORTABLE yd__bn_affine yd__bn_affine_from(float gamma, float beta, float mean,
                                              float inverse_deviation)
{
    yd__bn_affine affine;
    affine.scale = gamma * inverse_deviation;
    affine.shift = beta - mean * affine.scale;
    return affine;
}

YD__PORTABLE yd__bn_affine yd__bn_saved_affine(const yd__bn_op *op, int c)
{
    return yd__bn_affine_from(op->gamma[c], op->beta[c], op->saved_stats[c],
                              op->saved_stats[op->z.c + c]);
}

YD__PORTABLE void yd__bn_add_gradients(const yd__bn_op *op, int c, yd__bn_sums sums)
{
    op->beta_gradient[c] += (float)sums.first;
    op->gamma_gradient[c] += (float)(sums.second * op->saved_stats[op->z.c + c]);
}

YD__PORTABLE yd__bn_stats_gradient yd__bn_stats_gradient_of(const yd__bn_op *op, int c, float scale,
                                                            yd__bn_sums sums)
{
    yd__bn_stats_gradient through_stats = {0, 0};
    if (op->is_frozen) return through_stats;
    const double inverse = op->saved_stats[op->z.c + c], share = -scale / op->count;
    through_stats.slope = (float)(share * inverse * inverse * sums.second);
    through_stats.offset = (float)(share * sums.first);
    return through_stats;
}

#endif

/* ======== src/train/loss/anchor_loss.h ======== */

/* YOLOv5's loss: what each logit adds, and how the sums are weighted. For both backends. */
#ifndef YD__TRAIN_LOSS_ANCHOR_LOSS_H
#define YD__TRAIN_LOSS_ANCHOR_LOSS_H


/* ======== src/train/loss/anchor_assign.h ======== */

/* YOLOv5's target assignment. A label is matched with the anchors that fit its size, in its own
 * cell and in the nearest neighbours. Each such pair of a label and a prediction is a positive. */
#ifndef YD__TRAIN_LOSS_ANCHOR_ASSIGN_H
#define YD__TRAIN_LOSS_ANCHOR_ASSIGN_H

/* One pass for each cell that a label can match. When positives share a prediction, the last in the
 * order (pass, label) sets its objectness target. */
typedef enum yd__assign_pass {
    YD__ASSIGN_CENTRE,
    YD__ASSIGN_LEFT,
    YD__ASSIGN_ABOVE,
    YD__ASSIGN_RIGHT,
    YD__ASSIGN_BELOW,
    YD__ASSIGN_PASSES
} yd__assign_pass;

/* The label in a level's cells. */
YD__PORTABLE yd__box yd__assign_box(const yd__label *label, const yd__view *level)
{
    float width = (float)level->w, height = (float)level->h;
    yd__box box = {yd__rounded_product(label->x, width), yd__rounded_product(label->y, height),
                   label->w * width, label->h * height};
    return box;
}

YD__PORTABLE bool yd__assign_fits(yd__box box, const float anchor[2], float threshold)
{
    float wide = box.w / anchor[0], high = box.h / anchor[1];
    return wide < threshold && 1 / wide < threshold && high < threshold && 1 / high < threshold;
}

/* Whether a centre this far from an edge of the grid also matches the next cell towards that edge.
 */
YD__PORTABLE bool yd__assign_has_neighbour(float distance)
{
    return distance > 1 && distance - floorf(distance) < 0.5f;
}

YD__PORTABLE int yd__assign_index(float position, int side)
{
    return position >= (float)side ? side - 1 : position > 0 ? (int)position : 0;
}

/* Finds the cell that a box matches in this pass; false when there is none. */
YD__PORTABLE bool yd__assign_cell(yd__box box, const yd__view *level, int pass, int *y, int *x)
{
    bool found = true;
    switch (pass) {
    case YD__ASSIGN_LEFT:
        found = yd__assign_has_neighbour(box.x);
        box.x -= 0.5f;
        break;
    case YD__ASSIGN_ABOVE:
        found = yd__assign_has_neighbour(box.y);
        box.y -= 0.5f;
        break;
    case YD__ASSIGN_RIGHT:
        found = yd__assign_has_neighbour((float)level->w - box.x);
        box.x += 0.5f;
        break;
    case YD__ASSIGN_BELOW:
        found = yd__assign_has_neighbour((float)level->h - box.y);
        box.y += 0.5f;
        break;
    default: break;
    }
    *y = yd__assign_index(box.y, level->h);
    *x = yd__assign_index(box.x, level->w);
    return found;
}

/* How many positives a label has on a level. */
YD__PORTABLE int yd__assign_count(const yd__label *label, const yd__head_outputs *heads, int level,
                                  float threshold)
{
    yd__box box = yd__assign_box(label, &heads->levels[level]);
    int anchors = 0, cells = 0, y, x;
    for (int anchor = 0; anchor < heads->anchor_count; anchor++)
        anchors += yd__assign_fits(box, yd__anchor_size(heads, level, anchor), threshold);
    for (int pass = 0; pass < YD__ASSIGN_PASSES; pass++)
        cells += yd__assign_cell(box, &heads->levels[level], pass, &y, &x);
    return anchors * cells;
}

#endif

/* ======== src/train/loss/bce.h ======== */

/* Binary cross-entropy, for every head and both backends. */
#ifndef YD__TRAIN_LOSS_BCE_H
#define YD__TRAIN_LOSS_BCE_H

#include <math.h>

/* Binary cross-entropy of a logit, with the focal factor if `gamma` is above 0. `grad` gets its
 * derivative. */
YD__PORTABLE float yd__loss_bce(float logit, float target, float positive_weight, float gamma,
                                float *grad)
{
    /* p = sigmoid(logit) and q = 1 - p, in forms that neither overflow nor cancel. */
    float e = expf(-fabsf(logit)), tail = log1pf(e);
    float larger = 1 / (1 + e), smaller = e * larger;
    float p = logit >= 0 ? larger : smaller, q = logit >= 0 ? smaller : larger;
    float positive = positive_weight * target, negative = 1 - target;
    float loss = (positive + negative) * tail + (logit >= 0 ? negative : -positive) * logit;
    *grad = negative * p - positive * q;
    if (gamma <= 0) return loss;

    float miss = target * q + negative * p;
    float factor = (0.25f * target + 0.75f * negative) * powf(miss, gamma);
    float log_miss_grad = miss > 0 ? (negative - target) * p * q / miss : 0;
    *grad = factor * (*grad + loss * gamma * log_miss_grad);
    return factor * loss;
}

#endif

/* ======== src/train/loss/ciou.h ======== */

/* Complete IoU: IoU, less penalties for the centres' distance and the aspect ratios. */
#ifndef YD__TRAIN_LOSS_CIOU_H
#define YD__TRAIN_LOSS_CIOU_H

#define YD__CIOU_EPSILON 1e-7f

/* A length along one axis, with its derivatives by the first box's centre and size. */
typedef struct yd__ciou_length {
    float value, by_centre, by_size;
} yd__ciou_length;

/* The derivative of max(a, b) by a. At a tie it is 1/2, as in PyTorch. */
YD__PORTABLE float yd__ciou_max_grad(float a, float b)
{
    return a > b ? 1.0f : a < b ? 0.0f : 0.5f;
}

/* The intersection of two intervals, and the smallest interval that encloses both. */
YD__PORTABLE void yd__ciou_axis(float centre, float size, float other_centre, float other_size,
                                yd__ciou_length *inter, yd__ciou_length *enclosing)
{
    float low = centre - size / 2, other_low = other_centre - other_size / 2;
    float high = centre + size / 2, other_high = other_centre + other_size / 2;
    float low_inside = yd__ciou_max_grad(low, other_low),
          high_inside = yd__ciou_max_grad(other_high, high);

    inter->value = YD__MIN(high, other_high) - YD__MAX(low, other_low);
    inter->by_centre = high_inside - low_inside;
    inter->by_size = (high_inside + low_inside) / 2;
    enclosing->value = YD__MAX(high, other_high) - YD__MIN(low, other_low);
    enclosing->by_centre = -inter->by_centre;
    enclosing->by_size = 1 - inter->by_size;
    if (inter->value < 0) inter->value = inter->by_centre = inter->by_size = 0;
}

/* `grads` gets the derivatives by `box`, with alpha held constant. */
YD__PORTABLE float yd__ciou(yd__box box, yd__box target, yd__box *grads)
{
    yd__ciou_length inter_w, inter_h, enclosing_w, enclosing_h;
    yd__ciou_axis(box.x, box.w, target.x, target.w, &inter_w, &enclosing_w);
    yd__ciou_axis(box.y, box.h, target.y, target.h, &inter_h, &enclosing_h);

    float inter = inter_w.value * inter_h.value;
    float union_area = box.w * box.h + target.w * target.h - inter + YD__CIOU_EPSILON;
    float iou = inter / union_area;
    float by_inter = (1 + iou) / union_area, by_area = -iou / union_area;
    float by_inter_w = by_inter * inter_h.value, by_inter_h = by_inter * inter_w.value;

    float dx = box.x - target.x, dy = box.y - target.y;
    float diagonal = enclosing_w.value * enclosing_w.value + enclosing_h.value * enclosing_h.value +
                     YD__CIOU_EPSILON;
    float distance = (dx * dx + dy * dy) / diagonal;
    float by_enclosing_w = 2 * distance * enclosing_w.value / diagonal;
    float by_enclosing_h = 2 * distance * enclosing_h.value / diagonal;

    const float per_square_radian = (float)(4 / (YD__PI * YD__PI));
    /* The arctangent of w / h, also where a predicted height is negative. */
    float angle = atan2f(target.w, target.h) - atan2f(box.h < 0 ? -box.w : box.w, fabsf(box.h));
    float v = per_square_radian * angle * angle;
    float alpha = v / (v - iou + (1 + YD__CIOU_EPSILON));
    /* The floor keeps the grads of a box that has shrunk to nothing finite. */
    float by_aspect =
        2 * alpha * per_square_radian * angle / YD__MAX(box.w * box.w + box.h * box.h, 1e-30f);

    grads->x =
        by_inter_w * inter_w.by_centre + by_enclosing_w * enclosing_w.by_centre - 2 * dx / diagonal;
    grads->y =
        by_inter_h * inter_h.by_centre + by_enclosing_h * enclosing_h.by_centre - 2 * dy / diagonal;
    grads->w = by_inter_w * inter_w.by_size + by_enclosing_w * enclosing_w.by_size +
               (by_area + by_aspect) * box.h;
    grads->h = by_inter_h * inter_h.by_size + by_enclosing_h * enclosing_h.by_size +
               (by_area - by_aspect) * box.w;
    return iou - (distance + alpha * v);
}

#endif

/* ======== src/train/loss/anchor_loss.h, continued ======== */

/* The three logged terms, whose sum is the loss. */
enum { YD__LOSS_BOX, YD__LOSS_OBJECT, YD__LOSS_CLASS, YD__LOSS_TERMS };

/* The CIoU of a positive: it adds 1 - CIoU to the box sum, whose derivatives by the four logits go
 * to `grads`. `label` is in cells, and (y, x) is the positive's cell. */
YD__PORTABLE float yd__loss_box(const float logits[4], const float anchor[2], yd__box label, int y,
                                int x, float grads[4])
{
    yd__box by_logit, by_box;
    label.x -= (float)x;
    label.y -= (float)y;
    float ciou = yd__ciou(yd__anchor_box(logits, anchor, &by_logit), label, &by_box);
    grads[YD__PRED_X] = -by_box.x * by_logit.x;
    grads[YD__PRED_Y] = -by_box.y * by_logit.y;
    grads[YD__PRED_W] = -by_box.w * by_logit.w;
    grads[YD__PRED_H] = -by_box.h * by_logit.h;
    return ciou;
}

/* What one prediction adds to the object sum. `ciou` is that of its last positive, or 0. */
YD__PORTABLE float yd__loss_object(const yd__loss_settings *settings, float logit, float ciou,
                                   float *grad)
{
    return yd__loss_bce(logit, YD__MAX(ciou, 0.0f), settings->object_positive_weight,
                        settings->focal_gamma, grad);
}

/* What one class of a positive adds to the class sum. A model of one class has no such sum. */
YD__PORTABLE float yd__loss_class(const yd__loss_settings *settings, float logit, bool is_labelled,
                                  float *grad)
{
    float smoothing = settings->label_smoothing / 2;
    return yd__loss_bce(logit, is_labelled ? 1 - smoothing : smoothing,
                        settings->class_positive_weight, settings->focal_gamma, grad);
}

YD__PORTABLE double yd__loss_level_weight(int level, int level_count)
{
    switch (level) {
    case 0: return 4;
    case 1: return 1;
    case 2: return level_count == 3 ? 0.4 : 0.25;
    case 3: return 0.06;
    default: return 0.02;
    }
}

/* The factors that turn a level's three sums into its share of the terms, for a batch of `images`
 * that has `positives` on that level. Reads only the shapes of `heads`. */
YD__PORTABLE void yd__loss_factors(const yd__loss_settings *settings, const yd__head_outputs *heads,
                                   int level, int images, double positives,
                                   double factors[YD__LOSS_TERMS])
{
    double predictions = (double)images * (double)yd__level_predictions(heads, level);
    double object_gain = settings->object_gain * yd__loss_level_weight(level, heads->level_count);
    factors[YD__LOSS_BOX] = positives > 0 ? settings->box_gain / positives : 0;
    factors[YD__LOSS_OBJECT] = predictions > 0 ? object_gain / predictions : 0;
    factors[YD__LOSS_CLASS] =
        positives > 0 ? settings->class_gain / (positives * heads->class_count) : 0;
}

/* The factors that turn the derivatives of a level's three sums into the gradient that the op
 * writes. */
YD__PORTABLE void yd__loss_gradient_factors(const yd__loss_op *op, int level,
                                            float factors[YD__LOSS_TERMS])
{
    double scale = (double)op->global_images * *op->loss_scale, shares[YD__LOSS_TERMS];
    yd__loss_factors(&op->settings, &op->heads, level, op->global_images, op->positives[level],
                     shares);
    for (int term = 0; term < YD__LOSS_TERMS; term++) factors[term] = (float)(shares[term] * scale);
}

/* The terms, from the sums (image, level) of `count` images. When those are only a share of a batch
 * of `images`, `positives` has the whole batch's per level; otherwise it is NULL. */
YD__PORTABLE void yd__loss_terms(const yd__loss_settings *settings, const yd__head_outputs *heads,
                                 const yd__loss_sums *image_sums, int count, int images,
                                 const double *positives, double terms[YD__LOSS_TERMS])
{
    terms[YD__LOSS_BOX] = terms[YD__LOSS_OBJECT] = terms[YD__LOSS_CLASS] = 0;
    for (int level = 0; level < heads->level_count; level++) {
        yd__loss_sums sums = YD__ZERO;
        for (int image = 0; image < count; image++)
            yd__loss_add_sums(&sums, &image_sums[(size_t)image * heads->level_count + level]);
        double factors[YD__LOSS_TERMS];
        yd__loss_factors(settings, heads, level, images,
                         positives ? positives[level] : sums.positives, factors);
        terms[YD__LOSS_BOX] += factors[YD__LOSS_BOX] * sums.box;
        terms[YD__LOSS_OBJECT] += factors[YD__LOSS_OBJECT] * sums.object;
        terms[YD__LOSS_CLASS] += factors[YD__LOSS_CLASS] * sums.classes;
    }
}

#endif

/* ======== src/train/loss/tal_assign.h ======== */

/* The task-aligned assigner (TAL) of the anchor-free head. For both backends.
 *
 * 1. A label's candidates are the points inside it. Each has an overlap u, the CIoU of its box with
 *    the label's, and a metric m = sqrt(its score for the label's class) * u^6.
 * 2. Each label picks the candidates of largest m.
 * 3. A point that several labels picked goes to the label of largest u, among all of the image's.
 * 4. In the one-to-one branch, each label then keeps only its best point.
 * 5. A label's points are its positives. Their targets are m, scaled so that the largest is the
 *    label's largest u. */
#ifndef YD__TRAIN_LOSS_TAL_ASSIGN_H
#define YD__TRAIN_LOSS_TAL_ASSIGN_H

#include <string.h>

enum { YD__TAL_TOP_K = 10, YD__TAL_ONE_TO_ONE_TOP_K = 7 };

/* The workspace begins with one for each point of each image. So nothing is sized by the number of
 * labels. */
typedef struct yd__tal_point {
    float distances[YD__SIDES]; /* as predicted */
    int32_t picks;              /* how many labels picked it */
    int32_t label;              /* an index into op->labels, or -1 */
    float overlap;
    float target; /* m until step 5. A positive is a point whose target is above 0 */
} yd__tal_point;

YD__PORTABLE yd__tal_point *yd__tal_points(const yd__loss_op *op, int image)
{
    return (yd__tal_point *)op->workspace + image * yd__image_predictions(&op->heads);
}

/* A label in pixels. Each array is by side. */
typedef struct yd__tal_label {
    int class_id;
    float edges[YD__SIDES];
    float bounds[YD__SIDES]; /* of its candidates */
} yd__tal_label;

/* Edges often fall on a point, which is then no candidate. So this rounds where Ultralytics does.
 */
YD__PORTABLE void yd__tal_label_axis(yd__tal_label *label, int axis, float centre, float size,
                                     int pixels, int least)
{
    centre = yd__rounded_product(centre, (float)pixels);
    size = yd__rounded_product(size, (float)pixels);
    const float low = centre - size / 2, high = centre + size / 2;
    const float middle = (low + high) / 2, half = YD__MAX(high - low, (float)least) / 2;
    label->edges[axis] = low;
    label->edges[axis + 2] = high;
    label->bounds[axis] = middle - half;
    label->bounds[axis + 2] = middle + half;
}

/* A small label's bounds are widened to the second level's stride, so that it has candidates. */
YD__PORTABLE yd__tal_label yd__tal_label_of(const yd__head_outputs *heads, const yd__label *label)
{
    const int stride = heads->strides[0], least = heads->strides[heads->level_count > 1];
    yd__tal_label made;
    made.class_id = label->class_id;
    yd__tal_label_axis(&made, 0, label->x, label->w, heads->levels[0].w * stride, least);
    yd__tal_label_axis(&made, 1, label->y, label->h, heads->levels[0].h * stride, least);
    return made;
}

YD__PORTABLE bool yd__tal_is_candidate(const yd__tal_label *label, int stride, yd__cell cell)
{
    const float x = ((float)cell.x + 0.5f) * (float)stride,
                y = ((float)cell.y + 0.5f) * (float)stride;
    return x > label->bounds[YD__SIDE_LEFT] && x < label->bounds[YD__SIDE_RIGHT] &&
           y > label->bounds[YD__SIDE_TOP] && y < label->bounds[YD__SIDE_BOTTOM];
}

/* The cells of one level that are a label's candidates. */
typedef struct yd__tal_window {
    int left, top, width, height;
    int first_point; /* of the level */
} yd__tal_window;

/* Points lie on whole half pixels. Counting in those is exact, and so agrees with
 * yd__tal_is_candidate for any stride. */
YD__PORTABLE void yd__tal_window_axis(float low, float high, int stride, int cells, int *first,
                                      int *count)
{
    const float side = (float)(cells * stride);
    const int after = (int)floorf(2 * fminf(fmaxf(low, 0), side)),
              before = (int)ceilf(2 * fminf(fmaxf(high, 0), side));
    *first = (after + stride) / (2 * stride);
    *count = YD__MAX((before - 1 + stride) / (2 * stride) - *first, 0);
}

YD__PORTABLE yd__tal_window yd__tal_window_of(const yd__head_outputs *heads,
                                              const yd__tal_label *label, int level)
{
    yd__tal_window window = YD__ZERO;
    yd__tal_window_axis(label->bounds[YD__SIDE_LEFT], label->bounds[YD__SIDE_RIGHT],
                        heads->strides[level], heads->levels[level].w, &window.left, &window.width);
    yd__tal_window_axis(label->bounds[YD__SIDE_TOP], label->bounds[YD__SIDE_BOTTOM],
                        heads->strides[level], heads->levels[level].h, &window.top, &window.height);
    for (int finer = 0; finer < level; finer++)
        window.first_point += (int)yd__level_predictions(heads, finer);
    return window;
}

/* The distances that a point should predict for a label. Outside the label, some are negative. */
YD__PORTABLE void yd__tal_true_distances(const yd__tal_label *label, int stride, yd__cell cell,
                                         float distances[YD__SIDES])
{
    const float x = (float)cell.x + 0.5f, y = (float)cell.y + 0.5f, unit = 1 / (float)stride;
    distances[YD__SIDE_LEFT] = x - label->edges[YD__SIDE_LEFT] * unit;
    distances[YD__SIDE_TOP] = y - label->edges[YD__SIDE_TOP] * unit;
    distances[YD__SIDE_RIGHT] = label->edges[YD__SIDE_RIGHT] * unit - x;
    distances[YD__SIDE_BOTTOM] = label->edges[YD__SIDE_BOTTOM] * unit - y;
}

/* A candidate's u. It is never NaN. */
YD__PORTABLE float yd__tal_overlap(const yd__tal_label *label, int stride, yd__cell cell,
                                   const float predicted[YD__SIDES])
{
    float truth[YD__SIDES];
    yd__tal_true_distances(label, stride, cell, truth);
    yd__box grads;
    const float ciou = yd__ciou(yd__box_of_distances(predicted, (float)stride),
                                yd__box_of_distances(truth, (float)stride), &grads);
    return ciou > 0 ? ciou : 0;
}

YD__PORTABLE float yd__tal_sixth_power(float overlap)
{
    const float square = overlap * overlap;
    return square * square * square;
}

/* A candidate's m. It is never NaN. */
YD__PORTABLE float yd__tal_metric(float overlap, float logit)
{
    const float metric = sqrtf(yd__sigmoid(logit)) * yd__tal_sixth_power(overlap);
    return metric > 0 ? metric : 0;
}

/* Keys order points by m, and then the lower index first. An m of 0 gives 0, and is never picked.
 */
YD__PORTABLE uint64_t yd__tal_key(float metric, int point)
{
    uint32_t bits;
    memcpy(&bits, &metric, sizeof bits);
    return metric > 0 ? (uint64_t)bits << 32 | ~(uint32_t)point : 0;
}

YD__PORTABLE int yd__tal_key_point(uint64_t key)
{
    return (int)~(uint32_t)key;
}

YD__PORTABLE float yd__tal_key_metric(uint64_t key)
{
    const uint32_t bits = (uint32_t)(key >> 32);
    float metric;
    memcpy(&metric, &bits, sizeof metric);
    return metric;
}

/* `best` holds the largest keys so far, in falling order. */
YD__PORTABLE void yd__tal_keep_best(uint64_t best[YD__TAL_TOP_K], uint64_t key)
{
    if (key <= best[YD__TAL_TOP_K - 1]) return;
    for (int i = 0; i < YD__TAL_TOP_K; i++) {
        const uint64_t smaller = YD__MIN(best[i], key);
        best[i] = YD__MAX(best[i], key);
        key = smaller;
    }
}

YD__PORTABLE int yd__tal_top_k(const yd__loss_op *op)
{
    return op->is_one_to_one ? YD__TAL_ONE_TO_ONE_TOP_K : YD__TAL_TOP_K;
}

/* Step 3, for a point that was picked. It comes with one of the labels that picked it, and leaves
 * with its own label and that one's u. Ties go to the first label. */
YD__PORTABLE void yd__tal_resolve(const yd__loss_op *op, int image, yd__cell cell,
                                  yd__tal_point *point)
{
    const int stride = op->heads.strides[cell.level];
    const int first = point->picks > 1 ? op->label_starts[image] : point->label,
              end = point->picks > 1 ? op->label_starts[image + 1] : first + 1;
    point->overlap = 0;
    for (int index = first; index < end; index++) {
        const yd__tal_label label = yd__tal_label_of(&op->heads, &op->labels[index]);
        if (!yd__tal_is_candidate(&label, stride, cell)) continue;
        const float overlap = yd__tal_overlap(&label, stride, cell, point->distances);
        if (overlap <= point->overlap) continue;
        point->overlap = overlap;
        point->label = index;
    }
}

/* Steps 4 and 5 for one of a label's points. `best` is the largest key of them all, and `overlap`
 * their largest u. */
YD__PORTABLE float yd__tal_target(const yd__loss_op *op, const yd__tal_point *point, int index,
                                  uint64_t best, float overlap)
{
    if (op->is_one_to_one) overlap = index == yd__tal_key_point(best) ? point->overlap : 0;
    return point->target * overlap / (yd__tal_key_metric(best) + 1e-9f);
}

#endif

/* ======== src/train/loss/tal_loss.h ======== */

/* The anchor-free head's loss: what each positive adds, and how the sums are weighted. For both
 * backends. The class term is the BCE of every logit, whose target is 0 but for a positive's class.
 */
#ifndef YD__TRAIN_LOSS_TAL_LOSS_H
#define YD__TRAIN_LOSS_TAL_LOSS_H

/* The logged terms. That of the distances is DFL, or L1 where a side has one bin. */
enum { YD__TAL_BOX, YD__TAL_CLASS, YD__TAL_DISTANCE, YD__TAL_TERMS };

/* The factors that turn the three sums into the terms, for a batch with this sum of targets. */
YD__PORTABLE void yd__tal_factors(const yd__loss_settings *settings, double targets,
                                  double factors[YD__TAL_TERMS])
{
    targets = YD__MAX(targets, 1.0);
    factors[YD__TAL_BOX] = settings->box_gain / targets;
    factors[YD__TAL_CLASS] = settings->class_gain / targets;
    factors[YD__TAL_DISTANCE] = settings->distance_gain / targets;
}

/* The factors that turn the derivatives of the three sums into the gradient that the op writes. */
YD__PORTABLE void yd__tal_gradient_factors(const yd__loss_op *op, float factors[YD__TAL_TERMS])
{
    const double weight = op->branch_weight ? *op->branch_weight : 1;
    const double scale = weight * op->global_images * *op->loss_scale;
    double shares[YD__TAL_TERMS];
    yd__tal_factors(&op->settings, *op->positives, shares);
    for (int term = 0; term < YD__TAL_TERMS; term++) factors[term] = (float)(shares[term] * scale);
}

/* The terms, from `count` sums. When those are only a share of a batch, `targets` points to the
 * whole batch's sum of targets; otherwise it is NULL. */
YD__PORTABLE void yd__tal_terms(const yd__loss_settings *settings, const yd__loss_sums *parts,
                                int count, const double *targets, double terms[YD__TAL_TERMS])
{
    yd__loss_sums sums = YD__ZERO;
    for (int i = 0; i < count; i++) yd__loss_add_sums(&sums, &parts[i]);
    double factors[YD__TAL_TERMS];
    yd__tal_factors(settings, targets ? *targets : sums.positives, factors);
    terms[YD__TAL_BOX] = factors[YD__TAL_BOX] * sums.box;
    terms[YD__TAL_CLASS] = factors[YD__TAL_CLASS] * sums.classes;
    terms[YD__TAL_DISTANCE] = factors[YD__TAL_DISTANCE] * sums.distance;
}

YD__PORTABLE float yd__tal_class_weight(const yd__loss_settings *settings, int class_id)
{
    return settings->class_weights ? settings->class_weights[class_id] : 1;
}

/* One side of a positive. */
typedef struct yd__tal_side {
    int reg_max;
    yd__side_softmax softmax;
    float truth;       /* the true distance; for DFL, clamped to the bins */
    float unit;        /* L1: a cell's share of the image */
    float box_loss;    /* the positive's 1 - CIoU */
    float by_distance; /* the derivative of that by this side's distance */
} yd__tal_side;

YD__PORTABLE yd__tal_side yd__tal_side_of(const yd__loss_op *op, const yd__tal_point *point,
                                          yd__cell cell, int side, yd__side_softmax softmax)
{
    const yd__tal_label label = yd__tal_label_of(&op->heads, &op->labels[point->label]);
    const yd__view *level = &op->heads.levels[cell.level];
    const bool is_across = side % 2 == 0, is_far = side >= YD__SIDE_RIGHT;
    float truth[YD__SIDES];
    yd__tal_true_distances(&label, op->heads.strides[cell.level], cell, truth);
    yd__box grads;
    const float ciou =
        yd__ciou(yd__box_of_distances(point->distances, 1), yd__box_of_distances(truth, 1), &grads);

    yd__tal_side made;
    made.reg_max = yd__reg_max(&op->heads);
    made.softmax = softmax;
    /* Not truth[side], which would take the array out of a GPU's registers. */
    made.truth = is_across ? truth[YD__SIDE_LEFT] : truth[YD__SIDE_TOP];
    if (is_far) made.truth = is_across ? truth[YD__SIDE_RIGHT] : truth[YD__SIDE_BOTTOM];
    if (made.reg_max > 1) made.truth = fminf(fmaxf(made.truth, 0), (float)made.reg_max - 1.01f);
    made.unit = 1 / (float)(is_across ? level->w : level->h);
    made.box_loss = 1 - ciou;
    made.by_distance =
        (is_far ? -0.5f : 0.5f) * (is_across ? grads.x : grads.y) - (is_across ? grads.w : grads.h);
    return made;
}

/* What one bin adds to the distance sum, before the positive's target weighs it. `grad` gets the
 * derivative of the box and distance sums by its logit, each sum times its factor. */
YD__PORTABLE float yd__tal_bin(const yd__tal_side *side, int bin, float logit,
                               const float factors[YD__TAL_TERMS], float *grad)
{
    const float box_factor = factors[YD__TAL_BOX] * side->by_distance;
    const float distance_factor = factors[YD__TAL_DISTANCE] / (float)YD__SIDES;
    if (side->reg_max == 1) {
        const float error = logit - side->truth, sign = (float)((error > 0) - (error < 0));
        *grad = box_factor + distance_factor * sign * side->unit;
        return fabsf(error) * side->unit / (float)YD__SIDES;
    }
    /* DFL is the cross-entropy with a target that the two nearest bins share. */
    const float share = fmaxf(1 - fabsf((float)bin - side->truth), 0);
    const float shifted = logit - side->softmax.largest;
    const float probability = expf(shifted) / side->softmax.sum;
    const float distance = yd__side_distance(side->softmax, side->reg_max);
    *grad = box_factor * probability * ((float)bin - distance) +
            distance_factor * (probability - share);
    return share > 0 ? share * (logf(side->softmax.sum) - shifted) / (float)YD__SIDES : 0;
}

#endif

/* ======== src/train/muon.h ======== */

/* Muon's step, which MuSGD takes before SGD's: the momentum of each weight is orthogonalised by
 * Newton-Schulz iterations. This is the layout of the work and the arithmetic on one element, for
 * every backend.
 *
 * A weight has a row for each output channel. Y is that matrix or its transpose, whichever is tall,
 * padded with zeros. An iteration is three products: G = Y'Y, P = a + bG + cG'G, and Y = YP. They
 * are in fp32 and add their terms in order, so that ranks on unlike GPUs get the same bits. */
#ifndef YD__TRAIN_MUON_H
#define YD__TRAIN_MUON_H

#include <math.h>

enum {
    YD__MUON_ITERATIONS = 5,
    YD__MUON_TILE = 64,   /* the side of one task's share of a result */
    YD__MUON_PADDING = 16 /* the sides of Y are multiples of it */
};

typedef enum yd__muon_stage {
    YD__MUON_LOAD,       /* the momentum moves on, and fills Y */
    YD__MUON_GRAM,       /* G */
    YD__MUON_POLYNOMIAL, /* P */
    YD__MUON_MULTIPLY,   /* the next Y */
    YD__MUON_APPLY       /* the weight takes its step */
} yd__muon_stage;

typedef struct yd__muon_matrix {
    size_t offset; /* in the params */
    int rows, columns, group;

    /* Set by yd__muon_add. */
    int height, side; /* of Y; G and P are side x side */
    int pitch;        /* of all three */
    size_t scratch;   /* in the workspace: two Ys that take turns, G and P */
    int first_tall_tile, first_square_tile;
} yd__muon_matrix;

/* Gives the matrix its place after the op's others. */
static inline void yd__muon_add(yd__muon_op *op, yd__muon_matrix *matrix)
{
    matrix->height = YD__ROUND_UP(YD__MAX(matrix->rows, matrix->columns), YD__MUON_PADDING);
    matrix->side = YD__ROUND_UP(YD__MIN(matrix->rows, matrix->columns), YD__MUON_PADDING);
    /* A pitch of a large power of two would crowd a tile into a few cache sets. */
    matrix->pitch = matrix->side + (matrix->side % 256 == 0 ? YD__MUON_PADDING : 0);
    matrix->scratch = op->workspace_floats;
    matrix->first_tall_tile = op->tall_tiles;
    matrix->first_square_tile = op->square_tiles;
    const int across = YD__CEIL_DIV(matrix->side, YD__MUON_TILE);
    op->workspace_floats += 2 * ((size_t)matrix->height + matrix->side) * matrix->pitch;
    op->tall_tiles += YD__CEIL_DIV(matrix->height, YD__MUON_TILE) * across;
    op->square_tiles += across * (across + 1) / 2;
    op->count++;
}

/* G and P are symmetric, so only their tiles on and below the diagonal are computed. */
YD__PORTABLE bool yd__muon_is_square(yd__muon_stage stage)
{
    return stage == YD__MUON_GRAM || stage == YD__MUON_POLYNOMIAL;
}

static inline int yd__muon_tile_count(const yd__muon_op *op, yd__muon_stage stage)
{
    return yd__muon_is_square(stage) ? op->square_tiles : op->tall_tiles;
}

/* One task. A square stage's product is left' * right, and the tall one's is left * right. */
typedef struct yd__muon_tile {
    yd__muon_matrix matrix;
    int row, column, rows, columns; /* of `result` */
    int terms;
    const float *left, *right;
    float *result; /* for LOAD and APPLY, Y */
} yd__muon_tile;

/* LOAD is of iteration 0, and APPLY of the one after the last. */
YD__PORTABLE yd__muon_tile yd__muon_tile_at(const yd__muon_op *op, yd__muon_stage stage,
                                            int iteration, int index)
{
    const bool is_square = yd__muon_is_square(stage);
    const yd__muon_matrix *matrix = op->matrices;
    for (int count = op->count; count > 1; count -= count / 2) {
        const yd__muon_matrix *middle = matrix + count / 2;
        if ((is_square ? middle->first_square_tile : middle->first_tall_tile) <= index)
            matrix = middle;
    }
    int down = 0;
    index -= is_square ? matrix->first_square_tile : matrix->first_tall_tile;
    if (is_square) {
        while (index > down) index -= ++down;
    } else {
        const int across = YD__CEIL_DIV(matrix->side, YD__MUON_TILE);
        down = index / across;
        index %= across;
    }

    yd__muon_tile tile;
    tile.matrix = *matrix;
    tile.row = down * YD__MUON_TILE;
    tile.column = index * YD__MUON_TILE;
    tile.rows = YD__MIN((is_square ? matrix->side : matrix->height) - tile.row, (int)YD__MUON_TILE);
    tile.columns = YD__MIN(matrix->side - tile.column, (int)YD__MUON_TILE);
    tile.terms = stage == YD__MUON_GRAM ? matrix->height : matrix->side;

    const size_t tall = (size_t)matrix->height * matrix->pitch;
    float *first = op->workspace + matrix->scratch, *gram = first + 2 * tall;
    float *polynomial = gram + (size_t)matrix->side * matrix->pitch;
    float *y = first + iteration % 2 * tall, *next = first + (iteration + 1) % 2 * tall;
    tile.left = stage == YD__MUON_POLYNOMIAL ? gram : y;
    tile.right = stage == YD__MUON_MULTIPLY ? polynomial : tile.left;
    tile.result = stage == YD__MUON_MULTIPLY ? next : y;
    if (is_square) tile.result = stage == YD__MUON_GRAM ? gram : polynomial;
    return tile;
}

/* Where an element of Y lies in the params. False if it is padding. */
YD__PORTABLE bool yd__muon_locate(const yd__muon_matrix *matrix, int row, int column, size_t *at)
{
    const bool is_transposed = matrix->rows < matrix->columns;
    const int out = is_transposed ? column : row, in = is_transposed ? row : column;
    *at = matrix->offset + (size_t)out * matrix->columns + in;
    return out < matrix->rows && in < matrix->columns;
}

/* LOAD, with Nesterov momentum, or APPLY for one element of the tile. Neighbours in `inner` are
 * neighbours in the params. */
YD__PORTABLE void yd__muon_move(const yd__muon_op *op, yd__muon_stage stage,
                                const yd__muon_tile *tile, int outer, int inner)
{
    const bool is_transposed = tile->matrix.rows < tile->matrix.columns;
    const int row = is_transposed ? inner : outer, column = is_transposed ? outer : inner;
    if (row >= tile->rows || column >= tile->columns) return;
    float *y =
        tile->result + (size_t)(tile->row + row) * tile->matrix.pitch + tile->column + column;
    size_t at;
    if (!yd__muon_locate(&tile->matrix, tile->row + row, tile->column + column, &at)) {
        *y = 0;
    } else if (stage == YD__MUON_APPLY) {
        op->params[at] -= 0.2f * op->scalars->rates[tile->matrix.group] * *y;
    } else {
        const float momentum = op->scalars->momentum;
        const float share = (1 - momentum) * (op->gradients[at] * op->state->gradient_factor);
        op->moments[at] = momentum * op->moments[at] + share;
        *y = momentum * op->moments[at] + share;
    }
}

/* The first Y is to be divided by its Frobenius norm. That is the root of G's trace, so the first P
 * takes the factor in. */
YD__PORTABLE float yd__muon_factor(const yd__muon_tile *tile, yd__muon_stage stage, int iteration)
{
    if (stage != YD__MUON_POLYNOMIAL || iteration > 0) return 1;
    float trace = 0;
    for (int i = 0; i < tile->matrix.side; i++)
        trace += tile->left[(size_t)i * (tile->matrix.pitch + 1)];
    return 1 / (sqrtf(trace) + 1e-7f);
}

/* Stores an element of a product, given by its place in the tile, and its mirror image. */
YD__PORTABLE void yd__muon_put(const yd__muon_tile *tile, yd__muon_stage stage, float factor,
                               int row, int column, float sum)
{
    const size_t pitch = (size_t)tile->matrix.pitch;
    row += tile->row;
    column += tile->column;
    if (stage == YD__MUON_POLYNOMIAL) {
        const float square = factor * factor, gram = tile->left[row * pitch + column];
        sum = (2.0315f * (sum * square) - 4.775f * gram) * square;
        sum = (row == column ? sum + 3.4445f : sum) * factor;
    }
    tile->result[row * pitch + column] = sum;
    if (yd__muon_is_square(stage) && tile->row != tile->column)
        tile->result[column * pitch + row] = sum;
}

#endif

/* ======== src/train/update_math.h ======== */

/* The optimiser's arithmetic on one parameter, for every backend. */
#ifndef YD__TRAIN_UPDATE_MATH_H
#define YD__TRAIN_UPDATE_MATH_H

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
#pragma GCC diagnostic pop
#pragma nv_diag_default declared_but_not_referenced
#if 1

/* ======== src/cuda/base/library.cu ======== */


/* ======== src/cuda/base/library.cuh ======== */

/* Finds a shared library of NVIDIA's wherever a machine that runs PyTorch may have it. */
#ifndef YD__CUDA_BASE_LIBRARY_CUH
#define YD__CUDA_BASE_LIBRARY_CUH

#include <dlfcn.h>

/* Which copy of a library was loaded, for the log. */
struct yd__library_origin {
    int major, minor, patch;
    const char *path;
};

/* Opens the first file called `name` that has `symbol`: on the loader's path, beside the CUDA
 * Toolkit, or among the active Python environment's packages. It stays loaded, since its threads
 * and exit handlers outlive our use. */
YD__SHARED yd_status yd__library_search(const char *name, const char *symbol, void **library,
                                        yd_error *err);

/* The emulator's cuBLAS and NCCL are part of the program. */
#ifdef __CUDACC__
#define YD__LIBRARY_OPEN yd__library_search
#define YD__LIBRARY_SYMBOL(library, name) dlsym(library, #name)
#else
#include <emulated_libraries.h>
#endif

template <typename Function>
static yd_status yd__library_bind(Function *function, void *symbol, const char *name, yd_error *err)
{
    *function = (Function)symbol;
    return symbol ? YD_OK : YD__FAIL(err, YD_ERR_DEVICE, "it lacks %s, so it is too old", name);
}

#define YD__LIBRARY_BIND(member, name)                                                             \
    YD__TRY(yd__library_bind(&functions->member, YD__LIBRARY_SYMBOL(library, name), #name, err));

static inline const char *yd__library_path(void *function)
{
    Dl_info info;
    return dladdr(function, &info) ? info.dli_fname : "an unknown file";
}

#endif

/* ======== src/cuda/base/library.cu, continued ======== */

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Folders under a prefix, as patterns for glob. */
static const char *const yd__toolkit_folders[] = {"lib64", "lib"};
static const char *const yd__python_folders[] = {
    "lib*/python3*/*-packages/nvidia/*/lib",
    "local/lib*/python3*/*-packages/nvidia/*/lib", /* Debian's pip */
    "lib",                                         /* conda's own packages */
};
static const char *const yd__pyenv_folders[] = {"versions/*/lib/python3*/*-packages/nvidia/*/lib"};
static const char *const yd__package_folders[] = {"nvidia/*/lib"};

struct yd__library_query {
    const char *name, *symbol;
    void *found;
    char complaint[512]; /* about the first file that was there but of no use */
};

static void yd__library_try(yd__library_query *query, const char *path)
{
    if (query->found) return;
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (library && dlsym(library, query->symbol)) {
        query->found = library;
        return;
    }
    const char *why = dlerror();
    if (!query->complaint[0] && (library || strchr(path, '/')))
        snprintf(query->complaint, sizeof query->complaint, "%s%s", why,
                 library ? ", so it is too old" : "");
    if (library) dlclose(library);
}

/* A relative prefix is passed over, or the working folder would decide what code is loaded. */
template <size_t Count>
static void yd__library_try_under(yd__library_query *query, const char *prefix,
                                  const char *const (&folders)[Count])
{
    if (!prefix || prefix[0] != '/' || strlen(prefix) >= PATH_MAX) return;
    char pattern[3 * PATH_MAX], *end = pattern;
    for (const char *letter = prefix; *letter; letter++) {
        if (strchr("\\*?[", *letter)) *end++ = '\\';
        *end++ = *letter;
    }
    for (const char *folder : folders) {
        glob_t matches = {};
        snprintf(end, PATH_MAX, "/%s/%s", folder, query->name);
        if (!query->found && glob(pattern, 0, nullptr, &matches) == 0)
            for (size_t i = 0; i < matches.gl_pathc; i++)
                yd__library_try(query, matches.gl_pathv[i]);
        globfree(&matches);
    }
}

/* Calls `visit(folder)` for the entries of a variable such as PATH, until it returns true. */
template <typename Visit> static void yd__library_each_entry(const char *variable, Visit visit)
{
    for (const char *list = getenv(variable); list && *list;) {
        const int length = (int)strcspn(list, ":");
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%.*s", length, list);
        if (visit(folder)) return;
        list += length + (list[length] == ':');
    }
}

/* Under the parent of the folder in which the shell would find `program`. The program is not
 * resolved, since a virtual environment's python3 is a link out of it. */
template <size_t Count>
static void yd__library_try_beside(yd__library_query *query, const char *program,
                                   const char *const (&folders)[Count])
{
    yd__library_each_entry("PATH", [&](const char *folder) {
        char path[2 * PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", folder, program);
        if (access(path, X_OK) != 0) return false;
        snprintf(path, sizeof path, "%s/..", folder);
        yd__library_try_under(query, path, folders);
        return true;
    });
}

static void yd__library_try_toolkits(yd__library_query *query)
{
    yd__library_try_under(query, getenv("CUDA_HOME"), yd__toolkit_folders);
    yd__library_try_under(query, getenv("CUDA_PATH"), yd__toolkit_folders);
    yd__library_try_beside(query, "nvcc", yd__toolkit_folders);
    yd__library_try_under(query, "/usr/local/cuda", yd__toolkit_folders);
}

static void yd__library_try_python(yd__library_query *query)
{
    yd__library_each_entry("PYTHONPATH", [&](const char *folder) {
        yd__library_try_under(query, folder, yd__package_folders);
        return false;
    });
    yd__library_try_under(query, getenv("VIRTUAL_ENV"), yd__python_folders);
    yd__library_try_under(query, getenv("CONDA_PREFIX"), yd__python_folders);
    yd__library_try_beside(query, "python3", yd__python_folders);
    yd__library_try_beside(query, "python3", yd__pyenv_folders);
    if (const char *home = getenv("HOME")) { /* pip install --user */
        char prefix[PATH_MAX];
        snprintf(prefix, sizeof prefix, "%s/.local", home);
        yd__library_try_under(query, prefix, yd__python_folders);
    }
}

yd_status yd__library_search(const char *name, const char *symbol, void **library, yd_error *err)
{
    yd__library_query query = {name, symbol, nullptr, ""};
    yd__library_try(&query, name);
    yd__library_try_toolkits(&query);
    yd__library_try_python(&query);
    *library = query.found;
    if (query.found) return YD_OK;
    if (query.complaint[0]) return YD__FAIL(err, YD_ERR_DEVICE, "%s", query.complaint);
    return YD__FAIL(err, YD_ERR_DEVICE,
                    "there is no %s on the loader's path, beside the CUDA Toolkit or in the Python "
                    "environment",
                    name);
}

/* ======== src/cuda/base/support.cu ======== */


/* ======== src/cuda/base/support.cuh ======== */

/* What the backend needs of base/, whose functions are private to the header's translation unit.
 *
 * support.cu defines yd__error_set and yd__log_printf again, so YD__FAIL, YD__INFO and YD__WARN
 * work here as they do elsewhere. No other function of base/ may be called. */
#ifndef YD__CUDA_BASE_SUPPORT_CUH
#define YD__CUDA_BASE_SUPPORT_CUH

/* Pageable host memory, cleared. NULL when it ran out. */
YD__SHARED void *yd__cuda_new(size_t count, size_t size);
YD__SHARED void yd__cuda_delete(void *block);
#define YD__CUDA_NEW(type, count) ((type *)yd__cuda_new((size_t)(count), sizeof(type)))

/* Seconds since some fixed moment; never jumps. */
YD__SHARED double yd__cuda_seconds();
YD__SHARED void yd__cuda_sleep(double seconds);
/* Paces a loop that began to poll at `start`: it spins at first, and then leaves the core to the
 * loader's threads. */
YD__SHARED void yd__cuda_pause(double start);

#endif

/* ======== src/cuda/base/support.cu, continued ======== */

#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

void yd__error_set(yd_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(err->text, sizeof err->text, format, args);
    va_end(args);
}

void yd__log_printf(const yd__log *log, yd_log_level level, const char *format, ...)
{
    if (!log || !log->write) return;
    char line[4096];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    log->write(log->user, level, line);
}

void *yd__cuda_new(size_t count, size_t size)
{
    count = YD__MAX(count, 1);
    return count <= SIZE_MAX / size ? yd__allocator_cleared(count * size) : nullptr;
}

void yd__cuda_delete(void *block)
{
    yd__allocator_release(block);
}

double yd__cuda_seconds()
{
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

void yd__cuda_sleep(double seconds)
{
    const time_t whole = (time_t)seconds;
    const timespec span = {whole, (long)(1e9 * (seconds - (double)whole))};
    nanosleep(&span, nullptr);
}

/* Each sleep is a small share of the time waited, so that little is lost by oversleeping. */
void yd__cuda_pause(double start)
{
    const double waited = yd__cuda_seconds() - start;
    if (waited < 1e-3)
        sched_yield();
    else
        yd__cuda_sleep(YD__MIN(waited / 64, 1e-3));
}

/* ======== src/cuda/base/visible.cu ======== */


/* ======== src/cuda/base/visible.cuh ======== */

/* The GPUs that this process can see. */
#ifndef YD__CUDA_BASE_VISIBLE_CUH
#define YD__CUDA_BASE_VISIBLE_CUH

#include <cuda_runtime.h>

/* Makes that GPU the thread's current one, or says why it cannot be used. */
YD__SHARED yd_status yd__visible_select(int index, yd_error *err);

#endif

/* ======== src/cuda/base/visible.cu, continued ======== */

#include <stdlib.h>

static yd_status yd__visible_explain_count(cudaError_t result, yd_error *err)
{
    int driver = 0;
    cudaDriverGetVersion(&driver);
    if (driver == 0 || result == cudaErrorStubLibrary)
        return YD__FAIL(err, YD_ERR_DEVICE,
                        "there is no NVIDIA driver (a container needs --gpus all to see one)");
    if (result == cudaErrorInsufficientDriver)
        return YD__FAIL(err, YD_ERR_DEVICE,
                        "the NVIDIA driver supports CUDA %d.%d, and this build needs CUDA %d; "
                        "update the driver, or build with an older CUDA Toolkit",
                        driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
    if (result != cudaSuccess && result != cudaErrorNoDevice)
        return YD__FAIL(err, YD_ERR_DEVICE, "CUDA cannot start: %s; see whether nvidia-smi works",
                        cudaGetErrorString(result));
    const char *mask = getenv("CUDA_VISIBLE_DEVICES");
    if (!mask) return YD__FAIL(err, YD_ERR_DEVICE, "the NVIDIA driver finds no GPU");
    return YD__FAIL(err, YD_ERR_DEVICE, "no GPU is visible with CUDA_VISIBLE_DEVICES=%s", mask);
}

static yd_status yd__visible_check_index(int index, yd_error *err)
{
    int count = 0;
    const cudaError_t result = cudaGetDeviceCount(&count);
    if (result != cudaSuccess || count == 0) return yd__visible_explain_count(result, err);
    if (index >= 0 && index < count) return YD_OK;
    const char *mask = getenv("CUDA_VISIBLE_DEVICES");
    return YD__FAIL(err, YD_ERR_ARG, "there is no GPU %d: %d %s visible%s%s, numbered from 0",
                    index, count, count == 1 ? "is" : "are",
                    mask ? " with CUDA_VISIBLE_DEVICES=" : "", mask ? mask : "");
}

yd_status yd__visible_select(int index, yd_error *err)
{
    YD__TRY(yd__visible_check_index(index, err));
    const cudaError_t result = cudaSetDevice(index);
    if (result == cudaSuccess) return YD_OK;
    return YD__FAIL(err, YD_ERR_DEVICE,
                    "cannot open GPU %d: %s; nvidia-smi shows what else is using it", index,
                    cudaGetErrorString(result));
}
#endif /* cuda/base */
#if defined(YOLODIST_ONLY_DIST) || !defined(YOLODIST_ONLY_DETECT)

/* ======== src/cuda/comm/communicator.cu ======== */


/* ======== src/cuda/comm/communicator.cuh ======== */

/* One non-blocking NCCL communicator, and its watchdog thread. It needs nothing else of the
 * backend.
 *
 * A collective whose peer has gone spins for ever, and the thread that issues work can be caught
 * behind it inside the driver: in a launch when the queue is full, or while a kernel loads. The
 * watchdog then aborts the communicator, which frees that thread. It also does the aborting in
 * every other case, so that the issuing thread can give up on an abort that hangs.
 *
 * The watchdog never aborts during another call on the communicator, which could then use freed
 * memory. Before 2.23, NCCL launches a collective within that call, and a thread that is caught
 * there stays so. */
#ifndef YD__CUDA_COMM_COMMUNICATOR_CUH
#define YD__CUDA_COMM_COMMUNICATOR_CUH

#include <cuda_runtime.h>

struct yd__comm;

/* All ranks call it together, with their GPUs current. NCCL connects lazily, so the deadline on
 * joining runs until yd__comm_connected. A communicator that it leaves in *comm must be closed,
 * also after a failure. */
YD__SHARED yd_status yd__comm_init(const yd__comm_settings *settings, yd__comm **comm,
                                   yd_error *err);
YD__SHARED void yd__comm_connected(yd__comm *comm);

/* A sum in place, of YD_FLOAT32 or YD_FLOAT64. */
static inline yd__comm_op yd__comm_sum_op(void *values, size_t count, yd_dtype type)
{
    const size_t element_bytes = type == YD_FLOAT32 ? sizeof(float) : sizeof(double);
    return {YD__ALL_REDUCE, values, values, count, element_bytes, type, YD_REDUCE_SUM};
}

/* Returns once the collective is on the stream. */
YD__SHARED yd_status yd__comm_run(yd__comm *comm, const yd__comm_op *op, cudaStream_t stream,
                                  yd_error *err);

/* Looks for a lost peer and for NCCL's asynchronous errors. */
YD__SHARED yd_status yd__comm_poll(yd__comm *comm, yd_error *err);

/* Waits until the stream is idle, or the communicator, which may be NULL, has failed. */
YD__SHARED yd_status yd__comm_wait(yd__comm *comm, cudaStream_t stream, yd_error *err);

static inline yd_status yd__comm_check(cudaError_t result, yd_error *err)
{
    if (result == cudaSuccess) return YD_OK;
    return YD__FAIL(err, result == cudaErrorMemoryAllocation ? YD_ERR_MEMORY : YD_ERR_DEVICE,
                    "CUDA failed in a collective, or in work before it: %s",
                    cudaGetErrorString(result));
}

/* Finalizes it; or aborts it, which stops any collective that is stuck. No graph may still hold it.
 * Returns false if NCCL did not let go in time. Accepts NULL. */
YD__SHARED bool yd__comm_close(yd__comm *comm, bool aborts);

#endif

/* ======== src/cuda/comm/nccl.cuh ======== */

/* NCCL, declared here and loaded when first needed. So the backend compiles without its header, and
 * starts without its file. tests/cuda/declarations_check.cu holds this to the real header. */
#ifndef YD__CUDA_COMM_NCCL_CUH
#define YD__CUDA_COMM_NCCL_CUH

#include <cuda_runtime.h>

enum yd__nccl_result : int { YD__NCCL_SUCCESS = 0, YD__NCCL_IN_PROGRESS = 7 };
enum yd__nccl_data_type : int {
    YD__NCCL_UINT8 = 1,
    YD__NCCL_INT32 = 2,
    YD__NCCL_INT64 = 4,
    YD__NCCL_FLOAT16 = 6,
    YD__NCCL_FLOAT32 = 7,
    YD__NCCL_FLOAT64 = 8,
    YD__NCCL_BFLOAT16 = 9
};
enum yd__nccl_red_op : int { YD__NCCL_SUM = 0, YD__NCCL_MAX = 2, YD__NCCL_AVG = 4 };
using yd__nccl_comm = struct yd__nccl_context *;

struct yd__nccl_unique_id {
    char internal[128];
};

/* As NCCL 2.14 has it. Later releases go by `version`, and give their further fields defaults. */
struct yd__nccl_config {
    size_t size = sizeof(yd__nccl_config);
    unsigned magic = 0xcafebeef;
    unsigned version = 21400;
    int blocking = 0;
};

struct yd__nccl {
    yd__library_origin origin;
    yd__nccl_result (*get_version)(int *version);
    yd__nccl_result (*get_unique_id)(yd__nccl_unique_id *id);
    yd__nccl_result (*comm_init_rank_config)(yd__nccl_comm *comm, int ranks, yd__nccl_unique_id id,
                                             int rank, yd__nccl_config *config);
    yd__nccl_result (*comm_get_async_error)(yd__nccl_comm comm, yd__nccl_result *state);
    yd__nccl_result (*all_reduce)(const void *from, void *to, size_t count, yd__nccl_data_type type,
                                  yd__nccl_red_op op, yd__nccl_comm comm, cudaStream_t stream);
    yd__nccl_result (*broadcast)(const void *from, void *to, size_t count, yd__nccl_data_type type,
                                 int root, yd__nccl_comm comm, cudaStream_t stream);
    yd__nccl_result (*all_gather)(const void *from, void *to, size_t count, yd__nccl_data_type type,
                                  yd__nccl_comm comm, cudaStream_t stream);
    yd__nccl_result (*comm_finalize)(yd__nccl_comm comm);
    yd__nccl_result (*comm_destroy)(yd__nccl_comm comm);
    yd__nccl_result (*comm_abort)(yd__nccl_comm comm);
    const char *(*get_error_string)(yd__nccl_result result);
    const char *(*get_last_error)(yd__nccl_comm comm);
};

#define YD__NCCL_FUNCTIONS(X)                                                                      \
    X(get_version, ncclGetVersion)                                                                 \
    X(get_unique_id, ncclGetUniqueId)                                                              \
    X(comm_init_rank_config, ncclCommInitRankConfig)                                               \
    X(comm_get_async_error, ncclCommGetAsyncError)                                                 \
    X(all_reduce, ncclAllReduce)                                                                   \
    X(broadcast, ncclBroadcast)                                                                    \
    X(all_gather, ncclAllGather)                                                                   \
    X(comm_finalize, ncclCommFinalize)                                                             \
    X(comm_destroy, ncclCommDestroy)                                                               \
    X(comm_abort, ncclCommAbort)                                                                   \
    X(get_error_string, ncclGetErrorString)                                                        \
    X(get_last_error, ncclGetLastError)

/* The error says which file or function is missing. */
YD__SHARED yd_status yd__nccl_load(yd__nccl *functions, yd_error *err);

#endif

/* ======== src/cuda/comm/communicator.cu, continued ======== */

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define YD__NCCL_JOIN_SECONDS 180.0
#define YD__NCCL_FINALIZE_SECONDS 30.0
#define YD__NCCL_ABORT_SECONDS 15.0
#define YD__NCCL_BLAME_SECONDS 1.0 /* for the control connection to name the rank at fault */
#define YD__NCCL_GRACE_SECONDS 3.0 /* for the issuing thread to notice a fault by itself */
#define YD__NCCL_POLL_SECONDS 0.02
#define YD__NCCL_ADVICE "NCCL_DEBUG=INFO tells more, and --backend tcp works without NCCL"

/* What the issuing thread asks of the watchdog. */
enum yd__nccl_request { YD__NCCL_KEEP, YD__NCCL_DESTROY, YD__NCCL_ABORT };

struct yd__comm {
    yd__comm_settings settings;
    yd__nccl nccl;
    pthread_t watchdog;
    double deadline; /* 0 when there is none */

    pthread_mutex_t lock; /* over the rest, and over every use of the handle */
    yd__nccl_comm handle;
    yd__nccl_request request;
    bool is_closed;
    yd_status status;
    yd_error error;
};

template <typename Run> static void yd__comm_locked(yd__comm *comm, Run run)
{
    pthread_mutex_lock(&comm->lock);
    run();
    pthread_mutex_unlock(&comm->lock);
}

/* Under device cgroups a rank cannot open the GPU that NCCL picks for a peer-to-peer transfer. */
static const char *yd__comm_advice(const char *detail)
{
    if (!strstr(detail, "invalid device ordinal") && !getenv("SLURM_GPUS_PER_TASK")) return "";
    return "each rank must see all the GPUs of its machine, so under Slurm ask for "
           "--gpus-per-node and not --gpus-per-task; ";
}

/* Under the lock. */
static void yd__comm_note(yd__comm *comm, yd__nccl_result result)
{
    if (result == YD__NCCL_SUCCESS || result == YD__NCCL_IN_PROGRESS || comm->status != YD_OK)
        return;
    const char *detail = comm->nccl.get_last_error(nullptr);
    if (!detail) detail = "";
    comm->status = YD__FAIL(&comm->error, YD_ERR_DEVICE, "NCCL failed: %s%s%s; %s" YD__NCCL_ADVICE,
                            comm->nccl.get_error_string(result), detail[0] ? ": " : "", detail,
                            yd__comm_advice(detail));
}

/* Under the lock. Returns whether NCCL is still at work on the last call. */
static bool yd__comm_update(yd__comm *comm)
{
    const yd__comm_settings *settings = &comm->settings;
    if (comm->status == YD_OK) comm->status = settings->host->check(settings->group, &comm->error);
    if (!comm->handle) return false;
    yd__nccl_result state = YD__NCCL_SUCCESS;
    yd__comm_note(comm, comm->nccl.comm_get_async_error(comm->handle, &state));
    yd__comm_note(comm, state);
    return state == YD__NCCL_IN_PROGRESS;
}

static void *yd__comm_watchdog(void *context)
{
    yd__comm *comm = (yd__comm *)context;
    cudaSetDevice(comm->settings.gpu_index);
    double last_ok = yd__cuda_seconds();
    pthread_mutex_lock(&comm->lock);
    while (comm->request == YD__NCCL_KEEP) {
        yd__comm_update(comm);
        if (comm->status == YD_OK) last_ok = yd__cuda_seconds();
        if (yd__cuda_seconds() - last_ok > YD__NCCL_GRACE_SECONDS) break;
        pthread_mutex_unlock(&comm->lock);
        yd__cuda_sleep(YD__NCCL_POLL_SECONDS);
        pthread_mutex_lock(&comm->lock);
    }
    /* The abort lets the streams finish, so the group must fail first: no checkpoint may follow. */
    if (comm->request == YD__NCCL_KEEP)
        comm->settings.host->fail(comm->settings.group, comm->error.text);
    const yd__nccl_comm handle = comm->handle;
    const auto end =
        comm->request == YD__NCCL_DESTROY ? comm->nccl.comm_destroy : comm->nccl.comm_abort;
    comm->handle = nullptr;
    pthread_mutex_unlock(&comm->lock);

    if (handle) end(handle);
    yd__comm_locked(comm, [&] { comm->is_closed = true; });
    return nullptr;
}

/* NCCL sees only a closed socket. The control connection knows who closed it, and why. */
static yd_status yd__comm_blame(const yd__comm *comm, yd_status status, yd_error *err)
{
    const double start = yd__cuda_seconds();
    while (status != YD_ERR_PEER && yd__cuda_seconds() - start < YD__NCCL_BLAME_SECONDS) {
        if (comm->settings.host->check(comm->settings.group, err) != YD_OK) status = YD_ERR_PEER;
        yd__cuda_pause(start);
    }
    return status;
}

/* A call in progress may yet touch its stream, so a failure is reported only once that call has
 * ended, or the watchdog has ended it. */
static yd_status yd__comm_progress(yd__comm *comm, bool *in_progress, yd_error *err)
{
    yd_status status = YD_OK;
    yd__comm_locked(comm, [&] {
        *in_progress = yd__comm_update(comm);
        if (!*in_progress) status = comm->status;
        if (status != YD_OK) *err = comm->error;
    });
    if (status != YD_OK) return yd__comm_blame(comm, status, err);
    if (comm->deadline == 0 || yd__cuda_seconds() <= comm->deadline) return YD_OK;
    return YD__FAIL(err, YD_ERR_PEER,
                    "NCCL did not connect the ranks in %d s. Between machines, set "
                    "NCCL_SOCKET_IFNAME and open the firewall; within one, try "
                    "NCCL_P2P_DISABLE=1. " YD__NCCL_ADVICE,
                    (int)YD__NCCL_JOIN_SECONDS);
}

yd_status yd__comm_poll(yd__comm *comm, yd_error *err)
{
    bool in_progress = false;
    return yd__comm_progress(comm, &in_progress, err);
}

/* It polls, because a collective whose peer has gone never ends. The communicator is asked last: an
 * abort lets the stream finish, but voids the result. */
yd_status yd__comm_wait(yd__comm *comm, cudaStream_t stream, yd_error *err)
{
    for (const double start = yd__cuda_seconds();; yd__cuda_pause(start)) {
        const cudaError_t result = cudaStreamQuery(stream);
        if (comm) YD__TRY(yd__comm_poll(comm, err));
        if (result != cudaErrorNotReady) return yd__comm_check(result, err);
    }
}

/* Until a call has left ncclInProgress, neither its stream nor the communicator may be used. */
template <typename Call> static yd_status yd__comm_call(yd__comm *comm, yd_error *err, Call call)
{
    yd__comm_locked(comm, [&] {
        if (comm->status == YD_OK) yd__comm_note(comm, call());
    });
    const double start = yd__cuda_seconds();
    for (bool in_progress = false;; yd__cuda_pause(start)) {
        YD__TRY(yd__comm_progress(comm, &in_progress, err));
        if (!in_progress) return YD_OK;
    }
}

static bool yd__comm_start_watchdog(yd__comm *comm)
{
    sigset_t all, before;
    sigfillset(&all);
    if (pthread_mutex_init(&comm->lock, nullptr) != 0) return false;
    pthread_sigmask(SIG_BLOCK, &all, &before);
    const int code = pthread_create(&comm->watchdog, nullptr, yd__comm_watchdog, comm);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (code != 0) pthread_mutex_destroy(&comm->lock);
    return code == 0;
}

static yd_status yd__comm_prepare(yd__comm *comm, yd_error *err)
{
    const yd__log *log = comm->settings.log;
    if (yd__nccl_load(&comm->nccl, err) != YD_OK) {
        const yd_error cause = *err;
        return YD__FAIL(err, YD_ERR_DEVICE,
                        "cannot load NCCL: %s; install NCCL 2.26 or later, as PyTorch's wheels do, "
                        "or use --backend tcp",
                        cause.text);
    }
    const yd__library_origin &origin = comm->nccl.origin;
    YD__INFO(log, "NCCL %d.%d.%d from %s", origin.major, origin.minor, origin.patch, origin.path);
    const char *blocking = getenv("NCCL_COMM_BLOCKING");
    if (blocking && blocking[0] == '1')
        YD__WARN(log,
                 "with NCCL_COMM_BLOCKING=1, a rank that is lost can leave the others hanging");
    if (yd__comm_start_watchdog(comm)) return YD_OK;
    return YD__FAIL(err, YD_ERR_IO, "cannot start a thread");
}

static yd_status yd__comm_join(yd__comm *comm, yd_error *err)
{
    const yd__comm_settings *settings = &comm->settings;
    yd__nccl_unique_id id = {};
    yd__nccl_config config;
    if (settings->rank == 0)
        YD__TRY(yd__comm_call(comm, err, [&] { return comm->nccl.get_unique_id(&id); }));
    YD__TRY(settings->host->broadcast(settings->group, &id, sizeof id, err));
    comm->deadline = yd__cuda_seconds() + YD__NCCL_JOIN_SECONDS;
    return yd__comm_call(comm, err, [&] {
        return comm->nccl.comm_init_rank_config(&comm->handle, settings->world_size, id,
                                                settings->rank, &config);
    });
}

yd_status yd__comm_init(const yd__comm_settings *settings, yd__comm **comm, yd_error *err)
{
    yd__comm *made = YD__CUDA_NEW(yd__comm, 1);
    if (!made) return YD__FAIL_MEMORY(err);
    made->settings = *settings;
    const yd_status status = yd__comm_prepare(made, err);
    if (status != YD_OK) {
        yd__cuda_delete(made);
        return status;
    }
    *comm = made;
    return yd__comm_join(made, err);
}

/* By now NCCL has copied its configuration files into the environment. */
void yd__comm_connected(yd__comm *comm)
{
    const yd__comm_settings *settings = &comm->settings;
    const char *algorithm = getenv("NCCL_ALGO");
    comm->deadline = 0;
    if (algorithm)
        YD__INFO(settings->log, "NCCL joins %d ranks, with NCCL_ALGO=%s", settings->world_size,
                 algorithm);
    else
        YD__INFO(settings->log,
                 "NCCL joins %d ranks; for sums that repeat bit for bit, start the program with "
                 "NCCL_ALGO=Ring NCCL_NVLS_ENABLE=0",
                 settings->world_size);
}

yd_status yd__comm_run(yd__comm *comm, const yd__comm_op *op, cudaStream_t stream, yd_error *err)
{
    /* In the order of yd_dtype and yd_reduction. */
    static const yd__nccl_data_type types[] = {
        YD__NCCL_FLOAT32, YD__NCCL_FLOAT64, YD__NCCL_FLOAT16, YD__NCCL_BFLOAT16,
        YD__NCCL_UINT8,   YD__NCCL_INT32,   YD__NCCL_INT64};
    static const yd__nccl_red_op reductions[] = {YD__NCCL_SUM, YD__NCCL_AVG, YD__NCCL_MAX};
    const yd__nccl &nccl = comm->nccl;
    const yd__nccl_data_type type = types[op->type - YD_FLOAT32];
    return yd__comm_call(comm, err, [&] {
        if (op->kind == YD__BROADCAST)
            return nccl.broadcast(op->from, op->to, op->count, type, 0, comm->handle, stream);
        if (op->kind == YD__ALL_GATHER)
            return nccl.all_gather(op->from, op->to, op->count, type, comm->handle, stream);
        return nccl.all_reduce(op->from, op->to, op->count, type,
                               reductions[op->reduction - YD_REDUCE_SUM], comm->handle, stream);
    });
}

/* The collectives have all run by the time it finalizes, so an abort after that loses nothing. */
bool yd__comm_close(yd__comm *comm, bool aborts)
{
    yd_error unread;
    if (!comm) return true;
    comm->deadline = yd__cuda_seconds() + YD__NCCL_FINALIZE_SECONDS;
    const bool is_finalized = !aborts && yd__comm_call(comm, &unread, [&] {
                                             return comm->nccl.comm_finalize(comm->handle);
                                         }) == YD_OK;
    yd__comm_locked(comm,
                    [&] { comm->request = is_finalized ? YD__NCCL_DESTROY : YD__NCCL_ABORT; });

    const double start = yd__cuda_seconds();
    bool is_closed = false;
    while (!is_closed && yd__cuda_seconds() - start < YD__NCCL_ABORT_SECONDS) {
        yd__cuda_pause(start);
        yd__comm_locked(comm, [&] { is_closed = comm->is_closed; });
    }
    if (!is_closed) {
        pthread_detach(comm->watchdog); /* it keeps the memory, in case it ever returns */
        return false;
    }
    pthread_join(comm->watchdog, nullptr);
    pthread_mutex_destroy(&comm->lock);
    yd__cuda_delete(comm);
    return true;
}

/* ======== src/cuda/comm/connect.cu ======== */


/* ======== src/cuda/comm/connect.cuh ======== */

/* Opens a communicator that is known to work. */
#ifndef YD__CUDA_COMM_CONNECT_CUH
#define YD__CUDA_COMM_CONNECT_CUH

/* All ranks call it together, with their GPUs current. It refuses ranks that share a GPU, and
 * verifies one all-reduce. After a failure there is nothing to close. */
YD__SHARED yd_status yd__comm_connect(const yd__comm_settings *settings, yd__comm **comm,
                                      yd_error *err);

#endif

/* ======== src/cuda/comm/connect.cu, continued ======== */

#include <stdlib.h>
#include <string.h>

enum { YD__TRIAL_FLOATS = 1 << 16 };

static bool yd__connect_may_share_gpu()
{
    const char *enabled = getenv("NCCL_MULTI_RANK_GPU_ENABLE");
    return getenv("NCCL_HOSTID") || (enabled && enabled[0] == '1');
}

static yd_status yd__connect_find_duplicate(const cudaUUID_t *uuids, int ranks, yd_error *err)
{
    for (int later = 1; later < ranks; later++)
        for (int earlier = 0; earlier < later; earlier++)
            if (memcmp(&uuids[earlier], &uuids[later], sizeof *uuids) == 0)
                return YD__FAIL(err, YD_ERR_ARG,
                                "ranks %d and %d are on the same GPU, which NCCL refuses; give "
                                "each its own, or use --backend tcp",
                                earlier, later);
    return YD_OK;
}

static yd_status yd__connect_check_gpus(const yd__comm_settings *settings, yd_error *err)
{
    cudaDeviceProp properties;
    YD__TRY(yd__comm_check(cudaGetDeviceProperties(&properties, settings->gpu_index), err));
    cudaUUID_t *uuids = YD__CUDA_NEW(cudaUUID_t, settings->world_size);
    if (!uuids) return YD__FAIL_MEMORY(err);
    yd_status status =
        settings->host->all_gather(settings->group, &properties.uuid, uuids, sizeof *uuids, err);
    if (status == YD_OK && !yd__connect_may_share_gpu())
        status = yd__connect_find_duplicate(uuids, settings->world_size, err);
    yd__cuda_delete(uuids);
    return status;
}

struct yd__connect_trial {
    cudaStream_t stream;
    float *host, *values;
};

/* Small integers, whose sum is exact in any order. */
static int yd__connect_trial_weight(int rank)
{
    return rank % 13 + 1;
}

static yd_status yd__connect_verify(const yd__comm_settings *settings, yd__comm *comm,
                                    yd__connect_trial *trial, yd_error *err)
{
    const size_t bytes = YD__TRIAL_FLOATS * sizeof(float);
    float *host = trial->host = YD__CUDA_NEW(float, YD__TRIAL_FLOATS);
    if (!host) return YD__FAIL_MEMORY(err);
    YD__TRY(yd__comm_check(cudaStreamCreateWithFlags(&trial->stream, cudaStreamNonBlocking), err));
    YD__TRY(yd__comm_check(cudaMalloc(&trial->values, bytes), err));

    const int own = yd__connect_trial_weight(settings->rank);
    int all = 0;
    for (int rank = 0; rank < settings->world_size; rank++) all += yd__connect_trial_weight(rank);
    for (int i = 0; i < YD__TRIAL_FLOATS; i++) host[i] = (float)(own * (i % 251 + 1));
    YD__TRY(yd__comm_check(
        cudaMemcpyAsync(trial->values, host, bytes, cudaMemcpyHostToDevice, trial->stream), err));
    const yd__comm_op sum = yd__comm_sum_op(trial->values, YD__TRIAL_FLOATS, YD_FLOAT32);
    YD__TRY(yd__comm_run(comm, &sum, trial->stream, err));
    YD__TRY(yd__comm_wait(comm, trial->stream, err)); /* a copy to pageable memory would block */
    YD__TRY(yd__comm_check(
        cudaMemcpyAsync(host, trial->values, bytes, cudaMemcpyDeviceToHost, trial->stream), err));
    YD__TRY(yd__comm_wait(comm, trial->stream, err));
    for (int i = 0; i < YD__TRIAL_FLOATS; i++)
        if (host[i] != (float)(all * (i % 251 + 1)))
            return YD__FAIL(err, YD_ERR_DEVICE,
                            "a trial sum over the GPUs came out wrong, at element %d; try "
                            "NCCL_P2P_DISABLE=1, or --backend tcp",
                            i);
    return YD_OK;
}

yd_status yd__comm_connect(const yd__comm_settings *settings, yd__comm **comm, yd_error *err)
{
    yd__comm *made = nullptr;
    yd__connect_trial trial = {};
    YD__TRY(yd__connect_check_gpus(settings, err));
    yd_status status = yd__comm_init(settings, &made, err);
    if (status == YD_OK) status = yd__connect_verify(settings, made, &trial, err);
    /* Behind a collective that is stuck, freeing would wait for ever. */
    if (status == YD_OK || yd__comm_close(made, true)) {
        if (trial.values) cudaFree(trial.values);
        if (trial.stream) cudaStreamDestroy(trial.stream);
    }
    yd__cuda_delete(trial.host);
    if (status != YD_OK) return status;
    yd__comm_connected(made);
    *comm = made;
    return YD_OK;
}

/* ======== src/cuda/comm/driver.cu ======== */

/* The collectives for a program's own memory and streams. */

/* ======== src/cuda/comm/staging.cuh ======== */

/* Collectives on device memory without NCCL: they go through a host buffer, and the group's own. */
#ifndef YD__CUDA_COMM_STAGING_CUH
#define YD__CUDA_COMM_STAGING_CUH

enum { YD__STAGING_BYTES = 8 << 20 };

/* Returns when the result is on the device, so the next call may use `buffer` on any stream. */
YD__SHARED yd_status yd__staging_run(const yd__comm_settings *settings, void *buffer,
                                     const yd__comm_op *op, cudaStream_t stream, yd_error *err);

#endif

/* ======== src/cuda/comm/driver.cu, continued ======== */

/* A rank that is alone has neither a communicator nor a buffer. */
struct yd__group_gpu {
    yd__comm_settings settings;
    yd__comm *comm;
    void *staging;
};

/* A scheduler may show each rank only the GPU that is its own. */
static yd_status yd__group_gpu_select(int *index, int local_rank, yd_error *err)
{
    int count = 0;
    if (*index < 0)
        *index = cudaGetDeviceCount(&count) == cudaSuccess && count == 1 ? 0 : local_rank;
    return yd__visible_select(*index, err);
}

static yd_status yd__group_gpu_open(const yd__comm_settings *settings, bool is_staged,
                                    yd__group_gpu **gpu, yd_error *err)
{
    yd__group_gpu *made = YD__CUDA_NEW(yd__group_gpu, 1);
    if (!made) return YD__FAIL_MEMORY(err);
    made->settings = *settings;
    yd_status status = YD_OK;
    if (settings->world_size > 1)
        status = is_staged ? yd__comm_check(cudaMallocHost(&made->staging, YD__STAGING_BYTES), err)
                           : yd__comm_connect(settings, &made->comm, err);
    if (status == YD_OK)
        *gpu = made;
    else
        yd__cuda_delete(made);
    return status;
}

static yd_status yd__group_gpu_enqueue(yd__group_gpu *gpu, const yd__comm_op *op, void *handle,
                                       yd_error *err)
{
    const cudaStream_t stream = (cudaStream_t)handle;
    YD__TRY(yd__comm_check(cudaSetDevice(gpu->settings.gpu_index), err));
    if (gpu->comm) return yd__comm_run(gpu->comm, op, stream, err);
    if (gpu->staging) return yd__staging_run(&gpu->settings, gpu->staging, op, stream, err);
    if (op->from == op->to) return YD_OK;
    return yd__comm_check(
        cudaMemcpyAsync(op->to, op->from, op->count, cudaMemcpyDeviceToDevice, stream), err);
}

static yd_status yd__group_gpu_wait(yd__group_gpu *gpu, void *stream, yd_error *err)
{
    YD__TRY(yd__comm_check(cudaSetDevice(gpu->settings.gpu_index), err));
    return yd__comm_wait(gpu->comm, (cudaStream_t)stream, err);
}

static void yd__group_gpu_close(yd__group_gpu *gpu, bool aborts)
{
    cudaSetDevice(gpu->settings.gpu_index);
    if (!yd__comm_close(gpu->comm, aborts))
        YD__WARN(gpu->settings.log, "GPU %d does not stop", gpu->settings.gpu_index);
    if (gpu->staging) cudaFreeHost(gpu->staging);
    yd__cuda_delete(gpu);
}

const yd__comm_driver *yd_cuda_comm_driver(void)
{
    static const yd__comm_driver driver = {
        YOLODIST_VERSION,      YD__COMM_DRIVER_VERSION, yd__group_gpu_select, yd__group_gpu_open,
        yd__group_gpu_enqueue, yd__group_gpu_wait,      yd__group_gpu_close};
    return &driver;
}

/* ======== src/cuda/comm/nccl.cu ======== */


yd_status yd__nccl_load(yd__nccl *functions, yd_error *err)
{
    void *library;
    int version = 0;
    YD__TRY(YD__LIBRARY_OPEN("libnccl.so.2", "ncclCommInitRankConfig", &library, err));
    YD__NCCL_FUNCTIONS(YD__LIBRARY_BIND)
    functions->get_version(&version);
    functions->origin = {version / 10000, version / 100 % 100, version % 100,
                         yd__library_path((void *)functions->get_version)};
    return YD_OK;
}

/* ======== src/cuda/comm/staging.cu ======== */


static yd_status yd__staging_on_host(const yd__comm_settings *settings, const yd__comm_op *op,
                                     char *buffer, size_t bytes, yd_error *err)
{
    const yd__host_collectives *host = settings->host;
    if (op->kind == YD__BROADCAST) return host->broadcast(settings->group, buffer, bytes, err);
    if (op->kind == YD__ALL_GATHER)
        return host->all_gather(settings->group, buffer + settings->rank * bytes, buffer, bytes,
                                err);
    return host->all_reduce(settings->group, buffer, bytes / op->element_bytes, op->type,
                            op->reduction, err);
}

/* The stream orders each download after the uploads before it, so one buffer is enough. An
 * all-gather divides it among the ranks. */
yd_status yd__staging_run(const yd__comm_settings *settings, void *buffer, const yd__comm_op *op,
                          cudaStream_t stream, yd_error *err)
{
    const bool gathers = op->kind == YD__ALL_GATHER;
    const size_t shares = gathers ? settings->world_size : 1, own = gathers ? settings->rank : 0;
    const size_t total = op->count * op->element_bytes, most = YD__STAGING_BYTES / shares;
    char *host = (char *)buffer;
    for (size_t first = 0; first < total; first += most) {
        const size_t bytes = YD__MIN(most, total - first);
        YD__TRY(yd__comm_check(cudaMemcpyAsync(host + own * bytes, (const char *)op->from + first,
                                               bytes, cudaMemcpyDeviceToHost, stream),
                               err));
        YD__TRY(yd__comm_wait(nullptr, stream, err));
        YD__TRY(yd__staging_on_host(settings, op, host, bytes, err));
        for (size_t share = 0; share < shares; share++)
            YD__TRY(yd__comm_check(cudaMemcpyAsync((char *)op->to + share * total + first,
                                                   host + share * bytes, bytes,
                                                   cudaMemcpyHostToDevice, stream),
                                   err));
    }
    return yd__comm_wait(nullptr, stream, err);
}
#endif /* cuda/comm */
#if defined(YOLODIST_ONLY_DETECT) || !defined(YOLODIST_ONLY_DIST)

/* ======== src/cuda/runtime/device.cu ======== */


/* ======== src/cuda/runtime/device.cuh ======== */

/* The CUDA backend's state, and what every op needs to launch a kernel. */
#ifndef YD__CUDA_RUNTIME_DEVICE_CUH
#define YD__CUDA_RUNTIME_DEVICE_CUH


/* ======== src/cuda/runtime/ptx.cuh ======== */

/* The instructions that CUDA C++ has no words for. A host compiler gets the emulator's. */
#ifndef YD__CUDA_RUNTIME_PTX_CUH
#define YD__CUDA_RUNTIME_PTX_CUH

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <stdint.h>

#ifndef __CUDACC__
#include <emulated_ptx.h>
#else

/* Only the emulator has dry runs, in which kernels compute nothing. */
static inline bool yd__is_dry_run()
{
    return false;
}

/* The block's dynamic shared memory; kernels use no other. */
static __device__ __forceinline__ char *yd__shared_memory()
{
    extern __shared__ __align__(128) char yd__shared_bytes[];
    return yd__shared_bytes;
}

#if __CUDA_ARCH__ >= 750
static __device__ __forceinline__ uint32_t yd__shared_address(const void *shared)
{
    return (uint32_t)__cvta_generic_to_shared(shared);
}
#endif

/* cp.async of 16 bytes, of which the first `bytes` are read and the rest are zeros. Both ends are
 * 16-byte aligned, and `global` is a valid address even when `bytes` is 0. Before sm_80 it is a
 * plain copy, which reads all 16 unless `bytes` is 0. */
static __device__ __forceinline__ void yd__copy_async(void *shared, const void *global, int bytes)
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(yd__shared_address(shared)),
                 "l"(global), "r"(bytes)
                 : "memory");
#else
    const uint4 chunk = bytes > 0 ? *(const uint4 *)global : make_uint4(0, 0, 0, 0);
    /* Without branches, so that the loads of several copies can be in flight together. */
    const auto kept = [bytes](int at) {
        return (uint32_t)((1ull << 8 * min(max(bytes - at, 0), 4)) - 1);
    };
    *(uint4 *)shared =
        make_uint4(chunk.x & kept(0), chunk.y & kept(4), chunk.z & kept(8), chunk.w & kept(12));
#endif
}

/* The same through the L1 cache, for data that the block or its neighbours will read again. */
static __device__ __forceinline__ void yd__copy_async_cached(void *shared, const void *global,
                                                             int bytes)
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(yd__shared_address(shared)),
                 "l"(global), "r"(bytes)
                 : "memory");
#else
    yd__copy_async(shared, global, bytes);
#endif
}

static __device__ __forceinline__ void yd__copy_commit()
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/* Leaves at most the newest `Pending` groups. Other threads see the data only after a barrier. */
template <int Pending> static __device__ __forceinline__ void yd__copy_wait()
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

/* ldmatrix.m8n8.x4, from sm_75 on. */
template <bool Transposed>
static __device__ __forceinline__ void yd__load_matrices(uint32_t (&to)[4], const void *shared_row)
{
#if __CUDA_ARCH__ >= 750
    if constexpr (Transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(yd__shared_address(shared_row))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(yd__shared_address(shared_row))
                     : "memory");
#else
    __trap();
#endif
}

/* sums += a * b, by mma.m16n8k16.row.col with single-precision sums: on __half from sm_75 on, and
 * on __nv_bfloat16 from sm_80 on. */
template <typename T>
static __device__ __forceinline__ void yd__mma(float (&sums)[4], const uint32_t (&a)[4],
                                               uint32_t b0, uint32_t b1);

#define YD__MMA_K16(type)                                                                          \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                             \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                          \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
#define YD__MMA_K8(a0, a1, b)                                                                      \
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "                                        \
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"                                      \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
        : "r"(a0), "r"(a1), "r"(b))

template <>
__device__ __forceinline__ void yd__mma<__half>(float (&sums)[4], const uint32_t (&a)[4],
                                                uint32_t b0, uint32_t b1)
{
#if __CUDA_ARCH__ >= 800
    YD__MMA_K16("f16");
#elif __CUDA_ARCH__ >= 750
    YD__MMA_K8(a[0], a[1], b0);
    YD__MMA_K8(a[2], a[3], b1);
#else
    __trap();
#endif
}

template <>
__device__ __forceinline__ void yd__mma<__nv_bfloat16>(float (&sums)[4], const uint32_t (&a)[4],
                                                       uint32_t b0, uint32_t b1)
{
#if __CUDA_ARCH__ >= 800
    YD__MMA_K16("bf16");
#else
    __trap();
#endif
}

#endif
#endif

/* ======== src/cuda/runtime/device.cuh, continued ======== */

/* Kernels are chosen by these and by shapes, never by timing. */
struct yd__gpu {
    int architecture; /* 86 for sm_86; less, if the build has only code for an older one */
    int multiprocessors;
    size_t shared_bytes; /* the most that one block may ask for */
    bool is_integrated;  /* its memory is the host's */
};

struct yd__cuda {
    yd__device device;
    yd__device_settings settings;
    yd__gpu gpu;
    cudaStream_t stream; /* all kernels run on it */
    yd_status status;    /* the first failure */
    yd_error error;
    struct yd__pageable_block *pageable; /* what alloc_host could not pin */
    bool has_warned_of_pinning;
    struct yd__cuda_streams *streams;
    struct yd__conv_algos *algos;
    /* Both NULL unless it was opened for training. */
    struct yd__cuda_training *training;
    const struct yd__cuda_training_hooks *hooks;
};

/* How the runtime reaches what training adds, which a detector's build lacks. */
struct yd__cuda_training_hooks {
    void (*poll)(yd__cuda *cuda); /* for a lost peer, while the host waits */
    /* Drops the graphs and closes the communicator, by an abort if the device has failed. Returns
     * false if NCCL did not let go in time. */
    bool (*disconnect)(yd__cuda *cuda);
    void (*release)(yd__cuda *cuda, bool is_idle);
};

static inline yd__cuda *yd__cuda_of(yd__device *device)
{
    return (yd__cuda *)device;
}

/* These declare a backend's entries from the lists of ops, which have their contracts. */
/* NOLINTBEGIN(bugprone-macro-parentheses): these are declarators */
#define YD__CUDA_DECLARE_OP(name, parameters, arguments) YD__SHARED void yd__cuda_##name parameters;
#define YD__CUDA_DECLARE_QUERY(type, name, parameters, arguments)                                  \
    YD__SHARED type yd__cuda_##name parameters;
/* NOLINTEND(bugprone-macro-parentheses) */
#define YD__CUDA_OP_ENTRY(name, parameters, arguments) yd__cuda_##name,
#define YD__CUDA_QUERY_ENTRY(type, name, parameters, arguments) yd__cuda_##name,

YD__INFER_OPS(YD__CUDA_DECLARE_OP, YD__CUDA_DECLARE_QUERY)

/* Keeps the first failure, for `wait` to report. Returns whether all is still well. */
YD__SHARED bool yd__cuda_check(yd__cuda *cuda, cudaError_t result, const char *what);
/* The same for a failure that is not CUDA's. */
YD__SHARED void yd__cuda_fail(yd__cuda *cuda, yd_status status, const char *format, ...)
    YD__PRINTF(3);
/* For a failure that leaves the GPU usable, once the caller has another way. */
YD__SHARED void yd__cuda_clear_failure(yd__cuda *cuda);

template <typename T> struct yd__exactly {
    using type = T;
};

/* An empty grid launches nothing, and neither does a device that has failed. */
template <typename... Parameters>
static void yd__cuda_launch(yd__cuda *cuda, const char *name, void (*kernel)(Parameters...),
                            dim3 grid, int threads, size_t shared_bytes,
                            typename yd__exactly<Parameters>::type... arguments)
{
    if (cuda->status != YD_OK || grid.x == 0 || grid.y == 0 || grid.z == 0) return;
    if (shared_bytes > 48 << 10 &&
        !yd__cuda_check(cuda,
                        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                             (int)shared_bytes),
                        name))
        return;
#ifdef __CUDACC__
    const void *entry = (const void *)kernel; /* early CUDA 12 takes no typed one */
#else
    const auto entry = kernel;
#endif
    void *pointers[] = {&arguments...};
    yd__cuda_check(
        cuda, cudaLaunchKernel(entry, grid, dim3(threads), pointers, shared_bytes, cuda->stream),
        name);
}

/* Calls `run` with a value of the device's element type. */
template <typename Run> static void yd__cuda_by_element(const yd__cuda *cuda, Run run)
{
    switch (cuda->device.precision) {
    case YD__PRECISION_FP16: run(__half()); break;
    case YD__PRECISION_BF16: run(__nv_bfloat16()); break;
    default: run(float()); break;
    }
}

#endif

/* ======== src/cuda/runtime/device.cu, continued ======== */

#include <stdarg.h>
#include <stdio.h>

void yd__cuda_fail(yd__cuda *cuda, yd_status status, const char *format, ...)
{
    if (cuda->status != YD_OK) return;
    cuda->status = status;
    va_list args;
    va_start(args, format);
    vsnprintf(cuda->error.text, sizeof cuda->error.text, format, args);
    va_end(args);
}

bool yd__cuda_check(yd__cuda *cuda, cudaError_t result, const char *what)
{
    if (result != cudaSuccess)
        yd__cuda_fail(cuda, result == cudaErrorMemoryAllocation ? YD_ERR_MEMORY : YD_ERR_DEVICE,
                      "GPU %d: %s: %s (%s)", cuda->settings.index, what, cudaGetErrorString(result),
                      cudaGetErrorName(result));
    return cuda->status == YD_OK;
}

void yd__cuda_clear_failure(yd__cuda *cuda)
{
    cudaGetLastError();
    cuda->status = YD_OK;
}

/* ======== src/cuda/runtime/gpu.cu ======== */


/* ======== src/cuda/runtime/gpu.cuh ======== */

/* Finds a GPU, or says why it cannot be used. */
#ifndef YD__CUDA_RUNTIME_GPU_CUH
#define YD__CUDA_RUNTIME_GPU_CUH

/* Makes the GPU this thread's current one, and replaces AUTO by its choice. */
YD__SHARED yd_status yd__gpu_select(int index, yd__precision *precision, yd__gpu *gpu,
                                    cudaDeviceProp *properties, yd_error *err);

#endif

/* ======== src/cuda/runtime/gpu.cu, continued ======== */

#include <string.h>

/* Never launched. All kernels are built for the same architectures, so it speaks for them. */
static __global__ void yd__gpu_probe_kernel()
{
}

/* Code that was compiled for an older architecture lacks the newer instructions on any GPU. */
static yd_status yd__gpu_find_code(const cudaDeviceProp *properties, int *architecture,
                                   yd_error *err)
{
    const int own = 10 * properties->major + properties->minor;
    cudaFuncAttributes code;
    const cudaError_t result = cudaFuncGetAttributes(&code, yd__gpu_probe_kernel);
    if (result == cudaSuccess) {
        *architecture = YD__MIN(own, code.ptxVersion);
        return YD_OK;
    }
    cudaGetLastError();
    if (result != cudaErrorNoKernelImageForDevice && result != cudaErrorInvalidDeviceFunction &&
        result != cudaErrorUnsupportedPtxVersion)
        return YD__FAIL(err, YD_ERR_DEVICE, "cannot load the kernels on the %s: %s",
                        properties->name, cudaGetErrorString(result));
    return YD__FAIL(err, YD_ERR_DEVICE,
                    "this build has no code for the %s (%s); build with CUDA_ARCHS=%d, or with "
                    "nvcc -arch=sm_%d%s",
                    properties->name, cudaGetErrorString(result), own, own,
                    own < 75 ? ", using CUDA 12" : "");
}

/* The TU116 and TU117 chips have sm_75's instructions, but no tensor cores. Only the name tells. */
static bool yd__gpu_has_tensor_cores(const cudaDeviceProp *properties, int architecture)
{
    const char *const without[] = {"GTX 16", "T400",  "T500",  "T550",  "T600",
                                   "T1000",  "T1200", "T2000", "MX450", "MX550"};
    if (properties->major == 7 && properties->minor == 5)
        for (const char *model : without)
            if (strstr(properties->name, model)) return false;
    return architecture >= 70;
}

static yd_status yd__gpu_resolve_precision(const cudaDeviceProp *properties, int architecture,
                                           yd__precision *precision, yd_error *err)
{
    const bool has_tensor_cores = yd__gpu_has_tensor_cores(properties, architecture);
    if (*precision == YD__PRECISION_AUTO)
        *precision = has_tensor_cores ? YD__PRECISION_FP16 : YD__PRECISION_FP32;

    const bool is_bf16 = *precision == YD__PRECISION_BF16;
    const int needed = is_bf16 ? 80 : *precision == YD__PRECISION_FP16 ? 70 : 0;
    if (architecture >= needed) return YD_OK;
    const bool gpu_could = 10 * properties->major + properties->minor >= needed;
    return YD__FAIL(err, YD_ERR_ARG,
                    "--precision %s needs sm_%d or later, and %s %s is sm_%d; use --precision auto",
                    is_bf16 ? "bf16" : "fp16", needed,
                    gpu_could ? "this build's code for the" : "the", properties->name,
                    architecture);
}

yd_status yd__gpu_select(int index, yd__precision *precision, yd__gpu *gpu,
                         cudaDeviceProp *properties, yd_error *err)
{
    YD__TRY(yd__visible_select(index, err));
    const cudaError_t result = cudaGetDeviceProperties(properties, index);
    if (result != cudaSuccess)
        return YD__FAIL(err, YD_ERR_DEVICE, "cannot query GPU %d: %s", index,
                        cudaGetErrorString(result));
    gpu->multiprocessors = properties->multiProcessorCount;
    gpu->shared_bytes = YD__MAX(properties->sharedMemPerBlockOptin, (size_t)48 << 10);
    gpu->is_integrated = properties->integrated != 0;
    YD__TRY(yd__gpu_find_code(properties, &gpu->architecture, err));
    return yd__gpu_resolve_precision(properties, gpu->architecture, precision, err);
}

/* ======== src/cuda/runtime/memory.cu ======== */


/* ======== src/cuda/runtime/memory.cuh ======== */

/* Memory on the GPU and on the host, as the table in infer/backend.h describes it. */
#ifndef YD__CUDA_RUNTIME_MEMORY_CUH
#define YD__CUDA_RUNTIME_MEMORY_CUH

/* As free_host, but without waiting, for a GPU that is known to be idle. */
YD__SHARED void yd__cuda_release_host(yd__cuda *cuda, void *memory);

#endif

/* ======== src/cuda/runtime/streams.cuh ======== */

/* Streams, copies and events, as the table in infer/backend.h describes them. */
#ifndef YD__CUDA_RUNTIME_STREAMS_CUH
#define YD__CUDA_RUNTIME_STREAMS_CUH

/* Sets `stream` and `streams`. A failure sticks to the device. */
YD__SHARED void yd__cuda_streams_open(yd__cuda *cuda);
YD__SHARED void yd__cuda_streams_close(yd__cuda *cuda); /* also after an open that failed */

/* Waits until nothing runs; after a failure, it first aborts the collectives. Returns false if the
 * GPU is stuck. Then nothing may be freed, since freeing would wait for ever. */
YD__SHARED bool yd__cuda_drain(yd__cuda *cuda);

/* The stream for work beside the kernels. It first waits for all that is queued so far. */
YD__SHARED cudaStream_t yd__cuda_fork(yd__cuda *cuda);
/* Makes later kernels wait for that stream. */
YD__SHARED void yd__cuda_join(yd__cuda *cuda);

#endif

/* ======== src/cuda/runtime/memory.cu, continued ======== */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The memory follows it. */
struct alignas(16) yd__pageable_block {
    yd__pageable_block *next;
};

/* Running out of memory leaves the device usable. */
void *yd__cuda_alloc(yd__device *device, size_t bytes)
{
    yd__cuda *cuda = yd__cuda_of(device);
    void *memory = nullptr;
    const cudaError_t result = cudaMalloc(&memory, YD__MAX(bytes, 1));
    if (result == cudaSuccess) return memory;
    cudaGetLastError();
    if (result != cudaErrorMemoryAllocation) {
        yd__cuda_check(cuda, result, "allocating");
        YD__WARN(cuda->settings.log, "%s", cuda->error.text);
    }
    return nullptr;
}

void yd__cuda_free(yd__device *device, void *memory)
{
    yd__cuda *cuda = yd__cuda_of(device);
    if (memory && yd__cuda_drain(cuda)) yd__cuda_check(cuda, cudaFree(memory), "freeing");
}

/* Some systems, WSL2 among them, pin far less than they have. */
void *yd__cuda_alloc_host(yd__device *device, size_t bytes)
{
    yd__cuda *cuda = yd__cuda_of(device);
    void *memory = nullptr;
    const cudaError_t result = cudaMallocHost(&memory, YD__MAX(bytes, 1));
    if (result == cudaSuccess) return memory;
    cudaGetLastError();
    yd__pageable_block *block =
        YD__CUDA_NEW(yd__pageable_block, 2 + bytes / sizeof(yd__pageable_block));
    if (!block) return nullptr;
    if (!cuda->has_warned_of_pinning)
        YD__WARN(cuda->settings.log,
                 "cannot pin %zu MB for GPU %d (%s); copies from pageable memory are slower",
                 YD__CEIL_DIV(bytes, (size_t)1000000), cuda->settings.index,
                 cudaGetErrorString(result));
    cuda->has_warned_of_pinning = true;
    block->next = cuda->pageable;
    cuda->pageable = block;
    return block + 1;
}

void yd__cuda_release_host(yd__cuda *cuda, void *memory)
{
    yd__pageable_block **link = &cuda->pageable;
    while (*link && *link + 1 != memory) link = &(*link)->next;
    if (yd__pageable_block *block = *link) {
        *link = block->next;
        yd__cuda_delete(block);
    } else if (memory) {
        yd__cuda_check(cuda, cudaFreeHost(memory), "freeing");
    }
}

void yd__cuda_free_host(yd__device *device, void *memory)
{
    yd__cuda *cuda = yd__cuda_of(device);
    if (memory && yd__cuda_drain(cuda)) yd__cuda_release_host(cuda, memory);
}

/* 0 if the system does not tell. */
static size_t yd__cuda_host_available_bytes()
{
    const char key[] = "MemAvailable:";
    char line[128];
    size_t kibibytes = 0;
    FILE *file = fopen("/proc/meminfo", "re");
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0)
            kibibytes = strtoull(line + strlen(key), nullptr, 10);
    if (file) fclose(file);
    return kibibytes << 10;
}

/* The reserve is for what the driver allocates later: graphs, and kernels as they first run. */
size_t yd__cuda_free_bytes(yd__device *device)
{
    yd__cuda *cuda = yd__cuda_of(device);
    size_t available = 0, total = 0;
    if (!yd__cuda_check(cuda, cudaMemGetInfo(&available, &total), "sizing memory")) return SIZE_MAX;
    /* There CUDA counts the page cache as used, though the system gives it up on demand. */
    if (cuda->gpu.is_integrated) {
        const size_t reclaimable = yd__cuda_host_available_bytes();
        available = YD__MAX(available, YD__MIN(reclaimable, total));
    }
    const size_t reserve = YD__MIN(total / 16, (size_t)1 << 30);
    return available > reserve ? available - reserve : 0;
}

/* ======== src/cuda/runtime/streams.cu ======== */


enum { YD__STREAMS_EVENTS = 64 };
#define YD__STREAMS_STUCK_SECONDS 20.0

struct yd__cuda_streams {
    cudaStream_t uploads, collectives;
    cudaEvent_t ordering; /* from one stream to another; a wait keeps the record that it saw */
    /* An id whose event has been recorded again stands for the later record, which is only
     * stricter. */
    cudaEvent_t events[YD__STREAMS_EVENTS];
    uint64_t last_event, last_completed;
    bool forked, stuck;
};

static void yd__streams_new_stream(yd__cuda *cuda, cudaStream_t *stream)
{
    yd__cuda_check(cuda, cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking),
                   "making a stream");
}

static void yd__streams_new_event(yd__cuda *cuda, cudaEvent_t *event)
{
    yd__cuda_check(cuda, cudaEventCreateWithFlags(event, cudaEventDisableTiming),
                   "making an event");
}

void yd__cuda_streams_open(yd__cuda *cuda)
{
    yd__cuda_streams *state = cuda->streams = YD__CUDA_NEW(yd__cuda_streams, 1);
    if (!state) return yd__cuda_fail(cuda, YD_ERR_MEMORY, "out of memory");
    yd__streams_new_stream(cuda, &cuda->stream);
    yd__streams_new_stream(cuda, &state->uploads);
    yd__streams_new_stream(cuda, &state->collectives);
    yd__streams_new_event(cuda, &state->ordering);
    for (cudaEvent_t &event : state->events) yd__streams_new_event(cuda, &event);
}

void yd__cuda_streams_close(yd__cuda *cuda)
{
    yd__cuda_streams *state = cuda->streams;
    if (state && !state->stuck) {
        for (cudaEvent_t event : state->events)
            if (event) cudaEventDestroy(event);
        if (state->ordering) cudaEventDestroy(state->ordering);
        const cudaStream_t streams[] = {cuda->stream, state->uploads, state->collectives};
        for (cudaStream_t stream : streams)
            if (stream) cudaStreamDestroy(stream);
    }
    yd__cuda_delete(state);
}

static bool yd__streams_falls_idle(const yd__cuda *cuda)
{
    const double start = yd__cuda_seconds();
    const cudaStream_t streams[] = {cuda->stream, cuda->streams->uploads,
                                    cuda->streams->collectives};
    for (cudaStream_t stream : streams)
        while (stream && cudaStreamQuery(stream) == cudaErrorNotReady) {
            if (yd__cuda_seconds() - start > YD__STREAMS_STUCK_SECONDS) return false;
            yd__cuda_pause(start);
        }
    return true;
}

bool yd__cuda_drain(yd__cuda *cuda)
{
    yd__cuda_streams *state = cuda->streams;
    yd_error unread;
    if (!state) return true;
    if (state->stuck) return false;
    yd__cuda_join(cuda);
    if (yd__cuda_event_wait(&cuda->device, yd__cuda_event_record(&cuda->device), &unread) == YD_OK)
        return true;
    state->stuck = (cuda->hooks && !cuda->hooks->disconnect(cuda)) || !yd__streams_falls_idle(cuda);
    if (state->stuck) YD__WARN(cuda->settings.log, "GPU %d does not stop", cuda->settings.index);
    return !state->stuck;
}

static void yd__streams_order(yd__cuda *cuda, cudaStream_t earlier, cudaStream_t later)
{
    const cudaEvent_t event = cuda->streams->ordering;
    if (cuda->status == YD_OK &&
        yd__cuda_check(cuda, cudaEventRecord(event, earlier), "ordering two streams"))
        yd__cuda_check(cuda, cudaStreamWaitEvent(later, event, 0), "ordering two streams");
}

cudaStream_t yd__cuda_fork(yd__cuda *cuda)
{
    yd__streams_order(cuda, cuda->stream, cuda->streams->collectives);
    cuda->streams->forked = true;
    return cuda->streams->collectives;
}

/* During a capture, to wait for a stream that is not part of it is an error. */
void yd__cuda_join(yd__cuda *cuda)
{
    if (cuda->streams->forked) yd__streams_order(cuda, cuda->streams->collectives, cuda->stream);
    cuda->streams->forked = false;
}

static void yd__streams_copy(yd__cuda *cuda, void *to, const void *from, size_t bytes,
                             cudaMemcpyKind kind, cudaStream_t stream)
{
    if (cuda->status == YD_OK && bytes > 0)
        yd__cuda_check(cuda, cudaMemcpyAsync(to, from, bytes, kind, stream), "copying");
}

void yd__cuda_upload(yd__device *device, void *to, const void *host, size_t bytes)
{
    yd__cuda *cuda = yd__cuda_of(device);
    yd__streams_copy(cuda, to, host, bytes, cudaMemcpyHostToDevice, cuda->stream);
}

static cudaEvent_t yd__streams_event(const yd__cuda *cuda, uint64_t event_id)
{
    return cuda->streams->events[event_id % YD__STREAMS_EVENTS];
}

void yd__cuda_prefetch(yd__device *device, void *to, const void *host, size_t bytes, uint64_t after)
{
    yd__cuda *cuda = yd__cuda_of(device);
    const cudaStream_t uploads = cuda->streams->uploads;
    if (cuda->status == YD_OK && after > cuda->streams->last_completed)
        yd__cuda_check(cuda, cudaStreamWaitEvent(uploads, yd__streams_event(cuda, after), 0),
                       "ordering an upload");
    yd__streams_copy(cuda, to, host, bytes, cudaMemcpyHostToDevice, uploads);
    yd__streams_order(cuda, uploads, cuda->stream);
}

void yd__cuda_download(yd__device *device, void *host, const void *from, size_t bytes)
{
    yd__cuda *cuda = yd__cuda_of(device);
    yd__streams_copy(cuda, host, from, bytes, cudaMemcpyDeviceToHost, cuda->stream);
}

void yd__cuda_zero(yd__device *device, void *memory, size_t bytes)
{
    yd__cuda *cuda = yd__cuda_of(device);
    if (cuda->status == YD_OK && bytes > 0)
        yd__cuda_check(cuda, cudaMemsetAsync(memory, 0, bytes, cuda->stream), "clearing memory");
}

uint64_t yd__cuda_event_record(yd__device *device)
{
    yd__cuda *cuda = yd__cuda_of(device);
    const uint64_t event_id = ++cuda->streams->last_event;
    if (cuda->status == YD_OK)
        yd__cuda_check(cuda, cudaEventRecord(yd__streams_event(cuda, event_id), cuda->stream),
                       "recording an event");
    return event_id;
}

/* The collectives are asked last: an abort lets the event pass, but voids the results. */
bool yd__cuda_event_query(yd__device *device, uint64_t event_id)
{
    yd__cuda *cuda = yd__cuda_of(device);
    if (cuda->status != YD_OK || event_id <= cuda->streams->last_completed) return true;
    const cudaError_t result = cudaEventQuery(yd__streams_event(cuda, event_id));
    if (result != cudaErrorNotReady) yd__cuda_check(cuda, result, "running the queued work");
    if (cuda->hooks && cuda->status == YD_OK) cuda->hooks->poll(cuda);
    if (result == cudaSuccess) cuda->streams->last_completed = event_id;
    return result == cudaSuccess || cuda->status != YD_OK;
}

/* It polls, because a collective whose peer has gone never ends. */
yd_status yd__cuda_event_wait(yd__device *device, uint64_t event_id, yd_error *err)
{
    const yd__cuda *cuda = yd__cuda_of(device);
    const double start = yd__cuda_seconds();
    while (!yd__cuda_event_query(device, event_id)) yd__cuda_pause(start);
    if (cuda->status != YD_OK) *err = cuda->error;
    return cuda->status;
}

/* ======== src/cuda/runtime/element.cuh ======== */

/* What kernels do with activations: move them in packs, compute on them as floats, and add them up
 * in a fixed order. */
#ifndef YD__CUDA_RUNTIME_ELEMENT_CUH
#define YD__CUDA_RUNTIME_ELEMENT_CUH

#include <string.h>

#define YD__ON_DEVICE static __device__ __forceinline__
#define YD__WHOLE_WARP 0xffffffffu

enum { YD__WARP = 32, YD__PACK_BYTES = 16 };

/* The elements in a full pack. */
template <typename T> constexpr int yd__pack_lanes = YD__PACK_BYTES / (int)sizeof(T);

/* Rounding is to nearest. Too large a value becomes infinite, which loss scaling relies on. */
template <typename T> struct yd__element;

template <> struct yd__element<float> {
    YD__ON_DEVICE float widen(float value)
    {
        return value;
    }
    YD__ON_DEVICE float round(float value)
    {
        return value;
    }
    YD__ON_DEVICE float2 round(float first, float second)
    {
        return make_float2(first, second);
    }
};

template <> struct yd__element<__half> {
    YD__ON_DEVICE float widen(__half value)
    {
        return __half2float(value);
    }
    YD__ON_DEVICE __half round(float value)
    {
        return __float2half_rn(value);
    }
    YD__ON_DEVICE __half2 round(float first, float second)
    {
        return __floats2half2_rn(first, second);
    }
};

template <> struct yd__element<__nv_bfloat16> {
    YD__ON_DEVICE float widen(__nv_bfloat16 value)
    {
        return __bfloat162float(value);
    }
    YD__ON_DEVICE __nv_bfloat16 round(float value)
    {
        return __float2bfloat16_rn(value);
    }
    YD__ON_DEVICE __nv_bfloat162 round(float first, float second)
    {
        return __floats2bfloat162_rn(first, second);
    }
};

template <typename T> YD__ON_DEVICE float yd__to_float(T value)
{
    return yd__element<T>::widen(value);
}

template <typename T> YD__ON_DEVICE T yd__from_float(float value)
{
    return yd__element<T>::round(value);
}

/* clang-format off */
template <int Bytes> struct yd__word;
template <> struct yd__word<1> { using type = uint8_t; };
template <> struct yd__word<2> { using type = uint16_t; };
template <> struct yd__word<4> { using type = uint32_t; };
template <> struct yd__word<8> { using type = uint2; };
template <> struct yd__word<16> { using type = uint4; };
/* clang-format on */

/* N adjacent elements, which one instruction moves. Their address is a multiple of their size. */
template <typename T, int N = yd__pack_lanes<T>> struct yd__pack {
    using word = typename yd__word<N *(int)sizeof(T)>::type;
    word bits;
};

template <int N, typename T> YD__ON_DEVICE yd__pack<T, N> yd__load_pack(const T *from)
{
    return {*(const typename yd__pack<T, N>::word *)from};
}

template <int N, typename T> YD__ON_DEVICE void yd__store_pack(T *to, yd__pack<T, N> pack)
{
    *(typename yd__pack<T, N>::word *)to = pack.bits;
}

template <int N, typename T> YD__ON_DEVICE void yd__unpack(yd__pack<T, N> pack, float (&values)[N])
{
    T lanes[N];
    memcpy((void *)lanes, &pack.bits, sizeof lanes);
#pragma unroll
    for (int i = 0; i < N; i++) values[i] = yd__to_float(lanes[i]);
}

template <typename T, int N> YD__ON_DEVICE yd__pack<T, N> yd__pack_of(const float (&values)[N])
{
    yd__pack<T, N> pack;
    if constexpr (N == 1) {
        const T lane = yd__from_float<T>(values[0]);
        memcpy(&pack.bits, &lane, sizeof lane);
    } else {
        decltype(yd__element<T>::round(0, 0)) pairs[N / 2];
#pragma unroll
        for (int i = 0; i < N / 2; i++)
            pairs[i] = yd__element<T>::round(values[2 * i], values[2 * i + 1]);
        memcpy(&pack.bits, pairs, sizeof pairs);
    }
    return pack;
}

template <int N, typename T> YD__ON_DEVICE void yd__load_floats(const T *from, float (&values)[N])
{
    yd__unpack(yd__load_pack<N>(from), values);
}

template <int N, typename T> YD__ON_DEVICE void yd__store_floats(T *to, const float (&values)[N])
{
    yd__store_pack(to, yd__pack_of<T>(values));
}

template <int N, typename T> YD__ON_DEVICE void yd__add_pack(yd__pack<T, N> pack, float (&sums)[N])
{
    float values[N];
    yd__unpack(pack, values);
#pragma unroll
    for (int i = 0; i < N; i++) sums[i] += values[i];
}

template <typename T> YD__ON_DEVICE T *yd__view_at(const yd__view &view, size_t pixel, int channel)
{
    return (T *)view.data + pixel * view.pitch + channel;
}

/* Whether every pixel begins at a multiple of `lanes` elements. */
template <typename T>
YD__PORTABLE bool yd__view_is_aligned(const yd__view &view, int lanes = yd__pack_lanes<T>)
{
    return (uintptr_t)view.data % (lanes * sizeof(T)) == 0 && view.pitch % lanes == 0;
}

/* Whether a view is made of full packs, or absent. */
template <typename T> YD__PORTABLE bool yd__view_is_packed(const yd__view &view)
{
    return !view.data || (yd__view_is_aligned<T>(view) && view.c % yd__pack_lanes<T> == 0);
}

/* The whole block clears `count` pixels from `first` on, and leaves their padding alone. */
template <typename T>
YD__ON_DEVICE void yd__clear_pixels(const yd__view &view, size_t first, int count)
{
    constexpr int N = yd__pack_lanes<T>;
    const int packs = yd__view_is_aligned<T>(view) ? view.c / N : 0, rest = view.c - packs * N;
    for (int i = (int)threadIdx.x; i < count * packs; i += (int)blockDim.x)
        yd__store_pack(yd__view_at<T>(view, first + i / packs, i % packs * N), yd__pack<T>{});
    for (int i = (int)threadIdx.x; i < count * rest; i += (int)blockDim.x)
        *yd__view_at<T>(view, first + i / rest, packs * N + i % rest) = yd__from_float<T>(0);
}

YD__ON_DEVICE float yd__fast_sigmoid(float u)
{
    return __fdividef(1.0f, 1.0f + __expf(-u));
}

/* These two take arrays so that the kind is tested once for all the values. */
template <int N> YD__ON_DEVICE void yd__activate(yd__activation activation, float (&u)[N])
{
    if (activation.kind == YD__ACT_SILU) {
#pragma unroll
        for (int i = 0; i < N; i++) u[i] *= yd__fast_sigmoid(u[i]);
    } else if (activation.kind == YD__ACT_LEAKY_RELU) {
#pragma unroll
        for (int i = 0; i < N; i++) u[i] *= u[i] > 0 ? 1.0f : activation.slope;
    } else if (activation.kind == YD__ACT_HARDSWISH) {
#pragma unroll
        for (int i = 0; i < N; i++) u[i] *= fminf(fmaxf(u[i] + 3.0f, 0.0f), 6.0f) * (1.0f / 6);
    }
}

/* Turns the gradient of activation(u) into that of u. It always multiplies, even by 0, so that a
 * gradient which has overflowed stays non-finite. */
template <int N>
YD__ON_DEVICE void yd__activate_backward(yd__activation activation, const float (&u)[N],
                                         float (&gradient)[N])
{
    if (activation.kind == YD__ACT_SILU) {
#pragma unroll
        for (int i = 0; i < N; i++) {
            const float s = yd__fast_sigmoid(u[i]);
            gradient[i] *= s * (u[i] * (1.0f - s) + 1.0f);
        }
    } else if (activation.kind == YD__ACT_LEAKY_RELU) {
#pragma unroll
        for (int i = 0; i < N; i++) gradient[i] *= u[i] > 0 ? 1.0f : activation.slope;
    } else if (activation.kind == YD__ACT_HARDSWISH) {
#pragma unroll
        for (int i = 0; i < N; i++)
            gradient[i] *= u[i] <= -3 ? 0.0f : u[i] < 3 ? u[i] * (1.0f / 3) + 0.5f : 1.0f;
    }
}

/* All 32 lanes call it, and all get the same bits. */
template <typename V> YD__ON_DEVICE V yd__warp_sum(V value)
{
#pragma unroll
    for (int away = YD__WARP / 2; away > 0; away /= 2)
        value += __shfl_xor_sync(YD__WHOLE_WARP, value, away);
    return value;
}

/* The same for a block of whole warps. `shared` has a place per warp, and is free again after. */
template <typename V> YD__ON_DEVICE V yd__block_sum(V value, V *shared)
{
    value = yd__warp_sum(value);
    if (threadIdx.x % YD__WARP == 0) shared[threadIdx.x / YD__WARP] = value;
    __syncthreads();
    value = shared[0];
    for (unsigned warp = 1; warp < blockDim.x / YD__WARP; warp++) value += shared[warp];
    __syncthreads();
    return value;
}

/* An element type, and how many of them a thread moves at once. */
template <typename T, int N> struct yd__packing {
    using type = T;
    static constexpr int lanes = N;
};

/* The instance of a kernel template for a packing. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a template's name takes none */
#define YD__KERNEL_FOR(kernel, packing)                                                            \
    (&kernel<typename decltype(packing)::type, decltype(packing)::lanes>)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Calls `run` with the device's packing: full packs if `fits(T())`, and otherwise single elements.
 */
template <typename Fits, typename Run>
static void yd__cuda_by_packing(const yd__cuda *cuda, Fits fits, Run run)
{
    yd__cuda_by_element(cuda, [&](auto element) {
        using T = decltype(element);
        if (fits(element))
            run(yd__packing<T, yd__pack_lanes<T>>());
        else
            run(yd__packing<T, 1>());
    });
}

#endif
#endif /* cuda/runtime */
#if defined(YOLODIST_ONLY_DETECT) || !defined(YOLODIST_ONLY_DIST)

/* ======== src/cuda/infer/attention.cu ======== */


/* ======== src/cuda/infer/attention.cuh ======== */

/* Attention in tiles with an online softmax, as in FlashAttention: no score reaches global memory.
 *
 * A block owns 16 positions of one head for each of its warps, and visits all the head's positions,
 * a tile at a time. Both sides lie in shared memory, each as a matrix as deep as a key and one as
 * deep as a value, with zeros for all padding. Sums have the layout of mma's, also where there are
 * no tensor cores: place [j][2 * h + e] is row 8 * h + lane / 4 and column 8 * j + 2 * (lane % 4) +
 * e. */
#ifndef YD__CUDA_INFER_ATTENTION_CUH
#define YD__CUDA_INFER_ATTENTION_CUH


/* ======== src/cuda/infer/conv_algos.cuh ======== */

/* The algorithms for a convolution, on batches of one image or more. The kernels that only the
 * backward pass uses are in cuda/train. */
#ifndef YD__CUDA_INFER_CONV_ALGOS_CUH
#define YD__CUDA_INFER_CONV_ALGOS_CUH


/* ======== src/cuda/infer/conv_igemm.cuh ======== */

/* A convolution's passes as matrix products: the geometry that the fast algorithms share, and the
 * layout of packed weights. infer/model/igemm_axis.h says what an implicit GEMM is. */
#ifndef YD__CUDA_INFER_CONV_IGEMM_CUH
#define YD__CUDA_INFER_CONV_IGEMM_CUH

/* With this pitch, two pixels of a 16-bit image are one pack. */
enum { YD__CUDA_IMAGE_PITCH = 4 };

/* Kernels count pixels in an int, with room to overshoot. Only offsets in memory are wider. */
enum { YD__CONV_MOST_PIXELS = 1 << 30 };

/* Divides numbers below 2^31 with a multiplication and a shift. */
struct yd__conv_divisor {
    int value, shift;
    uint32_t multiplier;
};

static inline yd__conv_divisor yd__conv_divisor_of(int value)
{
    const uint64_t divisor = (uint64_t)YD__MAX(value, 1);
    int shift = 0;
    while ((uint64_t)1 << shift < divisor) shift++;
    const uint64_t excess = ((uint64_t)1 << shift) - divisor;
    return {(int)divisor, shift, (uint32_t)((excess << 32) / divisor + 1)};
}

YD__ON_DEVICE int yd__conv_divide(int number, const yd__conv_divisor &by)
{
    return (int)((__umulhi((uint32_t)number, by.multiplier) + (uint32_t)number) >> by.shift);
}

/* A number of three digits with mixed radices: column, row and image, or pack, tap and row of taps.
 * Loops step through them by adding with carries, so that they never divide. */
struct yd__conv_digits {
    int low, middle, high;
};

struct yd__conv_radices {
    yd__conv_divisor low, middle;
};

static inline yd__conv_radices yd__conv_radices_of(int low, int middle)
{
    return {yd__conv_divisor_of(low), yd__conv_divisor_of(middle)};
}

YD__ON_DEVICE yd__conv_digits yd__conv_digits_of(int number, const yd__conv_radices &radices)
{
    const int upper = yd__conv_divide(number, radices.low);
    const int high = yd__conv_divide(upper, radices.middle);
    return {number - upper * radices.low.value, upper - high * radices.middle.value, high};
}

YD__ON_DEVICE void yd__conv_digits_add(yd__conv_digits &digits, const yd__conv_digits &step,
                                       const yd__conv_radices &radices)
{
    digits.low += step.low;
    digits.middle += step.middle;
    digits.high += step.high;
    if (digits.low >= radices.low.value) {
        digits.low -= radices.low.value;
        digits.middle++;
    }
    if (digits.middle >= radices.middle.value) {
        digits.middle -= radices.middle.value;
        digits.high++;
    }
}

/* Up to here, groups are spread into the block-diagonal weights of a dense convolution, whose
 * algorithms then still beat a thread per output. */
enum { YD__CONV_MOST_SPREAD_GROUPS = 64, YD__CONV_MOST_SPREAD_FILTERS = 1 << 22 };

/* Whether it takes the depthwise algorithm, which also serves other narrow groups. */
YD__PORTABLE bool yd__conv_is_depthwise(const yd__conv &conv)
{
    return conv.groups > 1 &&
           ((conv.groups == conv.in_channels && conv.groups == conv.out_channels) ||
            conv.groups > YD__CONV_MOST_SPREAD_GROUPS ||
            (int64_t)conv.in_channels * conv.out_channels > YD__CONV_MOST_SPREAD_FILTERS);
}

/* Packed weights are of the element type. Forward they are (out channel, tap, in channel). Then
 * come those of the data gradient: (in channel, tap, out channel), with the taps of each phase
 * together and in the order read. The last axis is padded with zeros to a `depth`. The depthwise
 * algorithm has only the second kind, for the in channels of a group and with the taps in their own
 * order. */
struct yd__conv_layout {
    int kernel, group_in, group_out, out_channels;
    int in_channels;   /* a group's in the depthwise algorithm, and otherwise all */
    int columns, lead; /* a row of forward taps, and the zeros that it begins with */
    int taps, depth, backward_depth;
    size_t backward_offset, bytes;
};

/* The kernel's tap that a forward tap holds, or -1. */
YD__ON_DEVICE int yd__conv_kernel_tap(const yd__conv_layout &layout, int tap)
{
    if (layout.columns == layout.kernel) return tap;
    const int across = tap % layout.columns - layout.lead;
    return across >= 0 && across < layout.kernel ? tap / layout.columns * layout.kernel + across
                                                 : -1;
}

/* The index in PyTorch's layout of a packed weight, or -1 where a zero is packed. */
YD__ON_DEVICE int64_t yd__conv_weight_index(const yd__conv_layout &layout, int out, int in, int tap)
{
    if (layout.in_channels > layout.group_in) in -= out / layout.group_out * layout.group_in;
    if (tap < 0 || in < 0 || in >= layout.group_in || out >= layout.out_channels) return -1;
    return ((int64_t)out * layout.group_in + in) * layout.kernel * layout.kernel + tap;
}

static inline int yd__conv_pack_lanes(const yd__cuda *cuda)
{
    return YD__PACK_BYTES / (int)cuda->device.element_bytes;
}

/* Whether a pack is two pixels of the image, and every window begins at the same place in a pair,
 * as under a stem of stride 2. Its rows of taps are then widened to whole pairs. */
YD__PORTABLE bool yd__conv_reads_pairs(int lanes, const yd__conv &conv)
{
    return conv.in_channels == YD__IMAGE_CHANNELS && conv.groups == 1 && conv.dilation == 1 &&
           conv.stride % 2 == 0 && lanes == 2 * YD__CUDA_IMAGE_PITCH;
}

/* For elements of which `lanes` make a pack. */
YD__PORTABLE yd__conv_layout yd__conv_layout_for(int lanes, const yd__conv &conv)
{
    const bool depthwise = yd__conv_is_depthwise(conv), pairs = yd__conv_reads_pairs(lanes, conv);
    const size_t element = YD__PACK_BYTES / lanes;
    yd__conv_layout layout;
    layout.kernel = conv.kernel;
    layout.group_in = conv.in_channels / conv.groups;
    layout.group_out = conv.out_channels / conv.groups;
    layout.out_channels = conv.out_channels;
    layout.in_channels = depthwise ? layout.group_in : conv.in_channels;
    layout.lead = pairs ? conv.padding % 2 : 0;
    layout.columns = pairs ? YD__ROUND_UP(layout.lead + conv.kernel, 2) : conv.kernel;
    layout.taps = conv.kernel * layout.columns;
    layout.depth =
        depthwise ? layout.group_in : YD__ROUND_UP(conv.in_channels, pairs ? lanes / 2 : lanes);
    layout.backward_depth = YD__ROUND_UP(conv.out_channels, lanes);
    layout.backward_offset =
        depthwise ? 0 : YD__ROUND_UP(element * conv.out_channels * layout.taps * layout.depth, 256);
    layout.bytes = layout.backward_offset +
                   element * layout.in_channels * conv.kernel * conv.kernel * layout.backward_depth;
    return layout;
}

static inline yd__conv_layout yd__conv_layout_of(const yd__cuda *cuda, const yd__conv &conv)
{
    return yd__conv_layout_for(yd__conv_pack_lanes(cuda), conv);
}

/* Cell i of the target gets the product of its patch, which is `length` elements, with a row of
 * weights per channel. */
struct yd__cuda_igemm {
    yd__igemm_axis y, x;
    yd__view source, target;
    yd__conv_radices grid; /* columns, then rows */
    int cells;             /* over all images */
    int depth, length;
    const char *weights;
    int weight_pitch;
};

static inline int yd__conv_pixels(const yd__view &view)
{
    return view.n * view.h * view.w;
}

static inline bool yd__conv_is_aligned(const yd__cuda *cuda, const yd__view &view)
{
    return (uintptr_t)view.data % YD__PACK_BYTES == 0 &&
           view.pitch % yd__conv_pack_lanes(cuda) == 0;
}

/* An absent one may have any pitch. */
static inline bool yd__conv_residual_is_aligned(const yd__cuda *cuda, const yd__view &residual)
{
    return !residual.data || yd__conv_is_aligned(cuda, residual);
}

/* Whether every tap of every patch is whole packs in the source. */
static inline bool yd__conv_reads_packs(const yd__cuda *cuda, const yd__cuda_igemm &igemm)
{
    return yd__conv_is_aligned(cuda, igemm.source) && igemm.depth % yd__conv_pack_lanes(cuda) == 0;
}

YD__SHARED yd__cuda_igemm yd__conv_forward_igemm(const yd__cuda *cuda, const yd__conv_op *op);
/* There are stride * stride phases. One may have no cells, or no taps. */
YD__SHARED yd__cuda_igemm yd__conv_backward_igemm(const yd__cuda *cuda, const yd__conv_op *op,
                                                  int phase);

YD__ON_DEVICE bool yd__conv_is_inside(const yd__view &view, int y, int x)
{
    const bool down = (unsigned)y < (unsigned)view.h, across = (unsigned)x < (unsigned)view.w;
    return down & across; /* `&&` would compile to twice the instructions */
}

YD__ON_DEVICE int yd__conv_target_pixel(const yd__cuda_igemm &igemm, int cell)
{
    if (igemm.x.target_step == 1) return cell;
    const yd__conv_digits at = yd__conv_digits_of(cell, igemm.grid);
    const int y = igemm.y.target_start + at.middle * igemm.y.target_step;
    const int x = igemm.x.target_start + at.low * igemm.x.target_step;
    return (at.high * igemm.target.h + y) * igemm.target.w + x;
}

/* target = activation(product * scale + shift) + residual, each part optional. A data gradient that
 * accumulates has its target as the residual. */
struct yd__conv_epilogue {
    const float *scale, *shift;
    yd__activation activation;
    yd__view residual;
};

static inline yd__conv_epilogue yd__conv_forward_epilogue(const yd__conv_op *op)
{
    return {op->scale, op->shift, op->activation, op->residual};
}

static inline yd__conv_epilogue yd__conv_backward_epilogue(const yd__conv_op *op)
{
    yd__conv_epilogue epilogue = {};
    if (op->accumulate) epilogue.residual = op->x;
    return epilogue;
}

/* Stores the first `count` lanes of a pack, or all of them if there are fewer. */
template <int N, typename T>
YD__ON_DEVICE void yd__conv_store_lanes(T *to, yd__pack<T, N> pack, int count)
{
    if (count >= N) return yd__store_pack(to, pack);
    T lanes[N];
    memcpy((void *)lanes, &pack.bits, sizeof lanes);
#pragma unroll
    for (int i = 0; i < N - 1; i++)
        if (i < count) to[i] = lanes[i];
}

#endif

/* ======== src/cuda/infer/conv_algos.cuh, continued ======== */

enum yd__conv_pass { YD__CONV_FPROP, YD__CONV_DGRAD, YD__CONV_WGRAD, YD__CONV_PASSES };
/* The first YD__CONV_ALGOS are alternatives. The depthwise one has its shapes to itself. */
enum yd__conv_algo {
    YD__CONV_TENSOR,
    YD__CONV_FMA,
    YD__CONV_CUBLAS,
    YD__CONV_SIMPLE,
    YD__CONV_DEPTHWISE
};
enum { YD__CONV_ALGOS = YD__CONV_DEPTHWISE };

static inline const char *yd__conv_algo_name(int algo)
{
    static const char *const names[] = {"tensor", "fma", "cublas", "simple", "depthwise"};
    return names[algo];
}

/* Each pass has this many shapes of tile on tensor cores. */
enum { YD__CONV_TILES = 4 };

struct yd__conv_choice {
    yd__conv_algo algo;
    int tile; /* of the tensor and fma algorithms */
};

static inline bool yd__conv_has_tiles(yd__conv_algo algo)
{
    return algo == YD__CONV_TENSOR || algo == YD__CONV_FMA;
}

/* What else runs on tensor cores. The start-up check can reject each alone. */
enum yd__fast_path {
    YD__FAST_DGRAD, /* with BN's sums and the weight gradient's splits */
    YD__FAST_POINTWISE,
    YD__FAST_STEM,
    YD__FAST_ATTENTION,
    YD__FAST_PATHS
};

struct yd__conv_algos {
    bool rejected[YD__FAST_PATHS];
    bool usable[YD__CONV_ALGOS];
    bool forced;
    bool cublas_refused; /* a product, with the error that is the device's failure */
    struct yd__blas *blas;
    size_t patch_bytes; /* about the most that cuBLAS's algorithm unfolds at once */
};

/* The floats of one split's partial weight gradient. It is laid out as the forward weights are, and
 * the bias gradient follows. */
static inline size_t yd__conv_partials_pitch(const yd__cuda *cuda, const yd__conv &conv)
{
    const yd__conv_layout layout = yd__conv_layout_of(cuda, conv);
    return YD__ROUND_UP((size_t)conv.out_channels * (layout.taps * layout.depth + 1), 64);
}

/* conv_tensor.cu */
struct yd__conv_tile_shape {
    int rows, columns;
};

YD__SHARED int yd__tensor_igemm_tile(const yd__cuda *cuda, const yd__view &target);
YD__SHARED yd__conv_tile_shape yd__tensor_igemm_shape(int tile);
YD__SHARED void yd__tensor_fprop(yd__cuda *cuda, const yd__conv_op *op, int tile);

/* conv_fma.cu: has the same tiles. */
YD__SHARED void yd__fma_fprop(yd__cuda *cuda, const yd__conv_op *op, int tile);

/* conv_cublas.cu: needs an aligned y. */
YD__SHARED yd_status yd__blas_open(yd__cuda *cuda, yd_error *err);
YD__SHARED void yd__blas_close(yd__cuda *cuda);
YD__SHARED size_t yd__blas_workspace(const yd__cuda *cuda, const yd__conv_op *op, bool backward);
YD__SHARED void yd__blas_fprop(yd__cuda *cuda, const yd__conv_op *op);
YD__SHARED void yd__blas_dgrad(yd__cuda *cuda, const yd__conv_op *op);

/* conv_depthwise.cu */
YD__SHARED void yd__depthwise_fprop(yd__cuda *cuda, const yd__conv_op *op);
YD__SHARED void yd__depthwise_dgrad(yd__cuda *cuda, const yd__conv_op *op);

/* conv_simple.cu */
YD__SHARED void yd__simple_fprop(yd__cuda *cuda, const yd__conv_op *op);
YD__SHARED void yd__simple_dgrad(yd__cuda *cuda, const yd__conv_op *op);

/* The launch of a kernel that strides over `items`. */
enum { YD__CONV_THREADS = 256 };

static inline dim3 yd__conv_grid(const yd__cuda *cuda, size_t items)
{
    const size_t most = 32 * (size_t)cuda->gpu.multiprocessors;
    return dim3((unsigned)YD__MIN(YD__CEIL_DIV(items, YD__CONV_THREADS), most));
}

YD__ON_DEVICE int yd__conv_first_item()
{
    return (int)(blockIdx.x * blockDim.x + threadIdx.x);
}

YD__ON_DEVICE int yd__conv_item_stride()
{
    return (int)(gridDim.x * blockDim.x);
}

#endif

/* ======== src/cuda/infer/attention.cuh, continued ======== */

#include <type_traits>

enum {
    YD__ATTENTION_WARP_ROWS = 16,
    YD__ATTENTION_TILE = 32, /* the positions visited at a step */
    YD__ATTENTION_THREADS = 128
};

/* A warp's 16 rows of sums. */
template <int Columns> using yd__attention_sums = float[Columns / 8][4];
using yd__attention_scores = yd__attention_sums<YD__ATTENTION_TILE>;

/* A matrix in shared memory. Its rows are an odd number of packs apart, so that neighbours lie in
 * different banks. */
template <typename T> struct yd__attention_matrix {
    T *data;
    int depth, padded, pitch;

    __host__ __device__ yd__attention_matrix(T *at, int columns)
        : data(at), depth(columns), padded(YD__ROUND_UP(columns, 16)),
          pitch(padded + yd__pack_lanes<T>)
    {
    }
    __device__ __forceinline__ T *row(int index) const
    {
        return data + index * pitch;
    }
    /* The rows of this thread's warp. */
    __device__ __forceinline__ yd__attention_matrix of_warp() const
    {
        return {row((int)threadIdx.x / YD__WARP * YD__ATTENTION_WARP_ROWS), depth};
    }
};

/* One head's channels of a view, from the first position of its image on. */
template <typename T> struct yd__attention_slice {
    T *data;
    int pitch;

    __device__ __forceinline__ bool is_packed(int depth) const
    {
        return (uintptr_t)data % YD__PACK_BYTES == 0 && (pitch | depth) % yd__pack_lanes<T> == 0;
    }
};

/* Launch:  x is the image, then the head, then the run of positions that the block owns. */
template <typename T> struct yd__attention_block {
    yd__attention_shape shape;
    int rows, runs, head, first;
    size_t first_pixel;
    yd__attention_matrix<T> own_keys, own_values, keys, values, weights;

    __device__ __forceinline__ yd__attention_block(int heads, const yd__attention_shape &of)
        : shape(of), rows((int)blockDim.x / YD__WARP * YD__ATTENTION_WARP_ROWS),
          runs(YD__CEIL_DIV(of.positions, rows)), head((int)blockIdx.x / runs % heads),
          first((int)blockIdx.x % runs * rows),
          first_pixel((size_t)((int)blockIdx.x / runs / heads) * of.positions),
          own_keys((T *)yd__shared_memory(), of.key_depth),
          own_values(own_keys.row(rows), of.value_depth), keys(own_values.row(rows), of.key_depth),
          values(keys.row(YD__ATTENTION_TILE), of.value_depth),
          weights(values.row(YD__ATTENTION_TILE), YD__ATTENTION_TILE)
    {
    }

    /* Part 0 of a view laid out as qkv is the queries, 1 the keys, and 2 the values. */
    __device__ __forceinline__ yd__attention_slice<T> part(const yd__view &view, int which) const
    {
        const int channel = head * shape.head_channels + which * shape.key_depth;
        return {yd__view_at<T>(view, first_pixel, channel), view.pitch};
    }
    __device__ __forceinline__ yd__attention_slice<T> output(const yd__view &view) const
    {
        return {yd__view_at<T>(view, first_pixel, head * shape.value_depth), view.pitch};
    }

    /* Starts to copy `count` positions from `start` on. They are there after `wait`. */
    __device__ __forceinline__ void load(const yd__attention_matrix<T> &to,
                                         yd__attention_slice<T> from, int start, int count) const
    {
        const bool packed = from.is_packed(to.depth);
        const int lanes = packed ? yd__pack_lanes<T> : 1, items = to.padded / lanes;
        for (int item = (int)threadIdx.x; item < count * items; item += (int)blockDim.x) {
            const int row = item / items, column = item % items * lanes;
            const bool real = start + row < shape.positions && column < to.depth;
            const T *source = from.data + (real ? (size_t)(start + row) * from.pitch + column : 0);
            if (packed)
                yd__copy_async(to.row(row) + column, source, real ? YD__PACK_BYTES : 0);
            else
                to.row(row)[column] = real ? *source : yd__from_float<T>(0);
        }
    }
    __device__ __forceinline__ void wait() const
    {
        yd__copy_commit();
        yd__copy_wait<0>();
        __syncthreads();
    }
    /* Replaces the visited tile, once every warp has done with the last. */
    __device__ __forceinline__ void visit(yd__attention_slice<T> as_keys,
                                          yd__attention_slice<T> as_values, int start) const
    {
        __syncthreads();
        load(keys, as_keys, start, YD__ATTENTION_TILE);
        load(values, as_values, start, YD__ATTENTION_TILE);
        wait();
    }

    template <int N>
    __device__ __forceinline__ void store_by(yd__attention_slice<T> to,
                                             const yd__attention_matrix<T> &from,
                                             yd__attention_slice<T> addend) const
    {
        const int items = from.depth / N, count = min(rows, shape.positions - first);
        for (int item = (int)threadIdx.x; item < count * items; item += (int)blockDim.x) {
            const int row = item / items, column = item % items * N;
            const size_t position = first + row;
            float sums[N];
            yd__load_floats(from.row(row) + column, sums);
            if (addend.data)
                yd__add_pack(yd__load_pack<N>(addend.data + position * addend.pitch + column),
                             sums);
            yd__store_floats(to.data + position * to.pitch + column, sums);
        }
    }
    /* Writes the block's own rows of a matrix, plus those of `addend` if there is one. */
    __device__ __forceinline__ void store(yd__attention_slice<T> to,
                                          const yd__attention_matrix<T> &from,
                                          yd__attention_slice<T> addend = {}) const
    {
        __syncthreads();
        if (to.is_packed(from.depth) && addend.is_packed(0))
            store_by<yd__pack_lanes<T>>(to, from, addend);
        else
            store_by<1>(to, from, addend);
    }
};

YD__ON_DEVICE int yd__attention_row(int place)
{
    return (int)threadIdx.x % YD__WARP / 4 + place / 2 * 8;
}

YD__ON_DEVICE int yd__attention_column(int j, int place)
{
    return 8 * j + 2 * ((int)threadIdx.x % 4) + place % 2;
}

/* Calls `visit(j, place)` for each of a thread's sums. */
template <int Count, typename Visit>
YD__ON_DEVICE void yd__attention_each(const float (&)[Count][4], Visit visit)
{
#pragma unroll
    for (int i = 0; i < 4 * Count; i++) visit(i / 4, i % 4);
}

/* Four neighbouring lanes share a row. All get the same bits. */
YD__ON_DEVICE float yd__attention_row_sum(float value)
{
    value += __shfl_xor_sync(YD__WHOLE_WARP, value, 1);
    return value + __shfl_xor_sync(YD__WHOLE_WARP, value, 2);
}

/* Rounds a warp's sums into its rows of a matrix. */
template <typename T, int Count>
YD__ON_DEVICE void yd__attention_put(const yd__attention_matrix<T> &to,
                                     const float (&sums)[Count][4])
{
    __syncwarp();
    yd__attention_each(sums, [&](int j, int place) {
        if (place % 2 == 1 || 8 * j >= to.padded) return;
        const float pair[2] = {sums[j][place], sums[j][place + 1]};
        yd__store_floats(to.of_warp().row(yd__attention_row(place)) + yd__attention_column(j, 0),
                         pair);
    });
    __syncwarp();
}

/* sums += a b or a b^T, for 16 terms from `k` on. */
template <bool Transposed, typename T, int Count>
YD__ON_DEVICE void yd__attention_mma(float (&sums)[Count][4], const yd__attention_matrix<T> &a,
                                     const yd__attention_matrix<T> &b, int k)
{
    const int lane = (int)threadIdx.x % YD__WARP, low = lane & 8, high = lane / 2 & 8;
    uint32_t left[4], right[4];
    yd__load_matrices<false>(left, a.row(lane % 16) + k + high);
#pragma unroll
    for (int j = 0; j < Count; j += 2) {
        if (!Transposed && 8 * j >= b.padded) break;
        yd__load_matrices<!Transposed>(right, Transposed ? b.row(8 * j + high + lane % 8) + k + low
                                                         : b.row(k + lane % 16) + 8 * j + high);
        yd__mma<T>(sums[j], left, right[0], right[1]);
        yd__mma<T>(sums[j + 1], left, right[2], right[3]);
    }
}

/* The same without tensor cores, for 4 terms. */
template <bool Transposed, typename T, int Count>
YD__ON_DEVICE void yd__attention_fma(float (&sums)[Count][4], const yd__attention_matrix<T> &a,
                                     const yd__attention_matrix<T> &b, int k)
{
    float left[2][4];
    yd__load_floats(a.row(yd__attention_row(0)) + k, left[0]);
    yd__load_floats(a.row(yd__attention_row(2)) + k, left[1]);
#pragma unroll
    for (int j = 0; j < Count; j++) {
        if (!Transposed && 8 * j >= b.padded) break;
        const int column = yd__attention_column(j, 0);
        float by_column[2][4], by_term[4][2];
#pragma unroll
        for (int i = 0; i < (Transposed ? 2 : 4); i++) {
            if constexpr (Transposed)
                yd__load_floats(b.row(column + i) + k, by_column[i]);
            else
                yd__load_floats(b.row(k + i) + column, by_term[i]);
        }
#pragma unroll
        for (int i = 0; i < 16; i++) {
            const int term = i / 4, h = i / 2 % 2, e = i % 2;
            sums[j][i % 4] += left[h][term] * (Transposed ? by_column[e][term] : by_term[term][e]);
        }
    }
}

/* sums += the warp's rows of a, times b or its transpose. */
template <bool Tensor, bool Transposed, typename T, int Count>
YD__ON_DEVICE void yd__attention_multiply(float (&sums)[Count][4], const yd__attention_matrix<T> &a,
                                          const yd__attention_matrix<T> &b)
{
#pragma unroll 1
    for (int k = 0; k < a.padded; k += Tensor ? 16 : 4) {
        if constexpr (Tensor)
            yd__attention_mma<Transposed>(sums, a.of_warp(), b, k);
        else
            yd__attention_fma<Transposed>(sums, a.of_warp(), b, k);
    }
}

/* The scores of the block's own positions against the visited tile, which begins at `start`. Past
 * the last position they are -infinity. `scores` comes as zeros. */
template <bool Tensor, typename T>
YD__ON_DEVICE void yd__attention_score(const yd__attention_block<T> &block, int start,
                                       yd__attention_scores &scores)
{
    yd__attention_multiply<Tensor, true>(scores, block.own_keys, block.keys);
    yd__attention_each(scores, [&](int j, int place) {
        const bool real = start + yd__attention_column(j, place) < block.shape.positions;
        scores[j][place] = real ? scores[j][place] * block.shape.scale : -INFINITY;
    });
}

/* The online softmax of a thread's two rows. */
struct yd__attention_softmax {
    float top[2] = {-INFINITY, -INFINITY};
    float sum[2] = {0, 0}; /* this thread's share */
    float decay[2] = {0, 0};

    /* Turns scores into exp(score - top). What was summed before must be multiplied by `decay`. */
    __device__ __forceinline__ void add(yd__attention_scores &scores)
    {
        float higher[2] = {top[0], top[1]};
        yd__attention_each(scores, [&](int j, int place) {
            higher[place / 2] = fmaxf(higher[place / 2], scores[j][place]);
        });
#pragma unroll
        for (int h = 0; h < 2; h++) {
            higher[h] = fmaxf(higher[h], __shfl_xor_sync(YD__WHOLE_WARP, higher[h], 1));
            higher[h] = fmaxf(higher[h], __shfl_xor_sync(YD__WHOLE_WARP, higher[h], 2));
            decay[h] = __expf(top[h] - higher[h]);
            top[h] = higher[h];
            sum[h] *= decay[h];
        }
        yd__attention_each(scores, [&](int j, int place) {
            sum[place / 2] += scores[j][place] = __expf(scores[j][place] - top[place / 2]);
        });
    }
    __device__ __forceinline__ float share(int h) const
    {
        return 1.0f / yd__attention_row_sum(sum[h]);
    }
};

/* What the backward pass keeps in the workspace for each query. */
struct __align__(16) yd__attention_query
{
    float top, share; /* a weight is exp(score - top) * share */
    float mean;       /* of the weights' gradients, by those weights */
};

/* Launches the kernel that `pick` gives for an element, and for whether to use tensor cores. */
template <typename Pick>
static void yd__attention_launch(yd__device *device, const char *name, const yd__attention_op *op,
                                 Pick pick)
{
    yd__cuda *cuda = yd__cuda_of(device);
    const yd__attention_shape shape = yd__attention_shape_of(op);
    yd__cuda_by_element(cuda, [&](auto element) {
        using T = decltype(element);
        const auto pitch = [](int depth) { return yd__attention_matrix<T>(nullptr, depth).pitch; };
        const auto bytes = [&](int rows) {
            const int both = pitch(shape.key_depth) + pitch(shape.value_depth);
            return sizeof(T) *
                   ((rows + YD__ATTENTION_TILE) * both + rows * pitch(YD__ATTENTION_TILE));
        };
        int rows = YD__ATTENTION_THREADS / YD__WARP * YD__ATTENTION_WARP_ROWS;
        while (rows > YD__ATTENTION_WARP_ROWS && bytes(rows) > cuda->gpu.shared_bytes) rows /= 2;
        auto kernel = pick(element, std::false_type());
        if constexpr (sizeof(T) == 2)
            if (cuda->algos->usable[YD__CONV_TENSOR] && !cuda->algos->rejected[YD__FAST_ATTENTION])
                kernel = pick(element, std::true_type());
        yd__cuda_launch(cuda, name, kernel,
                        dim3(op->qkv.n * op->heads * YD__CEIL_DIV(shape.positions, rows)),
                        rows / YD__ATTENTION_WARP_ROWS * YD__WARP, bytes(rows), *op, shape);
    });
}

#endif

/* ======== src/cuda/infer/attention.cu, continued ======== */

/* A block owns queries. It also gathers their positions' values. */
template <typename T, bool Tensor>
static __global__ void __launch_bounds__(YD__ATTENTION_THREADS, 3)
    yd__attention_forward_kernel(yd__attention_op op, yd__attention_shape shape)
{
    const yd__attention_block<T> block(op.heads, shape);
    block.load(block.own_keys, block.part(op.qkv, 0), block.first, block.rows);
    block.load(block.own_values, block.part(op.qkv, 2), block.first, block.rows);
    block.wait();
    block.store(block.output(op.v), block.own_values);

    yd__attention_softmax softmax;
    yd__attention_sums<YD__MAX_VALUE_DEPTH> y = {};
    for (int start = 0; start < shape.positions; start += YD__ATTENTION_TILE) {
        yd__attention_scores scores = {};
        block.visit(block.part(op.qkv, 1), block.part(op.qkv, 2), start);
        yd__attention_score<Tensor>(block, start, scores);
        softmax.add(scores);
        yd__attention_each(y, [&](int j, int place) { y[j][place] *= softmax.decay[place / 2]; });
        yd__attention_put(block.weights, scores);
        yd__attention_multiply<Tensor, false>(y, block.weights, block.values);
    }
    const float shares[2] = {softmax.share(0), softmax.share(1)};
    yd__attention_each(y, [&](int j, int place) { y[j][place] *= shares[place / 2]; });
    yd__attention_put(block.own_values, y);
    block.store(block.output(op.y), block.own_values);
}

size_t yd__cuda_attention_workspace(yd__device *device, const yd__attention_op *op)
{
    return device->train ? yd__view_pixels(&op->qkv) * op->heads * sizeof(yd__attention_query) : 0;
}

void yd__cuda_attention_forward(yd__device *device, const yd__attention_op *op)
{
    yd__attention_launch(device, "attention_forward", op, [](auto element, auto tensor) {
        return &yd__attention_forward_kernel<decltype(element), decltype(tensor)::value>;
    });
}

/* ======== src/cuda/infer/bn_fold.cu ======== */

/* Folds BN's running statistics into a convolution's epilogue. */

enum { YD__FOLD_THREADS = 256 };

static __global__ void yd__bn_fold_kernel(yd__bn_fold_op op)
{
    const int c = (int)(blockIdx.x * blockDim.x + threadIdx.x);
    if (c < op.channels) yd__bn_fold_channel(&op, c);
}

void yd__cuda_bn_fold(yd__device *device, const yd__bn_fold_op *op)
{
    yd__cuda_launch(yd__cuda_of(device), "bn_fold", yd__bn_fold_kernel,
                    dim3(YD__CEIL_DIV(op->channels, YD__FOLD_THREADS)), YD__FOLD_THREADS, 0, *op);
}

/* ======== src/cuda/infer/conv.cu ======== */


/* ======== src/cuda/infer/conv.cuh ======== */

/* Chooses an algorithm for each pass of a convolution: by shape and GPU, never by timing. */
#ifndef YD__CUDA_INFER_CONV_CUH
#define YD__CUDA_INFER_CONV_CUH

/* One of the three passes. */
struct yd__conv_runner {
    yd__conv_pass pass;
    int (*choose_tile)(const yd__cuda *cuda, const yd__conv_op *op);
    yd__conv_tile_shape (*tile_shape)(int tile);
    void (*run)(yd__cuda *cuda, const yd__conv_op *op, yd__conv_choice choice);
};

YD__SHARED yd__conv_runner yd__conv_fprop();

YD__SHARED yd__conv_choice yd__conv_choose(const yd__cuda *cuda, const yd__conv_op *op,
                                           const yd__conv_runner &runner);
/* Runs the pass as chosen, or fails the device if the batch is too large. */
YD__SHARED void yd__conv_queue(yd__cuda *cuda, const yd__conv_op *op,
                               const yd__conv_runner &runner);
YD__SHARED bool yd__conv_fits_int_indices(const yd__conv_op *op);

static inline bool yd__conv_may_take(const yd__cuda *cuda, const yd__conv_op *op,
                                     yd__conv_algo algo)
{
    if (algo == YD__CONV_DEPTHWISE) return yd__conv_is_depthwise(op->conv);
    return cuda->algos->usable[algo] && !yd__conv_is_depthwise(op->conv);
}

/* The fastest algorithm that passed the start-up check: "tensor", "fma", "cublas" or "simple". */
YD__SHARED const char *yd__conv_best_algo_name(const yd__cuda *cuda);

#endif

/* ======== src/cuda/infer/conv_reduce.cuh ======== */

/* Each channel's two sums over the pixels, which BN needs, in an accumulator of integers.
 *
 * A block adds up its own share in floats, in a fixed order, and adds that to the accumulator with
 * one integer atomic. Integers add to the same bits in any order, and only later kernels read them.
 * So no fence is needed, and no kernel that adds up the blocks' shares.
 *
 * A sum is 8 words. A float goes whole into the one of the first 7 that its exponent picks: each
 * covers 18 exponents, which leaves room for 2^21 floats. Together they reach from 2^-72, below
 * which a float loses digits, to 2^54. The last word counts the floats that are larger or not
 * finite, and makes the sum NaN. */
#ifndef YD__CUDA_INFER_CONV_REDUCE_CUH
#define YD__CUDA_INFER_CONV_REDUCE_CUH

enum { YD__SUM_WORDS = 8, YD__SUM_WORD_EXPONENTS = 18, YD__SUM_LEAST_EXPONENT = -72 };

struct yd__accumulator {
    unsigned long long *words; /* (copy, which sum, word, channel); NULL if absent */
    int channels;
};

/* Atomics on one address run in turn, and a narrow layer has the most blocks. */
YD__PORTABLE int yd__accumulator_copies(int channels)
{
    return channels <= 32 ? 4 : channels <= 64 ? 2 : 1;
}

YD__PORTABLE size_t yd__accumulator_bytes(int channels)
{
    return sizeof(unsigned long long) * yd__accumulator_copies(channels) * 2 * YD__SUM_WORDS *
           channels;
}

/* 2^(sign * the exponent of a word's last place) */
YD__ON_DEVICE float yd__accumulator_unit(int word, int sign)
{
    const int exponent = YD__SUM_LEAST_EXPONENT - 23 + word * YD__SUM_WORD_EXPONENTS;
    return __uint_as_float((unsigned)(127 + sign * exponent) << 23);
}

/* Which copy a block takes changes no bit. */
YD__ON_DEVICE void yd__accumulator_add(const yd__accumulator &to, int which, int channel,
                                       float value)
{
    const int exponent = (int)(__float_as_uint(value) >> 23 & 255) - 127;
    const int word =
        min(max(exponent - YD__SUM_LEAST_EXPONENT, 0) / YD__SUM_WORD_EXPONENTS, YD__SUM_WORDS - 1);
    const long long units =
        word < YD__SUM_WORDS - 1 ? (long long)(value * yd__accumulator_unit(word, -1)) : 1;
    const int copy = (int)blockIdx.x & (yd__accumulator_copies(to.channels) - 1);
    atomicAdd(to.words + ((copy * 2 + which) * YD__SUM_WORDS + word) * to.channels + channel,
              (unsigned long long)units);
}

YD__ON_DEVICE double yd__accumulator_total(const yd__accumulator &of, int which, int channel)
{
    unsigned long long words[YD__SUM_WORDS] = {};
#pragma unroll 1
    for (int copy = 0; copy < yd__accumulator_copies(of.channels); copy++)
#pragma unroll
        for (int word = 0; word < YD__SUM_WORDS; word++)
            words[word] +=
                of.words[((copy * 2 + which) * YD__SUM_WORDS + word) * of.channels + channel];
    double total = 0;
#pragma unroll
    for (int word = 0; word < YD__SUM_WORDS - 1; word++) /* most are 0, and doubles can be slow */
        if (words[word] != 0)
            total += (double)(long long)words[word] * yd__accumulator_unit(word, 1);
    return words[YD__SUM_WORDS - 1] == 0 ? total : (double)NAN;
}

/* The shared memory of yd__reduce_over_pixels. The pitch spreads a pack over the banks. */
YD__PORTABLE constexpr size_t yd__reduce_shared_bytes(int floats, int threads)
{
    return (size_t)floats * (threads + 4) * sizeof(float);
}

/* For a block whose thread t has, of some pixels, Count / N sums for each of the N channels of pack
 * t % width. Adds each sum over the threads of its pack, and calls `put(which, channel, total)`
 * with the channel counted from the block's first. Shared memory must be free. */
template <int N, int Count, typename Put>
YD__ON_DEVICE void yd__reduce_over_pixels(const float (&sums)[Count], int threads, int width,
                                          Put put)
{
    float *shared = (float *)yd__shared_memory();
    const int pitch = threads + 4, channels = width * N;
#pragma unroll
    for (int i = 0; i < Count; i++) shared[i * pitch + threadIdx.x] = sums[i];
    __syncthreads();
    for (int item = (int)threadIdx.x; item < Count * width; item += threads) {
        const int which = item / channels, channel = item % channels;
        const float *row = shared + (which * N + channel % N) * pitch;
        float total = 0;
        for (int thread = channel / N; thread < threads; thread += width) total += row[thread];
        put(which, channel, total);
    }
}

/* The same into an accumulator, for a block of YD__CONV_THREADS whose y is its group of packs. */
template <int Count>
YD__ON_DEVICE void yd__reduce_stats(const float (&sums)[Count], int width,
                                    const yd__accumulator &to)
{
    constexpr int N = Count / 2;
    yd__reduce_over_pixels<N>(sums, YD__CONV_THREADS, width,
                              [&](int which, int channel, float total) {
                                  channel += (int)blockIdx.y * width * N;
                                  if (channel < to.channels)
                                      yd__accumulator_add(to, which, channel, total);
                              });
}

/* An op's accumulator: its own, or else the start of its workspace. */
YD__PORTABLE yd__accumulator yd__accumulator_of(void *own, void *workspace, int channels)
{
    return {(unsigned long long *)(own ? own : workspace), channels};
}

/* The same, and clears it if it is in the workspace. */
YD__SHARED yd__accumulator yd__accumulator_begin(yd__cuda *cuda, void *own, void *workspace,
                                                 int channels);
/* The same for the forward pass; absent unless the op takes BN's sums. */
YD__SHARED yd__accumulator yd__conv_begin_stats(yd__cuda *cuda, const yd__conv_op *op);
/* Writes op->stats, if given. */
YD__SHARED void yd__conv_finish_stats(yd__cuda *cuda, const yd__conv_op *op);

/* Sums y's channels and their squares, for the algorithms that do not on their way. */
YD__SHARED void yd__conv_sum_channels(yd__cuda *cuda, const yd__view &y,
                                      const yd__accumulator &sums);

#endif

/* ======== src/cuda/infer/conv.cu, continued ======== */

#include <algorithm>

/* From here on a 1x1 convolution is bound by arithmetic, where cuBLAS has instructions (such as
 * sm_90's wgmma) that our kernels do not use. */
enum { YD__CONV_CUBLAS_CHANNELS = 256 };

const char *yd__conv_best_algo_name(const yd__cuda *cuda)
{
    int algo = 0;
    while (algo < YD__CONV_SIMPLE && !cuda->algos->usable[algo]) algo++;
    return yd__conv_algo_name(algo);
}

static bool yd__conv_fits_tiles(const yd__cuda *cuda, const yd__conv_op *op, yd__conv_pass pass)
{
    if (pass == YD__CONV_DGRAD) return yd__conv_is_aligned(cuda, op->x);
    return yd__conv_reads_packs(cuda, yd__conv_forward_igemm(cuda, op)) &&
           (pass != YD__CONV_FPROP || yd__conv_residual_is_aligned(cuda, op->residual));
}

/* A large, plain matrix product, with nothing that our kernels would fuse into it. */
static bool yd__conv_suits_cublas(const yd__conv_op *op, yd__conv_pass pass)
{
    const yd__conv &conv = op->conv;
    return conv.kernel == 1 && conv.stride == 1 && conv.padding == 0 &&
           YD__MIN(conv.in_channels, conv.out_channels) >= YD__CONV_CUBLAS_CHANNELS &&
           conv.in_channels % 8 == 0 && conv.out_channels % 8 == 0 &&
           (pass == YD__CONV_DGRAD ? !op->bn_ranges : pass == YD__CONV_WGRAD && !op->bias_gradient);
}

static yd__conv_algo yd__conv_choose_algo(const yd__cuda *cuda, const yd__conv_op *op,
                                          yd__conv_pass pass)
{
    const bool *usable = cuda->algos->usable;
    if (yd__conv_is_depthwise(op->conv)) return YD__CONV_DEPTHWISE;
    if (!yd__conv_is_aligned(cuda, op->y)) return YD__CONV_SIMPLE;
    /* In training cuBLAS takes a whole batch at once, and there is no epilogue to fuse. */
    if (usable[YD__CONV_FMA] && pass == YD__CONV_FPROP && yd__conv_fits_tiles(cuda, op, pass) &&
        !(usable[YD__CONV_CUBLAS] && (op->stats || op->accumulator)))
        return YD__CONV_FMA;
    if (usable[YD__CONV_TENSOR] && yd__conv_fits_tiles(cuda, op, pass) &&
        !(usable[YD__CONV_CUBLAS] && yd__conv_suits_cublas(op, pass)))
        return YD__CONV_TENSOR;
    return usable[YD__CONV_CUBLAS] ? YD__CONV_CUBLAS : YD__CONV_SIMPLE;
}

static int yd__fprop_tile(const yd__cuda *cuda, const yd__conv_op *op)
{
    return yd__tensor_igemm_tile(cuda, op->y);
}

static void yd__fprop_run(yd__cuda *cuda, const yd__conv_op *op, yd__conv_choice choice)
{
    if (choice.algo == YD__CONV_TENSOR) {
        yd__tensor_fprop(cuda, op, choice.tile);
    } else if (choice.algo == YD__CONV_DEPTHWISE) {
        yd__depthwise_fprop(cuda, op);
    } else {
        if (choice.algo == YD__CONV_FMA)
            yd__fma_fprop(cuda, op, choice.tile);
        else
            (choice.algo == YD__CONV_CUBLAS ? yd__blas_fprop : yd__simple_fprop)(cuda, op);
        yd__conv_sum_channels(cuda, op->y, yd__conv_begin_stats(cuda, op));
    }
    yd__conv_finish_stats(cuda, op);
}

yd__conv_runner yd__conv_fprop()
{
    return {YD__CONV_FPROP, yd__fprop_tile, yd__tensor_igemm_shape, yd__fprop_run};
}

yd__conv_choice yd__conv_choose(const yd__cuda *cuda, const yd__conv_op *op,
                                const yd__conv_runner &runner)
{
    const yd__conv_algo algo = yd__conv_choose_algo(cuda, op, runner.pass);
    return {algo, yd__conv_has_tiles(algo) ? runner.choose_tile(cuda, op) : 0};
}

bool yd__conv_fits_int_indices(const yd__conv_op *op)
{
    return yd__view_pixels(&op->x) <= YD__CONV_MOST_PIXELS &&
           yd__view_pixels(&op->y) <= YD__CONV_MOST_PIXELS;
}

/* Alignment is not known yet, so it covers every algorithm that is usable. */
size_t yd__cuda_conv_workspace(yd__device *device, const yd__conv_op *op)
{
    const yd__cuda *cuda = yd__cuda_of(device);
    if (!yd__conv_fits_int_indices(op)) return 0; /* the passes refuse it */
    const bool unfolds = yd__conv_may_take(cuda, op, YD__CONV_CUBLAS);
    return std::max(yd__accumulator_bytes(op->y.c),
                    unfolds ? yd__blas_workspace(cuda, op, false) : 0);
}

void yd__conv_queue(yd__cuda *cuda, const yd__conv_op *op, const yd__conv_runner &runner)
{
    if (!yd__conv_fits_int_indices(op))
        yd__cuda_fail(
            cuda, YD_ERR_ARG,
            "%d images of %dx%d are too many pixels for one GPU; lower --batch-size or --imgsz",
            op->x.n, op->x.w, op->x.h);
    else if (op->x.n > 0)
        runner.run(cuda, op, yd__conv_choose(cuda, op, runner));
}

void yd__cuda_conv_forward(yd__device *device, const yd__conv_op *op)
{
    yd__conv_queue(yd__cuda_of(device), op, yd__conv_fprop());
    if (op->x.n == 0 && op->stats) yd__cuda_zero(device, op->stats, 2 * sizeof(double) * op->y.c);
}

/* ======== src/cuda/infer/conv_cublas.cu ======== */


/* ======== src/cuda/infer/conv_cublas.cuh ======== */

/* Convolutions through cuBLAS, a chunk of cells at a time: unfold their patches, multiply, and
 * finish. A 1x1 convolution needs no im2col, and many need no finishing.
 *
 * cuBLAS is column-major, so it sees a view as channels by pixels. It gets only operands that are
 * aligned to packs; the rest go through the workspace. */
#ifndef YD__CUDA_INFER_CONV_CUBLAS_CUH
#define YD__CUDA_INFER_CONV_CUBLAS_CUH


/* ======== src/cuda/infer/cublas.cuh ======== */

/* cuBLAS, declared here and loaded when first needed. So the backend compiles without its header,
 * and starts without its file. tests/cuda/declarations_check.cu holds this to the real header. */
#ifndef YD__CUDA_INFER_CUBLAS_CUH
#define YD__CUDA_INFER_CUBLAS_CUH

#include <cuda_runtime.h>

enum yd__cublas_status : int { YD__CUBLAS_STATUS_SUCCESS = 0 };
enum yd__cublas_operation : int { YD__CUBLAS_OP_N = 0, YD__CUBLAS_OP_T = 1 };
enum yd__cublas_math : int { YD__CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16 };
enum yd__cublas_compute_type : int { YD__CUBLAS_COMPUTE_32F = 68 };
enum yd__cublas_gemm_algo : int { YD__CUBLAS_GEMM_DEFAULT = -1 };
using yd__cublas_handle = struct yd__cublas_context *;

struct yd__cublas {
    yd__library_origin origin;
    yd__cublas_status (*get_property)(libraryPropertyType property, int *value);
    yd__cublas_status (*create)(yd__cublas_handle *handle);
    yd__cublas_status (*destroy)(yd__cublas_handle handle);
    yd__cublas_status (*set_stream)(yd__cublas_handle handle, cudaStream_t stream);
    yd__cublas_status (*set_workspace)(yd__cublas_handle handle, void *workspace, size_t bytes);
    yd__cublas_status (*set_math_mode)(yd__cublas_handle handle, yd__cublas_math mode);
    const char *(*get_status_string)(yd__cublas_status status);
    yd__cublas_status (*gemm_ex)(yd__cublas_handle handle, yd__cublas_operation transa,
                                 yd__cublas_operation transb, int m, int n, int k,
                                 const void *alpha, const void *a, cudaDataType a_type, int lda,
                                 const void *b, cudaDataType b_type, int ldb, const void *beta,
                                 void *c, cudaDataType c_type, int ldc,
                                 yd__cublas_compute_type compute_type, yd__cublas_gemm_algo algo);
};

/* Each member, and the function that it stands for. */
#define YD__CUBLAS_FUNCTIONS(X)                                                                    \
    X(get_property, cublasGetProperty)                                                             \
    X(create, cublasCreate_v2)                                                                     \
    X(destroy, cublasDestroy_v2)                                                                   \
    X(set_stream, cublasSetStream_v2)                                                              \
    X(set_workspace, cublasSetWorkspace_v2)                                                        \
    X(set_math_mode, cublasSetMathMode)                                                            \
    X(get_status_string, cublasGetStatusString)                                                    \
    X(gemm_ex, cublasGemmEx)

/* The error says which file or function is missing. */
YD__SHARED yd_status yd__cublas_load(yd__cublas *functions, yd_error *err);

#endif

/* ======== src/cuda/infer/conv_cublas.cuh, continued ======== */

struct yd__blas_matrix {
    const void *data;
    int pitch;
    yd__cublas_operation operation;
};

struct yd__blas_chunk {
    int first, cells;
};

/* c = a b, or c += a b, with sums in single precision. */
YD__SHARED void yd__blas_gemm(yd__cuda *cuda, int rows, int columns, int terms, yd__blas_matrix a,
                              yd__blas_matrix b, void *c, int c_pitch, cudaDataType c_type,
                              bool accumulate);

YD__SHARED char *yd__blas_pixel(const yd__cuda *cuda, const yd__view &view, int pixel);

/* Whether the source already is the matrix of patches. */
YD__SHARED bool yd__blas_reads_in_place(const yd__cuda *cuda, const yd__cuda_igemm &igemm);

/* The patches of a chunk, as a view with a channel per term. */
YD__SHARED yd__view yd__blas_patches(yd__cuda *cuda, const yd__cuda_igemm &igemm,
                                     yd__blas_chunk chunk, void *room);

/* The most cells of a chunk; the batch does not change it. Without the workspace, only the kernels'
 * indices bound it. */
YD__SHARED int yd__blas_chunk_cells(const yd__cuda *cuda, const yd__cuda_igemm &igemm,
                                    bool in_workspace);

#endif

/* ======== src/cuda/infer/conv_cublas.cu, continued ======== */

struct yd__blas {
    yd__cublas library;
    yd__cublas_handle handle;
    void *workspace; /* its own, so that a captured product allocates nothing */
};

static yd_status yd__blas_start(const yd__cuda *cuda, yd__blas *blas, yd_error *err)
{
    YD__TRY(yd__cublas_load(&blas->library, err));
    const yd__cublas &library = blas->library;
    YD__INFO(cuda->settings.log, "cuBLAS %d.%d.%d from %s", library.origin.major,
             library.origin.minor, library.origin.patch, library.origin.path);
    const size_t bytes = (size_t)(cuda->gpu.architecture >= 90 ? 32 : 4) << 20;
    if (cudaMalloc(&blas->workspace, bytes) != cudaSuccess)
        return YD__FAIL(err, YD_ERR_MEMORY, "no device memory is left for cuBLAS: %s",
                        cudaGetErrorString(cudaGetLastError()));
    yd__cublas_handle handle = nullptr;
    yd__cublas_status status = library.create(&handle);
    if (status == YD__CUBLAS_STATUS_SUCCESS) {
        blas->handle = handle;
        status = library.set_stream(handle, cuda->stream); /* first: it resets the workspace */
    }
    if (status == YD__CUBLAS_STATUS_SUCCESS)
        status = library.set_workspace(handle, blas->workspace, bytes);
    /* Otherwise the default mode, which uses no TF32. */
    if (status == YD__CUBLAS_STATUS_SUCCESS)
        status =
            library.set_math_mode(handle, YD__CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
    if (status == YD__CUBLAS_STATUS_SUCCESS) return YD_OK;
    return YD__FAIL(err, YD_ERR_DEVICE, "cuBLAS did not start: %s",
                    library.get_status_string(status));
}

yd_status yd__blas_open(yd__cuda *cuda, yd_error *err)
{
    cuda->algos->blas = YD__CUDA_NEW(yd__blas, 1);
    if (!cuda->algos->blas) return YD__FAIL_MEMORY(err);
    const yd_status status = yd__blas_start(cuda, cuda->algos->blas, err);
    if (status != YD_OK) yd__blas_close(cuda);
    return status;
}

void yd__blas_close(yd__cuda *cuda)
{
    yd__blas *blas = cuda->algos->blas;
    if (!blas) return;
    if (blas->handle) blas->library.destroy(blas->handle);
    cudaFree(blas->workspace);
    yd__cuda_delete(blas);
    cuda->algos->blas = nullptr;
}

static cudaDataType yd__blas_element_type(const yd__cuda *cuda)
{
    switch (cuda->device.precision) {
    case YD__PRECISION_FP16: return CUDA_R_16F;
    case YD__PRECISION_BF16: return CUDA_R_16BF;
    default: return CUDA_R_32F;
    }
}

void yd__blas_gemm(yd__cuda *cuda, int rows, int columns, int terms, yd__blas_matrix a,
                   yd__blas_matrix b, void *c, int c_pitch, cudaDataType c_type, bool accumulate)
{
    if (cuda->status != YD_OK) return;
    const yd__blas *blas = cuda->algos->blas;
    const cudaDataType type = yd__blas_element_type(cuda);
    const float alpha = 1, beta = accumulate ? 1 : 0;
    const yd__cublas_status status =
        blas->library.gemm_ex(blas->handle, a.operation, b.operation, rows, columns, terms, &alpha,
                              a.data, type, a.pitch, b.data, type, b.pitch, &beta, c, c_type,
                              c_pitch, YD__CUBLAS_COMPUTE_32F, YD__CUBLAS_GEMM_DEFAULT);
    if (status == YD__CUBLAS_STATUS_SUCCESS) return;
    cuda->algos->cublas_refused = true;
    yd__cuda_fail(cuda, YD_ERR_DEVICE, "cuBLAS failed on a product of %d by %d by %d: %s", rows,
                  columns, terms, blas->library.get_status_string(status));
}

/* Writes the patches of a chunk one after another, with zeros for all padding.
 * Launch:  a grid-stride loop over packs. `patch` is the packs of a tap, then the taps of a row. */
template <typename T, int N>
static __global__ void yd__blas_im2col_kernel(yd__cuda_igemm igemm, yd__blas_chunk chunk,
                                              yd__conv_divisor packs, yd__conv_radices patch,
                                              T *patches)
{
    for (int item = yd__conv_first_item(); item < chunk.cells * packs.value;
         item += yd__conv_item_stride()) {
        const int cell = yd__conv_divide(item, packs);
        const yd__conv_digits at = yd__conv_digits_of(chunk.first + cell, igemm.grid);
        const yd__conv_digits tap = yd__conv_digits_of(item - cell * packs.value, patch);
        const int y =
            igemm.y.source_start + at.middle * igemm.y.source_step + tap.high * igemm.y.tap_reach;
        const int x =
            igemm.x.source_start + at.low * igemm.x.source_step + tap.middle * igemm.x.tap_reach;
        const int channel = tap.low * N;
        float values[N] = {};
        if (channel < igemm.source.c && yd__conv_is_inside(igemm.source, y, x))
            yd__load_floats(yd__view_at<T>(igemm.source,
                                           (at.high * igemm.source.h + y) * igemm.source.w + x,
                                           channel),
                            values);
#pragma unroll
        for (int i = 1; i < N; i++)
            if (channel + i >= igemm.source.c) values[i] = 0;
        yd__store_floats(patches + (size_t)item * N, values);
    }
}

/* Takes a chunk's products, or zeros if those are NULL, through the epilogue to their pixels.
 * Launch:  a grid-stride loop over packs. The products may be the target itself. */
template <typename T, int N>
static __global__ void yd__blas_epilogue_kernel(yd__cuda_igemm igemm, yd__blas_chunk chunk,
                                                yd__conv_divisor packs, yd__view products,
                                                yd__conv_epilogue epilogue)
{
    for (int item = yd__conv_first_item(); item < chunk.cells * packs.value;
         item += yd__conv_item_stride()) {
        const int cell = yd__conv_divide(item, packs), first = (item - cell * packs.value) * N;
        const int pixel = yd__conv_target_pixel(igemm, chunk.first + cell);
        float values[N] = {};
        if (products.data) yd__load_floats(yd__view_at<T>(products, cell, first), values);
#pragma unroll
        for (int i = 0; i < N; i++) {
            const int channel = min(first + i, igemm.target.c - 1);
            if (epilogue.scale) values[i] *= epilogue.scale[channel];
            if (epilogue.shift) values[i] += epilogue.shift[channel];
        }
        yd__activate(epilogue.activation, values);
        if (epilogue.residual.data)
            yd__add_pack(yd__load_pack<N>(yd__view_at<T>(epilogue.residual, pixel, first)), values);
        yd__conv_store_lanes(yd__view_at<T>(igemm.target, pixel, first), yd__pack_of<T>(values),
                             igemm.target.c - first);
    }
}

char *yd__blas_pixel(const yd__cuda *cuda, const yd__view &view, int pixel)
{
    return (char *)view.data + (size_t)pixel * view.pitch * cuda->device.element_bytes;
}

bool yd__blas_reads_in_place(const yd__cuda *cuda, const yd__cuda_igemm &igemm)
{
    const auto is_identity = [](const yd__igemm_axis &axis) {
        return axis.taps == 1 && axis.source_start == 0 && axis.source_step == 1;
    };
    return is_identity(igemm.y) && is_identity(igemm.x) && igemm.grid.low.value == igemm.source.w &&
           igemm.grid.middle.value == igemm.source.h && yd__conv_reads_packs(cuda, igemm);
}

yd__view yd__blas_patches(yd__cuda *cuda, const yd__cuda_igemm &igemm, yd__blas_chunk chunk,
                          void *room)
{
    if (yd__blas_reads_in_place(cuda, igemm))
        return {yd__blas_pixel(cuda, igemm.source, chunk.first),
                1,
                1,
                chunk.cells,
                igemm.source.c,
                igemm.source.pitch};
    yd__cuda_by_packing(
        cuda, [&](auto) { return yd__conv_reads_packs(cuda, igemm); },
        [&](auto packing) {
            using T = typename decltype(packing)::type;
            constexpr int N = decltype(packing)::lanes;
            yd__cuda_launch(cuda, "im2col for cuBLAS", yd__blas_im2col_kernel<T, N>,
                            yd__conv_grid(cuda, (size_t)chunk.cells * (igemm.length / N)),
                            YD__CONV_THREADS, 0, igemm, chunk,
                            yd__conv_divisor_of(igemm.length / N),
                            yd__conv_radices_of(igemm.depth / N, igemm.x.taps), (T *)room);
        });
    return {room, 1, 1, chunk.cells, igemm.length, igemm.length};
}

static void yd__blas_epilogue(yd__cuda *cuda, const yd__cuda_igemm &igemm, yd__blas_chunk chunk,
                              const yd__view &products, const yd__conv_epilogue &epilogue)
{
    yd__cuda_by_packing(
        cuda,
        [&](auto) {
            return yd__conv_is_aligned(cuda, igemm.target) &&
                   yd__conv_residual_is_aligned(cuda, epilogue.residual);
        },
        [&](auto packing) {
            constexpr int N = decltype(packing)::lanes;
            const int packs = YD__CEIL_DIV(igemm.target.c, N);
            yd__cuda_launch(cuda, "the epilogue after cuBLAS",
                            yd__blas_epilogue_kernel<typename decltype(packing)::type, N>,
                            yd__conv_grid(cuda, (size_t)chunk.cells * packs), YD__CONV_THREADS, 0,
                            igemm, chunk, yd__conv_divisor_of(packs), products, epilogue);
        });
}

/* In the workspace a cell has its patch, and its products if they cannot go straight to the target.
 */
static int yd__blas_products_pitch(const yd__cuda *cuda, const yd__cuda_igemm &igemm)
{
    return YD__ROUND_UP(igemm.target.c, yd__conv_pack_lanes(cuda));
}

static size_t yd__blas_cell_bytes(const yd__cuda *cuda, const yd__cuda_igemm &igemm)
{
    return (igemm.length + yd__blas_products_pitch(cuda, igemm)) * cuda->device.element_bytes;
}

int yd__blas_chunk_cells(const yd__cuda *cuda, const yd__cuda_igemm &igemm, bool in_workspace)
{
    const size_t bytes = in_workspace ? cuda->algos->patch_bytes : (size_t)1 << 31;
    return (int)YD__MAX(bytes / yd__blas_cell_bytes(cuda, igemm), 1);
}

size_t yd__blas_workspace(const yd__cuda *cuda, const yd__conv_op *op, bool backward)
{
    const auto chunk_bytes = [cuda](const yd__cuda_igemm &igemm) {
        return YD__MIN(igemm.cells, yd__blas_chunk_cells(cuda, igemm, true)) *
               yd__blas_cell_bytes(cuda, igemm);
    };
    size_t bytes = chunk_bytes(yd__conv_forward_igemm(cuda, op));
    if (!backward) return bytes;
    bytes += yd__conv_partials_pitch(cuda, op->conv) * sizeof(float);
    for (int phase = 0; phase < op->conv.stride * op->conv.stride; phase++)
        bytes = YD__MAX(bytes, chunk_bytes(yd__conv_backward_igemm(cuda, op, phase)));
    return bytes;
}

/* cuBLAS picks its kernel, and with that the order of its sums, by the size of a product. So where
 * an image's result must not depend on its batch, each gets the products that it would get alone.
 */
static void yd__blas_igemm(yd__cuda *cuda, const yd__cuda_igemm &igemm, yd__conv_epilogue epilogue,
                           bool by_image, char *workspace)
{
    const bool direct =
        igemm.length > 0 && igemm.x.target_step == 1 && yd__conv_is_aligned(cuda, igemm.target);
    const bool accumulate = direct && epilogue.residual.data == igemm.target.data;
    if (accumulate) epilogue.residual = {};
    const bool finishes = !direct || epilogue.scale || epilogue.shift || epilogue.residual.data ||
                          epilogue.activation.kind != YD__ACT_NONE;
    const int most =
        yd__blas_chunk_cells(cuda, igemm, !direct || !yd__blas_reads_in_place(cuda, igemm));
    const int unit = by_image ? igemm.cells / igemm.target.n : igemm.cells;
    for (yd__blas_chunk chunk = {0, 0}; chunk.first < igemm.cells; chunk.first += chunk.cells) {
        /* Whole units, or a part of one. */
        chunk.cells = unit <= most ? YD__MIN(most / unit * unit, igemm.cells - chunk.first)
                                   : YD__MIN(most, unit - chunk.first % unit);
        yd__view products = {};
        if (igemm.length > 0) {
            const yd__view patches = yd__blas_patches(cuda, igemm, chunk, workspace);
            products.pitch = direct ? igemm.target.pitch : yd__blas_products_pitch(cuda, igemm);
            products.data = direct ? yd__blas_pixel(cuda, igemm.target, chunk.first)
                                   : workspace + (size_t)chunk.cells * igemm.length *
                                                     cuda->device.element_bytes;
            for (int done = 0; done < chunk.cells; done += unit)
                yd__blas_gemm(cuda, igemm.target.c, YD__MIN(unit, chunk.cells), patches.c,
                              {igemm.weights, igemm.weight_pitch, YD__CUBLAS_OP_T},
                              {yd__blas_pixel(cuda, patches, done), patches.pitch, YD__CUBLAS_OP_N},
                              yd__blas_pixel(cuda, products, done), products.pitch,
                              yd__blas_element_type(cuda), accumulate);
        }
        if (finishes) yd__blas_epilogue(cuda, igemm, chunk, products, epilogue);
    }
}

void yd__blas_fprop(yd__cuda *cuda, const yd__conv_op *op)
{
    yd__blas_igemm(cuda, yd__conv_forward_igemm(cuda, op), yd__conv_forward_epilogue(op),
                   !op->stats && !op->accumulator, (char *)op->workspace);
}

void yd__blas_dgrad(yd__cuda *cuda, const yd__conv_op *op)
{
    for (int phase = 0; phase < op->conv.stride * op->conv.stride; phase++)
        yd__blas_igemm(cuda, yd__conv_backward_igemm(cuda, op, phase),
                       yd__conv_backward_epilogue(op), false, (char *)op->workspace);
}

/* ======== src/cuda/infer/conv_depthwise.cu ======== */


/* ======== src/cuda/infer/conv_depthwise.cuh ======== */

/* Depthwise convolutions, which are bound by memory. Neighbouring threads have neighbouring packs
 * of a pixel, and a block has a slab of consecutive pixels, so windows overlap in the L1 cache. The
 * kernels for single elements also take groups of any size. */
#ifndef YD__CUDA_INFER_CONV_DEPTHWISE_CUH
#define YD__CUDA_INFER_CONV_DEPTHWISE_CUH

struct yd__depthwise_job {
    yd__cuda_igemm igemm;
    yd__conv_layout layout;
    int width; /* a block's packs of a pixel */
    int slab;  /* a block's cells */
};

/* A thread's channels, and the cells of its block: from `cell` on, every `step`-th up to `end`. */
struct yd__depthwise_thread {
    int channel, cell, step, end;
};

template <int N>
YD__ON_DEVICE yd__depthwise_thread yd__depthwise_locate(const yd__depthwise_job &job, int slab,
                                                        int part)
{
    const int step = YD__CONV_THREADS / job.width, lane = (int)threadIdx.x / job.width;
    const int channel = (part * job.width + (int)threadIdx.x % job.width) * N;
    const bool works = lane < step && channel < job.igemm.target.c;
    return {channel, slab * job.slab + lane, step,
            works ? min((slab + 1) * job.slab, job.igemm.cells) : 0};
}

/* The source's pixel under a cell's first tap. */
struct yd__depthwise_corner {
    int y, x, pixel;
};

YD__ON_DEVICE yd__depthwise_corner yd__depthwise_corner_of(const yd__cuda_igemm &igemm, int cell)
{
    const yd__conv_digits at = yd__conv_digits_of(cell, igemm.grid);
    const int y = igemm.y.source_start + at.middle * igemm.y.source_step;
    const int x = igemm.x.source_start + at.low * igemm.x.source_step;
    return {y, x, (at.high * igemm.source.h + y) * igemm.source.w + x};
}

/* Zeros outside the source. */
template <typename T, int N>
YD__ON_DEVICE yd__pack<T, N> yd__depthwise_load(const yd__cuda_igemm &igemm,
                                                const yd__depthwise_corner &corner, int down,
                                                int across, int channel)
{
    const int dy = down * igemm.y.tap_reach, dx = across * igemm.x.tap_reach;
    if (!yd__conv_is_inside(igemm.source, corner.y + dy, corner.x + dx)) return {};
    return yd__load_pack<N>(
        yd__view_at<T>(igemm.source, corner.pixel + dy * igemm.source.w + dx, channel));
}

/* Calls `launch(packing, job, parts)`, where `parts` blocks share the channels of a slab. */
template <typename Launch>
static void yd__depthwise_launch(const yd__cuda *cuda, const yd__conv_op *op,
                                 const yd__cuda_igemm &igemm, const yd__view &residual, int slabs,
                                 Launch launch)
{
    const yd__conv_layout layout = yd__conv_layout_of(cuda, op->conv);
    const auto fits = [&](auto) {
        return layout.group_in == 1 && layout.group_out == 1 && yd__conv_is_aligned(cuda, op->x) &&
               yd__conv_is_aligned(cuda, op->y) && yd__conv_residual_is_aligned(cuda, residual);
    };
    yd__cuda_by_packing(cuda, fits, [&](auto packing) {
        const int packs = YD__CEIL_DIV(igemm.target.c, decltype(packing)::lanes);
        const int parts = YD__CEIL_DIV(packs, YD__WARP);
        const yd__depthwise_job job = {igemm, layout, YD__CEIL_DIV(packs, parts),
                                       YD__CEIL_DIV(igemm.cells, slabs)};
        launch(packing, job, parts);
    });
}

#endif

/* ======== src/cuda/infer/conv_depthwise.cu, continued ======== */

enum {
    YD__DEPTHWISE_CELLS = 4, /* that a thread takes at once, to share each weight */
    YD__DEPTHWISE_LEAST_SLAB = 64
};

template <typename T, int N>
YD__ON_DEVICE void yd__depthwise_convolve(const yd__depthwise_job &job, const T *weights,
                                          bool backward, const yd__depthwise_thread &thread,
                                          float (&sums)[YD__DEPTHWISE_CELLS][N])
{
    const yd__cuda_igemm &igemm = job.igemm;
    const yd__conv_layout &layout = job.layout;
    const int sources = N > 1 ? 1 : backward ? layout.group_out : layout.group_in;
    const int targets = N > 1 ? 1 : backward ? layout.group_in : layout.group_out;
    yd__depthwise_corner corners[YD__DEPTHWISE_CELLS];
#pragma unroll
    for (int j = 0; j < YD__DEPTHWISE_CELLS; j++)
        corners[j] =
            yd__depthwise_corner_of(igemm, min(thread.cell + j * thread.step, thread.end - 1));

#pragma unroll 1
    for (int line = 0; line < sources * igemm.y.taps; line++) {
        const int member = N > 1 ? 0 : line / igemm.y.taps, down = line - member * igemm.y.taps;
        const int source = thread.channel / targets * sources + member;
        const int in = backward ? thread.channel % targets : member;
        const int tap =
            (igemm.y.first_tap + down * igemm.y.tap_step) * layout.kernel + igemm.x.first_tap;
        const T *row = weights + ((size_t)in * layout.taps + tap) * layout.backward_depth +
                       (backward ? source : thread.channel);
#pragma unroll 1
        for (int across = 0; across < igemm.x.taps; across++) {
            yd__pack<T, N> packs[YD__DEPTHWISE_CELLS];
#pragma unroll
            for (int j = 0; j < YD__DEPTHWISE_CELLS; j++)
                packs[j] = yd__depthwise_load<T, N>(igemm, corners[j], down, across, source);
            float weight[N], values[N];
            yd__load_floats(row + across * igemm.x.tap_step * layout.backward_depth, weight);
#pragma unroll
            for (int j = 0; j < YD__DEPTHWISE_CELLS; j++) {
                yd__unpack(packs[j], values);
#pragma unroll
                for (int i = 0; i < N; i++) sums[j][i] += values[i] * weight[i];
            }
        }
    }
}

/* The forward pass, or one phase of the data gradient. BN's sums are of the values as stored.
 * Launch:  x is the slab, and y its part of the channels. Shared memory has 2 N floats per thread.
 * Repeats: an output's terms are added in the order of its taps, whatever the batch. */
template <typename T, int N>
static __global__ void __launch_bounds__(YD__CONV_THREADS, 2)
    yd__depthwise_kernel(const yd__depthwise_job job, const T *weights, bool backward,
                         const yd__conv_epilogue epilogue, const yd__accumulator to)
{
    const yd__view &target = job.igemm.target;
    yd__depthwise_thread thread = yd__depthwise_locate<N>(job, (int)blockIdx.x, (int)blockIdx.y);
    float stats[2 * N] = {};
    for (; thread.cell < thread.end; thread.cell += YD__DEPTHWISE_CELLS * thread.step) {
        float sums[YD__DEPTHWISE_CELLS][N] = {};
        yd__depthwise_convolve(job, weights, backward, thread, sums);
#pragma unroll
        for (int i = 0; i < N && (epilogue.scale || epilogue.shift); i++) {
            const int channel = min(thread.channel + i, target.c - 1);
            const float scale = epilogue.scale ? epilogue.scale[channel] : 1.0f;
            const float shift = epilogue.shift ? epilogue.shift[channel] : 0.0f;
#pragma unroll
            for (int j = 0; j < YD__DEPTHWISE_CELLS; j++) sums[j][i] = sums[j][i] * scale + shift;
        }
#pragma unroll
        for (int j = 0; j < YD__DEPTHWISE_CELLS; j++) {
            if (thread.cell + j * thread.step >= thread.end) break;
            const int pixel = yd__conv_target_pixel(job.igemm, thread.cell + j * thread.step);
            yd__activate(epilogue.activation, sums[j]);
            if (epilogue.residual.data)
                yd__add_pack(
                    yd__load_pack<N>(yd__view_at<T>(epilogue.residual, pixel, thread.channel)),
                    sums[j]);
            const yd__pack<T, N> pack = yd__pack_of<T>(sums[j]);
            yd__conv_store_lanes(yd__view_at<T>(target, pixel, thread.channel), pack,
                                 target.c - thread.channel);
            yd__unpack(pack, sums[j]);
#pragma unroll
            for (int i = 0; i < N; i++) {
                stats[i] += sums[j][i];
                stats[N + i] += sums[j][i] * sums[j][i];
            }
        }
    }
    if (to.words) yd__reduce_stats(stats, job.width, to);
}

static int yd__depthwise_slabs(const yd__cuda *cuda, int cells)
{
    return YD__MIN(YD__CEIL_DIV(cells, YD__DEPTHWISE_LEAST_SLAB), 4 * cuda->gpu.multiprocessors);
}

static void yd__depthwise_run(yd__cuda *cuda, const yd__conv_op *op, const yd__cuda_igemm &igemm,
                              bool backward)
{
    const yd__conv_epilogue epilogue =
        backward ? yd__conv_backward_epilogue(op) : yd__conv_forward_epilogue(op);
    const int slabs = yd__depthwise_slabs(cuda, igemm.cells);
    if (slabs == 0) return;
    const yd__accumulator sums = backward ? yd__accumulator() : yd__conv_begin_stats(cuda, op);
    yd__depthwise_launch(
        cuda, op, igemm, epilogue.residual, slabs, [&](auto packing, const auto &job, int parts) {
            yd__cuda_launch(
                cuda, "a depthwise convolution", YD__KERNEL_FOR(yd__depthwise_kernel, packing),
                dim3(slabs, parts), YD__CONV_THREADS,
                yd__reduce_shared_bytes(2 * decltype(packing)::lanes, YD__CONV_THREADS), job,
                (const typename decltype(packing)::type *)op->packed, backward, epilogue, sums);
        });
}

void yd__depthwise_fprop(yd__cuda *cuda, const yd__conv_op *op)
{
    yd__depthwise_run(cuda, op, yd__conv_forward_igemm(cuda, op), false);
}

void yd__depthwise_dgrad(yd__cuda *cuda, const yd__conv_op *op)
{
    for (int phase = 0; phase < op->conv.stride * op->conv.stride; phase++)
        yd__depthwise_run(cuda, op, yd__conv_backward_igemm(cuda, op, phase), true);
}

/* ======== src/cuda/infer/conv_fma.cu ======== */

/* The forward pass in fp32, on the FMA units. It has the tensor algorithm's tiles, ring and loader,
 * with 16 terms to a step, and a thread keeps the sums that it would there. */

/* ======== src/cuda/infer/conv_tensor.cuh ======== */

/* What the tiled kernels of the forward pass and the data gradient share. A tile's rows are cells,
 * its columns are the target's channels, and the terms are a patch, which is gathered as it is
 * copied. */
#ifndef YD__CUDA_INFER_CONV_TENSOR_CUH
#define YD__CUDA_INFER_CONV_TENSOR_CUH


/* ======== src/cuda/infer/conv_tile.cuh ======== */

/* The main loop of every tensor-core kernel: four warps multiply one tile, 32 terms at a step.
 *
 * A step's operands fill one stage of a ring in shared memory. A stage is panels of 32 lines of 64
 * bytes: first A's, then B's. The 128 threads copy a panel at once, one pack each. A line is 32
 * terms of one row or column of the tile; or, when the operands are transposed, one term of 32 rows
 * or columns. */
#ifndef YD__CUDA_INFER_CONV_TILE_CUH
#define YD__CUDA_INFER_CONV_TILE_CUH

enum {
    YD__TILE_THREADS = 128,
    YD__TILE_STEP = 32, /* terms; also the lines of a panel, and the elements of a line */
    YD__TILE_LANES = 8, /* the elements of a pack */
    YD__TILE_LINE_PACKS = YD__TILE_STEP / YD__TILE_LANES,
    YD__TILE_LINE_BYTES = YD__TILE_LINE_PACKS * YD__PACK_BYTES,
    YD__TILE_PANEL_BYTES = YD__TILE_STEP * YD__TILE_LINE_BYTES
};

/* A coordinate that no tap brings back inside a view. Two of them still add up in an int. */
enum { YD__TILE_OUTSIDE = -(1 << 29) };

/* `Residents` is how many blocks share a multiprocessor's registers. */
template <int Rows, int Columns, int WarpsDown, int Residents> struct yd__tiling {
    static constexpr int rows = Rows, columns = Columns, min_blocks = Residents;
    static constexpr int warps_down = WarpsDown;
    static constexpr int warp_rows = Rows / WarpsDown, warp_columns = Columns * WarpsDown / 4;
    static constexpr int row_panels = Rows / YD__TILE_STEP, column_panels = Columns / YD__TILE_STEP;
    static constexpr int stage_bytes = (Rows + Columns) * YD__TILE_LINE_BYTES;

    /* Place [i][j][2 * h + e] is the row 16 * i + 8 * h + lane / 4 of the warp's part of the tile,
     * and its column 8 * j + 2 * (lane % 4) + e. */
    using sums = float[warp_rows / 16][warp_columns / 8][4];

    YD__ON_DEVICE int warp_row()
    {
        return (int)threadIdx.x / YD__WARP % WarpsDown * warp_rows;
    }
    YD__ON_DEVICE int warp_column()
    {
        return (int)threadIdx.x / YD__WARP / WarpsDown * warp_columns;
    }
};

/* Where a pack lies among lines of `Packs` packs. The swizzle spreads the same pack of any 8
 * neighbouring lines over all the banks, so that neither ldmatrix nor the copies conflict. */
template <int Packs> YD__ON_DEVICE int yd__tile_offset(int line, int pack)
{
    static_assert(Packs == 4 || Packs % 8 == 0, "the swizzle must stay within a line");
    return (line * Packs + (pack ^ (Packs == 4 ? line >> 1 & 3 : line & 7))) * YD__PACK_BYTES;
}

/* The line and pack that this thread copies in every panel. */
YD__ON_DEVICE int yd__tile_own_line()
{
    return (int)threadIdx.x / YD__TILE_LINE_PACKS;
}

YD__ON_DEVICE int yd__tile_own_pack()
{
    return (int)threadIdx.x % YD__TILE_LINE_PACKS;
}

/* Row `index` of a matrix, in one wide multiply-add. */
template <typename T> YD__ON_DEVICE const T *yd__tile_row(const T *first, int index, int pitch)
{
    return (const T *)((const char *)first +
                       (uint64_t)(uint32_t)index * (uint32_t)(pitch * sizeof(T)));
}

/* Loads one half of a step for `Count` fragments of 16 rows or columns. Each is four 8x8 matrices,
 * and this lane points at the one that is `outer` rows or columns and `term` terms in. */
template <bool Transposed, int Count>
YD__ON_DEVICE void yd__tile_load_fragments(uint32_t (&fragments)[Count][4], const char *stage,
                                           int outer, int term, int which_half)
{
    constexpr int packs = YD__TILE_LINE_PACKS, sixteen_lines = 16 * YD__TILE_LINE_BYTES;
    const int line = (int)threadIdx.x % 8;
#pragma unroll
    for (int i = 0; i < Count; i++) {
        /* The swizzle repeats every 8 lines, so whole lines are constants in the instruction. */
        const int first = outer + 16 * i, within = first % YD__TILE_STEP;
        const int offset = Transposed
                               ? yd__tile_offset<packs>(first - within + term + line, within / 8) +
                                     which_half * sixteen_lines
                               : yd__tile_offset<packs>(outer + line, term / 8 + 2 * which_half) +
                                     i * sixteen_lines;
        yd__load_matrices<Transposed>(fragments[i], stage + offset);
    }
}

/* A warp's operands for 16 terms. */
template <typename T, typename Tile, bool Transposed> struct yd__tile_operands {
    uint32_t a[Tile::warp_rows / 16][4], b[Tile::warp_columns / 16][4];

    __device__ __forceinline__ void load(const char *stage, int which_half)
    {
        const int low = (int)threadIdx.x & 8, high = (int)threadIdx.x / 2 & 8;
        yd__tile_load_fragments<Transposed>(a, stage, Tile::warp_row() + low, high, which_half);
        yd__tile_load_fragments<Transposed>(b, stage, Tile::rows + Tile::warp_column() + high, low,
                                            which_half);
    }

    __device__ __forceinline__ void multiply(typename Tile::sums &sums) const
    {
#pragma unroll
        for (int j = 0; j < Tile::warp_columns / 8; j++)
#pragma unroll
            for (int i = 0; i < Tile::warp_rows / 16; i++)
                yd__mma<T>(sums[i][j], a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
    }
};

/* Waits until the oldest stage in flight is there for the whole block. */
template <typename Feeder> YD__ON_DEVICE void yd__tile_wait(Feeder &loader, int stages, char *own)
{
    if (stages == 4)
        yd__copy_wait<2>();
    else if (stages == 3)
        yd__copy_wait<1>();
    else
        yd__copy_wait<0>();
    loader.arrive(own);
    __syncthreads();
}

/* Adds `steps` steps to `sums`, each term in order. Copies run stages - 1 steps ahead, and operands
 * half a step ahead, so that the tensor cores have work across the one barrier of a step.
 *
 * `loader.fetch(to)` starts the copies of the next step, this thread's pack of panel p going to
 * to + p * YD__TILE_PANEL_BYTES. `loader.arrive(to)` may rewrite this thread's packs once they are
 * there, and is also called once after the last step. `loader.inspect(stage)` may read a stage that
 * has arrived. Shared memory holds min(stages, steps) stages. It must be free before, and is free
 * after. */
template <typename T, typename Tile, bool Transposed, typename Feeder>
YD__ON_DEVICE void yd__tile_mainloop(Feeder &loader, int steps, int stages,
                                     typename Tile::sums &sums)
{
    if (steps == 0) return;
    char *ring = yd__shared_memory();
    char *own =
        ring + yd__tile_offset<YD__TILE_LINE_PACKS>(yd__tile_own_line(), yd__tile_own_pack());
#pragma unroll 1
    for (int step = 0; step < stages - 1; step++) {
        if (step < steps) loader.fetch(own + step * Tile::stage_bytes);
        yd__copy_commit();
    }
    yd__tile_wait(loader, stages, own);

    const int last = (stages - 1) * Tile::stage_bytes;
    int reading = 0, writing = last;
    yd__tile_operands<T, Tile, Transposed> first, second;
    first.load(ring, 0);
#pragma unroll 1
    for (int left = steps; left > 0; left--) {
        second.load(ring + reading, 1);
        if (left >= stages) loader.fetch(own + writing);
        yd__copy_commit();
        first.multiply(sums);
        loader.inspect(ring + reading);
        writing = reading;
        reading = reading == last ? 0 : reading + Tile::stage_bytes;
        yd__tile_wait(loader, stages, own + reading);
        if (left > 1) first.load(ring + reading, 0);
        second.multiply(sums);
    }
}

/* One kernel, for both element types. */
template <typename Job> struct yd__tile_kernel {
    yd__conv_tile_shape shape;
    int min_blocks;
    void (*fp16)(Job), (*bf16)(Job);
};

template <typename Job>
static void yd__tile_launch(yd__cuda *cuda, const char *name, const yd__tile_kernel<Job> &kernel,
                            int blocks, size_t shared_bytes, const Job &job)
{
    yd__cuda_launch(cuda, name,
                    cuda->device.precision == YD__PRECISION_FP16 ? kernel.fp16 : kernel.bf16,
                    dim3((unsigned)blocks), YD__TILE_THREADS, shared_bytes, job);
}

/* As many as let two blocks of the largest tile share a multiprocessor: 2 on sm_75, whose copies
 * are not asynchronous anyway, 3 on sm_86 and sm_89, and 4 on sm_80 and sm_90. */
static inline int yd__tile_stages(const yd__cuda *cuda)
{
    const size_t fit = cuda->gpu.shared_bytes / (2 * 256 * YD__TILE_LINE_BYTES);
    return fit < 3 ? 2 : fit < 4 ? 3 : 4;
}

static inline size_t yd__tile_ring_bytes(const yd__cuda *cuda, yd__conv_tile_shape shape, int steps)
{
    const int stages = yd__tile_stages(cuda);
    return (size_t)YD__MIN(stages, steps) * (shape.rows + shape.columns) * YD__TILE_LINE_BYTES;
}

static inline int yd__tile_count(yd__conv_tile_shape shape, int rows, int columns)
{
    return YD__CEIL_DIV(rows, shape.rows) * YD__CEIL_DIV(columns, shape.columns);
}

/* The tile that gives the busiest of `workers` the least to do. Bringing in an operand is counted
 * as 64 products, about what a multiprocessor multiplies in the time that L2 delivers one. */
template <typename Job>
static int yd__tile_choose(const yd__tile_kernel<Job> (&kernels)[YD__CONV_TILES], int rows,
                           int columns, int workers)
{
    int best = 0;
    int64_t least = INT64_MAX;
    for (int tile = 0; tile < YD__CONV_TILES; tile++) {
        const yd__conv_tile_shape shape = kernels[tile].shape;
        const int64_t each = shape.rows * shape.columns + 64 * (shape.rows + shape.columns);
        const int64_t cost = each * YD__CEIL_DIV(yd__tile_count(shape, rows, columns), workers);
        if (cost >= least) continue;
        least = cost;
        best = tile;
    }
    return best;
}

#endif

/* ======== src/cuda/infer/conv_tensor.cuh, continued ======== */

/* The phases of a stride of 2 share their source and interleave their targets. In one launch they
 * meet in L2, and each tensor crosses the memory bus once. */
enum { YD__TENSOR_JOINT_IGEMMS = 4 };

struct yd__tensor_igemm {
    yd__cuda_igemm igemm;
    yd__conv_radices patch; /* the packs of a tap, then the taps of a row */
};

struct yd__tensor_job {
    yd__tensor_igemm igemms[YD__TENSOR_JOINT_IGEMMS];
    yd__conv_radices blocks; /* tiles of channels, then implicit GEMMs */
    int stages;
    yd__conv_epilogue epilogue;
};

template <typename T, typename Tile> struct yd__tensor_loader {
    static constexpr int lanes = yd__pack_lanes<T>;
    const yd__cuda_igemm &igemm;
    const yd__conv_radices &patch;
    yd__conv_digits at, step; /* of this thread's pack in the patch */
    int term;
    int y[Tile::row_panels], x[Tile::row_panels], pixel[Tile::row_panels]; /* of the first tap */
    int weight_rows[Tile::column_panels];

    __device__ __forceinline__ yd__tensor_loader(const yd__tensor_igemm &of, int first_cell,
                                                 int first_channel)
        : igemm(of.igemm), patch(of.patch), at(yd__conv_digits_of(yd__tile_own_pack(), patch)),
          step(yd__conv_digits_of(YD__TILE_LINE_PACKS, patch)), term(yd__tile_own_pack() * lanes)
    {
#pragma unroll
        for (int p = 0; p < Tile::row_panels; p++) {
            const int cell = first_cell + p * YD__TILE_STEP + yd__tile_own_line();
            const yd__conv_digits place =
                yd__conv_digits_of(min(cell, igemm.cells - 1), igemm.grid);
            y[p] = igemm.y.source_start + place.middle * igemm.y.source_step;
            x[p] = igemm.x.source_start + place.low * igemm.x.source_step;
            pixel[p] = (place.high * igemm.source.h + y[p]) * igemm.source.w + x[p];
            if (cell >= igemm.cells) y[p] = YD__TILE_OUTSIDE;
        }
        /* Columns past the last channel repeat it, and are never stored. */
#pragma unroll
        for (int p = 0; p < Tile::column_panels; p++)
            weight_rows[p] =
                min(first_channel + p * YD__TILE_STEP + yd__tile_own_line(), igemm.target.c - 1);
    }

    /* What lies outside the source, or past the end of the patch, becomes zeros. */
    __device__ __forceinline__ void fetch_patches(char *to, bool live, int bytes) const
    {
        const int down = live ? at.high * igemm.y.tap_reach : (int)YD__TILE_OUTSIDE;
        const int across = at.middle * igemm.x.tap_reach;
        const int away = at.high * igemm.y.tap_reach * igemm.source.w + across;
        const T *source = (const T *)igemm.source.data + at.low * lanes;
#pragma unroll
        for (int p = 0; p < Tile::row_panels; p++, to += YD__TILE_PANEL_BYTES) {
            const bool inside = yd__conv_is_inside(igemm.source, y[p] + down, x[p] + across);
            yd__copy_async_cached(
                to, yd__tile_row(source, inside ? pixel[p] + away : 0, igemm.source.pitch),
                inside ? bytes : 0);
        }
    }

    __device__ __forceinline__ void fetch(char *to)
    {
        const bool live = term < igemm.length;
        /* Junk past the last channel must not come in, but a copy of a constant size is cheaper. */
        if (igemm.source.c == igemm.depth)
            fetch_patches(to, live, YD__PACK_BYTES);
        else
            fetch_patches(
                to, live,
                min((igemm.source.c - at.low * lanes) * (int)sizeof(T), (int)YD__PACK_BYTES));
        to += Tile::row_panels * YD__TILE_PANEL_BYTES;
        const T *weights = (const T *)igemm.weights + (live ? term : 0);
#pragma unroll
        for (int p = 0; p < Tile::column_panels; p++, to += YD__TILE_PANEL_BYTES)
            yd__copy_async(to, yd__tile_row(weights, weight_rows[p], igemm.weight_pitch),
                           live ? YD__PACK_BYTES : 0);
        yd__conv_digits_add(at, step, patch);
        term += YD__TILE_LINE_PACKS * lanes;
    }

    __device__ __forceinline__ void arrive(char *) const
    {
    }

    __device__ __forceinline__ void inspect(const char *) const
    {
    }
};

template <typename Tile>
YD__ON_DEVICE void yd__tensor_scale(typename Tile::sums &sums, const yd__conv_epilogue &epilogue,
                                    int first_channel, int channels)
{
    const int first = first_channel + Tile::warp_column() + (int)threadIdx.x % 4 * 2;
#pragma unroll
    for (int column = 0; column < Tile::warp_columns / 4; column++) {
        const int j = column / 2, e = column % 2, channel = min(first + 8 * j + e, channels - 1);
        const float scale = epilogue.scale ? epilogue.scale[channel] : 1.0f;
        const float shift = epilogue.shift ? epilogue.shift[channel] : 0.0f;
#pragma unroll
        for (int row = 0; row < Tile::warp_rows / 8; row++) {
            float &sum = sums[row / 2][j][row % 2 * 2 + e];
            sum = sum * scale + shift;
        }
    }
}

/* The finished tile is staged in shared memory, a line per cell. */
template <typename T, typename Tile> YD__ON_DEVICE T *yd__tensor_staged(int row, int column)
{
    const int offset =
        yd__tile_offset<Tile::columns / YD__TILE_LANES>(row, column / YD__TILE_LANES);
    return (T *)(yd__shared_memory() + offset) + column % YD__TILE_LANES;
}

template <typename T, typename Tile>
YD__ON_DEVICE void yd__tensor_stage(const typename Tile::sums &sums)
{
    const int lane = (int)threadIdx.x % YD__WARP;
#pragma unroll
    for (int j = 0; j < Tile::warp_columns / 8; j++) {
        T *to = yd__tensor_staged<T, Tile>(Tile::warp_row() + lane / 4,
                                           Tile::warp_column() + 8 * j + lane % 4 * 2);
#pragma unroll
        for (int row = 0; row < Tile::warp_rows / 8; row++) {
            const float pair[2] = {sums[row / 2][j][row % 2 * 2],
                                   sums[row / 2][j][row % 2 * 2 + 1]};
            yd__store_floats(to + 8 * row * Tile::columns, pair);
        }
    }
}

/* A table of kernels, in the order of yd__tensor_igemm_tile. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a template's name takes none */
#define YD__TENSOR_TILES(entry)                                                                    \
    {                                                                                              \
        entry<yd__tiling<128, 128, 2, 2>>(), entry<yd__tiling<128, 64, 2, 3>>(),                   \
            entry<yd__tiling<128, 32, 4, 4>>(), entry<yd__tiling<64, 64, 2, 4>>()                  \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

struct yd__tensor_grid {
    int blocks;
    size_t shared_bytes; /* for the ring, and then the finished tile in its place */
};

/* Completes a job that has `count` implicit GEMMs. Its blocks are (tile of cells, implicit GEMM,
 * tile of channels), so that those which read the same pixels run together. */
YD__SHARED yd__tensor_grid yd__tensor_complete(const yd__cuda *cuda, yd__tensor_job *job, int count,
                                               int tile);

#endif

/* ======== src/cuda/infer/conv_fma.cu, continued ======== */

enum { YD__FMA_LANES = yd__pack_lanes<float>, YD__FMA_STEP = YD__TILE_LINE_PACKS * YD__FMA_LANES };

/* One pack of each of this thread's rows and columns. The lanes of a warp read eight rows, or four
 * columns, which the swizzle puts in different banks. */
template <typename Tile>
YD__ON_DEVICE void yd__fma_multiply(const char *stage, int pack, typename Tile::sums &sums)
{
    constexpr int rows = Tile::warp_rows / 8, eight_lines = 8 * YD__TILE_LINE_BYTES;
    const int lane = (int)threadIdx.x % YD__WARP;
    /* The swizzle repeats every 8 lines, and is the same for both lines of a pair. */
    const char *a = stage + yd__tile_offset<YD__TILE_LINE_PACKS>(Tile::warp_row() + lane / 4, pack);
    const char *b = stage + yd__tile_offset<YD__TILE_LINE_PACKS>(
                                Tile::rows + Tile::warp_column() + lane % 4 * 2, pack);
    float patches[rows][YD__FMA_LANES];
#pragma unroll
    for (int row = 0; row < rows; row++)
        yd__load_floats((const float *)(a + row * eight_lines), patches[row]);
#pragma unroll
    for (int column = 0; column < Tile::warp_columns / 4; column++) {
        const int j = column / 2, e = column % 2;
        float weights[YD__FMA_LANES];
        yd__load_floats((const float *)(b + j * eight_lines + e * YD__TILE_LINE_BYTES), weights);
#pragma unroll
        for (int term = 0; term < YD__FMA_LANES; term++) {
#pragma unroll
            for (int row = 0; row < rows; row++) {
                float &sum = sums[row / 2][j][row % 2 * 2 + e];
                sum = fmaf(patches[row][term], weights[term], sum);
            }
        }
    }
}

/* Copies run stages - 1 steps ahead. The barrier of a step frees the stage of the one before. */
template <typename Tile>
YD__ON_DEVICE void yd__fma_mainloop(yd__tensor_loader<float, Tile> &loader, int steps, int stages,
                                    typename Tile::sums &sums)
{
    const char *ring = yd__shared_memory();
    char *own = yd__shared_memory() +
                yd__tile_offset<YD__TILE_LINE_PACKS>(yd__tile_own_line(), yd__tile_own_pack());
#pragma unroll 1
    for (int step = 0; step < stages - 1; step++) {
        if (step < steps) loader.fetch(own + step * Tile::stage_bytes);
        yd__copy_commit();
    }
    const int last = (stages - 1) * Tile::stage_bytes;
#pragma unroll 1
    for (int left = steps, reading = 0, writing = last; left > 0; left--) {
        yd__tile_wait(loader, stages, own + reading);
        if (left >= stages) loader.fetch(own + writing);
        yd__copy_commit();
#pragma unroll 1
        for (int pack = 0; pack < YD__TILE_LINE_PACKS; pack++)
            yd__fma_multiply<Tile>(ring + reading, pack, sums);
        writing = reading;
        reading = reading == last ? 0 : reading + Tile::stage_bytes;
    }
}

/* Straight from the registers: four neighbouring lanes fill a sector of 32 bytes. */
template <typename Tile>
YD__ON_DEVICE void yd__fma_store(const typename Tile::sums &sums, const yd__view &target,
                                 const yd__conv_epilogue &epilogue, int cells, int first_cell,
                                 int first_channel)
{
    constexpr int pairs = Tile::warp_columns / 8;
    const int lane = (int)threadIdx.x % YD__WARP;
    const int first = first_channel + Tile::warp_column() + lane % 4 * 2;
#pragma unroll
    for (int row = 0; row < Tile::warp_rows / 8; row++) {
        const int cell = first_cell + Tile::warp_row() + 8 * row + lane / 4;
        if (cell >= cells) return;
        float values[2 * pairs];
#pragma unroll
        for (int i = 0; i < 2 * pairs; i++) values[i] = sums[row / 2][i / 2][row % 2 * 2 + i % 2];
        yd__activate(epilogue.activation, values);
#pragma unroll
        for (int j = 0; j < pairs; j++) {
            const int channel = first + 8 * j;
            if (channel >= target.c) break;
            float pair[2] = {values[2 * j], values[2 * j + 1]};
            if (epilogue.residual.data)
                yd__add_pack(yd__load_pack<2>(yd__view_at<float>(epilogue.residual, cell, channel)),
                             pair);
            yd__conv_store_lanes(yd__view_at<float>(target, cell, channel),
                                 yd__pack_of<float>(pair), target.c - channel);
        }
    }
}

/* One tile, with its epilogue.
 * Repeats: an output's terms are added in the order of its patch, whatever the tile and the batch.
 * Checked: against the simple algorithm at start-up, and against the CPU in the op table. */
template <typename Tile>
static __global__ void __launch_bounds__(YD__TILE_THREADS, Tile::min_blocks)
    yd__fma_kernel(const yd__tensor_job job)
{
    const yd__conv_digits block = yd__conv_digits_of((int)blockIdx.x, job.blocks);
    const yd__cuda_igemm &igemm = job.igemms[0].igemm;
    const int first_cell = block.high * Tile::rows, first_channel = block.low * Tile::columns;
    typename Tile::sums sums = {};
    yd__tensor_loader<float, Tile> loader(job.igemms[0], first_cell, first_channel);
    yd__fma_mainloop(loader, YD__CEIL_DIV(igemm.length, YD__FMA_STEP), job.stages, sums);
    yd__tensor_scale<Tile>(sums, job.epilogue, first_channel, igemm.target.c);
    yd__fma_store<Tile>(sums, igemm.target, job.epilogue, igemm.cells, first_cell, first_channel);
}

template <typename Tile> static constexpr auto yd__fma_entry()
{
    return yd__fma_kernel<Tile>;
}

void yd__fma_fprop(yd__cuda *cuda, const yd__conv_op *op, int tile)
{
    static void (*const kernels[YD__CONV_TILES])(yd__tensor_job) = YD__TENSOR_TILES(yd__fma_entry);
    yd__tensor_job job = {};
    job.igemms[0].igemm = yd__conv_forward_igemm(cuda, op);
    job.epilogue = yd__conv_forward_epilogue(op);
    const int blocks = yd__tensor_complete(cuda, &job, 1, tile).blocks;
    const int steps = YD__CEIL_DIV(job.igemms[0].igemm.length, YD__FMA_STEP);
    yd__cuda_launch(cuda, "conv_forward on the FMA units", kernels[tile], dim3((unsigned)blocks),
                    YD__TILE_THREADS,
                    yd__tile_ring_bytes(cuda, yd__tensor_igemm_shape(tile), steps), job);
}

/* ======== src/cuda/infer/conv_igemm.cu ======== */


static yd__cuda_igemm yd__conv_igemm_of(yd__igemm_axis y, yd__igemm_axis x, const yd__view &source,
                                        const yd__view &target, int depth)
{
    const int rows = yd__igemm_cells(&y, target.h);
    const int columns = yd__igemm_cells(&x, target.w);
    yd__cuda_igemm igemm = {};
    igemm.y = y;
    igemm.x = x;
    igemm.source = source;
    igemm.target = target;
    igemm.grid = yd__conv_radices_of(columns, rows);
    igemm.cells = target.n * rows * columns;
    igemm.depth = depth;
    igemm.length = y.taps * x.taps * depth;
    return igemm;
}

yd__cuda_igemm yd__conv_forward_igemm(const yd__cuda *cuda, const yd__conv_op *op)
{
    const yd__igemm_axis y = yd__igemm_forward_axis(&op->conv);
    yd__igemm_axis x = y;
    yd__view source = op->x;
    const yd__conv_layout layout = yd__conv_layout_of(cuda, op->conv);
    int depth = layout.depth;
    x.taps = layout.columns;
    x.source_start -= layout.lead;
    /* The image becomes one of half the width and eight channels. Its padding is zeros. */
    if (yd__conv_reads_pairs(yd__conv_pack_lanes(cuda), op->conv) && source.pitch == depth &&
        source.w % 2 == 0) {
        x.taps /= 2;
        x.source_start /= 2;
        x.source_step /= 2;
        source.w /= 2;
        source.c = source.pitch = depth *= 2;
    }
    yd__cuda_igemm igemm = yd__conv_igemm_of(y, x, source, op->y, depth);
    igemm.weights = (const char *)op->packed;
    igemm.weight_pitch = igemm.length;
    return igemm;
}

yd__cuda_igemm yd__conv_backward_igemm(const yd__cuda *cuda, const yd__conv_op *op, int phase)
{
    const yd__conv_layout layout = yd__conv_layout_of(cuda, op->conv);
    const auto down = [op](int of) {
        return yd__igemm_backward_axis(&op->conv, of / op->conv.stride);
    };
    const auto across = [op](int of) {
        return yd__igemm_backward_axis(&op->conv, of % op->conv.stride);
    };
    size_t taps_before = 0;
    for (int earlier = 0; earlier < phase; earlier++)
        taps_before += down(earlier).taps * across(earlier).taps;
    yd__cuda_igemm igemm =
        yd__conv_igemm_of(down(phase), across(phase), op->y, op->x, layout.backward_depth);
    if (op->packed)
        igemm.weights = (const char *)op->packed + layout.backward_offset +
                        taps_before * igemm.depth * cuda->device.element_bytes;
    igemm.weight_pitch = layout.kernel * layout.kernel * igemm.depth;
    return igemm;
}

/* ======== src/cuda/infer/conv_packing.cu ======== */

/* Packs convolutions' weights, into the layout that conv_igemm.cuh describes. */

enum {
    YD__PACKING_LANES = YD__CUDA_IMAGE_PITCH, /* every depth is a multiple of this */
    YD__PACKING_BLOCK_ITEMS = 8 * YD__CONV_THREADS
};

/* A yd__pack_op, small enough that all of them fit in a kernel's 4 KB of arguments. */
struct yd__packing_entry {
    const float *weights;
    char *packed;
    int in_channels, out_channels, groups;
    int end_block;
    uint16_t padding, dilation, stride;
    uint8_t kernel;
    bool backward;
};

struct yd__packing_job {
    yd__packing_entry entries[YD__MAX_PACK_OPS];
};
static_assert(sizeof(yd__packing_job) <= 4096, "a kernel takes no more");

YD__PORTABLE yd__conv yd__packing_conv(const yd__packing_entry &entry)
{
    return {entry.in_channels, entry.out_channels, entry.kernel, entry.stride,
            entry.padding,     entry.dilation,     entry.groups};
}

/* Of YD__PACKING_LANES weights each: the forward pass's, or the data gradient's. */
YD__PORTABLE int yd__packing_items(const yd__packing_entry &entry, const yd__conv_layout &layout,
                                   bool backward)
{
    const bool is_depthwise = layout.backward_offset == 0;
    if (!backward)
        return is_depthwise
                   ? 0
                   : layout.out_channels * layout.taps * (layout.depth / YD__PACKING_LANES);
    if (!entry.backward && !is_depthwise) return 0;
    return layout.in_channels * layout.kernel * layout.kernel *
           (layout.backward_depth / YD__PACKING_LANES);
}

/* Where the data gradient reads a tap: after the taps of all earlier phases. */
YD__ON_DEVICE int yd__packing_backward_place(const yd__conv &conv, int tap)
{
    /* Along one axis: the taps of earlier phases, those of its own, and those read before it. */
    struct counts {
        int earlier, own, before;
    };
    const auto along = [&](int at) {
        const auto phase_of = [&](int of) {
            return ((of * conv.dilation - conv.padding) % conv.stride + conv.stride) % conv.stride;
        };
        counts taps = {};
        for (int other = 0; other < conv.kernel; other++) {
            taps.earlier += phase_of(other) < phase_of(at);
            taps.own += phase_of(other) == phase_of(at);
            taps.before += phase_of(other) == phase_of(at) && other > at;
        }
        return taps;
    };
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a kernel has at least one tap */
    const counts y = along(tap / conv.kernel), x = along(tap % conv.kernel);
    return y.earlier * conv.kernel + y.own * x.earlier + y.before * x.own + x.before;
}

/* Rounds and reorders weights. Items follow the order of the source, whose reads then coalesce.
 * Launch:  each entry has the blocks up to its end_block. Shared memory has a byte per tap. */
template <typename T>
static __global__ void __launch_bounds__(YD__CONV_THREADS)
    yd__packing_kernel(const yd__packing_job job)
{
    constexpr int N = YD__PACKING_LANES;
    int index = 0;
    while (job.entries[index].end_block <= (int)blockIdx.x) index++;
    const yd__packing_entry entry = job.entries[index];
    const yd__conv conv = yd__packing_conv(entry);
    const yd__conv_layout layout = yd__conv_layout_for(yd__pack_lanes<T>, conv);
    const int kernel_taps = conv.kernel * conv.kernel, thread = (int)threadIdx.x;
    uint8_t *places = (uint8_t *)yd__shared_memory();
    if (thread < kernel_taps)
        places[thread] =
            (uint8_t)(yd__conv_is_depthwise(conv) ? thread
                                                  : yd__packing_backward_place(conv, thread));
    __syncthreads();

    const unsigned forward_items = yd__packing_items(entry, layout, false);
    const unsigned start = (entry.end_block - 1 - blockIdx.x) * YD__PACKING_BLOCK_ITEMS;
    const unsigned end = min(start + YD__PACKING_BLOCK_ITEMS,
                             forward_items + yd__packing_items(entry, layout, true));
    for (unsigned item = start + thread; item < end; item += YD__CONV_THREADS) {
        const bool backward = item >= forward_items;
        const int taps = backward ? kernel_taps : layout.taps,
                  depth = backward ? layout.backward_depth : layout.depth;
        const int own = (int)(backward ? item - forward_items : item),
                  across = backward ? layout.in_channels : depth / N;
        const int low = own % taps, middle = own / taps % across, high = own / taps / across;
        const int row = backward ? middle : high, first = (backward ? high : middle) * N;
        const int tap = backward ? low : yd__conv_kernel_tap(layout, low);
        float values[N];
#pragma unroll
        for (int i = 0; i < N; i++) {
            const int in = backward ? row : first + i, out = backward ? first + i : row;
            const int64_t source = yd__conv_weight_index(layout, out, in, tap);
            values[i] = source >= 0 ? entry.weights[source] : 0;
        }
        T *packed = (T *)(entry.packed + (backward ? layout.backward_offset : 0));
        yd__store_floats(
            packed + ((size_t)row * taps + (backward ? places[low] : low)) * depth + first, values);
    }
}

size_t yd__cuda_packed_bytes(yd__device *device, const yd__conv *conv)
{
    return yd__conv_layout_of(yd__cuda_of(device), *conv).bytes;
}

void yd__cuda_pack(yd__device *device, const yd__pack_op *ops, int count)
{
    yd__cuda *cuda = yd__cuda_of(device);
    yd__packing_job job = {};
    int blocks = 0;
    for (int i = 0; i < count; i++) {
        const yd__conv &conv = ops[i].conv;
        const yd__conv_layout layout = yd__conv_layout_of(cuda, conv);
        yd__packing_entry &entry = job.entries[i];
        entry = {ops[i].weights,
                 (char *)ops[i].packed,
                 conv.in_channels,
                 conv.out_channels,
                 conv.groups,
                 0,
                 (uint16_t)conv.padding,
                 (uint16_t)conv.dilation,
                 (uint16_t)conv.stride,
                 (uint8_t)conv.kernel,
                 ops[i].backward};
        const size_t items = (size_t)yd__packing_items(entry, layout, false) +
                             yd__packing_items(entry, layout, true);
        entry.end_block = blocks += (int)YD__CEIL_DIV(items, YD__PACKING_BLOCK_ITEMS);
    }
    yd__cuda_by_element(cuda, [&](auto element) {
        yd__cuda_launch(cuda, "pack", yd__packing_kernel<decltype(element)>, dim3(blocks),
                        YD__CONV_THREADS, YD__MAX_KERNEL * YD__MAX_KERNEL, job);
    });
}

/* ======== src/cuda/infer/conv_reduce.cu ======== */


yd__accumulator yd__accumulator_begin(yd__cuda *cuda, void *own, void *workspace, int channels)
{
    if (!own) yd__cuda_zero(&cuda->device, workspace, yd__accumulator_bytes(channels));
    return yd__accumulator_of(own, workspace, channels);
}

yd__accumulator yd__conv_begin_stats(yd__cuda *cuda, const yd__conv_op *op)
{
    if (!op->stats && !op->accumulator) return {};
    return yd__accumulator_begin(cuda, op->accumulator, op->workspace, op->y.c);
}

static __global__ void yd__reduce_totals_kernel(yd__accumulator sums, double *stats)
{
    const int c = yd__conv_first_item(), which = (int)blockIdx.y;
    if (c < sums.channels) stats[which * sums.channels + c] = yd__accumulator_total(sums, which, c);
}

void yd__conv_finish_stats(yd__cuda *cuda, const yd__conv_op *op)
{
    if (!op->stats) return;
    yd__cuda_launch(cuda, "conv_forward's sums", yd__reduce_totals_kernel,
                    dim3(YD__CEIL_DIV(op->y.c, YD__CONV_THREADS), 2), YD__CONV_THREADS, 0,
                    yd__accumulator_of(op->accumulator, op->workspace, op->y.c), op->stats);
}

/* Launch:  x is the slab of pixels, and y a group of `width` packs. */
template <typename T, int N>
static __global__ void __launch_bounds__(YD__CONV_THREADS)
    yd__reduce_channels_kernel(yd__view view, int width, yd__accumulator to)
{
    const int thread = (int)threadIdx.x, lanes = YD__CONV_THREADS / width;
    const int first = ((int)blockIdx.y * width + thread % width) * N;
    const int pixels = first < view.c ? view.n * view.h * view.w : 0;
    float sums[2 * N] = {};
#pragma unroll 4
    for (int pixel = (int)blockIdx.x * lanes + thread / width; pixel < pixels;
         pixel += (int)gridDim.x * lanes) {
        float values[N];
        yd__load_floats(yd__view_at<T>(view, pixel, first), values);
#pragma unroll
        for (int i = 0; i < N; i++) {
            sums[i] += values[i];
            sums[N + i] += values[i] * values[i];
        }
    }
    yd__reduce_stats(sums, width, to);
}

void yd__conv_sum_channels(yd__cuda *cuda, const yd__view &y, const yd__accumulator &sums)
{
    if (!sums.words) return;
    const int slabs =
        YD__MIN(YD__CEIL_DIV(yd__conv_pixels(y), YD__CONV_THREADS), 8 * cuda->gpu.multiprocessors);
    yd__cuda_by_packing(
        cuda, [&](auto) { return yd__conv_is_aligned(cuda, y); },
        [&](auto packing) {
            constexpr int N = decltype(packing)::lanes;
            const int packs = YD__CEIL_DIV(y.c, N);
            int width = 1;
            while (width < packs && width < 16) width *= 2;
            yd__cuda_launch(cuda, "a convolution's channel sums",
                            yd__reduce_channels_kernel<typename decltype(packing)::type, N>,
                            dim3((unsigned)slabs, (unsigned)YD__CEIL_DIV(packs, width)),
                            YD__CONV_THREADS, yd__reduce_shared_bytes(2 * N, YD__CONV_THREADS), y,
                            width, sums);
        });
}

/* ======== src/cuda/infer/conv_simple.cu ======== */


/* ======== src/cuda/infer/conv_simple.cuh ======== */

/* Convolutions straight from their definition, a thread per result. They take any shape that is not
 * depthwise, and are what the fast algorithms are checked against: so they share no geometry with
 * those, and read only the forward weights. */
#ifndef YD__CUDA_INFER_CONV_SIMPLE_CUH
#define YD__CUDA_INFER_CONV_SIMPLE_CUH

struct yd__simple_job {
    yd__conv conv;
    yd__view x, y;
    const void *weights;
    yd__conv_layout layout;
};

static inline yd__simple_job yd__simple_job_of(const yd__cuda *cuda, const yd__conv_op *op)
{
    return {op->conv, op->x, op->y, op->packed, yd__conv_layout_of(cuda, op->conv)};
}

struct yd__simple_place {
    int image, y, x;
};

YD__ON_DEVICE yd__simple_place yd__simple_place_of(const yd__view &view, int pixel)
{
    return {pixel / view.w / view.h, pixel / view.w % view.h, pixel % view.w};
}

/* NULL outside the view. */
template <typename T>
YD__ON_DEVICE const T *yd__simple_at(const yd__view &view, yd__simple_place place, int channel)
{
    if (!yd__conv_is_inside(view, place.y, place.x)) return nullptr;
    return yd__view_at<T>(view, (place.image * view.h + place.y) * view.w + place.x, channel);
}

/* The input that a tap of an output reads. */
YD__ON_DEVICE yd__simple_place yd__simple_input(const yd__conv &conv, yd__simple_place output,
                                                int down, int across)
{
    return {output.image, output.y * conv.stride - conv.padding + down * conv.dilation,
            output.x * conv.stride - conv.padding + across * conv.dilation};
}

/* Of the first in channel of the output's group. */
YD__ON_DEVICE size_t yd__simple_weight_index(const yd__simple_job &job, int out, int down,
                                             int across)
{
    const yd__conv_layout &layout = job.layout;
    const int tap = down * layout.columns + layout.lead + across;
    return ((size_t)out * layout.taps + tap) * layout.depth +
           out / layout.group_out * layout.group_in;
}

#endif

/* ======== src/cuda/infer/conv_simple.cu, continued ======== */

template <typename T>
YD__ON_DEVICE float yd__simple_output(const yd__simple_job &job, int pixel, int out)
{
    const yd__simple_place output = yd__simple_place_of(job.y, pixel);
    float sum = 0;
    for (int down = 0; down < job.conv.kernel; down++) {
        for (int across = 0; across < job.conv.kernel; across++) {
            const T *x = yd__simple_at<T>(job.x, yd__simple_input(job.conv, output, down, across),
                                          out / job.layout.group_out * job.layout.group_in);
            const T *weights =
                (const T *)job.weights + yd__simple_weight_index(job, out, down, across);
            for (int in = 0; x && in < job.layout.group_in; in++)
                sum += yd__to_float(x[in]) * yd__to_float(weights[in]);
        }
    }
    return sum;
}

template <typename T>
YD__ON_DEVICE float yd__simple_input_gradient(const yd__simple_job &job, int pixel, int in)
{
    const yd__conv &conv = job.conv;
    const yd__simple_place input = yd__simple_place_of(job.x, pixel);
    const int first_out = in / job.layout.group_in * job.layout.group_out;
    const size_t filter = (size_t)job.layout.taps * job.layout.depth;
    float sum = 0;
    for (int down = 0; down < conv.kernel; down++) {
        for (int across = 0; across < conv.kernel; across++) {
            const int y = input.y + conv.padding - down * conv.dilation;
            const int x = input.x + conv.padding - across * conv.dilation;
            if (y % conv.stride != 0 || x % conv.stride != 0) continue;
            const T *gradient =
                yd__simple_at<T>(job.y, {input.image, y / conv.stride, x / conv.stride}, first_out);
            const T *weights = (const T *)job.weights +
                               yd__simple_weight_index(job, first_out, down, across) +
                               in % job.layout.group_in;
            for (int out = 0; gradient && out < job.layout.group_out; out++)
                sum += yd__to_float(gradient[out]) * yd__to_float(weights[out * filter]);
        }
    }
    return sum;
}

/* The forward pass or the data gradient, as a grid-stride loop over the target's elements. */
template <typename T>
static __global__ void yd__simple_kernel(yd__simple_job job, yd__conv_epilogue epilogue,
                                         bool forward)
{
    const yd__view target = forward ? job.y : job.x;
    const size_t count = (size_t)target.n * target.h * target.w * target.c;
    for (size_t item = yd__conv_first_item(); item < count; item += yd__conv_item_stride()) {
        const int pixel = (int)(item / target.c), channel = (int)(item % target.c);
        float value[1] = {forward ? yd__simple_output<T>(job, pixel, channel)
                                  : yd__simple_input_gradient<T>(job, pixel, channel)};
        if (epilogue.scale) value[0] *= epilogue.scale[channel];
        if (epilogue.shift) value[0] += epilogue.shift[channel];
        yd__activate(epilogue.activation, value);
        if (epilogue.residual.data)
            value[0] += yd__to_float(*yd__view_at<T>(epilogue.residual, pixel, channel));
        yd__store_floats(yd__view_at<T>(target, pixel, channel), value);
    }
}

static void yd__simple_run(yd__cuda *cuda, const yd__conv_op *op, const yd__conv_epilogue &epilogue,
                           bool forward)
{
    const yd__view &target = forward ? op->y : op->x;
    yd__cuda_by_element(cuda, [&](auto element) {
        yd__cuda_launch(cuda, forward ? "the simple conv_forward" : "the simple conv_backward_data",
                        yd__simple_kernel<decltype(element)>,
                        yd__conv_grid(cuda, (size_t)yd__conv_pixels(target) * target.c),
                        YD__CONV_THREADS, 0, yd__simple_job_of(cuda, op), epilogue, forward);
    });
}

void yd__simple_fprop(yd__cuda *cuda, const yd__conv_op *op)
{
    yd__simple_run(cuda, op, yd__conv_forward_epilogue(op), true);
}

void yd__simple_dgrad(yd__cuda *cuda, const yd__conv_op *op)
{
    yd__simple_run(cuda, op, yd__conv_backward_epilogue(op), false);
}

/* ======== src/cuda/infer/conv_tensor.cu ======== */

/* The forward pass on tensor cores. */

struct yd__fprop_job {
    yd__tensor_job tensor;
    yd__accumulator stats; /* optional */
};

/* Neighbouring threads store neighbouring packs. Each has four residuals in flight at a time. */
template <typename T, typename Tile>
YD__ON_DEVICE void yd__tensor_store(const yd__cuda_igemm &igemm, const yd__conv_epilogue &epilogue,
                                    int first_cell, int first_channel)
{
    constexpr int N = YD__TILE_LANES, packs = Tile::columns / N, apart = YD__TILE_THREADS / packs,
                  batch = 4;
    const int column = (int)threadIdx.x % packs * N, channel = first_channel + column;
    const int rows = channel < igemm.target.c ? min(igemm.cells - first_cell, (int)Tile::rows) : 0;
    const bool adds = epilogue.residual.data != nullptr;
#pragma unroll 1
    for (int first = (int)threadIdx.x / packs; first < rows; first += batch * apart) {
        int pixels[batch];
        yd__pack<T> residuals[batch] = {};
#pragma unroll
        for (int i = 0; i < batch; i++) {
            pixels[i] = first_cell + first + i * apart;
            if (adds && first + i * apart < rows)
                residuals[i] =
                    yd__load_pack<N>(yd__view_at<T>(epilogue.residual, pixels[i], channel));
        }
#pragma unroll
        for (int i = 0; i < batch; i++) {
            if (first + i * apart >= rows) break;
            yd__pack<T> pack =
                yd__load_pack<N>(yd__tensor_staged<T, Tile>(first + i * apart, column));
            if (adds || epilogue.activation.kind != YD__ACT_NONE) {
                float values[N];
                yd__unpack(pack, values);
                yd__activate(epilogue.activation, values);
                if (adds) yd__add_pack(residuals[i], values);
                pack = yd__pack_of<T>(values);
            }
            yd__conv_store_lanes(yd__view_at<T>(igemm.target, pixels[i], channel), pack,
                                 igemm.target.c - channel);
        }
    }
}

/* BN's sums of the staged tile, and so of the values as they are stored. A thread takes a pair of
 * channels over every few rows, of which those past the last cell are zeros. */
template <typename T, typename Tile>
YD__ON_DEVICE void yd__tensor_sum_staged(const yd__accumulator &to, int first_channel)
{
    constexpr int pairs = Tile::columns / 2, groups = YD__TILE_THREADS / pairs;
    const int group = (int)(threadIdx.x / pairs), column = (int)(threadIdx.x % pairs) * 2;
    float sums[2] = {}, squares[2] = {};
#pragma unroll 16
    for (int i = 0; i < Tile::rows / groups; i++) {
        float values[2];
        yd__load_floats(yd__tensor_staged<T, Tile>(i * groups + group, column), values);
#pragma unroll
        for (int e = 0; e < 2; e++) {
            sums[e] += values[e];
            squares[e] += values[e] * values[e];
        }
    }
    __syncthreads();
    float *shared = (float *)yd__shared_memory(); /* (group, power, column) */
    yd__store_floats(shared + 2 * group * Tile::columns + column, sums);
    yd__store_floats(shared + (2 * group + 1) * Tile::columns + column, squares);
    __syncthreads();
    for (int i = (int)threadIdx.x; i < 2 * Tile::columns; i += YD__TILE_THREADS) {
        float sum = 0;
#pragma unroll
        for (int other = 0; other < groups; other++) sum += shared[2 * other * Tile::columns + i];
        const int channel = first_channel + i % Tile::columns;
        if (channel < to.channels) yd__accumulator_add(to, i / Tile::columns, channel, sum);
    }
}

/* One tile, with its epilogue.
 * Repeats: an output's terms are added in the order of its patch, whatever the tile and the batch.
 * Checked: against the simple algorithm at start-up, and against the CPU in the op table. */
template <typename T, typename Tile>
static __global__ void __launch_bounds__(YD__TILE_THREADS, Tile::min_blocks)
    yd__fprop_kernel(const yd__fprop_job fprop)
{
    const yd__tensor_job &job = fprop.tensor;
    const yd__conv_digits block = yd__conv_digits_of((int)blockIdx.x, job.blocks);
    const yd__cuda_igemm &igemm = job.igemms[0].igemm;
    const int first_cell = block.high * Tile::rows, first_channel = block.low * Tile::columns;
    typename Tile::sums sums = {};
    yd__tensor_loader<T, Tile> loader(job.igemms[0], first_cell, first_channel);
    yd__tile_mainloop<T, Tile, false>(loader, YD__CEIL_DIV(igemm.length, YD__TILE_STEP), job.stages,
                                      sums);

    if (job.epilogue.scale || job.epilogue.shift)
        yd__tensor_scale<Tile>(sums, job.epilogue, first_channel, igemm.target.c);
    yd__tensor_stage<T, Tile>(sums);
    __syncthreads();
    yd__tensor_store<T, Tile>(igemm, job.epilogue, first_cell, first_channel);
    if (fprop.stats.words) yd__tensor_sum_staged<T, Tile>(fprop.stats, first_channel);
}

template <typename Tile> static constexpr yd__tile_kernel<yd__fprop_job> yd__fprop_entry()
{
    return {{Tile::rows, Tile::columns},
            Tile::min_blocks,
            yd__fprop_kernel<__half, Tile>,
            yd__fprop_kernel<__nv_bfloat16, Tile>};
}

static const yd__tile_kernel<yd__fprop_job> yd__fprop_kernels[YD__CONV_TILES] =
    YD__TENSOR_TILES(yd__fprop_entry);

int yd__tensor_igemm_tile(const yd__cuda *cuda, const yd__view &target)
{
    return yd__tile_choose(yd__fprop_kernels, yd__conv_pixels(target), target.c,
                           cuda->gpu.multiprocessors);
}

yd__conv_tile_shape yd__tensor_igemm_shape(int tile)
{
    return yd__fprop_kernels[tile].shape;
}

yd__tensor_grid yd__tensor_complete(const yd__cuda *cuda, yd__tensor_job *job, int count, int tile)
{
    const yd__conv_tile_shape shape = yd__tensor_igemm_shape(tile);
    int cells = 0, length = 0;
    for (int i = 0; i < count; i++) {
        const yd__cuda_igemm &igemm = job->igemms[i].igemm;
        job->igemms[i].patch =
            yd__conv_radices_of(igemm.depth / yd__conv_pack_lanes(cuda), igemm.x.taps);
        cells = YD__MAX(cells, igemm.cells);
        length = YD__MAX(length, igemm.length);
    }
    const int across = YD__CEIL_DIV(job->igemms[0].igemm.target.c, shape.columns);
    job->blocks = yd__conv_radices_of(across, count);
    job->stages = yd__tile_stages(cuda);
    const size_t ring = yd__tile_ring_bytes(cuda, shape, YD__CEIL_DIV(length, YD__TILE_STEP));
    const size_t staged = cuda->device.element_bytes * shape.rows * shape.columns;
    return {YD__CEIL_DIV(cells, shape.rows) * count * across, YD__MAX(ring, staged)};
}

void yd__tensor_fprop(yd__cuda *cuda, const yd__conv_op *op, int tile)
{
    yd__fprop_job job = {};
    job.tensor.igemms[0].igemm = yd__conv_forward_igemm(cuda, op);
    job.tensor.epilogue = yd__conv_forward_epilogue(op);
    job.stats = yd__conv_begin_stats(cuda, op);
    const yd__tensor_grid grid = yd__tensor_complete(cuda, &job.tensor, 1, tile);
    yd__tile_launch(cuda, "conv_forward on tensor cores", yd__fprop_kernels[tile], grid.blocks,
                    grid.shared_bytes, job);
}

/* ======== src/cuda/infer/cublas.cu ======== */


/* cuBLAS has a runtime of its own, so the other major release serves too. PyTorch's is often not
 * the toolkit's. */
static yd_status yd__cublas_open(void **library, yd_error *err)
{
    const char *const names[] = {"libcublas.so.12", "libcublas.so.13"};
    const char *symbol = "cublasGetStatusString";
    const int own = CUDART_VERSION >= 13000;
    yd_error unread;
    if (YD__LIBRARY_OPEN(names[own], symbol, library, err) == YD_OK) return YD_OK;
    return YD__LIBRARY_OPEN(names[!own], symbol, library, &unread);
}

yd_status yd__cublas_load(yd__cublas *functions, yd_error *err)
{
    void *library;
    YD__TRY(yd__cublas_open(&library, err));
    YD__CUBLAS_FUNCTIONS(YD__LIBRARY_BIND)
    functions->origin = {0, 0, 0, yd__library_path((void *)functions->create)};
    functions->get_property(MAJOR_VERSION, &functions->origin.major);
    functions->get_property(MINOR_VERSION, &functions->origin.minor);
    functions->get_property(PATCH_LEVEL, &functions->origin.patch);
    return YD_OK;
}

/* ======== src/cuda/infer/decode.cu ======== */

/* Decoding takes three kernels. The first finds each prediction's best score. The second picks each
 * image's predictions in order, and leaves in each row a note of whose it is. The third fills the
 * rows. All but the second can spread one image over the whole GPU. */

/* ======== src/cuda/infer/distance.cuh ======== */

/* The softmax of one side of an anchor-free box, for decoding and for the loss. */
#ifndef YD__CUDA_INFER_DISTANCE_CUH
#define YD__CUDA_INFER_DISTANCE_CUH

/* The largest of `count` adjacent elements. */
template <typename T> YD__ON_DEVICE float yd__largest_element(const T *elements, int count)
{
    constexpr int N = yd__pack_lanes<T>;
    const int packed = (uintptr_t)elements % YD__PACK_BYTES == 0 ? count / N * N : 0;
    float largest = yd__to_float(elements[0]), values[N];
    for (int first = 0; first < packed; first += N) {
        yd__load_floats(elements + first, values);
#pragma unroll
        for (int i = 0; i < N; i++) largest = fmaxf(largest, values[i]);
    }
    for (int i = packed; i < count; i++) largest = fmaxf(largest, yd__to_float(elements[i]));
    return largest;
}

template <typename T> YD__ON_DEVICE yd__side_softmax yd__side_softmax_at(const T *bins, int reg_max)
{
    constexpr int N = yd__pack_lanes<T>;
    const int packed = (uintptr_t)bins % YD__PACK_BYTES == 0 ? reg_max / N * N : 0;
    yd__side_softmax softmax = {yd__largest_element(bins, reg_max), 0, 0};
    for (int first = 0; first < packed; first += N) {
        float values[N];
        yd__load_floats(bins + first, values);
#pragma unroll
        for (int i = 0; i < N; i++) yd__side_add_bin(&softmax, first + i, values[i]);
    }
    for (int bin = packed; bin < reg_max; bin++)
        yd__side_add_bin(&softmax, bin, yd__to_float(bins[bin]));
    return softmax;
}

template <typename T> YD__ON_DEVICE T *yd__cell_at(const yd__view &view, int image, yd__cell cell)
{
    return (T *)view.data + yd__cell_offset(&view, image, cell);
}

template <typename T>
YD__ON_DEVICE float yd__predicted_distance(const yd__head_outputs &heads, int image, yd__cell cell,
                                           int side)
{
    const int reg_max = yd__reg_max(&heads);
    const T *bins = yd__cell_at<T>(heads.levels[cell.level], image, cell) + side * reg_max;
    return yd__side_distance(yd__side_softmax_at(bins, reg_max), reg_max);
}

#endif

/* ======== src/cuda/infer/decode.cu, continued ======== */

enum {
    YD__PICK_THREADS = 1024,
    YD__FILL_THREADS = 256,
    YD__FILL_WARPS = YD__FILL_THREADS / YD__WARP,
    YD__FILL_MIN_BLOCKS = 4 /* blocks per multiprocessor */
};

/* Where a row holds its note. */
enum { YD__NOTE_LEVEL, YD__NOTE_ANCHOR, YD__NOTE_Y, YD__NOTE_X };

YD__ON_DEVICE float *yd__decode_row(const yd__decode_op &op, int image, int row)
{
    return op.rows +
           (image * yd__image_predictions(&op.heads) + row) * yd__prediction_size(&op.heads);
}

template <typename T>
YD__ON_DEVICE const T *yd__decode_logits(const yd__head_outputs &heads, int image, int level,
                                         int anchor, int y, int x)
{
    const yd__view *view = &heads.levels[level];
    return (const T *)view->data + yd__anchor_offset(&heads, view, image, anchor, y, x);
}

/* Numbers the block's threads that are `kept`, from `count` on, and moves that past them. */
YD__ON_DEVICE int yd__decode_number(bool kept, int &count)
{
    static_assert(YD__PICK_THREADS == YD__WARP * YD__WARP, "a lane reads each warp's count");
    int *counts = (int *)yd__shared_memory();
    const unsigned lane = threadIdx.x % YD__WARP, warp = threadIdx.x / YD__WARP;
    const unsigned lanes = __ballot_sync(YD__WHOLE_WARP, kept);
    if (lane == 0) counts[warp] = __popc(lanes);
    __syncthreads();
    const int theirs = counts[lane];
    __syncthreads();
    const int number =
        count + yd__warp_sum(lane < warp ? theirs : 0) + __popc(lanes & ((1u << lane) - 1));
    count += yd__warp_sum(theirs);
    return number;
}

/* A prediction's best score, or any other that is not above the threshold if that is not. */
template <typename T>
YD__ON_DEVICE float yd__decode_score(const yd__decode_op &op, int image, int prediction)
{
    const yd__head_outputs &heads = op.heads;
    if (heads.classes[0].data) {
        const yd__cell cell = yd__cell_of_point(&heads, prediction);
        const T *logits = yd__cell_at<T>(heads.classes[cell.level], image, cell);
        return yd__sigmoid(yd__largest_element(logits, heads.class_count));
    }
    int level = 0;
    for (; prediction >= (int)yd__level_predictions(&heads, level); level++)
        prediction -= (int)yd__level_predictions(&heads, level);
    const int height = heads.levels[level].h, width = heads.levels[level].w;
    const T *logits = yd__decode_logits<T>(heads, image, level, prediction / width / height,
                                           prediction / width % height, prediction % width);
    const float object = yd__sigmoid(yd__to_float(logits[YD__PRED_OBJECT]));
    if (!(object > op.threshold)) return object;
    return object * yd__sigmoid(yd__largest_element(logits + YD__PRED_CLASSES, heads.class_count));
}

/* A thread for each prediction leaves its score in the objectness of the row that has its number,
 * where no note goes. The grid's x is the image. */
template <typename T>
static __global__ void __launch_bounds__(YD__FILL_THREADS) yd__decode_score_kernel(yd__decode_op op)
{
    const int image = (int)blockIdx.x;
    for (int i = (int)(blockIdx.y * YD__FILL_THREADS + threadIdx.x);
         i < (int)yd__image_predictions(&op.heads); i += gridDim.y * YD__FILL_THREADS)
        yd__decode_row(op, image, i)[YD__PRED_OBJECT] = yd__decode_score<T>(op, image, i);
}

/* A block per image. */
static __global__ void __launch_bounds__(YD__PICK_THREADS) yd__decode_pick_kernel(yd__decode_op op)
{
    const int image = (int)blockIdx.x;
    int count = 0, before = 0;
    for (int level = 0; level < op.heads.level_count; level++) {
        const int height = op.heads.levels[level].h, width = op.heads.levels[level].w;
        const int predictions = (int)yd__level_predictions(&op.heads, level);
        for (int first = 0; first < predictions; first += YD__PICK_THREADS) {
            const int prediction = first + (int)threadIdx.x;
            const int anchor = prediction / width / height, y = prediction / width % height,
                      x = prediction % width;
            const bool kept =
                prediction < predictions &&
                yd__decode_row(op, image, before + prediction)[YD__PRED_OBJECT] > op.threshold;
            const int number = yd__decode_number(kept, count);
            if (!kept) continue;
            float *note = yd__decode_row(op, image, number);
            note[YD__NOTE_LEVEL] = (float)level;
            note[YD__NOTE_ANCHOR] = (float)anchor;
            note[YD__NOTE_Y] = (float)y;
            note[YD__NOTE_X] = (float)x;
        }
        before += predictions;
    }
    if (threadIdx.x == 0) op.row_counts[image] = count;
}

/* The grid's x is the image, whose rows the warps take in turns. */
template <typename T>
static __global__ void __launch_bounds__(YD__FILL_THREADS) yd__decode_fill_kernel(yd__decode_op op)
{
    const int image = (int)blockIdx.x, lane = (int)threadIdx.x % YD__WARP,
              count = op.row_counts[image];
    for (int number = (int)(blockIdx.y * YD__FILL_WARPS + threadIdx.x / YD__WARP); number < count;
         number += (int)gridDim.y * YD__FILL_WARPS) {
        float *row = yd__decode_row(op, image, number);
        const int level = (int)row[YD__NOTE_LEVEL], anchor = (int)row[YD__NOTE_ANCHOR];
        const int y = (int)row[YD__NOTE_Y], x = (int)row[YD__NOTE_X];
        const T *logits = yd__decode_logits<T>(op.heads, image, level, anchor, y, x);
        for (int i = YD__PRED_OBJECT + lane; i < yd__prediction_size(&op.heads); i += YD__WARP)
            row[i] = yd__sigmoid(yd__to_float(logits[i]));
        __syncwarp(); /* the box replaces the note */
        if (lane > 0) continue;
        const float box[4] = {yd__to_float(logits[YD__PRED_X]), yd__to_float(logits[YD__PRED_Y]),
                              yd__to_float(logits[YD__PRED_W]), yd__to_float(logits[YD__PRED_H])};
        yd__anchor_decode_box(box, yd__anchor_size(&op.heads, level, anchor),
                              op.heads.strides[level], y, x, row);
    }
}

/* The same for the anchor-free head. A warp's first four lanes do the sides. */
template <typename T>
static __global__ void __launch_bounds__(YD__FILL_THREADS, 2)
    yd__decode_fill_points_kernel(yd__decode_op op)
{
    const int image = (int)blockIdx.x, lane = (int)threadIdx.x % YD__WARP,
              count = op.row_counts[image];
    for (int number = (int)(blockIdx.y * YD__FILL_WARPS + threadIdx.x / YD__WARP); number < count;
         number += (int)gridDim.y * YD__FILL_WARPS) {
        float *row = yd__decode_row(op, image, number);
        const yd__cell cell = {(int)row[YD__NOTE_LEVEL], (int)row[YD__NOTE_Y],
                               (int)row[YD__NOTE_X]};
        const T *logits = yd__cell_at<T>(op.heads.classes[cell.level], image, cell);
        for (int i = lane; i < op.heads.class_count; i += YD__WARP)
            row[YD__PRED_CLASSES + i] = yd__sigmoid(yd__to_float(logits[i]));
        const float own =
            lane < YD__SIDES ? yd__predicted_distance<T>(op.heads, image, cell, lane) : 0;
        float distances[YD__SIDES];
#pragma unroll
        for (int side = 0; side < YD__SIDES; side++)
            distances[side] = __shfl_sync(YD__WHOLE_WARP, own, side);
        __syncwarp(); /* the box replaces the note */
        if (lane == 0)
            yd__anchor_free_decode_box(distances, op.heads.strides[cell.level], cell.y, cell.x,
                                       row);
    }
}

static void yd__decode_run(yd__cuda *cuda, const yd__decode_op *op, bool has_anchors)
{
    const int images = op->heads.levels[0].n;
    if (images == 0) return;
    const dim3 grid(images, YD__CEIL_DIV(cuda->gpu.multiprocessors * YD__FILL_MIN_BLOCKS, images));
    yd__cuda_by_element(cuda, [&](auto element) {
        using T = decltype(element);
        yd__cuda_launch(cuda, "decode_score", yd__decode_score_kernel<T>, grid, YD__FILL_THREADS, 0,
                        *op);
        yd__cuda_launch(cuda, "decode_pick", yd__decode_pick_kernel, dim3(images), YD__PICK_THREADS,
                        YD__WARP * sizeof(int), *op);
        yd__cuda_launch(cuda, "decode_fill",
                        has_anchors ? yd__decode_fill_kernel<T> : yd__decode_fill_points_kernel<T>,
                        grid, YD__FILL_THREADS, 0, *op);
    });
}

void yd__cuda_decode(yd__device *device, const yd__decode_op *op)
{
    yd__decode_run(yd__cuda_of(device), op, true);
}

void yd__cuda_anchor_free_decode(yd__device *device, const yd__decode_op *op)
{
    yd__decode_run(yd__cuda_of(device), op, false);
}

/* ======== src/cuda/infer/driver.cu ======== */


/* ======== src/cuda/infer/driver.cuh ======== */

/* The way into the backend: its table, and the opening and closing of a device. */
#ifndef YD__CUDA_INFER_DRIVER_CUH
#define YD__CUDA_INFER_DRIVER_CUH

YD__SHARED yd_status yd__cuda_probe(int index, yd__precision *precision, yd_error *err);
YD__SHARED void yd__cuda_select(int index);

/* Opens a device for inference, and then calls `extend`, if given. That leaves its failure on the
 * device. */
YD__SHARED yd_status yd__cuda_open_with(const yd__device_settings *settings,
                                        void (*extend)(yd__cuda *cuda), yd__device **device,
                                        yd_error *err);

#endif

/* ======== src/cuda/infer/self_check.cuh ======== */

/* The start-up check: runs every fast kernel that this GPU and precision can pick, and compares it
 * with the simple algorithm.
 *
 * All inputs are -1, 0 or 1. Every sum is then a small integer, exact in any order and in any of
 * the element types, so results must be equal and there is no tolerance to argue about. Only
 * attention has one, for its softmax. */
#ifndef YD__CUDA_INFER_SELF_CHECK_CUH
#define YD__CUDA_INFER_SELF_CHECK_CUH

/* Checks one pass, and makes the algorithms that fail unusable. That also loads their kernels,
 * before NCCL runs beside them. */
YD__SHARED void yd__conv_self_check(yd__cuda *cuda, const yd__conv_runner &runner,
                                    size_t (*workspace)(yd__device *device, const yd__conv_op *op));

/* One run of a fast path, or of what replaces it. It owns its device memory. Two runs that make the
 * same calls get the same inputs. */
struct yd__check_sample {
    yd__cuda *cuda;
    void *blocks[24]; /* more than any run takes */
    int block_count;
    /* The results. Either may be absent. */
    yd__view elements;
    float *floats;
    int float_count;
};

/* These give NULL if the device has failed. A view is one image of -1, 0 and 1. The floats are -1
 * and 1, since a factor of 0 would hide a whole channel. */
YD__SHARED void *yd__check_alloc(yd__check_sample *sample, size_t bytes);
YD__SHARED yd__view yd__check_view(yd__check_sample *sample, int height, int width, int channels);
YD__SHARED float *yd__check_signs(yd__check_sample *sample, int count);
/* The inputs of attention's forward pass, and its outputs filled likewise. */
YD__SHARED yd__attention_op yd__check_attention_op(yd__check_sample *sample);

/* Calls `run` without the path and then with it, and rejects the path if the results differ. */
YD__SHARED void yd__check_path(yd__cuda *cuda, yd__fast_path path,
                               void (*run)(yd__check_sample *sample, int variant), int variant);
YD__SHARED void yd__check_forward_paths(yd__cuda *cuda);

#endif

/* ======== src/cuda/infer/driver.cu, continued ======== */

#include <stdio.h>

static constexpr yd__infer_ops yd__cuda_infer_ops = {
    YD__INFER_OPS(YD__CUDA_OP_ENTRY, YD__CUDA_QUERY_ENTRY)};

void yd__cuda_close(yd__device *device)
{
    yd__cuda *cuda = yd__cuda_of(device);
    bool is_idle = yd__cuda_drain(cuda);
    if (cuda->hooks) {
        is_idle = cuda->hooks->disconnect(cuda) && is_idle;
        cuda->hooks->release(cuda, is_idle);
    }
    if (is_idle && cuda->algos) yd__blas_close(cuda);
    yd__cuda_streams_close(cuda);
    yd__cuda_delete(cuda->algos);
    yd__cuda_delete(cuda);
}

enum { YD__CONV_PATCH_BYTES = 64 << 20 };

static bool yd__conv_has_tensor_cores(const yd__cuda *cuda)
{
    return (cuda->device.precision == YD__PRECISION_FP16 && cuda->gpu.architecture >= 75) ||
           (cuda->device.precision == YD__PRECISION_BF16 && cuda->gpu.architecture >= 80);
}

static yd_status yd__conv_force(yd__cuda *cuda, const char *name, yd_error *err)
{
    int algo = 0;
    while (algo < YD__CONV_ALGOS && strcmp(name, yd__conv_algo_name(algo)) != 0) algo++;
    if (algo == YD__CONV_ALGOS)
        return YD__FAIL(err, YD_ERR_ARG,
                        "a GPU has no kernels called '%s'; choose tensor, fma, cublas or simple",
                        name);
    if (algo == YD__CONV_TENSOR && !yd__conv_has_tensor_cores(cuda))
        return YD__FAIL(
            err, YD_ERR_ARG,
            "the tensor kernels need --precision fp16 and sm_75, or bf16 and sm_80, and this "
            "GPU is sm_%d; change the precision, or choose cublas",
            cuda->gpu.architecture);
    if (algo == YD__CONV_FMA && cuda->device.precision != YD__PRECISION_FP32)
        return YD__FAIL(err, YD_ERR_ARG, "the fma kernels need --precision fp32");
    if (algo == YD__CONV_CUBLAS) YD__TRY(yd__blas_open(cuda, err));
    cuda->algos->usable[algo] = cuda->algos->forced = true;
    return YD_OK;
}

static void yd__conv_take_all(yd__cuda *cuda)
{
    bool *usable = cuda->algos->usable;
    yd_error why;
    usable[YD__CONV_TENSOR] = yd__conv_has_tensor_cores(cuda);
    usable[YD__CONV_FMA] = cuda->device.precision == YD__PRECISION_FP32;
    usable[YD__CONV_CUBLAS] = yd__blas_open(cuda, &why) == YD_OK;
    if (usable[YD__CONV_CUBLAS]) return;
    if (usable[YD__CONV_TENSOR] || (usable[YD__CONV_FMA] && !cuda->settings.trains))
        YD__INFO(cuda->settings.log, "cuBLAS is not used: %s", why.text);
    else
        YD__WARN(cuda->settings.log,
                 "cuBLAS is not used: %s; %s run on the simple kernels, which are many "
                 "times slower",
                 why.text, usable[YD__CONV_FMA] ? "gradients" : "convolutions");
}

static yd_status yd__conv_choose_algos(yd__cuda *cuda, yd_error *err)
{
    cuda->device.image_pitch = YD__CUDA_IMAGE_PITCH;
    cuda->algos = YD__CUDA_NEW(yd__conv_algos, 1);
    if (!cuda->algos) return YD__FAIL_MEMORY(err);
    cuda->algos->patch_bytes = YD__CONV_PATCH_BYTES;
    cuda->algos->usable[YD__CONV_SIMPLE] = true;
    if (cuda->settings.kernels) return yd__conv_force(cuda, cuda->settings.kernels, err);
    yd__conv_take_all(cuda);
    return YD_OK;
}

static void yd__cuda_describe(yd__cuda *cuda, const cudaDeviceProp *properties)
{
    const yd__precision precision = cuda->device.precision;
    const int own = 10 * properties->major + properties->minor;
    char code[32] = "";
    if (cuda->gpu.architecture != own)
        snprintf(code, sizeof code, " with code for sm_%d", cuda->gpu.architecture);
    snprintf(cuda->device.description, sizeof cuda->device.description,
             "%.48s (sm_%d%s, %d GiB), %s, %s kernels", properties->name, own, code,
             (int)YD__CEIL_DIV(properties->totalGlobalMem, (size_t)1 << 30),
             precision == YD__PRECISION_FP32   ? "fp32"
             : precision == YD__PRECISION_FP16 ? "fp16"
                                               : "bf16",
             yd__conv_best_algo_name(cuda));
}

static void yd__cuda_log_versions(const yd__log *log)
{
    int driver = 0;
    cudaDriverGetVersion(&driver);
    YD__INFO(log, "CUDA %d.%d, on a driver for CUDA %d.%d", CUDART_VERSION / 1000,
             CUDART_VERSION % 1000 / 10, driver / 1000, driver % 1000 / 10);
}

yd_status yd__cuda_probe(int index, yd__precision *precision, yd_error *err)
{
    yd__gpu gpu;
    cudaDeviceProp properties;
    return yd__gpu_select(index, precision, &gpu, &properties, err);
}

yd_status yd__cuda_open_with(const yd__device_settings *settings, void (*extend)(yd__cuda *cuda),
                             yd__device **device, yd_error *err)
{
    yd__gpu gpu;
    cudaDeviceProp properties;
    yd__precision precision = settings->precision;
    YD__TRY(yd__gpu_select(settings->index, &precision, &gpu, &properties, err));
    yd__cuda *cuda = YD__CUDA_NEW(yd__cuda, 1);
    if (!cuda) return YD__FAIL_MEMORY(err);
    cuda->settings = *settings;
    cuda->gpu = gpu;
    if (settings->shared_bytes_limit > 0)
        cuda->gpu.shared_bytes = YD__MIN(gpu.shared_bytes, settings->shared_bytes_limit);
    cuda->device.ops = &yd__cuda_infer_ops;
    cuda->device.precision = precision;
    cuda->device.element_bytes = precision == YD__PRECISION_FP32 ? 4 : 2;
    /* Large passes fill a GPU best, but validation must fit beside training. */
    cuda->device.chunk_bytes = YD__MIN(properties.totalGlobalMem / 16, (size_t)2 << 30);

    yd__cuda_log_versions(settings->log);
    yd__cuda_streams_open(cuda);
    if (cuda->status == YD_OK) cuda->status = yd__conv_choose_algos(cuda, &cuda->error);
    yd__conv_self_check(cuda, yd__conv_fprop(), yd__cuda_conv_workspace);
    yd__check_forward_paths(cuda);
    if (cuda->status == YD_OK && extend) extend(cuda);
    const yd_status status = cuda->status;
    if (status != YD_OK) {
        *err = cuda->error;
        yd__cuda_close(&cuda->device);
        return status;
    }
    yd__cuda_describe(cuda, &properties);
    *device = &cuda->device;
    return YD_OK;
}

static yd_status yd__cuda_open(const yd__device_settings *settings, yd__device **device,
                               yd_error *err)
{
    return yd__cuda_open_with(settings, nullptr, device, err);
}

/* The GPU has been opened, so a failure is one that the device's next call reports too. */
void yd__cuda_select(int index)
{
    cudaSetDevice(index);
}

const yd__driver *yd_cuda_driver(void)
{
    static const yd__driver driver = {YOLODIST_VERSION, YD__BACKEND_VERSION, yd__cuda_probe,
                                      yd__cuda_open, yd__cuda_select};
    return &driver;
}

/* ======== src/cuda/infer/move.cu ======== */


/* ======== src/cuda/infer/move.cuh ======== */

/* The ops without weights: max pool, upsample, Focus, pad and add. A thread has one pack of one
 * pixel of one side: the grid's x is that side's row, and its y goes along the row. Every element
 * has one writer, which gathers and adds in the CPU's order. */
#ifndef YD__CUDA_INFER_MOVE_CUH
#define YD__CUDA_INFER_MOVE_CUH

enum { YD__MOVE_THREADS = 128, YD__MOVE_POOL_MIN_BLOCKS = 8 };

struct yd__move_coords {
    int line; /* among the rows of all images */
    int image, y, x, channel;
    size_t pixel;
};

/* False for a thread that is left over. */
template <int N>
YD__ON_DEVICE bool yd__move_locate_thread(const yd__view &side, yd__move_coords &coords)
{
    const int packs = side.c / N, index = (int)(blockIdx.y * YD__MOVE_THREADS + threadIdx.x);
    coords.line = (int)blockIdx.x;
    coords.image = coords.line / side.h;
    coords.y = coords.line % side.h;
    coords.x = index / packs;
    coords.channel = index % packs * N;
    coords.pixel = (size_t)coords.line * side.w + coords.x;
    return coords.x < side.w;
}

/* Pixel (y, x) of the thread's image, in a view of the other side. */
YD__ON_DEVICE size_t yd__move_pixel(const yd__view &view, const yd__move_coords &coords, int y,
                                    int x)
{
    return ((size_t)coords.image * view.h + y) * view.w + x;
}

/* The pixel of the larger side that is at (dy, dx) in a thread's cell. */
YD__ON_DEVICE size_t yd__move_in_cell(const yd__view &large, const yd__move_coords &coords,
                                      int side, int dy, int dx)
{
    return ((size_t)coords.line * side + dy) * large.w + (coords.x * side + dx);
}

/* Launches the kernel that `pick` gives for a packing, over the view `side`. */
template <typename Pick, typename... More>
static void yd__move_launch(yd__device *device, const char *name, const yd__move_op *op,
                            const yd__view &side, Pick pick, More... more)
{
    yd__cuda *cuda = yd__cuda_of(device);
    const auto fits = [&](auto element) {
        using T = decltype(element);
        return yd__view_is_packed<T>(op->x) && yd__view_is_packed<T>(op->y) &&
               yd__view_is_packed<T>(op->residual) &&
               (uintptr_t)op->argmax % yd__pack_lanes<T> == 0;
    };
    yd__cuda_by_packing(cuda, fits, [&](auto packing) {
        const int row_packs = side.w * (side.c / decltype(packing)::lanes);
        const dim3 grid(side.n * side.h, YD__CEIL_DIV(row_packs, YD__MOVE_THREADS));
        yd__cuda_launch(cuda, name, pick(packing), grid, YD__MOVE_THREADS, 0, *op, more...);
    });
}

YD__SHARED void yd__move_focus(yd__device *device, const yd__move_op *op, bool backward);

#endif

/* ======== src/cuda/infer/move.cu, continued ======== */

/* Of equal values, the first wins. */
template <typename T, int N>
static __global__ void __launch_bounds__(YD__MOVE_THREADS, YD__MOVE_POOL_MIN_BLOCKS)
    yd__move_pool_kernel(yd__move_op op)
{
    yd__move_coords coords;
    if (!yd__move_locate_thread<N>(op.y, coords)) return;
    const int top = coords.y * op.stride - op.top, left = coords.x * op.stride - op.left;
    const int first_y = max(top, 0), end_y = min(top + op.window, op.x.h);
    const int first_x = max(left, 0), end_x = min(left + op.window, op.x.w);
    float best[N];
    int argmax[N];
    yd__load_floats(
        yd__view_at<T>(op.x, yd__move_pixel(op.x, coords, first_y, first_x), coords.channel), best);
#pragma unroll
    for (int i = 0; i < N; i++) argmax[i] = yd__argmax_of(first_y - top, first_x - left);

    for (int y = first_y; y < end_y; y++) {
#pragma unroll 5 /* SPPF's window */
        for (int x = first_x; x < end_x; x++) {
            float values[N];
            yd__load_floats(
                yd__view_at<T>(op.x, yd__move_pixel(op.x, coords, y, x), coords.channel), values);
#pragma unroll
            for (int i = 0; i < N; i++) {
                const bool wins = values[i] > best[i];
                argmax[i] = wins ? yd__argmax_of(y - top, x - left) : argmax[i];
                best[i] = wins ? values[i] : best[i];
            }
        }
    }
    yd__store_floats(yd__view_at<T>(op.y, coords.pixel, coords.channel), best);
    if (!op.argmax) return;

    uint8_t bytes[N];
#pragma unroll
    for (int i = 0; i < N; i++) bytes[i] = (uint8_t)argmax[i];
    yd__pack<uint8_t, N> pack;
    memcpy(&pack.bits, bytes, N);
    yd__store_pack(op.argmax + coords.pixel * op.x.c + coords.channel, pack);
}

template <typename T, int N>
static __global__ void __launch_bounds__(YD__MOVE_THREADS) yd__move_spread_kernel(yd__move_op op)
{
    yd__move_coords coords;
    if (!yd__move_locate_thread<N>(op.x, coords)) return;
    const yd__pack<T, N> pack =
        yd__load_pack<N>(yd__view_at<T>(op.x, coords.pixel, coords.channel));
    for (int dy = 0; dy < op.window; dy++) {
#pragma unroll 2
        for (int dx = 0; dx < op.window; dx++) {
            const size_t pixel = yd__move_in_cell(op.y, coords, op.window, dy, dx);
            yd__store_pack(yd__view_at<T>(op.y, pixel, coords.channel), pack);
        }
    }
}

/* y's channels are those of the four corners of a cell of x, column by column. */
template <typename T, int N>
static __global__ void __launch_bounds__(YD__MOVE_THREADS)
    yd__move_focus_kernel(yd__move_op op, bool backward)
{
    yd__move_coords coords;
    if (!yd__move_locate_thread<N>(op.y, coords)) return;
    const int corner = coords.channel / op.x.c;
    T *x = yd__view_at<T>(op.x, yd__move_in_cell(op.x, coords, 2, corner % 2, corner / 2),
                          coords.channel % op.x.c);
    T *y = yd__view_at<T>(op.y, coords.pixel, coords.channel);
    float values[N];
    yd__load_floats(backward ? y : x, values);
    if (backward && op.accumulate) yd__add_pack(yd__load_pack<N>(x), values);
    yd__store_floats(backward ? x : y, values);
}

template <typename T, int N>
static __global__ void __launch_bounds__(YD__MOVE_THREADS) yd__move_pad_kernel(yd__move_op op)
{
    yd__move_coords coords;
    if (!yd__move_locate_thread<N>(op.y, coords)) return;
    const int y = coords.y - op.top, x = coords.x - op.left;
    yd__pack<T, N> pack = {};
    if (y >= 0 && y < op.x.h && x >= 0 && x < op.x.w)
        pack = yd__load_pack<N>(
            yd__view_at<T>(op.x, yd__move_pixel(op.x, coords, y, x), coords.channel));
    yd__store_pack(yd__view_at<T>(op.y, coords.pixel, coords.channel), pack);
}

template <typename T, int N>
static __global__ void __launch_bounds__(YD__MOVE_THREADS) yd__move_add_kernel(yd__move_op op)
{
    yd__move_coords coords;
    if (!yd__move_locate_thread<N>(op.y, coords)) return;
    float sums[N];
    yd__load_floats(yd__view_at<T>(op.x, coords.pixel, coords.channel), sums);
    yd__add_pack(yd__load_pack<N>(yd__view_at<T>(op.residual, coords.pixel, coords.channel)), sums);
    yd__store_floats(yd__view_at<T>(op.y, coords.pixel, coords.channel), sums);
}

void yd__cuda_max_pool_forward(yd__device *device, const yd__move_op *op)
{
    yd__move_launch(device, "max_pool_forward", op, op->y,
                    [](auto packing) { return YD__KERNEL_FOR(yd__move_pool_kernel, packing); });
}

void yd__cuda_upsample_forward(yd__device *device, const yd__move_op *op)
{
    yd__move_launch(device, "upsample_forward", op, op->x,
                    [](auto packing) { return YD__KERNEL_FOR(yd__move_spread_kernel, packing); });
}

void yd__move_focus(yd__device *device, const yd__move_op *op, bool backward)
{
    const auto pick = [](auto packing) { return YD__KERNEL_FOR(yd__move_focus_kernel, packing); };
    yd__move_launch(device, "focus", op, op->y, pick, backward);
}

void yd__cuda_focus_forward(yd__device *device, const yd__move_op *op)
{
    yd__move_focus(device, op, false);
}

void yd__cuda_pad_forward(yd__device *device, const yd__move_op *op)
{
    yd__move_launch(device, "pad_forward", op, op->y,
                    [](auto packing) { return YD__KERNEL_FOR(yd__move_pad_kernel, packing); });
}

void yd__cuda_add(yd__device *device, const yd__move_op *op)
{
    yd__move_launch(device, "add", op, op->y,
                    [](auto packing) { return YD__KERNEL_FOR(yd__move_add_kernel, packing); });
}

/* ======== src/cuda/infer/render.cu ======== */

/* Augmentation: each thread takes pixels from the resized images all the way to the network's
 * input. */

enum {
    YD__RENDER_GPU_THREADS = 256, /* one per entry of the HSV LUT */
    YD__RENDER_GPU_MIN_BLOCKS =
        4, /* blocks per multiprocessor; left to choose, ptxas spills for more */
    YD__RENDER_GPU_WIDTH =
        64, /* of a block's patch, which is square so that its source is compact */
    YD__RENDER_GPU_HEIGHT = 64
};

struct yd__render_gpu_tables {
    yd__recipe recipe;
    yd__hsv_lut lut;
};

/* Writes a whole pixel, padding included, N elements at a time. */
template <int N, typename T>
YD__ON_DEVICE void yd__render_gpu_store(T *to, int pitch, float r, float g, float b)
{
    if constexpr (N < YD__IMAGE_CHANNELS) {
        for (int c = 0; c < pitch; c++)
            to[c] = yd__from_float<T>(c == 0 ? r : c == 1 ? g : c == 2 ? b : 0);
    } else {
        const float values[N] = {r, g, b};
        yd__store_floats(to, values);
        for (int c = N; c < pitch; c += N) yd__store_pack(to + c, yd__pack<T, N>{});
    }
}

/* The grid is (quad cell of an image, patch down, patch across). */
template <typename T>
static __global__ void __launch_bounds__(YD__RENDER_GPU_THREADS, YD__RENDER_GPU_MIN_BLOCKS)
    yd__render_gpu_kernel(const yd__recipe *__restrict__ recipes,
                          const uint8_t *__restrict__ pixels, yd__view images, int quad_side)
{
    yd__render_gpu_tables &tables = *(yd__render_gpu_tables *)yd__shared_memory();
    const yd__recipe *recipe = &recipes[blockIdx.x];
    static_assert(sizeof *recipe <= YD__RENDER_GPU_THREADS * sizeof(uint32_t), "a word per thread");
    if (threadIdx.x < sizeof *recipe / sizeof(uint32_t))
        ((uint32_t *)&tables.recipe)[threadIdx.x] = ((const uint32_t *)recipe)[threadIdx.x];
    yd__hsv_lut_fill(&tables.lut, recipe, (int)threadIdx.x);
    __syncthreads();

    const int x = (int)(blockIdx.z * YD__RENDER_GPU_WIDTH + threadIdx.x % YD__RENDER_GPU_WIDTH);
    const int height = images.h / quad_side, width = images.w / quad_side;
    const int top = (int)blockIdx.y * YD__RENDER_GPU_HEIGHT,
              bottom = min(top + YD__RENDER_GPU_HEIGHT, height);
    if (x >= width) return;
    const size_t corner = yd__view_cell_corner(&images, quad_side, (int)blockIdx.x);
    for (int y = top + (int)threadIdx.x / YD__RENDER_GPU_WIDTH; y < bottom;
         y += YD__RENDER_GPU_THREADS / YD__RENDER_GPU_WIDTH) {
        const yd__rgb color = yd__pixel_draw(&tables.recipe, &tables.lut, pixels,
                                             tables.recipe.flip_x ? width - 1 - x : x,
                                             tables.recipe.flip_y ? height - 1 - y : y);
        const float *unit = tables.lut.unit, r = unit[color.r], g = unit[color.g],
                    b = unit[color.b];
        T *to = yd__view_at<T>(images, corner + (size_t)y * images.w + x, 0);
        if (yd__view_is_aligned<T>(images))
            yd__render_gpu_store<yd__pack_lanes<T>>(to, images.pitch, r, g, b);
        else if (yd__view_is_aligned<T>(images, 4))
            yd__render_gpu_store<4>(to, images.pitch, r, g, b);
        else
            yd__render_gpu_store<1>(to, images.pitch, r, g, b);
    }
}

void yd__cuda_render(yd__device *device, const yd__recipe *recipes, const uint8_t *pixels,
                     const yd__view *images, int quad_side)
{
    yd__cuda *cuda = yd__cuda_of(device);
    const dim3 grid(images->n * quad_side * quad_side,
                    YD__CEIL_DIV(images->h / quad_side, YD__RENDER_GPU_HEIGHT),
                    YD__CEIL_DIV(images->w / quad_side, YD__RENDER_GPU_WIDTH));
    yd__cuda_by_element(cuda, [&](auto element) {
        yd__cuda_launch(cuda, "render", yd__render_gpu_kernel<decltype(element)>, grid,
                        YD__RENDER_GPU_THREADS, sizeof(yd__render_gpu_tables), recipes, pixels,
                        *images, quad_side);
    });
}

/* ======== src/cuda/infer/self_check.cu ======== */


#include <stdio.h>

struct yd__check_case {
    const char *name;
    yd__conv conv;
    int images, height, width;
    bool every_tile; /* or only the one that its shape picks */
};

/* The first fills the largest tile and spills over its edges, and goes round the longest ring. */
static const yd__check_case yd__check_cases[] = {
    {"3x3", {16, 131, 3, 2, 1, 1, 1}, 2, 11, 21, true},
    {"1x1", {40, 24, 1, 1, 0, 1, 1}, 2, 5, 7, false},
    {"stem", {YD__IMAGE_CHANNELS, 16, 6, 2, 2, 1, 1}, 1, 12, 16, false},
    {"3x3 stem", {YD__IMAGE_CHANNELS, 8, 3, 1, 1, 1, 1}, 1, 4, 5, false},
};

enum {
    YD__CHECK_TRAINING,
    YD__CHECK_INFERENCE,
    YD__CHECK_DGRAD,
    YD__CHECK_WGRAD,
    YD__CHECK_TRIALS
};

static const struct {
    const char *name;
    yd__conv_pass pass;
} yd__check_trials[YD__CHECK_TRIALS] = {
    {"forward pass with BN's sums", YD__CONV_FPROP},
    {"forward pass with an activation", YD__CONV_FPROP},
    {"data gradient", YD__CONV_DGRAD},
    {"weight gradient", YD__CONV_WGRAD},
};

template <typename T>
static __global__ void yd__check_fill_kernel(T *values, int count, uint32_t seed, bool zeros)
{
    for (int item = yd__conv_first_item(); item < count; item += yd__conv_item_stride()) {
        uint32_t bits = ((uint32_t)item + (seed << 24)) * 0x9e3779b1u;
        bits = (bits ^ bits >> 15) * 0x85ebca6bu;
        values[item] = yd__from_float<T>((float)(zeros ? __umulhi(bits, 3) : bits >> 31 << 1) - 1);
    }
}

/* Compares values, not bits: a zero may have either sign. The margin is for 16-bit elements. */
template <typename T>
static __global__ void yd__check_compare_kernel(const T *got, const T *wanted, int count,
                                                float margin, int *differences)
{
    for (int item = yd__conv_first_item(); item < count; item += yd__conv_item_stride()) {
        bool equal;
        if constexpr (sizeof(T) == 2)
            equal = fabsf(yd__to_float(got[item]) - yd__to_float(wanted[item])) <= margin;
        else
            equal = got[item] == wanted[item];
        if (!equal) atomicAdd(differences, 1);
    }
}

/* Device memory for one case. Of each result there are two: the simple algorithm's, then the
 * other's. */
struct yd__check_buffers {
    yd__cuda *cuda;
    yd__conv_runner runner;
    size_t workspace_bytes;
    yd__conv_op op;
    int x_count, y_count, weight_count;
    float *weights, *scale_and_shift;
    void *residual, *activations[2];
    float *gradients[2];
    double *sums[2];
    int *differences;
};

/* Points the bench into `memory`, unless that is NULL. Returns the bytes that it takes. */
static size_t yd__check_lay_out(yd__check_buffers *buffers, char *memory)
{
    yd__device *device = &buffers->cuda->device;
    yd__conv_op &op = buffers->op;
    size_t end = 0;
    const auto take = [&](size_t count, size_t size) {
        void *block = memory ? memory + end : nullptr;
        end += YD__ROUND_UP(count * size, 256);
        return block;
    };
    op.workspace = take(buffers->workspace_bytes, 1);
    op.packed = take(yd__cuda_packed_bytes(device, &op.conv), 1);
    op.x.data = take(buffers->x_count, device->element_bytes);
    op.y.data = take(buffers->y_count, device->element_bytes);
    buffers->residual = take(buffers->y_count, device->element_bytes);
    buffers->weights = (float *)take(buffers->weight_count, sizeof(float));
    buffers->scale_and_shift = (float *)take(2 * op.y.c, sizeof(float));
    for (int side = 0; side < 2; side++) {
        buffers->activations[side] =
            take(YD__MAX(buffers->x_count, buffers->y_count), device->element_bytes);
        buffers->gradients[side] = (float *)take(buffers->weight_count + op.y.c, sizeof(float));
        buffers->sums[side] = (double *)take(2 * op.y.c, sizeof(double));
    }
    buffers->differences = (int *)take(1, sizeof(int));
    return end;
}

static yd__check_buffers yd__check_buffers_of(yd__cuda *cuda, const yd__check_case &shape)
{
    const yd__conv &conv = shape.conv;
    yd__check_buffers buffers = {};
    buffers.cuda = cuda;
    buffers.op.conv = conv;
    buffers.op.x = {nullptr,          shape.images,
                    shape.height,     shape.width,
                    conv.in_channels, YD__ROUND_UP(conv.in_channels, YD__CUDA_IMAGE_PITCH)};
    buffers.op.y = {nullptr,
                    shape.images,
                    yd__conv_output_side(&conv, shape.height),
                    yd__conv_output_side(&conv, shape.width),
                    conv.out_channels,
                    YD__ROUND_UP(conv.out_channels, 8)};
    buffers.x_count = yd__conv_pixels(buffers.op.x) * buffers.op.x.pitch;
    buffers.y_count = yd__conv_pixels(buffers.op.y) * buffers.op.y.pitch;
    buffers.weight_count = conv.out_channels * conv.in_channels * conv.kernel * conv.kernel;
    return buffers;
}

/* A few items for each thread, since there are so few. */
static dim3 yd__check_grid(const yd__cuda *cuda, int count)
{
    return yd__conv_grid(cuda, YD__CEIL_DIV(count, 16));
}

template <typename T>
static void yd__check_fill(yd__cuda *cuda, T *values, int count, uint32_t seed, bool zeros = true)
{
    yd__cuda_launch(cuda, "the start-up check's inputs", yd__check_fill_kernel<T>,
                    yd__check_grid(cuda, count), YD__CONV_THREADS, 0, values, count, seed, zeros);
}

static void yd__check_fill_elements(yd__cuda *cuda, void *values, int count, uint32_t seed)
{
    yd__cuda_by_element(cuda, [&](auto element) {
        yd__check_fill(cuda, (decltype(element) *)values, count, seed);
    });
}

template <typename T>
static void yd__check_compare(yd__cuda *cuda, int *differences, const T *got, const T *wanted,
                              int count, float margin = 0)
{
    yd__cuda_launch(cuda, "the start-up check's comparison", yd__check_compare_kernel<T>,
                    yd__check_grid(cuda, count), YD__CONV_THREADS, 0, got, wanted, count, margin,
                    differences);
}

static int yd__check_read(yd__cuda *cuda, const int *counter)
{
    const char *what = "the start-up check";
    int count = 0;
    yd__cuda_check(
        cuda, cudaMemcpyAsync(&count, counter, sizeof(int), cudaMemcpyDeviceToHost, cuda->stream),
        what);
    yd__cuda_check(cuda, cudaStreamSynchronize(cuda->stream), what);
    return count;
}

/* Results start as the same noise on both sides, which shows what is added to or wrongly written.
 */
static void yd__check_run(const yd__check_buffers &buffers, int trial, yd__conv_choice choice)
{
    yd__cuda *cuda = buffers.cuda;
    const int side = choice.algo != YD__CONV_SIMPLE;
    yd__conv_op op = buffers.op;
    if (trial == YD__CHECK_WGRAD) {
        op.weight_gradient = buffers.gradients[side];
        op.bias_gradient = op.weight_gradient + buffers.weight_count;
        yd__check_fill(cuda, op.weight_gradient, buffers.weight_count + op.y.c, 0);
    } else if (trial == YD__CHECK_DGRAD) {
        op.x.data = buffers.activations[side];
        op.accumulate = true;
        yd__check_fill_elements(cuda, op.x.data, buffers.x_count, 0);
    } else {
        op.y.data = buffers.activations[side];
        yd__check_fill_elements(cuda, op.y.data, buffers.y_count, 0);
    }
    if (trial == YD__CHECK_TRAINING) op.stats = buffers.sums[side];
    if (trial == YD__CHECK_INFERENCE) {
        op.scale = buffers.scale_and_shift;
        op.shift = op.scale + op.y.c;
        op.activation = {YD__ACT_LEAKY_RELU, 0.5f};
        op.residual = op.y;
        op.residual.data = buffers.residual;
    }
    /* So that no algorithm can pass on partial sums that another left. */
    yd__cuda_check(cuda,
                   cudaMemsetAsync(op.workspace, 0xff,
                                   (const char *)op.packed - (char *)op.workspace, cuda->stream),
                   "the start-up check");
    buffers.runner.run(cuda, &op, choice);
}

static int yd__check_count_differences(const yd__check_buffers &buffers, int trial)
{
    yd__cuda *cuda = buffers.cuda;
    const char *what = "the start-up check";
    yd__cuda_check(cuda, cudaMemsetAsync(buffers.differences, 0, sizeof(int), cuda->stream), what);
    if (trial == YD__CHECK_WGRAD)
        yd__check_compare(cuda, buffers.differences, buffers.gradients[1], buffers.gradients[0],
                          buffers.weight_count + buffers.op.y.c);
    else
        yd__cuda_by_element(cuda, [&](auto element) {
            using T = decltype(element);
            yd__check_compare(cuda, buffers.differences, (const T *)buffers.activations[1],
                              (const T *)buffers.activations[0],
                              trial == YD__CHECK_DGRAD ? buffers.x_count : buffers.y_count);
        });
    if (trial == YD__CHECK_TRAINING)
        yd__check_compare(cuda, buffers.differences, buffers.sums[1], buffers.sums[0],
                          2 * buffers.op.y.c);
    return yd__check_read(cuda, buffers.differences);
}

static void yd__check_report(yd__cuda *cuda, const char *fault, const char *fallback)
{
    if (cuda->algos->forced)
        yd__cuda_fail(cuda, YD_ERR_DEVICE,
                      "%s; do not force these kernels, and slower ones will take over", fault);
    else
        YD__WARN(cuda->settings.log, "%s; falling back to the %s kernels", fault, fallback);
}

/* Gives up the choice's algorithm, or the device if that algorithm was forced. */
static void yd__check_reject(const yd__check_buffers &buffers, const yd__check_case &shape,
                             int trial, yd__conv_choice choice, const char *symptom)
{
    yd__cuda *cuda = buffers.cuda;
    char kernel[48] = "cuBLAS", fault[512];
    if (yd__conv_has_tiles(choice.algo)) {
        const yd__conv_tile_shape tile = buffers.runner.tile_shape(choice.tile);
        snprintf(kernel, sizeof kernel, "the %dx%d %s kernel", tile.rows, tile.columns,
                 choice.algo == YD__CONV_FMA ? "FMA" : "tensor-core");
    }
    snprintf(fault, sizeof fault,
             "%s failed the start-up check on this sm_%d GPU, with %s in the %s of a %s "
             "convolution",
             kernel, cuda->gpu.architecture, symptom, yd__check_trials[trial].name, shape.name);
    cuda->algos->usable[choice.algo] = false;
    yd__check_report(cuda, fault, yd__conv_best_algo_name(cuda));
}

/* If an error of cuBLAS's has harmed the GPU too, the next call to CUDA fails. */
static void yd__check_choice(const yd__check_buffers &buffers, const yd__check_case &shape,
                             int trial, yd__conv_choice choice)
{
    yd__cuda *cuda = buffers.cuda;
    char symptom[256];
    if (!cuda->algos->usable[choice.algo] || cuda->status != YD_OK) return;
    yd__check_run(buffers, trial, choice);
    if (choice.algo == YD__CONV_CUBLAS && cuda->algos->cublas_refused) {
        snprintf(symptom, sizeof symptom, "an error (%.200s)", cuda->error.text);
        yd__cuda_clear_failure(cuda);
    } else {
        const int differences = yd__check_count_differences(buffers, trial);
        if (differences == 0 || cuda->status != YD_OK) return;
        snprintf(symptom, sizeof symptom, "%d wrong values", differences);
    }
    yd__check_reject(buffers, shape, trial, choice, symptom);
}

static void yd__check_shape(yd__check_buffers buffers, const yd__check_case &shape)
{
    yd__cuda *cuda = buffers.cuda;
    void *memory = nullptr;
    yd__cuda_check(cuda, cudaMalloc(&memory, yd__check_lay_out(&buffers, nullptr)),
                   "the start-up check's memory");
    if (!memory) return;
    yd__check_lay_out(&buffers, (char *)memory);
    const yd__conv_op &op = buffers.op;
    yd__check_fill_elements(cuda, op.x.data, buffers.x_count, 1);
    yd__check_fill_elements(cuda, op.y.data, buffers.y_count, 2);
    yd__check_fill_elements(cuda, buffers.residual, buffers.y_count, 3);
    yd__check_fill(cuda, buffers.weights, buffers.weight_count, 4);
    yd__check_fill(cuda, buffers.scale_and_shift, 2 * op.y.c, 5);
    const yd__pack_op pack = {op.conv, buffers.weights, true, (void *)op.packed};
    yd__cuda_pack(&cuda->device, &pack, 1);

    for (int trial = 0; trial < YD__CHECK_TRIALS; trial++) {
        if (yd__check_trials[trial].pass != buffers.runner.pass) continue;
        yd__check_run(buffers, trial, {YD__CONV_SIMPLE, 0});
        const yd__conv_choice chosen = yd__conv_choose(cuda, &op, buffers.runner);
        for (int tile = 0; tile < YD__CONV_TILES; tile++)
            if (yd__conv_has_tiles(chosen.algo) && (shape.every_tile || tile == chosen.tile))
                yd__check_choice(buffers, shape, trial, {chosen.algo, tile});
        yd__check_choice(buffers, shape, trial, {YD__CONV_CUBLAS, 0});
    }
    yd__cuda_check(cuda, cudaStreamSynchronize(cuda->stream), "the start-up check");
    cudaFree(memory);
}

static bool yd__check_is_off(const yd__cuda *cuda)
{
    return cuda->settings.skips_self_check || yd__is_dry_run() || cuda->status != YD_OK;
}

void yd__conv_self_check(yd__cuda *cuda, const yd__conv_runner &runner,
                         size_t (*workspace)(yd__device *device, const yd__conv_op *op))
{
    for (const yd__check_case &shape : yd__check_cases) {
        if (yd__check_is_off(cuda)) return;
        yd__check_buffers buffers = yd__check_buffers_of(cuda, shape);
        buffers.runner = runner;
        buffers.workspace_bytes = workspace(&cuda->device, &buffers.op);
        yd__check_shape(buffers, shape);
    }
}

/* ---- The fast paths */

static const struct {
    const char *name, *fallback;
    float margin;
} yd__check_paths[YD__FAST_PATHS] = {
    {"the data gradient with BN's sums", "unfused", 0},
    {"the fused backward pass of a 1x1 convolution", "unfused", 0},
    {"the stem's fused weight gradient", "unfused", 0},
    /* Its results are below 2, where this is 4 of bf16's last places. */
    {"attention on tensor cores", "simple attention", 1.0f / 32},
};

void *yd__check_alloc(yd__check_sample *sample, size_t bytes)
{
    if (sample->cuda->status != YD_OK) return nullptr;
    void **block = &sample->blocks[sample->block_count++];
    yd__cuda_check(sample->cuda, cudaMalloc(block, bytes), "the start-up check's memory");
    return *block;
}

yd__view yd__check_view(yd__check_sample *sample, int height, int width, int channels)
{
    const int pitch = YD__ROUND_UP(channels, YD__CUDA_IMAGE_PITCH), count = height * width * pitch;
    void *data = yd__check_alloc(sample, count * sample->cuda->device.element_bytes);
    yd__check_fill_elements(sample->cuda, data, count, sample->block_count);
    return {data, 1, height, width, channels, pitch};
}

float *yd__check_signs(yd__check_sample *sample, int count)
{
    float *signs = (float *)yd__check_alloc(sample, count * sizeof(float));
    yd__check_fill(sample->cuda, signs, count, sample->block_count, false);
    return signs;
}

static int yd__check_compare_samples(yd__check_sample *got, const yd__check_sample &wanted,
                                     float margin)
{
    yd__cuda *cuda = got->cuda;
    int *differences = (int *)yd__check_alloc(got, sizeof(int));
    if (!differences) return 0;
    yd__cuda_zero(&cuda->device, differences, sizeof(int));
    yd__check_compare(cuda, differences, got->floats, wanted.floats, got->float_count);
    yd__cuda_by_element(cuda, [&](auto element) {
        using T = decltype(element);
        yd__check_compare(cuda, differences, (const T *)got->elements.data,
                          (const T *)wanted.elements.data,
                          yd__conv_pixels(got->elements) * got->elements.pitch, margin);
    });
    return yd__check_read(cuda, differences);
}

void yd__check_path(yd__cuda *cuda, yd__fast_path path,
                    void (*run)(yd__check_sample *sample, int variant), int variant)
{
    if (yd__check_is_off(cuda) || !cuda->algos->usable[YD__CONV_TENSOR] ||
        cuda->algos->rejected[path])
        return;
    yd__check_sample samples[2] = {};
    for (int side = 0; side < 2; side++) {
        cuda->algos->rejected[path] = side == 0;
        samples[side].cuda = cuda;
        run(&samples[side], variant);
    }
    const auto &row = yd__check_paths[path];
    const int differences = yd__check_compare_samples(&samples[1], samples[0], row.margin);
    for (const yd__check_sample &sample : samples)
        for (int i = 0; i < sample.block_count; i++) cudaFree(sample.blocks[i]);
    if (differences == 0 || cuda->status != YD_OK) return;
    char fault[256];
    snprintf(fault, sizeof fault,
             "%s failed the start-up check on this sm_%d GPU, with %d wrong values", row.name,
             cuda->gpu.architecture, differences);
    cuda->algos->rejected[path] = true;
    yd__check_report(cuda, fault, row.fallback);
}

/* One head with the usual depths, on a tile of positions and part of another. */
yd__attention_op yd__check_attention_op(yd__check_sample *sample)
{
    yd__attention_op op = {};
    op.heads = 1;
    op.qkv = yd__check_view(sample, 5, 7, 128);
    op.y = yd__check_view(sample, 5, 7, 64);
    op.v = yd__check_view(sample, 5, 7, 64);
    return op;
}

static void yd__check_attention_forward(yd__check_sample *sample, int)
{
    const yd__attention_op op = yd__check_attention_op(sample);
    sample->elements = op.y;
    yd__cuda_attention_forward(&sample->cuda->device, &op);
}

void yd__check_forward_paths(yd__cuda *cuda)
{
    yd__check_path(cuda, YD__FAST_ATTENTION, yd__check_attention_forward, 0);
}
#endif /* cuda/infer */
#if !defined(YOLODIST_ONLY_DIST) && !defined(YOLODIST_ONLY_DETECT)

/* ======== src/cuda/train/attention_backward.cu ======== */

/* Attention's backward pass, as two kernels, so that every gradient has one writer: one whose
 * blocks own queries, and then one whose blocks own keys and values. Each recomputes the scores. */

/* ======== src/cuda/train/ops.cuh ======== */

/* The training ops, and the state that they add to a device. */
#ifndef YD__CUDA_TRAIN_OPS_CUH
#define YD__CUDA_TRAIN_OPS_CUH

enum { YD__GRAPH_CACHE_SIZE = 64 };

struct yd__graph_entry {
    uint64_t key;
    uint64_t last_use;     /* 0 in an empty place */
    cudaGraphExec_t graph; /* from the key's second use on */
};

/* Which keys are kept depends only on the calls, so it is the same on every rank. */
struct yd__graph_cache {
    uint64_t uses;
    yd__graph_entry kept[YD__GRAPH_CACHE_SIZE];
};

enum { YD__CUDA_NORM_PARTS = 1024 };

struct yd__cuda_training {
    yd__graph_cache graphs;
    double *norm_parts;    /* device memory, which `clip` writes before it reads */
    void *staging;         /* from alloc_host, if all-reduce goes through the host */
    struct yd__comm *comm; /* NULL unless it goes through NCCL */
};

YD__TRAIN_OPS(YD__CUDA_DECLARE_OP, YD__CUDA_DECLARE_QUERY)

#endif

/* ======== src/cuda/train/attention_backward.cu, continued ======== */

template <typename T>
YD__ON_DEVICE yd__attention_query *yd__attention_queries(const yd__attention_op &op,
                                                         const yd__attention_block<T> &block)
{
    return (yd__attention_query *)op.workspace + block.first_pixel * op.heads +
           (size_t)block.head * block.shape.positions;
}

/* It visits the keys twice, since a score's gradient needs sums over its whole row. */
template <typename T, bool Tensor>
static __global__ void __launch_bounds__(YD__ATTENTION_THREADS, 3)
    yd__attention_query_kernel(yd__attention_op op, yd__attention_shape shape)
{
    const yd__attention_block<T> block(op.heads, shape);
    block.load(block.own_keys, block.part(op.qkv, 0), block.first, block.rows);
    block.load(block.own_values, block.output(op.y), block.first, block.rows);
    const auto visit = [&](int start, yd__attention_scores &scores,
                           yd__attention_scores &gradient) {
        block.visit(block.part(op.qkv, 1), block.part(op.qkv, 2), start);
        yd__attention_score<Tensor>(block, start, scores);
        yd__attention_multiply<Tensor, true>(gradient, block.own_values, block.values);
    };

    yd__attention_softmax softmax;
    float weighted[2] = {0, 0};
    for (int start = 0; start < shape.positions; start += YD__ATTENTION_TILE) {
        yd__attention_scores scores = {}, gradient = {};
        visit(start, scores, gradient);
        softmax.add(scores);
        weighted[0] *= softmax.decay[0];
        weighted[1] *= softmax.decay[1];
        yd__attention_each(scores, [&](int j, int place) {
            weighted[place / 2] += scores[j][place] * gradient[j][place];
        });
    }
    yd__attention_query queries[2];
#pragma unroll
    for (int h = 0; h < 2; h++) {
        const float share = softmax.share(h);
        const int position = block.first + (int)threadIdx.x / YD__WARP * YD__ATTENTION_WARP_ROWS +
                             yd__attention_row(2 * h);
        queries[h] = {softmax.top[h], share, yd__attention_row_sum(weighted[h]) * share};
        if (threadIdx.x % 4 == 0 && position < shape.positions)
            yd__attention_queries(op, block)[position] = queries[h];
    }

    yd__attention_sums<YD__MAX_KEY_DEPTH> sums = {};
    for (int start = 0; start < shape.positions; start += YD__ATTENTION_TILE) {
        yd__attention_scores scores = {}, gradient = {};
        visit(start, scores, gradient);
        yd__attention_each(scores, [&](int j, int place) {
            const yd__attention_query &query = queries[place / 2];
            const float weight = __expf(scores[j][place] - query.top) * query.share;
            gradient[j][place] = weight * (gradient[j][place] - query.mean) * shape.scale;
        });
        yd__attention_put(block.weights, gradient);
        yd__attention_multiply<Tensor, false>(sums, block.weights, block.keys);
    }
    yd__attention_put(block.own_keys, sums);
    block.store(block.part(op.qkv_gradient, 0), block.own_keys);
}

/* Its scores are the transpose: a row is a key, and a column a query. */
template <typename T, bool Tensor>
static __global__ void __launch_bounds__(YD__ATTENTION_THREADS, 2)
    yd__attention_key_kernel(yd__attention_op op, yd__attention_shape shape)
{
    const yd__attention_block<T> block(op.heads, shape);
    const yd__attention_query *queries = yd__attention_queries(op, block);
    block.load(block.own_keys, block.part(op.qkv, 1), block.first, block.rows);
    block.load(block.own_values, block.part(op.qkv, 2), block.first, block.rows);
    yd__attention_sums<YD__MAX_KEY_DEPTH> key_sums = {};
    yd__attention_sums<YD__MAX_VALUE_DEPTH> value_sums = {};
    for (int start = 0; start < shape.positions; start += YD__ATTENTION_TILE) {
        yd__attention_scores weights = {}, gradient = {};
        block.visit(block.part(op.qkv, 0), block.output(op.y), start);
        yd__attention_score<Tensor>(block, start, weights);
        yd__attention_multiply<Tensor, true>(gradient, block.own_values, block.values);
        yd__attention_each(weights, [&](int j, int place) {
            const yd__attention_query query =
                queries[min(start + yd__attention_column(j, place), shape.positions - 1)];
            weights[j][place] = __expf(weights[j][place] - query.top) * query.share;
            gradient[j][place] =
                weights[j][place] * (gradient[j][place] - query.mean) * shape.scale;
        });
        yd__attention_put(block.weights, weights);
        yd__attention_multiply<Tensor, false>(value_sums, block.weights, block.values);
        yd__attention_put(block.weights, gradient);
        yd__attention_multiply<Tensor, false>(key_sums, block.weights, block.keys);
    }
    yd__attention_put(block.own_keys, key_sums);
    yd__attention_put(block.own_values, value_sums);
    block.store(block.part(op.qkv_gradient, 1), block.own_keys);
    block.store(block.part(op.qkv_gradient, 2), block.own_values, block.output(op.v));
}

void yd__cuda_attention_backward(yd__device *device, const yd__attention_op *op)
{
    yd__attention_launch(device, "attention_backward", op, [](auto element, auto tensor) {
        return &yd__attention_query_kernel<decltype(element), decltype(tensor)::value>;
    });
    yd__attention_launch(device, "attention_backward", op, [](auto element, auto tensor) {
        return &yd__attention_key_kernel<decltype(element), decltype(tensor)::value>;
    });
}

/* ======== src/cuda/train/backward_check.cu ======== */

/* BN's parameters are -1 or 1, its count is 1, and its activation has a slope of 1/2. So z's
 * gradient is a multiple of 1/2 up to 6, and all sums are exact in any order. */

/* ======== src/cuda/train/backward_check.cuh ======== */

/* The start-up check of the fast paths that only training takes. */
#ifndef YD__CUDA_TRAIN_BACKWARD_CHECK_CUH
#define YD__CUDA_TRAIN_BACKWARD_CHECK_CUH

/* Call it once the convolutions' own passes are checked, since it compares with those. */
YD__SHARED void yd__check_backward_paths(yd__cuda *cuda);

#endif

/* ======== src/cuda/train/conv_backward.cuh ======== */

/* A convolution's two gradients. */
#ifndef YD__CUDA_TRAIN_CONV_BACKWARD_CUH
#define YD__CUDA_TRAIN_CONV_BACKWARD_CUH

YD__SHARED yd__conv_runner yd__conv_dgrad();
YD__SHARED yd__conv_runner yd__conv_wgrad();

#endif

/* ======== src/cuda/train/backward_check.cu, continued ======== */

static const struct {
    yd__fast_path path;
    yd__conv conv;
    int height, width;
    int tile; /* of a data gradient that runs alone, or -1 for the whole backward pass */
} yd__check_layers[] = {
    /* These come first, since the 1x1s are compared with them. */
    {YD__FAST_DGRAD, {72, 8, 1, 1, 0, 1, 1}, 7, 11, 0},
    {YD__FAST_DGRAD, {40, 8, 1, 1, 0, 1, 1}, 7, 11, 1},
    {YD__FAST_DGRAD, {24, 8, 1, 1, 0, 1, 1}, 7, 11, 2},
    {YD__FAST_DGRAD, {40, 8, 1, 1, 0, 1, 1}, 7, 11, 3},
    {YD__FAST_DGRAD, {8, 8, 3, 1, 1, 1, 1}, 4, 5, -1},
    /* Each width of the kernel, on a tile of pixels and part of another. */
    {YD__FAST_POINTWISE, {40, 24, 1, 1, 0, 1, 1}, 7, 11, -1},
    {YD__FAST_POINTWISE, {40, 56, 1, 1, 0, 1, 1}, 5, 7, -1},
    {YD__FAST_POINTWISE, {72, 104, 1, 1, 0, 1, 1}, 5, 7, -1},
    /* It goes round the longest ring. */
    {YD__FAST_STEM, {YD__IMAGE_CHANNELS, 24, 6, 2, 2, 1, 1}, 22, 26, -1},
};

/* Takes 2 floats for each channel at `gradients`. */
static yd__bn_op yd__check_bn(yd__check_sample *sample, const yd__view &shape, float *gradients)
{
    const int channels = shape.c;
    yd__bn_op bn = {};
    bn.z = yd__check_view(sample, shape.h, shape.w, channels);
    float *signs = yd__check_signs(sample, 4 * channels);
    bn.accumulator = yd__check_alloc(sample, yd__accumulator_bytes(channels));
    if (!bn.accumulator) return bn;
    yd__cuda_zero(&sample->cuda->device, bn.accumulator, yd__accumulator_bytes(channels));
    bn.activation = {YD__ACT_LEAKY_RELU, 0.5f};
    bn.gamma = signs;
    bn.beta = signs + channels;
    bn.saved_stats = signs + 2 * channels;
    bn.count = 1;
    bn.gamma_gradient = gradients;
    bn.beta_gradient = gradients + channels;
    return bn;
}

/* As a training step does it. BN's sums are those of one pixel, to keep them small. */
static void yd__check_whole_pass(yd__device *device, const yd__conv_bn_op &op)
{
    yd__bn_op one_pixel = op.bn;
    one_pixel.y.h = one_pixel.y.w = 1;
    yd__cuda_bn_backward_reduce(device, &one_pixel);
    if (yd__cuda_conv_bn_backward(device, &op)) return;
    yd__cuda_bn_backward(device, &op.bn);
    yd__cuda_conv_backward_weights(device, &op.wgrad);
    if (op.dgrad.x.data) yd__cuda_conv_backward_data(device, &op.dgrad);
}

/* The results are x's gradient, and those of the weights, of the layer's BN and of the BN before.
 */
static void yd__check_layer(yd__check_sample *sample, int index)
{
    const auto &layer = yd__check_layers[index];
    const yd__conv &conv = layer.conv;
    yd__cuda *cuda = sample->cuda;
    yd__device *device = &cuda->device;
    const int weight_count = conv.out_channels * conv.in_channels * conv.kernel * conv.kernel;
    sample->float_count = weight_count + 2 * (conv.out_channels + conv.in_channels);
    sample->floats = yd__check_signs(sample, sample->float_count);

    yd__conv_bn_op op = {};
    yd__conv_op &wgrad = op.wgrad;
    wgrad.conv = conv;
    wgrad.x = yd__check_view(sample, layer.height, layer.width, conv.in_channels);
    wgrad.y = yd__check_view(sample, yd__conv_output_side(&conv, layer.height),
                             yd__conv_output_side(&conv, layer.width), conv.out_channels);
    wgrad.workspace = yd__check_alloc(sample, yd__cuda_conv_backward_workspace(device, &wgrad));
    if (cuda->status != YD_OK) return;
    wgrad.weight_gradient = sample->floats;
    if (layer.tile < 0) {
        op.bn = yd__check_bn(sample, wgrad.y, sample->floats + weight_count);
        op.bn.y = wgrad.y;
        wgrad.y = op.bn.z;
    }
    if (layer.path == YD__FAST_STEM) return yd__check_whole_pass(device, op);

    const yd__pack_op pack = {conv, yd__check_signs(sample, weight_count), true,
                              yd__check_alloc(sample, yd__cuda_packed_bytes(device, &conv))};
    yd__bn_ranges ranges = {};
    yd__bn_op &earlier = ranges.of[0].bn;
    earlier = yd__check_bn(sample, wgrad.x, sample->floats + weight_count + 2 * conv.out_channels);
    earlier.is_summed = true;
    earlier.stats = (double *)yd__check_alloc(sample, 2 * sizeof(double) * conv.in_channels);
    ranges.of[0].count = conv.in_channels;
    op.dgrad = wgrad;
    op.dgrad.packed = pack.packed;
    op.dgrad.x = yd__check_view(sample, layer.height, layer.width, conv.in_channels);
    op.dgrad.accumulate = true;
    op.dgrad.bn_ranges = &ranges;
    sample->elements = op.dgrad.x;
    if (cuda->status != YD_OK) return;
    yd__cuda_pack(device, &pack, 1);
    if (layer.tile < 0)
        yd__check_whole_pass(device, op);
    else
        yd__conv_dgrad().run(cuda, &op.dgrad, {YD__CONV_TENSOR, layer.tile});
    yd__cuda_bn_backward_reduce(device, &earlier);
}

static void yd__check_attention_backward(yd__check_sample *sample, int)
{
    yd__device *device = &sample->cuda->device;
    yd__attention_op op = yd__check_attention_op(sample);
    sample->elements = op.qkv_gradient = yd__check_view(sample, op.qkv.h, op.qkv.w, op.qkv.c);
    op.workspace = yd__check_alloc(sample, yd__cuda_attention_workspace(device, &op));
    yd__cuda_attention_backward(device, &op);
}

void yd__check_backward_paths(yd__cuda *cuda)
{
    int index = 0;
    for (const auto &layer : yd__check_layers)
        yd__check_path(cuda, layer.path, yd__check_layer, index++);
    yd__check_path(cuda, YD__FAST_ATTENTION, yd__check_attention_backward, 0);
}

/* ======== src/cuda/train/batch_norm.cu ======== */

/* BN with its activation and residual: one pass over the activations forward, and two backward.
 *
 * A block is rows of `across` threads. A thread keeps one pack of channels, with their coefficients
 * in registers, and strides over the pixels; the grid's y spreads wide layers over several blocks.
 * The grid is as large as the GPU holds at once, so each block can afford to work out its
 * channels' coefficients itself. The passes that follow a convolution run against it, and so start
 * on what it left in the L2 cache. */

/* ======== src/cuda/train/batch_norm.cuh ======== */

/* The pieces of BN's backward pass, for its own kernels and those that it is fused into. */
#ifndef YD__CUDA_TRAIN_BATCH_NORM_CUH
#define YD__CUDA_TRAIN_BATCH_NORM_CUH

YD__PORTABLE yd__accumulator yd__bn_accumulator(const yd__bn_op &op)
{
    return yd__accumulator_of(op.accumulator, op.workspace, op.z.c);
}

YD__ON_DEVICE yd__bn_sums yd__bn_accumulated(const yd__bn_op &op, int c)
{
    const yd__accumulator sums = yd__bn_accumulator(op);
    return {yd__accumulator_total(sums, 0, c), yd__accumulator_total(sums, 1, c)};
}

YD__ON_DEVICE yd__bn_sums yd__bn_sums_of(const yd__bn_op &op, int c)
{
    return op.stats ? yd__bn_stats_of(&op, c) : yd__bn_accumulated(op, c);
}

/* One channel of a view, and those after it. */
template <typename T> struct yd__column {
    T *first;
    int pitch;

    __device__ __forceinline__ T *at(size_t pixel) const
    {
        return first + pixel * pitch;
    }
};

/* The output of z's channel c, which is in y or in sibling_y. */
template <typename T> YD__ON_DEVICE yd__column<T> yd__bn_output(const yd__bn_op &op, int c)
{
    if (c < op.y.c) return {(T *)op.y.data + c, op.y.pitch};
    return {(T *)op.sibling_y.data + (c - op.y.c), op.sibling_y.pitch};
}

template <typename T> static bool yd__bn_is_packed(const yd__bn_op &op)
{
    return yd__view_is_packed<T>(op.z) && yd__view_is_packed<T>(op.y) &&
           yd__view_is_packed<T>(op.sibling_y) && yd__view_is_packed<T>(op.residual);
}

/* Turns the gradient of y into that of the activation's input. */
template <int N, typename Coefficients>
YD__ON_DEVICE void yd__bn_inner_gradient(yd__activation activation, const Coefficients (&of)[N],
                                         const float (&z)[N], float (&gradient)[N])
{
    float u[N];
#pragma unroll
    for (int i = 0; i < N; i++) u[i] = z[i] * of[i].affine.scale + of[i].affine.shift;
    yd__activate_backward(activation, u, gradient);
}

/* ---- The first pass: the sums */

struct alignas(16) yd__bn_sum_coefficients {
    yd__bn_affine affine;
    float mean;
};

YD__ON_DEVICE yd__bn_sum_coefficients yd__bn_sum_coefficients_of(const yd__bn_op &op, int c)
{
    return {yd__bn_saved_affine(&op, c), op.saved_stats[c]};
}

template <typename T, int N>
YD__ON_DEVICE void yd__bn_sum_pack(yd__activation activation,
                                   const yd__bn_sum_coefficients (&of)[N], yd__pack<T, N> z_pack,
                                   yd__pack<T, N> y_gradient, float (&sums)[2 * N])
{
    float z[N], gradient[N];
    yd__unpack(z_pack, z);
    yd__unpack(y_gradient, gradient);
    yd__bn_inner_gradient(activation, of, z, gradient);
#pragma unroll
    for (int i = 0; i < N; i++) {
        sums[i] += gradient[i];
        sums[N + i] += gradient[i] * (z[i] - of[i].mean);
    }
}

/* Calls `use(bn, c)` if a data gradient's channel is channel c of a BN whose sums it takes. */
template <typename Use>
YD__ON_DEVICE void yd__bn_find(const yd__bn_ranges &ranges, int x_channel, Use use)
{
#pragma unroll
    for (int i = 0; i < YD__MAX_BN_RANGES; i++) {
        const yd__bn_range &range = ranges.of[i];
        if ((unsigned)(x_channel - range.x_first) < (unsigned)range.count)
            use(range.bn, range.first + x_channel - range.x_first);
    }
}

/* The coefficients of `Width` channels in shared memory, in an order that spreads the threads'
 * reads over the banks. */
template <typename Coefficients, int Width> struct yd__bn_table {
    enum { LANES = 8 };
    Coefficients entries[LANES][Width / LANES];

    __device__ __forceinline__ Coefficients &operator[](int channel)
    {
        return entries[channel % LANES][channel / LANES];
    }

    __device__ __forceinline__ void get(int first_channel, Coefficients (&pack)[LANES]) const
    {
#pragma unroll
        for (int i = 0; i < LANES; i++) pack[i] = entries[i][first_channel / LANES];
    }
};

/* A thread's part in the epilogue of a data gradient: it finishes one pack of channels over some
 * pixels, and sums it if a BN asks for that. */
template <typename T> struct yd__dgrad_writer {
    static constexpr int N = yd__pack_lanes<T>;
    yd__column<T> x;
    yd__column<const T> z = {}; /* absent unless it sums */
    yd__activation activation = {};
    int lanes; /* before x's last channel */
    bool accumulate;
    float sums[2 * N] = {};

    struct operands {
        yd__pack<T> earlier, z;
    };

    __device__ __forceinline__ yd__dgrad_writer(const yd__view &view, bool adds,
                                                const yd__bn_ranges &ranges, int channel)
        : x{(T *)view.data + channel, view.pitch}, lanes(view.c - channel), accumulate(adds)
    {
        yd__bn_find(ranges, channel, [&](const yd__bn_op &bn, int c) {
            z = {(const T *)bn.z.data + c, bn.z.pitch};
            activation = bn.activation;
        });
    }

    __device__ __forceinline__ void load(int pixel, operands &to) const
    {
        if (accumulate) to.earlier = yd__load_pack<N>(x.at(pixel));
        if (z.first) to.z = yd__load_pack<N>(z.at(pixel));
    }

    __device__ __forceinline__ void store(int pixel, yd__pack<T> product, const operands &loaded,
                                          const yd__bn_sum_coefficients (&of)[N])
    {
        if (accumulate) {
            float values[N];
            yd__unpack(product, values);
            yd__add_pack(loaded.earlier, values);
            product = yd__pack_of<T>(values);
        }
        yd__conv_store_lanes(x.at(pixel), product, lanes);
        if (z.first) yd__bn_sum_pack(activation, of, loaded.z, product, sums);
    }

    /* The whole block calls it, with `packs` threads across. It reuses the shared memory. */
    __device__ __forceinline__ void finish(const yd__bn_ranges &ranges, int first_channel,
                                           int threads, int packs) const
    {
        if (ranges.of[0].count == 0) return;
        __syncthreads();
        yd__reduce_over_pixels<N>(sums, threads, packs, [&](int which, int channel, float total) {
            yd__bn_find(ranges, first_channel + channel, [&](const yd__bn_op &bn, int c) {
                yd__accumulator_add(yd__bn_accumulator(bn), which, c, total);
            });
        });
    }
};

/* Whether a yd__dgrad_writer can take the op's ranges, if it has any. */
YD__SHARED bool yd__bn_ranges_are_packed(const yd__cuda *cuda, const yd__conv_op *op);
/* Otherwise this sums them, after the data gradient. */
YD__SHARED void yd__bn_sum_ranges(yd__cuda *cuda, const yd__conv_op *op);

/* ---- The second pass: z's gradient */

struct alignas(16) yd__bn_backward_coefficients {
    yd__bn_affine affine;
    float slope, intercept; /* of the through_stats, as a line in z */
};

/* For each channel, just one thread of a launch `is_first`, and adds to gamma's and beta's
 * gradients. */
YD__ON_DEVICE yd__bn_backward_coefficients yd__bn_backward_coefficients_of(const yd__bn_op &op,
                                                                           int c, bool is_first)
{
    const yd__bn_sums sums = yd__bn_sums_of(op, c);
    const yd__bn_affine affine = yd__bn_saved_affine(&op, c);
    const yd__bn_stats_gradient through_stats =
        yd__bn_stats_gradient_of(&op, c, affine.scale, sums);
    if (is_first && !op.stats && op.gamma_gradient) yd__bn_add_gradients(&op, c, sums);
    return {affine, through_stats.slope,
            through_stats.offset - op.saved_stats[c] * through_stats.slope};
}

template <typename T, int N>
YD__ON_DEVICE yd__pack<T, N> yd__bn_z_gradient(yd__activation activation,
                                               const yd__bn_backward_coefficients (&of)[N],
                                               yd__pack<T, N> z_pack, yd__pack<T, N> y_gradient)
{
    float z[N], gradient[N];
    yd__unpack(z_pack, z);
    yd__unpack(y_gradient, gradient);
    yd__bn_inner_gradient(activation, of, z, gradient);
#pragma unroll
    for (int i = 0; i < N; i++)
        gradient[i] = gradient[i] * of[i].affine.scale + (z[i] * of[i].slope + of[i].intercept);
    return yd__pack_of<T>(gradient);
}

#endif

/* ======== src/cuda/train/batch_norm.cu, continued ======== */

enum {
    YD__BN_THREADS = 256,
    YD__BN_MAX_ACROSS = 16,
    /* Blocks per multiprocessor, and the pixels that a thread loads before it uses the first: as
     * many as the registers hold. */
    YD__BN_FORWARD_MIN_BLOCKS = 3,
    YD__BN_FORWARD_DEPTH = 4,
    YD__BN_BACKWARD_MIN_BLOCKS = 2,
    YD__BN_BACKWARD_DEPTH = 3
};

struct yd__bn_coords {
    int column, row, rows;
    int first_channel, channels; /* the block's */
    int channel;                 /* the thread's first */
    size_t start, stride, pixels;
};

/* A thread that is left over starts past the last pixel. */
template <int N> YD__ON_DEVICE yd__bn_coords yd__bn_locate_thread(const yd__view &z, int across)
{
    yd__bn_coords coords;
    coords.column = (int)threadIdx.x % across;
    coords.row = (int)threadIdx.x / across;
    coords.rows = YD__BN_THREADS / across;
    coords.first_channel = (int)blockIdx.y * across * N;
    coords.channels = min(across * N, z.c - coords.first_channel);
    coords.channel = coords.first_channel + coords.column * N;
    coords.pixels = yd__view_pixels(&z);
    coords.stride = (size_t)gridDim.x * coords.rows;
    const bool works = coords.row < coords.rows && coords.channel < z.c;
    coords.start = works ? (size_t)blockIdx.x * coords.rows + coords.row : coords.pixels;
    return coords;
}

/* One thread per channel calls `compute`, and each thread receives the results for its pack. */
template <int N, typename Coefficients, typename Compute>
YD__ON_DEVICE void yd__bn_share(const yd__bn_coords &coords, Coefficients (&mine)[N],
                                Compute compute)
{
    Coefficients *shared = (Coefficients *)yd__shared_memory();
    if ((int)threadIdx.x < coords.channels)
        shared[threadIdx.x] = compute(coords.first_channel + (int)threadIdx.x);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < N; i++) mine[i] = shared[min(coords.column * N + i, coords.channels - 1)];
}

/* y = activation(BN(z)) + residual. The blocks with x = 0 also keep the statistics, which no block
 * reads; they do so even when this rank has no pixels. */
template <typename T, int N>
static __global__ void __launch_bounds__(YD__BN_THREADS, YD__BN_FORWARD_MIN_BLOCKS)
    yd__bn_forward_kernel(yd__bn_op op, int across)
{
    constexpr int Depth = YD__BN_FORWARD_DEPTH;
    const yd__bn_coords coords = yd__bn_locate_thread<N>(op.z, across);
    yd__bn_affine affine[N];
    yd__bn_share(coords, affine, [&](int c) {
        const yd__bn_batch batch = yd__bn_batch_of(&op, c, yd__bn_sums_of(op, c));
        if (blockIdx.x == 0) yd__bn_save_stats(&op, c, batch);
        return yd__bn_affine_from(op.gamma[c], op.beta[c], (float)batch.mean,
                                  batch.inverse_deviation);
    });

    const yd__column<T> output = yd__bn_output<T>(op, coords.channel);
    for (size_t done = coords.start; done < coords.pixels; done += Depth * coords.stride) {
        yd__pack<T, N> z[Depth] = {}, residual[Depth] = {};
#pragma unroll
        for (int k = 0; k < Depth; k++) {
            if (done + k * coords.stride >= coords.pixels) break;
            const size_t pixel = coords.pixels - 1 - done - k * coords.stride;
            z[k] = yd__load_pack<N>(yd__view_at<T>(op.z, pixel, coords.channel));
            if (op.residual.data)
                residual[k] = yd__load_pack<N>(yd__view_at<T>(op.residual, pixel, coords.channel));
        }
#pragma unroll
        for (int k = 0; k < Depth; k++) {
            if (done + k * coords.stride >= coords.pixels) break;
            const size_t pixel = coords.pixels - 1 - done - k * coords.stride;
            float y[N];
            yd__unpack(z[k], y);
#pragma unroll
            for (int i = 0; i < N; i++) y[i] = y[i] * affine[i].scale + affine[i].shift;
            yd__activate(op.activation, y);
            if (op.residual.data) yd__add_pack(residual[k], y);
            yd__store_floats(output.at(pixel), y);
        }
    }
}

/* Adds to the accumulator the backward sums of z's channels from `first` on, whose y has the
 * gradient `y`. */
template <typename T, int N>
static __global__ void __launch_bounds__(YD__BN_THREADS, YD__BN_BACKWARD_MIN_BLOCKS)
    yd__bn_reduce_kernel(yd__bn_op op, int across, yd__view y, int first)
{
    constexpr int Depth = YD__BN_BACKWARD_DEPTH;
    const yd__bn_coords coords = yd__bn_locate_thread<N>(y, across);
    yd__bn_sum_coefficients of[N];
    yd__bn_share(coords, of, [&](int c) { return yd__bn_sum_coefficients_of(op, first + c); });

    float sums[2 * N] = {};
    for (size_t done = coords.start; done < coords.pixels; done += Depth * coords.stride) {
        yd__pack<T, N> zs[Depth] = {}, ys[Depth] = {};
#pragma unroll
        for (int k = 0; k < Depth; k++) {
            if (done + k * coords.stride >= coords.pixels) break;
            const size_t pixel = done + k * coords.stride;
            zs[k] = yd__load_pack<N>(yd__view_at<T>(op.z, pixel, first + coords.channel));
            ys[k] = yd__load_pack<N>(yd__view_at<T>(y, pixel, coords.channel));
        }
#pragma unroll
        for (int k = 0; k < Depth; k++) /* past the end, the gradient is 0 */
            yd__bn_sum_pack(op.activation, of, zs[k], ys[k], sums);
    }
    __syncthreads(); /* the coefficients lay there */
    yd__reduce_over_pixels<N>(sums, YD__BN_THREADS, across, [&](int which, int c, float total) {
        if (c < coords.channels)
            yd__accumulator_add(yd__bn_accumulator(op), which, first + coords.first_channel + c,
                                total);
    });
}

/* Writes `stats`, which SyncBN all-reduces. */
static __global__ void yd__bn_totals_kernel(yd__bn_op op)
{
    const int c = yd__conv_first_item();
    if (c >= op.z.c) return;
    const yd__bn_sums sums = yd__bn_accumulated(op, c);
    op.stats[c] = sums.first;
    op.stats[op.z.c + c] = sums.second;
    if (op.z.n > 0 && op.gamma_gradient) yd__bn_add_gradients(&op, c, sums);
}

/* Replaces z by its gradient, and passes y's on to the residual. */
template <typename T, int N>
static __global__ void __launch_bounds__(YD__BN_THREADS, YD__BN_BACKWARD_MIN_BLOCKS)
    yd__bn_backward_kernel(yd__bn_op op, int across)
{
    constexpr int Depth = YD__BN_BACKWARD_DEPTH;
    const yd__bn_coords coords = yd__bn_locate_thread<N>(op.z, across);
    yd__bn_backward_coefficients of[N];
    yd__bn_share(coords, of,
                 [&](int c) { return yd__bn_backward_coefficients_of(op, c, blockIdx.x == 0); });

    const yd__column<T> y = yd__bn_output<T>(op, coords.channel);
    const bool adds = op.residual.data && op.accumulate;
    for (size_t done = coords.start; done < coords.pixels; done += Depth * coords.stride) {
        yd__pack<T, N> zs[Depth] = {}, ys[Depth] = {}, earlier[Depth] = {};
#pragma unroll
        for (int k = 0; k < Depth; k++) {
            if (done + k * coords.stride >= coords.pixels) break;
            const size_t pixel = coords.pixels - 1 - done - k * coords.stride;
            zs[k] = yd__load_pack<N>(yd__view_at<T>(op.z, pixel, coords.channel));
            ys[k] = yd__load_pack<N>(y.at(pixel));
            if (adds)
                earlier[k] = yd__load_pack<N>(yd__view_at<T>(op.residual, pixel, coords.channel));
        }
#pragma unroll
        for (int k = 0; k < Depth; k++) {
            if (done + k * coords.stride >= coords.pixels) break;
            const size_t pixel = coords.pixels - 1 - done - k * coords.stride;
            if (op.residual.data) {
                float gradient[N];
                yd__unpack(ys[k], gradient);
                yd__add_pack(earlier[k], gradient);
                yd__store_floats(yd__view_at<T>(op.residual, pixel, coords.channel), gradient);
            }
            yd__store_pack(yd__view_at<T>(op.z, pixel, coords.channel),
                           yd__bn_z_gradient(op.activation, of, zs[k], ys[k]));
        }
    }
}

size_t yd__cuda_bn_accumulator_bytes(yd__device *, int channels)
{
    return yd__accumulator_bytes(channels);
}

/* Launches the kernel that `pick` gives for a packing, over the shape of `view`. Shared memory is
 * sized for the sums, which need the most. */
template <typename Fits, typename Pick, typename... Rest>
static void yd__bn_launch(yd__cuda *cuda, const char *name, const yd__bn_op &op,
                          const yd__view &view, int min_blocks, int depth, Fits fits, Pick pick,
                          Rest... rest)
{
    yd__cuda_by_packing(cuda, fits, [&](auto packing) {
        constexpr int N = decltype(packing)::lanes;
        const int packs = YD__CEIL_DIV(view.c, N), cuts = YD__CEIL_DIV(packs, YD__BN_MAX_ACROSS);
        /* An even number of packs keeps the cuts between 32-byte sectors. */
        const int across = cuts == 1 ? packs : YD__ROUND_UP(YD__CEIL_DIV(packs, cuts), 2);
        const size_t pixels_at_once = (size_t)(YD__BN_THREADS / across) * depth;
        const size_t wanted = YD__CEIL_DIV(yd__view_pixels(&view), pixels_at_once);
        const size_t rows = YD__MIN(wanted, (size_t)cuda->gpu.multiprocessors * min_blocks / cuts);
        const dim3 grid((unsigned)YD__MAX(rows, (size_t)1), (unsigned)YD__CEIL_DIV(packs, across));
        yd__cuda_launch(cuda, name, pick(packing), grid, YD__BN_THREADS,
                        yd__reduce_shared_bytes(2 * N, YD__BN_THREADS), op, across, rest...);
    });
}

void yd__cuda_bn_forward(yd__device *device, const yd__bn_op *op)
{
    if (op->count == 0) return;
    yd__bn_launch(
        yd__cuda_of(device), "bn_forward", *op, op->z, YD__BN_FORWARD_MIN_BLOCKS,
        YD__BN_FORWARD_DEPTH,
        [op](auto element) { return yd__bn_is_packed<decltype(element)>(*op); },
        [](auto packing) { return YD__KERNEL_FOR(yd__bn_forward_kernel, packing); });
}

template <typename T>
static bool yd__bn_range_is_packed(const yd__bn_op &op, const yd__view &y, int first)
{
    return yd__view_is_aligned<T>(op.z) && yd__view_is_packed<T>(y) &&
           first % yd__pack_lanes<T> == 0;
}

static void yd__bn_reduce(yd__cuda *cuda, const yd__bn_op &op, const yd__view &y, int first)
{
    if (y.n == 0 || y.c == 0) return;
    yd__bn_launch(
        cuda, "bn_backward_reduce", op, y, YD__BN_BACKWARD_MIN_BLOCKS, YD__BN_BACKWARD_DEPTH,
        [&](auto element) { return yd__bn_range_is_packed<decltype(element)>(op, y, first); },
        [](auto packing) { return YD__KERNEL_FOR(yd__bn_reduce_kernel, packing); }, y, first);
}

static yd__view yd__bn_range_view(const yd__cuda *cuda, yd__view x, const yd__bn_range &range)
{
    x.data = (char *)x.data + range.x_first * cuda->device.element_bytes;
    x.c = range.count;
    return x;
}

bool yd__bn_ranges_are_packed(const yd__cuda *cuda, const yd__conv_op *op)
{
    for (int i = 0; op->bn_ranges && i < YD__MAX_BN_RANGES; i++) {
        const yd__bn_range &range = op->bn_ranges->of[i];
        if (!yd__bn_range_is_packed<__half>(range.bn, yd__bn_range_view(cuda, op->x, range),
                                            range.first))
            return false;
    }
    return true;
}

void yd__bn_sum_ranges(yd__cuda *cuda, const yd__conv_op *op)
{
    for (int i = 0; op->bn_ranges && i < YD__MAX_BN_RANGES; i++) {
        const yd__bn_range &range = op->bn_ranges->of[i];
        yd__bn_reduce(cuda, range.bn, yd__bn_range_view(cuda, op->x, range), range.first);
    }
}

void yd__cuda_bn_backward_reduce(yd__device *device, const yd__bn_op *op)
{
    yd__cuda *cuda = yd__cuda_of(device);
    if (!op->is_summed) {
        yd__accumulator_begin(cuda, op->accumulator, op->workspace, op->z.c);
        yd__bn_reduce(cuda, *op, op->y, 0);
        yd__bn_reduce(cuda, *op, op->sibling_y, op->y.c);
    }
    if (op->stats)
        yd__cuda_launch(cuda, "bn_backward_totals", yd__bn_totals_kernel,
                        dim3(YD__CEIL_DIV(op->z.c, YD__BN_THREADS)), YD__BN_THREADS, 0, *op);
}

void yd__cuda_bn_backward(yd__device *device, const yd__bn_op *op)
{
    if (op->z.n == 0) return;
    yd__bn_launch(
        yd__cuda_of(device), "bn_backward", *op, op->z, YD__BN_BACKWARD_MIN_BLOCKS,
        YD__BN_BACKWARD_DEPTH,
        [op](auto element) { return yd__bn_is_packed<decltype(element)>(*op); },
        [](auto packing) { return YD__KERNEL_FOR(yd__bn_backward_kernel, packing); });
}

/* ======== src/cuda/train/collectives.cu ======== */


/* ======== src/cuda/train/collectives.cuh ======== */

/* All-reduce over the ranks, through NCCL or through the host. Failures stick to the device. */
#ifndef YD__CUDA_TRAIN_COLLECTIVES_CUH
#define YD__CUDA_TRAIN_COLLECTIVES_CUH

/* All ranks call it together. A lone rank needs nothing, not even NCCL. */
YD__SHARED void yd__cuda_collectives_open(yd__cuda *cuda);

#endif

/* ======== src/cuda/train/collectives.cu, continued ======== */

static yd__comm_settings yd__collectives_settings(const yd__cuda *cuda)
{
    const yd__device_settings &own = cuda->settings;
    return {own.index, own.rank, own.world_size, own.log, own.group, own.host};
}

static void yd__collectives_all_reduce(yd__cuda *cuda, void *data, size_t count, yd_dtype type,
                                       bool is_async)
{
    if (cuda->settings.world_size <= 1 || cuda->status != YD_OK || count == 0) return;
    const yd__comm_settings settings = yd__collectives_settings(cuda);
    const yd__comm_op sum = yd__comm_sum_op(data, count, type);
    if (cuda->settings.reduces_on_host)
        cuda->status =
            yd__staging_run(&settings, cuda->training->staging, &sum, cuda->stream, &cuda->error);
    else if (const cudaStream_t stream = is_async ? yd__cuda_fork(cuda) : cuda->stream;
             cuda->status == YD_OK)
        cuda->status = yd__comm_run(cuda->training->comm, &sum, stream, &cuda->error);
}

void yd__cuda_all_reduce(yd__device *device, void *data, size_t count, yd_dtype type)
{
    yd__collectives_all_reduce(yd__cuda_of(device), data, count, type, false);
}

void yd__cuda_all_reduce_async(yd__device *device, void *data, size_t count, yd_dtype type)
{
    yd__collectives_all_reduce(yd__cuda_of(device), data, count, type, true);
}

void yd__cuda_all_reduce_wait(yd__device *device)
{
    yd__cuda_join(yd__cuda_of(device));
}

void yd__cuda_collectives_open(yd__cuda *cuda)
{
    const yd__device_settings &own = cuda->settings;
    yd__cuda_training *training = cuda->training;
    if (own.world_size <= 1) return;
    if (own.reduces_on_host) {
        training->staging = yd__cuda_alloc_host(&cuda->device, YD__STAGING_BYTES);
        if (!training->staging) yd__cuda_fail(cuda, YD_ERR_MEMORY, "out of memory");
        return;
    }
    const yd__comm_settings settings = yd__collectives_settings(cuda);
    cuda->status = yd__comm_connect(&settings, &training->comm, &cuda->error);
}

/* ======== src/cuda/train/conv_backward.cu ======== */


/* ======== src/cuda/train/wgrad.cuh ======== */

/* A convolution's weight gradient, by split-K. Each algorithm leaves rows of partial sums at the
 * start of the workspace, yd__conv_partials_pitch apart, and returns their number. */
#ifndef YD__CUDA_TRAIN_WGRAD_CUH
#define YD__CUDA_TRAIN_WGRAD_CUH


/* ======== src/cuda/train/wgrad_reduce.cuh ======== */

/* Adds the splits of a weight gradient, in order. */
#ifndef YD__CUDA_TRAIN_WGRAD_REDUCE_CUH
#define YD__CUDA_TRAIN_WGRAD_REDUCE_CUH

enum { YD__SPLITS_THREADS = 128, YD__SPLITS_SHARED_BYTES = YD__SPLITS_THREADS * YD__PACK_BYTES };

/* Rows of partial sums. The first `weight_columns` columns are (out channel, tap, depth), and go to
 * a gradient that is (out channel, in channel, tap). The others are the bias's. */
struct yd__wgrad_splits {
    const float *partials;
    size_t pitch;
    int rows, columns, weight_columns;
    int width;  /* the packs of 4 columns that a block adds up: a power of 2 */
    int blocks; /* 0 if there is nothing to add */
    float *weights, *bias;
    yd__conv_layout layout;
    yd__conv_radices filter; /* depth, then taps */
};

/* The work of block blockIdx.x. Each thread has 16 packs in flight, so that few blocks are enough
 * to keep a multiprocessor's loads busy. */
YD__ON_DEVICE void yd__wgrad_add_splits(const yd__wgrad_splits &splits)
{
    constexpr int N = yd__pack_lanes<float>, Batch = 16;
    const int thread = (int)threadIdx.x, first = (int)blockIdx.x * splits.width * N;
    const int own = first + thread % splits.width * N;
    const int rows = own < splits.columns ? splits.rows : 0;
    const int apart = YD__SPLITS_THREADS / splits.width;
    float sums[N] = {};
#pragma unroll 1
    for (int row = thread / splits.width; row < rows; row += Batch * apart) {
        yd__pack<float> packs[Batch] = {};
#pragma unroll
        for (int i = 0; i < Batch; i++)
            if (row + i * apart < rows)
                packs[i] =
                    yd__load_pack<N>(splits.partials + (row + i * apart) * splits.pitch + own);
#pragma unroll
        for (int i = 0; i < Batch; i++) yd__add_pack(packs[i], sums);
    }
    float *shared = (float *)yd__shared_memory();
    yd__store_floats(shared + thread * N, sums);
    __syncthreads();
    for (int item = thread; item < splits.width * N && first + item < splits.columns;
         item += YD__SPLITS_THREADS) {
        float total = 0;
        for (int i = item; i < YD__SPLITS_THREADS * N; i += splits.width * N) total += shared[i];
        if (first + item >= splits.weight_columns) {
            splits.bias[first + item - splits.weight_columns] += total;
            continue;
        }
        const yd__conv_digits at = yd__conv_digits_of(first + item, splits.filter);
        const int64_t index = yd__conv_weight_index(splits.layout, at.high, at.low,
                                                    yd__conv_kernel_tap(splits.layout, at.middle));
        if (index >= 0) splits.weights[index] += total;
    }
}

/* For adding the workspace's rows to op->weight_gradient, and to `bias_gradient` unless that is
 * NULL. */
YD__SHARED yd__wgrad_splits yd__wgrad_splits_of(const yd__cuda *cuda, const yd__conv_op *op,
                                                int rows, float *bias_gradient);
/* Adds them in a launch of their own. */
YD__SHARED void yd__wgrad_reduce(yd__cuda *cuda, const yd__wgrad_splits &splits);
/* For the algorithms that do not sum it on their way. */
YD__SHARED void yd__conv_bias_gradient(yd__cuda *cuda, const yd__conv_op *op);

#endif

/* ======== src/cuda/train/wgrad.cuh, continued ======== */

YD__SHARED int yd__tensor_wgrad_tile(const yd__cuda *cuda, const yd__conv_op *op);
YD__SHARED yd__conv_tile_shape yd__tensor_wgrad_shape(int tile);
YD__SHARED size_t yd__tensor_wgrad_workspace(const yd__cuda *cuda, const yd__conv_op *op);
YD__SHARED int yd__tensor_wgrad(yd__cuda *cuda, const yd__conv_op *op, int tile);

YD__SHARED int yd__blas_wgrad(yd__cuda *cuda, const yd__conv_op *op);
YD__SHARED size_t yd__depthwise_wgrad_workspace(const yd__cuda *cuda, const yd__conv_op *op);
YD__SHARED int yd__depthwise_wgrad(yd__cuda *cuda, const yd__conv_op *op);
YD__SHARED size_t yd__simple_wgrad_workspace(const yd__cuda *cuda, const yd__conv_op *op);
YD__SHARED int yd__simple_wgrad(yd__cuda *cuda, const yd__conv_op *op);

/* Fused with BN's backward pass, on tensor cores: the first also with the data gradient, and the
 * second where there is none. They return 0, and launch nothing, for an op that they do not take.
 */
YD__SHARED int yd__pointwise_backward(yd__cuda *cuda, const yd__conv_bn_op *op);
YD__SHARED int yd__stem_backward(yd__cuda *cuda, const yd__conv_bn_op *op);
YD__SHARED size_t yd__pointwise_workspace(const yd__cuda *cuda, const yd__conv_op *op);

/* Also adds up the `splits`, if they have any blocks. */
YD__SHARED void yd__tensor_dgrad(yd__cuda *cuda, const yd__conv_op *op, int tile,
                                 const yd__wgrad_splits &splits);

#endif

/* ======== src/cuda/train/conv_backward.cu, continued ======== */

#include <algorithm>

static int yd__dgrad_tile(const yd__cuda *cuda, const yd__conv_op *op)
{
    return yd__tensor_igemm_tile(cuda, op->x);
}

static void yd__dgrad_run(yd__cuda *cuda, const yd__conv_op *op, yd__conv_choice choice)
{
    if (choice.algo == YD__CONV_TENSOR) return yd__tensor_dgrad(cuda, op, choice.tile, {});
    (choice.algo == YD__CONV_DEPTHWISE ? yd__depthwise_dgrad
     : choice.algo == YD__CONV_CUBLAS  ? yd__blas_dgrad
                                       : yd__simple_dgrad)(cuda, op);
    yd__bn_sum_ranges(cuda, op);
}

yd__conv_runner yd__conv_dgrad()
{
    return {YD__CONV_DGRAD, yd__dgrad_tile, yd__tensor_igemm_shape, yd__dgrad_run};
}

/* Leaves the splits to be added up. */
static yd__wgrad_splits yd__wgrad_begin(yd__cuda *cuda, const yd__conv_op *op,
                                        yd__conv_choice choice)
{
    if (choice.algo == YD__CONV_TENSOR)
        return yd__wgrad_splits_of(cuda, op, yd__tensor_wgrad(cuda, op, choice.tile),
                                   op->bias_gradient);
    if (op->bias_gradient) yd__conv_bias_gradient(cuda, op);
    const int splits = (choice.algo == YD__CONV_CUBLAS      ? yd__blas_wgrad
                        : choice.algo == YD__CONV_DEPTHWISE ? yd__depthwise_wgrad
                                                            : yd__simple_wgrad)(cuda, op);
    return yd__wgrad_splits_of(cuda, op, splits, nullptr);
}

static void yd__wgrad_run(yd__cuda *cuda, const yd__conv_op *op, yd__conv_choice choice)
{
    yd__wgrad_reduce(cuda, yd__wgrad_begin(cuda, op, choice));
}

yd__conv_runner yd__conv_wgrad()
{
    return {YD__CONV_WGRAD, yd__tensor_wgrad_tile, yd__tensor_wgrad_shape, yd__wgrad_run};
}

size_t yd__cuda_conv_backward_workspace(yd__device *device, const yd__conv_op *op)
{
    const yd__cuda *cuda = yd__cuda_of(device);
    if (!yd__conv_fits_int_indices(op)) return 0; /* the passes refuse it */
    return std::max({
        yd__cuda_conv_workspace(device, op),
        yd__conv_may_take(cuda, op, YD__CONV_TENSOR) ? yd__pointwise_workspace(cuda, op) : 0,
        (yd__conv_is_depthwise(op->conv) ? yd__depthwise_wgrad_workspace
                                         : yd__simple_wgrad_workspace)(cuda, op),
        yd__conv_may_take(cuda, op, YD__CONV_CUBLAS) ? yd__blas_workspace(cuda, op, true) : 0,
        yd__conv_may_take(cuda, op, YD__CONV_TENSOR) ? yd__tensor_wgrad_workspace(cuda, op) : 0,
    });
}

void yd__cuda_conv_backward_data(yd__device *device, const yd__conv_op *op)
{
    yd__conv_queue(yd__cuda_of(device), op, yd__conv_dgrad());
}

void yd__cuda_conv_backward_weights(yd__device *device, const yd__conv_op *op)
{
    yd__conv_queue(yd__cuda_of(device), op, yd__conv_wgrad());
}

/* The kernels that make z's gradient on their way. Returns their splits, or 0. */
static int yd__conv_fuse_bn(yd__cuda *cuda, const yd__conv_bn_op *op)
{
    if (!op->bn.z.data || op->bn.residual.data || !yd__bn_is_packed<__half>(op->bn) ||
        yd__conv_choose(cuda, &op->wgrad, yd__conv_wgrad()).algo != YD__CONV_TENSOR)
        return 0;
    if (cuda->algos->rejected[op->dgrad.x.data ? YD__FAST_POINTWISE : YD__FAST_STEM]) return 0;
    return (op->dgrad.x.data ? yd__pointwise_backward : yd__stem_backward)(cuda, op);
}

bool yd__cuda_conv_bn_backward(yd__device *device, const yd__conv_bn_op *op)
{
    yd__cuda *cuda = yd__cuda_of(device);
    const yd__conv_op *wgrad = &op->wgrad, *dgrad = &op->dgrad;
    if (wgrad->x.n == 0 || !yd__conv_fits_int_indices(wgrad)) return false;
    if (const int splits = yd__conv_fuse_bn(cuda, op)) {
        yd__wgrad_reduce(cuda, yd__wgrad_splits_of(cuda, wgrad, splits, nullptr));
        return true;
    }
    const yd__conv_choice choice = yd__conv_choose(cuda, dgrad, yd__conv_dgrad());
    if (!dgrad->x.data || choice.algo != YD__CONV_TENSOR || cuda->algos->rejected[YD__FAST_DGRAD])
        return false;
    if (op->bn.z.data) yd__cuda_bn_backward(device, &op->bn);
    const yd__wgrad_splits splits =
        yd__wgrad_begin(cuda, wgrad, yd__conv_choose(cuda, wgrad, yd__conv_wgrad()));
    yd__tensor_dgrad(cuda, dgrad, choice.tile, splits);
    return true;
}

/* ======== src/cuda/train/dgrad_tensor.cu ======== */

/* The data gradient on tensor cores. It also takes BN's backward sums of what it finishes, and adds
 * up the splits of the weight gradient that ran just before it, while those are in the L2 cache. */

struct yd__dgrad_job {
    yd__tensor_job tensor;
    yd__bn_ranges ranges;
    yd__wgrad_splits splits;
};

struct alignas(16) yd__dgrad_channel {
    float fields[4]; /* of its BN: gamma, beta, the mean and the inverse deviation */
};

/* Neighbouring threads store neighbouring packs. */
template <typename T, typename Tile>
YD__ON_DEVICE void yd__dgrad_store(const yd__dgrad_job &job, const yd__cuda_igemm &igemm,
                                   int first_cell, int first_channel,
                                   const yd__bn_table<yd__dgrad_channel, Tile::columns> &table)
{
    constexpr int N = YD__TILE_LANES, packs = Tile::columns / N, apart = YD__TILE_THREADS / packs;
    /* The pixels that a thread has in flight: more where fewer blocks share a multiprocessor. */
    constexpr int batch = Tile::min_blocks == 2 ? 8 : Tile::min_blocks == 3 ? 4 : 2;
    const int column = (int)threadIdx.x % packs * N;
    yd__dgrad_writer<T> writer(igemm.target, job.tensor.epilogue.residual.data, job.ranges,
                               first_channel + column);
    const int rows = writer.lanes > 0 ? min(igemm.cells - first_cell, (int)Tile::rows) : 0;
    yd__bn_sum_coefficients of[N];
    yd__dgrad_channel channels[N];
    table.get(column, channels);
#pragma unroll
    for (int i = 0; i < N; i++) {
        const float *fields = channels[i].fields;
        of[i] = {yd__bn_affine_from(fields[0], fields[1], fields[2], fields[3]), fields[2]};
    }
#pragma unroll 1
    for (int first = (int)threadIdx.x / packs; first < rows; first += batch * apart) {
        int pixels[batch];
        typename yd__dgrad_writer<T>::operands loaded[batch] = {};
#pragma unroll
        for (int i = 0; i < batch; i++) {
            pixels[i] = yd__conv_target_pixel(igemm, first_cell + first + i * apart);
            if (first + i * apart < rows) writer.load(pixels[i], loaded[i]);
        }
#pragma unroll
        for (int i = 0; i < batch; i++) {
            if (first + i * apart >= rows) break;
            writer.store(pixels[i],
                         yd__load_pack<N>(yd__tensor_staged<T, Tile>(first + i * apart, column)),
                         loaded[i], of);
        }
    }
    writer.finish(job.ranges, first_channel, YD__TILE_THREADS, packs);
}

/* One tile of one of up to four phases.
 * Launch:  the splits' blocks, and then the tiles'. BN's coefficients follow the finished tile in
 *          shared memory.
 * Checked: against the simple algorithm at start-up, and against the CPU in the op table. */
template <typename T, typename Tile>
static __global__ void __launch_bounds__(YD__TILE_THREADS, Tile::min_blocks)
    yd__dgrad_kernel(const yd__dgrad_job job)
{
    static_assert((int)YD__SPLITS_THREADS == YD__TILE_THREADS, "they share a launch");
    if ((int)blockIdx.x < job.splits.blocks) return yd__wgrad_add_splits(job.splits);
    const yd__conv_digits block =
        yd__conv_digits_of((int)blockIdx.x - job.splits.blocks, job.tensor.blocks);
    const yd__cuda_igemm &igemm = job.tensor.igemms[block.middle].igemm;
    const int first_cell = block.high * Tile::rows, first_channel = block.low * Tile::columns;
    if (first_cell >= igemm.cells) return;

    /* Loaded now and used last, so that the main loop hides their latency. */
    constexpr int Apart = YD__TILE_THREADS / Tile::columns;
    const int column = (int)threadIdx.x % Tile::columns,
              first_field = (int)threadIdx.x / Tile::columns;
    float fields[4 / Apart] = {};
    yd__bn_find(job.ranges, first_channel + column, [&](const yd__bn_op &bn, int c) {
#pragma unroll
        for (int i = 0; i < 4 / Apart; i++) {
            const int field = first_field + i * Apart;
            const float *saved = bn.saved_stats + (field == 3 ? bn.z.c : 0);
            const float *array = field == 0 ? bn.gamma : field == 1 ? bn.beta : saved;
            fields[i] = array[c];
        }
    });
    typename Tile::sums sums = {};
    yd__tensor_loader<T, Tile> loader(job.tensor.igemms[block.middle], first_cell, first_channel);
    yd__tile_mainloop<T, Tile, false>(loader, YD__CEIL_DIV(igemm.length, YD__TILE_STEP),
                                      job.tensor.stages, sums);

    auto &table =
        *(yd__bn_table<yd__dgrad_channel, Tile::columns> *)(yd__shared_memory() +
                                                            sizeof(T) * Tile::rows * Tile::columns);
#pragma unroll
    for (int i = 0; i < 4 / Apart; i++) table[column].fields[first_field + i * Apart] = fields[i];
    yd__tensor_stage<T, Tile>(sums);
    __syncthreads();
    yd__dgrad_store<T, Tile>(job, igemm, first_cell, first_channel, table);
}

template <typename Tile> static constexpr yd__tile_kernel<yd__dgrad_job> yd__dgrad_entry()
{
    return {{Tile::rows, Tile::columns},
            Tile::min_blocks,
            yd__dgrad_kernel<__half, Tile>,
            yd__dgrad_kernel<__nv_bfloat16, Tile>};
}

static const yd__tile_kernel<yd__dgrad_job> yd__dgrad_kernels[YD__CONV_TILES] =
    YD__TENSOR_TILES(yd__dgrad_entry);

void yd__tensor_dgrad(yd__cuda *cuda, const yd__conv_op *op, int tile,
                      const yd__wgrad_splits &splits)
{
    const yd__tile_kernel<yd__dgrad_job> &kernel = yd__dgrad_kernels[tile];
    const int phases = op->conv.stride * op->conv.stride;
    const bool sums = op->bn_ranges && !cuda->algos->rejected[YD__FAST_DGRAD] &&
                      yd__bn_ranges_are_packed(cuda, op);
    const size_t finished = kernel.shape.columns * (kernel.shape.rows * cuda->device.element_bytes +
                                                    sizeof(yd__dgrad_channel));
    const size_t epilogue_bytes =
        YD__MAX(finished, yd__reduce_shared_bytes(2 * YD__TILE_LANES, YD__TILE_THREADS));
    yd__dgrad_job job = {};
    job.tensor.epilogue = yd__conv_backward_epilogue(op);
    job.splits = splits;
    if (sums) job.ranges = *op->bn_ranges;
    for (int first = 0; first < phases; first += YD__TENSOR_JOINT_IGEMMS) {
        const int count = YD__MIN(phases - first, (int)YD__TENSOR_JOINT_IGEMMS);
        for (int i = 0; i < count; i++)
            job.tensor.igemms[i].igemm = yd__conv_backward_igemm(cuda, op, first + i);
        const yd__tensor_grid grid = yd__tensor_complete(cuda, &job.tensor, count, tile);
        yd__tile_launch(cuda, "conv_backward_data on tensor cores", kernel,
                        job.splits.blocks + grid.blocks, YD__MAX(grid.shared_bytes, epilogue_bytes),
                        job);
        job.splits.blocks = 0;
    }
    if (!sums) yd__bn_sum_ranges(cuda, op);
}

/* ======== src/cuda/train/driver.cu ======== */

/* What opening a device for training adds. */

static constexpr yd__train_ops yd__cuda_train_ops = {
    YD__TRAIN_OPS(YD__CUDA_OP_ENTRY, YD__CUDA_QUERY_ENTRY)};

static void yd__cuda_train_poll(yd__cuda *cuda)
{
    if (cuda->training->comm) cuda->status = yd__comm_poll(cuda->training->comm, &cuda->error);
}

static bool yd__cuda_train_disconnect(yd__cuda *cuda)
{
    yd__comm *comm = cuda->training->comm;
    cuda->training->comm = nullptr;
    yd__cuda_graph_clear(&cuda->device);
    return yd__comm_close(comm, cuda->status != YD_OK);
}

static void yd__cuda_train_release(yd__cuda *cuda, bool is_idle)
{
    yd__cuda_training *training = cuda->training;
    if (is_idle) yd__cuda_release_host(cuda, training->staging);
    if (is_idle && training->norm_parts) cudaFree(training->norm_parts);
    yd__cuda_delete(training);
}

static constexpr yd__cuda_training_hooks yd__cuda_train_hooks = {
    yd__cuda_train_poll, yd__cuda_train_disconnect, yd__cuda_train_release};

/* The collectives come last, so that their deadline does not count the time that another rank takes
 * to check its kernels. */
static void yd__cuda_train_extend(yd__cuda *cuda)
{
    cuda->training = YD__CUDA_NEW(yd__cuda_training, 1);
    if (!cuda->training) return yd__cuda_fail(cuda, YD_ERR_MEMORY, "out of memory");
    cuda->hooks = &yd__cuda_train_hooks;
    cuda->device.train = &yd__cuda_train_ops;
    yd__cuda_check(cuda,
                   cudaMalloc(&cuda->training->norm_parts, YD__CUDA_NORM_PARTS * sizeof(double)),
                   "allocating");
    yd__conv_self_check(cuda, yd__conv_dgrad(), yd__cuda_conv_backward_workspace);
    yd__conv_self_check(cuda, yd__conv_wgrad(), yd__cuda_conv_backward_workspace);
    yd__check_backward_paths(cuda);
    if (cuda->status == YD_OK) yd__cuda_collectives_open(cuda);
}

static yd_status yd__cuda_train_open(const yd__device_settings *settings, yd__device **device,
                                     yd_error *err)
{
    return yd__cuda_open_with(settings, yd__cuda_train_extend, device, err);
}

const yd__driver *yd_cuda_train_driver(void)
{
    static const yd__driver driver = {YOLODIST_VERSION, YD__BACKEND_VERSION, yd__cuda_probe,
                                      yd__cuda_train_open, yd__cuda_select};
    return &driver;
}

/* ======== src/cuda/train/graph.cu ======== */

/* Work that repeats, as CUDA graphs. */

/* CUDA keeps a graph that is queued until it has run. */
static void yd__graph_drop(yd__graph_entry *entry)
{
    if (entry->graph) cudaGraphExecDestroy(entry->graph);
    *entry = yd__graph_entry();
}

/* The key's place; failing that, the least recently used, emptied. */
static yd__graph_entry *yd__graph_find(yd__graph_cache *cache, uint64_t key)
{
    yd__graph_entry *oldest = cache->kept;
    for (yd__graph_entry &entry : cache->kept) {
        if (entry.last_use > 0 && entry.key == key) return &entry;
        if (entry.last_use < oldest->last_use) oldest = &entry;
    }
    yd__graph_drop(oldest);
    oldest->key = key;
    return oldest;
}

/* Thread-local, so that the host program's other threads stay free to call CUDA. One that waits for
 * the whole GPU still invalidates the capture. A lone rank then leaves *recorded NULL; among
 * several, the others would replay collectives that this one has not captured. */
static void yd__graph_capture(yd__cuda *cuda, void (*work)(void *context), void *context,
                              cudaGraphExec_t *captured)
{
    const char *what = "capturing a CUDA graph (--no-graph turns them off)";
    if (!yd__cuda_check(
            cuda, cudaStreamBeginCapture(cuda->stream, cudaStreamCaptureModeThreadLocal), what))
        return;
    work(context);
    cudaGraph_t graph = nullptr;
    const cudaError_t result = cudaStreamEndCapture(cuda->stream, &graph);
    if (result == cudaErrorStreamCaptureInvalidated) {
        const yd_error first = cuda->error;
        const bool has_failed = cuda->status != YD_OK;
        yd__cuda_clear_failure(cuda);
        if (cuda->settings.world_size > 1)
            yd__cuda_fail(cuda, YD_ERR_DEVICE,
                          "the capture of a CUDA graph was invalidated, as by another thread's "
                          "cudaDeviceSynchronize; --no-graph turns graphs off%s%s",
                          has_failed ? ". " : "", has_failed ? first.text : "");
    } else if (yd__cuda_check(cuda, result, what)) {
        yd__cuda_check(cuda, cudaGraphInstantiate(captured, graph, 0), what);
    }
    if (graph) cudaGraphDestroy(graph);
}

/* The first use runs plainly: it loads the kernels and lets NCCL connect, and work that comes only
 * once is not worth a capture. */
void yd__cuda_graph_launch(yd__device *device, uint64_t key, void (*work)(void *context),
                           void *context)
{
    yd__cuda *cuda = yd__cuda_of(device);
    const yd__device_settings *settings = &cuda->settings;
    if (!settings->use_graphs || (settings->reduces_on_host && settings->world_size > 1))
        return work(context);
    if (cuda->status != YD_OK) return;

    yd__graph_entry *entry = yd__graph_find(&cuda->training->graphs, key);
    const bool is_new = entry->last_use == 0;
    entry->last_use = ++cuda->training->graphs.uses;
    if (is_new) return work(context);
    if (!entry->graph) yd__graph_capture(cuda, work, context, &entry->graph);
    if (cuda->status != YD_OK) return;
    if (!entry->graph) return work(context);
    yd__cuda_check(cuda, cudaGraphLaunch(entry->graph, cuda->stream), "launching a graph");
}

void yd__cuda_graph_clear(yd__device *device)
{
    yd__cuda *cuda = yd__cuda_of(device);
    for (yd__graph_entry &entry : cuda->training->graphs.kept) yd__graph_drop(&entry);
}

/* ======== src/cuda/train/loss.cu ======== */

/* Target assignment, the loss and its gradient.
 *
 * A block has a tile of cells of one level of one image, with a thread for each prediction. It
 * clears the tile's gradient, and goes through the image's labels to find each prediction's first
 * and last positive. Then a whole warp works on each prediction that has any, a lane for each
 * logit, and takes its positives in order. So a gradient element is summed in a register and
 * rounded once, and nothing is sized by the number of labels. */

enum { YD__LOSS_TILE_THREADS = 256, YD__LOSS_TILE_WARPS = YD__LOSS_TILE_THREADS / YD__WARP };

/* Where each level's tiles begin among an image's; those past the last level hold their number. */
struct yd__loss_tiles {
    int starts[YD__MAX_LEVELS + 1];
};

/* A positive's turn is pass * (the image's labels) + label. */
struct yd__loss_tile_shared {
    int first_matches[YD__LOSS_TILE_THREADS],
        last_matches[YD__LOSS_TILE_THREADS]; /* per prediction */
    float factors[YD__LOSS_TERMS];           /* from a sum's derivative to the gradient */
    float warp_sums[YD__LOSS_TILE_WARPS];
};

struct yd__loss_tile {
    int level, first_cell, cells;
    yd__view logits, gradient; /* of this image alone; the second is absent in validation */
    const yd__label *labels;
    int label_count;
    yd__loss_tile_shared *shared;
};

/* A thread's share of the tile's sums. */
struct yd__loss_tile_sums {
    float positives, box, object, classes;
};

YD__PORTABLE int yd__loss_tile_cells(const yd__head_outputs *heads)
{
    return YD__LOSS_TILE_THREADS / heads->anchor_count;
}

template <typename T> YD__ON_DEVICE yd__view yd__loss_tile_image(yd__view view, int image)
{
    view.data = yd__view_at<T>(view, (size_t)image * view.h * view.w, 0);
    return view;
}

template <typename T>
YD__ON_DEVICE yd__loss_tile yd__loss_tile_of_block(const yd__loss_op &op,
                                                   const yd__loss_tiles &tiles)
{
    const int per_image = tiles.starts[YD__MAX_LEVELS];
    const int image = (int)blockIdx.x / per_image, index = (int)blockIdx.x % per_image;
    yd__loss_tile tile = {};
    int start = 0;
#pragma unroll
    for (int level = 1; level < YD__MAX_LEVELS; level++) {
        if (index < tiles.starts[level]) break;
        tile.level = level;
        start = tiles.starts[level];
    }
    tile.logits = yd__loss_tile_image<T>(op.heads.levels[tile.level], image);
    if (op.positives) tile.gradient = yd__loss_tile_image<T>(op.gradients[tile.level], image);
    tile.first_cell = (index - start) * yd__loss_tile_cells(&op.heads);
    tile.cells =
        min(yd__loss_tile_cells(&op.heads), tile.logits.h * tile.logits.w - tile.first_cell);
    tile.labels = op.labels + op.label_starts[image];
    tile.label_count = op.label_starts[image + 1] - op.label_starts[image];
    tile.shared = (yd__loss_tile_shared *)yd__shared_memory();
    return tile;
}

/* The cell that a turn gives to its label, or -1. */
YD__ON_DEVICE int yd__loss_tile_cell_of(const yd__loss_tile &tile, int turn, yd__box *box)
{
    int y, x;
    *box = yd__assign_box(&tile.labels[turn % tile.label_count], &tile.logits);
    return yd__assign_cell(*box, &tile.logits, turn / tile.label_count, &y, &x)
               ? y * tile.logits.w + x
               : -1;
}

YD__ON_DEVICE bool yd__loss_tile_fits(const yd__loss_op &op, const yd__loss_tile &tile, yd__box box,
                                      int anchor)
{
    return yd__assign_fits(box, yd__anchor_size(&op.heads, tile.level, anchor),
                           op.settings.anchor_threshold);
}

/* Leaves a last turn of -1 in the predictions that have no positive. */
YD__ON_DEVICE void yd__loss_tile_assign(const yd__loss_op &op, const yd__loss_tile &tile)
{
    const int turns = YD__ASSIGN_PASSES * tile.label_count;
    tile.shared->first_matches[threadIdx.x] = turns;
    tile.shared->last_matches[threadIdx.x] = -1;
    __syncthreads();
    for (int turn = (int)threadIdx.x; turn < turns; turn += YD__LOSS_TILE_THREADS) {
        yd__box box;
        const int cell = yd__loss_tile_cell_of(tile, turn, &box) - tile.first_cell;
        if (cell < 0 || cell >= tile.cells) continue;
        for (int anchor = 0; anchor < op.heads.anchor_count; anchor++) {
            if (!yd__loss_tile_fits(op, tile, box, anchor)) continue;
            atomicMin(&tile.shared->first_matches[cell * op.heads.anchor_count + anchor], turn);
            atomicMax(&tile.shared->last_matches[cell * op.heads.anchor_count + anchor], turn);
        }
    }
    __syncthreads();
}

/* A whole warp calls `visit(index)` for each lane that has `chosen`, in their order. */
template <typename Visit> YD__ON_DEVICE void yd__loss_tile_each_lane(bool chosen, Visit visit)
{
    for (unsigned lanes = __ballot_sync(YD__WHOLE_WARP, chosen); lanes; lanes &= lanes - 1)
        visit(__ffs((int)lanes) - 1);
}

/* A whole warp calls `visit(label)` for each positive of a prediction, in turn. */
template <typename Visit>
YD__ON_DEVICE void yd__loss_tile_each_positive(const yd__loss_op &op, const yd__loss_tile &tile,
                                               int prediction, Visit visit)
{
    const int cell = tile.first_cell + prediction / op.heads.anchor_count,
              last = tile.shared->last_matches[prediction];
    for (int first = tile.shared->first_matches[prediction]; first <= last; first += YD__WARP) {
        const int turn = first + (int)threadIdx.x % YD__WARP;
        yd__box box;
        const bool lands = turn <= last && yd__loss_tile_cell_of(tile, turn, &box) == cell &&
                           yd__loss_tile_fits(op, tile, box, prediction % op.heads.anchor_count);
        yd__loss_tile_each_lane(
            lands, [&](int lane) { visit(tile.labels[(first + lane) % tile.label_count]); });
    }
}

template <typename T>
YD__ON_DEVICE T *yd__loss_tile_logits(const yd__loss_op &op, const yd__loss_tile &tile,
                                      const yd__view &view, int prediction)
{
    return yd__view_at<T>(view, tile.first_cell + prediction / op.heads.anchor_count,
                          prediction % op.heads.anchor_count * yd__prediction_size(&op.heads));
}

/* A whole warp does the box of a prediction that has positives. Returns the CIoU of the last. */
template <typename T>
YD__ON_DEVICE float yd__loss_tile_add_box(const yd__loss_op &op, const yd__loss_tile &tile,
                                          int prediction, yd__loss_tile_sums &sums)
{
    const int cell = tile.first_cell + prediction / op.heads.anchor_count;
    const bool leads = threadIdx.x % YD__WARP == 0;
    const float *anchor =
        yd__anchor_size(&op.heads, tile.level, prediction % op.heads.anchor_count);
    float logits[4], totals[4] = {}, ciou = 0;
#pragma unroll
    for (int i = 0; i < 4; i++)
        logits[i] = yd__to_float(yd__loss_tile_logits<T>(op, tile, tile.logits, prediction)[i]);
    yd__loss_tile_each_positive(op, tile, prediction, [&](const yd__label &label) {
        float grads[4];
        ciou = yd__loss_box(logits, anchor, yd__assign_box(&label, &tile.logits),
                            cell / tile.logits.w, cell % tile.logits.w, grads);
#pragma unroll
        for (int i = 0; i < 4; i++) totals[i] += grads[i];
        if (!leads) return;
        sums.positives += 1;
        sums.box += 1 - ciou;
    });
    if (leads && tile.gradient.data) {
#pragma unroll
        for (int i = 0; i < 4; i++)
            yd__loss_tile_logits<T>(op, tile, tile.gradient, prediction)[i] =
                yd__from_float<T>(tile.shared->factors[YD__LOSS_BOX] * totals[i]);
    }
    return ciou;
}

/* The same for its classes. */
template <typename T>
YD__ON_DEVICE void yd__loss_tile_add_classes(const yd__loss_op &op, const yd__loss_tile &tile,
                                             int prediction, yd__loss_tile_sums &sums)
{
    const T *logits = yd__loss_tile_logits<T>(op, tile, tile.logits, prediction) + YD__PRED_CLASSES;
    for (int first = 0; first < op.heads.class_count; first += YD__WARP) {
        const int class_id = first + (int)threadIdx.x % YD__WARP;
        const bool exists = class_id < op.heads.class_count;
        const float logit = exists ? yd__to_float(logits[class_id]) : 0;
        float total = 0;
        yd__loss_tile_each_positive(op, tile, prediction, [&](const yd__label &label) {
            if (!exists) return;
            float grad;
            sums.classes += yd__loss_class(&op.settings, logit, class_id == label.class_id, &grad);
            total += grad;
        });
        if (exists && tile.gradient.data)
            yd__loss_tile_logits<T>(op, tile, tile.gradient,
                                    prediction)[YD__PRED_CLASSES + class_id] =
                yd__from_float<T>(tile.shared->factors[YD__LOSS_CLASS] * total);
    }
}

/* Leaves the tile's sums in the workspace. The barriers of yd__loss_tile_assign come between the
 * clearing and the other writes to the gradient. */
template <typename T>
static __global__ void __launch_bounds__(YD__LOSS_TILE_THREADS, 2)
    yd__loss_tile_kernel(yd__loss_op op, yd__loss_tiles tiles)
{
    const yd__loss_tile tile = yd__loss_tile_of_block<T>(op, tiles);
    const int prediction = (int)threadIdx.x, lane = prediction % YD__WARP;
    const bool exists = prediction < tile.cells * op.heads.anchor_count;
    const float logit = exists ? yd__to_float(yd__loss_tile_logits<T>(op, tile, tile.logits,
                                                                      prediction)[YD__PRED_OBJECT])
                               : 0;
    if (tile.gradient.data) {
        yd__clear_pixels<T>(tile.gradient, tile.first_cell, tile.cells);
        if (prediction == 0) yd__loss_gradient_factors(&op, tile.level, tile.shared->factors);
    }
    yd__loss_tile_assign(op, tile);

    yd__loss_tile_sums sums = {};
    float ciou_target = 0, grad;
    yd__loss_tile_each_lane(tile.shared->last_matches[prediction] >= 0, [&](int owner) {
        const float ciou = yd__loss_tile_add_box<T>(op, tile, prediction - lane + owner, sums);
        if (lane == owner) ciou_target = ciou;
        if (op.heads.class_count > 1)
            yd__loss_tile_add_classes<T>(op, tile, prediction - lane + owner, sums);
    });
    if (exists) {
        sums.object = yd__loss_object(&op.settings, logit, ciou_target, &grad);
        if (tile.gradient.data)
            yd__loss_tile_logits<T>(op, tile, tile.gradient, prediction)[YD__PRED_OBJECT] =
                yd__from_float<T>(tile.shared->factors[YD__LOSS_OBJECT] * grad);
    }

    float *shared = tile.shared->warp_sums;
    sums = {yd__block_sum(sums.positives, shared), yd__block_sum(sums.box, shared),
            yd__block_sum(sums.object, shared), yd__block_sum(sums.classes, shared)};
    if (prediction == 0) ((yd__loss_tile_sums *)op.workspace)[blockIdx.x] = sums;
}

/* One block adds the tiles' sums per image and level, and in training weighs those into the terms.
 */
static __global__ void __launch_bounds__(YD__LOSS_TILE_THREADS)
    yd__loss_tile_total_kernel(yd__loss_op op, yd__loss_tiles tiles)
{
    const int images = op.heads.levels[0].n, levels = op.heads.level_count;
    for (int i = (int)threadIdx.x; i < images * levels; i += YD__LOSS_TILE_THREADS) {
        const yd__loss_tile_sums *parts = (const yd__loss_tile_sums *)op.workspace +
                                          (size_t)(i / levels) * tiles.starts[YD__MAX_LEVELS];
        yd__loss_sums total = {};
        for (int k = tiles.starts[i % levels]; k < tiles.starts[i % levels + 1]; k++) {
            const yd__loss_sums part = {parts[k].positives, parts[k].box, parts[k].object,
                                        parts[k].classes, 0};
            yd__loss_add_sums(&total, &part);
        }
        op.image_sums[i] = total;
    }
    __syncthreads();
    if (threadIdx.x == 0 && op.positives)
        yd__loss_terms(&op.settings, &op.heads, op.image_sums, images, op.global_images,
                       op.positives, op.terms);
}

/* A block per level. */
static __global__ void __launch_bounds__(YD__LOSS_TILE_THREADS)
    yd__loss_tile_count_kernel(yd__loss_op op)
{
    const int images = op.heads.levels[0].n;
    const int first = images > 0 ? op.label_starts[0] : 0,
              end = images > 0 ? op.label_starts[images] : 0;
    int count = 0;
    for (int i = first + (int)threadIdx.x; i < end; i += YD__LOSS_TILE_THREADS)
        count += yd__assign_count(&op.labels[i], &op.heads, (int)blockIdx.x,
                                  op.settings.anchor_threshold);
    const double total = yd__block_sum((double)count, (double *)yd__shared_memory());
    if (threadIdx.x == 0) op.positives[blockIdx.x] = total;
}

static yd__loss_tiles yd__loss_tiles_of(const yd__head_outputs *heads)
{
    yd__loss_tiles tiles = {};
    for (int level = 0; level < YD__MAX_LEVELS; level++) {
        const int cells =
            level < heads->level_count ? heads->levels[level].h * heads->levels[level].w : 0;
        tiles.starts[level + 1] =
            tiles.starts[level] + YD__CEIL_DIV(cells, yd__loss_tile_cells(heads));
    }
    return tiles;
}

size_t yd__cuda_loss_workspace(yd__device *, const yd__head_outputs *heads)
{
    return (size_t)heads->levels[0].n * yd__loss_tiles_of(heads).starts[YD__MAX_LEVELS] *
           sizeof(yd__loss_tile_sums);
}

void yd__cuda_loss_count(yd__device *device, const yd__loss_op *op)
{
    yd__cuda_launch(yd__cuda_of(device), "loss_count", yd__loss_tile_count_kernel,
                    dim3(op->heads.level_count), YD__LOSS_TILE_THREADS,
                    YD__LOSS_TILE_WARPS * sizeof(double), *op);
}

void yd__cuda_loss(yd__device *device, const yd__loss_op *op)
{
    yd__cuda *cuda = yd__cuda_of(device);
    const yd__loss_tiles tiles = yd__loss_tiles_of(&op->heads);
    const dim3 grid(op->heads.levels[0].n * tiles.starts[YD__MAX_LEVELS]);
    yd__cuda_by_element(cuda, [&](auto element) {
        yd__cuda_launch(cuda, "loss", yd__loss_tile_kernel<decltype(element)>, grid,
                        YD__LOSS_TILE_THREADS, sizeof(yd__loss_tile_shared), *op, tiles);
    });
    yd__cuda_launch(cuda, "loss_totals", yd__loss_tile_total_kernel, dim3(1), YD__LOSS_TILE_THREADS,
                    0, *op, tiles);
}

/* ======== src/cuda/train/move_backward.cu ======== */

/* The gradients of max pool, upsample, Focus and pad. */

enum { YD__MOVE_CLEARED_PIXELS = 32 };

/* Takes the gradient of every window that this element won. */
template <typename T, int N>
static __global__ void __launch_bounds__(YD__MOVE_THREADS, YD__MOVE_POOL_MIN_BLOCKS)
    yd__move_unpool_kernel(yd__move_op op)
{
    yd__move_coords coords;
    if (!yd__move_locate_thread<N>(op.x, coords)) return;
    T *to = yd__view_at<T>(op.x, coords.pixel, coords.channel);
    float sums[N] = {};
    if (op.accumulate) yd__load_floats(to, sums);
    /* The windows that cover it, by where it lies in the padded input. */
    const int row = coords.y + op.top, column = coords.x + op.left;
    const int first_y = max(row - op.window + op.stride, 0) / op.stride;
    const int first_x = max(column - op.window + op.stride, 0) / op.stride;
    const int end_y = min(row / op.stride + 1, op.y.h), end_x = min(column / op.stride + 1, op.y.w);
    for (int y = first_y; y < end_y; y++) {
#pragma unroll 5 /* SPPF's window */
        for (int x = first_x; x < end_x; x++) {
            const size_t pixel = yd__move_pixel(op.y, coords, y, x);
            const int tap = yd__argmax_of(row - y * op.stride, column - x * op.stride);
            const auto pack = yd__load_pack<N>(op.argmax + pixel * op.x.c + coords.channel);
            float gradient[N];
            uint8_t argmax[N];
            yd__load_floats(yd__view_at<T>(op.y, pixel, coords.channel), gradient);
            memcpy(argmax, &pack.bits, N);
#pragma unroll
            for (int i = 0; i < N; i++)
                if (argmax[i] == tap) sums[i] += gradient[i];
        }
    }
    yd__store_floats(to, sums);
}

template <typename T, int N>
static __global__ void __launch_bounds__(YD__MOVE_THREADS) yd__move_crop_kernel(yd__move_op op)
{
    yd__move_coords coords;
    if (!yd__move_locate_thread<N>(op.x, coords)) return;
    T *to = yd__view_at<T>(op.x, coords.pixel, coords.channel);
    const size_t pixel = yd__move_pixel(op.y, coords, coords.y + op.top, coords.x + op.left);
    float sums[N];
    yd__load_floats(yd__view_at<T>(op.y, pixel, coords.channel), sums);
    if (op.accumulate) yd__add_pack(yd__load_pack<N>(to), sums);
    yd__store_floats(to, sums);
}

template <typename T, int N>
static __global__ void __launch_bounds__(YD__MOVE_THREADS) yd__move_collect_kernel(yd__move_op op)
{
    yd__move_coords coords;
    if (!yd__move_locate_thread<N>(op.x, coords)) return;
    T *to = yd__view_at<T>(op.x, coords.pixel, coords.channel);
    float sums[N] = {};
    if (op.accumulate) yd__load_floats(to, sums);
    for (int dy = 0; dy < op.window; dy++) {
#pragma unroll 2
        for (int dx = 0; dx < op.window; dx++) {
            const size_t pixel = yd__move_in_cell(op.y, coords, op.window, dy, dx);
            yd__add_pack(yd__load_pack<N>(yd__view_at<T>(op.y, pixel, coords.channel)), sums);
        }
    }
    yd__store_floats(to, sums);
}

template <typename T>
static __global__ void __launch_bounds__(YD__MOVE_THREADS) yd__move_zero_kernel(yd__view view)
{
    const size_t first = (size_t)blockIdx.x * YD__MOVE_CLEARED_PIXELS;
    const size_t left = yd__view_pixels(&view) - first;
    yd__clear_pixels<T>(view, first, (int)YD__MIN(left, (size_t)YD__MOVE_CLEARED_PIXELS));
}

void yd__cuda_max_pool_backward(yd__device *device, const yd__move_op *op)
{
    yd__move_launch(device, "max_pool_backward", op, op->x,
                    [](auto packing) { return YD__KERNEL_FOR(yd__move_unpool_kernel, packing); });
}

void yd__cuda_upsample_backward(yd__device *device, const yd__move_op *op)
{
    yd__move_launch(device, "upsample_backward", op, op->x,
                    [](auto packing) { return YD__KERNEL_FOR(yd__move_collect_kernel, packing); });
}

void yd__cuda_focus_backward(yd__device *device, const yd__move_op *op)
{
    yd__move_focus(device, op, true);
}

void yd__cuda_pad_backward(yd__device *device, const yd__move_op *op)
{
    yd__move_launch(device, "pad_backward", op, op->x,
                    [](auto packing) { return YD__KERNEL_FOR(yd__move_crop_kernel, packing); });
}

void yd__cuda_zero_view(yd__device *device, const yd__view *view)
{
    yd__cuda *cuda = yd__cuda_of(device);
    const dim3 grid((unsigned)YD__CEIL_DIV(yd__view_pixels(view), YD__MOVE_CLEARED_PIXELS));
    yd__cuda_by_element(cuda, [&](auto element) {
        yd__cuda_launch(cuda, "zero_view", yd__move_zero_kernel<decltype(element)>, grid,
                        YD__MOVE_THREADS, 0, *view);
    });
}

/* ======== src/cuda/train/muon.cu ======== */

/* Muon's step. Each stage is one launch for all the matrices, with a block for each tile. */

enum {
    YD__MUON_THREADS = 128,
    YD__MUON_STEP = YD__MUON_PADDING, /* the terms that are in shared memory at a time */
    /* A thread's share of the tile. */
    YD__MUON_ROWS = 8,
    YD__MUON_LANES = yd__pack_lanes<float>,
    /* In shared memory, a line is one term of all the tile's rows or columns. The extra pack
     * spreads the stores of a transposed operand over the banks. */
    YD__MUON_LINE = YD__MUON_TILE + YD__MUON_LANES,
    YD__MUON_OPERAND = YD__MUON_STEP * YD__MUON_LINE,
    YD__MUON_FETCHES = YD__MUON_STEP * YD__MUON_TILE / YD__MUON_LANES / YD__MUON_THREADS,
    YD__MUON_SHARED_BYTES = 2 * YD__MUON_OPERAND * sizeof(float)
};

template <yd__muon_stage Stage>
static __global__ void __launch_bounds__(YD__MUON_THREADS)
    yd__muon_move_kernel(yd__muon_op op, int iteration)
{
    if (op.state->gradient_factor == 0) return;
    const yd__muon_tile tile = yd__muon_tile_at(&op, Stage, iteration, (int)blockIdx.x);
    for (int i = (int)threadIdx.x; i < YD__MUON_TILE * YD__MUON_TILE; i += YD__MUON_THREADS)
        yd__muon_move(&op, Stage, &tile, i / YD__MUON_TILE, i % YD__MUON_TILE);
}

/* A thread's packs of one step of an operand, on their way to shared memory. In global memory a
 * pack is four terms if `AlongTerms`, and otherwise one term of four rows or columns. */
template <bool AlongTerms> struct yd__muon_packs {
    static constexpr int packs =
        (AlongTerms ? (int)YD__MUON_STEP : (int)YD__MUON_TILE) / YD__MUON_LANES;
    float values[YD__MUON_FETCHES][YD__MUON_LANES];

    YD__ON_DEVICE int line(int fetch)
    {
        return (fetch * YD__MUON_THREADS + (int)threadIdx.x) / packs;
    }
    YD__ON_DEVICE int within()
    {
        return (int)threadIdx.x % packs * YD__MUON_LANES;
    }

    /* The tile has `count` rows or columns, from `first` on. Those beyond repeat the first. */
    __device__ __forceinline__ void fetch(const float *matrix, size_t pitch, int first, int count,
                                          int term)
    {
#pragma unroll
        for (int i = 0; i < YD__MUON_FETCHES; i++) {
            const int outer = AlongTerms ? line(i) : within();
            const int at = first + (outer < count ? outer : 0);
            yd__load_floats(matrix + (AlongTerms ? at * pitch + term + within()
                                                 : (term + line(i)) * pitch + at),
                            values[i]);
        }
    }

    __device__ __forceinline__ void store(float *shared) const
    {
#pragma unroll
        for (int i = 0; i < YD__MUON_FETCHES; i++) {
            if constexpr (AlongTerms) {
#pragma unroll
                for (int lane = 0; lane < YD__MUON_LANES; lane++)
                    shared[(within() + lane) * YD__MUON_LINE + line(i)] = values[i][lane];
            } else {
                yd__store_floats(shared + line(i) * YD__MUON_LINE + within(), values[i]);
            }
        }
    }
};

/* `left` and `right` point at this thread's rows and columns in shared memory. */
YD__ON_DEVICE void yd__muon_add_step(const float *left, const float *right,
                                     float (&sums)[YD__MUON_ROWS][YD__MUON_LANES])
{
#pragma unroll
    for (int term = 0; term < YD__MUON_STEP; term++) {
        float rows[YD__MUON_ROWS / YD__MUON_LANES][YD__MUON_LANES], columns[YD__MUON_LANES];
        yd__load_floats(left + term * YD__MUON_LINE, rows[0]);
        yd__load_floats(left + term * YD__MUON_LINE + YD__MUON_LANES, rows[1]);
        yd__load_floats(right + term * YD__MUON_LINE, columns);
#pragma unroll
        for (int i = 0; i < YD__MUON_ROWS; i++)
#pragma unroll
            for (int j = 0; j < YD__MUON_LANES; j++)
                sums[i][j] =
                    fmaf(rows[i / YD__MUON_LANES][i % YD__MUON_LANES], columns[j], sums[i][j]);
    }
}

/* The next step's operands are fetched into registers while this one's are multiplied. */
template <yd__muon_stage Stage>
static __global__ void __launch_bounds__(YD__MUON_THREADS)
    yd__muon_product_kernel(yd__muon_op op, int iteration)
{
    if (op.state->gradient_factor == 0) return;
    const yd__muon_tile tile = yd__muon_tile_at(&op, Stage, iteration, (int)blockIdx.x);
    constexpr int across = YD__MUON_TILE / YD__MUON_LANES;
    const int row = (int)threadIdx.x / across * YD__MUON_ROWS;
    const int column = (int)threadIdx.x % across * YD__MUON_LANES;
    const bool is_inside = row < tile.rows && column < tile.columns;
    float *shared_left = (float *)yd__shared_memory();
    float *shared_right = shared_left + YD__MUON_OPERAND;

    float sums[YD__MUON_ROWS][YD__MUON_LANES] = {};
    yd__muon_packs<Stage == YD__MUON_MULTIPLY> left;
    yd__muon_packs<false> right;
    const auto fetch = [&](int term) {
        left.fetch(tile.left, tile.matrix.pitch, tile.row, tile.rows, term);
        right.fetch(tile.right, tile.matrix.pitch, tile.column, tile.columns, term);
    };
    fetch(0);
    for (int next = YD__MUON_STEP; next <= tile.terms; next += YD__MUON_STEP) {
        left.store(shared_left);
        right.store(shared_right);
        __syncthreads();
        if (next < tile.terms) fetch(next);
        if (is_inside) yd__muon_add_step(shared_left + row, shared_right + column, sums);
        __syncthreads();
    }
    if (!is_inside) return;

    const float factor = yd__muon_factor(&tile, Stage, iteration);
#pragma unroll
    for (int i = 0; i < YD__MUON_ROWS; i++) {
        if constexpr (Stage == YD__MUON_MULTIPLY) {
            const size_t first = (size_t)(tile.row + row + i) * tile.matrix.pitch + tile.column;
            yd__store_floats(tile.result + first + column, sums[i]);
        } else {
#pragma unroll
            for (int j = 0; j < YD__MUON_LANES; j++)
                yd__muon_put(&tile, Stage, factor, row + i, column + j, sums[i][j]);
        }
    }
}

template <yd__muon_stage Stage>
static void yd__muon_launch(yd__cuda *cuda, const yd__muon_op *op, int iteration)
{
    const dim3 grid((unsigned)yd__muon_tile_count(op, Stage));
    if constexpr (Stage == YD__MUON_LOAD || Stage == YD__MUON_APPLY)
        yd__cuda_launch(cuda, "muon_move", yd__muon_move_kernel<Stage>, grid, YD__MUON_THREADS, 0,
                        *op, iteration);
    else
        yd__cuda_launch(cuda, "muon_product", yd__muon_product_kernel<Stage>, grid,
                        YD__MUON_THREADS, YD__MUON_SHARED_BYTES, *op, iteration);
}

void yd__cuda_muon(yd__device *device, const yd__muon_op *op)
{
    yd__cuda *cuda = yd__cuda_of(device);
    yd__muon_launch<YD__MUON_LOAD>(cuda, op, 0);
    for (int iteration = 0; iteration < YD__MUON_ITERATIONS; iteration++) {
        yd__muon_launch<YD__MUON_GRAM>(cuda, op, iteration);
        yd__muon_launch<YD__MUON_POLYNOMIAL>(cuda, op, iteration);
        yd__muon_launch<YD__MUON_MULTIPLY>(cuda, op, iteration);
    }
    yd__muon_launch<YD__MUON_APPLY>(cuda, op, YD__MUON_ITERATIONS);
}

/* ======== src/cuda/train/optimizer.cu ======== */

/* The ops on flat arrays of values. */

enum {
    YD__FLAT_THREADS = 256,
    YD__FLAT_MIN_BLOCKS = 4, /* blocks per multiprocessor */
    /* What a block of `clip` takes, until the parts run out. */
    YD__FLAT_PART_VALUES = 32 * YD__FLAT_THREADS,
    YD__FLAT_SUM_BYTES = YD__FLAT_THREADS / YD__WARP * sizeof(double)
};

/* The grid calls `visit(packing, index)` to cover `count` floats of each of the arrays: in full
 * packs if all are aligned, and singly for the rest. */
template <typename Visit, typename... Arrays>
YD__ON_DEVICE void yd__flat_each(size_t count, Visit visit, Arrays... arrays)
{
    constexpr int N = yd__pack_lanes<float>;
    const size_t packed = ((uintptr_t)arrays | ...) % YD__PACK_BYTES == 0 ? count / N * N : 0;
    const size_t thread = (size_t)blockIdx.x * YD__FLAT_THREADS + threadIdx.x;
    const size_t threads = (size_t)gridDim.x * YD__FLAT_THREADS;
    for (size_t i = thread * N; i < packed; i += threads * N) visit(yd__packing<float, N>(), i);
    for (size_t i = packed + thread; i < count; i += threads) visit(yd__packing<float, 1>(), i);
}

/* In double precision no finite gradient overflows, however large the loss scale. */
static __global__ void __launch_bounds__(YD__FLAT_THREADS)
    yd__flat_squares_kernel(const float *__restrict__ gradients, size_t count,
                            double *__restrict__ parts)
{
    double sum = 0;
    const auto add = [&](auto packing, size_t at) {
        float values[decltype(packing)::lanes];
        yd__load_floats(gradients + at, values);
#pragma unroll
        for (float value : values) sum += (double)value * value;
    };
    yd__flat_each(count, add, gradients);
    sum = yd__block_sum(sum, (double *)yd__shared_memory());
    if (threadIdx.x == 0) parts[blockIdx.x] = sum;
}

/* One block. */
static __global__ void __launch_bounds__(YD__FLAT_THREADS)
    yd__flat_decide_kernel(const double *parts, int count, yd__step_state *state)
{
    double sum = 0;
    for (int i = (int)threadIdx.x; i < count; i += YD__FLAT_THREADS) sum += parts[i];
    sum = yd__block_sum(sum, (double *)yd__shared_memory());
    if (threadIdx.x == 0) yd__clip_decide(sum, state);
}

static __global__ void __launch_bounds__(YD__FLAT_THREADS) yd__flat_sgd_kernel(yd__update_op op)
{
    if (op.state->gradient_factor == 0) return;
    /* Adam's terms are unused, and cost nothing. */
    const yd__update_terms terms = yd__update_terms_of(&op);
    const auto update = [&](auto packing, size_t at) {
        constexpr int N = decltype(packing)::lanes;
        float gradients[N], params[N], velocities[N];
        yd__load_floats(op.gradients + at, gradients);
        yd__load_floats(op.params + at, params);
        yd__load_floats(op.first_moments + at, velocities);
#pragma unroll
        for (int i = 0; i < N; i++)
            yd__update_sgd(&terms, gradients[i], &params[i], &velocities[i]);
        yd__store_floats(op.params + at, params);
        yd__store_floats(op.first_moments + at, velocities);
    };
    yd__flat_each(op.count, update, op.gradients, op.params, op.first_moments);
}

/* One thread of a block works out the terms, which take powers in double precision. */
static __global__ void __launch_bounds__(YD__FLAT_THREADS) yd__flat_adam_kernel(yd__update_op op)
{
    if (op.state->gradient_factor == 0) return;
    yd__update_terms *shared = (yd__update_terms *)yd__shared_memory();
    if (threadIdx.x == 0) *shared = yd__update_terms_of(&op);
    __syncthreads();
    const yd__update_terms terms = *shared;
    const auto update = [&](auto packing, size_t at) {
        constexpr int N = decltype(packing)::lanes;
        float gradients[N], params[N], means[N], squares[N];
        yd__load_floats(op.gradients + at, gradients);
        yd__load_floats(op.params + at, params);
        yd__load_floats(op.first_moments + at, means);
        yd__load_floats(op.second_moments + at, squares);
#pragma unroll
        for (int i = 0; i < N; i++)
            yd__update_adam(&terms, op.optimizer == YD__ADAMW, gradients[i], &params[i], &means[i],
                            &squares[i]);
        yd__store_floats(op.params + at, params);
        yd__store_floats(op.first_moments + at, means);
        yd__store_floats(op.second_moments + at, squares);
    };
    yd__flat_each(op.count, update, op.gradients, op.params, op.first_moments, op.second_moments);
}

static __global__ void __launch_bounds__(YD__FLAT_THREADS)
    yd__flat_ema_kernel(float *average, const float *params, size_t count,
                        const yd__step_scalars *step, const yd__step_state *state)
{
    if (state->gradient_factor == 0) return;
    const yd__step_scalars scalars = *step;
    const auto blend = [&](auto packing, size_t at) {
        constexpr int N = decltype(packing)::lanes;
        float averages[N], latest[N];
        yd__load_floats(average + at, averages);
        yd__load_floats(params + at, latest);
#pragma unroll
        for (int i = 0; i < N; i++)
            averages[i] = yd__update_average(&scalars, averages[i], latest[i]);
        yd__store_floats(average + at, averages);
    };
    yd__flat_each(count, blend, average, params);
}

static __global__ void __launch_bounds__(YD__FLAT_THREADS)
    yd__flat_commit_kernel(float *values, float *backup, size_t count, const float *commit)
{
    const bool keeps = *commit != 0;
    const auto copy = [&](auto packing, size_t at) {
        float moved[decltype(packing)::lanes];
        yd__load_floats((keeps ? values : backup) + at, moved);
        yd__store_floats((keeps ? backup : values) + at, moved);
    };
    yd__flat_each(count, copy, values, backup);
}

static __global__ void __launch_bounds__(YD__FLAT_THREADS)
    yd__flat_scale_kernel(float *values, size_t count, float factor)
{
    const auto scale = [&](auto packing, size_t at) {
        float scaled[decltype(packing)::lanes];
        yd__load_floats(values + at, scaled);
#pragma unroll
        for (float &value : scaled) value *= factor;
        yd__store_floats(values + at, scaled);
    };
    yd__flat_each(count, scale, values);
}

static int yd__flat_blocks(const yd__cuda *cuda, size_t count)
{
    const size_t wanted = YD__CEIL_DIV(count, (size_t)YD__FLAT_THREADS * yd__pack_lanes<float>);
    return (int)YD__MIN(wanted, (size_t)cuda->gpu.multiprocessors * YD__FLAT_MIN_BLOCKS);
}

/* The GPU has no say in how the sum is cut, or ranks on unlike GPUs could drift apart. */
void yd__cuda_clip(yd__device *device, const float *gradients, size_t count, yd__step_state *state)
{
    yd__cuda *cuda = yd__cuda_of(device);
    const size_t wanted = YD__CEIL_DIV(count, (size_t)YD__FLAT_PART_VALUES);
    const int parts = (int)YD__MIN(wanted, (size_t)YD__CUDA_NORM_PARTS);
    yd__cuda_launch(cuda, "clip_squares", yd__flat_squares_kernel, dim3(parts), YD__FLAT_THREADS,
                    YD__FLAT_SUM_BYTES, gradients, count, cuda->training->norm_parts);
    yd__cuda_launch(cuda, "clip", yd__flat_decide_kernel, dim3(1), YD__FLAT_THREADS,
                    YD__FLAT_SUM_BYTES, cuda->training->norm_parts, parts, state);
}

void yd__cuda_update(yd__device *device, const yd__update_op *op)
{
    yd__cuda *cuda = yd__cuda_of(device);
    yd__cuda_launch(
        cuda, "update", op->optimizer == YD__SGD ? yd__flat_sgd_kernel : yd__flat_adam_kernel,
        dim3(yd__flat_blocks(cuda, op->count)), YD__FLAT_THREADS, sizeof(yd__update_terms), *op);
}

void yd__cuda_ema(yd__device *device, float *average, const float *params, size_t count,
                  const yd__step_scalars *scalars, const yd__step_state *state)
{
    yd__cuda *cuda = yd__cuda_of(device);
    yd__cuda_launch(cuda, "ema", yd__flat_ema_kernel, dim3(yd__flat_blocks(cuda, count)),
                    YD__FLAT_THREADS, 0, average, params, count, scalars, state);
}

void yd__cuda_commit_or_roll_back(yd__device *device, float *values, float *backup, size_t count,
                                  const float *commit)
{
    yd__cuda *cuda = yd__cuda_of(device);
    yd__cuda_launch(cuda, "commit_or_roll_back", yd__flat_commit_kernel,
                    dim3(yd__flat_blocks(cuda, count)), YD__FLAT_THREADS, 0, values, backup, count,
                    commit);
}

void yd__cuda_scale(yd__device *device, float *values, size_t count, float factor)
{
    yd__cuda *cuda = yd__cuda_of(device);
    yd__cuda_launch(cuda, "scale", yd__flat_scale_kernel, dim3(yd__flat_blocks(cuda, count)),
                    YD__FLAT_THREADS, 0, values, count, factor);
}

/* ======== src/cuda/train/pointwise_backward.cu ======== */

/* The whole backward pass of a narrow 1x1 convolution and its BN, on tensor cores. z's gradient
 * exists only in shared memory, so of the five passes over tensors of z's size, two remain.
 *
 * A block keeps `Width` x `Width` weights in shared memory, and their gradient in registers: all
 * the out channels, by one column of the in channels. It goes through tiles of pixels, of which
 * each thread moves two packs per tensor, loaded a tile ahead. A tile costs two barriers. */

enum {
    YD__POINTWISE_PACKS = 2, /* per thread and tile */
    /* Each column repeats BN's arithmetic. Past this, that costs more than the passes saved. */
    YD__POINTWISE_MOST_COLUMNS = 3,
    YD__POINTWISE_LEAST_TILES = 4 /* of a block, which must pay for its weights and partial sums */
};

struct yd__pointwise_job {
    yd__bn_op bn;
    yd__view x, x_gradient;
    bool accumulate;
    yd__bn_ranges ranges;
    const char *weights; /* (in channel, out channel) */
    float *partials;
    size_t partials_pitch;
    int columns, splits, tiles;
};

/* The registers decide: a thread has Width * Width / threads of the weight gradient. */
template <int Width> struct yd__pointwise_tiling {
    static constexpr int threads = Width == 128 ? 256 : 128, min_blocks = Width == 128 ? 1 : 3;
    static constexpr int pixels = threads * YD__POINTWISE_PACKS * YD__TILE_LANES / Width;
};

/* Lines of `Width` 16-bit elements, swizzled. */
template <int Lines, int Width> struct alignas(128) yd__pointwise_matrix {
    char bytes[Lines * Width * 2];

    __device__ __forceinline__ char *at(int line, int element)
    {
        return bytes + yd__tile_offset<Width / YD__TILE_LANES>(line, element / YD__TILE_LANES);
    }

    /* Loads 16x16 elements as an mma's A or B. Transposed, its terms are lines. */
    template <bool IsB, bool Transposed>
    __device__ __forceinline__ void load(uint32_t (&fragment)[4], int outer, int term)
    {
        const int lane = (int)threadIdx.x % YD__WARP, low = lane & 8, high = lane / 2 & 8;
        outer += IsB ? high : low;
        term += IsB ? low : high;
        yd__load_matrices<Transposed>(fragment, Transposed ? at(term + lane % 8, outer)
                                                           : at(outer + lane % 8, term));
    }
};

template <int Width> struct yd__pointwise_shared {
    static constexpr int pixels = yd__pointwise_tiling<Width>::pixels;
    yd__pointwise_matrix<pixels, Width> z_gradient, x, x_gradient;
    yd__pointwise_matrix<Width, Width> weights;
    yd__bn_table<yd__bn_backward_coefficients, Width> own;
    yd__bn_table<yd__bn_sum_coefficients, Width> earlier; /* of the BNs that made x */
};

/* Adds a * b over `Terms` terms to a warp's sums, which are laid out as yd__tiling's. */
template <typename T, int Terms, bool Transposed, int Down, int Across, typename A, typename B>
YD__ON_DEVICE void yd__pointwise_multiply(float (&sums)[Down][Across][4], A &a, int row, B &b,
                                          int column)
{
#pragma unroll(Down *Across == 8 ? 1 : 2) /* that one has no registers to spare */
    for (int term = 0; term < Terms; term += 16) {
        uint32_t rows[Down][4], columns[4];
#pragma unroll
        for (int i = 0; i < Down; i++)
            a.template load<false, Transposed>(rows[i], row + 16 * i, term);
#pragma unroll
        for (int j = 0; j < Across; j++) {
            if (j % 2 == 0) b.template load<true, Transposed>(columns, column + 8 * j, term);
#pragma unroll
            for (int i = 0; i < Down; i++)
                yd__mma<T>(sums[i][j], rows[i], columns[j % 2 * 2], columns[j % 2 * 2 + 1]);
        }
    }
}

/* Calls `put(row, column, pair)` for each two of a warp's sums that this thread has. */
template <int Down, int Across, typename Put>
YD__ON_DEVICE void yd__pointwise_each_pair(const float (&sums)[Down][Across][4], int row,
                                           int column, Put put)
{
    const int lane = (int)threadIdx.x % YD__WARP;
#pragma unroll
    for (int i = 0; i < 2 * Down; i++)
#pragma unroll
        for (int j = 0; j < Across; j++) {
            const float pair[2] = {sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]};
            put(row + 8 * i + lane / 4, column + 8 * j + lane % 4 * 2, pair);
        }
}

/* Fills the weights, with zeros past their ends, and the coefficients. */
template <typename T, int Width>
YD__ON_DEVICE void yd__pointwise_set_up(const yd__pointwise_job &job, int first_in,
                                        yd__pointwise_shared<Width> &shared)
{
    constexpr int N = YD__TILE_LANES;
    const int thread = (int)threadIdx.x;
    for (int item = thread * N; item < Width * Width;
         item += yd__pointwise_tiling<Width>::threads * N) {
        const int in = first_in + item / Width, out = item % Width;
        const bool inside = in < job.x.c && out < job.bn.z.c;
        yd__copy_async(shared.weights.at(item / Width, out),
                       (const T *)job.weights + (inside ? in * job.bn.z.c + out : 0),
                       inside ? YD__PACK_BYTES : 0);
    }
    yd__copy_commit();
    if (thread < min(Width, job.bn.z.c))
        shared.own[thread] = yd__bn_backward_coefficients_of(job.bn, thread, blockIdx.x == 0);
    if (thread < Width)
        yd__bn_find(job.ranges, first_in + thread, [&](const yd__bn_op &bn, int c) {
            shared.earlier[thread] = yd__bn_sum_coefficients_of(bn, c);
        });
    yd__copy_wait<0>();
    __syncthreads();
}

/* Writes x's gradient, and one row of the weight gradient's partial sums per split.
 * Launch:  x is (split, column), so that blocks which read the same pixels run together. A split
 *          takes every `splits`th tile, last first, to start on what is still in the L2 cache.
 * Checked: against the CPU's three ops in the op table. */
template <typename T, int Width>
static __global__ void __launch_bounds__(yd__pointwise_tiling<Width>::threads,
                                         yd__pointwise_tiling<Width>::min_blocks)
    yd__pointwise_kernel(const yd__pointwise_job job)
{
    constexpr int N = YD__TILE_LANES, Packs = YD__POINTWISE_PACKS,
                  Pixels = yd__pointwise_shared<Width>::pixels;
    /* Warps share the weight gradient in 2 columns, and x's gradient in pieces of 32x16. */
    constexpr int Threads = yd__pointwise_tiling<Width>::threads,
                  WarpRows = Width / (Threads / YD__WARP / 2);
    const int thread = (int)threadIdx.x, warp = thread / YD__WARP;
    const int weight_row = warp / 2 * WarpRows, weight_column = warp % 2 * (Width / 2);
    const int x_row = warp / (Width / 16) * 32, x_column = warp % (Width / 16) * 16;
    const int split = (int)blockIdx.x / job.columns,
              first_in = (int)blockIdx.x % job.columns * Width;
    const int line = thread / (Width / N), channel = thread % (Width / N) * N;
    const int pixels = job.x.n * job.x.h * job.x.w;
    const bool has_out = channel < job.bn.z.c, has_in = first_in + channel < job.x.c;
    auto &shared = *(yd__pointwise_shared<Width> *)yd__shared_memory();

    const yd__column<T> y = yd__bn_output<T>(job.bn, has_out ? channel : 0);
    yd__pack<T> ys[Packs] = {}, zs[Packs] = {}, xs[Packs] = {};
    const auto pixel_of = [&](int tile, int k) {
        return tile * Pixels + k * (Pixels / Packs) + line;
    };
    const auto fetch = [&](int tile) {
#pragma unroll
        for (int k = 0; k < Packs; k++) {
            const int pixel = pixel_of(tile, k);
            if (tile < 0 || pixel >= pixels) break;
            if (has_out) ys[k] = yd__load_pack<N>(y.at(pixel));
            if (has_out) zs[k] = yd__load_pack<N>(yd__view_at<T>(job.bn.z, pixel, channel));
            if (has_in) xs[k] = yd__load_pack<N>(yd__view_at<T>(job.x, pixel, first_in + channel));
        }
    };
    fetch(job.tiles - 1 - split);
    yd__pointwise_set_up<T>(job, first_in, shared);

    yd__dgrad_writer<T> writer(job.x_gradient, job.accumulate, job.ranges, first_in + channel);
    float weight_sums[WarpRows / 16][Width / 16][4] = {};
#pragma unroll 1
    for (int tile = job.tiles - 1 - split; tile >= 0; tile -= job.splits) {
        typename yd__dgrad_writer<T>::operands loaded[Packs] = {};
        yd__bn_backward_coefficients own[N];
        shared.own.get(channel, own);
#pragma unroll
        for (int k = 0; k < Packs; k++) {
            /* Only the first tile of a block can be short, so past its end xs are still zeros. */
            yd__pack<T> gradient = {};
            if (has_out && pixel_of(tile, k) < pixels)
                gradient = yd__bn_z_gradient(job.bn.activation, own, zs[k], ys[k]);
            yd__store_pack((T *)shared.z_gradient.at(pixel_of(0, k), channel), gradient);
            yd__store_pack((T *)shared.x.at(pixel_of(0, k), channel), xs[k]);
        }
#pragma unroll
        for (int k = 0; k < Packs; k++)
            if (has_in && pixel_of(tile, k) < pixels) writer.load(pixel_of(tile, k), loaded[k]);
        fetch(tile - job.splits);
        __syncthreads();

        yd__pointwise_multiply<T, Pixels, true>(weight_sums, shared.z_gradient, weight_row,
                                                shared.x, weight_column);
        float x_sums[2][2][4] = {};
        yd__pointwise_multiply<T, Width, false>(x_sums, shared.z_gradient, x_row, shared.weights,
                                                x_column);
        yd__pointwise_each_pair(
            x_sums, x_row, x_column, [&](int row, int column, const float(&pair)[2]) {
                yd__store_floats((T *)shared.x_gradient.at(row, column) + column % N, pair);
            });
        __syncthreads();

        yd__bn_sum_coefficients earlier[N];
        shared.earlier.get(channel, earlier);
#pragma unroll
        for (int k = 0; k < Packs; k++)
            if (has_in && pixel_of(tile, k) < pixels)
                writer.store(
                    pixel_of(tile, k),
                    yd__load_pack<N>((const T *)shared.x_gradient.at(pixel_of(0, k), channel)),
                    loaded[k], earlier);
    }

    float *partials = job.partials + split * job.partials_pitch;
    yd__pointwise_each_pair(weight_sums, weight_row, first_in + weight_column,
                            [&](int out, int in, const float(&pair)[2]) {
                                if (out < job.bn.z.c && in < job.x.c)
                                    yd__store_floats(partials + out * job.x.c + in, pair);
                            });
    writer.finish(job.ranges, first_in, Threads, Width / N);
}

struct yd__pointwise_entry {
    int width, threads, min_blocks, pixels;
    size_t shared_bytes;
    void (*fp16)(yd__pointwise_job), (*bf16)(yd__pointwise_job);
};

template <int Width> static constexpr yd__pointwise_entry yd__pointwise_entry_of()
{
    using Tile = yd__pointwise_tiling<Width>;
    static_assert(sizeof(yd__pointwise_shared<Width>) >=
                      yd__reduce_shared_bytes(2 * YD__TILE_LANES, Tile::threads),
                  "the sums reuse it");
    return {Width,
            Tile::threads,
            Tile::min_blocks,
            Tile::pixels,
            sizeof(yd__pointwise_shared<Width>),
            yd__pointwise_kernel<__half, Width>,
            yd__pointwise_kernel<__nv_bfloat16, Width>};
}

static const yd__pointwise_entry yd__pointwise_kernels[] = {
    yd__pointwise_entry_of<32>(), yd__pointwise_entry_of<64>(), yd__pointwise_entry_of<128>()};

/* The narrowest kernel for the shape, or NULL. */
static const yd__pointwise_entry *yd__pointwise_choose(const yd__cuda *cuda, const yd__conv &conv)
{
    if (conv.kernel != 1 || conv.stride != 1 || conv.padding != 0) return nullptr;
    for (const yd__pointwise_entry &kernel : yd__pointwise_kernels)
        if (conv.out_channels <= kernel.width)
            return conv.in_channels <= YD__POINTWISE_MOST_COLUMNS * kernel.width &&
                           kernel.shared_bytes <= cuda->gpu.shared_bytes
                       ? &kernel
                       : nullptr;
    return nullptr;
}

/* One wave of blocks. It never falls as the batch grows. */
static int yd__pointwise_splits(const yd__cuda *cuda, const yd__conv_op *op,
                                const yd__pointwise_entry &kernel)
{
    const int tiles = YD__CEIL_DIV(yd__conv_pixels(op->x), kernel.pixels);
    const int fit =
        cuda->gpu.multiprocessors * kernel.min_blocks / YD__CEIL_DIV(op->x.c, kernel.width);
    return YD__MAX(YD__MIN(fit, tiles / YD__POINTWISE_LEAST_TILES), 1);
}

size_t yd__pointwise_workspace(const yd__cuda *cuda, const yd__conv_op *op)
{
    const yd__pointwise_entry *kernel = yd__pointwise_choose(cuda, op->conv);
    return kernel ? yd__pointwise_splits(cuda, op, *kernel) *
                        yd__conv_partials_pitch(cuda, op->conv) * sizeof(float)
                  : 0;
}

int yd__pointwise_backward(yd__cuda *cuda, const yd__conv_bn_op *op)
{
    const yd__conv_op &wgrad = op->wgrad, &dgrad = op->dgrad;
    const yd__pointwise_entry *kernel = yd__pointwise_choose(cuda, wgrad.conv);
    if (!kernel || !yd__view_is_packed<__half>(wgrad.x) || !yd__view_is_packed<__half>(dgrad.x) ||
        !yd__bn_ranges_are_packed(cuda, &dgrad))
        return 0;
    yd__pointwise_job job = {};
    job.bn = op->bn;
    job.x = wgrad.x;
    job.x_gradient = dgrad.x;
    job.accumulate = dgrad.accumulate;
    if (dgrad.bn_ranges) job.ranges = *dgrad.bn_ranges;
    job.weights = yd__conv_backward_igemm(cuda, &dgrad, 0).weights;
    job.partials = (float *)wgrad.workspace;
    job.partials_pitch = yd__conv_partials_pitch(cuda, wgrad.conv);
    job.columns = YD__CEIL_DIV(job.x.c, kernel->width);
    job.splits = yd__pointwise_splits(cuda, &wgrad, *kernel);
    job.tiles = YD__CEIL_DIV(yd__conv_pixels(job.x), kernel->pixels);
    yd__cuda_launch(cuda, "a 1x1 convolution's backward pass",
                    cuda->device.precision == YD__PRECISION_FP16 ? kernel->fp16 : kernel->bf16,
                    dim3(job.splits * job.columns), kernel->threads, kernel->shared_bytes, job);
    return job.splits;
}

/* ======== src/cuda/train/tal_assign.cu ======== */

/* The task-aligned assigner. Its kernels take turns between a thread for each point and a block for
 * each label. The host does not know the number of labels when a graph is launched, so an image has
 * a fixed number of blocks, which share its labels. Only integers are combined by atomics. */

/* ======== src/cuda/train/tal.cuh ======== */

/* The sizes and the workspace that the anchor-free head's assigner and loss share. */
#ifndef YD__CUDA_TRAIN_TAL_CUH
#define YD__CUDA_TRAIN_TAL_CUH

enum {
    YD__TAL_THREADS = 256,
    YD__TAL_TILE_CELLS = YD__TAL_THREADS / YD__SIDES,
    YD__TAL_LABEL_BLOCKS = 32 /* for each image */
};

/* After the points: the sum of targets of each of the labels' blocks. The loss's sums follow. */
YD__ON_DEVICE double *yd__tal_target_sums(const yd__loss_op &op)
{
    return (double *)yd__tal_points(&op, op.heads.levels[0].n);
}

#endif

/* ======== src/cuda/train/tal_assign.cu, continued ======== */

/* A thread for each side of each point. The grid's x is the image. */
template <typename T>
static __global__ void __launch_bounds__(YD__TAL_THREADS, 2) yd__tal_predict_kernel(yd__loss_op op)
{
    const int image = (int)blockIdx.x, side = (int)threadIdx.x % YD__SIDES;
    const bool has_labels = op.label_starts[image] < op.label_starts[image + 1];
    for (int index = (int)(blockIdx.y * YD__TAL_TILE_CELLS + threadIdx.x / YD__SIDES);
         index < (int)yd__image_predictions(&op.heads); index += gridDim.y * YD__TAL_TILE_CELLS) {
        yd__tal_point *point = yd__tal_points(&op, image) + index;
        if (has_labels)
            point->distances[side] = yd__predicted_distance<T>(
                op.heads, image, yd__cell_of_point(&op.heads, index), side);
        if (side > 0) continue;
        point->picks = 0;
        point->label = -1;
        point->target = 0;
    }
}

/* The block's threads share the calls of `visit(cell, point)` for a label's candidates. */
template <typename Visit>
YD__ON_DEVICE void yd__tal_each_candidate(const yd__head_outputs &heads, const yd__tal_label &label,
                                          Visit visit)
{
    for (int level = 0; level < heads.level_count; level++) {
        const yd__tal_window window = yd__tal_window_of(&heads, &label, level);
        for (int i = (int)threadIdx.x; i < window.width * window.height; i += YD__TAL_THREADS) {
            const yd__cell cell = {level, window.top + i / window.width,
                                   window.left + i % window.width};
            visit(cell, window.first_point + cell.y * heads.levels[level].w + cell.x);
        }
    }
}

template <typename T>
YD__ON_DEVICE float yd__tal_metric_at(const yd__loss_op &op, int image, yd__cell cell, int class_id,
                                      float overlap)
{
    const T *logits = yd__cell_at<T>(op.heads.classes[cell.level], image, cell);
    return overlap > 0 ? yd__tal_metric(overlap, yd__to_float(logits[class_id])) : 0;
}

/* The largest key of the block's threads. `shared` must be 0. */
YD__ON_DEVICE uint64_t yd__tal_largest_key(uint64_t key, unsigned long long *shared)
{
#pragma unroll
    for (int away = YD__WARP / 2; away > 0; away /= 2) {
        const uint64_t other = __shfl_xor_sync(YD__WHOLE_WARP, key, away);
        key = YD__MAX(key, other);
    }
    if (threadIdx.x % YD__WARP == 0) atomicMax(shared, (unsigned long long)key);
    __syncthreads();
    return *shared;
}

/* Each thread keeps the best of its own candidates. Then, in each round, the thread that has the
 * block's best gives it up. The grid's x is the image. */
template <typename T>
static __global__ void __launch_bounds__(YD__TAL_THREADS, 2) yd__tal_pick_kernel(yd__loss_op op)
{
    const int image = (int)blockIdx.x;
    unsigned long long *winners = (unsigned long long *)yd__shared_memory(); /* by round */
    yd__tal_point *points = yd__tal_points(&op, image);
    for (int index = op.label_starts[image] + (int)blockIdx.y; index < op.label_starts[image + 1];
         index += YD__TAL_LABEL_BLOCKS) {
        const yd__tal_label label = yd__tal_label_of(&op.heads, &op.labels[index]);
        uint64_t best[YD__TAL_TOP_K] = {};
        if (threadIdx.x < YD__TAL_TOP_K) winners[threadIdx.x] = 0;
        yd__tal_each_candidate(op.heads, label, [&](yd__cell cell, int point) {
            const float overlap = yd__tal_overlap(&label, op.heads.strides[cell.level], cell,
                                                  points[point].distances);
            const float metric = yd__tal_metric_at<T>(op, image, cell, label.class_id, overlap);
            yd__tal_keep_best(best, yd__tal_key(metric, point));
        });
        __syncthreads();
        for (int round = 0; round < yd__tal_top_k(&op); round++) {
            const uint64_t winner = yd__tal_largest_key(best[0], &winners[round]);
            if (winner == 0) break;
            if (winner != best[0]) continue;
            atomicAdd(&points[yd__tal_key_point(winner)].picks, 1);
            atomicMax(&points[yd__tal_key_point(winner)].label, index);
#pragma unroll
            for (int i = 1; i < YD__TAL_TOP_K; i++) best[i - 1] = best[i];
            best[YD__TAL_TOP_K - 1] = 0;
        }
        __syncthreads();
    }
}

/* A thread for each point. The grid's x is the image. */
template <typename T>
static __global__ void __launch_bounds__(YD__TAL_THREADS, 2) yd__tal_resolve_kernel(yd__loss_op op)
{
    const int image = (int)blockIdx.x;
    yd__tal_point *points = yd__tal_points(&op, image);
    for (int index = (int)(blockIdx.y * YD__TAL_THREADS + threadIdx.x);
         index < (int)yd__image_predictions(&op.heads); index += gridDim.y * YD__TAL_THREADS) {
        if (points[index].picks == 0) continue;
        const yd__cell cell = yd__cell_of_point(&op.heads, index);
        yd__tal_point point = points[index];
        yd__tal_resolve(&op, image, cell, &point);
        point.target =
            yd__tal_metric_at<T>(op, image, cell, op.labels[point.label].class_id, point.overlap);
        points[index] = point;
    }
}

struct yd__tal_target_shared {
    unsigned long long best;
    unsigned overlap; /* the bits of a float that is not negative, which order as it does */
    double warp_sums[YD__TAL_THREADS / YD__WARP];
};

/* Sets the targets of its labels' points, and leaves their sum. The grid's x is the image. */
static __global__ void __launch_bounds__(YD__TAL_THREADS, 2) yd__tal_target_kernel(yd__loss_op op)
{
    const int image = (int)blockIdx.x;
    yd__tal_target_shared *shared = (yd__tal_target_shared *)yd__shared_memory();
    yd__tal_point *points = yd__tal_points(&op, image);
    const int first = op.label_starts[image] + (int)blockIdx.y, end = op.label_starts[image + 1];
    double sum = 0;
    for (int index = first; index < end; index += YD__TAL_LABEL_BLOCKS) {
        const yd__tal_label label = yd__tal_label_of(&op.heads, &op.labels[index]);
        if (threadIdx.x == 0) shared->best = shared->overlap = 0;
        __syncthreads();
        yd__tal_each_candidate(op.heads, label, [&](yd__cell, int point) {
            if (points[point].label != index) return;
            atomicMax(&shared->best, (unsigned long long)yd__tal_key(points[point].target, point));
            atomicMax(&shared->overlap, __float_as_uint(points[point].overlap));
        });
        __syncthreads();
        yd__tal_each_candidate(op.heads, label, [&](yd__cell, int point) {
            if (points[point].label != index) return;
            sum += points[point].target = yd__tal_target(&op, &points[point], point, shared->best,
                                                         __uint_as_float(shared->overlap));
        });
        __syncthreads();
    }
    if (first < end) sum = yd__block_sum(sum, shared->warp_sums);
    if (threadIdx.x == 0) yd__tal_target_sums(op)[image * YD__TAL_LABEL_BLOCKS + blockIdx.y] = sum;
}

/* One block. */
static __global__ void __launch_bounds__(YD__TAL_THREADS, 2) yd__tal_count_kernel(yd__loss_op op)
{
    double sum = 0;
    for (int i = (int)threadIdx.x; i < op.heads.levels[0].n * YD__TAL_LABEL_BLOCKS;
         i += YD__TAL_THREADS)
        sum += yd__tal_target_sums(op)[i];
    sum = yd__block_sum(sum, (double *)yd__shared_memory());
    if (threadIdx.x == 0) *op.positives = sum;
}

void yd__cuda_tal_assign(yd__device *device, const yd__loss_op *op)
{
    yd__cuda *cuda = yd__cuda_of(device);
    const int images = op->heads.levels[0].n, points = (int)yd__image_predictions(&op->heads);
    const auto by_point = [&](int in_block) {
        return dim3(images, YD__MIN(YD__CEIL_DIV(points, in_block), UINT16_MAX));
    };
    const dim3 by_label(images, YD__TAL_LABEL_BLOCKS);
    yd__cuda_by_element(cuda, [&](auto element) {
        using T = decltype(element);
        yd__cuda_launch(cuda, "tal_predict", yd__tal_predict_kernel<T>,
                        by_point(YD__TAL_TILE_CELLS), YD__TAL_THREADS, 0, *op);
        yd__cuda_launch(cuda, "tal_pick", yd__tal_pick_kernel<T>, by_label, YD__TAL_THREADS,
                        YD__TAL_TOP_K * sizeof(unsigned long long), *op);
        yd__cuda_launch(cuda, "tal_resolve", yd__tal_resolve_kernel<T>, by_point(YD__TAL_THREADS),
                        YD__TAL_THREADS, 0, *op);
    });
    yd__cuda_launch(cuda, "tal_target", yd__tal_target_kernel, by_label, YD__TAL_THREADS,
                    sizeof(yd__tal_target_shared), *op);
    if (op->positives)
        yd__cuda_launch(cuda, "tal_count", yd__tal_count_kernel, dim3(1), YD__TAL_THREADS,
                        YD__TAL_THREADS / YD__WARP * sizeof(double), *op);
}

/* ======== src/cuda/train/tal_loss.cu ======== */

/* The anchor-free head's loss and its gradient.
 *
 * A block has a tile of cells of one level of one image. Its threads share the tile's class logits
 * in packs, and then each has one side of one cell. Each gradient element is rounded once. */

struct yd__tal_tile_shared {
    int classes[YD__TAL_TILE_CELLS]; /* a positive's, or -1 */
    float targets[YD__TAL_TILE_CELLS];
    float factors[YD__TAL_TERMS]; /* from a sum's derivative to the gradient */
    float warp_sums[YD__TAL_THREADS / YD__WARP];
};

struct yd__tal_tile {
    int image, level, cells;
    int first_point;    /* in the image */
    size_t first_pixel; /* in the level's views */
    yd__tal_tile_shared *shared;
};

struct yd__tal_tile_sums {
    float targets, box, classes, distance;
};

/* An image's tiles on the levels before this one. */
YD__PORTABLE int yd__tal_tiles_before(const yd__head_outputs *heads, int level)
{
    int tiles = 0;
    for (int finer = 0; finer < level; finer++)
        tiles += YD__CEIL_DIV((int)yd__level_predictions(heads, finer), YD__TAL_TILE_CELLS);
    return tiles;
}

YD__ON_DEVICE yd__tal_tile_sums *yd__tal_tile_sums_of(const yd__loss_op &op)
{
    return (yd__tal_tile_sums *)(yd__tal_target_sums(op) +
                                 (size_t)op.heads.levels[0].n * YD__TAL_LABEL_BLOCKS);
}

YD__ON_DEVICE yd__tal_tile yd__tal_tile_of_block(const yd__head_outputs &heads, int tiles)
{
    yd__tal_tile tile = {};
    tile.image = (int)blockIdx.x / tiles;
    int first = (int)blockIdx.x % tiles * YD__TAL_TILE_CELLS;
    int cells = (int)yd__level_predictions(&heads, 0);
    while (first >= cells) {
        first -= YD__ROUND_UP(cells, YD__TAL_TILE_CELLS);
        tile.first_point += cells;
        cells = (int)yd__level_predictions(&heads, ++tile.level);
    }
    tile.first_point += first;
    tile.first_pixel = (size_t)tile.image * cells + first;
    tile.cells = min(cells - first, (int)YD__TAL_TILE_CELLS);
    tile.shared = (yd__tal_tile_shared *)yd__shared_memory();
    return tile;
}

/* This thread's share of the BCE of `packs` packs of N classes, from class `first` on. */
template <typename T, int N>
YD__ON_DEVICE float yd__tal_tile_classes(const yd__loss_op &op, const yd__tal_tile &tile, int first,
                                         int packs)
{
    float sum = 0;
    for (int index = (int)threadIdx.x; index < tile.cells * packs; index += YD__TAL_THREADS) {
        const int cell = index / packs, start = first + index % packs * N;
        const size_t pixel = tile.first_pixel + cell;
        float values[N];
        yd__load_floats(yd__view_at<T>(op.heads.classes[tile.level], pixel, start), values);
#pragma unroll
        for (int i = 0; i < N; i++) {
            const float target =
                start + i == tile.shared->classes[cell] ? tile.shared->targets[cell] : 0;
            const float weight = yd__tal_class_weight(&op.settings, start + i);
            float grad;
            sum += weight * yd__loss_bce(values[i], target, 1, 0, &grad);
            values[i] = tile.shared->factors[YD__TAL_CLASS] * weight * grad;
        }
        if (op.positives)
            yd__store_floats(yd__view_at<T>(op.class_gradients[tile.level], pixel, start), values);
    }
    return sum;
}

template <typename T>
YD__ON_DEVICE void yd__tal_tile_add_side(const yd__loss_op &op, const yd__tal_tile &tile, int point,
                                         int index, yd__tal_tile_sums &sums)
{
    const yd__tal_point positive = yd__tal_points(&op, tile.image)[point];
    const yd__cell cell = yd__cell_of_point(&op.heads, point);
    const int reg_max = yd__reg_max(&op.heads), first = index * reg_max;
    const T *bins = yd__cell_at<T>(op.heads.levels[tile.level], tile.image, cell) + first;
    const yd__tal_side side =
        yd__tal_side_of(&op, &positive, cell, index, yd__side_softmax_at(bins, reg_max));
    for (int bin = 0; bin < reg_max; bin++) {
        float grad;
        sums.distance += positive.target * yd__tal_bin(&side, bin, yd__to_float(bins[bin]),
                                                       tile.shared->factors, &grad);
        if (op.positives)
            yd__cell_at<T>(op.gradients[tile.level], tile.image, cell)[first + bin] =
                yd__from_float<T>(positive.target * grad);
    }
    if (index > 0) return;
    sums.targets = positive.target;
    sums.box = positive.target * side.box_loss;
}

/* Leaves the tile's sums in the workspace. `tiles` are an image's. */
template <typename T>
static __global__ void __launch_bounds__(YD__TAL_THREADS, 2)
    yd__tal_tile_kernel(yd__loss_op op, int tiles)
{
    const yd__tal_tile tile = yd__tal_tile_of_block(op.heads, tiles);
    const int thread = (int)threadIdx.x;
    if (thread < tile.cells) {
        const yd__tal_point *point = yd__tal_points(&op, tile.image) + tile.first_point + thread;
        tile.shared->targets[thread] = point->target;
        tile.shared->classes[thread] = point->target > 0 ? op.labels[point->label].class_id : -1;
    }
    if (thread < YD__TAL_TERMS && !op.positives) tile.shared->factors[thread] = 0;
    if (thread == 0 && op.positives) yd__tal_gradient_factors(&op, tile.shared->factors);
    if (op.positives) yd__clear_pixels<T>(op.gradients[tile.level], tile.first_pixel, tile.cells);
    __syncthreads();

    constexpr int N = yd__pack_lanes<T>;
    const bool is_aligned = yd__view_is_aligned<T>(op.heads.classes[tile.level]) &&
                            yd__view_is_aligned<T>(op.class_gradients[tile.level]);
    const int packs = is_aligned ? op.heads.class_count / N : 0, cell = thread / YD__SIDES;
    yd__tal_tile_sums sums = {};
    sums.classes =
        yd__tal_tile_classes<T, N>(op, tile, 0, packs) +
        yd__tal_tile_classes<T, 1>(op, tile, packs * N, op.heads.class_count - packs * N);
    if (cell < tile.cells && tile.shared->classes[cell] >= 0)
        yd__tal_tile_add_side<T>(op, tile, tile.first_point + cell, thread % YD__SIDES, sums);

    float *shared = tile.shared->warp_sums;
    sums = {yd__block_sum(sums.targets, shared), yd__block_sum(sums.box, shared),
            yd__block_sum(sums.classes, shared), yd__block_sum(sums.distance, shared)};
    if (thread == 0) yd__tal_tile_sums_of(op)[blockIdx.x] = sums;
}

/* One block adds the tiles' sums per image and level, and in training weighs those into the terms.
 */
static __global__ void __launch_bounds__(YD__TAL_THREADS, 2)
    yd__tal_total_kernel(yd__loss_op op, int tiles)
{
    const int levels = op.heads.level_count, count = op.heads.levels[0].n * levels;
    for (int i = (int)threadIdx.x; i < count; i += YD__TAL_THREADS) {
        const yd__tal_tile_sums *parts = yd__tal_tile_sums_of(op) + (size_t)(i / levels) * tiles;
        const int end = yd__tal_tiles_before(&op.heads, i % levels + 1);
        yd__loss_sums total = {};
        for (int k = yd__tal_tiles_before(&op.heads, i % levels); k < end; k++) {
            const yd__loss_sums part = {parts[k].targets, parts[k].box, 0, parts[k].classes,
                                        parts[k].distance};
            yd__loss_add_sums(&total, &part);
        }
        op.image_sums[i] = total;
    }
    __syncthreads();
    if (threadIdx.x == 0 && op.positives)
        yd__tal_terms(&op.settings, op.image_sums, count, op.positives, op.terms);
}

size_t yd__cuda_tal_workspace(yd__device *, const yd__head_outputs *heads)
{
    return heads->levels[0].n *
           (yd__image_predictions(heads) * sizeof(yd__tal_point) +
            YD__TAL_LABEL_BLOCKS * sizeof(double) +
            yd__tal_tiles_before(heads, heads->level_count) * sizeof(yd__tal_tile_sums));
}

void yd__cuda_tal_loss(yd__device *device, const yd__loss_op *op)
{
    yd__cuda *cuda = yd__cuda_of(device);
    const int tiles = yd__tal_tiles_before(&op->heads, op->heads.level_count);
    yd__cuda_by_element(cuda, [&](auto element) {
        yd__cuda_launch(cuda, "tal_loss", yd__tal_tile_kernel<decltype(element)>,
                        dim3(op->heads.levels[0].n * tiles), YD__TAL_THREADS,
                        sizeof(yd__tal_tile_shared), *op, tiles);
    });
    yd__cuda_launch(cuda, "tal_totals", yd__tal_total_kernel, dim3(1), YD__TAL_THREADS, 0, *op,
                    tiles);
}

/* ======== src/cuda/train/wgrad_cublas.cu ======== */

/* The weight gradient through cuBLAS. */

/* cuBLAS splits a long sum among blocks, and on the H100 some releases are reported to drop the
 * terms past a multiple of this. Those get a product of their own, which is too short to split. */
enum { YD__BLAS_SPLIT_TERMS = 64 };

int yd__blas_wgrad(yd__cuda *cuda, const yd__conv_op *op)
{
    const yd__cuda_igemm igemm = yd__conv_forward_igemm(cuda, op);
    const int most = yd__blas_chunk_cells(cuda, igemm, !yd__blas_reads_in_place(cuda, igemm));
    float *sums = (float *)op->workspace, *room = sums + yd__conv_partials_pitch(cuda, op->conv);
    for (yd__blas_chunk chunk = {0, 0}; chunk.first < igemm.cells; chunk.first += chunk.cells) {
        chunk.cells = YD__MIN(most, igemm.cells - chunk.first);
        if (chunk.cells > YD__BLAS_SPLIT_TERMS) chunk.cells -= chunk.cells % YD__BLAS_SPLIT_TERMS;
        const yd__view patches = yd__blas_patches(cuda, igemm, chunk, room);
        yd__blas_gemm(cuda, patches.c, op->y.c, chunk.cells,
                      {patches.data, patches.pitch, YD__CUBLAS_OP_N},
                      {yd__blas_pixel(cuda, op->y, chunk.first), op->y.pitch, YD__CUBLAS_OP_T},
                      sums, igemm.length, CUDA_R_32F, chunk.first > 0);
    }
    return 1;
}

/* ======== src/cuda/train/wgrad_depthwise.cu ======== */

/* The weight gradient of a depthwise convolution. A thread keeps the sums of a square of taps for
 * its pack in registers, so a 3x3 kernel reads its input and its gradient once. */

enum { YD__DEPTHWISE_SQUARE = 3, YD__DEPTHWISE_LEAST_SPLIT = 128 };

/* Writes one row of partial sums per slab.
 * Launch:  x is (in channel of the group, square of taps), y the slab, and z its part of the
 *          channels. Shared memory has N floats per thread. */
template <typename T, int N>
static __global__ void __launch_bounds__(YD__CONV_THREADS, 1)
    yd__depthwise_wgrad_kernel(const yd__depthwise_job job, float *partials, size_t pitch)
{
    constexpr int side = YD__DEPTHWISE_SQUARE;
    const yd__conv_layout &layout = job.layout;
    const int squares = YD__CEIL_DIV(layout.kernel, side), in = (int)blockIdx.x / squares / squares;
    const int top = (int)blockIdx.x / squares % squares * side,
              left = (int)blockIdx.x % squares * side;
    const yd__depthwise_thread thread =
        yd__depthwise_locate<N>(job, (int)blockIdx.y, (int)blockIdx.z);
    const int source =
        N > 1 ? thread.channel : thread.channel / layout.group_out * layout.group_in + in;
    float sums[side * side][N] = {};
#pragma unroll 1
    for (int cell = thread.cell; cell < thread.end; cell += thread.step) {
        const yd__depthwise_corner corner = yd__depthwise_corner_of(job.igemm, cell);
        float gradient[N], values[N];
        yd__load_floats(yd__view_at<T>(job.igemm.target, cell, thread.channel), gradient);
#pragma unroll
        for (int tap = 0; tap < side * side; tap++) {
            yd__unpack(yd__depthwise_load<T, N>(job.igemm, corner, top + tap / side,
                                                left + tap % side, source),
                       values);
#pragma unroll
            for (int i = 0; i < N; i++) sums[tap][i] += values[i] * gradient[i];
        }
    }
#pragma unroll
    for (int tap = 0; tap < side * side; tap++) {
        const int down = top + tap / side, across = left + tap % side;
        if (down >= layout.kernel || across >= layout.kernel) continue;
        __syncthreads();
        yd__reduce_over_pixels<N>(
            sums[tap], YD__CONV_THREADS, job.width, [&](int, int channel, float total) {
                const size_t out = (int)blockIdx.z * job.width * N + channel;
                const size_t place = (out * layout.kernel + down) * layout.kernel + across;
                if ((int)out < layout.out_channels)
                    partials[blockIdx.y * pitch + place * layout.depth + in] = total;
            });
    }
}

static int yd__depthwise_splits(const yd__cuda *cuda, const yd__conv_op *op)
{
    return YD__MIN(YD__CEIL_DIV(yd__conv_pixels(op->y), YD__DEPTHWISE_LEAST_SPLIT),
                   2 * cuda->gpu.multiprocessors);
}

size_t yd__depthwise_wgrad_workspace(const yd__cuda *cuda, const yd__conv_op *op)
{
    return yd__depthwise_splits(cuda, op) * yd__conv_partials_pitch(cuda, op->conv) * sizeof(float);
}

int yd__depthwise_wgrad(yd__cuda *cuda, const yd__conv_op *op)
{
    const int splits = yd__depthwise_splits(cuda, op);
    const int squares = YD__CEIL_DIV(op->conv.kernel, YD__DEPTHWISE_SQUARE);
    yd__depthwise_launch(
        cuda, op, yd__conv_forward_igemm(cuda, op), {}, splits,
        [&](auto packing, const auto &job, int parts) {
            yd__cuda_launch(cuda, "the depthwise conv_backward_weights",
                            YD__KERNEL_FOR(yd__depthwise_wgrad_kernel, packing),
                            dim3(job.layout.group_in * squares * squares, splits, parts),
                            YD__CONV_THREADS,
                            yd__reduce_shared_bytes(decltype(packing)::lanes, YD__CONV_THREADS),
                            job, (float *)op->workspace, yd__conv_partials_pitch(cuda, op->conv));
        });
    return splits;
}

/* ======== src/cuda/train/wgrad_reduce.cu ======== */


/* Long columns get many threads, but a row's reads still fill a sector. */
enum { YD__SPLITS_LEAST_WIDTH = 2, YD__SPLITS_ROWS_PER_THREAD = 16 };

yd__wgrad_splits yd__wgrad_splits_of(const yd__cuda *cuda, const yd__conv_op *op, int rows,
                                     float *bias_gradient)
{
    yd__wgrad_splits splits = {};
    splits.layout = yd__conv_layout_of(cuda, op->conv);
    splits.filter = yd__conv_radices_of(splits.layout.depth, splits.layout.taps);
    splits.partials = (const float *)op->workspace;
    splits.pitch = yd__conv_partials_pitch(cuda, op->conv);
    splits.rows = rows;
    splits.weight_columns = op->y.c * splits.layout.taps * splits.layout.depth;
    splits.columns = splits.weight_columns + (bias_gradient ? op->y.c : 0);
    splits.weights = op->weight_gradient;
    splits.bias = bias_gradient;
    splits.width = YD__SPLITS_THREADS;
    while (splits.width > YD__SPLITS_LEAST_WIDTH &&
           YD__SPLITS_THREADS / splits.width * YD__SPLITS_ROWS_PER_THREAD < rows)
        splits.width /= 2;
    splits.blocks = YD__CEIL_DIV(splits.columns, splits.width * yd__pack_lanes<float>);
    return splits;
}

static __global__ void __launch_bounds__(YD__SPLITS_THREADS, 4)
    yd__wgrad_reduce_kernel(const yd__wgrad_splits splits)
{
    yd__wgrad_add_splits(splits);
}

void yd__wgrad_reduce(yd__cuda *cuda, const yd__wgrad_splits &splits)
{
    yd__cuda_launch(cuda, "conv_backward_weights' totals", yd__wgrad_reduce_kernel,
                    dim3(splits.blocks), YD__SPLITS_THREADS, YD__SPLITS_SHARED_BYTES, splits);
}

static __global__ void yd__wgrad_bias_kernel(yd__accumulator sums, float *gradient)
{
    const int c = yd__conv_first_item();
    if (c < sums.channels) gradient[c] += (float)yd__accumulator_total(sums, 0, c);
}

void yd__conv_bias_gradient(yd__cuda *cuda, const yd__conv_op *op)
{
    const yd__accumulator sums = yd__accumulator_begin(cuda, nullptr, op->workspace, op->y.c);
    yd__conv_sum_channels(cuda, op->y, sums);
    yd__cuda_launch(cuda, "the bias gradient's totals", yd__wgrad_bias_kernel,
                    dim3(YD__CEIL_DIV(op->y.c, YD__CONV_THREADS)), YD__CONV_THREADS, 0, sums,
                    op->bias_gradient);
}

/* ======== src/cuda/train/wgrad_simple.cu ======== */

/* The weight gradient straight from its definition. */

/* Launch:  a grid-stride loop in x over the weights; y is the split, which takes every gridDim.y-th
 *          line of the output. */
template <typename T>
static __global__ void yd__simple_wgrad_kernel(yd__simple_job job, float *partials, size_t pitch)
{
    const int side = job.conv.kernel, count = job.y.c * job.layout.group_in * side * side;
    for (int item = yd__conv_first_item(); item < count; item += yd__conv_item_stride()) {
        const int out = item % job.y.c, in = item / job.y.c % job.layout.group_in,
                  tap = item / job.y.c / job.layout.group_in;
        const int down = tap / side, across = tap % side,
                  channel = out / job.layout.group_out * job.layout.group_in + in;
        float total = 0;
        for (int line = (int)blockIdx.y; line < job.y.n * job.y.h; line += (int)gridDim.y) {
            yd__simple_place output = {line / job.y.h, line % job.y.h, 0};
            float sum = 0;
            for (; output.x < job.y.w; output.x++)
                if (const T *x = yd__simple_at<T>(
                        job.x, yd__simple_input(job.conv, output, down, across), channel))
                    sum += yd__to_float(*x) *
                           yd__to_float(*yd__view_at<T>(job.y, line * job.y.w + output.x, out));
            total += sum;
        }
        partials[blockIdx.y * pitch + yd__simple_weight_index(job, out, down, across) + in] = total;
    }
}

/* Enough to fill the GPU where there are few weights. */
static int yd__simple_splits(const yd__cuda *cuda, const yd__conv_op *op)
{
    const size_t room =
        16384 * (size_t)cuda->gpu.multiprocessors / yd__conv_partials_pitch(cuda, op->conv);
    const int splits = YD__MIN((int)YD__MIN(room, 4096), op->y.n * op->y.h / 16);
    return YD__MAX(splits, 1);
}

size_t yd__simple_wgrad_workspace(const yd__cuda *cuda, const yd__conv_op *op)
{
    return yd__simple_splits(cuda, op) * yd__conv_partials_pitch(cuda, op->conv) * sizeof(float);
}

int yd__simple_wgrad(yd__cuda *cuda, const yd__conv_op *op)
{
    const yd__simple_job job = yd__simple_job_of(cuda, op);
    dim3 grid = yd__conv_grid(cuda, (size_t)op->y.c * job.layout.group_in * job.conv.kernel *
                                        job.conv.kernel);
    grid.y = (unsigned)yd__simple_splits(cuda, op);
    yd__cuda_by_element(cuda, [&](auto element) {
        yd__cuda_launch(cuda, "the simple conv_backward_weights",
                        yd__simple_wgrad_kernel<decltype(element)>, grid, YD__CONV_THREADS, 0, job,
                        (float *)op->workspace, yd__conv_partials_pitch(cuda, op->conv));
    });
    return (int)grid.y;
}

/* ======== src/cuda/train/wgrad_tensor.cu ======== */

/* The weight gradient on tensor cores. A tile's rows are output channels, its columns are places in
 * a patch, and the terms are cells. There are few tiles and many terms, so the cells are split
 * among blocks, whose sums a later kernel adds in order. */

struct yd__wgrad_job {
    yd__cuda_igemm igemm;    /* the forward one, with a gradient as its target */
    yd__conv_radices patch;  /* the packs of a tap, then the taps of a row */
    yd__conv_radices blocks; /* tiles across, then down; the high digit is the split */
    int split_cells, stages;
    bool sums_bias;
    float *partials;
    size_t partials_pitch;
    yd__bn_op bn; /* for yd__wgrad_bn_loader */
};

template <typename T, typename Tile> struct yd__wgrad_loader {
    const yd__cuda_igemm &igemm;
    int cell, end, first_channel;
    yd__conv_digits at, step; /* of this thread's cell */
    int down[Tile::column_panels], across[Tile::column_panels], channel[Tile::column_panels];
    bool sums_bias;
    float bias; /* of the tile's row threadIdx.x */

    __device__ __forceinline__ yd__wgrad_loader(const yd__wgrad_job &job,
                                                const yd__conv_digits &block)
        : igemm(job.igemm), cell(block.high * job.split_cells + yd__tile_own_line()),
          end(min((block.high + 1) * job.split_cells, igemm.cells)),
          first_channel(block.middle * Tile::rows + yd__tile_own_pack() * YD__TILE_LANES),
          at(yd__conv_digits_of(cell, igemm.grid)),
          step(yd__conv_digits_of(YD__TILE_STEP, igemm.grid)),
          sums_bias(job.sums_bias && block.low == 0 && (int)threadIdx.x < Tile::rows), bias(0)
    {
#pragma unroll
        for (int p = 0; p < Tile::column_panels; p++) {
            const int pack =
                (block.low * Tile::column_panels + p) * YD__TILE_LINE_PACKS + yd__tile_own_pack();
            const yd__conv_digits tap = yd__conv_digits_of(pack, job.patch);
            down[p] = tap.high < igemm.y.taps ? igemm.y.source_start + tap.high * igemm.y.tap_reach
                                              : (int)YD__TILE_OUTSIDE;
            across[p] = igemm.x.source_start + tap.middle * igemm.x.tap_reach;
            channel[p] = tap.low * YD__TILE_LANES;
        }
    }

    /* Whatever comes in past the last channel of either view reaches only sums that nobody reads.
     */
    __device__ __forceinline__ void fetch(char *to)
    {
        const bool live = cell < end;
        const T *gradient =
            yd__tile_row((const T *)igemm.target.data, live ? cell : 0, igemm.target.pitch);
#pragma unroll
        for (int p = 0; p < Tile::row_panels; p++, to += YD__TILE_PANEL_BYTES) {
            const int first = first_channel + p * YD__TILE_STEP;
            yd__copy_async(to, gradient + (uint32_t)(first < igemm.target.c ? first : 0),
                           live ? YD__PACK_BYTES : 0);
        }
        const int top = at.middle * igemm.y.source_step, left = at.low * igemm.x.source_step;
        const int corner = (at.high * igemm.source.h + top) * igemm.source.w + left;
        const int y = live ? top : (int)YD__TILE_OUTSIDE;
#pragma unroll
        for (int p = 0; p < Tile::column_panels; p++, to += YD__TILE_PANEL_BYTES) {
            const bool inside = yd__conv_is_inside(igemm.source, y + down[p], left + across[p]);
            const int pixel = inside ? corner + down[p] * igemm.source.w + across[p] : 0;
            yd__copy_async_cached(to,
                                  yd__tile_row((const T *)igemm.source.data + (uint32_t)channel[p],
                                               pixel, igemm.source.pitch),
                                  inside ? YD__PACK_BYTES : 0);
        }
        yd__conv_digits_add(at, step, igemm.grid);
        cell += YD__TILE_STEP;
    }

    __device__ __forceinline__ void arrive(char *) const
    {
    }

    /* The bias gradient is the sum of the first operand, which is here anyway. */
    __device__ __forceinline__ void inspect(const char *stage)
    {
        if (!sums_bias) return;
        const int within = (int)threadIdx.x % YD__TILE_STEP;
        const char *panel = stage + threadIdx.x / YD__TILE_STEP * YD__TILE_PANEL_BYTES;
        float sum = 0;
#pragma unroll 8
        for (int line = 0; line < YD__TILE_STEP; line++) {
            const char *pack =
                panel + yd__tile_offset<YD__TILE_LINE_PACKS>(line, within / YD__TILE_LANES);
            sum += yd__to_float(((const T *)pack)[within % YD__TILE_LANES]);
        }
        bias += sum;
    }
};

/* For a stem, whose z's gradient nothing else reads. The target is z. y's gradient comes in beside
 * it, to a ring of its own after the first, and each thread turns the pack that it copied into z's
 * gradient. Past the last cell that is not zero, but the patches are. */
template <typename T, typename Tile> struct yd__wgrad_bn_loader : yd__wgrad_loader<T, Tile> {
    static_assert(Tile::row_panels == 1, "a thread has one pack of channels");
    static constexpr int N = YD__TILE_LANES;
    const yd__wgrad_job &job;
    yd__column<T> y;
    yd__bn_backward_coefficients of[N];
    int steps_left;

    __device__ __forceinline__ yd__wgrad_bn_loader(const yd__wgrad_job &given,
                                                   const yd__conv_digits &block)
        : yd__wgrad_loader<T, Tile>(given, block), job(given),
          y(yd__bn_output<T>(job.bn, this->first_channel < job.bn.z.c ? this->first_channel : 0)),
          steps_left(YD__CEIL_DIV(this->end - block.high * job.split_cells, YD__TILE_STEP))
    {
        auto &table =
            *(yd__bn_table<yd__bn_backward_coefficients, Tile::rows> *)yd__shared_memory();
        const int thread = (int)threadIdx.x, c = block.middle * Tile::rows + thread;
        if (thread < Tile::rows && c < job.bn.z.c)
            table[thread] =
                yd__bn_backward_coefficients_of(job.bn, c, block.high == 0 && block.low == 0);
        __syncthreads();
        table.get(yd__tile_own_pack() * N, of);
        __syncthreads();
    }

    __device__ __forceinline__ T *beside(const char *own) const
    {
        const int stage = (int)(own - yd__shared_memory()) / Tile::stage_bytes;
        return (T *)(yd__shared_memory() + job.stages * Tile::stage_bytes +
                     stage * YD__TILE_PANEL_BYTES) +
               threadIdx.x * N;
    }

    __device__ __forceinline__ void fetch(char *to)
    {
        const bool live = this->cell < this->end;
        yd__copy_async(beside(to), y.at(live ? this->cell : 0), live ? YD__PACK_BYTES : 0);
        yd__wgrad_loader<T, Tile>::fetch(to);
    }

    __device__ __forceinline__ void arrive(char *own)
    {
        if (steps_left-- > 0)
            yd__store_pack((T *)own,
                           yd__bn_z_gradient(job.bn.activation, of, yd__load_pack<N>((T *)own),
                                             yd__load_pack<N>(beside(own))));
    }
};

/* Writes one row of partial sums per split, straight from registers: four lanes fill a sector.
 * Launch:  x is (split, tile), so that blocks which read the same pixels run together.
 *          Shared memory holds the ring.
 * Repeats: bit for bit, since every partial sum has one writer and a fixed order.
 * Checked: against the simple algorithm at start-up, and against the CPU in the op table. */
template <typename T, typename Tile, template <typename, typename> class Loader>
static __global__ void __launch_bounds__(YD__TILE_THREADS, Tile::min_blocks)
    yd__wgrad_kernel(const yd__wgrad_job job)
{
    const yd__conv_digits block = yd__conv_digits_of((int)blockIdx.x, job.blocks);
    const int cells = min(job.split_cells, job.igemm.cells - block.high * job.split_cells);
    typename Tile::sums sums = {};
    Loader<T, Tile> loader(job, block);
    yd__tile_mainloop<T, Tile, true>(loader, YD__CEIL_DIV(cells, YD__TILE_STEP), job.stages, sums);

    const int lane = (int)threadIdx.x % YD__WARP, channels = job.igemm.target.c,
              length = job.igemm.length;
    const int first_row = block.middle * Tile::rows + Tile::warp_row() + lane / 4;
    const int first_column = block.low * Tile::columns + Tile::warp_column() + lane % 4 * 2;
    float *partials = job.partials + block.high * job.partials_pitch;
#pragma unroll
    for (int row = 0; row < Tile::warp_rows / 8; row++) {
        if (first_row + 8 * row >= channels) break;
        float *to = partials + (size_t)(first_row + 8 * row) * length + first_column;
#pragma unroll
        for (int j = 0; j < Tile::warp_columns / 8; j++)
            if (first_column + 8 * j < length)
                *(float2 *)(to + 8 * j) =
                    make_float2(sums[row / 2][j][row % 2 * 2], sums[row / 2][j][row % 2 * 2 + 1]);
    }
    const int channel = block.middle * Tile::rows + (int)threadIdx.x;
    if (loader.sums_bias && channel < channels)
        partials[(size_t)channels * length + channel] = loader.bias;
}

template <typename Tile, template <typename, typename> class Loader = yd__wgrad_loader>
static constexpr yd__tile_kernel<yd__wgrad_job> yd__wgrad_entry()
{
    return {{Tile::rows, Tile::columns},
            Tile::min_blocks,
            yd__wgrad_kernel<__half, Tile, Loader>,
            yd__wgrad_kernel<__nv_bfloat16, Tile, Loader>};
}

/* The last holds the whole patch of the stem, or of a 3x3 kernel on 16 channels. */
static const yd__tile_kernel<yd__wgrad_job> yd__wgrad_kernels[YD__CONV_TILES] = {
    yd__wgrad_entry<yd__tiling<128, 128, 2, 2>>(),
    yd__wgrad_entry<yd__tiling<64, 128, 2, 3>>(),
    yd__wgrad_entry<yd__tiling<64, 64, 2, 4>>(),
    yd__wgrad_entry<yd__tiling<32, 160, 2, 3>>(),
};

/* As that last one, but BN's coefficients take the registers of a third block. */
using yd__wgrad_stem_tiling = yd__tiling<32, 160, 2, 2>;
static const yd__tile_kernel<yd__wgrad_job> yd__wgrad_bn_kernel =
    yd__wgrad_entry<yd__wgrad_stem_tiling, yd__wgrad_bn_loader>();

static int yd__wgrad_length(const yd__cuda *cuda, const yd__conv &conv)
{
    const yd__conv_layout layout = yd__conv_layout_of(cuda, conv);
    return layout.taps * layout.depth;
}

int yd__tensor_wgrad_tile(const yd__cuda *cuda, const yd__conv_op *op)
{
    return yd__tile_choose(yd__wgrad_kernels, op->y.c, yd__wgrad_length(cuda, op->conv), 1);
}

yd__conv_tile_shape yd__tensor_wgrad_shape(int tile)
{
    return yd__wgrad_kernels[tile].shape;
}

/* A block's start, its partial sums and their adding up cost about as much as this many steps. */
enum { YD__SPLIT_OVERHEAD = 8, YD__SPLIT_MOST_WAVES = 3 };

struct yd__wgrad_work {
    int tiles, steps;
    int wave; /* the blocks that the GPU runs at once */
};

static yd__wgrad_work yd__wgrad_work_of(const yd__cuda *cuda, const yd__conv_op *op,
                                        const yd__tile_kernel<yd__wgrad_job> &kernel)
{
    const int fit =
        (int)(cuda->gpu.shared_bytes / yd__tile_ring_bytes(cuda, kernel.shape, INT32_MAX));
    return {yd__tile_count(kernel.shape, op->y.c, yd__wgrad_length(cuda, op->conv)),
            YD__CEIL_DIV(yd__conv_pixels(op->y), YD__TILE_STEP),
            YD__MIN(kernel.min_blocks, fit) * cuda->gpu.multiprocessors};
}

/* The most splits that fit in `waves`. It never falls as the batch grows. */
static int yd__wgrad_count(const yd__wgrad_work &work, int waves)
{
    const int splits = YD__MIN(waves * work.wave / work.tiles, work.steps / YD__SPLIT_OVERHEAD);
    return YD__MAX(splits, 1);
}

/* The steps of a split, for the number of waves that ends soonest. */
static int yd__wgrad_steps(const yd__wgrad_work &work)
{
    int best = 0;
    int64_t least = INT64_MAX;
    for (int waves = 1; waves <= YD__SPLIT_MOST_WAVES; waves++) {
        const int splits = yd__wgrad_count(work, waves), steps = YD__CEIL_DIV(work.steps, splits);
        const int64_t time =
            (int64_t)YD__CEIL_DIV(splits * work.tiles, work.wave) * (steps + YD__SPLIT_OVERHEAD);
        if (time >= least) continue;
        least = time;
        best = steps;
    }
    return best;
}

size_t yd__tensor_wgrad_workspace(const yd__cuda *cuda, const yd__conv_op *op)
{
    int splits = 0;
    for (const auto &kernel : yd__wgrad_kernels)
        splits = YD__MAX(
            splits, yd__wgrad_count(yd__wgrad_work_of(cuda, op, kernel), YD__SPLIT_MOST_WAVES));
    return splits * yd__conv_partials_pitch(cuda, op->conv) * sizeof(float);
}

static int yd__wgrad_launch(yd__cuda *cuda, const yd__conv_op *op,
                            const yd__tile_kernel<yd__wgrad_job> &kernel, const yd__bn_op *bn)
{
    const yd__wgrad_work work = yd__wgrad_work_of(cuda, op, kernel);
    const int steps = yd__wgrad_steps(work), splits = YD__CEIL_DIV(work.steps, steps);
    yd__wgrad_job job = {};
    job.igemm = yd__conv_forward_igemm(cuda, op);
    job.patch = yd__conv_radices_of(job.igemm.depth / YD__TILE_LANES, job.igemm.x.taps);
    job.blocks = yd__conv_radices_of(YD__CEIL_DIV(job.igemm.length, kernel.shape.columns),
                                     YD__CEIL_DIV(op->y.c, kernel.shape.rows));
    job.split_cells = steps * YD__TILE_STEP;
    job.stages = yd__tile_stages(cuda);
    job.sums_bias = op->bias_gradient != nullptr;
    job.partials = (float *)op->workspace;
    job.partials_pitch = yd__conv_partials_pitch(cuda, op->conv);
    if (bn) job.bn = *bn;
    const size_t shared_bytes =
        bn ? job.stages * (size_t)(yd__wgrad_stem_tiling::stage_bytes + YD__TILE_PANEL_BYTES)
           : yd__tile_ring_bytes(cuda, kernel.shape, steps);
    yd__tile_launch(cuda, "conv_backward_weights on tensor cores", kernel, splits * work.tiles,
                    shared_bytes, job);
    return splits;
}

int yd__tensor_wgrad(yd__cuda *cuda, const yd__conv_op *op, int tile)
{
    return yd__wgrad_launch(cuda, op, yd__wgrad_kernels[tile], nullptr);
}

/* Only where one tile holds a whole patch, so that BN's arithmetic is done once. */
int yd__stem_backward(yd__cuda *cuda, const yd__conv_bn_op *op)
{
    if (yd__wgrad_length(cuda, op->wgrad.conv) > yd__wgrad_stem_tiling::columns) return 0;
    return yd__wgrad_launch(cuda, &op->wgrad, yd__wgrad_bn_kernel, &op->bn);
}
#endif /* cuda/train */

/* ======== private macros end here ======== */

#undef YD__BASE_ALLOCATOR_H
#undef YD__BASE_ERROR_H
#undef YD__BASE_COMMON_H
#undef YD__SHARED
#undef YD__PORTABLE
#undef YD__ZERO
#undef YD__FORMAT
#undef YD__PRINTF
#undef YD__VPRINTF
#undef YD__COUNT
#undef YD__MIN
#undef YD__MAX
#undef YD__CEIL_DIV
#undef YD__ROUND_UP
#undef YD__PI
#undef YD__FAIL
#undef YD__FAIL_ERRNO
#undef YD__FAIL_MEMORY
#undef YD__TRY
#undef YD__API_BEGIN
#undef YD__API_NEED
#undef YD__API_RANGE
#undef YD__BASE_LOG_H
#undef YD__LOG_ERROR
#undef YD__INFO
#undef YD__WARN
#undef YD__DIST_COMM_DRIVER_H
#undef YD__INFER_BACKEND_H
#undef YD__INFER_IMAGE_LABEL_H
#undef YD__INFER_MODEL_LAYER_H
#undef YD__BN_EPSILON
#undef YD__BN_MOMENTUM
#undef YD__RUNTIME_OPS
#undef YD__FORWARD_OPS
#undef YD__INFER_OPS
#undef YD__OP_FIELD
#undef YD__QUERY_FIELD
#undef YD__INFER_HEADS_ANCHOR_BOX_H
#undef YD__INFER_HEADS_PREDICTION_H
#undef YD__INFER_HEADS_ANCHOR_FREE_BOX_H
#undef YD__INFER_IMAGE_PIXEL_H
#undef YD__INFER_IMAGE_RECIPE_H
#undef YD__INFER_MODEL_ARGMAX_H
#undef YD__INFER_MODEL_IGEMM_AXIS_H
#undef YD__TRAIN_BACKEND_H
#undef YD__LOSS_SCALE_START
#undef YD__CLIP_NORM
#undef YD__ADAM_BETA2
#undef YD__ADAM_EPSILON
#undef YD__TRAIN_OPS
#undef YD__TRAIN_BN_MATH_H
#undef YD__TRAIN_LOSS_ANCHOR_LOSS_H
#undef YD__TRAIN_LOSS_ANCHOR_ASSIGN_H
#undef YD__TRAIN_LOSS_BCE_H
#undef YD__TRAIN_LOSS_CIOU_H
#undef YD__CIOU_EPSILON
#undef YD__TRAIN_LOSS_TAL_ASSIGN_H
#undef YD__TRAIN_LOSS_TAL_LOSS_H
#undef YD__TRAIN_MUON_H
#undef YD__TRAIN_UPDATE_MATH_H
#undef YD__CUDA_BASE_LIBRARY_CUH
#undef YD__LIBRARY_OPEN
#undef YD__LIBRARY_SYMBOL
#undef YD__LIBRARY_BIND
#undef YD__CUDA_BASE_SUPPORT_CUH
#undef YD__CUDA_NEW
#undef YD__CUDA_BASE_VISIBLE_CUH
#undef YD__CUDA_COMM_COMMUNICATOR_CUH
#undef YD__CUDA_COMM_NCCL_CUH
#undef YD__NCCL_FUNCTIONS
#undef YD__NCCL_JOIN_SECONDS
#undef YD__NCCL_FINALIZE_SECONDS
#undef YD__NCCL_ABORT_SECONDS
#undef YD__NCCL_BLAME_SECONDS
#undef YD__NCCL_GRACE_SECONDS
#undef YD__NCCL_POLL_SECONDS
#undef YD__NCCL_ADVICE
#undef YD__CUDA_COMM_CONNECT_CUH
#undef YD__CUDA_COMM_STAGING_CUH
#undef YD__CUDA_RUNTIME_DEVICE_CUH
#undef YD__CUDA_RUNTIME_PTX_CUH
#undef YD__MMA_K16
#undef YD__MMA_K8
#undef YD__CUDA_DECLARE_OP
#undef YD__CUDA_DECLARE_QUERY
#undef YD__CUDA_OP_ENTRY
#undef YD__CUDA_QUERY_ENTRY
#undef YD__CUDA_RUNTIME_GPU_CUH
#undef YD__CUDA_RUNTIME_MEMORY_CUH
#undef YD__CUDA_RUNTIME_STREAMS_CUH
#undef YD__STREAMS_STUCK_SECONDS
#undef YD__CUDA_RUNTIME_ELEMENT_CUH
#undef YD__ON_DEVICE
#undef YD__WHOLE_WARP
#undef YD__KERNEL_FOR
#undef YD__CUDA_INFER_ATTENTION_CUH
#undef YD__CUDA_INFER_CONV_ALGOS_CUH
#undef YD__CUDA_INFER_CONV_IGEMM_CUH
#undef YD__CUDA_INFER_CONV_CUH
#undef YD__CUDA_INFER_CONV_REDUCE_CUH
#undef YD__CUDA_INFER_CONV_CUBLAS_CUH
#undef YD__CUDA_INFER_CUBLAS_CUH
#undef YD__CUBLAS_FUNCTIONS
#undef YD__CUDA_INFER_CONV_DEPTHWISE_CUH
#undef YD__CUDA_INFER_CONV_TENSOR_CUH
#undef YD__CUDA_INFER_CONV_TILE_CUH
#undef YD__TENSOR_TILES
#undef YD__CUDA_INFER_CONV_SIMPLE_CUH
#undef YD__CUDA_INFER_DISTANCE_CUH
#undef YD__CUDA_INFER_DRIVER_CUH
#undef YD__CUDA_INFER_SELF_CHECK_CUH
#undef YD__CUDA_INFER_MOVE_CUH
#undef YD__CUDA_TRAIN_OPS_CUH
#undef YD__CUDA_TRAIN_BACKWARD_CHECK_CUH
#undef YD__CUDA_TRAIN_CONV_BACKWARD_CUH
#undef YD__CUDA_TRAIN_BATCH_NORM_CUH
#undef YD__CUDA_TRAIN_COLLECTIVES_CUH
#undef YD__CUDA_TRAIN_WGRAD_CUH
#undef YD__CUDA_TRAIN_WGRAD_REDUCE_CUH
#undef YD__CUDA_TRAIN_TAL_CUH

/*
 * MIT License
 *
 * Copyright (c) The yolodist authors
 *
 * Permission is hereby granted, free of charge, to any person obtaining a copy
 * of this software and associated documentation files (the "Software"), to deal
 * in the Software without restriction, including without limitation the rights
 * to use, copy, modify, merge, publish, distribute, sublicense, and/or sell
 * copies of the Software, and to permit persons to whom the Software is
 * furnished to do so, subject to the following conditions:
 *
 * The above copyright notice and this permission notice shall be included in all
 * copies or substantial portions of the Software.
 *
 * THE SOFTWARE IS PROVIDED "AS IS", WITHOUT WARRANTY OF ANY KIND, EXPRESS OR
 * IMPLIED, INCLUDING BUT NOT LIMITED TO THE WARRANTIES OF MERCHANTABILITY,
 * FITNESS FOR A PARTICULAR PURPOSE AND NONINFRINGEMENT. IN NO EVENT SHALL THE
 * AUTHORS OR COPYRIGHT HOLDERS BE LIABLE FOR ANY CLAIM, DAMAGES OR OTHER
 * LIABILITY, WHETHER IN AN ACTION OF CONTRACT, TORT OR OTHERWISE, ARISING FROM,
 * OUT OF OR IN CONNECTION WITH THE SOFTWARE OR THE USE OR OTHER DEALINGS IN THE
 * SOFTWARE.
 */
