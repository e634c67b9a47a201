#!/usr/bin/env bash
# Runs deploy/airflow_dag.py under Airflow 3 for four nights: the first, no change, an equal model and a worse one.
#   airflow_nights.sh ENVIRONMENT      a virtual environment with apache-airflow. The checkout needs the test extras.
set -euo pipefail
export PATH=$(realpath "$1")/bin:$PATH
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export AIRFLOW_HOME=$work/airflow AIRFLOW__CORE__DAGS_FOLDER=$work/dags AIRFLOW__CORE__LOAD_EXAMPLES=false
export AIRFLOW_VAR_SHARDMILL_CHECKOUT=$PWD AIRFLOW_VAR_SHARDMILL_INPUT=$work/images
export AIRFLOW_VAR_SHARDMILL_WORKSPACE=$work/workspace
mkdir "$work/dags" && cp deploy/airflow_dag.py "$work/dags"
airflow db migrate >/dev/null 2>&1

# Takes the images in each class, the flags of train, the task's expected state and the model that must be in use.
night() {
  PYTHONPATH=tests .venv/bin/python -c 'import helpers, sys; helpers.striped_folder(sys.argv[1], int(sys.argv[2]))' "$work/images" "$1"
  AIRFLOW_VAR_SHARDMILL_OPTIONS=${2:+"--size=16 --inbox=$work/images/rows $2"} airflow dags test shardmill_night >"$work/log" 2>&1 || true
  found="$(python -c 'import sqlite3, sys
rows = dict(sqlite3.connect(sys.argv[1]).execute("select task_id, state from task_instance order by run_id"))
print(rows["night"])' "$AIRFLOW_HOME/airflow.db") $(readlink "$work/workspace/model.onnx")"
  echo "$found"
  [[ $found == "$3 models/$4.onnx" ]] || { cat "$work/log"; exit 1; }
}
good="--model=default --preset=quick --steps=30 --batch_size=16"
night 30 "$good" success v1
night 30 "$good" success v1
night 32 "$good" success v2
night 34 "--model=tutorial --steps=1 --image_size=1" failed v2
