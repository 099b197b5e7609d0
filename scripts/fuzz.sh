# shellcheck shell=bash
# Runs the targets of tests/fuzz under libFuzzer, AddressSanitizer and UndefinedBehaviorSanitizer.

fuzz_targets() {
    files_under '*.c' tests/fuzz/targets | sed 's|.*/||; s|\.c$||'
}

build_fuzzer() { # FOLDER
    # The test harness lends its helpers, and libFuzzer brings the main.
    # shellcheck disable=SC2034 # build reads it
    SANITIZERS=(-O1 "-fsanitize=fuzzer,address,undefined" -fno-sanitize-recover=all
        -fsanitize-ignorelist=tests/fuzz/ignored.txt -fno-omit-frame-pointer -Dmain=test_runner_main)
    CC=${FUZZ_CC:-clang} MPI=0 FUZZING=1 build "$1" fuzzer
}

# The corpus is kept for the next run. An input that fails is left beside it, and
# `YOLODIST_FUZZ_TARGET=NAME fuzzer FILE`, in an empty folder, runs it again.
run_fuzzer() { # FOLDER TARGET SECONDS
    local home=$1/$2
    mkdir -p "$home"/{corpus,scratch}
    (cd "$home/scratch" && YOLODIST_FUZZ_TARGET=$2 YOLODIST_FUZZ_SEEDS=$home/corpus \
        "$1/fuzzer" -max_total_time="$3" -timeout=60 -print_final_stats=1 \
        -artifact_prefix="$home/" "$home/corpus") || die "fuzzing $2 found a fault: see $home"
}

run_fuzzers() { # TARGET SECONDS
    local folder=$BUILD_DIR/fuzz target targets
    mapfile -t targets < <(fuzz_targets)
    if [[ ${1:-all} != all ]]; then
        [[ -f tests/fuzz/targets/$1.c ]] || die "no parser is called '$1': try all ${targets[*]}"
        targets=("$1")
    fi
    [[ ${2:-600} =~ ^[1-9][0-9]*$ ]] || die "'$2' is not a number of seconds"
    export UBSAN_OPTIONS=${UBSAN_OPTIONS:-print_stacktrace=1}
    build_fuzzer "$folder"
    for target in "${targets[@]}"; do run_fuzzer "$folder" "$target" "${2:-600}"; done
}
