# shellcheck shell=bash
# All that can be checked of the real CUDA build on a machine without a GPU.

CHECKED_ARCHS=(75 80 86 89 90 100 120)

# Code 1 is an error of the program's own, and not a crash.
check_without_driver() { # PROGRAM
    local bench=("$1" bench --cfg yolov5n.yaml --img 64 --batch-size 2 --steps 1) said status=0
    "${bench[@]}" --device cpu >/dev/null || die "the GPU build does not run on the CPU"
    said=$(CUDA_VISIBLE_DEVICES='' "${bench[@]}" --device 0 2>&1) || status=$?
    [[ $status == 1 && $said =~ "no NVIDIA driver"|"no GPU is visible" ]] ||
        die "with no GPU, --device 0 ended with code $status and said: $said"
}

link_packed() { # FOLDER
    gcc -std=c11 "${WARNINGS[@]}" -Werror -DYOLODIST_CUDA -I"$1" -isystem "$STB_DIR" \
        examples/yolodist.c "$1/yolodist_cuda.o" "${CUDA_LIBRARIES[@]}" "${LIBRARIES[@]}" \
        -o "$1/yolodist" || die "the packed header and backend do not link"
}

check_other_release_is_refused() { # FOLDER
    local said status=0
    sed -i 's/^\(#define YOLODIST_VERSION\) .*/\1 "0.0.0"/' "$1/yolodist.h"
    link_packed "$1"
    said=$("$1/yolodist" bench --cfg yolov5n.yaml --img 64 --steps 1 2>&1) || status=$?
    [[ $status == 1 && $said == *"yolodist.h is release 0.0.0"*"yolodist_cuda.cu is $(release)"* ]] ||
        die "files of two releases ended with code $status and said: $said"
}

# Puts headers that fail first on the include path.
hide_library_headers() { # FOLDER
    local header
    mkdir -p "$1"
    for header in nccl.h cublas.h cublas_v2.h cublas_api.h cublasLt.h; do
        echo "#error the backend must compile without $header" >"$1/$header"
    done
}

with_library_headers() { # NVCC_ARGUMENT...
    "${NVCC_COMMAND[@]}" ${NCCL_DIR:+-isystem "$NCCL_DIR/include"} "$@"
}

has_library_headers() {
    with_library_headers -x cu -E -include cublas_v2.h -include nccl.h /dev/null >/dev/null 2>&1
}

check_declarations() { # FOLDER
    local source objects=()
    if ! has_library_headers; then
        echo "skip the check of our declarations: it needs cublas_v2.h, and nccl.h or NCCL_DIR"
        return 0
    fi
    for source in tests/cuda/declarations_check.cu src/cuda/{base/*,comm/nccl,infer/cublas}.cu; do
        objects+=("$1/${source##*/}.o")
        with_library_headers -Isrc -c "$source" -o "${objects[-1]}" ||
            die "our declarations of cuBLAS or NCCL differ from their headers"
    done
    g++ "${objects[@]}" "${CUDA_LIBRARIES[@]}" "${LIBRARIES[@]}" -o "$1/declarations-check"
    "$1/declarations-check" || die "the real cuBLAS or NCCL cannot be loaded"
}

cuda_check() {
    local folder=$BUILD_DIR/cuda-check archs flags leaked needed
    need_cuda
    need_stb
    mapfile -t archs < <(printf '%s\n' "${CHECKED_ARCHS[@]}" | grep -xFf <(known_archs))
    mapfile -t flags < <(arch_flags "${archs[@]}")
    hide_library_headers "$folder/hidden"
    compile_cuda "$folder" "${flags[@]}" -I"$folder/hidden" -Werror all-warnings -Xptxas -warn-spills \
        -Xcompiler "-Wall,-Wextra,-Wshadow,-Werror"
    leaked=$(nm --extern-only --defined-only --demangle "$folder/yolodist_cuda.o" |
        awk '$2 !~ /^[VWu]$/ && $3 !~ /^yd_cuda(_train|_comm)?_driver$/ { print $3 }')
    [[ -z $leaked ]] || die "the packed backend exports private names: $leaked"

    pack "$folder/yolodist.h"
    set_cuda_libraries
    check_declarations "$folder"
    link_packed "$folder"
    needed=$(objdump -p "$folder/yolodist" | awk '$1 == "NEEDED" && $2 ~ /^lib(cu|nccl|nv)/')
    [[ -z $needed ]] || die "the program would not start without: $needed"
    check_without_driver "$folder/yolodist"
    check_other_release_is_refused "$folder"
    echo "cuda-check passed: CUDA $CUDA_RELEASE, ${archs[*]/#/sm_}"
}
