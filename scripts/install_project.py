"""Installs the project into the running environment: python scripts/install_project.py REQUIREMENT

uv is several times as fast as pip, but does not read pip's settings. So they are translated. If there is one that
cannot be, or uv fails, pip does the work.
"""

import ast
import os
import subprocess
import sys

PIP = [sys.executable, "-m", "pip"]
LISTS = {"extra-index-url", "find-links", "constraint", "trusted-host"}  # uv has flags of the same names.
VARIABLES = {
    "cert": "SSL_CERT_FILE",
    "proxy": "ALL_PROXY",
    "timeout": "UV_HTTP_TIMEOUT",
    "default-timeout": "UV_HTTP_TIMEOUT",
    "index-url": "UV_DEFAULT_INDEX",
}
HARMLESS = {
    "disable-pip-version-check",
    "progress-bar",
    "quiet",
    "verbose",
    "no-color",
    "no-input",
    "root-user-action",
    "require-virtualenv",
    "break-system-packages",
    "retries",
}


def settings_in(listing: str) -> dict[str, str]:
    """What applies to `pip install`, from the output of `pip config list`."""
    lines = [line.partition("=") for line in listing.splitlines()]
    found = {}
    for section in ("global.", "install.", ":env:."):  # A later one outranks an earlier one.
        found |= {
            key.removeprefix(section): ast.literal_eval(value) for key, _, value in lines if key.startswith(section)
        }
    return found


def for_uv(settings: dict[str, str]) -> tuple[list[str], dict[str, str]] | None:
    """The flags and the environment variables that say the same."""
    if settings.keys() - LISTS - VARIABLES.keys() - HARMLESS:
        return None
    flags = [f"--{name}={value}" for name in sorted(LISTS) for value in settings.get(name, "").split()]
    return flags, {variable: settings[name] for name, variable in VARIABLES.items() if name in settings}


def main(requirement: str) -> int:
    wanted = ["install", "--quiet", "--constraint", "constraints.txt", "--editable", requirement]
    listing = subprocess.run([*PIP, "config", "list"], capture_output=True, text=True).stdout
    translated = for_uv(settings_in(listing))
    if translated and subprocess.call([*PIP, "install", "--quiet", "uv"], stderr=subprocess.DEVNULL) == 0:
        flags, variables = translated
        # As pip does, take the best version from any index.
        uv = [sys.executable, "-m", "uv", "pip", *wanted, "--no-config", "--index-strategy=unsafe-best-match", *flags]
        if os.environ.get("PYTHONDONTWRITEBYTECODE"):  # Then every start would compile TensorFlow anew.
            uv.append("--compile-bytecode")
        if subprocess.call([*uv, "--python", sys.executable], env=os.environ | variables) == 0:
            return 0
        print("uv failed, so pip is tried. It takes a few minutes.", file=sys.stderr)
    return subprocess.call([*PIP, *wanted])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
