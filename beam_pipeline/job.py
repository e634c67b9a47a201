"""What one build was asked to do, and what its steps share once it has started."""

import dataclasses
import functools
import os
import uuid
from fractions import Fraction
from typing import Any

from beam_pipeline.dataset import versions
from beam_pipeline.options import SPLITS, BuildOptions
from beam_pipeline.sources import choosing
from beam_pipeline.sources.base import Source
from beam_pipeline.staging.files import Staging
from shardmill import storage
from shardmill.errors import ShardmillError, UsageError
from shardmill.format.manifest import Dataset, Manifest
from shardmill.images.options import ImageOptions

DEFAULT_SPLIT = "70/30"


@dataclasses.dataclass(frozen=True)
class Request:
    """A build that has written nothing yet. It travels in the job graph, so it holds no list of files."""

    source: Source[Any]
    output: str
    options: BuildOptions
    has_history: bool  # Whether the output had a version, which decides the shape of the graph.
    build_id: str = ""
    holds_lock: bool = False

    @staticmethod
    def of(data: Any, output: str | os.PathLike[str], options: BuildOptions) -> "Request":
        """Chooses how to read the input, and checks it and the options against the output's last version."""
        output = storage.normalise(output)
        previous = versions.current(output)
        request = Request(choosing.choose(data, options, output), output, options, previous is not None)
        request._check_same_split(previous)
        return request.with_new_id()

    def with_new_id(self) -> "Request":
        """The same request as another build."""
        return dataclasses.replace(self, build_id=uuid.uuid4().hex)

    @property
    def split(self) -> str:
        """Shares such as 70/30, `none`, or `input` for the input's own split."""
        source = self.source
        return self.options.split or (
            "input" if source.has_own_split else DEFAULT_SPLIT if source.has_labels else "none"
        )

    def start(self) -> "Job":
        """Claims the next version. Doing it twice gives the same claim."""
        claim = versions.claim(self.output, self.build_id, self.holds_lock)
        try:
            previous = _manifest_before(claim)
            if previous and not self.has_history:
                raise ShardmillError(
                    f"Another build published to {self.output} after this one was set up. Run it again."
                )
            self._check_same_split(previous)
            fields: dict[str, Any] = vars(self) | {"source": self.source.staged(Staging(claim.staging))}
            return Job(**fields, claim=claim, reuses_payloads=previous is not None and self._can_reuse(previous))
        except BaseException:
            versions.release(claim)
            raise

    def has_same_input(self, previous: Manifest) -> bool:
        """Whether a name in the last version's index means the same file as it does now."""
        now = {"kind": self.source.kind, "path": self.source.root}
        now |= {name: value for name, value in self.source.details().items() if name == "image_root"}
        same_root = BuildOptions.recorded_in(previous)["image_root"] == self.options.image_root
        return same_root and all(previous.source.get(name, value) == value for name, value in now.items())

    def _can_reuse(self, previous: Manifest) -> bool:
        # With another seed the old shards could not be read front to back.
        same = all(previous.options[name] == getattr(self.options, name) for name in (*ImageOptions.names(), "seed"))
        if self.options.reread or not same or not self.has_same_input(previous):
            return False
        dataset = Dataset(self.output, previous)
        return not any(storage.at(self.output).each(lambda shard: dataset.damage(shard, False), previous.shards))

    def _check_same_split(self, previous: Manifest | None) -> None:
        if previous is None or self.options.resplit:
            return
        compared = {name: (previous.options[name], getattr(self.options, name)) for name in ("seed", "split_by")}
        # An input may gain or lose its own split. Only a different flag is a mistake.
        if previous.options["split"] != self.options.split or "none" in (previous.source["split"], self.split):
            compared["split"] = (previous.source["split"], self.split)
        for name, (before, after) in compared.items():
            if before != after:
                raise UsageError(
                    f"--{name} is {after}, but version {previous.version} was built with {before}. Pictures keep "
                    "their split between versions, so repeat the earlier option, or add --resplit to split afresh."
                )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job(Request):
    """A build that has claimed its version. Every step gets it as its first argument."""

    claim: versions.Claim
    reuses_payloads: bool  # Whether an unchanged input may be taken from the last version's shards.

    def start(self) -> "Job":
        """It has started already."""
        return self

    @property
    def staging(self) -> Staging:
        """This build's scratch files."""
        return Staging(self.claim.staging)

    @property
    def previous(self) -> Manifest | None:
        """The version that was current when this build began."""
        return _manifest_before(self.claim)

    @property
    def shares(self) -> dict[str, Fraction]:
        """How rows that are free to go anywhere are shared out."""
        if self.split == "none":
            return {"all": Fraction(1)}
        numbers = (DEFAULT_SPLIT if self.split == "input" else self.split).split("/")
        return {name: Fraction(number) / 100 for name, number in zip(SPLITS, numbers, strict=False)}

    def path(self, relative: str) -> str:
        """The full form of a path within the output."""
        return storage.join(self.output, relative)


@functools.lru_cache(maxsize=2)
def _manifest_before(claim: versions.Claim) -> Manifest | None:
    return Dataset.open(storage.join(claim.root, f"v{claim.after}")).manifest if claim.after else None
