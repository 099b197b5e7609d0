#ifndef YOLODIST_H
#define YOLODIST_H

#define YOLODIST_VERSION "0.1.0"

#ifndef YD_API
#ifdef YOLODIST_STATIC
#define YD_API static __attribute__((unused))
#else
#define YD_API extern
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Runs the yolodist command line (train, val, bench) and returns its exit code. It prints, handles
 * signals, and starts ranks by running this executable again with the same arguments, so call it
 * first thing in main. It ends the process if that is stuck after another rank has failed. */
YD_API int yd_main(int argc, char **argv);

#ifdef __cplusplus
}
#endif

#endif
