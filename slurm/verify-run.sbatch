#!/usr/bin/env bash
# Compares each complete step of a run with what `reshard batch` has made of it, and fails if any differs or is missing.
# The options are those of `reshard verify`. A JUnit report for each step goes into the folder reshard-reports.
#
#   sbatch --dependency=afterany:JOB slurm/verify-run.sbatch /ckpt/run '/evals/step{step}' --only model
#
#SBATCH --job-name=reshard-verify
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=2
#SBATCH --mem-per-cpu=512M
#SBATCH --time=01:00:00
set -euo pipefail
run=$1 pattern=$2
shift 2
# The site's MPI type holds if it has one.
if [[ -z ${SLURM_MPI_TYPE:-} ]] && scontrol show config | grep -E '^MpiDefault *= (none|\(null\))' >/dev/null; then
  export SLURM_MPI_TYPE=pmix
fi
reshard=(srun --cpus-per-task="$SLURM_CPUS_PER_TASK" "${RESHARD:-reshard}")

# $RESHARD_STEPS holds the options by which the batch chose its steps, such as --every.
read -ra choice <<<"${RESHARD_STEPS:-}"
steps=$("${reshard[@]}" batch "$run" "$pattern" "${choice[@]}" --task 0/1 --list)
mkdir -p reshard-reports
status=0
while IFS=$'\t' read -r step source output; do
  echo "step $step"
  "${reshard[@]}" verify "$source" "$output" --junit "reshard-reports/step$step.xml" "$@" </dev/null || status=1
done <<<"$steps"
exit "$status"
