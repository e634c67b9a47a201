#!/usr/bin/env bash
# Fetches Beam's runners into .runners, and runs tests/runners on them: check_runners.sh [prism] [flink] [spark]
# Prism needs Go. Flink and Spark need Java 17 and Maven. Further arguments go to pytest.
# With SeaweedFS, vde-switch and vde-wirefilter, Flink also runs as a cluster on several test hosts.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
scripts/install.sh test onnx s3
home=$PWD/.runners
runners=()
while [[ ${1:-} =~ ^(prism|flink|spark)$ ]]; do runners+=("$1"); shift; done
[[ ${#runners[@]} != 0 ]] || runners=(prism flink spark)

for runner in "${runners[@]}"; do
  if [[ $runner == prism ]]; then
    beam=$(.venv/bin/python -c 'import importlib.metadata as m; print(m.version("apache-beam"))')
    [[ -x $home/prism ]] || GOBIN=$home go install "github.com/apache/beam/sdks/v2/go/cmd/prism@v$beam"
  else
    [[ -e $home/$runner/job-server.jar ]] ||
      mvn -q -B -f scripts/job_server.xml "-P$runner" "-Doutput=$home/$runner" dependency:copy-dependencies jar:jar
    needs_workers=true
  fi
done

if [[ ${needs_workers:-} ]]; then  # They get the package as a user installs it, and nothing of the checkout.
  [[ -e $home/workers ]] || .venv/bin/python -m venv "$home/workers"
  .venv/bin/python -m pip install --quiet uv
  .venv/bin/python -m uv pip install --quiet --python "$home/workers/bin/python" --constraint constraints.txt \
    --compile-bytecode --reinstall-package shardmill ".[onnx,s3]"
fi

# The runners listen on every interface, without a password. So they get a network that has only loopback.
export SHARDMILL_RUNNERS=${runners[*]}
exec unshare --map-root-user --net --uts \
  sh -c 'ip link set lo up && hostname localhost && exec "$@"' - .venv/bin/python -m pytest -q tests/runners "$@"
