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

warned=
trap 'warned=yes; kill -USR1 "${step:-}" 2>/dev/null || true' USR1
srun --mpi=pmix --cpus-per-task="$SLURM_CPUS_PER_TASK" "${RESHARD:-reshard}" "$@" &
step=$!

# A trapped signal ends the wait, but not the step.
while kill -0 "$step" 2>/dev/null; do wait "$step" || true; done
status=0
wait "$step" || status=$?
if [[ $warned && $status != 0 ]]; then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$status"
