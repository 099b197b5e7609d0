# shellcheck shell=bash
# The checks that read the code without testing it.

lint() {
    local failed=()
    set_source_flags "$BUILD_DIR/objects"
    formatted_files | xargs -d '\n' clang-format --dry-run --Werror || failed+=(clang-format)
    shellcheck build.sh .ci/run scripts/*.sh || failed+=(shellcheck)
    # Without carets, clang does not count aloud the warnings that it hid in system headers.
    checked_sources | for_each clang-tidy --quiet {} -- "${SOURCE_FLAGS[@]}" -fno-caret-diagnostics ||
        failed+=(clang-tidy)
    checked_cxx_sources |
        for_each clang-tidy --quiet {} -- "${EMULATED_FLAGS[@]}" -fno-caret-diagnostics ||
        failed+=("clang-tidy on C++")
    ((${#failed[@]} == 0)) || die "lint failed: ${failed[*]}"
    echo "lint passed"
}

# Builds the command-line program as a user would, from the packed header alone.
check_packed() { # FOLDER COMPILER FLAG...
    local program=$1/$2 leaked
    "${@:2}" "${WARNINGS[@]}" -Werror -I"$1" -isystem "$STB_DIR" -c examples/yolodist.c \
        -o "$program.o" || die "the packed header does not compile with ${*:2}"
    leaked=$(nm --extern-only --defined-only --demangle "$program.o" |
        awk '$2 !~ /^[VWu]$/ && $3 !~ /^(main|yd_[a-z].*)$/ { print $3 }')
    [[ -z $leaked ]] || die "the packed header exports private names with $2: $leaked"
    "$2" "$program.o" "${LIBRARIES[@]}" -o "$program"
    "$program" --help >/dev/null || die "the packed program does not run when built with $2"
}

typecheck() {
    local folder=$BUILD_DIR/typecheck compiler
    set_source_flags "$folder"
    for compiler in gcc clang; do
        checked_sources |
            for_each "$compiler" "${SOURCE_FLAGS[@]}" "${WARNINGS[@]}" -Werror -fsyntax-only {} ||
            die "typecheck failed with $compiler"
    done
    for compiler in g++ clang++; do
        checked_cxx_sources |
            for_each "$compiler" "${EMULATED_FLAGS[@]}" "${WARNINGS[@]}" -Werror -fsyntax-only {} ||
            die "typecheck failed with $compiler"
    done
    pack "$folder/yolodist.h"
    check_packed "$folder" gcc -std=c11 -O2 # some warnings need the optimiser
    check_packed "$folder" clang -std=c11
    check_packed "$folder" g++ -x c++ -std=c++17
    check_packed "$folder" clang++ -x c++ -std=c++17
    echo "typecheck passed"
}
