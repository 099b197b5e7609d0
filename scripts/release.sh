# shellcheck shell=bash
# Installing, and the source archive. Both pack anew, so that the two files agree with the program.

ARCHIVED=(CHANGELOG.md LICENSE Makefile README.md build.sh .ci .clang-format .clang-tidy docs examples scripts src tests)

install_into() { # PREFIX
    [[ -n ${1:-} ]] || die "install needs a prefix, as in ./build.sh install /usr/local"
    local prefix=${DESTDIR:-}$1 packed=$BUILD_DIR/dist/packed
    build_yolodist
    mkdir -p "$packed"
    pack_both "$packed/yolodist.h"
    install -D -m 755 -t "$prefix/bin" "$BUILD_DIR/yolodist"
    install -D -m 644 -t "$prefix/include" "$packed"/yolodist{.h,_cuda.cu}
    echo "installed $prefix/bin/yolodist, and yolodist.h and yolodist_cuda.cu in $prefix/include"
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
