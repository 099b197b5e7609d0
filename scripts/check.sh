# shellcheck shell=bash
# The checks that read the code without testing it.

# A folder of src/ includes only from those before it in FOLDERS, where cuda stands beside cpu.
check_layers() {
    grep -rHo '^ *# *include "[a-z]*/[^"]*' src | awk -F '[/:"]' -v folders="${FOLDERS[*]}" '
        BEGIN {
            for (i = split(folders, names, " "); i > 0; i--) level[names[i]] = i
            level["cuda"] = level["cpu"]
        }
        $2 != $5 && level[$5] >= level[$2] {
            print "src/" $2 "/" $3 " must not include " $5 "/" $6
            failed = 1
        }
        END { exit failed }'
}

lint() {
    local failed=()
    set_source_flags "$BUILD_DIR/objects"
    formatted_files | xargs -d '\n' clang-format --dry-run --Werror || failed+=(clang-format)
    check_layers || failed+=(layers)
    shellcheck build.sh .ci/run scripts/*.sh examples/*.slurm || failed+=(shellcheck)
    flake8 --max-line-length 100 tests/bench || failed+=(flake8)
    # Without carets, clang does not count aloud the warnings that it hid in system headers.
    checked_sources | for_each clang-tidy --quiet {} -- "${SOURCE_FLAGS[@]}" -fno-caret-diagnostics ||
        failed+=(clang-tidy)
    checked_cxx_sources |
        for_each clang-tidy --quiet {} -- -x c++ "${EMULATED_FLAGS[@]}" -fno-caret-diagnostics ||
        failed+=("clang-tidy on C++")
    ((${#failed[@]} == 0)) || die "lint failed: ${failed[*]}"
    echo "lint passed"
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
            for_each "$compiler" -x c++ "${EMULATED_FLAGS[@]}" "${WARNINGS[@]}" -Werror -fsyntax-only {} ||
            die "typecheck failed with $compiler"
    done
    mypy --strict --cache-dir="$folder/mypy" tests/bench || die "typecheck failed with mypy"
    echo "typecheck passed"
}
