# shellcheck shell=bash
# The libraries that a build uses where it finds them.

# Asks the library's compiler wrapper for its flags, as Open MPI or else as MPICH takes the question.
find_mpi() { # COMPILER...
    local words word flags=() libraries=()
    read -ra words < <("${MPICC:-mpicc}" --showme 2>/dev/null || "${MPICC:-mpicc}" -show 2>/dev/null) ||
        return 0
    for word in "${words[@]:1}"; do
        case $word in
        -I*) flags+=(-isystem "${word#-I}") ;;
        -L* | -l* | -Wl,*) libraries+=("$word") ;;
        esac
    done
    if "$@" "${flags[@]}" -x c - "${libraries[@]}" -o /dev/null 2>/dev/null <<'EOF'; then
#include <mpi.h>
int main(void) { return MPI_Init(0, 0) + (MPI_Ialltoallv == 0); }
EOF
        OPTIONAL_FLAGS+=(-DYOLODIST_MPI "${flags[@]}")
        OPTIONAL_LIBRARIES+=("${libraries[@]}")
    fi
}

# Linking is the test, since a cross compiler may see the header and not have the library. The
# program comes from standard input.
find_decoder() { # MACRO LIBRARY COMPILER...
    if "${@:3}" -x c - "$2" -o /dev/null 2>/dev/null; then
        OPTIONAL_FLAGS+=("-D$1")
        OPTIONAL_LIBRARIES+=("$2")
    fi
}

# Sets OPTIONAL_FLAGS and OPTIONAL_LIBRARIES.
find_optional_libraries() {
    local compiler
    OPTIONAL_FLAGS=() OPTIONAL_LIBRARIES=()
    read -ra compiler <<<"${CC:-cc} ${CFLAGS:-} ${LDFLAGS:-}"
    [[ ${LIBJPEG:-1} == 0 ]] || find_decoder YOLODIST_LIBJPEG -ljpeg "${compiler[@]}" <<'EOF'
#include <stdio.h>
#include <jpeglib.h>
int main(void) { struct jpeg_error_mgr errors; return !jpeg_std_error(&errors) + JCS_EXT_RGB; }
EOF
    [[ ${WEBP:-1} == 0 ]] || find_decoder YOLODIST_WEBP -lwebp "${compiler[@]}" <<'EOF'
#include <webp/decode.h>
int main(void) { return !WebPGetDecoderVersion(); }
EOF
    # Before 4.5, libtiff can be kept from printing only by changing the whole process's handlers.
    [[ ${TIFF:-1} == 0 ]] || find_decoder YOLODIST_TIFF -ltiff "${compiler[@]}" <<'EOF'
#include <tiffio.h>
int main(void) { return !TIFFOpenOptionsAlloc(); }
EOF
    [[ ${MPI:-1} == 0 ]] || find_mpi "${compiler[@]}"
}
