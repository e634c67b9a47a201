"""What goes wrong on S3, against a real server. `test_stores.py` has what all the stores share."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
import types

import pytest
from boto3.s3.transfer import TransferConfig
from helpers import build_on_beam, command, files_under, label_folders, put, rejects
from s3_server import FEW_RIGHTS, free_ports

from beam_pipeline.cli import main
from beam_pipeline.dataset import versions
from beam_pipeline.steps import ingest
from shardmill import ShardmillError, storage
from shardmill.format.manifest import Dataset
from shardmill.storage import s3


@pytest.fixture
def new_client():
    """Makes the test's settings count, and not outlast it."""
    storage._remote.cache_clear()
    yield storage._remote.cache_clear
    storage._remote.cache_clear()


def started(images, output):
    words = [sys.executable, "-m", "beam_pipeline", "build", f"--input={images}", f"--output={output}", "--workers=1"]
    return subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_two_builds_at_once_leave_one_whole_version(s3_bucket, pets):
    builds = [started(pets, s3_bucket) for _ in range(2)]
    errors = [one.communicate()[1] for one in builds]
    assert all(not error or "Another build published" in error for error in errors) and "" in errors
    folders = {name.split("/")[0] for name in files_under(s3_bucket)}
    assert folders == {"manifest.json", f"v{Dataset.open(s3_bucket).manifest.version}"}
    assert main(["verify", s3_bucket]) == 0


def test_a_killed_build_publishes_nothing(s3_bucket, pets, out, monkeypatch):
    script = """
import signal
from beam_pipeline.cli import main
from beam_pipeline.steps.publish import report
report.page = lambda *_: signal.raise_signal(signal.SIGKILL)
main()
"""
    killed = command("-c", script, "build", f"--input={pets}", f"--output={s3_bucket}", "--workers=1")
    left = files_under(s3_bucket)
    assert killed.returncode == -signal.SIGKILL and any(".staging-" in name for name in left)
    assert "manifest.json" not in left
    monkeypatch.setattr(versions, "STALE_AFTER_SECONDS", 0)
    assert build_on_beam(pets, s3_bucket).fingerprint == build_on_beam(pets, out).fingerprint
    assert not [name for name in files_under(s3_bucket) if "/." in name]


@pytest.mark.parametrize("by_table", [False, True])
def test_a_refused_object_is_one_reject_until_it_is_allowed(
    s3_bucket, s3_server, out, new_client, monkeypatch, by_table
):
    data = label_folders(s3_bucket, a=3, b=3)
    if by_table:
        data = put(f"{data}/t.csv", "path,label\n" + "".join(f"{name},{name[0]}\n" for name in files_under(data)))
    s3_server.deny("s3:GetObject", f"{s3_bucket}/b/1.png")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", FEW_RIGHTS)
    new_client()
    assert build_on_beam(data, out, max_rejected=1).records == 5 and "no permission" in rejects(out)["b/1.png"]
    s3_server.client.delete_bucket_policy(Bucket=s3_server.bucket)
    assert build_on_beam(data, out, max_rejected=1).records == 6


def test_a_listing_of_many_pages_is_whole(s3_bucket, out, new_client):
    names = [f"{folder}/{number}.png" for folder in ("a", "a.b", "a-b") for number in range(5)]
    for name in names:
        put(f"{s3_bucket}/{name}")
    pages = []

    def in_small_pages(params, **_):
        pages.append(params.setdefault("MaxKeys", 2))

    storage.at(s3_bucket)._client.meta.events.register("provide-client-params.s3.ListObjectsV2", in_small_pages)
    assert files_under(s3_bucket) == sorted(names) and len(pages) >= 8
    assert build_on_beam(s3_bucket, out).records == 15


def test_a_bucket_that_lists_in_order_is_listed_in_spans(s3_bucket, out, new_client, monkeypatch):
    names = [f"{label}_{number}.png" for label in ("cat", "dog") for number in range(24)]  # SeaweedFS orders these.
    for name in names:
        put(f"{s3_bucket}/{name}")
    store = storage.at(s3_bucket)
    monkeypatch.setattr("shardmill.storage.bucket.PAGE_NAMES", 8)
    assert len(store.spans(s3_bucket)) == 1
    monkeypatch.setattr("shardmill.storage.s3._AMAZON", re.compile(".*"))
    store._client.meta.events.register(
        "provide-client-params.s3.ListObjectsV2", lambda params, **_: params.update(MaxKeys=8)
    )
    found = [[entry.name for entry in store.walk_span(s3_bucket, "", span)] for span in store.spans(s3_bucket)]
    assert sum(found, []) == sorted(names) and max(map(len, found)) <= 12
    assert build_on_beam(s3_bucket, out, labels="prefix").records == 48


def test_a_large_object_goes_in_parts_and_is_read_as_one_version(s3_bucket, s3_server, monkeypatch):
    monkeypatch.setattr(s3, "TRANSFER", TransferConfig(5 << 20, multipart_chunksize=5 << 20))
    store, data, copy = storage.at(s3_bucket), os.urandom(12 << 20), f"{s3_bucket}/copy"
    store.link(put(f"{s3_bucket}/large", data), copy)
    assert s3_server.client.head_object(Bucket=s3_server.bucket, Key=copy.split("/", 3)[3])["ETag"].endswith('-3"')
    assert store.stat(copy).stamp in [entry.stamp for entry in store.walk(s3_bucket)]
    with store.open(copy) as file:
        assert file.read() == data
        put(copy, bytes(len(data)))
        file.seek(0)
        with pytest.raises(OSError, match="was replaced while it was being read"):
            file.read()


def test_a_server_that_goes_away_costs_no_image(s3_bucket, s3_server, pets, out, monkeypatch):
    """Two builds meet one outage as they read images. The first waits it out, and the second gives up."""
    images, read = label_folders(f"{s3_bucket}/in", cat=10, dog=10), ingest.read
    back = threading.Timer(2, s3_server.start)

    def in_the_first_build(*arguments):
        monkeypatch.setattr(ingest, "read", in_the_second_build)
        with monkeypatch.context() as patch, pytest.raises(ShardmillError, match="Storage failed.*Could not connect"):
            patch.setattr(s3, "RETRY_SECONDS", 0.1)
            build_on_beam(images, f"{s3_bucket}/second", max_rejected="100%")
        back.start()
        return read(*arguments)

    def in_the_second_build(*arguments):
        monkeypatch.setattr(ingest, "read", read)
        time.sleep(1)  # The server writes its own records in the background.
        s3_server.stop()
        return read(*arguments)

    monkeypatch.setattr(ingest, "read", in_the_first_build)
    found = [build_on_beam(images, f"{s3_bucket}/{name}").fingerprint for name in ("first", "second")]
    back.join()
    assert found == [build_on_beam(pets, out).fingerprint] * 2


@pytest.mark.parametrize("header", ["If-None-Match", "If-Match"])
def test_a_server_that_ignores_a_condition_is_refused(s3_bucket, pets, new_client, header):
    def without_it(params, **_):
        params["headers"].pop(header, None)

    storage.at(s3_bucket)._client.meta.events.register("before-call.s3.PutObject", without_it)
    with pytest.raises(OSError, match="ignores conditional writes"):
        build_on_beam(pets, s3_bucket)
    assert files_under(s3_bucket) == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "SignatureDoesNotMatch"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "Set AWS_PROFILE"),
        ({"AWS_PROFILE": "mistyped"}, "mistyped"),
        ({"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_ports(1)[0]}"}, "Could not connect"),
        ({"AWS_ENDPOINT_URL": "no scheme"}, "Check AWS_ENDPOINT_URL"),
    ],
)
def test_wrong_settings_are_named(s3_bucket, out, new_client, monkeypatch, capsys, settings, message):
    label_folders(s3_bucket, a=2, b=2)
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    new_client()
    assert main(["build", f"--input={s3_bucket}", f"--output={out}", "--workers=1"]) == 1
    assert message in capsys.readouterr().err and not out.exists()


def test_without_the_extra_the_message_names_it():
    done = command("-c", "import sys, shardmill.storage; sys.modules['boto3'] = None; shardmill.storage.at('s3://a/b')")
    assert 'pip install ".[s3]"' in done.stderr


def answering(bucket, refusal):
    """Makes the server seem to give the status and the code that `refusal` returns for an operation and its key."""

    def answer(model, context, **_):
        if found := refusal(model.name, context["key"]):
            parsed = {"Error": {"Code": found[1]}, "ResponseMetadata": {"HTTPStatusCode": found[0]}}
            return types.SimpleNamespace(status_code=found[0]), parsed

    events = storage.at(bucket)._client.meta.events
    events.register(
        "provide-client-params.s3",
        lambda params, context, **_: context.update(key=params.get("Key", params.get("Prefix"))),
    )
    events.register("before-call.s3", answer)


def test_a_policy_for_one_folder_is_enough(s3_bucket, s3_server, new_client):
    images = label_folders(f"{s3_bucket}/images", a=3, b=3)
    allowed = tuple(f"{s3_bucket.split('/', 3)[3]}/{name}/" for name in ("images", "data"))

    def refusal(operation, key):
        listed = s3_server.client.list_objects_v2(Bucket=s3_server.bucket, Prefix=key).get("Contents", ())
        is_missing = operation in ("GetObject", "HeadObject") and key not in (one["Key"] for one in listed)
        return (403, "AccessDenied") if is_missing or not key.startswith(allowed) else None

    answering(s3_bucket, refusal)
    assert [build_on_beam(images, f"{s3_bucket}/data", workers=1).version for _ in range(2)] == [1, 1]


def test_an_archived_object_is_one_reject_and_throttling_passes(s3_bucket, out, new_client):
    images = label_folders(s3_bucket, a=3, b=3)
    answers = {"a/1.png": iter([(400, "KMS.ThrottlingException")]), "b/1.png": iter([(403, "InvalidObjectState")] * 9)}
    answering(
        s3_bucket, lambda operation, key: operation == "GetObject" and next(answers.get(key[-7:], iter(())), None)
    )
    assert build_on_beam(images, out, max_rejected=1, workers=1).records == 5 and "archived" in rejects(out)["b/1.png"]
    answers.clear()
    assert build_on_beam(images, out).records == 6


def test_a_build_with_nothing_to_do_only_reads(s3_bucket, new_client):
    images, operations = label_folders(f"{s3_bucket}/images", a=3, b=3), set()
    build_on_beam(images, f"{s3_bucket}/data")
    answering(s3_bucket, lambda operation, key: operations.add(operation))
    assert build_on_beam(images, f"{s3_bucket}/data", keep=1).version == 1
    assert operations == {"GetObject", "HeadObject", "ListObjectsV2"}
