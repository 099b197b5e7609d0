# shellcheck shell=bash
# The CUDA backend. nvcc compiles the packed file, as a user would: it spends seconds on CUDA's own
# headers for each file and architecture, so one file is quicker than many.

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
    complaint=$("${NVCC_COMMAND[@]}" -x cu -E /dev/null 2>&1 >/dev/null) && return 0
    NO_CUDA_REASON="nvcc says: $(grep -m 1 -i error <<<"$complaint" || echo "$complaint")"
    return 1
}

need_cuda() {
    find_cuda || die "cannot build for GPUs: $NO_CUDA_REASON"
}

local_archs() {
    { nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null || true; } |
        sed -n 's/^\([0-9]\+\)\.\([0-9]\)$/\1\2/p'
}

known_archs() {
    "${NVCC_COMMAND[0]}" --list-gpu-code | sed 's/sm_//'
}

# Prints those of the GPUs here; failing that, one of each generation, since an old driver cannot
# compile a new toolkit's PTX. Code for 80 runs on 86 and 89.
chosen_archs() {
    local known wanted
    if [[ -n ${CUDA_ARCHS:-} ]]; then
        tr -s ' ,;' '\n' <<<"${CUDA_ARCHS//sm_/}" | tr -d . | sort -nu
        return 0
    fi
    known=$(known_archs)
    wanted=$(local_archs)
    if [[ -z $wanted ]] || grep -qvxFf <(echo "$known") <<<"$wanted"; then
        wanted+=$'\n60\n70\n75\n80\n90\n100\n120'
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

# For a command in which nvcc itself links. It takes the folder from the environment, so that the
# command can stay as the manual has it.
export_cuda_library_folder() {
    local folder
    folder=$(cuda_library_folder)
    export NVCC_APPEND_FLAGS="${NVCC_APPEND_FLAGS:-} ${folder:+-L$folder}"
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

compile_for_these_gpus() {
    local flags
    mapfile -t GPU_ARCHS < <(chosen_archs)
    mapfile -t flags < <(arch_flags "${GPU_ARCHS[@]}")
    compile_cuda "$BUILD_DIR/cuda" "${flags[@]}" -Xcompiler -fPIC # the library has it too
}

build_with_cuda() { # PROGRAM...
    set_cuda_libraries
    CUDA_LIBS=$(printf '%q ' "${CUDA_LIBRARIES[@]}") build "$BUILD_DIR" "$@"
}

build_yolodist() {
    local program=${BUILD_DIR#"$PWD/"}/yolodist
    if [[ ${CUDA:-} == 1 ]]; then need_cuda; elif ! find_cuda; then
        build "$BUILD_DIR" yolodist
        echo "built $program for the CPU alone ($NO_CUDA_REASON)"
        return 0
    fi
    compile_for_these_gpus
    build_with_cuda yolodist
    echo "built $program for the CPU and for GPUs" \
        "(CUDA $CUDA_RELEASE: ${GPU_ARCHS[*]/#/sm_}, and PTX for later GPUs)"
}
