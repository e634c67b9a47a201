"""A build on S3 beside a threaded boto3 script, and a build on each runner beside the local one."""

import asyncio
import functools
import os
import shlex
import statistics
import threading
import urllib.parse
import uuid
from pathlib import Path

from benchmarks import inputs, measuring
from shardmill import storage
from shardmill.format import tfrecord
from shardmill.format.manifest import Dataset

LATENCY_SECONDS = 0.02


class _Relay(asyncio.Protocol):
    """One side of a connection. What it receives goes to the other side after a delay, which costs no bandwidth."""

    def __init__(self, delay, other=None, server=None):
        self._delay, self._server, self.other, self._waiting = delay, server, other, []

    def connection_made(self, transport):
        self.transport, loop = transport, asyncio.get_running_loop()
        if self._server:
            transport.pause_reading()
            self._connecting = loop.create_task(loop.create_connection(lambda: _Relay(0, self), *self._server))
        else:
            self.other.other = self
            self.other.transport.resume_reading()

    def data_received(self, data):
        self._waiting.append(data)
        asyncio.get_running_loop().call_later(self._delay, lambda: self.other.transport.write(self._waiting.pop(0)))

    def connection_lost(self, error):
        asyncio.get_running_loop().call_later(self._delay + 0.01, self.other.transport.close)


def _with_latency(endpoint: str) -> str:
    """Starts a relay to a plain HTTP server, and returns its address."""
    url, loop = urllib.parse.urlsplit(endpoint), asyncio.new_event_loop()
    relay = functools.partial(_Relay, LATENCY_SECONDS, server=(url.hostname, url.port))
    server = loop.run_until_complete(loop.create_server(relay, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


def on_s3(images: Path, bucket: str, side: int, repeats: int) -> None:
    """Uploads the images to a bucket on the server that AWS_ENDPOINT_URL names, and times both with latency added."""
    name, files, endpoint = f"benchmark-{uuid.uuid4().hex}", inputs.jpegs_in(images), os.environ["AWS_ENDPOINT_URL"]
    store, ratios = storage.at(home := f"s3://{bucket}/{name}"), []
    flags = [f"--size={side}", "--fit=stretch"] if side else []
    try:
        copies = {f"{home}/in/{file.parent.name}/{number}.jpg": file for number, file in enumerate(files)}
        list(store.each(lambda path: storage.write(path, copies[path].read_bytes()), copies))
        os.environ["AWS_ENDPOINT_URL"] = _with_latency(endpoint)
        for repeat in range(repeats):
            ours = measuring.build(f"{home}/in", f"{home}/ours{repeat}", *flags)
            theirs = measuring.measure("-m", "benchmarks.boto3_script", bucket, f"{name}/in", f"{name}/theirs", side)
            ratios.append(theirs.wall / ours.wall)
            print(f"  {len(files):,} images: build {ours.wall:.1f} s, script {theirs.wall:.1f} s", flush=True)
        written = sum(1 for one in store.walk(f"{home}/theirs") for _ in tfrecord.read(f"{home}/theirs/{one.name}"))
        if not written == Dataset.open(f"{home}/ours0").manifest.records == len(files):
            raise SystemExit("The build and the script did not both write every image.")
    finally:
        os.environ["AWS_ENDPOINT_URL"] = endpoint
        store.delete_within(home, bool)
    measuring.against("times as fast as the boto3 script", statistics.median(ratios), at_least=1)


def on_runners(images: Path, scratch: Path, runners: list[str]) -> None:
    """Builds a few images, which shows a runner's fixed cost, and then all. Each of `runners` is a line of flags."""
    few = inputs.made_up(scratch / "few", 20, 32, 32)
    local, fingerprints = None, set()
    for number, flags in enumerate(["--runner=DirectRunner", *runners]):
        fixed = measuring.build(few, scratch / f"few{number}", *shlex.split(flags))
        whole = measuring.build(images, scratch / f"all{number}", "--size=224", *shlex.split(flags))
        local = local or whole
        fingerprints.add(Dataset.open(scratch / f"all{number}").manifest.fingerprint)
        print(f"  {flags.split()[0]}: {fixed.wall:.1f} s for 20 images, {whole.wall:.1f} s for all, ", end="")
        print(f"{whole.wall / local.wall:.1f} times the local run, {whole.peak_mb:,.0f} MB", flush=True)
    if len(fingerprints) > 1:
        raise SystemExit("The runners gave different datasets.")
