"""A workspace's files: its dataset, a run and an export for each version, its state, and the link to its model."""

import contextlib
import filecmp
import os
import re
from pathlib import Path
from typing import Any

import xxhash

from beam_pipeline.dataset import versions
from beam_pipeline.night import state
from beam_pipeline.night.state import Outcome, State, Verdict
from shardmill import storage
from shardmill.errors import ShardmillError, UsageError
from shardmill.format.manifest import Manifest
from shardmill.storage.local import UNFINISHED_FILE, locked

REPORT_TITLE = "Shardmill nights"
_NAME = re.compile(r"v([0-9]+)(-[0-9a-f]{8})?")
# Only what the trainer writes is ever deleted.
_OF_A_RUN = re.compile(
    r"(run|history|cross_validation)\.json|model\.keras|(checkpoint|familiarity)\.npz|trained_on(_likenesses|_groups)?\.npy"
    r"|(metrics|predictions|report)(-(train|eval|test|all)(-[0-9a-f]{8})?)?\.(json|parquet|html)"
    rf"|tensorboard/(.*/)?events\.out\.tfevents\..*|\.lock|(.*/)?{UNFINISHED_FILE.pattern}"
)


class Workspace:
    """A run, its export and its verdict share a name, such as `v3`."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if storage.is_remote(path := storage.normalise(folder)):
            raise UsageError(
                f"--workspace={path} is in a bucket, which has no links or locks. Give a folder on a disk."
            )
        self.folder = Path(path)
        self.data, self.labels, self.corrections, self.predictions, self._state_file = (
            self.folder / name for name in ("data", "labels", "corrections", "predictions", "state.json")
        )
        self.link, self.history, self.report, self.log = (
            self.folder / name for name in ("model.onnx", "nights.json", "report.html", "last-night.log")
        )
        self._json_link = self.folder / "model.onnx.json"
        self._state = State(None, {})  # Until `prepare` has read it.

    def held(self) -> contextlib.AbstractContextManager[int]:
        """Returns a lock on the workspace. It fails at once if another night holds it."""
        refusal = f"Another night is running in {self.folder}. Run this one when it has finished."
        return locked(str(self.folder / ".night.lock"), if_held=refusal)

    def prepare(self) -> None:
        """Makes its folders, reads its state or else works that out, and mends the link."""
        linked = self._linked_export()
        title = f"<title>{REPORT_TITLE}</title>".encode()
        for path, is_ours in (
            (self.link, lambda: self.link.is_symlink() or linked),
            (
                self._json_link,
                lambda: self._json_link.is_symlink() or b'"build_options"' in self._json_link.read_bytes(),
            ),
            (self.report, lambda: title in self.report.read_bytes()),
            (self._state_file, lambda: "verdicts" in (state.read_json(self._state_file, dict) or {"verdicts": ()})),
        ):
            if path.exists() and not is_ours():
                raise ShardmillError(f"A night would overwrite {path}, which it did not write. Move that away.")
        for folder in (self.labels, self.corrections):
            folder.mkdir(exist_ok=True)
        # Only a model that has been in use has an export.
        newest = max(self._exports(), key=lambda name: (_version(name), name), default=None)
        self._state = state.read(self._state_file) or State(newest, state.earlier_verdicts(self.folder / "verdicts"))
        # The link is ahead of the state after a kill between the two, or if a person has gone back to an earlier model.
        if name := linked or self.in_use:
            self.put_in_use(name, is_new_export=False)

    def _exports(self) -> list[str]:
        return [path.stem for path in (self.folder / "models").glob("*.onnx") if _NAME.fullmatch(path.stem)]

    def _linked_export(self) -> str | None:
        """Returns the export that the link names. A copy of the workspace may have a copy of the file in its place."""
        if self.link.is_symlink():
            return name if (name := self.link.readlink().stem) in self._exports() else None
        names = self._exports() if self.link.is_file() else []
        return next((name for name in names if filecmp.cmp(self.link, self.model(name), shallow=False)), None)

    def run(self, name: str) -> Path:
        """Returns the folder of a run."""
        return self.folder / "runs" / name

    def model(self, name: str) -> Path:
        """Returns the path of an export."""
        return self.folder / "models" / f"{name}.onnx"

    @property
    def in_use(self) -> str | None:
        """The name of the model in use."""
        return self._state.in_use

    def name_for(self, manifest: Manifest) -> str:
        """Returns the name of a version's model. A dataset that was built afresh cannot take an earlier one's names."""
        name = f"v{manifest.version}"
        longer = f"{name}-{manifest.fingerprint[:8]}"
        is_taken = self._exists(name) and self._fingerprint(name) != manifest.fingerprint
        return longer if is_taken or self._exists(longer) else name

    def _exists(self, name: str) -> bool:
        return name in self._state.verdicts or (self.run(name) / "run.json").exists() or self.model(name).exists()

    def _fingerprint(self, name: str) -> str | None:
        return self.verdict(name).fingerprint or self.of_run(name, "run.json").get("fingerprint")

    def of_run(self, name: str, file: str) -> dict[str, Any]:
        """Returns one of a run's JSON files, or nothing."""
        return state.read_json(self.run(name) / file, dict) or {}

    def has_run(self, name: str) -> bool:
        """Whether the model's run is there, and has finished training."""
        return all((self.run(name) / file).exists() for file in ("run.json", "model.keras"))

    def has_whole_export(self, name: str) -> bool:
        """Whether the model's files are as they were when it was put in use."""
        return self.verdict(name).export_checksum == (self._export_checksum(name) or None)

    def _export_checksum(self, name: str) -> str:
        files = self._export_files(name)
        return (
            "-".join(xxhash.xxh3_64_hexdigest(one.read_bytes()) for one in files)
            if all(map(Path.exists, files))
            else ""
        )

    def _export_files(self, name: str) -> tuple[Path, Path]:
        return self.model(name), Path(f"{self.model(name)}.json")

    def outcome(self, name: str) -> Outcome | None:
        """Returns what became of a model. One of which nothing usable is left has no outcome any more."""
        outcome = self.verdict(name).outcome
        is_lost = not self.has_run(name) and (outcome == Outcome.REFUSED or not self.has_whole_export(name))
        return None if is_lost else outcome

    def verdict(self, name: str) -> Verdict:
        """Returns what the gate last found about a model, which is empty if it has not been judged."""
        return self._state.verdicts.get(name) or Verdict()

    def record(self, name: str, verdict: Verdict) -> None:
        """Stores what the gate has found about a model."""
        self._state.verdicts[name] = verdict
        state.write_json(self._state_file, self._state)

    def put_in_use(self, name: str, is_new_export: bool = True) -> None:
        """Replaces each link in one step, so that a reader always finds a model and its JSON file."""
        self._link_to(name)
        verdict, self._state.in_use = self.verdict(name), name
        verdict.outcome, verdict.fingerprint = Outcome.EXPORTED, self._fingerprint(name) or ""
        if is_new_export or not verdict.export_checksum:
            verdict.export_checksum = self._export_checksum(name)
        self.record(name, verdict)

    def _link_to(self, name: str) -> None:
        for link, file in zip((self.link, self._json_link), self._export_files(name), strict=True):
            (following := self.folder / ".next.onnx").unlink(missing_ok=True)
            following.symlink_to(file.relative_to(self.folder))
            following.replace(link)

    def delete_export(self, name: str) -> None:
        """Deletes a model's file, and the one beside it."""
        for path in self._export_files(name):
            path.unlink(missing_ok=True)

    def delete_run(self, name: str) -> None:
        """Deletes what the trainer wrote in a run's folder."""
        storage.at(str(self.folder)).delete_within(str(self.run(name)), _OF_A_RUN.fullmatch)

    def prune(self, newest: int, keep: int) -> None:
        """Deletes all but the last versions with their runs and exports. Those of the model in use always stay."""
        with versions.one_build_at_a_time(str(self.data)):
            versions.prune(str(self.data), newest, keep, spared=[_version(self.in_use)] if self.in_use else [])
        kept = {
            int(path.parent.name[1:])
            for path in self.data.glob("v[0-9]*/manifest.json")
            if path.parent.name[1:].isdigit()
        }
        paths = (path for folder in ("runs", "models") for path in (self.folder / folder).glob("v*"))
        for name in filter(_NAME.fullmatch, {path.name.partition(".")[0] for path in paths} - {self.in_use}):
            if _version(name) not in kept:
                self.delete_export(name)
                self.delete_run(name)


def _version(name: str) -> int:
    """Returns the number of the version that a model was trained on."""
    return int(name[1:].partition("-")[0])
