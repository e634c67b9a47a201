"""--transform, from the build to every way of predicting."""

import functools
import json
import re

import annotated
import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import SHORT, build, command, index, noise, pixels_of, put, read_with_tensorflow, run, splits, stripes

import beam_pipeline
import trainer
from shardmill import Predictor, ShardmillError, Skip, UsageError
from shardmill.images.transforms import Transform

CODE = """
import shardmill
from margins import MARGIN

def _cut(pixels, left):
    return pixels[:, left : left + 16]

def crop(pixels, fields):
    if pixels.max() == 0:
        raise shardmill.Skip("it is black")
    return _cut(pixels, fields["left"] + MARGIN)
"""


def scene(label, seed, left):
    """The stripes of the label lie at `left`, between those of the other label."""
    other = stripes({"rows": "columns", "columns": "rows"}[label], (seed, "other"))
    return np.hstack([*[other] * (left // 16), stripes(label, seed), *[other] * (2 - left // 16)])


def scenes(folder, count=40, seed=0):
    lines = ["path,label,left,site,taken"]
    for n in range(count):
        label, left = ["rows", "columns"][n % 2], n % 3 * 16
        put(folder / f"{n}.png", scene(label, (seed, n), left) * (n != 7))
        lines.append(f"{n}.png,{label},{left},{['north', 'south'][n // 2 % 2]},2026-{1 + n % 5:02}-{10 + n % 17}")
    return put(folder / "t.csv", "\n".join(lines))


def code_in(folder, text=CODE):
    put(folder / "margins.py", "MARGIN = 0")
    return f"{put(folder / 'prepare.py', text)}:crop"


def inverted(pixels, fields):
    return 255 - pixels


def test_the_records_hold_the_result_under_the_originals_name_and_digest(src, out, tmp_path):
    table = scenes(src)
    manifest = build(table, out, transform=code_in(tmp_path), near_duplicates=False)
    build(table, tmp_path / "plain", near_duplicates=False)
    assert manifest.dropped == {"transform": 1}
    assert [row["reason"] for row in index(out) if row["reason"]] == ["the transform skipped it: it is black"]
    assert splits(out, "digest").keys() < splits(tmp_path / "plain", "digest").keys()
    for record in read_with_tensorflow(out):
        n = int(record["source"][:-4])
        assert np.array_equal(pixels_of(record), stripes(["rows", "columns"][n % 2], (0, n)))


def test_an_edit_to_the_code_or_to_a_field_makes_a_new_version(src, out, tmp_path):
    table = scenes(src, 6)
    build(table, out, transform=code_in(tmp_path))
    assert re.search(r"transform: .*prepare.py:crop\ntransform_hash: \"?\w{16}", (out / "v1/recipe.yaml").read_text())
    code_in(tmp_path, CODE.replace("def crop", "# A comment.\ndef crop"))
    assert build(None, out).version == 1
    code_in(tmp_path, CODE.replace("left + 16", "left + 8"))
    edited = build(None, out)
    assert (edited.version, list(edited.shapes)) == (2, ["16x8x3"]) and "code has changed" in edited.notes[0]
    table.write_text(table.read_text().replace("0.png,rows,0", "0.png,rows,16"))
    assert build(None, out).changes["changed"] == 1
    assert np.array_equal(
        pixels_of(min(read_with_tensorflow(out), key=lambda one: one["source"])), scene("rows", (0, 0), 0)[:, 16:24]
    )
    assert list(build(None, out, transform="auto").shapes) == ["16x48x3"]


def test_the_hash_follows_all_that_a_function_rests_on():
    def cropping(margin):
        return lambda pixels, fields: pixels[margin:]

    functions = [cropping(1), cropping(2), inverted, *(functools.partial(np.roll, axis=axis) for axis in (0, 1))]
    assert len({Transform(one).code_hash for one in functions}) == 5 and Transform(cropping(1)) == Transform(
        cropping(1)
    )


def test_copies_are_found_in_the_originals(src, out):
    for n in range(6):
        put(src / f"a/{n}.png", noise(n // 2, 20, 20))
    manifest = build(src, out, transform=lambda pixels, fields: pixels[:1, :1] * 0)
    assert manifest.conflicts == {"duplicate": 6} and len({row["cluster"] for row in index(out)}) == 3


def test_an_exception_names_the_picture_and_the_users_line(src, out, tmp_path):
    scenes(src, 6)
    code_in(tmp_path, CODE.replace('"left"', '"right"'))
    done = command(
        "-m", "beam_pipeline", "build", f"--input={src}", f"--output={out}", f"--transform={tmp_path}/prepare.py:crop"
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr and not (out / "manifest.json").exists()
    assert re.search(r"on \d.png, in line 11 of .*prepare.py \(return _cut.*KeyError.* label, left", done.stderr)


@pytest.mark.parametrize(
    "result", [None, np.zeros((4, 4, 3)), np.zeros((0, 4, 3), np.uint8), np.zeros((4, 4, 2), np.uint8)]
)
def test_a_result_that_is_no_picture_is_refused(pets, out, result):
    with pytest.raises(ShardmillError, match="must return a uint8 array"):
        build(pets, out, transform=lambda pixels, fields: result)


@pytest.mark.parametrize("name", ["nowhere:crop", "json:nothing", "crop"])
def test_a_wrong_name_is_refused(pets, out, name):
    with pytest.raises(UsageError, match="cannot be imported|module:function"):
        build(pets, out, transform=name)


def test_boxes_need_a_result_of_the_same_size(src, out):
    with pytest.raises(ShardmillError, match="from 120x80 into 120x79"):
        build(annotated.voc(src), out, transform=lambda pixels, fields: pixels[1:])
    build(src, out, transform=lambda pixels, fields: pixels | 1, size=60)
    annotated.assert_boxes_fit(out)


def test_a_transform_that_skips_everything_stops_the_build(pets, out):
    def skipping(pixels, fields):
        raise Skip

    with pytest.raises(ShardmillError, match="skipping drops all"):
        build(pets, out, transform=skipping)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A dataset, a run and an export with the transform, and an inbox."""
    home = tmp_path_factory.mktemp("transformed")
    build(scenes(home / "images", 80), home / "data", transform=code_in(home), near_duplicates=False)
    assert trainer.cli.main(["train", f"--data={home}/data", f"--run={home}/run", *SHORT, "--verbose"]) == 0
    trainer.export(home / "run", home / "model.onnx")
    scenes(home / "inbox", 9, seed=1)
    return home


def test_every_way_of_predicting_applies_it_or_refuses(home, tmp_path):
    model, name, image = home / "model.onnx", f"{home}/prepare.py:crop", scene("rows", "new", 32)
    ways = [
        lambda **given: Predictor(model, **given)(image, fields={"left": 32})["label"],
        lambda **given: trainer.predict(home / "run", image, fields={"left": 32}, **given)[0]["label"],
        lambda **given: pq.read_table(
            beam_pipeline.predict(model, home / "inbox/t.csv", tmp_path, **given)["predictions"]
        )["predicted"][2].as_py(),
    ]
    for way in ways:
        assert way(transform=name) == "rows"
        with pytest.raises(UsageError, match="Give it as --transform=(prepare|.*/prepare.py):crop"):
            way()
        with pytest.raises(UsageError, match="is not that of"):
            way(transform=inverted)


def test_a_model_without_a_transform_refuses_one(exported):
    with pytest.raises(UsageError, match="trained without a transform"):
        Predictor(exported, transform=inverted)


def test_a_saved_model_takes_no_files(home, tmp_path):
    import tensorflow as tf

    loaded = tf.saved_model.load(trainer.export(home / "run", tmp_path / "1")["path"])
    assert list(loaded.signatures["serving_default"].structured_input_signature[1]) == ["pixels"]


def test_a_dataset_with_another_transform_is_not_evaluated(home, out):
    build(home / "images/t.csv", out)
    with pytest.raises(ShardmillError, match="Build that with the model's transform"):
        trainer.evaluate(home / "run", out)


def test_each_slice_has_its_count_and_its_interval(home, capsys):
    text = run(capsys, "evaluate", "--run", home / "run", "--by", "site", "--by", "taken")[1]
    metrics, table = (
        json.loads((home / "run/metrics.json").read_text()),
        pq.read_table(home / "run/predictions.parquet"),
    )
    by_site, by_time = metrics["slices"]["site"], metrics["slices"]["taken"]
    assert {row["value"]: row["examples"] for row in by_site} == table.to_pandas().site.value_counts().to_dict()
    assert {row["value"] for row in by_time} <= {f"2026-0{month}" for month in range(1, 6)} and len(by_time) > 2
    assert all("confidence_interval" in row for row in by_site) and str(table["taken"].type) == "timestamp[us]"
    for shown in (text, (home / "run/report.html").read_text()):
        assert "By site" in shown and "By taken" in shown and shown.count("95% interval") == 3


def test_the_fields_of_an_inbox_reach_the_predictions_and_the_saved_labels(home, page, out, tmp_path):
    from test_review import save

    inbox, name = scenes(tmp_path / "inbox", 9, seed=1), f"{home}/prepare.py:crop"
    beam_pipeline.predict(home / "model.onnx", inbox, tmp_path / "predicted", transform=name)
    inbox.write_text(inbox.read_text().replace("0.png,rows,0,north", "0.png,rows,16,west"))
    summary = beam_pipeline.predict(home / "model.onnx", inbox, tmp_path / "predicted", transform=name)
    rows = {row["source"]: row for row in pq.read_table(summary["predictions"]).to_pylist()}
    assert (summary["unchanged"], rows["0.png"]["site"], rows["0.png"]["predicted"]) == (7, "west", "columns")
    assert (rows["7.png"]["site"], rows["7.png"]["error"]) == ("south", "the transform skipped it: it is black")
    page.goto(f"file://{summary['report']}")
    page.locator(".card", has_text="/2.png").get_by_text("Accept").click()
    (tmp_path / "labels").mkdir()
    save(page, tmp_path / "labels")
    build([home / "images/t.csv", tmp_path / "labels"], out, transform=name)
    (record,) = (one for one in read_with_tensorflow(out) if one["source"].startswith(b"labels/"))
    assert (record["site"], record["left"], record["taken"]) == (b"south", 32, b"2026-03-12")
    assert np.array_equal(pixels_of(record), stripes("rows", (1, 2)))


def test_a_recipe_gives_the_paths_of_an_inbox_their_fields(exported, src, tmp_path):
    for site in ("north", "south"):
        put(src / f"{site}/0.png", stripes("rows", site))
    recipe = put(tmp_path / "inbox.yaml", 'input: images\nparts: [{files: "{site}/*"}]')
    summary = beam_pipeline.predict(exported, None, tmp_path / "predicted", recipe=recipe)
    assert pq.read_table(summary["predictions"])["site"].to_pylist() == ["north", "south"]


@pytest.mark.parametrize(
    "code",
    [
        "from PIL import ImageFilter\nused = ImageFilter.GaussianBlur(%d)",
        "import re\nused = re.compile('%d')",
        "import datetime\nused = datetime.date(2026, 1, %d)",
        "import pandas\nused = pandas.Series({'north': %d})",
        "import dataclasses\n@dataclasses.dataclass(slots=True)\nclass Box:\n    side: int\nused = Box(%d)",
        "import functools\nclass used:\n    @functools.cached_property\n    def side(self): return %d",
        "import functools\n@functools.wraps(len)\ndef used(): return %d",
        "import functools\n@functools.cache\ndef used(): return %d",
        "used = lambda site: site in {'north', 'east', 'south', '%d'}",
    ],
)
def test_the_hash_follows_an_edit_to_any_kind_of_object(tmp_path, code):
    def code_hash(name, number):
        file = put(tmp_path / name / "own.py", code % number + "\ndef crop(pixels, fields):\n    return used")
        return Transform(f"{file}:crop").code_hash

    assert code_hash("first", 1) == code_hash("same", 1) != code_hash("edited", 2)


def test_an_object_of_a_script_is_the_same_transform_in_each_build(pets, out, tmp_path):
    script = f"""
import beam_pipeline
class Crop:
    def __call__(self, pixels, fields):
        return pixels[1:] if fields["label"] in {{"cat", "dog", "owl"}} else pixels
print([beam_pipeline.build({str(pets)!r}, {str(out)!r}, workers=1, transform=Crop()).version for _ in range(2)])
"""
    assert [command(put(tmp_path / "script.py", script)).stdout for _ in range(2)] == ["[1, 1]\n"] * 2
    with pytest.raises(UsageError, match="was given from Python"):
        build(None, out)


def test_an_own_module_must_be_imported_at_the_top(pets, out, tmp_path):
    with pytest.raises(UsageError, match="imports your module margins"):
        build(pets, out, transform=code_in(tmp_path, "def crop(pixels, fields):\n    import margins"))
