# shellcheck shell=bash
# Runs examples/train.slurm under a real Slurm of two nodes, with a requeue and an array. The cluster
# lives in private pid, mount, network and host name namespaces, and ends with the check.

SLURM_CHECK_WAIT_SECONDS=180
SLURM_CHECK_TRAINING=(--data shapes/data.yaml --weights '' --cfg yolov5n.yaml --img 64
    --batch-size 8 --epochs 99999 --patience 0 --noplots --noval)

slurm_write_configuration() {
    mkdir state spool-node0 spool-node1 dev
    printf '127.0.0.1 localhost\n10.9.0.1 node0\n10.9.0.2 node1\n' >hosts
    # The nodes claim what the example asks for. Their GPUs are null devices.
    local gpu
    for gpu in 0 1 2 3; do mknod "dev/gpu$gpu" c 1 3; done
    echo "Name=gpu File=$PWD/dev/gpu[0-3]" >gres.conf
    echo "CgroupPlugin=cgroup/v1" >cgroup.conf # version 2's needs systemd
    cat >slurm.conf <<EOF
ClusterName=check
SlurmctldHost=node0
SlurmUser=root
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool-%n
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
GresTypes=gpu
NodeName=node[0-1] CPUs=64 Gres=gpu:4
PartitionName=all Nodes=ALL Default=YES State=UP
EOF
}

slurm_await() { # WHAT COMMAND...
    local deadline=$((SECONDS + SLURM_CHECK_WAIT_SECONDS))
    until "${@:2}" 2>/dev/null; do
        if ((SECONDS > deadline)); then
            tail -n 20 ./*.log ./*.out >&2 || true
            die "waited in vain for $1"
        fi
        sleep 0.2
    done
}

slurm_nodes_are_idle() {
    [[ $(sinfo --noheader --format='%D %T') == "2 idle" ]]
}

slurm_start_cluster() {
    local node1
    hostname node0
    mount --bind hosts /etc/hosts
    mount -t tmpfs -o mode=755 tmpfs /run
    mkdir /run/munge
    mungekey --create --keyfile /run/munge/key
    munged --force --key-file /run/munge/key --log-file /run/munge/log --seed-file /run/munge/seed

    unshare --net --uts sh -c 'hostname node1 && touch node1.ready && exec sleep infinity' &
    node1=$!
    slurm_await "the second node" test -f node1.ready
    ip link add near type veth peer name far netns "$node1"
    printf 'link set lo up\naddress add 10.9.0.1/24 dev near\nlink set near up\n' | ip -batch -
    printf 'link set lo up\naddress add 10.9.0.2/24 dev far\nlink set far up\n' |
        nsenter --target "$node1" --net ip -batch -

    slurmctld -D >slurmctld.log 2>&1 &
    slurmd -D -N node0 >node0.log 2>&1 &
    nsenter --target "$node1" --net --uts slurmd -D -N node1 >node1.log 2>&1 &
    slurm_await "two idle nodes" slurm_nodes_are_idle
}

slurm_job_is() { # JOB STATE
    [[ $(squeue --noheader --array --states=all --jobs="$1" --format=%T) == "$2" ]]
}

slurm_await_state() { # JOB STATE
    slurm_await "job $1 to be $2" slurm_job_is "$1" "$2"
}

slurm_await_output() { # JOB TEXT
    slurm_await "'$2' from job $1" grep -qF -- "$2" "slurm-$1.out"
}

# A requeued job would wait for two minutes. Started at once, slurmd takes it for the one it killed.
slurm_check_resumes() { # JOB
    slurm_await_state "$1" PENDING
    slurm_await_output "$1" "interrupted and saved"
    scontrol update JobId="$1" StartTime=now+4
    slurm_await_output "$1" "Resuming runs/train/job"
}

slurm_check_requeue() {
    local job
    heading "Four ranks on two nodes save, are requeued and resume"
    job=$(sbatch --parsable --ntasks-per-node=2 train.slurm "${SLURM_CHECK_TRAINING[@]}" --device cpu)
    slurm_await_output "$job" "Joining 4 ranks from Slurm"
    slurm_await_output "$job" "seconds:"
    [[ $(stat -c %a "$XDG_CONFIG_HOME/yolodist/token") == 600 ]] || die "the job made no secret"
    scancel --full --signal=USR1 "$job"
    slurm_check_resumes "$job"
    scancel "$job"
    slurm_await_state "$job" CANCELLED
}

# The task that starts last has the array's own id.
slurm_check_array() {
    local array task
    heading "A task of an array requeues itself alone"
    array=$(sbatch --parsable --array=0-2 --nodes=1 --ntasks-per-node=2 --gpus-per-node=1 \
        train.slurm "${SLURM_CHECK_TRAINING[@]}" --device cpu)
    for task in 0 1 2; do slurm_await_output "${array}_$task" "seconds:"; done
    scancel "${array}_0"
    slurm_await_state "${array}_0" CANCELLED
    scancel --signal=USR1 "${array}_2"
    slurm_check_resumes "${array}_2"
    slurm_job_is "${array}_0" CANCELLED || die "the cancelled task came back"
    if ! slurm_job_is "${array}_1" RUNNING || grep -q interrupted "slurm-${array}_1.out"; then
        die "another task was stopped too"
    fi
    scancel "$array"
}

slurm_check_idle_gpus() {
    local job
    heading "A job that cannot open its GPUs fails, and is not requeued"
    job=$(sbatch --parsable --ntasks-per-node=1 --gpus-per-node=1 train.slurm "${SLURM_CHECK_TRAINING[@]}")
    slurm_await_state "$job" FAILED
    slurm_await_output "$job" "was given a GPU"
}

# As process 1 of the new namespaces, in the scratch folder.
slurm_check_inside() {
    export PATH=$PWD/bin:$PATH SLURM_CONF=$PWD/slurm.conf HOME=$PWD XDG_CONFIG_HOME=$PWD/config
    unset YOLODIST_TOKEN
    slurm_write_configuration
    slurm_start_cluster
    slurm_check_requeue
    slurm_check_array
    slurm_check_idle_gpus
    heading "Passed under $(sinfo --version)"
}

slurm_check() (
    local tool scratch
    export PATH=$PATH:/usr/sbin:/sbin
    ((EUID == 0)) || die "slurm-check needs root, for its namespaces"
    for tool in slurmctld slurmd sbatch munged ip unshare nsenter; do
        command -v "$tool" >/dev/null ||
            die "slurm-check needs $tool; Debian has all in slurmctld, slurmd, slurm-client," \
                "munge, iproute2 and util-linux"
    done
    build "$BUILD_DIR" yolodist-cpu shapes
    scratch=$(mktemp -d) # not under the build folder: the path of a socket must be short
    # shellcheck disable=SC2064 # the path is wanted as it is now
    trap "rm -rf ${scratch@Q}" EXIT
    install -D "$BUILD_DIR/yolodist-cpu" "$scratch/bin/yolodist"
    cp examples/train.slurm "$scratch"
    cd "$scratch" || exit
    "$BUILD_DIR/shapes" shapes 16 4 64
    {
        declare -p "${!SLURM_CHECK_@}"
        # shellcheck disable=SC2046 # one word for each function
        declare -f die heading $(compgen -A function slurm_)
    } >check.sh
    unshare --pid --fork --kill-child --mount-proc --net --uts \
        bash -euo pipefail -c 'source ./check.sh; slurm_check_inside'
)
