/* What Linux and macOS share. */
#include <signal.h>

bool yd__system_stat(const char *path, yd__file_info *info)
{
    struct stat found;
    if (stat(path, &found) != 0) return false;
    info->is_folder = S_ISDIR(found.st_mode);
    info->size = (size_t)found.st_size;
    return true;
}

bool yd__system_real_path(const char *path, char resolved[PATH_MAX])
{
    return realpath(path, resolved) != NULL;
}

int yd__system_open(const char *path)
{
    return open(path, O_RDONLY | O_CLOEXEC);
}

typedef struct yd__system_locale {
    locale_t plain, previous;
} yd__system_locale;

/* Switches this thread alone. glibc and musl hand out the "C" locale without allocating. */
static yd__system_locale yd__system_enter_c_locale(void)
{
    yd__system_locale scope = YD__ZERO;
    scope.plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (scope.plain) scope.previous = uselocale(scope.plain);
    return scope;
}

static void yd__system_leave_c_locale(yd__system_locale scope)
{
    if (!scope.plain) return;
    uselocale(scope.previous);
    freelocale(scope.plain);
}

int yd__system_vsnprintf(char *out, size_t size, const char *format, va_list args)
{
    const yd__system_locale scope = yd__system_enter_c_locale();
    const int length = vsnprintf(out, size, format, args);
    yd__system_leave_c_locale(scope);
    return length;
}

double yd__system_strtod(char *text, char **end)
{
    const yd__system_locale scope = yd__system_enter_c_locale();
    const double value = strtod(text, end);
    yd__system_leave_c_locale(scope);
    return value;
}

int yd__system_start_thread(pthread_t *thread, void *(*run)(void *), void *argument)
{
    /* These are raised by the thread itself. If they were blocked, a fault would kill the process
     * without running the program's handler. */
    static const int own[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGPROF};
    sigset_t blocked, previous;
    sigfillset(&blocked);
    for (int i = 0; i < YD__COUNT(own); i++) sigdelset(&blocked, own[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    const int code = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return code;
}
