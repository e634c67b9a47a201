import json
import os
import re

import pytest
from helpers import build_on_beam, command, put, smooth

import shardmill
from beam_pipeline.cli import main
from shardmill import commands

WATCHED = """
import runpy, sys
def refuse(event, arguments):
    # urllib3 binds ::1 once at import, to see whether there is IPv6.
    assert not (event == "socket.bind" and arguments[1][0] != "::1"), arguments
sys.addaudithook(refuse)
try:
    runpy.run_module(sys.argv.pop(1), run_name="__main__")
finally:
    print("loaded:", [name for name in ("apache_beam", "tensorflow", "keras") if name in sys.modules])
"""


def test_a_build_is_quiet_opens_no_port_and_loads_no_tensorflow(pets, out):
    put(pets / "cat/large.jpg", smooth(0, 600, 800))
    put(pets / "cat/bad.jpg", b"")
    done = command("-c", WATCHED, "beam_pipeline", "build", "--input", pets, "--output", out, "--runner=DirectRunner")
    assert (done.returncode, done.stderr) == (0, "")
    for expected in ("21 records", "total     15     6", "Rejected: 1", "--size=224", "Next: shardmill train"):
        assert expected in done.stdout
    assert done.stdout.endswith("loaded: ['apache_beam']\n")
    for words in (["inspect", out], ["verify", out], ["restore", out, out.with_name("back")]):
        assert command("-c", WATCHED, "beam_pipeline", *words).stdout.endswith("loaded: []\n")


@pytest.mark.parametrize("verb", commands.VERBS)
def test_help_begins_with_an_example_and_loads_nothing_heavy(verb):
    done = command("-c", WATCHED, "shardmill", verb, "--help")
    assert re.match(f"Examples?:\n  shardmill {verb} ", done.stdout) and done.stdout.endswith("loaded: []\n")


@pytest.mark.parametrize(
    "words, status, expected",
    [
        ("--version", 0, f"shardmill {shardmill.__version__}"),
        ("--help", 0, "  restore   Turn records"),
        ("trian", 2, "Did you mean train?"),
        ("build --input a --output b --hold_out x", 2, "Did you mean --holdout?"),
        ("night --input a --workspace b --epoch 3", 2, "Did you mean --epochs?"),
        ("predict --model pets.onnx cat.jpg", 2, "shardmill predict --run runs/first"),
        ("predict --run missing --input a --output b", 2, "give an export as --model"),
        ("predict --run=missing cat.jpg", 1, "missing"),
    ],
)
def test_one_command_answers_at_once(words, status, expected, tmp_path):
    done = command("-c", WATCHED, "shardmill", *words.split(), cwd=tmp_path)
    assert done.returncode == status and expected in done.stdout + done.stderr
    assert done.stdout.endswith("loaded: []\n") and not list(tmp_path.iterdir())


def test_a_local_command_skips_the_extras_of_beam_and_still_reaches_gcs(pets, bucket):
    script = "import sys; from beam_pipeline.cli import main; main(); print('google.cloud.bigquery' in sys.modules)"
    done = command("-c", script, "build", "--input", pets, "--output", bucket, "--workers=2")
    assert "20 records" in done.stdout and done.stdout.endswith("False\n"), done.stderr


def test_a_program_that_calls_build_keeps_the_whole_of_beam(pets, out):
    script = "import sys, beam_pipeline; beam_pipeline.build(*sys.argv[1:])\nfrom apache_beam.io import WriteToBigQuery"
    assert command("-c", script, pets, out).returncode == 0


def test_json(pets, out, capsys):
    for published in (True, False):
        assert main(["build", f"--input={pets}", f"--output={out}", "--workers=1", "--json=true"]) == 0
        result = json.loads(capsys.readouterr().out)
        assert (result["published"], result["splits"]["train"]["records"]) == (published, 14)


def test_verbose_gives_a_line_for_each_phase(pets, out, capsys):
    assert main(["build", f"--input={pets}", f"--output={out}", "--workers=1", "--verbose"]) == 0
    phases = re.findall(r"^(List|Ingest|Plan|Write|Publish): ", capsys.readouterr().err, re.MULTILINE)
    assert phases == ["List", "Ingest", "Plan", "Write", "Publish"]


def test_a_switch_may_stand_before_a_path(pets, out, capsys):
    build_on_beam(pets, out)
    for words in (["--json", str(out)], [str(out), "--json"], ["--json", "true", str(out)]):
        assert main(["verify", *words]) == 0
        assert json.loads(capsys.readouterr().out)["ok"]


@pytest.mark.parametrize(
    "flag, message",
    [
        ("--shard=3", "Did you mean --shards?"),
        ("--num_worker=3", "Did you mean --workers? An option of Beam"),
        ("--num_worker=3 --runner=DirectRunner", "Did you mean --num_workers?"),
        ("--split=70/20", "add up to 100"),
        ("--size=big", "such as 224"),
        ("--labels=(", "valid regex"),
        ("--max_rejected=0.1", "a share such as 10%"),
        ("--group=patient", "(?P<group>...)"),
        ("--runner=Nonsense", "--runner is not available"),
        ("--direct_running_mode=multi_processing --runner=direct", "Use --workers"),
        ("--input=az://bucket", "gs://BUCKET/PATH"),
        ("--dry_run=true --runner=direct", "would ignore it"),
        ("stray", "Unknown argument stray"),
    ],
)
def test_wrong_usage(pets, out, capsys, flag, message):
    assert main(["build", f"--input={pets}", f"--output={out}", "--workers=1", *flag.split()]) == 2
    assert message in capsys.readouterr().err
    assert not out.exists()


@pytest.mark.parametrize(
    "words, message",
    [
        ("predict cat.jpg", "predict takes a run and some images"),
        ("predict --runner=direct --num_workers=2", "predict takes a run and some images"),
        ("predict --modle m.onnx", "Unknown argument --modle. Did you mean --model?"),
        ("predict --model=m.onnx --input=a --output=b stray", "Unknown argument stray"),
        ("night --workspace=w --steps 3 --epoch 2", "Unknown argument --epoch. Did you mean --epochs? An option of"),
        ("night --workspace=w --output=b", "--output does not apply to a night"),
        ("verify a --runner=direct", "Unknown argument --runner."),
    ],
)
def test_wrong_usage_of_the_other_verbs(capsys, words, message):
    assert main(words.split()) == 2
    assert message in capsys.readouterr().err


def test_an_ascii_terminal(src, out):
    put(src / "猫/0.png")
    words = ["-m", "beam_pipeline", "build", "--input", src, "--output", out, "--workers=1"]
    done = command(*words, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, "\\u732b" in done.stdout) == (0, True)
