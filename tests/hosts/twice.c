/* The declarations, the implementation, and the header once more. The host's stb is elsewhere. */
#include "hooks.h"
#include "yolodist.h"

#define YOLODIST_IMPLEMENTATION
#include "yolodist.h"

#define HOST_INCLUDES_IT_AGAIN
#include "yolodist.h"
