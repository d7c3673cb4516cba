#!/usr/bin/env bash
# Runs any reshard command on all the job's tasks:
#
#   sbatch --nodes=4 slurm/reshard.sbatch convert /ckpt/step1000 /ckpt/step1000-w48 --shards 48
#   sbatch --array=0-7 slurm/reshard.sbatch batch /ckpt/run '/evals/step{step}' --to hf
#
# Slurm sends SIGUSR1 before the time limit. reshard then stops at a block boundary, and the job is requeued to go on
# from there. scancel sends SIGTERM, which requeues nothing.
#
#SBATCH --job-name=reshard
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=2
#SBATCH --mem-per-cpu=512M
#SBATCH --time=01:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# The site's MPI type holds if it has one.
if [[ -z ${SLURM_MPI_TYPE:-} ]] && scontrol show config | grep -E '^MpiDefault *= (none|\(null\))' >/dev/null; then
  export SLURM_MPI_TYPE=pmix
fi

warned=
trap 'warned=yes; kill -USR1 "${step:-}" 2>/dev/null || true' USR1
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" "${RESHARD:-reshard}" "$@" &
step=$!

# A trapped signal ends the wait, but not the step.
while kill -0 "$step" 2>/dev/null; do wait "$step" || true; done
status=0
wait "$step" || status=$?
# One task of an array has the whole array's id as its own.
job=$SLURM_JOB_ID
if [[ ${SLURM_ARRAY_TASK_ID:-} ]]; then job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID; fi
if [[ $warned && $status != 0 ]]; then scontrol requeue "$job"; fi
exit "$status"
