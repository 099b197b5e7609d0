#include "base/thread.h"

#include "base/memory.h"

#include <fenv.h>
#include <signal.h>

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

    /* These are raised by the thread itself. If they were blocked, a fault would kill the process
     * without running the program's handler. */
    static const int own[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGPROF};
    sigset_t blocked, previous;
    sigfillset(&blocked);
    for (int i = 0; i < YD__COUNT(own); i++) sigdelset(&blocked, own[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    int code = pthread_create(thread, NULL, yd__thread_main, job);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (code == 0) return YD_OK;
    yd__free(job);
    return YD__FAIL_ERRNO(err, code, "cannot start a thread");
}
