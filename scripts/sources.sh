# shellcheck shell=bash
# Which files make up what. Lists are one path a line, in the same order everywhere.

# The parts of src/ in the order of packing, and those that each may use.
# shellcheck disable=SC2034 # for pack.sh and check.sh
{
    PARTS=(base dist infer train cli)
    CUDA_PARTS=(cuda/base cuda/comm cuda/runtime cuda/infer cuda/train)
    declare -A PART_USES=(
        [dist]="base" [infer]="base" [train]="base dist infer" [cli]="base dist infer train"
        [cuda/base]="base" [cuda/comm]="base dist cuda/base" [cuda/runtime]="base infer cuda/base"
        [cuda/infer]="base infer cuda/base cuda/runtime"
        [cuda/train]="base dist infer train cuda/base cuda/comm cuda/runtime cuda/infer"
    )
}

files_under() { # PATTERN FOLDER...
    local folder
    for folder in "${@:2}"; do
        if [[ -d $folder ]]; then find "$folder" -name "$1" | LC_ALL=C sort; fi
    done
}

library_sources() {
    files_under '*.c' src
}

# Templates (.inc) are not among these: they compile only inside the file that includes them.
checked_sources() {
    files_under '*.c' src tests examples
}

# CUDA C++ and the emulator, all of which a host compiler takes with the emulator's headers.
checked_cxx_sources() {
    files_under '*.cu' src tests examples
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
