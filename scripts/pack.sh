# shellcheck shell=bash
# Packs src/ into the single header. The same sources always give the same bytes.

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

#include <fcntl.h>
#ifndef O_CLOEXEC
#error "yolodist needs POSIX 2008: include yolodist.h first, or compile with -D_DEFAULT_SOURCE"
#endif

#define YD__SHARED static
EOF
    awk -f scripts/pack.awk "${sources[@]}" || return 1
    printf '\n#endif /* YOLODIST_IMPLEMENTATION */\n'
}

pack() { # FILE
    local text left_out
    left_out=$(files_under '*.c' src | grep -vxFf <(library_sources) || true)
    [[ -z $left_out ]] || die "no folder listed in scripts/sources.sh holds $left_out"
    text=$(packed_header) || die "packing failed"
    printf '%s\n' "$text" >"$1"
}
