# shellcheck shell=bash
# The parts of vendor-check that build, link and run each smaller size of the header alone.

SOCKET_CALLS='socket|socketpair|connect|bind|listen|accept4?|getaddrinfo|send(to|msg)?|recv(from|msg)?'

# With each compiler and no stb. Leaves the program, built as C.
build_size() { # EXAMPLE MACRO...
    local source=$CHECKOUT/examples/$1.c header compiler
    mkdir -p no-stb
    for header in "${STB_HEADERS[@]}"; do echo '#error this size needs no stb' >"no-stb/$header"; done
    echo '#include "yolodist.h"' >alone.c
    CPATH='' STB_DIR=no-stb compile_as gcc "${@:2}" "$source" "${LIBRARIES[@]}" -o "$1"
    for compiler in clang g++ clang++; do
        CPATH='' STB_DIR=no-stb compile_as "$compiler" "${@:2}" -DYOLODIST_IMPLEMENTATION -fsyntax-only alone.c
    done
}

check_lacks() { # PROGRAM PATTERN
    ! nm "$1" | grep -E " ($2)(@.*)?$" || die "$1 has symbols of another size"
}

run_own_model() {
    local rank port ranks=()
    port=$(unused_port)
    for rank in 0 1; do
        RANK=$rank LOCAL_RANK=$rank WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=$port \
            timeout 300 ./own_model --epochs 4 >"rank$rank.out" &
        ranks+=($!)
    done
    for rank in "${ranks[@]}"; do wait "$rank"; done
    ./own_model --epochs 5 | grep '^steps [1-9][0-9]* to'
}

run_detect_frames() {
    head -c $((64 * 48 * 3)) /dev/zero | ./detect_frames --width 64 --height 48 --conf-thres 0.000001 \
        --weights "$CHECKOUT/tests/fixtures/release-0.1.0/run/weights/best.pt" --device cpu >found
    grep -m 1 '^frame 0: ' found
}

check_only_dist() {
    build_size own_model -DYOLODIST_ONLY_DIST
    check_lacks own_model 'yd_(main|trainer_.*|detector_.*)'
    run_own_model
    ./own_model --nproc-per-node 2 --epochs 6 | grep '^steps 80 to 96'

    # The example of 0.1.0, which has a main of its own.
    rm own_model.zip
    compile_as gcc -DYOLODIST_ONLY_DIST "$CHECKOUT/tests/fixtures/release-0.1.0/own_model.c" \
        "${LIBRARIES[@]}" -o own_model
    run_own_model
}

check_only_detect() {
    build_size detect_frames -DYOLODIST_ONLY_DETECT
    check_lacks detect_frames "yd_(main|trainer_.*|group_.*)|$SOCKET_CALLS"
    run_detect_frames
}

check_dist_and_detect() {
    local example
    for example in own_model detect_frames; do
        CPATH='' STB_DIR=/nowhere compile_as gcc -DYOLODIST_ONLY_DIST -DYOLODIST_ONLY_DETECT \
            "$CHECKOUT/examples/$example.c" "${LIBRARIES[@]}" -o "$example"
    done
    check_lacks own_model 'yd_(main|trainer_.*)'
    run_own_model
    run_detect_frames
}

link_size_with_cuda() { # EXAMPLE MACRO
    "${NVCC_COMMAND[@]}" -arch=sm_80 -Xcicc -O0 -Xptxas -O0 -Werror all-warnings "$2" \
        -Xcompiler -Wall,-Wextra,-Werror -c "$VENDOR/yolodist_cuda.cu"
    compile_as gcc "$2" -DYOLODIST_CUDA "$CHECKOUT/examples/$1.c" yolodist_cuda.o \
        "${CUDA_LIBRARIES[@]}" "${LIBRARIES[@]}" -o "$1"
}

# By the line in its first comment.
check_own_cuda_model() {
    local said status=0
    find_cuda || skip_part "$NO_CUDA_REASON"
    mkdir examples
    cp "$CHECKOUT/examples/own_cuda_model.cu" examples
    cp "$VENDOR"/{yolodist.h,yolodist_cuda.cu} .
    export_cuda_library_folder
    said=$("${NVCC_COMMAND[0]}" -arch=sm_80 -I. -DYOLODIST_CUDA -DYOLODIST_ONLY_DIST \
        examples/own_cuda_model.cu yolodist_cuda.cu 2>&1) || die "nvcc failed: $said"
    [[ -z $said ]] || die "nvcc warns: $said"
    export CUDA_VISIBLE_DEVICES=''
    ./a.out --help | grep -e --nproc-per-node
    said=$(./a.out 2>&1) || status=$?
    [[ $status == 1 && $said =~ "no NVIDIA driver"|"no GPU is visible" ]] ||
        die "with no GPU, it ended with code $status and said: $said"
}

check_cuda_sizes() {
    find_cuda || skip_part "$NO_CUDA_REASON"
    set_cuda_libraries
    link_size_with_cuda own_model -DYOLODIST_ONLY_DIST
    ! nm --demangle yolodist_cuda.o | grep _kernel || die "the host logic's .cu has kernels"
    run_own_model
    link_size_with_cuda detect_frames -DYOLODIST_ONLY_DETECT
    ! nm --demangle yolodist_cuda.o | grep -E 'nccl|sgd' || die "the detector's .cu can train"
    run_detect_frames
}
