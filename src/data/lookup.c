#include "data/lookup.h"

yd__status yd__lookup_file(const char *flag, const char *path, yd__arena *arena, const yd__log *log,
                           const char **found, yd__error *err)
{
    (void)flag, (void)arena, (void)log, (void)err;
    *found = path;
    return YD__OK;
}
