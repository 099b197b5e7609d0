/* A program that links the compiled library. It prints the release, and the size that it was told
 * of, once the library has proved to have that size. */
#include "yolodist.h"

#include <stdio.h>

static int has(yd_purpose purpose)
{
    yd_options *options;
    const yd_status status = yd_options_create(purpose, &options, NULL);
    yd_options_destroy(options);
    return status == YD_OK;
}

int main(void)
{
#if defined(YOLODIST_ONLY_DIST)
    const char *size = has(YD_FOR_GROUP) && !has(YD_FOR_DETECTOR) ? "dist" : "wrong";
#elif defined(YOLODIST_ONLY_DETECT)
    const char *size = has(YD_FOR_DETECTOR) && !has(YD_FOR_GROUP) ? "detect" : "wrong";
#else
    const char *size = has(YD_FOR_TRAINER) ? "whole" : "wrong";
#endif
    printf("%s %s\n", yd_version(), size);
    return 0;
}
