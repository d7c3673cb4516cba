#!/usr/bin/env bash
# Converts one checkpoint on several nodes. The arguments are those of `reshard convert`:
#
#   sbatch --nodes=4 slurm/convert.sbatch /ckpt/step1000 /ckpt/step1000-w48 --shards 48
#
#SBATCH --job-name=reshard
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=2
#SBATCH --mem-per-cpu=512M
#SBATCH --time=01:00:00
set -euo pipefail

exec srun --mpi=pmix --cpus-per-task="$SLURM_CPUS_PER_TASK" "${RESHARD:-reshard}" convert "$@"
