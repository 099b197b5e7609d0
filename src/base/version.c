#include "base/api.h"

const char *yd_version(void)
{
    return YOLODIST_VERSION;
}
