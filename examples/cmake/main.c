/* The library yolodist::yolodist has the implementation, so this file is quick to compile. */
#include "yolodist.h"

int main(int argc, char **argv)
{
    return yd_main(argc, argv);
}
