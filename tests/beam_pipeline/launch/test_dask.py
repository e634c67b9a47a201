import subprocess
import sys

import annotated
import apache_beam as beam
import pyarrow.parquet as pq
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from distributed import Client, LocalCluster
from distributed.comm.inproc import global_manager
from helpers import build, edited, label_folders, photo, put

import beam_pipeline
from shardmill.format.manifest import Dataset

# Dask would find its own address by probing a route to the internet.
WORKER = """
import asyncio, sys
from distributed import Worker
from distributed.comm.inproc import global_manager
global_manager._ip = "127.0.0.1"
async def serve():
    async with Worker(sys.argv[1], host="127.0.0.1", nthreads=1, dashboard_address="127.0.0.1:0") as worker:
        await worker.finished()
asyncio.run(serve())
"""


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setattr(global_manager, "_ip", "127.0.0.1")
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as scheduler:
        workers = [subprocess.Popen([sys.executable, "-c", WORKER, scheduler.scheduler_address]) for _ in range(2)]
        try:
            with Client(scheduler) as client:
                client.wait_for_workers(2, timeout=120)
                yield client
            for left_open in list(Client._instances):  # Beam never closes its own clients.
                left_open.close()
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_dask_gives_the_local_fingerprint(cluster, exported, src, out, tmp_path):
    label_folders(src, **dict.fromkeys("abcdefghij", 10))
    on_dask = [
        f"--dask_client_address={cluster.scheduler.address}",
        "--runner=apache_beam.runners.dask.dask_runner.DaskRunner",
    ]
    for night in range(2):
        put(src / f"a/night{night}.png", photo(0, 60 + night))
        put(src / f"b/night{night}.png", edited(photo(0), "turned"))
        expected, found = build(src, out, shards=3), build(src, tmp_path / "on dask", shards=3, beam_args=on_dask)
        assert (found.fingerprint, found.conflicts) == (expected.fingerprint, expected.conflicts)
        assert found.conflicts["near_duplicate"] == 2 + 2 * night
    boxes = annotated.coco(tmp_path / "boxes")
    expected, found = build(boxes, tmp_path / "b1"), build(boxes, tmp_path / "b2", beam_args=on_dask)
    assert (found.fingerprint, found.histograms) == (expected.fingerprint, expected.histograms)
    rows = [{"path": str(path), "label": path.parent.name} for path in src.glob("[ab]/*")]
    with beam.Pipeline(options=PipelineOptions(on_dask)) as pipeline:
        pipeline | beam.Create(rows) | beam_pipeline.WriteDataset(tmp_path / "rows")
    assert Dataset.open(tmp_path / "rows").manifest.records == 24
    here, there = (
        beam_pipeline.predict(exported, src, tmp_path / f"p{len(args)}", beam_args=args) for args in ([], on_dask)
    )
    assert pq.read_table(here["predictions"]) == pq.read_table(there["predictions"]) and there["images"] == 104
    loaded = cluster.run(lambda: ("beam_pipeline.steps.write.shards" in sys.modules, "tensorflow" in sys.modules))
    assert (True, False) in loaded.values() and not any(tensorflow for _, tensorflow in loaded.values())
