# shellcheck shell=bash
# The incremental build: one object for each file under src/, with no use of the packed header.

# -Wpsabi is about passing wide vectors between files, which nothing does.
WARNINGS=(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion -Wno-psabi)
LIBRARIES=(-lm -pthread)
SANITIZERS=()

# Sets SOURCE_FLAGS, with which any one C file of the project compiles. The examples include
# "yolodist.h", and here get a stand-in that only declares the API.
set_source_flags() { # SCRATCH_FOLDER
    need_stb
    find_optional_libraries
    mkdir -p "$1/include"
    [[ -f $1/include/yolodist.h ]] || echo '#include "api.h"' >"$1/include/yolodist.h"
    SOURCE_FLAGS=(-std=c11 -D_DEFAULT_SOURCE -Isrc -Itests -I"$1/include" -isystem "$STB_DIR")
    SOURCE_FLAGS+=("${OPTIONAL_FLAGS[@]}")
}

is_stale() { # TARGET INPUT...
    local input
    [[ -f $1 ]] || return 0
    for input in "${@:2}"; do
        [[ -f $input && ! $input -nt $1 ]] || return 0
    done
    return 1
}

# Stores TEXT in FILE, and succeeds if that changed it.
record_changed() { # FILE TEXT
    [[ -f $1 && $(<"$1") == "$2" ]] && return 1
    printf '%s\n' "$2" >"$1"
}

stale_sources() { # OBJECT_FOLDER SOURCE...
    local source rule
    for source in "${@:2}"; do
        rule=()
        # shellcheck disable=SC2162 # backslashes join a rule's lines and quote its blanks
        if [[ -f $1/$source.d ]]; then read -a rule <"$1/$source.d"; fi
        if ((${#rule[@]} < 2)) || is_stale "$1/$source.o" "${rule[@]:1}"; then echo "$source"; fi
    done
}

compile_sources() { # PROGRAM OBJECT_FOLDER SOURCE...
    local program=$1 folder=$2 sources=("${@:3}") source stale
    for source in "${sources[@]}"; do
        [[ -d $folder/${source%/*} ]] || mkdir -p "$folder/${source%/*}"
    done
    mapfile -t stale < <(stale_sources "$folder" "${sources[@]}")
    if ((${#stale[@]} > 0)); then
        echo "compiling ${#stale[@]} of ${#sources[@]} files for ${program#"$PWD/"}"
        printf '%s\n' "${stale[@]}" |
            for_each "${COMPILER[@]}" "${SOURCE_FLAGS[@]}" -MMD -MT object -c {} -o "$folder/{}.o" ||
            die "compiling failed"
    fi
}

link_program() { # FOLDER NAME OBJECT...
    local program=$1/$2 folder=$1/objects objects=("${@:3}") link
    read -ra link <<<"${LDFLAGS:-}"
    link=("${COMPILER[@]}" "${objects[@]}" "${link[@]}" "${OPTIONAL_LIBRARIES[@]}")
    link+=("${LIBRARIES[@]}" -o "$program")
    if record_changed "$folder/$2.link" "${link[*]}" || is_stale "$program" "${objects[@]}"; then
        rm -f "$program"
        "${link[@]}" || die "linking $2 failed"
    fi
}

# Adds the objects to the caller's `objects`.
compile_objects() { # PROGRAM OBJECT_FOLDER SOURCE...
    local source
    compile_sources "$@"
    for source in "${@:3}"; do objects+=("$2/$source.o"); done
}

build_program() { # FOLDER NAME SOURCE...
    local objects=()
    compile_objects "$1/$2" "$1/objects" "${@:3}"
    link_program "$1" "$2" "${objects[@]}"
}

# The C side of a program with a GPU backend. It shares the objects of a CPU build, but for the few
# files that ask whether there is one.
compile_for_backend() { # PROGRAM SOURCE...
    local aware plain
    mapfile -t aware < <(grep -l YOLODIST_CUDA "${@:2}")
    mapfile -t plain < <(grep -L YOLODIST_CUDA "${@:2}")
    build "$BUILD_DIR"
    compile_objects "$1" "$BUILD_DIR/objects" "${plain[@]}"
    local SOURCE_FLAGS=("${SOURCE_FLAGS[@]}" -DYOLODIST_CUDA)
    compile_objects "$1" "$BUILD_DIR/objects/with-cuda" "${aware[@]}"
}

# These are for the CPU alone. Tests and the demo run yolodist-cpu, so that they need no nvcc and
# leave yolodist as it was built.
build() { # FOLDER NAME...
    local name example compiler user_flags library tests
    read -ra compiler <<<"${CC:-cc}"
    read -ra user_flags <<<"${CFLAGS:-}"
    command -v "${compiler[0]}" >/dev/null ||
        die "there is no C compiler called ${compiler[0]}: install gcc or clang, or set CC"
    COMPILER=("${compiler[@]}" -O2 -g -pthread "${WARNINGS[@]}" "${SANITIZERS[@]}" "${user_flags[@]}")
    set_source_flags "$1/objects"
    if record_changed "$1/objects/flags" \
        "${COMPILER[*]} ${SOURCE_FLAGS[*]} $("${compiler[@]}" --version)"; then
        find "$1/objects" -name '*.o' -delete
    fi
    mapfile -t library < <(library_sources)
    for name in "${@:2}"; do
        case $name in
        yolodist | yolodist-cpu) build_program "$1" "$name" "${library[@]}" examples/yolodist.c ;;
        bench-loader) build_program "$1" "$name" "${library[@]}" tests/bench/loader.c ;;
        bench-measure) build_program "$1" "$name" tests/bench/measure.c ;;
        test-runner)
            mapfile -t tests < <(test_sources)
            build_program "$1" test-runner "${library[@]}" "${tests[@]}"
            for example in "${API_EXAMPLES[@]}"; do
                build_program "$1" "example-$example" "${library[@]}" "examples/$example.c"
            done
            ;;
        allocation-runner)
            mapfile -t tests < <(allocation_runner_sources)
            LDFLAGS="${LDFLAGS:-} -Wl,--wrap=open,--wrap=opendir,--wrap=mmap,--wrap=pthread_create" \
                build_program "$1" allocation-runner "${tests[@]}"
            ;;
        shapes) build_program "$1" shapes examples/shapes.c ;;
        esac
    done
}
