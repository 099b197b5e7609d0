# shellcheck shell=bash
# Finds the C compiler and its flags, and has the Makefile build with them.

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

# Stores TEXT in FILE, and succeeds if that changed it.
record_changed() { # FILE TEXT
    [[ -f $1 && $(<"$1") == "$2" ]] && return 1
    printf '%s\n' "$2" >"$1"
}

build() { # FOLDER PROGRAM...
    local compiler user_flags user_libraries command libraries
    read -ra compiler <<<"${CC:-cc}"
    read -ra user_flags <<<"${CFLAGS:-}"
    read -ra user_libraries <<<"${LDFLAGS:-}"
    command -v "${compiler[0]}" >/dev/null ||
        die "there is no C compiler called ${compiler[0]}: install gcc or clang, or set CC"
    command -v make >/dev/null || die "there is no make: install GNU make"
    set_source_flags "$1/objects"
    printf -v command '%q ' "${compiler[@]}" -O2 -g -pthread "${WARNINGS[@]}" "${SANITIZERS[@]}" \
        "${user_flags[@]}" "${SOURCE_FLAGS[@]}"
    printf -v libraries '%q ' "${user_libraries[@]}" "${OPTIONAL_LIBRARIES[@]}" "${LIBRARIES[@]}"
    record_changed "$1/objects/flags" "$command $("${compiler[@]}" --version)" || true
    record_changed "$1/objects/link" "$libraries $(files_under '*.c*' src tests)" || true
    # Whether yolodist has GPUs can change with no file that make sees.
    [[ " ${*:2} " != *" yolodist "* ]] || rm -f "$1/yolodist"
    echo "building ${*:2}"
    # make takes no blank in a path, so it reaches the folder through a descriptor.
    local programs=("${@:2}")
    C_COMMAND=$command LIBS=$libraries MAKEFLAGS='' \
        make -j "$JOBS" OUT=/dev/fd/9 "${programs[@]/#//dev/fd/9/}" 9<"$1" || die "building failed"
}
