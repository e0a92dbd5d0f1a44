#!/bin/bash
# sbatch deployments/train.slurm WORKDIR
# First run `vocoder prepare CONFIG`, with training.num_nodes and training.devices as below.
# Afterwards `vocoder run CONFIG` exports and scores the model.
# Options given to sbatch override these. Each rank also writes WORKDIR/logs/rankN.log.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --mem=64G
#SBATCH --time=24:00:00
#SBATCH --signal=USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

step() { vocoder status "$1" --json | python -c 'import json, sys; print(json.load(sys.stdin)["step"])'; }
before=$(step "$1") || exit 1
export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK

# Some releases of srun do not take --cpus-per-task from sbatch.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit python -P -m vocoderlib.training "$1" && exit 0

# SIGUSR1 makes the ranks save and exit with 1, as a crash or a stall does. Requeue while that makes progress.
[ "$(step "$1")" -gt "$before" ] && scontrol requeue "$SLURM_JOB_ID"
exit 1
