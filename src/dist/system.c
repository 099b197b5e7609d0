#include "dist/system.h"

#include "base/system.h"
#include "base/text.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#if defined(__APPLE__)
#include "dist/system_macos.inc"
#else
#include "dist/system_linux.inc"
#endif
