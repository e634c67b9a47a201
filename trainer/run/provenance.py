"""Where a model comes from: its data, its recipe, its code and its libraries."""

import contextlib
import importlib.metadata
import os
import platform
import subprocess
from collections.abc import Mapping
from typing import Any

import yaml

from shardmill import storage
from shardmill.format.manifest import RECIPE, Dataset
from trainer.models import backbones, own
from trainer.options import TrainOptions

_LIBRARIES = ("shardmill", "tensorflow", "tensorflow-cpu", "keras", "keras-hub", "numpy", "pillow", "apache-beam")


def of(dataset: Dataset, options: TrainOptions, earlier: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the `provenance` of a new run. `earlier` is that of the run that it goes on from, or is empty."""
    manifest, path = dataset.manifest, storage.join(dataset.folder, RECIPE)
    recipe = storage.at(path).read_if_present(path)
    model = {
        "backbone_revision": backbones.revision(options.backbone),
        "model_code_hash": own.code_hash(options.model) if own.is_named(options.model) else None,
    }
    return {
        "dataset": {"version": manifest.version, "fingerprint": manifest.fingerprint},
        "recipe": yaml.load(recipe, yaml.BaseLoader) if recipe else None,
        "versions": {"python": platform.python_version()} | _versions(),
        "model": options.backbone,
        **({name: earlier.get(name) for name in model} if options.init else model),
        "transform_code_hash": manifest.options["transform_hash"],
        "git_commit": _git_commit(),
    }


def has_other_code(provenance: Mapping[str, Any], options: Mapping[str, Any]) -> bool:
    """Whether a run's own --model has changed since. A run with --init took its model from the earlier run."""
    before = None if options["init"] else provenance.get("model_code_hash")
    return before is not None and own.code_hash(options["model"]) not in (before, None)


def without_local_paths(value: Any) -> Any:
    """Returns JSON data in which only the last name is left of each path on this machine.

    A function in a file is named by its module, since a relative file would be made absolute again.
    """
    if isinstance(value, dict):
        return {key: without_local_paths(one) for key, one in value.items()}
    if isinstance(value, list):
        return list(map(without_local_paths, value))
    is_path = isinstance(value, str) and value.startswith(("/", "~/", "../", "file://"))
    return os.path.basename(value.rstrip("/")).replace(".py:", ":") if is_path else value


def _versions() -> dict[str, str]:
    versions = {}
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def _git_commit() -> str | None:
    """Returns the commit of the working folder, with `-dirty` after it if tracked files have been changed."""
    command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout.strip()
    return None
