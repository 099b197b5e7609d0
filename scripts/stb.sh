# shellcheck shell=bash
# Finds stb's headers, or gets them.

STB_COMMIT=31c1ad37456438565541f4919958214b6e762fb4
STB_URL=${STB_URL:-https://raw.githubusercontent.com/nothings/stb/$STB_COMMIT}
STB_HEADERS=(stb_image.h stb_image_write.h)
STB_CHECKSUMS="\
594c2fe35d49488b4382dbfaec8f98366defca819d916ac95becf3e75f4200b3  stb_image.h
cbd5f0ad7a9cf4468affb36354a1d2338034f2c12473cf1a8e32053cb6914a05  stb_image_write.h"

holds_stb() { # FOLDER
    local header
    for header in "${STB_HEADERS[@]}"; do [[ -f $1/$header ]] || return 1; done
}

# Sets STB_DIR to the first usual place that has the headers.
locate_stb() {
    local folder configured
    read -r configured _ < <(pkg-config --cflags-only-I stb 2>/dev/null) || true
    for folder in "${configured#-I}" /usr/include/stb /usr/local/include{/stb,} "$BUILD_DIR/stb"; do
        if holds_stb "$folder"; then
            STB_DIR=$folder
            return 0
        fi
    done
    return 1
}

install_stb_package() {
    ((EUID == 0)) && command -v apt-get >/dev/null || return 1
    echo "installing libstb-dev"
    apt-get -qq update || true # one dead source must not stop us
    DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends libstb-dev
}

# Needs no root. apt checks the package against the distribution's signed checksums.
unpack_stb_package() { # into the current folder
    command -v apt-get >/dev/null && apt-get -qq download libstb-dev &&
        dpkg-deb -x libstb-dev_*.deb package && mv "${STB_HEADERS[@]/#/package/usr/include/stb/}" .
}

download_stb() { # into the current folder
    local header
    for header in "${STB_HEADERS[@]}"; do
        if command -v curl >/dev/null; then
            curl -fsSL --connect-timeout 20 -o "$header" "$STB_URL/$header" || return 1
        else
            wget -q --timeout 20 --tries 2 -O "$header" "$STB_URL/$header" || return 1
        fi
    done
    sha256sum --check --quiet <<<"$STB_CHECKSUMS"
}

# Works aside, so that a cut or altered download is never found by a later build.
copy_stb() {
    local partial=$BUILD_DIR/stb/partial status=0
    echo "getting stb's headers into $BUILD_DIR/stb"
    mkdir -p "$partial"
    (cd "$partial" && { unpack_stb_package || download_stb; } && mv "${STB_HEADERS[@]}" ..) ||
        status=1
    rm -rf "$partial"
    return "$status"
}

need_stb() {
    if [[ -n ${STB_DIR:-} ]]; then
        holds_stb "$STB_DIR" || die "STB_DIR=$STB_DIR does not hold ${STB_HEADERS[*]}"
        return 0
    fi
    locate_stb || { install_stb_package && locate_stb; } || { copy_stb && locate_stb; } ||
        die "cannot get ${STB_HEADERS[*]}: install libstb-dev, or set STB_DIR to their folder"
}
