/* yolodist's CUDA backend: training and validation on NVIDIA GPUs. MIT licence, at the end.
 *
 * This file is packed from src/ by `./build.sh pack`. Edit those files, not this one.
 *
 * Compile it beside the yolodist.h of the same release, and define YOLODIST_CUDA there. With the
 * main.c from that header's first lines:
 *
 *     nvcc -O2 -arch=native -DYOLODIST_CUDA -I/usr/include/stb main.c yolodist_cuda.cu -o yolodist
 *     ./yolodist train --data data.yaml --weights yolov5s.pt --device 0,1
 *
 * It needs nvcc (CUDA 12 or 13), and no header of cuBLAS or NCCL. Do not use --use_fast_math. Where
 * the machine that compiles has no GPU, name the architecture, as in -arch=sm_80.
 *
 * Link neither cuBLAS nor NCCL: they are loaded when first needed, from the loader's path, the
 * toolkit or PyTorch's wheels. One GPU trains without them, and the CPU also without a driver.
 */
