# shellcheck shell=bash
# Finds stb's headers, or gets them into the build folder.

STB_COMMIT=31c1ad37456438565541f4919958214b6e762fb4
STB_URL=${STB_URL:-https://raw.githubusercontent.com/nothings/stb/$STB_COMMIT}
STB_ARCHIVED=third_party/stb # only the source archive has it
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
    for folder in "$STB_ARCHIVED" "${configured#-I}" /usr/include/stb /usr/local/include{/stb,} \
        "$BUILD_DIR/stb"; do
        if holds_stb "$folder"; then
            STB_DIR=$folder
            return 0
        fi
    done
    return 1
}

# apt checks the package against the distribution's signed checksums. It keeps its lists in the
# current folder, so it needs no root and changes nothing of the system's.
unpack_stb_package() { # into the current folder
    local apt=(apt-get -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache"
        -o Acquire::Retries=0 -o Acquire::http::Timeout=20 -o "APT::Sandbox::User=$(id -un)"
        -c "$PWD/no-hooks.conf")
    mkdir -p lists/partial cache
    printf '#clear APT::Update::%s;\n' Pre-Invoke Post-Invoke Post-Invoke-Success >no-hooks.conf
    "${apt[@]}" update || true # one dead source must not stop us
    "${apt[@]}" download libstb-dev && dpkg-deb -x libstb-dev_*.deb package &&
        mv "${STB_HEADERS[@]/#/package/usr/include/stb/}" .
}

download_stb() { # into the current folder
    local header
    for header in "${STB_HEADERS[@]}"; do
        curl -fsSL --connect-timeout 20 -o "$header" "$STB_URL/$header" || return 1
    done
    sha256sum --check --quiet <<<"$STB_CHECKSUMS"
}

# Works aside, so that a cut or altered download is never found by a later build.
copy_stb() {
    local partial=$BUILD_DIR/stb/partial status=0 get=download_stb
    if command -v apt-get >/dev/null; then get=unpack_stb_package; fi
    echo "getting stb's headers into $BUILD_DIR/stb"
    mkdir -p "$partial"
    (cd "$partial" && "$get" && mv "${STB_HEADERS[@]}" ..) || status=1
    rm -rf "$partial"
    return "$status"
}

need_stb() {
    if [[ -n ${STB_DIR:-} ]]; then
        holds_stb "$STB_DIR" || die "STB_DIR=$STB_DIR does not hold ${STB_HEADERS[*]}"
        return 0
    fi
    locate_stb || { copy_stb && locate_stb; } ||
        die "cannot get ${STB_HEADERS[*]}: install libstb-dev, or set STB_DIR to their folder." \
            "For a machine with no network, ./build.sh dist makes an archive that carries them"
}

# Each header ends with the licence, in a comment of its own.
archive_stb() { # FOLDER
    need_stb
    mkdir -p "$1/$STB_ARCHIVED"
    cp "${STB_HEADERS[@]/#/$STB_DIR/}" "$1/$STB_ARCHIVED"
    sed -n '/^This software is available under 2 licenses/,/^\*\//{/^\*\//!p}' \
        "$STB_DIR/stb_image.h" >"$1/$STB_ARCHIVED/LICENSE"
    [[ -s $1/$STB_ARCHIVED/LICENSE ]] || die "$STB_DIR/stb_image.h does not end with stb's licence"
}
