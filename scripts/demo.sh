# shellcheck shell=bash
# From nothing to a trained detector: draw, train on 2 ranks, interrupt, resume, validate.

DEMO_TRAIN_IMAGES=768
DEMO_VAL_IMAGES=64
DEMO_IMAGE_SIDE=96
DEMO_EPOCHS=16
DEMO_BATCH=16
DEMO_EPOCHS_BEFORE_STOP=3
DEMO_MAP50_FLOOR=0.5

heading() {
    printf '\n== %s\n' "$*"
}

epochs_done() { # RESULTS_CSV
    if [[ -f $1 ]]; then tail -n +2 "$1" | wc -l; else echo 0; fi
}

train_until_interrupted() { # RESULTS_CSV COMMAND...
    local trainer status=0
    "${@:2}" &
    trainer=$!
    # shellcheck disable=SC2064 # the id is wanted as it is now
    trap "kill $trainer 2>/dev/null" EXIT
    while kill -0 "$trainer" 2>/dev/null && (($(epochs_done "$1") < DEMO_EPOCHS_BEFORE_STOP)); do
        sleep 0.2
    done
    if kill -0 "$trainer" 2>/dev/null; then
        heading "Interrupting it with SIGTERM"
        kill -TERM "$trainer"
    fi
    wait "$trainer" || status=$?
    trap - EXIT
    ((status == 143)) || die "training ended with code $status, not with SIGTERM's 143"
}

# The overall figure comes before those of the classes.
overall_map50() { # METRICS_JSON
    awk -v RS='[,{}]' -F: '$1 ~ /"mAP50"/ { print $2 + 0; exit }' "$1"
}

is_above() { # NUMBER FLOOR
    awk -v got="$1" -v floor="$2" 'BEGIN { exit !(got + 0 > floor) }'
}

run_demo() {
    local demo=$BUILD_DIR/demo yolodist=$BUILD_DIR/yolodist-cpu map50
    local data=$demo/shapes/data.yaml run=$demo/train/exp
    local placement=(--device cpu --nproc-per-node 2)
    build "$BUILD_DIR" yolodist-cpu shapes
    rm -rf "$demo"
    mkdir -p "$demo"

    heading "Drawing a dataset"
    "$BUILD_DIR/shapes" "$demo/shapes" "$DEMO_TRAIN_IMAGES" "$DEMO_VAL_IMAGES" "$DEMO_IMAGE_SIDE"

    heading "Training from scratch on 2 ranks"
    train_until_interrupted "$run/results.csv" "$yolodist" train --data "$data" \
        --weights '' --cfg yolov5n.yaml --img "$DEMO_IMAGE_SIDE" --batch-size "$DEMO_BATCH" \
        --epochs "$DEMO_EPOCHS" --hyp examples/shapes-hyp.yaml \
        --project "$demo/train" --name exp "${placement[@]}"

    heading "Resuming"
    "$yolodist" train --resume "$run/weights/last.pt" "${placement[@]}"

    heading "Validating"
    "$yolodist" val --data "$data" --weights "$run/weights/best.pt" --img "$DEMO_IMAGE_SIDE" \
        --project "$demo/val" --name exp "${placement[@]}"
    map50=$(overall_map50 "$demo/val/exp/metrics.json")
    is_above "$map50" "$DEMO_MAP50_FLOOR" ||
        die "the demo's mAP50 is ${map50:-missing}, not above $DEMO_MAP50_FLOOR"
    heading "Done in $SECONDS s: mAP50 $map50, weights in ${run#"$PWD/"}/weights"
}
