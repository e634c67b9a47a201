"""`nights.json`: what each night did. The workspace's report is made from it."""

import datetime

import msgspec

from beam_pipeline.night.state import Outcome, read_json, write_json
from beam_pipeline.night.workspace import Workspace
from shardmill import cli

_MOST_NIGHTS = 400


class Arrivals(msgspec.Struct):
    """What the model in use made of the images that were new in the inbox."""

    pictures: int
    classes: dict[str, int]
    unfamiliar: int | None  # None if the model cannot tell.


def _now() -> str:
    return datetime.datetime.now().astimezone().isoformat(" ", "minutes")


class NightRecord(msgspec.Struct):
    """One night. `model` is the name that goes with the version that it worked on."""

    began: str = msgspec.field(default_factory=_now)
    outcome: Outcome = Outcome.UNFINISHED
    model: str | None = None
    records: int | None = None
    score: float | None = None  # Of that model, on the unseen images of its own eval split.
    metric: str | None = None
    findings: list[str] = []
    accepted: str | None = None  # A refused model that --accept put in use, perhaps before a newer one was judged.
    train_flags: list[str] | None = None  # If it began to train.
    error: str | None = None
    is_inbox_empty: bool = False
    arrivals: Arrivals | None = None

    @property
    def exit_status(self) -> int:
        """That of a night that ended without an error."""
        return cli.REFUSED if self.outcome == Outcome.REFUSED else 0


def read(workspace: Workspace) -> list[NightRecord]:
    """Returns the nights so far, the earliest first."""
    return read_json(workspace.history, list[NightRecord]) or []


def write(workspace: Workspace, nights: list[NightRecord]) -> None:
    """Stores the latest nights."""
    write_json(workspace.history, nights[-_MOST_NIGHTS:])


def score_of(workspace: Workspace, name: str) -> tuple[str | None, float | None]:
    """Returns the main metric of a run, and its value on the images that the model has not seen."""
    return next(iter(workspace.of_run(name, "metrics.json").get("unseen", {}).items()), (None, None))
