#!/bin/bash
# A job that saves before its time runs out, goes back in the queue, and resumes:
#
#     sbatch train.slurm --data data.yaml --weights yolov5s.pt --batch-size 128 --epochs 300
#
# Ask for GPUs with --gpus-per-node. Under --gpus-per-task, device cgroups hide a rank's peers,
# and NCCL fails with "invalid device ordinal".
#SBATCH --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 --cpus-per-task=8
#SBATCH --time=4:00:00 --requeue --open-mode=append --signal=USR1@120

# scancel --full signals this shell too, which must live to requeue the job.
trap : USR1

# Some releases of Slurm do not pass --cpus-per-task on to srun.
srun --kill-on-bad-exit=1 ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \
    yolodist train --name "job$SLURM_JOB_ID" --resume auto "$@"
status=$?

# One task of an array has the array's own id, which would requeue all of them.
job=$SLURM_JOB_ID
if [ -n "$SLURM_ARRAY_JOB_ID" ]; then job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID; fi
if [ "$status" = 138 ]; then scontrol requeue "$job"; fi # 128 + SIGUSR1
exit "$status"
