# shellcheck shell=bash
# The parts of vendor-check in which the header lives in somebody else's translation unit.

# All that a program which includes the implementation may change after it starts.
#   yd__signals      a signal handler can reach nothing else; only the launcher installs one
#   yd__fork_list    nor can a fork handler
#   yd__stb_write_*  stb's allocator macros take no context, so these are thread-local, or set once
#   the rest         our private copy of stb_image_write: two settings, and two tables that lack const
WRITABLE_SYMBOLS=(yd__signals yd__fork_list yd__stb_write_{arena,failure,once}
    stbi_write_{force_png_filter,png_compression_level} firstmap mapping)
PUBLIC_MACROS='YOLODIST_[A-Z_]+|YD_[A-Z][A-Z0-9_]*|_DEFAULT_SOURCE'

compile_as() { # COMPILER ARGUMENT...
    local language=(-std=c11)
    [[ $1 != *++ ]] || language=(-x c++ -std=c++17)
    "$1" "${language[@]}" "${WARNINGS[@]}" -Werror -I"$VENDOR" -isystem "$STB_DIR" "${@:2}"
}

# Weak ones are the C++ library's inline functions.
exported_symbols() { # OBJECT
    nm --extern-only --defined-only --demangle "$1" | awk '$2 !~ /^[VWu]$/ { print $3 }'
}

check_names() { # WHAT ALLOWED_PATTERN, with the names as input
    local strays
    strays=$(grep -vxE "$2" || true)
    [[ -z $strays ]] || die "$1: ${strays//$'\n'/ }"
}

check_writable_symbols() { # PROGRAM SOURCE
    local found
    found=$(objdump -t "$1" | awk -v source="$2" '
        $3 == "df" { inside = $NF == source }
        inside && /[ \t]\.t?(data|bss)\t/ { sub(/\.[0-9]+$/, "", $NF); print $NF }' | sort)
    [[ $found == "$(printf '%s\n' "${WRITABLE_SYMBOLS[@]}" | sort)" ]] ||
        die "the writable symbols are ${found//$'\n'/ }, and not ${WRITABLE_SYMBOLS[*]}"
}

build_host() { # COMPILER NAME...
    local name objects=()
    for name in host "${@:2}"; do
        compile_as "$1" -D_DEFAULT_SOURCE -c "$CHECKOUT/tests/hosts/$name.c"
        objects+=("$name.o")
    done
    "$1" "${objects[@]}" "${LIBRARIES[@]}" -o host
}

run_host() { # ARGUMENT...
    LOCPATH=$PWD/locales LC_ALL=$HOST_LOCALE ./host "$@"
}

# Makes every kind of file and line that holds a number.
run_host_in_locale() { # LOCALE
    local HOST_LOCALE=$1 weights=(--weights runs/train/exp/weights/last.pt --img 64)
    {
        train_briefly run_host --hyp "$CHECKOUT/examples/shapes-hyp.yaml" --label-smoothing 0.1
        run_host val --data "$VENDOR/shapes/data.yaml" "${weights[@]}" --save-json --save-txt
        run_host detect --source "$VENDOR/shapes/images/val" "${weights[@]}" --conf-thres 0.001 \
            --max-det 3 --save-txt --save-conf --save-csv
    } >"$1.log"
    mv runs "$1"
}

count_decimal_commas() { # LOCALE
    grep -hv "the host's" "$1.log" "$1/val/exp/metrics.json" | grep -o '[0-9],[0-9]' | wc -l
}

# Turkish has a decimal comma, and an I whose small form is not i.
check_locale() {
    local other=tr_TR.UTF-8
    mkdir locales
    localedef -i tr_TR -f UTF-8 "locales/$other" || die "cannot make a locale; install 'locales'"
    run_host_in_locale C
    HOST_FLIPS=1 run_host_in_locale "$other"
    grep -q "the host's half is 0,5" "$other.log" || die "the host did not keep its locale"
    diff -r -x '*.pt' -x '*tfevents*' -x metrics.json -x .lock -x .run-id C "$other"
    [[ $(count_decimal_commas C) == "$(count_decimal_commas "$other")" ]] ||
        die "the log or the metrics have decimal commas"
}

check_host_apart() {
    build_host gcc twice stb_alone
    exported_symbols twice.o | check_names "the header exports" 'yd_[a-z].*'
    nm --defined-only twice.o | awk '$3 !~ /\./ { print $3 }' |
        check_names "the header defines" '(yd_|stbi|host_).*|[$][dx]'
    ! nm --undefined-only twice.o | grep -wE '(m|c|re|aligned_)alloc|posix_memalign|free|strn?dup' ||
        die "the header goes past the allocator hooks"
    check_locale
    train_briefly ./host --noplots --nproc-per-node 2 >trained.log
    [[ $(grep -c 'without optimisation' trained.log) == 1 ]] || die "-O0 did not get one notice"
}

check_host_stb_before() {
    build_host clang stb_before
    train_briefly ./host --noplots
    ! HOST_FLIPS=1 train_briefly ./host --noplots 2>said || die "it trained on flipped images"
    grep 'stb_image to flip' said
}

check_host_stb_after() {
    build_host clang++ stb_after
    exported_symbols stb_after.o | check_names "as C++ the header exports" 'yd_[a-z].*|stbi_.*'
    check_trains_on_two_ranks ./host
}

check_static_mode() {
    local compiler
    for compiler in clang g++; do
        compile_as "$compiler" -DYOLODIST_STATIC -c "$CHECKOUT/examples/yolodist.c"
        exported_symbols yolodist.o | check_names "in static mode the header exports" main
    done
    g++ yolodist.o "${LIBRARIES[@]}" -o yolodist
    check_trains_on_two_ranks ./yolodist
}

# The header must leave the macros that its system headers leave, a host's own, and its public ones.
check_macros() {
    local compiler flags=(-DYOLODIST_IMPLEMENTATION -D_DEFAULT_SOURCE -DFAST_BITS=3 -E)
    echo '#include "yolodist.h"' >ours.c
    for compiler in gcc clang g++ clang++; do
        compile_as "$compiler" "${flags[@]}" -dI ours.c | awk '
            /^# [0-9]+ "/ { is_ours = $3 ~ /\/(yolodist|stb_image|stb_image_write)\.h"$/ }
            is_ours && /^#include </ && !/<stb_/ { print $1, $2 }' >system.c
        compile_as "$compiler" "${flags[@]}" -dM system.c | sort >system.macros
        compile_as "$compiler" "${flags[@]}" -dM ours.c | sort >ours.macros
        comm -3 system.macros ours.macros | awk '{ sub(/\(.*/, "", $2); print $2 }' |
            check_names "with $compiler the header leaks or changes the macros" "$PUBLIC_MACROS"
    done
}

check_refused() { # MESSAGE FLAG...
    local compiler
    for compiler in gcc clang; do
        ! compile_as "$compiler" -E "${@:2}" "$CHECKOUT/examples/yolodist.c" >/dev/null 2>said ||
            die "$compiler compiled the header with ${*:2}"
        [[ $(grep -m 1 'error:' said) == *"$1"* ]] || die "with ${*:2}, $compiler said: $(<said)"
    done
}

check_refusals() {
    check_refused "without -ffast-math" -ffast-math
    check_refused "without -ffast-math" -ffinite-math-only
    check_refused "compile with -D_DEFAULT_SOURCE" -include stdio.h
    check_refused "compile with -D_DEFAULT_SOURCE" -include stdio.h -D_POSIX_C_SOURCE=200809L
    check_refused "all of YOLODIST_MALLOC" -DYOLODIST_MALLOC=malloc
}

check_optimised_compilers() {
    local compiler
    for compiler in gcc clang g++ clang++; do
        compile_as "$compiler" -O2 -c "$CHECKOUT/examples/yolodist.c"
    done
}
