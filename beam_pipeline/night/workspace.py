"""A workspace's files: its dataset, a run and an export for each version, the verdicts and the model in use."""

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from beam_pipeline.dataset import versions
from shardmill import storage
from shardmill.errors import ShardmillError, UsageError
from shardmill.format.manifest import Dataset, Manifest
from shardmill.storage.local import UNFINISHED_FILE, locked

T = TypeVar("T")
EXPORTED, REFUSED = "exported", "refused"  # The content of a verdict's file.
REPORT_TITLE = "Shardmill nights"
_NAME = re.compile(r"v([0-9]+)(-[0-9a-f]{8})?")
# Only what the trainer writes is ever deleted.
_OF_A_RUN = re.compile(
    r"(run|history|cross_validation)\.json|model\.keras|(checkpoint|familiarity)\.npz|trained_on(_likenesses|_groups)?\.npy"
    r"|(metrics|predictions|report)(-(train|eval|test|all)(-[0-9a-f]{8})?)?\.(json|parquet|html)"
    rf"|tensorboard/(.*/)?events\.out\.tfevents\..*|\.lock|(.*/)?{UNFINISHED_FILE.pattern}"
)


class Finding(msgspec.Struct):
    """One reason to refuse a model."""

    cause: str
    message: str


class Verdict(msgspec.Struct):
    """What the gate found about the model of one version. Earlier releases kept no such record."""

    fingerprint: str  # Of the data that was judged.
    against: str | None  # The model that was in use.
    findings: list[Finding]
    total_drop: float = 0  # How far it lies below the best model since a person last accepted one.
    is_accepted: bool = False


class Workspace:
    """A run, its export and its verdict share a name, such as `v3`."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if storage.is_remote(path := storage.normalise(folder)):
            raise UsageError(
                f"--workspace={path} is in a bucket, which has no links or locks. Give a folder on a disk."
            )
        self.folder = Path(path)
        self.data, self.labels, self.corrections, self.predictions, self.verdicts = (
            self.folder / name for name in ("data", "labels", "corrections", "predictions", "verdicts")
        )
        self.link, self.history, self.report, self.log = (
            self.folder / name for name in ("model.onnx", "nights.json", "report.html", "last-night.log")
        )

    def held(self) -> contextlib.AbstractContextManager[int]:
        """Returns a lock on the workspace. It fails at once if another night holds it."""
        refusal = f"Another night is running in {self.folder}. Run this one when it has finished."
        return locked(str(self.folder / ".night.lock"), if_held=refusal)

    def prepare(self) -> None:
        """Makes its folders, and completes the verdict of a night that was killed just after it replaced the model."""
        for path, is_ours in (
            (self.link, self.link.is_symlink),
            (self.report, lambda: f"<title>{REPORT_TITLE}</title>".encode() in self.report.read_bytes()),
        ):
            if path.exists() and not is_ours():
                raise ShardmillError(f"A night would overwrite {path}, which it did not write. Move that away.")
        for folder in (self.labels, self.corrections, self.verdicts):
            folder.mkdir(exist_ok=True)
        if (name := self.in_use) and self.outcome(name) != EXPORTED:
            self.conclude(name, EXPORTED)

    def run(self, name: str) -> Path:
        """Returns the folder of a run."""
        return self.folder / "runs" / name

    def model(self, name: str) -> Path:
        """Returns the path of an export."""
        return self.folder / "models" / f"{name}.onnx"

    @property
    def in_use(self) -> str | None:
        """The name of the model in use."""
        return self.link.readlink().stem if self.link.is_symlink() else None

    def name_for(self, manifest: Manifest) -> str:
        """Returns the name of a version's model. A dataset that was built afresh cannot take an earlier one's names."""
        name = f"v{manifest.version}"
        longer = f"{name}-{manifest.fingerprint[:8]}"
        is_taken = self._exists(name) and self._fingerprint(name) != manifest.fingerprint
        return longer if is_taken or self._exists(longer) else name

    def _exists(self, name: str) -> bool:
        return any(path.exists() for path in (self.run(name) / "run.json", self.model(name), self.verdicts / name))

    def _fingerprint(self, name: str) -> str | None:
        verdict = self.verdict(name)
        return self.of_run(name, "run.json").get("fingerprint") or (verdict.fingerprint if verdict else None)

    def of_run(self, name: str, file: str) -> dict[str, Any]:
        """Returns one of a run's JSON files, or nothing."""
        return read_json(self.run(name) / file, dict) or {}

    def outcome(self, name: str) -> str | None:
        """Returns EXPORTED or REFUSED. Until a version has either, each night takes it up again."""
        path = self.verdicts / name
        return path.read_text().strip() if path.exists() else None

    def conclude(self, name: str, outcome: str) -> None:
        """Notes that a version's model has been exported or refused."""
        storage.write(str(self.verdicts / name), f"{outcome}\n".encode())

    def verdict(self, name: str) -> Verdict | None:
        """Returns what the gate last found about a model."""
        return read_json(self.verdicts / f"{name}.json", Verdict)

    def record(self, name: str, verdict: Verdict) -> None:
        """Stores what the gate has found about a model."""
        write_json(self.verdicts / f"{name}.json", verdict)

    def put_in_use(self, name: str) -> None:
        """Replaces the link in one step, so that a reader always finds a model."""
        (following := self.folder / ".next.onnx").unlink(missing_ok=True)
        following.symlink_to(self.model(name).relative_to(self.folder))
        following.replace(self.link)
        self.conclude(name, EXPORTED)

    def delete_export(self, name: str) -> None:
        """Deletes a model's file, and the one beside it."""
        for path in (self.model(name), Path(f"{self.model(name)}.json")):
            path.unlink(missing_ok=True)

    def delete_run(self, name: str) -> None:
        """Deletes what the trainer wrote in a run's folder."""
        storage.at(str(self.folder)).delete_within(str(self.run(name)), _OF_A_RUN.fullmatch)

    def prune(self, newest: int, keep: int) -> None:
        """Deletes all but the last versions with their runs and exports. Those of the model in use always stay."""
        own_version = self.of_run(self.in_use, "run.json").get("version", 0) if self.in_use else 0
        with versions.one_build_at_a_time(str(self.data)):
            versions.prune(str(self.data), newest, keep, spared=[own_version])
        manifests = (Dataset.open(path.parent).manifest for path in self.data.glob("v*/manifest.json"))
        kept = {self.in_use, *map(self.name_for, manifests)}
        names = {
            path.name.partition(".")[0] for folder in ("runs", "models") for path in (self.folder / folder).glob("v*")
        }
        for name in filter(_NAME.fullmatch, names - kept):
            self.delete_export(name)
            self.delete_run(name)


def read_json(path: Path, kind: type[T]) -> T | None:
    """Returns a file's content as this type, or None if there is no such file."""
    try:
        return msgspec.convert(json.loads(path.read_bytes()), kind) if path.exists() else None
    except ValueError as error:
        raise ShardmillError(f"{path} is damaged ({error}). Restore it or delete it.") from None


def write_json(path: Path, value: object) -> None:
    """Writes a file that appears whole."""
    storage.write(str(path), json.dumps(msgspec.to_builtins(value), indent=1).encode())
