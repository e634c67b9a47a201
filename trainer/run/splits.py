"""Which of a version's splits a run can use."""

from shardmill.format.manifest import Manifest


def for_training(manifest: Manifest) -> str:
    """Returns the split that a model learns from. A dataset that was built with --split=none has only `all`."""
    return "all" if "all" in manifest.splits else "train"


def has_records(manifest: Manifest, split: str) -> bool:
    """Whether the version has this split, and it is not empty."""
    return split in manifest.splits and manifest.splits[split].records > 0
