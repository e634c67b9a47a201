"""Each file of a workspace is lost or damaged in turn. The night recovers, or names a step that works."""

import contextlib
import io
import json
import re
import shutil
from pathlib import Path

import pytest
from helpers import index, put
from test_night import BUILD, TRAIN, add_pictures, coloured, compare_and_swap, run_in_this_process, save_labels

import beam_pipeline.cli
from beam_pipeline.night.commands import Commands
from beam_pipeline.sources.read.saved_labels import digest_of
from shardmill import Predictor

DAMAGES = {
    "deleted": Path.unlink,
    "cut": lambda path: replace(path, path.read_bytes()[: path.stat().st_size // 2]),
    "zeroed": lambda path: replace(path, bytes(path.stat().st_size)),
}
STATE = "state.json nights.json report.html model.onnx models/v1.onnx models/v1.onnx.json".split()
RUN = "run.json model.keras history.json metrics.json predictions.parquet trained_on.npy".split()
PREDICTIONS = [f"predictions/{name}" for name in ("summary.json", "predictions.parquet", "report.html")]
FILES = [*STATE, *PREDICTIONS, *(f"runs/{run}/{name}" for run in ("v1", "v2") for name in RUN)]


def replace(path, content):
    path.unlink()
    path.write_bytes(content)


def night(home, *flags):
    words = ["night", f"--input={home}/images", f"--workspace={home}/space", f"--inbox={home}/inbox", *BUILD, *TRAIN]
    with contextlib.redirect_stderr(errors := io.StringIO()):
        return beam_pipeline.cli.main([*words, *flags]), errors.getvalue()


def night_following_advice(home, *flags):
    status, errors = night(home, *flags)
    if status in (0, 3):
        return status
    steps = r"to go on, delete (\S+)\. |overwrite (\S+), which it did not write\. Move|(\S+) already holds"
    (path,) = filter(None, (re.findall(steps, errors) or [[pytest.fail(errors)]])[0])
    shutil.rmtree(path) if Path(path).is_dir() else Path(path).unlink()
    status, errors = night(home, *flags)
    assert status in (0, 3), errors
    return status


def answer_for_red(home):
    return Predictor(home / "space/model.onnx")(coloured("red", "new"))["label"]


@pytest.fixture(scope="module")
def refused(tmp_path_factory):
    """A good model is in use, and one that has learnt swapped classes is refused. Gives the folder, and a backup."""
    home, backup = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("backup") / "home"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Commands, "start_and_wait", run_in_this_process)
        add_pictures(home / "images", range(20))
        for number in range(3):
            put(home / f"inbox/{number}.png", coloured("green", number))
        assert night(home)[0] == 0
        compare_and_swap(home / "images/red", home / "images/blue")
        assert night(home)[0] == 3
        yield home, shutil.copytree(home / "space", backup, symlinks=True)


@pytest.fixture
def home(refused):
    shutil.rmtree(refused[0] / "space")
    shutil.copytree(refused[1], refused[0] / "space", symlinks=True)
    return refused[0]


@pytest.mark.parametrize(("name", "damage"), [(name, list(DAMAGES)[place % 3]) for place, name in enumerate(FILES)])
def test_the_good_model_stays_until_a_person_accepts_the_other(home, name, damage):
    DAMAGES[damage](home / "space" / name)
    night_following_advice(home, "--keep=1")
    assert answer_for_red(home) == "red"
    assert night_following_advice(home, "--accept") == 0 and answer_for_red(home) == "blue"


@pytest.mark.parametrize("also_lost", ["model.onnx", "nights.json"])
def test_a_copy_without_links_or_state_keeps_its_model_and_its_run(home, also_lost):
    link = home / "space/model.onnx"
    replace(link, link.read_bytes())
    for name in ("state.json", also_lost):
        (home / "space" / name).unlink()
    assert night(home, "--keep=1")[0] == 3 and link.is_symlink() and answer_for_red(home) == "red"
    assert (home / "space/runs/v1/model.keras").exists()


def test_a_person_may_point_the_link_at_an_earlier_model(home):
    assert night(home, "--accept")[0] == 0
    (home / "space/model.onnx").unlink()
    (home / "space/model.onnx").symlink_to("models/v1.onnx")
    assert night(home)[0] == 0 and answer_for_red(home) == "red"


@pytest.mark.parametrize("form", ["relative", "further field", "csv"])
def test_labels_in_another_form_do_not_turn_digests_into_classes(home, form):
    picture, labels = home / "inbox/0.png", home / "space/labels"
    save_labels(labels / "labels-1.jsonl", home / "inbox", **{"0": "green"})
    row = json.loads((labels / "labels-1.jsonl").read_text())
    if form == "csv":
        (labels / "labels-1.jsonl").unlink()
        put(labels / "mine.csv", f"path,label,digest\n{picture},green,{digest_of(str(picture))}")
    else:
        row |= {"path": "../../inbox/0.png"} if form == "relative" else {"note": "sure"}
        put(labels / "labels-1.jsonl", json.dumps(row))
    assert night(home)[0] == 3
    present = {row["source"]: row["label"] for row in index(home / "space/data") if row["status"] == "present"}
    assert set(present.values()) == {"red", "green", "blue"}
    assert [label for source, label in present.items() if source.startswith("labels/")] == ["green"]
