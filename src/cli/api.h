/* The public API of the command line. */
#ifndef YOLODIST_CLI_H
#define YOLODIST_CLI_H

#include "base/api.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Runs the yolodist command line and returns its exit code. It prints, handles signals, and starts
 * ranks by running this executable again with the same arguments, so call it first thing in main.
 * It ends the process if that is stuck after another rank has failed. */
YD_API int yd_main(int argc, char **argv);

#ifdef __cplusplus
}
#endif

#endif
