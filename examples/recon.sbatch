#!/bin/bash
# Reconstructs a folder of scans with 16 processes of 4 cores each:
#   sbatch examples/recon.sbatch /shared/scans /shared/pictures
# Every node must see both folders. If the job is preempted, or submitted again after its time has
# run out, it passes over the scans that are done.
#SBATCH --job-name=unfoldr
#SBATCH --ntasks=16
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail

export OMP_NUM_THREADS="$SLURM_CPUS_PER_TASK"
srun --cpus-per-task "$SLURM_CPUS_PER_TASK" unfoldr recon "$1" -o "$2" --format nii.gz
