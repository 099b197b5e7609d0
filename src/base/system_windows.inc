/* MinGW-w64, with its C library and winpthreads alone, so the host gets no macro of windows.h. */

#if defined(__x86_64__) && !defined(__clang__)
/* gcc spills AVX registers with aligned moves, but aligns the stack to only 16 bytes on Windows
 * (its bug 54412). These assembler macros make each such move an unaligned one. */
#define YD__UNALIGNED(from, to) __asm__(".macro " #from " all:vararg\n" #to " \\all\n.endm");
YD__UNALIGNED(vmovaps, vmovups)
YD__UNALIGNED(vmovapd, vmovupd)
YD__UNALIGNED(vmovdqa, vmovdqu)
YD__UNALIGNED(vmovdqa32, vmovdqu32)
YD__UNALIGNED(vmovdqa64, vmovdqu64)
#endif

enum { YD__SYSTEM_PATH_SIZE = 4096 };

/* False if the path is too long or not UTF-8. It is then left to the narrow calls, which take the
 * code page that main's arguments come in. */
static bool yd__system_widen(const char *path, wchar_t wide[YD__SYSTEM_PATH_SIZE])
{
    int used = 0;
    while (*path) {
        uint32_t code = 0;
        const int length = yd__utf8_decode(path, &code);
        if (length == 0 || used + 2 >= YD__SYSTEM_PATH_SIZE) return false;
        if (code > 0xFFFF) {
            wide[used++] = (wchar_t)(0xD800 + ((code - 0x10000) >> 10));
            code = 0xDC00 + (code & 0x3FF);
        }
        wide[used++] = (wchar_t)code;
        path += length;
    }
    wide[used] = 0;
    return true;
}

bool yd__system_stat(const char *path, yd__file_info *info)
{
    wchar_t wide[YD__SYSTEM_PATH_SIZE];
    struct _stat64 found;
    if ((yd__system_widen(path, wide) ? _wstat64(wide, &found) : _stat64(path, &found)) != 0)
        return false;
    info->is_folder = (found.st_mode & _S_IFMT) == _S_IFDIR;
    info->size = (size_t)found.st_size;
    return true;
}

bool yd__system_real_path(const char *path, char resolved[PATH_MAX])
{
    return _fullpath(resolved, path, PATH_MAX) != NULL;
}

int yd__system_open(const char *path)
{
    wchar_t wide[YD__SYSTEM_PATH_SIZE];
    const int flags = _O_RDONLY | _O_BINARY | _O_NOINHERIT;
    return yd__system_widen(path, wide) ? _wopen(wide, flags) : _open(path, flags);
}

/* The length of what the first `count` characters of the format print. */
static size_t yd__system_printed(const char *format, size_t count, va_list args)
{
    char start[1024], nothing[1];
    va_list copy;
    __mingw_snprintf(start, sizeof start, "%.*s", (int)count, format);
    va_copy(copy, args);
    const int length = __mingw_vsnprintf(nothing, sizeof nothing, start, copy);
    va_end(copy);
    return (size_t)YD__MAX(length, 0);
}

/* MinGW's printf knows %zu, unlike msvcrt's. It follows the locale, which msvcrt cannot switch for
 * one thread, so the decimal point is put right in what each floating conversion printed. */
int yd__system_vsnprintf(char *out, size_t size, const char *format, va_list args)
{
    const char point = localeconv()->decimal_point[0];
    va_list copy;
    va_copy(copy, args);
    const int length = __mingw_vsnprintf(out, size, format, copy);
    va_end(copy);
    if (point == '.' || length < 0) return length;
    for (const char *at = format; (at = strchr(at, '%')) != NULL; at++) {
        const size_t first = (size_t)(at - format);
        at += 1 + strspn(at + 1, "0123456789+-#.* l");
        if (!strchr("eEfFgG", *at)) continue;
        const size_t end = yd__system_printed(format, (size_t)(at + 1 - format), args);
        for (size_t i = yd__system_printed(format, first, args); i < YD__MIN(end, size); i++)
            if (out[i] == point) out[i] = '.';
    }
    return length;
}

/* MinGW's strtod rounds correctly, unlike msvcrt's. It too follows the locale. */
double yd__system_strtod(char *text, char **end)
{
    char *point = strchr(text, '.');
    if (point) *point = localeconv()->decimal_point[0];
    return __mingw_strtod(text, end);
}

int yd__system_start_thread(pthread_t *thread, void *(*run)(void *), void *argument)
{
    return pthread_create(thread, NULL, run, argument);
}

int yd__system_cores(yd__affinity *affinity)
{
    memset(affinity, 0, sizeof *affinity);
    return pthread_num_processors_np();
}

void yd__system_use_huge_pages(void *memory, size_t bytes)
{
    (void)memory, (void)bytes;
}
