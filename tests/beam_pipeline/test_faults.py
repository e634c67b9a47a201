import errno
import functools
import itertools
import os
import re
import shutil
import subprocess
import sys
import threading

import pytest
from helpers import ROOT, build_on_beam, command, files_under, label_folders, put, rejects, wait_for_child

from beam_pipeline.dataset import versions
from beam_pipeline.engine import transforms
from beam_pipeline.steps import ingest
from beam_pipeline.steps.publish import report
from beam_pipeline.tools import verify
from shardmill import ShardmillError
from shardmill.format import tfrecord
from shardmill.format.manifest import Dataset
from shardmill.storage import local as local_storage


@pytest.fixture
def second_night(pets, out):
    build_on_beam(pets, out)
    put(pets / "cat/new.png")


def assert_recovers(pets, out):
    assert not verify.verify(out).problems
    assert build_on_beam(pets, out).records == 21
    assert not verify.verify(out).problems
    assert {name for name in files_under(out) if "/." in f"/{name}"} == {".build.lock", ".publish.lock", ".swap.lock"}
    assert all((folder / "manifest.json").exists() for folder in out.glob("v*"))


@pytest.mark.usefixtures("second_night")
def test_a_kill_at_every_moment(pets, out, tmp_path):
    """A kill leaves the folder as it is at that moment, so each moment is copied and then built into."""
    moments, watching = {}, [True]

    def copy_the_moment(event, arguments):
        changes = watching[0] and event in ("os.rename", "os.link", "os.remove")
        if changes and str(arguments[0]).startswith(f"{out}/") and os.path.exists(arguments[0]):
            # Moments that differ only in the number of their scratch files count as one.
            names = frozenset(re.sub("[0-9a-f]{16,}", "", name) for name in files_under(out))
            state = event, names, (out / "manifest.json").read_bytes()
            if state not in moments:
                moments[state] = shutil.copytree(out, tmp_path / f"moment{len(moments)}")

    sys.addaudithook(copy_the_moment)
    build_on_beam(pets, out)
    watching[0] = False
    assert {Dataset.open(moment).manifest.version for moment in moments.values()} == {1, 2}
    for moment in moments.values():
        assert_recovers(pets, moment)


@pytest.mark.usefixtures("second_night")
@pytest.mark.parametrize("name, status", [("SIGKILL", -9), ("SIGINT", 130), ("SIGTERM", 130)])
def test_real_signals(pets, out, name, status):
    ended = command(ROOT / "tests/faulty_build.py", name, 4, "build", "--workers=2", "--input", pets, "--output", out)
    assert (ended.returncode, "Traceback" in ended.stderr) == (status, False)
    assert Dataset.open(out).manifest.version == 1
    assert_recovers(pets, out)


@pytest.mark.usefixtures("second_night")
def test_a_dead_worker(pets, out):
    words = [sys.executable, "-m", "beam_pipeline", "build", "--workers=2", "--input", pets, "--output", out]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        wait_for_child(process, "popen_loky").kill()
        errors = process.communicate(timeout=120)[1]
    assert (process.returncode, errors.startswith("error: A worker process died")) == (1, True)
    assert_recovers(pets, out)


@pytest.mark.usefixtures("second_night")
def test_a_full_disk(pets, out, monkeypatch):
    write = tfrecord.write
    with monkeypatch.context() as patch, open("/dev/full", "wb", buffering=0) as full:
        patch.setattr(tfrecord, "write", lambda file, *rest: write(full, *rest))
        with pytest.raises(ShardmillError, match="No space left on device"):
            build_on_beam(pets, out)
    assert not (out / "v2").exists()
    assert_recovers(pets, out)


def test_a_file_that_vanishes(pets, out, monkeypatch):
    read = ingest.read

    def after_it_vanished(job, table):
        if "cat/3.png" in table["source"].to_pylist():
            (pets / "cat/3.png").rename(pets / ".away")
        return read(job, table)

    with monkeypatch.context() as patch:
        patch.setattr(ingest, "read", after_it_vanished)
        build_on_beam(pets, out)
    assert "vanished" in rejects(out)["cat/3.png"]
    (pets / ".away").rename(pets / "cat/3.png")
    assert build_on_beam(pets, out).records == 20


@pytest.mark.parametrize("failures", [2, 99])
def test_a_storage_error_is_retried_and_never_a_reject(pets, out, monkeypatch, failures):
    attempts, really_open = itertools.count(), os.open

    def flaky(path, flags, *arguments, **settings):
        is_hint = flags & os.O_NONBLOCK  # The read-ahead ignores errors, so it must not use any up.
        if str(path).endswith("cat/3.png") and not is_hint and next(attempts) < failures:
            raise OSError(errno.EIO, "Input/output error", path)
        return really_open(path, flags, *arguments, **settings)

    monkeypatch.setattr(os, "open", flaky)
    monkeypatch.setattr(local_storage, "RETRY_PAUSES", (0, 0, 0))
    if failures == 2:
        assert build_on_beam(pets, out).records == 20
    else:
        with pytest.raises(ShardmillError, match="Storage failed.*cat/3.png"):
            build_on_beam(pets, out)


@pytest.mark.usefixtures("second_night")
def test_every_step_run_twice(pets, out, tmp_path, monkeypatch):
    expected = build_on_beam(pets, shutil.copytree(out, tmp_path / "once")).fingerprint

    def twice(step):
        @functools.wraps(step)
        def repeated(job, element):
            first = list(step(job, element))
            list(step(job, element))
            return first

        return repeated

    start = transforms._StepTransform.__init__
    monkeypatch.setattr(
        transforms._StepTransform, "__init__", lambda self, step, *rest, **more: start(self, twice(step), *rest, **more)
    )
    assert build_on_beam(pets, out).fingerprint == expected
    assert_recovers(pets, out)


@pytest.mark.usefixtures("second_night")
def test_a_second_build_at_once_fails_and_touches_nothing(pets, out, monkeypatch):
    write = tfrecord.write
    seen = []

    def while_writing(*arguments):
        if not seen:
            before = files_under(out)
            seen.append(command("-m", "beam_pipeline", "build", "--workers=1", "--input", pets, "--output", out))
            assert files_under(out) == before
        return write(*arguments)

    monkeypatch.setattr(tfrecord, "write", while_writing)
    assert build_on_beam(pets, out).version == 2
    assert (seen[0].returncode, "Another build is writing" in seen[0].stderr) == (1, True)


def test_a_claim_without_a_lock_is_cleared_only_when_old(src, out, monkeypatch):
    elsewhere = versions.claim(str(out), 32 * "a", holds_lock=False)
    assert build_on_beam(label_folders(src, a=2, b=2), out).version == 2
    assert versions.is_held(elsewhere)
    monkeypatch.setattr(versions, "STALE_AFTER_SECONDS", 0)
    build_on_beam(src, out)
    assert not (out / "v1").exists()


@pytest.mark.usefixtures("second_night")
def test_an_interrupt_during_publishing_deletes_nothing_published(pets, out, monkeypatch):
    claims, claim, page = [], versions.claim, report.page
    launcher = threading.Thread(target=lambda: versions.release(claims[0]))
    with monkeypatch.context() as patch:
        patch.setattr(versions, "claim", lambda *arguments: claims.append(claim(*arguments)) or claims[0])
        patch.setattr(report, "page", lambda *arguments: launcher.start() or launcher.join(1) or page(*arguments))
        assert build_on_beam(pets, out).version == 2
    launcher.join()
    assert_recovers(pets, out)


def test_a_late_write_by_a_failed_first_build_is_cleared(pets, out):
    put(out / f"v1/.staging-{'0' * 32}/late", b"x")
    assert build_on_beam(pets, out).records == 20
    assert not list(out.glob("v*/.staging*"))


def test_ctrl_c_in_a_terminal_also_reaches_the_workers_and_gives_one_line(pets, out):
    script = """
import os, signal, sys
from beam_pipeline.cli import main
from beam_pipeline.steps.plan import guards
signal.signal(signal.SIGINT, signal.default_int_handler)
guards.enough_was_read = lambda *_: os.killpg(0, signal.SIGINT)
sys.exit(main())
"""
    ended = command("-c", script, "build", "--workers=2", "--input", pets, "--output", out, start_new_session=True)
    assert (ended.returncode, ended.stderr) == (130, "Interrupted. Run the same command to try again.\n")
