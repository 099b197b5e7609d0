# shellcheck shell=bash
# The parts of vendor-check for other systems: the detector on Windows, run under Wine, and the whole
# header for macOS, which is only compiled and linked.

MINGW=x86_64-w64-mingw32

# Wine runs with this folder as its home, so that it writes nowhere else.
start_wine() {
    export HOME=$PWD TMPDIR=$PWD WINEPREFIX=$PWD/prefix WINEDEBUG=-all LC_ALL=C.UTF-8
    export WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe='
    unset DISPLAY WAYLAND_DISPLAY "${!XDG_@}"
    trap 'wineserver --kill || true' EXIT # only this prefix's
    timeout 600 wine wineboot --init
}

build_for_both() { # SOURCE
    local name=${1##*/}
    compile_as gcc -O2 -DYOLODIST_ONLY_DETECT "$CHECKOUT/$1.c" "${LIBRARIES[@]}" -o "$name"
    compile_as "$MINGW-gcc" -O2 -DYOLODIST_ONLY_DETECT "$CHECKOUT/$1.c" -static -pthread -o "$name.exe"
}

run_on_windows() { # PROGRAM ARGUMENT...
    timeout 300 wine "$@" | tr -d '\r'
}

check_windows_host() {
    local kernels program
    for kernels in '' avx2 plain; do
        [[ $kernels != avx2 ]] || grep -qw avx2 /proc/cpuinfo || continue
        YOLODIST_KERNELS=$kernels ./portable C >linux.out
        grep -m 1 '^box of class' linux.out
        YOLODIST_KERNELS=$kernels run_on_windows portable.exe C | diff linux.out -
    done
    grep -F 1.25 linux.out
    for program in portable.exe portable++.exe; do
        YOLODIST_KERNELS=plain run_on_windows "$program" German 2>said | diff linux.out -
        grep "the host's point is ," said
    done
    # Wine may happen to give a stack on which these would not fault.
    "$MINGW-objdump" -d portable.exe portable++.exe >code
    grep -m 1 'vmovups.*%ymm' code
    ! grep -m 1 -E 'vmov(ap[sd]|dqa).*%[yz]mm' code || die "an AVX move needs an aligned address"
}

check_windows_examples() { # WEIGHTS
    local flags=(--width 64 --height 48 --conf-thres 0.000001 --weights modèle.pt)
    # A path from the command line is in the ANSI code page, and text mode would change these bytes.
    cp "$1" modèle.pt
    { printf '\r\n\032' && seq 10000; } >frames.rgb
    ./detect_frames "${flags[@]}" <frames.rgb >linux.out
    grep -m 1 '^frame 4: ' linux.out
    run_on_windows detect_frames.exe "${flags[@]}" <frames.rgb | diff linux.out -
    # These weights find nothing at this example's thresholds; the host has compared threads' boxes.
    flags=(modèle.pt 64 48 frames.rgb frames.rgb frames.rgb)
    ./detect_streams "${flags[@]}" | sort >linux.out
    run_on_windows detect_streams.exe "${flags[@]}" | sort | diff linux.out -
}

check_windows() {
    local tool sizes source weights=$CHECKOUT/tests/fixtures/release-0.1.0/run/weights/best.pt
    for tool in "$MINGW"-{gcc,g++,objdump} wine wineserver; do
        command -v "$tool" >/dev/null || skip_part "there is no $tool"
    done
    for sizes in '' -DYOLODIST_ONLY_DIST '-DYOLODIST_ONLY_DIST -DYOLODIST_ONLY_DETECT'; do
        # shellcheck disable=SC2086 # none, one or two flags
        ! compile_as "$MINGW-gcc" $sizes -E "$CHECKOUT/examples/yolodist.c" >/dev/null 2>said ||
            die "the header compiled for Windows with '$sizes'"
        grep -m 1 'error:' said | grep 'on Windows yolodist has only the detector'
    done
    for source in tests/hosts/portable examples/detect_{frames,streams}; do build_for_both "$source"; done
    # Unoptimised code has the most spills.
    compile_as "$MINGW-g++" -DYOLODIST_ONLY_DETECT "$CHECKOUT/tests/hosts/portable.c" -static -pthread \
        -o portable++.exe
    mkdir 'modèle 模型 🐈'
    cp "$weights" 'modèle 模型 🐈/best.pt'
    start_wine
    check_windows_host
    check_windows_examples "$weights"
}

check_macos() {
    local zig=(zig) processor size flags=(-O0 -g0 -fno-sanitize=all "${WARNINGS[@]}" -Werror -I"$VENDOR")
    command -v zig >/dev/null || zig=(python3 -m ziglang)
    "${zig[@]}" version || skip_part "there is no zig, and python3 has no ziglang"
    export ZIG_GLOBAL_CACHE_DIR=$PWD/cache ZIG_LOCAL_CACHE_DIR=$PWD/cache
    flags+=(-isystem "$STB_DIR")
    for processor in aarch64 x86_64; do
        "${zig[@]}" cc -target "$processor-macos" -std=c11 "${flags[@]}" "$CHECKOUT/examples/yolodist.c" \
            -o "yolodist-$processor"
    done
    echo '#include "yolodist.h"' >alone.c
    flags+=(-target aarch64-macos -DYOLODIST_IMPLEMENTATION -c)
    "${zig[@]}" cc -std=c++17 "${flags[@]}" -x c++ alone.c -o alone.o
    for size in DIST DETECT; do
        "${zig[@]}" cc -std=c11 "${flags[@]}" "-DYOLODIST_ONLY_$size" alone.c -o alone.o
    done
}
