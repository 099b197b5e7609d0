#include "base/pool.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/thread.h"

#include <sched.h>

/* Ops follow each other within microseconds, so a thread spins this long before it sleeps. It
 * yields while spinning, in case threads outnumber cores. */
#define YD__POOL_SPIN_SECONDS 200e-6

typedef struct yd__pool_worker {
    yd__pool *pool;
    pthread_t thread;
    int index;
} yd__pool_worker;

/* A run ends when its tasks are done, not when every worker has seen it, so a descheduled worker
 * delays the run only if it holds a task. */
struct yd__pool {
    yd__pool_worker *workers; /* worker 0 is the calling thread */
    int size;
    int shares; /* a claim takes one in this many of the tasks that are left */
    pthread_mutex_t lock;
    pthread_cond_t has_work, is_done;

    /* Stable from a claim until that task is finished. */
    yd__task task;
    void *context;
    int count;

    int unclaimed;  /* atomic; -1 closes the pool */
    int unfinished; /* atomic */
};

static void yd__pool_wake(yd__pool *pool, pthread_cond_t *sleepers)
{
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(sleepers);
    pthread_mutex_unlock(&pool->lock);
}

static void yd__pool_await(yd__pool *pool, const int *counter, bool zero, pthread_cond_t *sleepers)
{
    double deadline = yd__seconds() + YD__POOL_SPIN_SECONDS;
    do {
        if ((__atomic_load_n(counter, __ATOMIC_ACQUIRE) == 0) == zero) return;
        sched_yield();
    } while (yd__seconds() < deadline);

    pthread_mutex_lock(&pool->lock);
    while ((__atomic_load_n(counter, __ATOMIC_ACQUIRE) == 0) != zero)
        pthread_cond_wait(sleepers, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}

/* Runs tasks until none is left; false once the pool is closed. Guided scheduling: a thread claims
 * adjacent tasks, for locality, in ever smaller chunks, so that all finish together. */
static bool yd__pool_drain(yd__pool *pool, int thread)
{
    int left = __atomic_load_n(&pool->unclaimed, __ATOMIC_RELAXED);
    while (left > 0) {
        const int claimed = YD__CEIL_DIV(left, pool->shares);
        if (!__atomic_compare_exchange_n(&pool->unclaimed, &left, left - claimed, true,
                                         __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
            continue;
        for (int i = 0; i < claimed; i++) pool->task(pool->context, pool->count - left + i, thread);
        if (__atomic_sub_fetch(&pool->unfinished, claimed, __ATOMIC_ACQ_REL) == 0 && thread > 0)
            yd__pool_wake(pool, &pool->is_done);
        left = __atomic_load_n(&pool->unclaimed, __ATOMIC_RELAXED);
    }
    return left == 0;
}

static void yd__pool_work(void *context)
{
    const yd__pool_worker *worker = (const yd__pool_worker *)context;
    yd__pool *pool = worker->pool;
    while (yd__pool_drain(pool, worker->index))
        yd__pool_await(pool, &pool->unclaimed, false, &pool->has_work);
}

yd_status yd__pool_create(int threads, yd__pool **pool, yd_error *err)
{
    yd__pool *made = YD__NEW(yd__pool, 1);
    if (!made) return YD__FAIL_MEMORY(err);
    pthread_mutex_init(&made->lock, NULL);
    pthread_cond_init(&made->has_work, NULL);
    pthread_cond_init(&made->is_done, NULL);
    made->size = 1;
    made->shares = 4 * YD__MAX(threads, 1);
    made->workers = YD__NEW(yd__pool_worker, YD__MAX(threads, 1));
    yd_status status = made->workers ? YD_OK : YD__FAIL_MEMORY(err);
    while (status == YD_OK && made->size < threads) {
        yd__pool_worker *worker = &made->workers[made->size];
        worker->pool = made;
        worker->index = made->size;
        status = yd__thread_start(&worker->thread, yd__pool_work, worker, err);
        if (status == YD_OK) made->size++;
    }
    if (status == YD_OK)
        *pool = made;
    else
        yd__pool_destroy(made);
    return status;
}

void yd__pool_destroy(yd__pool *pool)
{
    if (!pool) return;
    __atomic_store_n(&pool->unclaimed, -1, __ATOMIC_RELEASE);
    yd__pool_wake(pool, &pool->has_work);
    for (int i = 1; i < pool->size; i++) pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->is_done);
    pthread_cond_destroy(&pool->has_work);
    pthread_mutex_destroy(&pool->lock);
    yd__free(pool->workers);
    yd__free(pool);
}

int yd__pool_size(const yd__pool *pool)
{
    return pool->size;
}

void yd__pool_run(yd__pool *pool, int count, yd__task task, void *context)
{
    if (count <= 1 || pool->size == 1) {
        for (int i = 0; i < count; i++) task(context, i, 0);
        return;
    }
    pool->task = task;
    pool->context = context;
    pool->count = count;
    __atomic_store_n(&pool->unfinished, count, __ATOMIC_RELAXED);
    __atomic_store_n(&pool->unclaimed, count, __ATOMIC_RELEASE);
    yd__pool_wake(pool, &pool->has_work);
    yd__pool_drain(pool, 0);
    yd__pool_await(pool, &pool->unfinished, true, &pool->is_done);
}
