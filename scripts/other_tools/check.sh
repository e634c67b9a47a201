#!/usr/bin/env bash
# Builds three datasets, and has pycocotools, Ultralytics, Model Garden and TFX read them. Exits 1 if one disagrees.
#
#   scripts/other_tools/check.sh COCO MASKS [FOLDER]
#
# COCO holds images and instances_*.json files, and MASKS holds images and their masks. Each tool gets an environment
# of its own in FOLDER, several GB in all, which a later run reuses. Needs .venv, uv and Python 3.10 and 3.11.
set -euo pipefail
coco=${1:?Give a folder with COCO boxes} masks=${2:?Give a folder with masks}
work=${3:-${TMPDIR:-/tmp}/shardmill-other-tools}
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
root=${here%/scripts/other_tools}

mkdir -p "$work"
if [[ $(cd "$work" && pwd -P)/ == "$root"/* ]]; then
  echo "Give a folder outside the checkout." >&2
  exit 2
fi
data=$(mktemp -d "$work/datasets.XXXXXX")
trap 'rm -rf "$data"' EXIT

build() { "$root/.venv/bin/python" -m beam_pipeline build --input "$1" --output "$data/$2" "${@:3}" >/dev/null; }

environment() { # The name, the version of Python, and the requirements.
  [[ -d $work/$1 ]] || uv venv --quiet --no-project --python "$2" "$work/$1"
  uv pip install --quiet --python "$work/$1/bin/python" "${@:3}"
}

build "$coco" boxes --target=boxes
build "$coco" boxes320 --target=boxes --size=320
build "$masks" masks --target=mask --size=256

environment coco 3.11 pycocotools tfrecord
"$work/coco/bin/python" "$here/coco_boxes.py" "$coco" "$data/boxes" "$data/boxes320"

for layout in yolo coco; do
  "$root/.venv/bin/python" -m beam_pipeline restore "$data/boxes" "$data/$layout" --layout=$layout
done
environment ultralytics 3.11 ultralytics pycocotools
"$work/ultralytics/bin/python" "$here/restored_layouts.py" "$data/boxes" "$data/yolo" "$data/coco"

environment model_garden 3.11 'tf-models-official==2.20.*'
"$work/model_garden/bin/python" "$here/model_garden.py" "$data/boxes" "$data/masks"

# On Linux TFX 1.21 needs glibc 2.39. TFX 1.16 needs Python 3.10, and a Beam of its own time.
environment tfx 3.10 'tfx==1.16.*' 'apache-beam==2.59.*' 'setuptools<80'
"$work/tfx/bin/python" "$here/tfx_import.py" "$data/boxes" "$data/masks"
