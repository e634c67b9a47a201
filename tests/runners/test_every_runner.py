"""Each runner gives what the local one gives. The commands run as a user would run them."""

import json
import signal
import subprocess
import sys
import time

import annotated
import pyarrow.parquet as pq
from helpers import build_on_beam, command, edited, files_under, photo, put, striped_folder

import beam_pipeline
from shardmill.format.manifest import Dataset

OWN_PIPELINE = """
import csv, json, sys
import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from beam_pipeline import Predict, WriteDataset
table, output, model, answers, *flags = sys.argv[1:]
with beam.Pipeline(options=PipelineOptions(flags)) as pipeline:
    rows = pipeline | beam.Create(list(csv.DictReader(open(table))))
    rows | WriteDataset(output, group="owner", size=16)
    predicted = rows | beam.Map(lambda row: row["path"]) | Predict(model)
    lines = predicted | beam.Map(json.dumps) | beam.combiners.ToList()
    lines | beam.Map(lambda lines: open(answers, "w").write("\\n".join(lines)))
"""


def shardmill(*words):
    done = command("-m", "beam_pipeline", *words, "--json")
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def table_of(folder, count):
    """Photos in groups of three, with a near-duplicate in another group."""
    lines = [f"{put(folder / f'{n}.png', photo(n, 48, 48))},{'abc'[n % 3]},{n // 3}" for n in range(count)]
    copy = put(folder / "copy.png", edited(photo(0, 48, 48), "mirrored"))
    return put(folder / "table.csv", "\n".join(["path,label,owner", *lines, f"{copy},a,other"]))


def test_a_first_build_and_a_later_one_with_groups_and_corrections(runner, src, out, tmp_path):
    options = {"group": "owner", "size": 16, "shards": 3}
    for count in (60, 75):
        table, flags = table_of(src, count), [f"--{name}={value}" for name, value in options.items()]
        found = shardmill("build", f"--input={table}", f"--output={out}", *flags, *runner)
        expected = build_on_beam(table, tmp_path / "local", **options)
        assert (found["fingerprint"], found["changes"]) == (expected.fingerprint, expected.changes)
        rows = f"source,action,new_label\n{src}/1.png,drop,\n{src}/2.png,relabel,a"
        options["corrections"] = put(tmp_path / "corrections.csv", rows)
    assert (found["version"], found["relabelled"], found["conflicts"]) == (2, 1, expected.conflicts)
    assert shardmill("verify", out)["ok"]


def test_boxes(runner, src, out, tmp_path):
    found = shardmill("build", f"--input={annotated.coco(src)}", f"--output={out}", *runner)
    assert found["fingerprint"] == build_on_beam(src, tmp_path / "local").fingerprint


def test_predictions(runner, exported, src, out, tmp_path):
    put(striped_folder(src) / "rows/broken.png", b"no image")
    found = shardmill("predict", f"--model={exported}", f"--input={src}", f"--output={out}", *runner)
    expected = beam_pipeline.predict(exported, src, tmp_path / "local")
    assert pq.read_table(found["predictions"]) == pq.read_table(expected["predictions"]) and found["errors"] == 1


def test_the_transforms_in_a_users_pipeline(runner, exported, src, out, tmp_path):
    table, answers = table_of(src, 30), tmp_path / "answers"
    done = command("-c", OWN_PIPELINE, table, out, exported, answers, *runner)
    assert done.returncode == 0, done.stderr[-3000:]
    expected = build_on_beam(table, tmp_path / "local", group="owner", size=16)
    assert Dataset.open(out).manifest.fingerprint == expected.fingerprint
    # The pipeline gives `Predict` bare paths, so the table to compare with has no fields either.
    paths = put(src / "paths.csv", "\n".join(line.partition(",")[0] for line in table.read_text().splitlines()))
    rows = pq.read_table(beam_pipeline.predict(exported, paths, tmp_path / "p")["predictions"]).to_pylist()
    # A table's stamp also covers its cells, and the path is one of those.
    found, wanted = (
        {row["source"]: row | {"stamp": 0} for row in one}
        for one in (map(json.loads, answers.read_text().splitlines()), rows)
    )
    assert found == wanted and len(answers.read_text().splitlines()) == 31


def test_a_refusal_is_the_local_one(runner, pets, out):
    put(pets / "cat/broken é.png", b"no image")
    words = ["-m", "beam_pipeline", "build", f"--input={pets}", f"--output={out}", "--max_rejected=0"]
    there, here = command(*words, *runner), command(*words)
    assert (there.returncode, there.stderr) == (1, here.stderr) and "broken é.png" in here.stderr
    assert not [name for name in files_under(out) if name.startswith("v")]


def test_a_mistyped_flag_is_refused(runner, pets, out):
    done = command("-m", "beam_pipeline", "build", f"--input={pets}", f"--output={out}", "--sise=8", *runner)
    assert (done.returncode, done.stderr) == (2, "error: Unknown argument --sise. Did you mean --size?\n")
    assert not (out / "v1").exists()


def test_ctrl_c_says_what_became_of_the_job(runner, src, out):
    words = [
        sys.executable,
        "-m",
        "beam_pipeline",
        "build",
        f"--input={table_of(src, 300)}",
        "--group=owner",
        f"--output={out}",
        *runner,
    ]
    launcher = subprocess.Popen(
        words, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    while not list(out.glob("v1/.staging-*/*")):
        assert launcher.poll() is None
        time.sleep(0.02)
    launcher.send_signal(signal.SIGINT)
    said, may_go_on = launcher.communicate()[1], "--environment_type=EXTERNAL" in runner
    assert launcher.returncode == 130 and said.count("\n") == 1, said
    assert ("may go on" if may_go_on else "has ended") in said and (out / "v1/.claim").exists() == may_go_on
    assert build_on_beam(src / "table.csv", out, group="owner").records == 301 and shardmill("verify", out)["ok"]


def test_conditions_a_limit_and_a_transform_that_the_workers_cannot_import(runner, src, out, tmp_path):
    put(tmp_path / "code/helper.py", "def upper_half(pixels):\n    return pixels[: len(pixels) // 2]")
    code = put(
        tmp_path / "code/own.py", "import helper\ndef cut(pixels, fields):\n    return helper.upper_half(pixels)"
    )
    for n in range(6):  # Large enough for sketches, and each with a cropped copy.
        put(src / f"{100 + n}.png", photo(("large", n)))
        put(src / f"{200 + n}.png", photo(("large", n))[8:, 10:])
    more = "".join(f"\n{src}/{start + n}.png,a,own{n}" for start in (100, 200) for n in range(6))
    table = put(src / "table.csv", table_of(src, 60).read_text() + more)
    options = {"where": "owner != '3'", "holdout": "owner IN ('4', '5')", "limit": 18, "group": "none"}
    options["transform"] = f"{code}:cut"
    flags = [f"--{name}={value}" for name, value in options.items()]
    found = shardmill("build", f"--input={table}", f"--output={out}", *flags, *runner)
    expected = build_on_beam(table, tmp_path / "local", **options)
    assert (found["fingerprint"], found["conflicts"]) == (expected.fingerprint, expected.conflicts)
    assert found["shapes"]["24x48x3"] and found["dropped"]["limit"] and found["conflicts"]["near_duplicate"]
    code.write_text(code.read_text().replace("helper.upper_half(pixels)", "1 / 0"))
    done = command("-m", "beam_pipeline", "build", f"--output={out}", *runner)
    assert done.returncode == 1 and "in line 3 of" in done.stderr and "Traceback" not in done.stderr
