# shellcheck shell=bash
# The CUDA backend on the emulator: src/cuda compiled as host C++, with no CUDA install.

# As with nvcc, products fuse with sums and the runtime's header comes first. The emulator itself
# reports what the alignment checks find, so the sanitizer's library is not linked.
EMULATED_FLAGS=(-x c++ -std=c++17 -Isrc -Itests -Itests/gpu/include -fno-strict-aliasing
    -ffp-contract=fast -fno-math-errno -Wno-unknown-pragmas -Wno-psabi)
KERNEL_FLAGS=(-include cuda_runtime.h -fsanitize=alignment -fno-sanitize-recover=alignment)

# Sets CXX_COMPILER, and discards the objects that another command made.
set_cxx_compiler() { # OBJECT_FOLDER
    local user_flags macros
    read -ra CXX_COMPILER <<<"${CXX:-c++}"
    read -ra user_flags <<<"${CXXFLAGS:-}"
    command -v "${CXX_COMPILER[0]}" >/dev/null ||
        die "there is no C++ compiler called ${CXX_COMPILER[0]}: install g++ or clang, or set CXX"
    macros=$("${CXX_COMPILER[@]}" -march=native -dM -E -x c++ /dev/null 2>/dev/null) || true
    if [[ $macros == *__AVX2__* && $macros == *__FMA__* && $macros == *__F16C__* ]]; then
        CXX_COMPILER+=(-mavx2 -mfma -mf16c)
    fi
    [[ $macros != *__clang__* ]] || CXX_COMPILER+=(-Wno-pass-failed)
    CXX_COMPILER+=(-O2 -g1 -pthread "${WARNINGS[@]}" "${user_flags[@]}")
    mkdir -p "$1"
    if record_changed "$1/flags" "${CXX_COMPILER[*]} ${EMULATED_FLAGS[*]} ${KERNEL_FLAGS[*]} \
$("${CXX_COMPILER[0]}" --version)"; then
        find "$1" -name '*.o' -delete
    fi
}

build_emulated_program() { # NAME SOURCE...
    local program=$BUILD_DIR/$1 objects=() host kernels emulator
    mapfile -t host < <(printf '%s\n' "${@:2}" | grep '\.c$')
    mapfile -t kernels < <(printf '%s\n' "${@:2}" | grep '\.cu$')
    mapfile -t emulator < <(files_under '*.cpp' tests/gpu/emulator)
    compile_for_backend "$program" "${host[@]}"

    set_cxx_compiler "$BUILD_DIR/emu"
    # shellcheck disable=SC2034 # compile.sh reads it
    local COMPILER=("${CXX_COMPILER[@]}")
    local SOURCE_FLAGS=("${EMULATED_FLAGS[@]}")
    compile_objects "$program" "$BUILD_DIR/emu" "${emulator[@]}"
    SOURCE_FLAGS+=("${KERNEL_FLAGS[@]}")
    compile_objects "$program" "$BUILD_DIR/emu" "${kernels[@]}"
    link_program "$BUILD_DIR" "$1" "${objects[@]}"
}

build_emulated_yolodist() {
    local library
    mapfile -t library < <(library_sources; cuda_sources)
    build_emulated_program yolodist-emu "${library[@]}" examples/yolodist.c
}

# The program and the runner of the tests under tests/gpu.
build_emulated() {
    local sources
    mapfile -t sources < <(
        library_sources
        cuda_sources
        files_under '*.c' tests/support tests/gpu
        files_under '*.cu' tests/gpu
    )
    build "$BUILD_DIR" shapes
    build_emulated_yolodist
    build_emulated_program emu-test-runner "${sources[@]}"
}

run_emulated_tests() { # FILTER...
    build_emulated
    YOLODIST_PROGRAM=$BUILD_DIR/yolodist-emu "$BUILD_DIR/emu-test-runner" "$@"
}
