#!/bin/bash
# A search that goes on through time limits and preemption. Its arguments go to `evolve search`:
#
#   sbatch experiments/clusters/search.sbatch --dataset cifar10 --trials 500
#
#SBATCH --job-name=evolve
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=16
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append

# A requeued job keeps its id, so --resume creates the run once and continues it ever after.
evolve search --out "runs/slurm-$SLURM_JOB_ID" --resume "$@" &
search=$!

# USR1 says that the time limit is near. On scancel or preemption SLURM sends TERM to every
# process, so this shell need only stay. After preemption it requeues the job itself.
trap 'out_of_time=1; kill -TERM "$search"' USR1
trap : TERM

# A trapped signal ends `wait` early, while trials are still checkpointing.
while kill -0 "$search" 2>/dev/null; do wait "$search"; done
wait "$search"
status=$?

if [[ $out_of_time && $status == 130 ]]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
