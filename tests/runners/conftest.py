"""Beam's portable runners. Only `scripts/check_runners.sh`, which fetches them, runs these tests."""

import contextlib
import os
import socket
import subprocess
from pathlib import Path

import psutil
import pytest
import tenacity
from s3_server import free_ports

HOME = Path(__file__).parents[2] / ".runners"
CHOSEN = os.environ.get("SHARDMILL_RUNNERS", "").split()


@tenacity.retry(wait=tenacity.wait_fixed(0.2), stop=tenacity.stop_after_delay(120), reraise=True)
def wait_for(port):
    socket.create_connection(("127.0.0.1", port)).close()


@contextlib.contextmanager
def serving(words, port, folder, **settings):
    with open(folder / f"{port}.log", "wb") as log:
        server = psutil.Popen(list(map(str, words)), cwd=folder, stdout=log, stderr=subprocess.STDOUT, **settings)
    try:
        wait_for(port)
        yield server
    finally:
        for process in [*server.children(recursive=True), server]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


@pytest.fixture(scope="session")
def worker_pool(tmp_path_factory):
    """Starts a pool whose workers are processes of the clean environment. `prefix` is a command to run it under."""

    @contextlib.contextmanager
    def started(*prefix, **variables):
        (port,), folder = free_ports(1), tmp_path_factory.mktemp("workers")
        variables = {"PATH": f"{HOME}/workers/bin:/usr/bin:/bin", "AWS_EC2_METADATA_DISABLED": "true"} | variables
        words = [*prefix, "python", "-m", "apache_beam.runners.worker.worker_pool_main", f"--service_port={port}"]
        with serving(words, port, folder, env=variables):
            yield [
                "--environment_type=EXTERNAL",
                f"--environment_config=localhost:{port}",
                "--sdk_worker_parallelism=2",
            ]

    return started


@pytest.fixture(scope="session")
def flink(tmp_path_factory):
    """The flags for a job server that outlives the launcher, as that of a cluster does."""
    if "flink" not in CHOSEN:
        pytest.skip("Flink was not chosen.")
    (port,) = free_ports(1)
    words = [
        "java",
        "-jar",
        HOME / "flink/job-server.jar",
        f"--job-port={port}",
        "--artifact-port=0",
        "--expansion-port=0",
    ]
    with serving(words, port, tmp_path_factory.mktemp("flink")):
        yield ["--runner=PortableRunner", f"--job_endpoint=localhost:{port}", "--parallelism=2"]


@pytest.fixture(scope="session", params=CHOSEN)
def runner(request, worker_pool):
    """The flags of each runner, as docs/runners.md gives them."""
    if request.param == "prism":
        yield ["--runner=PrismRunner", f"--prism_location={HOME}/prism"]
        return
    own = {"flink": ["--runner=FlinkRunner", "--parallelism=2"], "spark": ["--runner=SparkRunner"]}[request.param]
    with worker_pool() as workers:
        yield [*own, f"--{request.param}_job_server_jar={HOME}/{request.param}/job-server.jar", *workers]
