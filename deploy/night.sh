#!/usr/bin/env bash
# One night: build; if there is a new version, train; gate; export. docs/scheduling.md describes it.
#   night.sh INPUT WORKSPACE [STEP]
# WORKSPACE/model.onnx is the model in use. The exit status is 3 if the new model is worse, and that one stays.
set -euo pipefail
input=${1:?Usage: night.sh INPUT WORKSPACE [STEP]} workspace=${2:?Give a folder for the dataset and the models.}
python=${SHARDMILL_PYTHON:-$(dirname "${BASH_SOURCE[0]}")/../.venv/bin/python}
read -ra build_flags <<<"${BUILD_FLAGS:---size=224}"
read -ra train_flags <<<"${TRAIN_FLAGS:---model=photo}"
NOTHING_NEW=99  # Airflow skips the later tasks on this status.
mkdir -p "$workspace"/{corrections,verdicts}

# A version has a verdict once it is exported or refused. Until then, each night takes it up again.
version() { "$python" -c 'import json, sys; print("v%d" % json.load(sys.stdin)["version"])' <"$workspace/data/manifest.json"; }

step_build() {
  "$python" -m beam_pipeline build --input="$input" --output="$workspace/data" \
    --corrections="$workspace/corrections" "${build_flags[@]}" || return
  [[ ! -e $workspace/verdicts/$(version) ]] || return $NOTHING_NEW
}

step_train() {
  "$python" -m trainer train --data="$workspace/data/$(version)" --run="$workspace/runs/$(version)" "${train_flags[@]}"
}

step_gate() {
  [[ -L $workspace/model.onnx ]] || return 0
  local in_use status=0
  in_use=$(basename "$(readlink "$workspace/model.onnx")" .onnx)
  "$python" -m trainer compare "$workspace/runs/$in_use" "$workspace/runs/$(version)" \
    --max_drop="${MAX_DROP:-0.01}" || status=$?
  if ((status == 3)); then
    echo refused >"$workspace/verdicts/$(version)"
    echo "The model of $(version) is worse, so that of $in_use stays in use." >&2
  fi
  return $status
}

step_export() {
  local model=models/$(version).onnx
  [[ -e $workspace/$model ]] || "$python" -m trainer export --run="$workspace/runs/$(version)" --output="$workspace/$model"
  ln -sfn "$model" "$workspace/.next.onnx"
  mv -f "$workspace/.next.onnx" "$workspace/model.onnx"  # In one step, so that a reader always finds a model.
  echo exported >"$workspace/verdicts/$(version)"
}

if [[ ${3:-} ]]; then
  "step_$3"
else
  step_build || exit $(($? == NOTHING_NEW ? 0 : $?))
  step_train
  step_gate
  step_export
fi
