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

# Sets OPTIONAL_FLAGS and OPTIONAL_LIBRARIES. Linking is the test, since a cross compiler may see
# the header and not have the library.
find_optional_libraries() {
    local compiler
    OPTIONAL_FLAGS=() OPTIONAL_LIBRARIES=()
    read -ra compiler <<<"${CC:-cc} ${CFLAGS:-} ${LDFLAGS:-}"
    if [[ ${LIBJPEG:-1} != 0 ]] && "${compiler[@]}" -x c - -ljpeg -o /dev/null 2>/dev/null <<'EOF'; then
#include <stdio.h>
#include <jpeglib.h>
int main(void) { struct jpeg_error_mgr errors; return !jpeg_std_error(&errors) + JCS_EXT_RGB; }
EOF
        OPTIONAL_FLAGS+=(-DYOLODIST_LIBJPEG)
        OPTIONAL_LIBRARIES+=(-ljpeg)
    fi
    [[ ${MPI:-1} == 0 ]] || find_mpi "${compiler[@]}"
}
