"""A job server and workers that have lives of their own."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import tenacity
from helpers import build_on_beam, command, files_under, label_folders, striped_folder
from s3_server import free_ports

import trainer
from beam_pipeline.cli import main
from shardmill import ShardmillError
from shardmill.format.manifest import Dataset


@pytest.mark.parametrize("module", ["ingest", "write.shards"])
def test_a_killed_worker_publishes_nothing_wrong(flink, worker_pool, src, out, tmp_path, module):
    expected, trigger = (
        build_on_beam(label_folders(src, a=40, b=40), tmp_path / "local", shards=4),
        tmp_path / "trigger",
    )
    trigger.symlink_to(f"beam_pipeline.steps.{module}")
    with worker_pool(PYTHONPATH=str(Path(__file__).with_name("dying_worker")), KILL_IN=str(trigger)) as workers:
        with pytest.raises(ShardmillError, match="did not finish the job"):
            build_on_beam(src, out, shards=4, beam_args=flink + workers)
        assert not trigger.is_symlink() and "manifest.json" not in files_under(out)
        assert build_on_beam(src, out, shards=4, beam_args=flink + workers).fingerprint == expected.fingerprint
    assert main(["verify", str(out)]) == 0
    assert not [name for name in files_under(out) if "/." in name]


def test_with_retries_a_killed_worker_changes_nothing(flink, worker_pool, src, out, tmp_path):
    expected, trigger = (
        build_on_beam(label_folders(src, a=40, b=40), tmp_path / "local", shards=4),
        tmp_path / "trigger",
    )
    trigger.symlink_to("beam_pipeline.steps.write.shards")
    retries = ["--number_of_execution_retries=2", "--execution_retry_delay=100"]
    with worker_pool(PYTHONPATH=str(Path(__file__).with_name("dying_worker")), KILL_IN=str(trigger)) as workers:
        assert (
            build_on_beam(src, out, shards=4, beam_args=flink + workers + retries).fingerprint == expected.fingerprint
        )
    assert not trigger.is_symlink() and main(["verify", str(out)]) == 0


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGKILL])
def test_a_job_outlives_its_launcher_and_keeps_its_claim(flink, worker_pool, pets, out, tmp_path, sent):
    with worker_pool() as workers:
        words = [sys.executable, "-m", "beam_pipeline", "build", f"--input={pets}", f"--output={out}", *flink, *workers]
        launcher = subprocess.Popen(words)
        while not list(out.glob("v1/.staging-*/*")):
            assert launcher.poll() is None
            time.sleep(0.02)
        launcher.send_signal(sent)
        launcher.wait()
        with pytest.raises(ShardmillError, match="could not be used|rejected"):  # It gets as far as clearing leftovers.
            broken = label_folders(tmp_path / "broken", a=1, b=1)
            (broken / "a/0.png").write_bytes(b"no image")
            build_on_beam(broken, out, max_rejected=0)
        for attempt in tenacity.Retrying(wait=tenacity.wait_fixed(0.5), stop=tenacity.stop_after_delay(300)):
            with attempt:
                assert not (out / "v1/.claim").exists()
    assert Dataset.open(out).manifest.fingerprint == build_on_beam(pets, tmp_path / "local").fingerprint


@pytest.mark.parametrize("hidden", ["input", "output"])
def test_workers_that_lack_a_folder_say_so(flink, worker_pool, pets, out, hidden):
    out.mkdir()
    folder = {"input": pets, "output": out}[hidden]
    with_empty_mount = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', folder]
    with worker_pool(*with_empty_mount) as workers, pytest.raises(ShardmillError, match=f"cannot reach {folder},"):
        build_on_beam(pets, out, beam_args=flink + workers)
    assert "manifest.json" not in files_under(out)


def test_a_job_server_that_is_not_there(pets, out):
    flags = ["--runner=PortableRunner", f"--job_endpoint=localhost:{free_ports(1)[0]}", "--job_server_timeout=1"]
    done = command("-m", "beam_pipeline", "build", f"--input={pets}", f"--output={out}", *flags)
    assert done.returncode == 1 and done.stderr.startswith("error: Beam did not start the job")
    assert not (out / "v1").exists()


def test_from_images_in_s3_to_a_model(flink, worker_pool, s3_server, s3_bucket, tmp_path):
    images, data = striped_folder(f"{s3_bucket}/images"), f"{s3_bucket}/data"
    with worker_pool() as workers, pytest.raises(ShardmillError, match="Set AWS_PROFILE"):
        build_on_beam(images, data, size=16, beam_args=flink + workers)
    with worker_pool(**s3_server.environment) as workers:
        found = build_on_beam(images, data, size=16, beam_args=flink + workers)
    assert (
        found.fingerprint == build_on_beam(striped_folder(tmp_path / "images"), tmp_path / "local", size=16).fingerprint
    )
    assert trainer.train(data, f"{s3_bucket}/run", preset="quick", steps=30, batch_size=16)["accuracy"] > 0.9
