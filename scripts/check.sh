# shellcheck shell=bash
# The checks that read the code without testing it.

# Prints "FILE INCLUDED" for the project's own includes, with both paths from src/.
include_pairs() {
    grep -rHo '^ *# *include "[a-z]*/[^"]*' src | sed 's|^src/||; s|:.*"| |'
}

check_parts() {
    local user used status=0
    while read -r user used; do
        [[ $user =~ ^(cuda/)?[a-z]+/ ]] || continue
        local part=${BASH_REMATCH[0]%/}
        [[ $used =~ ^(cuda/)?[a-z]+ && " $part ${PART_USES[$part]:-} " == *" ${BASH_REMATCH[0]} "* ]] && continue
        echo "src/$user must not include $used"
        status=1
    done < <(include_pairs)
    return "$status"
}

# A source and its header are one unit. Calls count too, since several sources can share a header.
check_cycles() {
    build "$BUILD_DIR" yolodist-cpu >/dev/null
    {
        include_pairs | sed -E 's/\.[a-z]+( |$)/\1/g'
        library_sources | sed 's|^src/||; s/$/.o/' |
            (cd "$BUILD_DIR/objects/src" && xargs nm --print-file-name --extern-only) | awk '
                { unit = $1; sub(/\.c\.o:.*/, "", unit) }
                $2 == "U" { users[$3] = users[$3] " " unit; next }
                { home[$3] = unit }
                END {
                    for (name in home)
                        for (i = split(users[name], units, " "); i > 0; i--) print units[i], home[name]
                }'
    } | tsort >/dev/null
}

check_structure() {
    local status=0
    check_parts || status=1
    check_cycles || status=1
    return "$status"
}

lint() {
    local failed=()
    set_source_flags "$BUILD_DIR/objects"
    formatted_files | xargs -d '\n' clang-format --dry-run --Werror || failed+=(clang-format)
    check_structure || failed+=(structure)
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
