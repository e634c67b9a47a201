"""What one build was asked to do, and what its steps share once it has started."""

import dataclasses
import functools
import os
import uuid
from fractions import Fraction
from typing import Any

from beam_pipeline import corrections
from beam_pipeline.corrections import Corrections
from beam_pipeline.dataset import versions
from beam_pipeline.options import SPLITS, BuildOptions
from beam_pipeline.sources import inheritance, unchanged
from beam_pipeline.sources.base import Source
from beam_pipeline.sources.unchanged import Unchanged
from beam_pipeline.staging.files import Staging
from shardmill import storage
from shardmill.errors import ShardmillError, UsageError
from shardmill.format.manifest import Dataset, Manifest
from shardmill.images.options import ImageOptions
from shardmill.text import abbreviate

DEFAULT_SPLIT = "70/30"


@dataclasses.dataclass(frozen=True)
class Request:
    """A build that has written nothing yet. It travels in the job graph, so it holds no list of files."""

    source: Source[Any]
    output: str
    options: BuildOptions
    has_history: bool  # Whether the output had a version, which decides the shape of the graph.
    notes: tuple[str, ...] = ()  # What was taken over from the last version, and what differs from it.
    signature: str = ""  # Of an input that is all containers.
    build_id: str = ""
    holds_lock: bool = False

    @staticmethod
    def create(data: Any, output: str | os.PathLike[str], options: BuildOptions) -> "Request":
        """Chooses how to read one input or a list of them, and checks it against the output's last version."""
        inputs, output = list(data) if isinstance(data, list | tuple) else [data], storage.normalise(output)
        previous = versions.current(output)
        signature = unchanged.signature(inputs, output) if previous and previous.source.get("signature") else None
        if previous and signature and signature == previous.source["signature"] and not _needs_places(options):
            inherited = inheritance.inherited_options(options, previous)
            as_before = inheritance.completed(options, inherited)
            request = Request(
                Unchanged(previous),
                output,
                as_before,
                True,
                inheritance.notes(as_before, inherited, previous),
                signature,
            )
            if request._repeats(previous, request.read_corrections().digest) and request._can_reuse(previous):
                return request.with_new_id()
        request = Request.from_inputs(inputs, output, options)
        if request.source.containers and not options.image_root:
            request = dataclasses.replace(request, signature=signature or unchanged.signature(inputs, output))
        return request.with_new_id()

    @staticmethod
    def from_inputs(inputs: list[Any], output: str | os.PathLike[str] | None, options: BuildOptions) -> "Request":
        """Looks at the inputs. A preview may have no output."""
        output = storage.normalise(output) if output else ""
        previous = versions.current(output) if output else None
        source, options, notes = inheritance.choose(inputs, output, options, previous)
        request = Request(source, output, options, previous is not None, notes)
        request._check_same_split(previous)
        request.read_corrections()  # A mistake in the file is reported before a job is submitted.
        return request

    def with_new_id(self) -> "Request":
        """The same request as another build."""
        return dataclasses.replace(self, build_id=uuid.uuid4().hex)

    @property
    def split(self) -> str:
        """Shares such as 70/30, `none`, or `input` for the input's own split."""
        source = self.source
        default = DEFAULT_SPLIT if source.has_labels or source.has_images else "none"
        return self.options.split or ("input" if source.has_own_split else default)

    @property
    def is_grouped(self) -> bool:
        """Whether records have groups."""
        return self.source.has_groups and self.options.may_group

    @property
    def finds_near_duplicates(self) -> bool:
        """Whether the build searches for them."""
        return self.source.has_images and self.options.near_duplicates

    def read_corrections(self) -> Corrections:
        """The corrections file as it is now."""
        return corrections.read(self.options.corrections, self.options.table_encoding, self.source)

    @property
    def reading(self) -> str:
        """One sentence on how the input is read."""
        return f"Read {self.source.root} as {self.source.description}."

    @property
    def warnings(self) -> list[str]:
        """What is known to be amiss before any image is read."""
        fields = dataclasses.fields(ImageOptions)
        idle = [f"--{field.name}" for field in fields if getattr(self.options, field.name) != field.default]
        warning = (
            f"{abbreviate(idle)} had no effect, as the table names no images. If a column does, give --path_column."
        )
        return [*self.source.warnings, *([warning] if idle and not self.source.has_images else [])]

    def start(self) -> "Job":
        """Claims the next version. Doing it twice gives the same claim."""
        claim = versions.claim(self.output, self.build_id, self.holds_lock)
        try:
            previous = _manifest_before(claim)
            is_stale = isinstance(self.source, Unchanged) and self.source.build_id != (previous and previous.build_id)
            if (previous and not self.has_history) or is_stale:
                raise ShardmillError(
                    f"Another build published to {self.output} after this one was set up. Run it again."
                )
            self._check_same_split(previous)
            fields: dict[str, Any] = vars(self) | {"source": self.source.staged(Staging(claim.staging))}
            reuses = previous is not None and self._can_reuse(previous)
            rules = self.read_corrections()
            if digest := rules.digest:
                storage.write(Staging(claim.staging).path(digest), rules.packed())
            repeats = previous is not None and reuses and self._repeats(previous, digest)
            if isinstance(self.source, Unchanged) and not repeats:
                raise ShardmillError(f"The corrections or {self.output} changed as this build began. Run it again.")
            origins = self._unchanged_origins(previous) if previous and repeats else frozenset()
            return Job(
                **fields,
                claim=claim,
                corrections_digest=digest,
                reuses_payloads=reuses,
                repeats_last_build=repeats,
                unchanged_origins=origins,
            )
        except BaseException:
            versions.release(claim)
            raise

    def has_same_input(self, previous: Manifest) -> bool:
        """Whether a name in the last version's index means the same file as it does now."""
        before, now = _roots(previous.source), _roots(self.source.recorded())
        shared = before.keys() & now.keys()
        same_root = BuildOptions.recorded_in(previous)["image_root"] == self.options.image_root
        return same_root and bool(shared) and all(before[name] == now[name] for name in shared)

    def _repeats(self, previous: Manifest, corrections_digest: str) -> bool:
        same_options = not self.options.resplit and BuildOptions.recorded_in(previous) == self.options.recorded()
        return same_options and previous.source.get("corrections", "") == corrections_digest

    def _unchanged_origins(self, previous: Manifest) -> frozenset[str]:
        """The containers whose rows can come from the index."""
        before = previous.source.get("containers", {})
        if isinstance(self.source, Unchanged):
            return frozenset({"", *before})
        is_read_alike = (previous.source.get("reading"), previous.source["split"]) == (
            self.source.reading(),
            self.split,
        )
        if not is_read_alike or _needs_places(self.options):
            return frozenset()
        return frozenset(
            name for name, file_version in self.source.containers.items() if before.get(name) == file_version
        )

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
    repeats_last_build: bool  # Whether only a change in the input can make a new version.
    corrections_digest: str
    unchanged_origins: frozenset[str]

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
    def corrections(self) -> Corrections:
        """The rules as they were when this build began."""
        digest = self.corrections_digest
        return corrections.staged(self.staging.path(digest)) if digest else Corrections()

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


def _needs_places(options: BuildOptions) -> bool:
    """Whether the build must know where in a container each image lies, which the index does not say."""
    return options.split_by == "order" or options.duplicates == "drop"


def _roots(recorded: dict[str, Any]) -> dict[str, tuple[Any, ...]]:
    """Where the names of each input start from."""
    inputs = recorded.get("inputs", {"": recorded})
    return {name: (one["kind"], one["path"], one.get("image_root")) for name, one in inputs.items()}


@functools.lru_cache(maxsize=2)
def _manifest_before(claim: versions.Claim) -> Manifest | None:
    return Dataset.open(storage.join(claim.root, f"v{claim.after}")).manifest if claim.after else None
