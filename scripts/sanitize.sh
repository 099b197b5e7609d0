# shellcheck shell=bash
# The CPU's tests under the sanitizers. Still at -O2: the kernels are too slow without it.

run_under() { # SANITIZERS FOLDER RUNNER FILTER...
    local fixed_addresses=(setarch -R)
    # Older sanitizers cannot start under the wider address randomisation of newer kernels.
    "${fixed_addresses[@]}" true 2>/dev/null || fixed_addresses=()
    # shellcheck disable=SC2034 # build reads it
    SANITIZERS=("-fsanitize=$1" -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
    export MPI=0 # the library leaks, and races
    export UBSAN_OPTIONS=${UBSAN_OPTIONS:-print_stacktrace=1}
    build "$2" yolodist-cpu shapes "$3"
    YOLODIST_TEST_JOBS=$TEST_JOBS YOLODIST_PROGRAM=$2/yolodist-cpu \
        "${fixed_addresses[@]}" "$2/$3" "${@:4}"
}

run_sanitized_tests() { # FILTER...
    run_under address,undefined "$BUILD_DIR/sanitize" test-runner "$@"
}

run_allocation_tests() { # FILTER...
    # On a disk, nearly all the time goes to fsync.
    if [[ -z ${TMPDIR:-} && -w /dev/shm ]]; then export TMPDIR=/dev/shm; fi
    run_under address,undefined "$BUILD_DIR/sanitize" allocation-runner "$@"
}

run_race_tests() { # FILTER...
    # The usual second of sleep at exit outlasts the alarm of a rank that is stuck.
    export TSAN_OPTIONS=${TSAN_OPTIONS:-halt_on_error=1 atexit_sleep_ms=0}
    run_under thread "$BUILD_DIR/races" test-runner "$@"
}
