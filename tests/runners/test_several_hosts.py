"""A Flink cluster whose two task managers, launcher and S3 server each have a host, and share no folder."""

import concurrent.futures
import json
import os
import shutil
import tempfile
import types
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import tenacity
from helpers import build_on_beam, label_folders, put, striped_folder
from hosts import Network

import beam_pipeline

HOME = Path(__file__).parents[2] / ".runners"
OPENED = [f"--add-opens=java.base/{name}=ALL-UNNAMED" for name in ("java.lang", "java.nio", "java.util", "sun.nio.ch")]
MEMORY = {"task.heap.size": 512, "task.off-heap.size": 64, "framework.heap.size": 128, "framework.off-heap.size": 128}
MEMORY |= {"network.min": 256, "network.max": 256, "managed.size": 256, "jvm-metaspace.size": 256}
MEMORY |= {"jvm-overhead.min": 192, "jvm-overhead.max": 192}
COPY = """
import sys
from shardmill import storage
source, target = sys.argv[1:]
for entry in storage.at(source).walk(source):
    storage.write(f"{target}/{entry.name}", storage.read(f"{source}/{entry.name}"))
"""
LIST = "import sys; from shardmill import storage; print(*(one.name for one in storage.at('s3://').walk(sys.argv[1])))"
patiently = tenacity.retry(wait=tenacity.wait_fixed(1), stop=tenacity.stop_after_delay(180), reraise=True)


def start_flink(host, program, manager, **settings):
    settings |= {"jobmanager.rpc.address": manager.address, "rest.address": manager.address}
    settings |= {"heartbeat.interval": 2000, "heartbeat.timeout": 20_000, "taskmanager.load-balance.mode": "SLOTS"}
    flags = [f"-D{name}={value}" for name, value in settings.items()]
    script = 'cd "$(mktemp -d)" && touch config.yaml && exec "$@" --configDir .'
    java = ["java", *OPENED, "-XX:TieredStopAtLevel=1", "-cp", f"{HOME}/flink/lib/*"]
    host.start("sh", "-c", script, "-", *java, f"org.apache.flink.runtime.{program}", *flags)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if "flink" not in os.environ["SHARDMILL_RUNNERS"] or not shutil.which("weed") or not shutil.which("wirefilter"):
        pytest.skip("Several hosts need Flink, SeaweedFS, vde_switch and wirefilter.")
    with Network(folder := tmp_path_factory.mktemp("hosts")) as network:
        server, launcher = network.add_host("s3"), network.add_host("launcher")
        workers = [network.add_host(f"worker{number}", hidden=tempfile.gettempdir()) for number in (1, 2)]
        env = {"PATH": f"{HOME}/workers/bin:/usr/bin:/bin:{Path(shutil.which('weed')).parent}"}
        env |= {"AWS_ACCESS_KEY_ID": "made-up-key", "AWS_SECRET_ACCESS_KEY": "made-up-secret"}
        env |= {"AWS_ENDPOINT_URL": f"http://{server.address}:8333", "AWS_EC2_METADATA_DISABLED": "true"}
        flags = f"-ip={server.address} -master.telemetry=false -master.volumeSizeLimitMB=256 -volume.max=32".split()
        server.start("weed", "server", "-s3", f"-dir={folder}", *flags, env=env)
        start_flink(launcher, "entrypoint.StandaloneSessionClusterEntrypoint", launcher)
        job_server = ["--job-port=8099", "--artifact-port=0", "--expansion-port=0"]
        launcher.start("java", "-jar", HOME / "flink/job-server.jar", f"--flink-master={launcher.address}", *job_server)
        for host in workers:
            own = {"host": host.address, "numberOfTaskSlots": 2, "cpu.cores": 1}
            own |= {f"memory.{name}": f"{size}m" for name, size in MEMORY.items()}
            settings = {f"taskmanager.{name}": value for name, value in own.items()}
            start_flink(host, "taskexecutor.TaskManagerRunner", launcher, **settings)
            host.start("python", "-m", "apache_beam.runners.worker.worker_pool_main", "--service_port=50000", env=env)

        def python(*words, check=True):
            return launcher.run("python", *words, env=env, check=check)

        make_bucket = (
            "import boto3; s3 = boto3.client('s3'); s3.list_buckets()['Buckets'] or s3.create_bucket(Bucket='data')"
        )
        patiently(python)("-c", f"{make_bucket}; s3.put_object(Bucket='data', Key='ready', Body=bytes(4096))")
        overview = f"json.load(urllib.request.urlopen('http://{launcher.address}:8081/overview'))"
        patiently(python)("-c", f"import json, urllib.request; assert {overview}['taskmanagers'] == 2")
        runner = ["--runner=PortableRunner", "--job_endpoint=localhost:8099", "--parallelism=2", "--json"]
        runner += ["--environment_type=EXTERNAL", "--environment_config=localhost:50000"]
        yield types.SimpleNamespace(
            workers=workers,
            folder=folder,
            copy=lambda source, target: python("-c", COPY, source, target),
            names=lambda path: python("-c", LIST, path).stdout.split(),
            shardmill=lambda *words, check=True: python("-m", "beam_pipeline", *words, *runner, check=check),
            verify=lambda path: python("-m", "beam_pipeline", "verify", path),
        )


def test_a_first_build_and_a_later_one(cluster, src, out):
    for count in (30, 40):
        rows = [
            f"{path.parent.name}/{path.name},{path.parent.name}"
            for path in label_folders(src, a=count, b=count).glob("?/*")
        ]
        table = put(src / "labels.csv", "\n".join(["path,label", *sorted(rows)]))
        cluster.copy(src, "s3://data/images")
        done = cluster.shardmill("build", "--input=s3://data/images/labels.csv", "--output=s3://data/set", "--shards=4")
        found, expected = json.loads(done.stdout), build_on_beam(table, out, shards=4)
        assert (found["fingerprint"], found["changes"]) == (expected.fingerprint, expected.changes)
    assert found["version"] == 2 and cluster.verify("s3://data/set")
    for host in cluster.workers:
        assert "switched from INITIALIZING to RUNNING" in (cluster.folder / f"{host.name}.log").read_text()


def test_predict(cluster, exported, src, tmp_path):
    cluster.copy(striped_folder(src, 10), "s3://data/inbox")
    for path in exported.parent.glob(f"{exported.name}*"):
        put(tmp_path / "model" / path.name, path.read_bytes())
    cluster.copy(tmp_path / "model", "s3://data/model")
    model = f"--model=s3://data/model/{exported.name}"
    cluster.shardmill("predict", model, "--input=s3://data/inbox", "--output=s3://data/predicted")
    cluster.copy("s3://data/predicted", tmp_path / "remote")
    beam_pipeline.predict(exported, src, tmp_path / "local")
    found, expected = (
        pq.read_table(tmp_path / name / "predictions.parquet").drop_columns("stamp") for name in ("remote", "local")
    )
    assert found.to_pylist() == expected.to_pylist()


def test_a_host_is_cut_off_in_the_middle_of_a_job(cluster, src, out):
    cluster.copy(label_folders(src, a=60, b=60), "s3://data/more")
    words = "build", "--input=s3://data/more", "--output=s3://data/cut", "--shards=4"

    @patiently
    def wait_for_scratch_files():
        assert sum(".staging-" in name for name in cluster.names("s3://data/cut")) > 2

    with concurrent.futures.ThreadPoolExecutor() as thread:
        job = thread.submit(cluster.shardmill, *words, "--number_of_execution_retries=2", check=False)
        wait_for_scratch_files()
        cluster.workers[0].set_connected(False)
        assert "manifest.json" not in cluster.names("s3://data/cut")
        done = job.result()
    print("The job ended with", done.returncode, done.stderr)
    if done.returncode:
        assert "manifest.json" not in cluster.names("s3://data/cut") and "Traceback" not in done.stderr
        done = cluster.shardmill(*words)  # The other host has room for the whole job.
    assert json.loads(done.stdout)["fingerprint"] == build_on_beam(src, out, shards=4).fingerprint
    assert cluster.verify("s3://data/cut")
