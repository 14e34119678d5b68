#!/bin/bash
# Trains the paper's knee network on 2 nodes with 4 GPUs each:
#   sbatch examples/train.sbatch /shared/fastmri/multicoil_train /shared/runs/knee
# Every node must see both folders. If the job is preempted, or submitted again after its time has
# run out, it goes on from its last checkpoint.
#SBATCH --job-name=unfoldr
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=20
#SBATCH --time=48:00:00
#SBATCH --requeue
set -euo pipefail

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

srun --kill-on-bad-exit torchrun \
    --nnodes "$SLURM_NNODES" --nproc-per-node gpu \
    --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint "$first_node:29500" \
    -m unfoldr train paper-knee --data "$1" -o "$2" \
    --resume --workers 4 --set train.precision=bfloat16
