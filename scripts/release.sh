# shellcheck shell=bash
# Installing, and the source archive. Both pack anew, so that the two files agree with the program.

ARCHIVED=(CHANGELOG.md CMakeLists.txt LICENSE Makefile README.md build.sh .ci .clang-format .clang-tidy
    cmake docs examples scripts src tests)

# Makes FOLDER/libyolodist.a of the packed header there, with all that build_yolodist found for the
# program, and the files that find_package and pkg-config read.
build_library() { # FOLDER
    local compiler template text objects=("$1/yolodist.o") libraries=("${OPTIONAL_LIBRARIES[@]}")
    read -ra compiler <<<"${CC:-cc} -std=c11 -O2 -fPIC -Wno-psabi ${CFLAGS:-}"
    if find_cuda; then
        compiler+=(-DYOLODIST_CUDA)
        objects+=("$BUILD_DIR/cuda/yolodist_cuda.o")
        libraries+=("${CUDA_LIBRARIES[@]}")
    fi
    echo "building libyolodist.a"
    "${compiler[@]}" "${OPTIONAL_FLAGS[@]}" -isystem "$STB_DIR" -DYOLODIST_IMPLEMENTATION \
        -x c -c "$1/yolodist.h" -o "$1/yolodist.o"
    rm -f "$1/libyolodist.a"
    "${AR:-ar}" rcs "$1/libyolodist.a" "${objects[@]}"
    for template in cmake/*.in; do
        text=$(sed "s/@VERSION@/$(release)/; s|@INCLUDE_FROM_LIB@|../include|; s/@CFLAGS@//" "$template")
        printf '%s\n' "${text/@LIBS@/"${libraries[*]// /\\ } -lm -lpthread"}" >"$1/$(basename "$template" .in)"
    done
}

install_into() { # PREFIX
    [[ -n ${1:-} ]] || die "install needs a prefix, as in ./build.sh install /usr/local"
    local prefix=${DESTDIR:-}$1 packed=$BUILD_DIR/dist/packed
    build_yolodist
    mkdir -p "$packed"
    pack_both "$packed/yolodist.h"
    build_library "$packed"
    install -D -m 755 -t "$prefix/bin" "$BUILD_DIR/yolodist"
    install -D -m 644 -t "$prefix/include" "$packed"/yolodist{.h,_cuda.cu}
    install -D -m 644 -t "$prefix/lib" "$packed/libyolodist.a"
    install -D -m 644 -t "$prefix/lib/pkgconfig" "$packed/yolodist.pc"
    install -D -m 644 -t "$prefix/lib/cmake/yolodist" "$packed"/yolodist-config{,-version}.cmake
    echo "installed $prefix/bin/yolodist, $prefix/lib/libyolodist.a with its files for pkg-config and" \
        "CMake, and yolodist.h and yolodist_cuda.cu in $prefix/include"
}

# The same sources always give the same bytes.
make_archive() {
    local name folder=$BUILD_DIR/dist
    name=yolodist-$(release)
    rm -rf "${folder:?}/$name"
    mkdir -p "$folder/$name"
    cp -R "${ARCHIVED[@]}" "$folder/$name"
    pack_both "$folder/$name/yolodist.h"
    archive_stb "$folder/$name"
    tar -C "$folder" --sort=name --owner=0 --group=0 --numeric-owner --mode=u+w,go-w,a+rX \
        --mtime="@${SOURCE_DATE_EPOCH:-946684800}" -c "$name" | gzip -9n >"$BUILD_DIR/$name.tar.gz"
    echo "made ${BUILD_DIR#"$PWD/"}/$name.tar.gz"
}
