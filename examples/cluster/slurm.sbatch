#!/bin/bash
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8

# A job that brings its own daemons, on a cluster that has none. Submit it from a shared directory.
set -euo pipefail

certs=$PWD/certs-$SLURM_JOB_ID
port=$((20000 + SLURM_JOB_ID % 10000))
head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
dyn-prof certs "$certs" --hosts "$SLURM_JOB_NODELIST"
echo "to profile: dyn-prof profile --hosts '$SLURM_JOB_NODELIST' --port $port --certs-dir $certs"

# Slurm ends this step with the job.
srun --overlap dyn-prof daemon --bind 0.0.0.0 --port "$port" --certs-dir "$certs" &

srun --overlap torchrun --nnodes "$SLURM_NNODES" --nproc-per-node 8 \
    --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint "$head:29500" train.py
