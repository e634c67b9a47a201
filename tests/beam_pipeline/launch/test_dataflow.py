"""Against a stand-in for the Dataflow API on loopback. Nothing here reaches the real service."""

import http.server
import json
import os
import runpy
import shlex
import shutil
import subprocess
import sys
import threading
import time
import types
from unittest import mock

import pytest
from apache_beam.internal.gcp import auth
from apache_beam.runners.dataflow import dataflow_runner
from google.api_core.exceptions import Forbidden
from google.cloud.dataflow_v1beta3 import LaunchFlexTemplateRequest
from helpers import ROOT, build_on_beam, command, files_under, label_folders, put

from beam_pipeline.cli import main
from beam_pipeline.launch import dataflow
from beam_pipeline.options import BuildOptions
from shardmill.format.manifest import Dataset

CLOUD = ["--runner=DataflowRunner", "--project=some-project", "--region=europe-west1", "--no_auth"]
# What a worker does: it has only the staged package and the graph.
RUN_GRAPH = """
import sys
import beam_pipeline
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.environments import EmbeddedPythonEnvironment
assert beam_pipeline.__file__.startswith(sys.argv[2]), beam_pipeline.__file__
graph = beam_runner_api_pb2.Pipeline.FromString(open(sys.argv[1], "rb").read())
for environment in graph.components.environments.values():
    environment.urn, environment.payload = "beam:env:embedded_python:v1", b""
    del environment.dependencies[:]
FnApiRunner().run_via_runner_api(graph, PipelineOptions([])).wait_until_finish()
assert "tensorflow" not in sys.modules
"""


class Api(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.jobs.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
        self.do_GET()

    def do_GET(self):
        is_job = "/messages" not in self.path and "/metrics" not in self.path
        counters = [
            {"name": {"name": "images_read", "context": context}, "scalar": 1200}
            for context in ({}, {"tentative": "true"})
        ]
        others = {"metrics": counters} if "/metrics" in self.path else {}
        body = json.dumps({"id": "job-1", "currentState": self.server.state} if is_job else others).encode()
        self.server.requests += is_job
        self.send_response(403 if self.server.requests > self.server.answers else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def no_credentials(monkeypatch):
    monkeypatch.setattr(auth, "get_service_credentials", lambda *_: None)


@pytest.fixture
def api(tmp_path):
    (tmp_path / "staged").mkdir()  # Beam would retry for minutes without it.
    with http.server.HTTPServer(("127.0.0.1", 0), Api) as server:
        server.jobs, server.state, server.requests, server.answers = [], "JOB_STATE_RUNNING", 0, 10**9
        server.flags = [*CLOUD, f"--dataflow_endpoint=http://localhost:{server.server_port}"]
        server.flags += [f"--temp_location={tmp_path}/temp", f"--staging_location={tmp_path}/staged"]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def install(package, folder):
    offline = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    done = command("-m", "pip", "install", *offline, "--target", folder, package)
    assert done.returncode == 0, done.stderr
    return os.environ | {"PYTHONPATH": f"{folder}{os.pathsep}{ROOT}/tests/loopback_only"}


@pytest.mark.parametrize("installed", [False, True])
def test_the_submitted_graph_runs_from_the_staged_package(api, bucket, pets, out, tmp_path, installed):
    label_folders(f"{bucket}/images", cat=10, dog=10)
    project = shutil.copytree(
        ROOT, tmp_path / "checkout", ignore=shutil.ignore_patterns(".*", "out", "build", "*.egg-info")
    )
    environment = install(project, tmp_path / "launcher") if installed else None
    words = ["-m", "beam_pipeline", "build", f"--input={bucket}/images", f"--output={bucket}/data", *api.flags]
    done = command(*words, "--no_wait_until_finish", env=environment, cwd=tmp_path if installed else project)
    assert done.returncode == 0, done.stderr
    ((path, _),) = api.jobs
    assert path.startswith("/v1b3/projects/some-project/locations/europe-west1/jobs")

    package, graph = tmp_path / "staged/workflow.tar.gz", tmp_path / "staged/pipeline.pb"
    worker = install(package, tmp_path / "worker")
    done = command("-c", RUN_GRAPH, graph, tmp_path / "worker", env=worker, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert Dataset.open(f"{bucket}/data").manifest.fingerprint == build_on_beam(pets, out).fingerprint


def test_predict_is_submitted_with_its_runtime(api, bucket, exported, tmp_path):
    model, images = put(f"{bucket}/m.onnx", exported.read_bytes()), label_folders(f"{bucket}/images", a=3)
    words = ["predict", f"--model={model}", f"--input={images}", f"--output={bucket}/p", "--no_wait_until_finish"]
    assert main([*words, *api.flags]) == 0 and len(api.jobs) == 1
    worker = install(tmp_path / "staged/workflow.tar.gz", tmp_path / "worker")
    assert "Requires-Dist: onnxruntime==" in next(tmp_path.glob("worker/*.dist-info/METADATA")).read_text()
    done = command("-c", RUN_GRAPH, tmp_path / "staged/pipeline.pb", tmp_path / "worker", env=worker, cwd=tmp_path)
    assert files_under(f"{bucket}/p") == ["predictions.parquet", "report.html", "summary.json"], done.stderr


@pytest.mark.parametrize(
    "state, answers, message, may_be_running",
    [
        ("CANCELLED", 99, "no longer billed", False),
        ("CANCELLING", 99, "being cancelled", True),
        ("RUNNING", 3, "was lost", True),
    ],
)
def test_a_job_that_does_not_finish(api, bucket, monkeypatch, capsys, state, answers, message, may_be_running):
    monkeypatch.setenv(dataflow.IN_IMAGE, "1")
    monkeypatch.setattr(
        dataflow_runner, "time", types.SimpleNamespace(time=time.time, sleep=lambda _: time.sleep(0.01))
    )
    api.state, api.answers = f"JOB_STATE_{state}", answers
    label_folders(f"{bucket}/images", a=2)
    assert main(["build", f"--input={bucket}/images", f"--output={bucket}/data", *api.flags]) == 1
    errors = capsys.readouterr().err
    assert message in errors and "Traceback" not in errors
    assert ("may still be running and billed" in errors) is may_be_running is bool(files_under(f"{bucket}/data"))


def test_a_template_launch_returns_and_its_graph_does_not_grow(api, bucket, tmp_path, monkeypatch):
    monkeypatch.setenv(dataflow.IN_IMAGE, "1")
    graph_sizes = []
    for name, count in (("few", 2), ("lot", 100)):
        label_folders(f"{bucket}/{name}", a=count, b=count)
        build_on_beam(f"{bucket}/{name}", f"{bucket}/{name}-data", shards=count // 2)
        put(f"{bucket}/{name}/a/new.png")
        words = ["build", f"--input={bucket}/{name}", f"--output={bucket}/{name}-data", "--force=true", *api.flags]
        labels = json.dumps({"goog-dataflow-provided-template-type": "flex"}, indent=3) + "\n"
        assert (
            main([*words, f"--template_location={tmp_path}/{name}.json", f"--labels={labels}", f"--job_name={name}"])
            == 0
        )
        assert ".claim" in files_under(f"{bucket}/{name}-data/v2")
        graph_sizes.append((tmp_path / "staged/pipeline.pb").stat().st_size)
    assert not api.jobs
    assert graph_sizes[1] == pytest.approx(graph_sizes[0], rel=0.01)


def test_a_failed_job_is_an_error(api, bucket, monkeypatch, capsys):
    monkeypatch.setenv(dataflow.IN_IMAGE, "1")
    api.state = "JOB_STATE_FAILED"
    label_folders(f"{bucket}/images", a=2)
    assert main(["build", f"--input={bucket}/images", f"--output={bucket}/data", *api.flags]) == 1
    assert "Dataflow did not finish" in capsys.readouterr().err
    assert files_under(f"{bucket}/data") == []


def test_a_running_job_is_shown_and_ctrl_c_says_how_to_cancel_it(api, bucket):
    label_folders(f"{bucket}/images", a=2)
    words = [sys.executable, "-m", "beam_pipeline", "build", f"--input={bucket}/images", f"--output={bucket}/data"]
    settings = {"env": os.environ | {dataflow.IN_IMAGE: "1"}, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*words, *api.flags], **settings) as process:
        opening = [process.stderr.readline() for _ in range(4)]
        process.terminate()
        closing = process.stderr.read()
    assert "dataflow/jobs/europe-west1/job-1?project=some-project" in opening[1]
    assert opening[3] == "The job is running, 1,200 images read.\n"
    assert "gcloud dataflow jobs cancel job-1 --project=some-project" in closing and "try again" not in closing
    assert process.returncode == 130 and ".claim" in files_under(f"{bucket}/data/v1")


def test_a_dry_run_touches_no_storage(bucket, monkeypatch):
    monkeypatch.setenv(dataflow.IN_IMAGE, "1")
    words = ["build", f"--input={bucket}/images", f"--output={bucket}/data", *CLOUD, f"--temp_location={bucket}/tmp"]
    assert main([*words, "--dry_run=true"]) == 0
    assert main([*words, "--dry_run=true", "--staging_location=gs://no-folder"]) == 0
    assert main([*words, "--dry_run=true", "--job_name=Not_Valid"]) == 2
    assert files_under(bucket) == []


@pytest.mark.parametrize(
    "words, message",
    [
        (["--input=gs://b/i", "--output=gs://b/o", "--runner=DataflowRunner"], "--project and --region and --temp"),
        (["--input=here", "--output=gs://b/o", *CLOUD, "--temp_location=gs://b/t"], "--input=here is on this machine"),
        (["--input=gs://b/i", "--output=gs://b/o", *CLOUD, "--temp_location=t"], "--temp_location=t is on this"),
        *(
            (["--input=gs://b/i", "--output=gs://b/o", *CLOUD, f"--temp_location={path}"], "not a folder in a bucket")
            for path in ("gs://no-folder", "gs://Capital/tmp", "gs://b/tmp")
        ),
    ],
)
def test_mistakes_fail_before_submission(words, message, capsys):
    assert main(["build", *words]) == 2
    assert message in capsys.readouterr().err


def test_the_templates_metadata_follows_the_options():
    expected = runpy.run_path(str(ROOT / "deploy/make_metadata.py"))["metadata"]()
    assert json.loads((ROOT / "deploy/metadata.json").read_text()) == expected


def test_googles_request_type_takes_the_schedulers_body():
    parameters = LaunchFlexTemplateRequest.from_json(
        (ROOT / "deploy/scheduler-body.json").read_text()
    ).launch_parameter.parameters
    declared = json.loads((ROOT / "deploy/metadata.json").read_text())["parameters"]
    assert {entry["name"] for entry in declared if not entry.get("isOptional")} <= set(parameters)
    assert set(parameters) <= {entry["name"] for entry in declared}
    assert BuildOptions.pick(dict(parameters)).keep == 14


def test_the_cron_line_and_the_launcher_build(pets, out):
    line = (ROOT / "deploy/crontab").read_text().splitlines()[-1]
    words = shlex.split(line.replace("/data/images", str(pets)).replace("/data/dataset", str(out)))
    done = command(ROOT / "deploy/launch.py", *words[words.index("build") + 1 : words.index(">>")])
    assert (done.returncode, Dataset.open(out).manifest.shapes) == (0, {"224x224x3": 20})


@pytest.mark.parametrize(
    "flag, status, message",
    [
        ("--temp_location=gs://mistyped-bucket/tmp", 2, "does not exist"),
        ("--sdk_container_image=registry/shardmill:python3.10", 2, "is for Python 3.10"),
        ("--job_name=forbidden", 1, "roles/storage.legacyBucketReader"),
    ],
)
def test_a_launch_that_would_fail_later_claims_no_version(api, bucket, capsys, monkeypatch, flag, status, message):
    if status == 1:
        monkeypatch.setattr("google.cloud.storage.Client.get_bucket", mock.Mock(side_effect=Forbidden("Denied.")))
    words = [f"--input={label_folders(f'{bucket}/in', a=2, b=2)}", f"--output={bucket}/out", *api.flags]
    assert main(["build", *words, f"--temp_location={bucket}/tmp", flag]) == status
    assert message in capsys.readouterr().err and not api.jobs and not files_under(f"{bucket}/out")
