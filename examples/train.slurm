#!/bin/bash
# A job that saves before its time runs out, goes back in the queue, and resumes:
#
#     sbatch train.slurm --data data.yaml --weights yolov5s.pt --batch-size 128 --epochs 300
#
#SBATCH --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 --cpus-per-task=8
#SBATCH --time=4:00:00 --requeue --open-mode=append --signal=USR1@120

srun --kill-on-bad-exit=1 yolodist train --name "job$SLURM_JOB_ID" --resume auto "$@"
status=$?
if [ "$status" = 138 ]; then scontrol requeue "$SLURM_JOB_ID"; fi # 128 + SIGUSR1
exit "$status"
