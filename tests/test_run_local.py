import os
import runpy
import shutil
import subprocess
import types
from unittest import mock

import pytest
from helpers import ROOT, put


def test_options_go_to_the_command_that_knows_them():
    divide_flags = runpy.run_path(str(ROOT / "scripts/whole_job.py"))["divide_flags"]
    assert divide_flags(["--verbose", "--run", "r"]) == (["--verbose"], ["--verbose", "--run", "r"])
    assert divide_flags(["--size", "32", "--model=tutorial", "--seed", "3", "--steps", "5", "--force"]) == (
        ["--size", "32", "--seed", "3", "--force"],
        ["--model=tutorial", "--seed", "3", "--steps", "5"],
    )


@pytest.mark.parametrize(
    "program, script, message",
    [
        ("uname", "echo Plan9", "builds only for Linux on x86_64"),
        ("python3", '[ "$1" = -V ] && echo Python 3.10.0', "3.11 to 3.13 is needed, and python3 is Python 3.10.0"),
    ],
)
def test_an_unsupported_machine_is_told_so(tmp_path, program, script, message):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    put(tmp_path / "bin" / program, f"#!/bin/sh\n{script}\n").chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "PYTHON": "python3"}
    done = subprocess.run(
        [shutil.copy(ROOT / "run_local.sh", tmp_path)], env=environment, capture_output=True, text=True
    )
    assert (done.returncode, (tmp_path / ".venv").exists()) == (1, False)
    assert message in done.stderr


def test_photos_get_the_photo_model_unless_it_cannot_be_had(monkeypatch, capsys):
    model_for = runpy.run_path(str(ROOT / "scripts/whole_job.py"))["model_for"]
    photos, digits = (types.SimpleNamespace(has_large_images=is_large, target="class") for is_large in (True, False))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: "cached")
    assert (model_for(photos, []), model_for(digits, []), model_for(photos, ["--model", "default"])) == (
        ["--model=photo"],
        [],
        [],
    )
    assert model_for(types.SimpleNamespace(has_large_images=True, target="boxes"), []) == []
    monkeypatch.setattr("huggingface_hub.hf_hub_download", mock.Mock(side_effect=ConnectionError))
    assert model_for(photos, []) == [] and "the default CNN instead" in capsys.readouterr().err


def test_pips_settings_reach_uv_or_else_pip_is_used():
    script = runpy.run_path(str(ROOT / "scripts/install_project.py"))
    listing = ":env:.index-url='https://b/simple'\nglobal.index-url='https://a'\ninstall.find-links='\\n/x\\n/y'\nlist.format='json'"
    settings = script["settings_in"](listing)
    assert script["for_uv"](settings) == (
        ["--find-links=/x", "--find-links=/y"],
        {"UV_DEFAULT_INDEX": "https://b/simple"},
    )
    assert script["for_uv"](settings | {"client-cert": "/me.pem"}) is None
