# shellcheck shell=bash
# Which files make up what. Lists are one path a line, in the same order everywhere.

# A folder depends only on those before it.
FOLDERS=(base format dist data model cpu eval options checkpoint run train command api)

# The programs under examples/ that use the library, and that the tests run.
# shellcheck disable=SC2034 # used by compile.sh
API_EXAMPLES=(train own_loop from_memory detect_frames own_model)

files_under() { # PATTERN FOLDER...
    local folder
    for folder in "${@:2}"; do
        if [[ -d $folder ]]; then find "$folder" -name "$1" | LC_ALL=C sort; fi
    done
}

library_sources() {
    files_under '*.c' "${FOLDERS[@]/#/src/}"
}

cuda_sources() {
    files_under '*.cu' src/cuda
}

test_sources() {
    files_under '*.c' tests/support tests/fuzz/targets tests/unit tests/scenario
}

# The test's allocator includes memory.c, with the hooks defined.
allocation_runner_sources() {
    library_sources | grep -vx src/base/memory.c
    files_under '*.c' tests/support tests/allocation
}

# Templates (.inc) are not among these: they compile only inside the file that includes them.
checked_sources() {
    files_under '*.c' src tests examples
}

# CUDA C++ and the emulator, all of which a host compiler takes with the emulator's headers.
checked_cxx_sources() {
    files_under '*.cu' src tests
    files_under '*.cpp' tests
}

formatted_files() {
    checked_cxx_sources
    files_under '*.cuh' src tests
    files_under '*.[ch]' src tests examples
    files_under '*.inc' src
}

# Runs COMMAND for each line of input, JOBS at a time, with {} standing for the line.
for_each() { # COMMAND...
    xargs -d '\n' -P "$JOBS" -I{} "$@"
}
