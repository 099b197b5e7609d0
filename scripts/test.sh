# shellcheck shell=bash
# Runs the CPU's tests and the emulated ones. The last line has the totals of both.

TOTALS_LINE='^[0-9]+ passed, [0-9]+ failed, [0-9]+ skipped$'

# Adds the runner's totals to FILE instead of printing them. A filter may leave a runner no test,
# which it takes for a failure, so the totals decide and not its status.
keep_totals() { # FILE PROGRAM RUNNER FILTER...
    local line
    { YOLODIST_TEST_JOBS=$TEST_JOBS YOLODIST_PROGRAM=$2 "${@:3}" || true; } | while IFS= read -r line; do
        if [[ $line =~ $TOTALS_LINE ]]; then echo "$line" >>"$1"; else printf '%s\n' "$line"; fi
    done
}

run_all_tests() { # FILTER...
    local totals=$BUILD_DIR/objects/totals compiler
    read -r compiler _ <<<"${CXX:-c++}"
    build "$BUILD_DIR" yolodist-cpu shapes test-runner
    : >"$totals"
    keep_totals "$totals" "$BUILD_DIR/yolodist-cpu" "$BUILD_DIR/test-runner" "$@"
    if command -v "$compiler" >/dev/null; then
        build_emulated
        keep_totals "$totals" "$BUILD_DIR/yolodist-emu" "$BUILD_DIR/emu-test-runner" "$@"
    else
        echo "skip the emulated GPU tests: there is no C++ compiler called $compiler"
        echo "0 passed, 0 failed, 1 skipped" >>"$totals"
    fi
    awk '{ passed += $1; failed += $3; skipped += $5 }
        END {
            failed += NR != 2 # a runner died
            printf "%d passed, %d failed, %d skipped\n", passed, failed, skipped
            exit failed > 0 || passed + skipped == 0
        }' "$totals"
}

run_soak() { # KILLS SEED
    build "$BUILD_DIR" yolodist-cpu shapes test-runner
    YOLODIST_SOAK_KILLS=${1:-200} YOLODIST_SOAK_SEED=${2:-1} \
        YOLODIST_PROGRAM=$BUILD_DIR/yolodist-cpu "$BUILD_DIR/test-runner" soak/
}
