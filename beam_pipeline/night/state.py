"""`state.json`: which model is in use, and what the gate found about each. It is always replaced whole."""

import contextlib
import enum
import json
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from shardmill import storage
from shardmill.format.upgrade import Format

T = TypeVar("T")
_FORMAT = Format()


class Outcome(enum.StrEnum):
    """What a night did about the model."""

    UNFINISHED = "unfinished"
    UNCHANGED = "unchanged"
    EXPORTED = "exported"
    ACCEPTED = "accepted"
    REFUSED = "refused"


class Finding(msgspec.Struct):
    """One reason to refuse a model."""

    cause: str
    message: str


class Verdict(msgspec.Struct):
    """What the gate found about the model of one version."""

    fingerprint: str = ""  # Of the data that was judged.
    against: str | None = None  # The model that was in use.
    findings: list[Finding] = []
    total_drop: float = 0  # How far it lies below the best model since a person last accepted one.
    is_accepted: bool = False
    max_drop: float | None = None
    outcome: Outcome | None = None  # Exported or refused. Until then, each night takes the version up again.
    export_checksum: str = ""


class State(msgspec.Struct):
    """A model is known by the name that its run and its export share, such as `v3`."""

    in_use: str | None
    verdicts: dict[str, Verdict]
    format_version: int = _FORMAT.version


def read(path: Path) -> State | None:
    """Returns the stored state, or None if it is missing or damaged."""
    with contextlib.suppress(KeyError, TypeError, ValueError):
        return msgspec.convert(_FORMAT.upgraded(read_json(path, dict) or {}, str(path)), State)
    return None


def earlier_verdicts(folder: Path) -> dict[str, Verdict]:
    """Reads the folder `verdicts/`, where releases up to cdaedfd had a word and perhaps a JSON file for each model."""
    verdicts = {}
    for name in sorted({path.stem for path in folder.glob("v*")}):
        verdicts[name] = read_json(folder / f"{name}.json", Verdict) or Verdict()
        word = (folder / name).read_bytes().strip() if (folder / name).is_file() else b""
        verdicts[name].outcome = next(
            (one for one in (Outcome.EXPORTED, Outcome.REFUSED) if one.encode() == word), None
        )
    return verdicts


def read_json(path: Path, kind: type[T]) -> T | None:
    """Returns a file's content as this type, or None if it is missing or damaged."""
    try:
        return msgspec.convert(json.loads(path.read_bytes()), kind)
    except (FileNotFoundError, ValueError):
        return None


def write_json(path: Path, value: Any) -> None:
    """Writes a file that appears whole."""
    storage.write(str(path), json.dumps(msgspec.to_builtins(value), indent=1).encode())
