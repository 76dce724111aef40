#!/usr/bin/env bash
# Starts Ray on a Slurm allocation and runs `curation run` there, with this script's arguments:
#   sbatch --nodes=4 --gpus-per-node=4 infra/slurm.sh astabrief --input /shared/logs --corpus /shared/corpus --out /shared/store
# Activate the environment that has curation first. Its variables, keys among them, reach every node.
#SBATCH --job-name=curation
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --requeue
set -euo pipefail

port=$((20000 + SLURM_JOB_ID % 10000))
head=$(hostname --ip-address | cut -d' ' -f1)
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')  # Other users can reach these ports.
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

# This script runs on the first node. Slurm ends every process below when it exits.
ray start --head --node-ip-address="$head" --port="$port" --temp-dir="/tmp/ray-$SLURM_JOB_ID" --include-dashboard=false
if ((SLURM_JOB_NUM_NODES > 1)); then
  others=$((SLURM_JOB_NUM_NODES - 1))
  srun --nodes="$others" --ntasks="$others" --exclude="$SLURMD_NODENAME" --no-kill \
    ray start --address="$head:$port" --block &
fi

# Nodes that are still starting are used as they join.
curation run "$@" --ray "$head:$port"
