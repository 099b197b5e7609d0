# shellcheck shell=bash
# The one command for a real GPU. Each part runs in a shell of its own, with a log of its own, and
# ends by `die`, by `skip`, or by passing; the last line that it prints is its reason.

GPU_CHECK_SECONDS=465 # for all of it, the build included
GPU_CHECK_SKIPPED=77

skip() { # REASON
    echo "$*"
    exit "$GPU_CHECK_SKIPPED"
}

within_time() { # COMMAND...
    local status=0
    timeout --foreground --kill-after 5 "$((part_ends > SECONDS ? part_ends - SECONDS : 1))" "$@" ||
        status=$?
    ((status != 124)) || echo "out of time"
    return "$status"
}

# Sets TRAIN. The last epoch's checkpoint keeps the fp32 weights and the optimiser.
set_training() { # NAME
    TRAIN=("$program" train --data "$folder/shapes/data.yaml" --weights '' --cfg "$model"
        --img "$side" --batch-size "$batch" --epochs "$epochs" --save-period "$((epochs - 1))"
        --noautoanchor --project "$folder" --name "$1")
}

train_run() { # NAME FLAG...
    set_training "$1"
    within_time "${TRAIN[@]}" "${@:2}"
}

# Leaves out the start of the file, where the date and the options are.
checkpoint_tensors() { # FILE
    local first last
    first=$(grep -abo -m 1 archive/data/1 "$1" | sed -n '1s/:.*//p')
    last=$(grep -abo -m 1 archive/version "$1" | sed -n '1s/:.*//p')
    ((last > first && first > 0)) || die "$1 is no checkpoint"
    head -c "$last" "$1" | tail -c "+$first"
}

check_same_bits() { # NAME NAME
    local name
    for name in "$@"; do
        checkpoint_tensors "$folder/$name/weights/epoch$((epochs - 1)).pt" >"$folder/$name/tensors"
    done
    cmp "$folder/$1/results.csv" "$folder/$2/results.csv" || die "$1 and $2 differ in results.csv"
    cmp "$folder/$1/tensors" "$folder/$2/tensors" || die "$1 and $2 differ in their weights"
}

check_losses() { # RESULTS_CSV EXPECTED_CSV ROWS PERCENT
    awk -F, -v rows="$3" -v allowed="$4" '
        FNR == 1 || FNR > rows + 1 { next }
        NR == FNR { for (i = 2; i <= 4; i++) expected[FNR, i] = $i; next }
        {
            for (i = 2; i <= 4; i++) {
                if ($i ~ /nan|inf/) continue
                off = 100 * ($i / expected[FNR, i] - 1)
                if (off < 0) off = -off
                if (off > worst) worst = off
                compared++
            }
        }
        END {
            printf "%d of %d losses compared, the worst off by %.3f%% (%s%% is allowed)\n",
                compared, 3 * rows, worst, allowed
            exit !(compared == 3 * rows && worst <= allowed)
        }' "$2" "$1"
}

part_op_table() {
    within_time "${op_table[@]}" | tee "$folder/op-table.out"
    grep -q '^[1-9][0-9]* passed' "$folder/op-table.out" || die "no case ran"
}

# The losses of two epochs do not depend on how many follow.
part_parity() { # PRECISION PERCENT
    local data=../shared/data
    [[ -d $data/parity ]] || skip "there is no ../shared"
    within_time "$program" train --data "$data/parity/data.yaml" --hyp "$data/parity/hyp.yaml" \
        --weights "$data/yolov5n.pt" --img 192 --batch-size 8 --epochs 2 --noautoanchor --noval \
        --device 0 --precision "$1" --project "$folder" --name "parity-$1"
    check_losses "$folder/parity-$1/results.csv" ../shared/expected/parity-results.csv 2 "$2"
}

part_graphs() {
    train_run plain --device 0 --no-graph
    train_run replayed --device 0
    check_same_bits plain replayed
    echo "the same bits with and without graphs"
}

part_resume() {
    local trainer last=$folder/resumed/weights/last.pt
    [[ -f $folder/replayed/weights/epoch$((epochs - 1)).pt ]] || skip "the run to compare with failed"
    set_training resumed
    "${TRAIN[@]}" --device 0 &
    trainer=$!
    while [[ ! -f $last ]] && ((SECONDS < part_ends)) && kill -0 "$trainer"; do sleep 0.01; done
    kill -KILL "$trainer" || die "the run ended before it was killed"
    wait "$trainer" || true
    [[ ! -f ${last%/*}/epoch$((epochs - 1)).pt ]] || die "the kill came after the last epoch"
    within_time "$program" train --resume "$last" --device 0
    check_same_bits replayed resumed
    echo "the same bits after SIGKILL as without it"
}

unused_port() {
    local port=$((20000 + RANDOM % 10000))
    while grep -qsi ":$(printf %04x "$port") " /proc/net/tcp /proc/net/tcp6; do ((++port)); done
    echo "$port"
}

# NCCL lets two ranks share a GPU only if they seem to be on different machines.
train_two_ranks() { # NAME FLAG...
    local rank ranks=() port failed=0
    if ((gpus > 1)); then
        train_run "$@" --device 0,1
        return
    fi
    port=$(unused_port)
    for rank in 0 1; do
        RANK=$rank WORLD_SIZE=2 LOCAL_RANK=0 MASTER_ADDR=127.0.0.1 MASTER_PORT=$port \
            NCCL_HOSTID=gpu-check-$rank NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1 NCCL_NET=Socket \
            NCCL_SOCKET_IFNAME=lo train_run "$@" --device 0 &
        ranks+=($!)
    done
    for rank in "${ranks[@]}"; do wait "$rank" || failed=1; done
    return "$failed"
}

# A sum of two has no order, so NCCL must give the bits that the host's sums give.
part_ranks() { # NAME FLAG...
    local epochs=2
    train_two_ranks "$1-tcp" "${@:2}" --backend tcp
    train_two_ranks "$1-nccl" "${@:2}" --backend nccl
    check_same_bits "$1-tcp" "$1-nccl"
    echo "the same bits through NCCL as through the host, on $gpus GPU(s)"
}

part_sanitizer() { # TOOL
    [[ -n $sanitizer ]] || skip "$no_sanitizer"
    within_time "$sanitizer" --tool "$1" --error-exitcode 1 "${smallest[@]}" --device 0
}

part_times() {
    within_time "$program" bench "${timed[@]}" --device 0 --profile
    within_time "$program" bench "${timed[@]}" --device 0
}

# `set -e` does not hold in a command whose status is tested, so the part's is read afterwards.
run_part() { # NAME SECONDS FUNCTION ARGUMENT...
    local log=$folder/$1.log status outcome=failed started=$SECONDS
    local part_ends=$((SECONDS + patience * $2))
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
    esac
    totals[$outcome]=$((totals[$outcome] + 1))
    printf '%-7s  %-12s %4d s  %s\n' "$outcome" "$1" "$((SECONDS - started))" \
        "$(tail -n 1 "$log" | sed 's/^build.sh: //')"
    [[ $outcome != failed ]] || echo "         see ${log#"$PWD/"}"
}

run_parts() {
    local -A totals=([passed]=0 [failed]=0 [skipped]=0)
    run_part op-table 120 part_op_table
    run_part parity-fp32 30 part_parity fp32 0.2
    run_part parity-fp16 30 part_parity fp16 3
    run_part graphs 60 part_graphs
    run_part resume 60 part_resume
    run_part buckets 60 part_ranks buckets
    run_part sync-bn 90 part_ranks sync-bn --sync-bn
    run_part times 60 part_times
    run_part memcheck 90 part_sanitizer memcheck
    run_part racecheck 120 part_sanitizer racecheck
    printf '\n%s\n\n' "$(<"$folder/times.log")"
    echo "${totals[passed]} passed, ${totals[failed]} failed, ${totals[skipped]} skipped"
    ((totals[failed] == 0))
}

prepare_real_check() {
    local library support
    CUDA=1 build_yolodist
    mapfile -t library < <(library_sources)
    mapfile -t support < <(files_under '*.c' tests/support; files_under 'op_table*.c' tests/gpu)
    build_gpu_program op-table "${library[@]}" "${support[@]}"
    program=$BUILD_DIR/yolodist op_table=("$BUILD_DIR/op-table")
    sanitizer=$(PATH=$PATH:${NVCC_COMMAND[0]%/*} command -v compute-sanitizer) || true
}

# Small sizes and long limits, since the emulator is far slower than a card.
prepare_emulated_check() {
    build_emulated
    program=$BUILD_DIR/yolodist-emu op_table=("$BUILD_DIR/emu-test-runner" op_table/)
    model=tests/gpu/tiny.yaml side=64 batch=4 epochs=3 images=8
    timed=(--cfg "$model" --img 64 --batch-size 2 --steps 1)
    patience=20 no_sanitizer="the emulator makes its own checks"
}

gpu_check() { # [emu]
    local folder=$BUILD_DIR/gpu-check program op_table smallest said gpus=1 patience=1 check_ends
    local model=yolov5n.yaml side=160 batch=16 epochs=10 images=96
    local timed=(--cfg yolov5s.yaml --img 640 --batch-size 16 --steps 20)
    local sanitizer='' no_sanitizer="compute-sanitizer is not installed"
    case ${1:-} in
    "") prepare_real_check ;;
    emu) prepare_emulated_check ;;
    *) die "gpu-check takes 'emu' or nothing, not '$1'" ;;
    esac
    check_ends=$((patience * GPU_CHECK_SECONDS))

    smallest=("$program" bench --cfg "$model" --img 64 --batch-size 2 --steps 1)
    said=$(timeout 120 "${smallest[@]}" --device 0 2>&1) || die "no check can run: $said"
    echo "${said%%$'\n'*}"
    if timeout 120 "${smallest[@]}" --device 1 >/dev/null 2>&1; then gpus=2; fi

    build "$BUILD_DIR" shapes
    rm -rf "$folder"
    mkdir -p "$folder"
    "$BUILD_DIR/shapes" "$folder/shapes" "$images" "$((images / 4))" "$side" >/dev/null
    run_parts
}
