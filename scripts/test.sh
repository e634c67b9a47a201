#!/usr/bin/env bash
# Sets up .venv and runs the tests. Arguments go to pytest, and --quick leaves only the tests of logic.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
scripts/install.sh test demo heic pretrained litert onnx s3
# The tests start many processes, each of which would compile the source if it may not write bytecode.
.venv/bin/python -m compileall -q beam_pipeline shardmill trainer
exec .venv/bin/python -m pytest -q -n 2 "$@"
