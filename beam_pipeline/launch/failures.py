"""Turns a runner's failures back into our messages. `name` is the runner's, such as Flink."""

import contextlib
import logging
import re
from collections.abc import Iterator

from apache_beam.runners.runner import PipelineState

from shardmill.errors import ShardmillError, UsageError

_STEP = " [while running '"  # Beam appends the step's name to an error's message.
_OUR_ERROR = re.compile(r".*\bshardmill\.errors\.(ShardmillError|UsageError): (.*)", re.DOTALL)
_LACKS_PACKAGE = re.compile(r"No module named '(beam_pipeline|shardmill)")
_EXCEPTION_LINE = re.compile(r"^.*\w(?:Error|Exception)\b: .*", re.MULTILINE)
_LONGEST_CAUSE = 600


@contextlib.contextmanager
def unlogged() -> Iterator[None]:
    """Keeps Beam from logging a traceback for our own errors, which are raised to the caller."""

    def is_foreign(record: logging.LogRecord) -> bool:
        return not isinstance(record.msg, ShardmillError)

    logger = logging.getLogger("apache_beam.runners.common")
    logger.addFilter(is_foreign)
    try:
        yield
    finally:
        logger.removeFilter(is_foreign)


def without_step(error: ShardmillError) -> ShardmillError:
    """Returns an error that has passed through Beam in this process, as it was raised."""
    return type(error)(str(error).partition(_STEP)[0])


def submission_error(name: str, error: Exception) -> ShardmillError:
    """Returns the error for a job that was never submitted."""
    advice = "" if name == "Dataflow" else " Check the runner's options. --verbose shows its log."
    return ShardmillError(f"{name} did not start the job. {_cause(str(error) or type(error).__name__)}{advice}")


def job_error(name: str, state: str | None, report: str) -> ShardmillError:
    """Returns the error for a job that has stopped. The `report` may hold a worker's traceback."""
    if state == PipelineState.CANCELLED:
        return ShardmillError(
            f"The job was cancelled. It has stopped{', and is no longer billed' * (name == 'Dataflow')}."
        )
    if ours := _OUR_ERROR.match(report.partition(_STEP)[0]) if _STEP in report else None:
        return (UsageError if ours[1] == "UsageError" else ShardmillError)(ours[2])
    if _LACKS_PACKAGE.search(report):
        return ShardmillError(f"The workers of {name} lack Shardmill. Install the same version in their environment.")
    return ShardmillError(f"{name} did not finish the job. {_cause(report)}")


def lost_job_error(name: str, state: str | None, error: Exception) -> ShardmillError:
    """Returns the error for a job that is no longer followed, and is not known to have stopped."""
    cause = (
        f"The {name} job is being cancelled"
        if state == PipelineState.CANCELLING
        else f"Contact with the {name} job was lost ({state or _cause(str(error))})"
    )
    billed, where = (" and billed", "as shown above") if name == "Dataflow" else ("", "with the runner's own tools")
    return ShardmillError(
        f"{cause}. It may still be running{billed}, and it publishes by itself if it finishes. Watch or cancel it "
        f"{where} before you start another."
    )


def after_interrupt(name: str, may_be_running: bool) -> str:
    """Returns what has become of the job after Ctrl-C."""
    if not may_be_running:
        return "The job has ended with this command. Run the same command to try again."
    return (
        f"The job may go on for as long as {name}'s server and workers do, and publishes by itself if it finishes. To "
        "stop it, cancel it with the runner's own tools. Running this command again would start a second one."
    )


def _cause(report: str) -> str:
    """Returns the last line of a traceback that names an exception, or else the report's start, as one line."""
    text = " ".join([report, *_EXCEPTION_LINE.findall(report)][-1].split())
    return text[:_LONGEST_CAUSE].rstrip(".") + "."
