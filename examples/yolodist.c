/* The yolodist command line, from the single header:
 *
 *     cc -O2 -I. -I/usr/include/stb examples/yolodist.c -lm -pthread -o yolodist
 */
#define YOLODIST_IMPLEMENTATION
#include "yolodist.h"

int main(int argc, char **argv)
{
    return yd_main(argc, argv);
}
