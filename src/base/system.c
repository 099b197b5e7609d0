#include "base/system.h"

#include "base/utf8.h"

#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#if defined(_WIN32)
#include "base/system_windows.inc"
#else
#if defined(__APPLE__)
#include "base/system_macos.inc"
#else
#include "base/system_linux.inc"
#endif
#include "base/system_posix.inc"
#endif
