#!/usr/bin/env bash
# One night, as `shardmill night` runs it, with the options in BUILD_FLAGS, TRAIN_FLAGS and MAX_DROP.
#   night.sh INPUT WORKSPACE [STEP]      STEP is build, train, gate or export. docs/scheduling.md describes it.
set -euo pipefail
input=${1:?Usage: night.sh INPUT WORKSPACE [STEP]} workspace=${2:?Give a folder for the dataset and the models.}
python=${SHARDMILL_PYTHON:-$(dirname "${BASH_SOURCE[0]}")/../.venv/bin/python}
exec "$python" -m beam_pipeline.night "$input" "$workspace" "${3:-}"
