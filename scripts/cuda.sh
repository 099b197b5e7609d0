# shellcheck shell=bash
# The CUDA backend. nvcc compiles the packed file, as a user would: it spends seconds on CUDA's own
# headers for each file and architecture, so one file is quicker than many.

CHECKED_ARCHS=(75 80 86 89 90)

locate_nvcc() {
    local candidate candidates=(nvcc "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc")
    [[ -z ${NVCC:-} ]] || candidates=("$NVCC")
    for candidate in "${candidates[@]}"; do command -v "$candidate" && return 0; done
    return 1
}

# Sets NVCC_COMMAND and CUDA_RELEASE; or fails, and sets NO_CUDA_REASON.
find_cuda() {
    local nvcc complaint
    NO_CUDA_REASON="CUDA=0"
    [[ ${CUDA:-} != 0 ]] || return 1
    NO_CUDA_REASON="there is no ${NVCC:-nvcc}; install the CUDA Toolkit, or set NVCC"
    nvcc=$(locate_nvcc) || return 1
    CUDA_RELEASE=$("$nvcc" --version | sed -n 's/.*release \([0-9]*\.[0-9]*\).*/\1/p')
    NO_CUDA_REASON="$nvcc is CUDA ${CUDA_RELEASE:-of unknown release}, not 12 or later; set NVCC"
    [[ -n $CUDA_RELEASE && ${CUDA_RELEASE%.*} -ge 12 ]] || return 1

    # Without exceptions and guarded statics, the C compiler can link the result.
    NVCC_COMMAND=("$nvcc" -std=c++17 -O2 -Xcompiler "-fno-exceptions,-fno-threadsafe-statics")
    NVCC_COMMAND+=(-Wno-deprecated-gpu-targets)
    [[ -z ${NCCL_DIR:-} ]] || NVCC_COMMAND+=(-isystem "$NCCL_DIR/include")
    complaint=$("${NVCC_COMMAND[@]}" -x cu -E -include cublas_v2.h -include nccl.h /dev/null 2>&1 \
        >/dev/null) && return 0
    case $complaint in
    *nccl.h*) NO_CUDA_REASON="there is no nccl.h; install libnccl-dev, or set NCCL_DIR" ;;
    *) NO_CUDA_REASON="nvcc says: $(grep -m 1 -i error <<<"$complaint" || echo "$complaint")" ;;
    esac
    return 1
}

need_cuda() {
    find_cuda || die "cannot build for GPUs: $NO_CUDA_REASON"
}

local_archs() {
    { nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null || true; } |
        sed -n 's/^\([0-9]\+\)\.\([0-9]\)$/\1\2/p'
}

# Prints those of the cards here; failing that, few that serve all. Code for 80 runs on 86 and 89,
# and the driver compiles the newest one's PTX for any later card.
chosen_archs() {
    local known wanted
    if [[ -n ${CUDA_ARCHS:-} ]]; then
        tr -s ' ,;' '\n' <<<"${CUDA_ARCHS//sm_/}" | tr -d . | sort -nu
        return 0
    fi
    known=$("${NVCC_COMMAND[0]}" --list-gpu-code | sed 's/sm_//')
    wanted=$(local_archs)
    if [[ -z $wanted ]] || grep -qvxFf <(echo "$known") <<<"$wanted"; then
        wanted+=$'\n60\n70\n75\n80'
    fi
    grep -xFf <(echo "$known") <<<"$wanted" | sort -nu
}

arch_flags() { # ARCH...
    local arch
    for arch in "$@"; do echo "-gencode=arch=compute_$arch,code=sm_$arch"; done
    echo "-gencode=arch=compute_${*: -1},code=compute_${*: -1}"
}

# The folder of the toolkit's libraries, unless the linker knows it. NVIDIA's wheels have a lib
# where nvcc expects a lib64.
cuda_library_folder() {
    local folder
    while read -r folder; do
        [[ -f $folder/libcudart_static.a ]] || folder=${folder%64}
        if [[ -f $folder/libcudart_static.a ]]; then realpath "$folder" && return 0; fi
    done < <("${NVCC_COMMAND[@]}" --dryrun -x cu -c /dev/null 2>&1 | grep 'LIBRARIES=' |
        tr -d '"' | grep -o -- ' -L[^ ]*' | cut -c 4-)
}

# Sets CUDA_LIBRARIES. The search paths are for cuBLAS and NCCL, which are loaded when needed. The
# driver's library is never linked, so that the program starts without one.
set_cuda_libraries() {
    local folder
    folder=$(cuda_library_folder)
    CUDA_LIBRARIES=()
    [[ -z ${NCCL_DIR:-} ]] || CUDA_LIBRARIES+=("-Wl,-rpath,$(realpath "$NCCL_DIR")/lib")
    [[ -z $folder ]] || CUDA_LIBRARIES+=(-L"$folder" "-Wl,-rpath,$folder")
    CUDA_LIBRARIES+=(-lcudart_static -ldl -lrt)
}

# Makes FOLDER/yolodist_cuda.o, unless the packed source and the command are what they were.
compile_cuda() { # FOLDER NVCC_FLAG...
    local source=$1/yolodist_cuda.cu object=$1/yolodist_cuda.o command
    command=("${NVCC_COMMAND[@]}" "${@:2}" -c "$source" -o "$object")
    mkdir -p "$1"
    pack_cuda "$source"
    if record_changed "$1/command" "${command[*]} $CUDA_RELEASE $(cksum <"$source")"; then
        rm -f "$object"
    fi
    [[ ! -f $object ]] || return 0
    echo "compiling ${source#"$PWD/"}"
    "${command[@]}" --threads "$JOBS" || die "nvcc failed; CUDA=0 builds for the CPU alone"
}

build_gpu_program() { # NAME SOURCE...
    local flags objects=("$BUILD_DIR/cuda/yolodist_cuda.o")
    mapfile -t GPU_ARCHS < <(chosen_archs)
    mapfile -t flags < <(arch_flags "${GPU_ARCHS[@]}")
    compile_for_backend "$BUILD_DIR/$1" "${@:2}"
    compile_cuda "$BUILD_DIR/cuda" "${flags[@]}"
    set_cuda_libraries
    local LIBRARIES=("${CUDA_LIBRARIES[@]}" "${LIBRARIES[@]}")
    link_program "$BUILD_DIR" "$1" "${objects[@]}"
}

build_yolodist() {
    local library program=${BUILD_DIR#"$PWD/"}/yolodist
    if [[ ${CUDA:-} == 1 ]]; then need_cuda; elif ! find_cuda; then
        build "$BUILD_DIR" yolodist
        echo "built $program for the CPU alone ($NO_CUDA_REASON)"
        return 0
    fi
    mapfile -t library < <(library_sources)
    build_gpu_program yolodist "${library[@]}" examples/yolodist.c
    echo "built $program for the CPU and for GPUs" \
        "(CUDA $CUDA_RELEASE: ${GPU_ARCHS[*]/#/sm_}, and PTX for later cards)"
}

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

# All that can be checked of the real build on a machine without a GPU.
cuda_check() {
    local folder=$BUILD_DIR/cuda-check flags leaked needed
    need_cuda
    need_stb
    mapfile -t flags < <(arch_flags "${CHECKED_ARCHS[@]}")
    compile_cuda "$folder" "${flags[@]}" -Werror all-warnings -Xptxas -warn-spills \
        -Xcompiler "-Wall,-Wextra,-Wshadow,-Werror"
    leaked=$(nm --extern-only --defined-only --demangle "$folder/yolodist_cuda.o" |
        awk '$2 !~ /^[VWu]$/ && $3 != "yd_cuda_driver" { print $3 }')
    [[ -z $leaked ]] || die "the packed backend exports private names: $leaked"

    pack "$folder/yolodist.h"
    set_cuda_libraries
    link_packed "$folder"
    needed=$(objdump -p "$folder/yolodist" | awk '$1 == "NEEDED" && $2 ~ /^lib(cu|nccl|nv)/')
    [[ -z $needed ]] || die "the program would not start without: $needed"
    check_without_driver "$folder/yolodist"
    check_other_release_is_refused "$folder"
    echo "cuda-check passed: CUDA $CUDA_RELEASE, ${CHECKED_ARCHS[*]/#/sm_}"
}
