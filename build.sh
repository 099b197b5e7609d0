#!/usr/bin/env bash
# Builds, tests and checks yolodist. The work is in scripts/, one job a file.
set -euo pipefail

usage() {
    cat <<'EOF'
usage: ./build.sh [TARGET]

  (none)             build build/yolodist
  demo               draw a dataset, train on 2 ranks, interrupt, resume and validate
  test [FILTER]      run the tests, or those whose name contains FILTER
  sanitize [FILTER]  the same under AddressSanitizer and UndefinedBehaviorSanitizer
  pack [FILE]        pack src/ into yolodist.h, or into FILE
  lint               clang-format, clang-tidy and shellcheck
  typecheck          gcc and clang with warnings as errors, on each file and on the packed header
  format             rewrite the C files with clang-format
  clean              remove what was built

Variables: CC, CFLAGS, LDFLAGS, JOBS, BUILD_DIR (build), STB_DIR (the folder of stb_image.h),
LIBJPEG=0 (decode JPEG with stb_image even where libjpeg-turbo is installed).
Relative paths start at the repository's root.
EOF
}

die() {
    echo "build.sh: $*" >&2
    exit 1
}

cd "$(dirname "${BASH_SOURCE[0]}")"
BUILD_DIR=$(realpath -m "${BUILD_DIR:-build}")
JOBS=${JOBS:-$(nproc)}

source scripts/sources.sh
source scripts/stb.sh
source scripts/optional.sh
source scripts/compile.sh
source scripts/pack.sh
source scripts/check.sh
source scripts/demo.sh

# BUILD_DIR may be a folder that holds other things, so only what we put there goes.
clean() {
    rm -f "$BUILD_DIR"/{yolodist,shapes,test-runner}
    rm -rf "${BUILD_DIR:?}"/{objects,sanitize,typecheck,demo,stb}
    if [[ -d $BUILD_DIR ]]; then rmdir --ignore-fail-on-non-empty "$BUILD_DIR"; fi
}

case ${1:-} in
"") build "$BUILD_DIR" yolodist ;;
demo) run_demo ;;
test) run_tests "$BUILD_DIR" "${@:2}" ;;
sanitize) run_sanitized_tests "${@:2}" ;;
pack) pack "${2:-yolodist.h}" ;;
lint) lint ;;
typecheck) typecheck ;;
format) formatted_files | xargs -d '\n' clang-format -i ;;
clean) clean ;;
help | -h | --help) usage ;;
*)
    usage >&2
    die "no target is called '$1'"
    ;;
esac
