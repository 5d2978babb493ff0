#!/bin/bash
# sbatch docker/slurm.sbatch SLIDES RESULTS
# The image comes from: apptainer build pathseg.sif docker-daemon://pathseg:latest
# Eight tasks share the slides. After a time limit, submit the same line again to go on.
#SBATCH --job-name=pathseg
#SBATCH --array=1-8
#SBATCH --cpus-per-task=4
#SBATCH --mem=4G
#SBATCH --time=04:00:00

set -eu
exec apptainer run --containall --bind "$1:/in:ro" --bind "$2:/out" pathseg.sif \
    segment /in --workers "$SLURM_CPUS_PER_TASK"
