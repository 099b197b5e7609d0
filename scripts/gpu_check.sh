# shellcheck shell=bash
# The one command for a real GPU: builds, runs the parts of gpu_check_parts.sh, and writes a report.
# Each part runs in a shell of its own, with a log of its own. It ends by `die`, by `skip`, or by
# passing, and the last line that it prints is its reason.

GPU_CHECK_SECONDS=465 # for all of it, the build included
GPU_CHECK_SKIPPED=77

skip() { # REASON
    echo "$*"
    exit "$GPU_CHECK_SKIPPED"
}

has_time() {
    ((SECONDS < part_ends))
}

within_time() { # COMMAND...
    local status=0
    timeout --foreground --kill-after 5 "$((part_ends > SECONDS ? part_ends - SECONDS : 1))" "$@" ||
        status=$?
    ((status != 124)) || echo "out of time"
    return "$status"
}

describe_machine() {
    uname -srm
    echo "$(nproc) cores; $(cc --version 2>&1 | sed -n 1p)"
    if $is_rehearsal; then
        echo "A rehearsal on the emulator: no GPU ran any of this."
        return 0
    fi
    "$(locate_nvcc || echo nvcc)" --version 2>&1 | grep -E 'release|not found' || true
    timeout 20 nvidia-smi --format=csv \
        --query-gpu=name,compute_cap,memory.total,compute_mode,driver_version 2>&1 || true
}

report_section() { # TITLE TEXT
    [[ -z $2 ]] || printf '\n== %s\n%s\n' "$1" "$2"
}

# After every part, so that a check that is cut short leaves a report too.
write_report() {
    local name
    {
        echo "yolodist $(release) gpu-check, $(date -u '+%F %R UTC')"
        report_section Machine "$machine"
        report_section "Cards and libraries" "$(cat "$folder"/*.log |
            grep -E '^(CUDA [0-9]|cuBLAS |NCCL [0-9]|yolodist [0-9])' | awk '!seen[$0]++')"
        report_section Checks "$(printf '%s\n' "${outcomes[@]}")"
        for name in "${failed[@]}"; do
            report_section "Why $name failed" "$(grep -v '^ok  ' "$folder/$name.log" |
                awk -v most=60 '{ lines[NR] = $0 } END {
                    for (i = 1; i <= NR; i++)
                        if (i <= most || i > NR - most) print lines[i]; else if (i == most + 1) print "..."
                }')"
        done
        [[ ! -f $folder/profile.log ]] || report_section "A step" "$(<"$folder/profile.log")"
    } >"$report"
}

# `set -e` does not hold in a command whose status is tested, so the part's is read afterwards.
run_part() { # NAME SECONDS FUNCTION ARGUMENT...
    local log=$folder/$1.log status outcome=failed started=$SECONDS
    local part_ends=$((SECONDS + slowdown * $2)) check_ends=$((slowdown * GPU_CHECK_SECONDS))
    ((part_ends < check_ends)) || part_ends=$check_ends
    set +e
    (
        set -e
        "${@:3}"
    ) >"$log" 2>&1
    status=$?
    set -e
    case $status in
    0) outcome=passed ;;
    "$GPU_CHECK_SKIPPED") outcome=skipped ;;
    *) failed+=("$1") ;;
    esac
    totals[$outcome]=$((totals[$outcome] + 1))
    outcomes+=("$(printf '%-7s  %-15s %4d s  %s' "$outcome" "$1" "$((SECONDS - started))" \
        "$(tail -n 1 "$log" | sed 's/^build.sh: //')")")
    echo "${outcomes[-1]}"
    write_report
}

# The second object has the code of sm_75, assembled for the GPU that is here.
build_for_gpu() {
    local own older
    need_cuda
    own=$(chosen_archs | tail -n 1)
    compile_cuda "$BUILD_DIR/cuda-sm75" "-gencode=arch=compute_75,code=sm_$((own > 75 ? own : 75))" \
        -gencode=arch=compute_75,code=compute_75 &
    older=$!
    compile_for_these_gpus
    wait "$older"
    build_with_cuda yolodist shapes gpu-test-runner{,-sm75}
    echo "built with CUDA $CUDA_RELEASE for ${GPU_ARCHS[*]/#/sm_}"
}

build_for_rehearsal() {
    build_emulated
    echo "built the emulated programs"
}

gpu_check() { # [emu]
    local folder=$BUILD_DIR/gpu-check machine outcomes=() failed=() is_rehearsal=false slowdown=1
    local report=$folder/report.txt
    local -A totals=([passed]=0 [failed]=0 [skipped]=0)
    case ${1:-} in
    "") ;;
    emu) is_rehearsal=true slowdown=20 ;;
    *) die "gpu-check takes 'emu' or nothing, not '$1'" ;;
    esac
    rm -rf "$folder"
    mkdir -p "$folder"
    export LC_NUMERIC=C TMPDIR=${TMPDIR:-/tmp}
    machine=$(describe_machine)

    if $is_rehearsal; then run_part build 0 build_for_rehearsal; else run_part build 0 build_for_gpu; fi
    ((${#failed[@]} > 0)) || run_gpu_check_parts

    outcomes+=("${totals[passed]} passed, ${totals[failed]} failed, ${totals[skipped]} skipped")
    write_report
    echo "The report is ${report#"$PWD/"}. Please send it to us, whatever it says."
    echo "${outcomes[-1]}"
    ((totals[failed] == 0))
}
