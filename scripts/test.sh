#!/usr/bin/env bash
# Sets up .venv and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
scripts/install.sh test demo heic pretrained litert onnx
exec .venv/bin/python -m pytest -q -n 2 "$@"
