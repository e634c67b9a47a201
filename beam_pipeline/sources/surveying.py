"""The steps by which the workers survey the tables that are too large for the launcher."""

from typing import Any

from beam_pipeline.sources.source import Task


def tasks(job: Any) -> list[Task | None]:
    """Returns the pieces of the tables. With no element at all, Beam would skip the later steps."""
    return [None, *job.source.unsurveyed()]


def survey(job: Any, task: Task | None) -> list[Any]:
    """Returns what one piece holds."""
    return [task and job.source.surveyed(task)]


def settle(job: Any, results: list[Task | None]) -> list[Any]:
    """Returns the job as it is once all the rows are known."""
    return [job if job.source.is_surveyed else job.with_source(job.source.settled(list(filter(None, results))))]
