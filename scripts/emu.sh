# shellcheck shell=bash
# The CUDA backend on the emulator: src/cuda compiled as host C++, with no CUDA install.

# As with nvcc, products fuse with sums.
EMULATED_FLAGS=(-std=c++17 -Isrc -Itests -Itests/gpu/include -fno-strict-aliasing
    -ffp-contract=fast -fno-math-errno -Wno-unknown-pragmas -Wno-psabi)

build_on_emulator() { # PROGRAM...
    local compiler user_flags macros command
    read -ra compiler <<<"${CXX:-c++}"
    read -ra user_flags <<<"${CXXFLAGS:-}"
    command -v "${compiler[0]}" >/dev/null ||
        die "there is no C++ compiler called ${compiler[0]}: install g++ or clang, or set CXX"
    macros=$("${compiler[@]}" -march=native -dM -E -x c++ /dev/null 2>/dev/null) || true
    if [[ $macros == *__AVX2__* && $macros == *__FMA__* && $macros == *__F16C__* ]]; then
        compiler+=(-mavx2 -mfma -mf16c)
    fi
    [[ $macros != *__clang__* ]] || compiler+=(-Wno-pass-failed)
    printf -v command '%q ' "${compiler[@]}" -O2 -g1 -pthread "${WARNINGS[@]}" "${user_flags[@]}" \
        "${EMULATED_FLAGS[@]}"
    mkdir -p "$BUILD_DIR/emu"
    record_changed "$BUILD_DIR/emu/flags" "$command $("${compiler[0]}" --version)" || true
    CXX_COMMAND=$command build "$BUILD_DIR" "$@"
}

build_emulated() {
    build_on_emulator yolodist-emu own_cuda_model-emu emu-test-runner shapes
}

run_emulated_tests() { # FILTER...
    build_emulated
    YOLODIST_PROGRAM=$BUILD_DIR/yolodist-emu "$BUILD_DIR/emu-test-runner" "$@"
}
