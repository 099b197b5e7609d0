/* yolodist: YOLOv5 training on many ranks, in C, with no Python. MIT licence; see LICENSE.
 *
 * This file is packed from src/ by `./build.sh pack`. Edit those files, not this one.
 *
 * A whole trainer is this main.c:
 *
 *     #define YOLODIST_IMPLEMENTATION
 *     #include "yolodist.h"
 *     int main(int argc, char **argv) { return yd_main(argc, argv); }
 *
 *     cc -O2 -I/usr/include/stb main.c -lm -pthread -o yolodist
 *     ./yolodist train --data data.yaml --weights yolov5s.pt --nproc-per-node 2
 *
 * Define YOLODIST_IMPLEMENTATION in one file, and include this header before any other there. It
 * needs Linux, gcc or clang, C11 or C++17, and stb_image.h and stb_image_write.h on the include
 * path. Do not use -ffast-math. No -march flag is needed: the kernels are chosen at run time.
 *
 * Optional: -DYOLODIST_LIBJPEG with -ljpeg decodes JPEG with libjpeg-turbo, and
 * -DYOLODIST_MPI, compiled with mpicc, adds --backend mpi. For GPUs, compile yolodist_cuda.cu as
 * its first lines say, and add -DYOLODIST_CUDA here.
 */
