# shellcheck shell=bash
# The libraries that a build uses where it finds them.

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
}
