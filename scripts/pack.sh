# shellcheck shell=bash
# Packs src/ into the single header and the CUDA file. The same sources always give the same bytes.

release() {
    sed -n 's/^#define YOLODIST_VERSION "\(.*\)"$/\1/p' src/api.h
}

# The files are copied alone, so each ends with it.
licence_comment() {
    printf '\n/*\n'
    sed 's/^/ * /; s/ $//' LICENSE
    printf ' */\n'
}

packed_header() {
    local sources
    mapfile -t sources < <(library_sources)
    cat src/manual.h - src/api.h <<'EOF' || return 1

/* Made by ./build.sh pack from the files under src/. Edit those, not this one. */

#if defined(YOLODIST_IMPLEMENTATION) && !defined(_DEFAULT_SOURCE)
#define _DEFAULT_SOURCE 1
#endif

EOF
    cat <<'EOF'

#if defined(YOLODIST_IMPLEMENTATION) && !defined(YOLODIST_IMPLEMENTED)
#define YOLODIST_IMPLEMENTED

#include <dirent.h>
#ifndef DT_DIR
#error "a header came before yolodist.h and hid POSIX from it: compile with -D_DEFAULT_SOURCE"
#endif

#define YD__SHARED static
EOF
    awk -f scripts/pack.awk "${sources[@]}" || return 1
    printf '\n#endif /* YOLODIST_IMPLEMENTATION */\n'
    licence_comment
}

# The headers that the backend shares with the trainer come first. It leaves most of what they
# declare unused, which is no fault of theirs.
packed_cuda() {
    local sources shared
    mapfile -t sources < <(cuda_sources)
    mapfile -t shared < <(sed -n 's|^#include "\([a-z]*/.*\.h\)"|src/\1|p' src/cuda/* | LC_ALL=C sort -u)
    cat src/cuda/manual.cuh || return 1
    printf '\n#define YOLODIST_VERSION "%s"\n#define YD__SHARED static\n\n' "$(release)"
    awk -f scripts/pack.awk \
        '#pragma nv_diag_suppress declared_but_not_referenced' \
        '#pragma GCC diagnostic push' '#pragma GCC diagnostic ignored "-Wunused-function"' \
        "${shared[@]}" \
        '#pragma GCC diagnostic pop' '#pragma nv_diag_default declared_but_not_referenced' \
        "${sources[@]}" || return 1
    licence_comment
}

pack_cuda() { # FILE
    local text
    text=$(packed_cuda) || die "packing the CUDA backend failed"
    printf '%s\n' "$text" >"$1"
}

pack() { # FILE
    local text left_out
    left_out=$(files_under '*.c' src | grep -vxFf <(library_sources) || true)
    [[ -z $left_out ]] || die "no folder listed in scripts/sources.sh holds $left_out"
    text=$(packed_header) || die "packing failed"
    printf '%s\n' "$text" >"$1"
}

pack_both() { # HEADER
    pack "$1"
    pack_cuda "$(dirname "$1")/yolodist_cuda.cu"
}
