#include "base/thread.h"

#include "base/memory.h"
#include "base/system.h"

#include <fenv.h>

typedef struct yd__thread_job {
    void (*run)(void *context);
    void *context;
} yd__thread_job;

static void *yd__thread_main(void *argument)
{
    yd__thread_job job = *(yd__thread_job *)argument;
    yd__free(argument);
    fesetenv(FE_DFL_ENV);
    job.run(job.context);
    return NULL;
}

yd_status yd__thread_start(pthread_t *thread, void (*run)(void *context), void *context,
                           yd_error *err)
{
    yd__thread_job *job = YD__NEW(yd__thread_job, 1);
    if (!job) return YD__FAIL_MEMORY(err);
    job->run = run;
    job->context = context;
    const int code = yd__system_start_thread(thread, yd__thread_main, job);
    if (code == 0) return YD_OK;
    yd__free(job);
    return YD__FAIL_ERRNO(err, code, "cannot start a thread");
}
