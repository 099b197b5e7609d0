# shellcheck shell=bash
# Builds as users do, in folders outside the checkout: by the manual's lines, with CMake, from a
# clone and from the archive. Only the manual's cc line is optimised, since that is slow.

# Each runs in an empty folder. The slow ones come first, so that the others fill the time.
VENDOR_PARTS=(manual_cc manual_nvcc host_apart host_stb_before host_stb_after static_mode
    cuda_sizes own_cuda_model only_dist only_detect dist_and_detect macros refusals cmake cmake_fetch
    cmake_package clone archive)
VENDOR_SLOW_PARTS=(windows macos cmake_cuda cmake_cuda_package optimised_compilers)

# Prints the indented lines of the header's opening comment that begin as PATTERN does.
manual_lines() { # PATTERN
    sed -n -E "/^ \*\/$/q; s/^ \*     (($1).*)/\1/p" "$VENDOR/yolodist.h" | grep . ||
        die "the header's manual has no line that begins with $1"
}

train_briefly() { # PROGRAM FLAG...
    "$1" train --data "$VENDOR/shapes/data.yaml" --weights '' --cfg "$CHECKOUT/tests/gpu/tiny.yaml" \
        --img 64 --batch-size 4 --epochs 2 --device cpu "${@:2}"
}

check_trains_on_two_ranks() { # PROGRAM
    train_briefly "$1" --noplots --nproc-per-node 2 | tee trained.log
    [[ $(<trained.log) == *'2 ranks'* && -s runs/train/exp/weights/best.pt ]] ||
        die "$1 did not train on 2 ranks"
}

check_manual_cc() {
    cp "$VENDOR/yolodist.h" .
    manual_lines '#|int main' >main.c
    # shellcheck disable=SC2317 # the manual's line calls it; some warnings need the optimiser
    cc() { gcc "${WARNINGS[@]}" -Werror "$@"; }
    eval "$(manual_lines 'cc ')"
    check_trains_on_two_ranks ./yolodist
    ! grep 'without optimisation' trained.log || die "an optimised build says that it is not"
    check_writable_symbols yolodist main.c
}

# nvcc takes from the environment what this machine needs, and what saves time.
check_manual_nvcc() {
    find_cuda || skip_part "$NO_CUDA_REASON"
    cp "$VENDOR"/yolodist{.h,_cuda.cu} .
    manual_lines '#|int main' >main.c
    [[ $(grep -cF " $(manual_lines 'nvcc ')" yolodist_cuda.cu) == 1 ]] ||
        die "the two manuals differ in their nvcc line"
    export_cuda_library_folder
    NVCC_APPEND_FLAGS+=" -Werror all-warnings -Xcompiler -Wall,-Wextra,-Werror"
    [[ $VENDOR_IS_THOROUGH == true ]] || NVCC_APPEND_FLAGS+=" -O0 -Xcicc -O0 -Xptxas -O0"
    PATH=${NVCC_COMMAND[0]%/*}:$PATH eval "$(manual_lines 'nvcc ')"
    check_without_driver ./yolodist
}

build_copy() { # FOLDER TARGET...
    BUILD_DIR=build CFLAGS="-O0 -g0" CUDA=0 JOBS=1 "$1/build.sh" "${@:2}"
}

check_clone() {
    [[ -e $CHECKOUT/.git ]] || skip_part "this is no git checkout"
    git clone --quiet "$CHECKOUT" clone
    build_copy clone
    check_trains_on_two_ranks clone/build/yolodist
    [[ -z $(git -C clone status --porcelain) ]] || die "building changed the clone"
}

check_archive() {
    local name
    name=yolodist-$(cd "$CHECKOUT" && release)
    BUILD_DIR=$PWD/made "$CHECKOUT/build.sh" dist
    tar -xzf "made/$name.tar.gz"
    unset STB_DIR CPATH
    build_copy "$name" install "$PWD/a prefix"
    grep -qw "isystem third_party/stb" "$name/build/objects/flags" || die "the archive's stb was not used"
    grep -q "MIT License" "$name/third_party/stb/LICENSE"
    cmp "$VENDOR/yolodist.h" "a prefix/include/yolodist.h"
    cmp "$VENDOR/yolodist_cuda.cu" "a prefix/include/yolodist_cuda.cu"
    check_trains_on_two_ranks "a prefix/bin/yolodist"
    if command -v cmake >/dev/null; then
        check_installed_library "$PWD/a prefix" whole
        cmake -S "$name" -B configured -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
        cmake_command_for configured yolodist.c | grep -w third_party/stb
    fi
    build_copy "$name" dist
    cmp "made/$name.tar.gz" "$name/build/$name.tar.gz"
}

skip_part() { # REASON
    echo "$1" >skipped
    exit 0
}

# Not under an `if` or a `||`, which would turn off `set -e` within the part.
run_vendor_part() { # NAME
    local folder=$VENDOR/$1 started=$SECONDS status
    mkdir "$folder"
    set +e
    (
        set -e
        cd "$folder"
        "check_$1"
    ) >"$folder.log" 2>&1
    status=$?
    if ((status != 0)); then
        printf 'FAIL %s\n%s\n' "$1" "$(tail -n 40 "$folder.log")"
    elif [[ -f $folder/skipped ]]; then
        echo "skip $1: $(<"$folder/skipped")" && touch "$folder.done"
    else
        echo "ok   $1 ($((SECONDS - started)) s)" && touch "$folder.done"
    fi
}

vendor_check() { # [all | PART...]
    local part parts=("${VENDOR_PARTS[@]}")
    CHECKOUT=$PWD VENDOR_IS_THOROUGH=false
    if [[ ${1:-} == all ]]; then
        VENDOR_IS_THOROUGH=true parts=("${VENDOR_SLOW_PARTS[@]}" "${parts[@]}")
    elif (($# > 0)); then
        parts=("$@")
    fi
    build "$BUILD_DIR" shapes
    STB_DIR=$(realpath "$STB_DIR")
    export STB_DIR CPATH=$STB_DIR${CPATH:+:$CPATH}
    VENDOR=$(mktemp -d)
    trap 'rm -rf "$VENDOR"' EXIT
    pack_both "$VENDOR/yolodist.h"
    "$BUILD_DIR/shapes" "$VENDOR/shapes" 8 2 48 >/dev/null
    for part in "${parts[@]}"; do
        while (($(jobs -pr | wc -l) >= JOBS)); do wait -n || true; done
        run_vendor_part "$part" &
    done
    wait
    for part in "${parts[@]}"; do [[ -f $VENDOR/$part.done ]] || die "vendor-check failed"; done
    echo "vendor-check passed"
}
