#!/usr/bin/env bash
# Trains under Slurm. On preemption, or five minutes before its time is up, it saves and queues itself again.
#   sbatch examples/requeue.sbatch --config job.toml --out /shared/run
#SBATCH --nodes=2 --ntasks-per-node=8 --gpus-per-node=8 --time=4:00:00
#SBATCH --requeue --open-mode=append --signal=USR1@300

# Preemption sends SIGTERM to this script as well as to the ranks, and the script must outlive their save.
trap : TERM
srun --mpi=pmix sherd train "$@" --resume
status=$?
((status == 75)) || exit "$status"
scontrol requeue "$SLURM_JOB_ID"
