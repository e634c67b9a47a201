"""Tells the user about a job that runs on Dataflow: where to see it, how far it is, and how to stop it."""

import contextlib
import shlex
import sys
import threading
import urllib.parse
from collections.abc import Iterator
from typing import Any

from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions, StandardOptions

from beam_pipeline.launch import dataflow

POLL_SECONDS = 30.0
_COUNTERS = {"images_read": "read", "images_rejected": "rejected", "images_written": "written"}


@contextlib.contextmanager
def following(engine: Any, options: PipelineOptions, result: Any) -> Iterator[None]:
    """Prints a submitted job's link and progress while the block waits for it. A template launch has no job yet."""
    if not result.has_job:
        yield
        return
    cloud, job = options.view_as(GoogleCloudOptions), result.job_id()
    cancel = shlex.join(
        ["gcloud", "dataflow", "jobs", "cancel", job, f"--project={cloud.project}", f"--region={cloud.region}"]
    )
    link = f"https://console.cloud.google.com/dataflow/jobs/{cloud.region}/{job}?project={urllib.parse.quote(cloud.project)}"
    _say(f"Dataflow job {job} was submitted.\n  Watch it:  {link}\n  Cancel it: {cancel}")
    ended = threading.Event()
    if not options.view_as(StandardOptions).no_wait_until_finish:
        threading.Thread(target=_report, args=(engine.dataflow_client, job, ended), daemon=True).start()
    report_crash = threading.excepthook
    # Beam's polling thread dies of an API error. The waiting then ends, and says so without a traceback.
    threading.excepthook = lambda crash: None if isinstance(crash.exc_value, dataflow.FAILURES) else report_crash(crash)
    try:
        yield
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(
            f"The job {job} goes on, is still billed, and publishes by itself. Running this command again would start "
            f"a second one. To stop it: {cancel}"
        )
        raise
    finally:
        ended.set()
        threading.excepthook = report_crash


def _report(client: Any, job: str, ended: threading.Event) -> None:
    last = ""
    while not ended.is_set():
        with contextlib.suppress(*dataflow.FAILURES):  # Beam's own waiting reports a job that cannot be reached.
            state = client.get_job(job).current_state.name.removeprefix("JOB_STATE_").replace("_", " ").lower()
            line = ", ".join([f"The job is {state}", *_counts(client.get_job_metrics(job).metrics)]) + "."
            if line != last and not ended.is_set():
                _say(last := line)
        ended.wait(POLL_SECONDS)


def _counts(metrics: Any) -> list[str]:
    """Returns the committed counters in words. Dataflow also reports each with the work under way."""
    counts = dict.fromkeys(_COUNTERS, 0)
    for metric in metrics:
        if metric.name.name in counts and metric.name.context.get("tentative") != "true":
            counts[metric.name.name] += int(metric.scalar)
    return [f"{count:,} images {_COUNTERS[name]}" for name, count in counts.items() if count]


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
