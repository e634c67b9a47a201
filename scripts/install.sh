#!/usr/bin/env bash
# Makes .venv and installs the project in it with the named extras, unless that has been done.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

fail() { echo "error: $*" >&2; exit 1; }
is_supported() { "$1" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 13))' 2>/dev/null; }

case "$(uname -s) $(uname -m)" in
  "Linux x86_64" | "Darwin arm64") ;;
  *) fail "this is $(uname -s) on $(uname -m), and tfx-bsl has builds only for Linux on x86_64 and macOS on" \
    "Apple silicon. On Windows use WSL 2; elsewhere, an x86_64 container." ;;
esac

if ! .venv/bin/python -c 'import pip' 2>/dev/null; then
  found=
  for python in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
    if is_supported "$python"; then found=$python; break; fi
  done
  [[ $found ]] || fail "Python 3.11 to 3.13 is needed, and ${PYTHON:-python3} is" \
    "$("${PYTHON:-python3}" -V 2>&1 || true). Install one, or name it: PYTHON=/path/to/python3.12 ./run_local.sh"
  "$found" -m venv .venv || fail "$found cannot make a virtual environment. On Debian or Ubuntu, install python3-venv."
fi

# One mark for each extra, which a change to the declared dependencies outdates.
state=$({ pwd; cat setup.py constraints.txt; } | cksum | cut -d' ' -f1)
missing=
for extra in "$@"; do
  [[ -e .venv/installed-$extra-$state ]] || missing+=${missing:+,}$extra
done
if [[ $missing ]]; then
  echo "Installing into .venv, with the extras: $missing. This is done once." >&2
  .venv/bin/python scripts/install_project.py ".[$missing]" >&2
  for extra in "$@"; do touch ".venv/installed-$extra-$state"; done
fi
