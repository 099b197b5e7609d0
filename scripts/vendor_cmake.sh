# shellcheck shell=bash
# The parts of vendor-check that link the compiled library, by CMake or pkg-config.

UNOPTIMISED=-DYOLODIST_OPTIMISATION=-O0

# Makes ./source: what CMake needs of a checkout, with the files as they pack now.
copy_cmake_project() {
    command -v cmake >/dev/null || skip_part "there is no cmake"
    mkdir -p source/examples
    cp -R "$CHECKOUT"/{CMakeLists.txt,cmake} "$VENDOR"/yolodist{.h,_cuda.cu} source
    cp -R "$CHECKOUT/examples/cmake" source/examples
}

build_with_cmake() { # SOURCE FOLDER FLAG...
    cmake -S "$1" -B "$2" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON "${@:3}"
    cmake --build "$2"
}

cmake_command_for() { # FOLDER FILE_NAME
    grep -m 1 "\"command\": .* -c .*/$2" "$1/compile_commands.json"
}

check_host_says() { # PROGRAM SIZE
    local said
    said=$("$1")
    [[ $said == "$(cd "$CHECKOUT" && release) $2" ]] || die "$1 says '$said' of the size $2"
}

check_installed_library() { # PREFIX SIZE
    local host=$CHECKOUT/tests/hosts/cmake flags
    build_with_cmake "$host" found -DCMAKE_PREFIX_PATH="$1" -DRELEASE="$(cd "$CHECKOUT" && release)"
    check_host_says found/host "$2"
    flags=$(PKG_CONFIG_PATH=$(dirname "$(find "$1" -name yolodist.pc)") pkg-config --cflags --libs yolodist)
    xargs gcc "$host/main.c" -o by-pkg-config <<<"$flags"
    check_host_says ./by-pkg-config "$2"
}

check_cmake() {
    copy_cmake_project
    ! cmake -S source -B no-stb -DSTB_DIR=/nowhere 2>said || die "CMake did not miss stb"
    grep libstb-dev said
    build_with_cmake source/examples/cmake . "$UNOPTIMISED" -DSTB_DIR="$STB_DIR"
    check_trains_on_two_ranks ./trainer
}

check_cmake_fetch() {
    copy_cmake_project
    git -C source init --quiet --initial-branch main
    git -C source add .
    git -C source -c user.name=check -c user.email= commit --quiet --message 'A release'
    cmake -S "$CHECKOUT/tests/hosts/cmake" -B . -DURL="file://$PWD/source" -DYOLODIST_ONLY_DETECT=ON \
        -DSTB_DIR=/nowhere -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS='-O0 -ffast-math' \
        -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
    [[ $(cmake_command_for . yolodist.c) == *' -O0 '*' -O2 '* ]] || die "a debug build is unoptimised"
    cmake_command_for . main.c | sed 's/ -o .*//' | grep -o ' -[^ ]*' |
        check_names "the host is given" ' -(O0|ffast-math|g|DYOLODIST_ONLY_DETECT|I.*/include)'
    build_with_cmake "$CHECKOUT/tests/hosts/cmake" . "$UNOPTIMISED"
    check_host_says ./host detect
    cmake --install . --prefix "$PWD/prefix"
    [[ ! -e prefix ]] || die "yolodist installs itself with its host"
}

install_host_logic() { # FLAG...
    copy_cmake_project
    build_with_cmake source built "$UNOPTIMISED" -DYOLODIST_ONLY_DIST=ON -DSTB_DIR=/nowhere "$@"
    cmake --install built --prefix "$PWD/prefix"
    mv prefix "a moved prefix"
    rm -r source built
    check_installed_library "$PWD/a moved prefix" dist
}

check_cmake_package() {
    install_host_logic
}

check_cmake_cuda_package() {
    find_cuda || skip_part "$NO_CUDA_REASON"
    install_host_logic -DYOLODIST_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES=80 \
        -DCMAKE_CUDA_COMPILER="${NVCC_COMMAND[0]}"
}

check_cmake_cuda() {
    find_cuda || skip_part "$NO_CUDA_REASON"
    copy_cmake_project
    build_with_cmake source/examples/cmake . "$UNOPTIMISED" -DSTB_DIR="$STB_DIR" -DYOLODIST_CUDA=ON \
        -DCMAKE_CUDA_ARCHITECTURES=80 -DCMAKE_CUDA_COMPILER="${NVCC_COMMAND[0]}"
    check_without_driver ./trainer
}
