"""The gate, and the script that runs a whole night."""

import os
import shutil
import subprocess
import sys

from helpers import ROOT, build, put, run, striped_folder, stripes


def test_a_worse_model_never_replaces_the_one_in_use(src, tmp_path):
    def night(train_flags):
        settings = {
            "SHARDMILL_PYTHON": sys.executable,
            "BUILD_FLAGS": "--size=16 --workers=1",
            "TRAIN_FLAGS": train_flags,
        }
        words = [ROOT / "deploy/night.sh", src, tmp_path / "work space"]
        return subprocess.run(words, env=os.environ | settings, capture_output=True, text=True)

    striped_folder(src)
    done = night("--preset=quick --steps=30 --batch_size=16")
    assert done.returncode == 0, done.stderr
    put(src / "rows/new.png", stripes("rows", "new"))
    done = night("--model=tutorial --steps=1 --image_size=1")
    assert done.returncode == 3 and "FAILED" in done.stdout, done.stderr
    done = night("")
    assert done.returncode == 0 and "Nothing changed" in done.stdout
    assert os.readlink(tmp_path / "work space/model.onnx") == "models/v1.onnx"


def test_the_gate_judges_only_images_that_neither_run_has_seen(trained, tmp_path, capsys):
    old = shutil.copytree(trained[0] / "run", tmp_path / "old")
    build(trained[0] / "images", tmp_path / "data", size=16, split="60/20/20")
    run(capsys, "train", "--data", tmp_path / "data", "--run", tmp_path / "new", "--init", old, "--steps=1")
    words = ["compare", old, tmp_path / "new"]
    status, text, _ = run(capsys, *words, "--max_drop=0.5", "--split=test")
    assert status == 0 and "that a run has seen are left out" in text and "Passed" in text
    status, _, errors = run(capsys, *words, "--max_drop=0.5", "--split=train")
    assert status == 1 and "cannot judge" in errors
    assert run(capsys, *words, "--max_drop=1")[0] == run(capsys, *words[:2], "--max_drop=0")[0] == 2
