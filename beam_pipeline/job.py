"""Everything that the steps of one build share. It travels in the job graph, so its size is fixed."""

import dataclasses
import functools
import os
import uuid
from fractions import Fraction
from typing import Any

from beam_pipeline import sources, versions
from beam_pipeline.options import SPLITS, BuildOptions
from beam_pipeline.sources.base import Source
from beam_pipeline.sources.folder import FolderSource
from beam_pipeline.staging import Staging
from shardmill import storage
from shardmill.errors import UsageError
from shardmill.image_options import ImageOptions
from shardmill.manifest import Dataset, Manifest

DEFAULT_SPLIT = "70/30"


@dataclasses.dataclass(frozen=True)
class Job:
    source: Source
    options: BuildOptions
    claim: versions.Claim
    reuses_payloads: bool = False

    @property
    def staging(self) -> Staging:
        return Staging(self.claim.staging)

    @property
    def previous(self) -> Manifest | None:
        return _manifest_before(self.claim)

    @property
    def split(self) -> str:
        return _split_in_effect(self.source, self.options)

    @property
    def shares(self) -> dict[str, Fraction]:
        """How rows that are free to go anywhere are shared out."""
        if self.split == "none":
            return {"all": Fraction(1)}
        numbers = (DEFAULT_SPLIT if self.split == "input" else self.split).split("/")
        return {name: Fraction(number) / 100 for name, number in zip(SPLITS, numbers, strict=False)}

    def path(self, relative: str) -> str:
        return storage.join(self.claim.root, relative)


def begin(source: Source, output: str, options: BuildOptions, holds_lock: bool) -> Job:
    """Checks the options against the last version, and claims the next one."""
    previous = versions.current(output)
    if previous and not options.resplit:
        _check_same_split(previous, source, options)
    reuses_payloads = previous is not None and _payloads_reusable(Dataset(output, previous), source, options)
    claim = versions.claim(output, previous, holds_lock)
    try:
        return Job(source.detached(Staging(claim.staging)), options, claim, reuses_payloads)
    except BaseException:
        versions.release(claim)
        raise


def find_source(data: Any, output: str | os.PathLike[str], options: BuildOptions) -> tuple[Source, str]:
    """The input and the output folder, both checked before anything is written."""
    output = storage.normalise(output)
    versions.current(output)
    return sources.find(data, options, output), output


def placeholder(data: str, output: str, options: BuildOptions) -> Job:
    """A job for a dry run, which builds the graph and touches no storage."""
    return Job(FolderSource(data, output, "folder", {}), options, versions.Claim(output, 1, uuid.uuid4().hex, None))


@functools.lru_cache(maxsize=2)
def _manifest_before(claim: versions.Claim) -> Manifest | None:
    return Dataset.open(storage.join(claim.root, f"v{claim.after}")).manifest if claim.after else None


def _split_in_effect(source: Source, options: BuildOptions) -> str:
    return options.split or ("input" if source.has_own_split else DEFAULT_SPLIT if source.has_labels else "none")


def _check_same_split(previous: Manifest, source: Source, options: BuildOptions) -> None:
    was, now = previous.source["split"], _split_in_effect(source, options)
    # An input may gain or lose its own split; only a different flag is a mistake.
    flag_changed = previous.options["split"] != options.split
    compared = {name: (previous.options[name], getattr(options, name)) for name in ("seed", "split_by")}
    if flag_changed or "none" in (was, now):
        compared["split"] = (was, now)
    for name, (before, after) in compared.items():
        if before != after:
            raise UsageError(
                f"--{name} is {after}, but version {previous.version} was built with {before}. Pictures keep their "
                "split between versions, so repeat the earlier option, or add --resplit to split afresh."
            )


def _payloads_reusable(previous: Dataset, source: Source, options: BuildOptions) -> bool:
    manifest = previous.manifest
    # With another seed the old shards could not be read front to back.
    same = all(manifest.options[name] == getattr(options, name) for name in (*ImageOptions.names(), "seed"))
    if options.reread or not same or manifest.source["kind"] != source.kind:
        return False
    return not any(storage.at(previous.root).each(lambda shard: previous.damage(shard, False), manifest.shards))
