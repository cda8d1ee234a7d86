#!/bin/sh
# Usage, from the directory that holds cluster/: sbatch cluster/slurm/driver.sbatch COMMAND...
# This job holds the scheduler and the driver, so its time must cover the workers' wait in the queue.
# To submit runs and collect them later, let COMMAND be: sleep infinity
#SBATCH --job-name=dcv-driver
#SBATCH --output=dcv-driver-%j.log
#SBATCH --cpus-per-task=2
#SBATCH --mem=6G
#SBATCH --time=12:00:00

export DASK_CONFIG="$PWD/cluster/dask.yaml"
exec python cluster/slurm/launch.py "$@"
