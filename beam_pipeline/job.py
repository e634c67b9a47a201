"""What one build was asked to do, and what its steps share once it has started."""

import dataclasses
import functools
import os
import uuid
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

from beam_pipeline import corrections_file
from beam_pipeline.corrections_file import CorrectionEntry
from beam_pipeline.dataset import versions
from beam_pipeline.options import SPLITS, BuildOptions, Flags
from beam_pipeline.sources import planning, settings
from beam_pipeline.sources.files import tree
from beam_pipeline.sources.recipe.recipe_file import Recipe
from beam_pipeline.sources.source import Source
from beam_pipeline.staging import batches, shared_paths
from beam_pipeline.staging.batches import RowBatch
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.rows import Rows
from shardmill import storage
from shardmill.errors import Rejected, ShardmillError, UsageError
from shardmill.format.manifest import Dataset, InputInfo, Listing, Manifest
from shardmill.images.options import ImageOptions
from shardmill.images.transforms import Transform
from shardmill.targets import Target
from shardmill.targets.vocabulary import Vocabulary
from shardmill.text import abbreviate

DEFAULT_SPLIT = "70/30"


@dataclasses.dataclass(frozen=True)
class Request:
    """A build that has written nothing yet. It travels in the job graph, so it holds no list of files."""

    source: Source
    output: str
    options: BuildOptions
    has_history: bool  # Whether the output had a version, which decides the shape of the graph.
    recipe: Recipe = Recipe()
    notes: tuple[str, ...] = ()  # What was assumed, and each edit to the recipe.
    listing: Listing | None = None  # Of the files as they were when the build was set up.
    listed_files: int = 0  # How many there were.
    # For each input of files of records, by its path: the versions of the other files that it reads.
    other_files: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)
    build_id: str = ""
    holds_lock: bool = False
    shared_paths: tuple[str, ...] = ()  # The local paths that every worker must see.
    transform: Transform | None = None

    @staticmethod
    def from_inputs(inputs: list[Any], output: str | os.PathLike[str] | None, flags: Flags) -> "Request":
        """Looks at the inputs. A preview may have no output."""
        output = storage.normalise(output) if output else ""
        previous = versions.current(output) if output else None
        source, options, recipe, notes, transform = planning.plan(inputs, output, flags, previous)
        if transform:
            transform.check_can_travel()
        roots = [part.image_root for parts in recipe.inputs.values() for part in parts]
        paths = shared_paths.visible([*(one.root for one in source.inputs.values()), *dict.fromkeys(roots)])
        paths += shared_paths.of_output(output)
        request = Request(
            source, output, options, previous is not None, recipe, tuple(notes), shared_paths=paths, transform=transform
        )
        other_files = {
            one.root: {
                path: tree.version_at(path)
                for path in one.used_paths
                if path.removeprefix(f"{one.files.tree.root}/") not in one.containers
            }
            for one in source.inputs.values()
            if one.containers and one.parts[0].records
        }
        request = dataclasses.replace(request, other_files=other_files)
        request._check_same_split(previous)
        request.read_corrections()  # A mistake in the file is reported before a job is submitted.
        return request

    def with_new_id(self) -> "Request":
        """Returns the same request as another build."""
        return dataclasses.replace(self, build_id=uuid.uuid4().hex)

    @property
    def split(self) -> str:
        """Shares such as 70/30, `none`, or `input` for the input's own split."""
        source = self.source
        default = DEFAULT_SPLIT if source.has_labels or source.has_images or self.options.holdout else "none"
        return self.options.split or ("input" if source.has_own_split else default)

    @property
    def keeps_own_test(self) -> bool:
        """Whether --split divides only what lies outside the input's own test split."""
        return self.options.keep_test and self.split not in ("input", "none") and self.source.has_own_test

    @property
    def keeps_test(self) -> bool:
        """Whether the input or --holdout says what the test split is, and the build divides the rest."""
        return self.keeps_own_test or bool(self.options.holdout and self.split != "input")

    @property
    def drops_leaks(self) -> bool:
        """Whether the copies and the groups of held-out images are dropped from train."""
        return self.split != "none" and self.options.duplicates != "keep"

    @property
    def is_grouped(self) -> bool:
        """Whether records have groups."""
        return self.source.has_groups and self.options.may_group

    @property
    def finds_near_duplicates(self) -> bool:
        """Whether the build searches for them."""
        return self.source.has_images and self.options.near_duplicates

    def read_corrections(self) -> list[CorrectionEntry]:
        """Returns the corrections that the files of --corrections hold now."""
        entries = corrections_file.read(self.options.corrections, self.source.root)
        return [_with_checked_label(entry, self.source) for entry in entries]

    @property
    def opening_line(self) -> str:
        """One sentence on how the input is read."""
        return opening_line(self.source.root, self.source.description)

    @property
    def warnings(self) -> list[str]:
        """What is known to be amiss before any image is read."""
        fields = [field for field in dataclasses.fields(ImageOptions) if field.name not in ("fit", "transform_hash")]
        idle = [f"--{field.name}" for field in fields if getattr(self.options, field.name) != field.default]
        warning = (
            f"{abbreviate(idle)} had no effect, as the table names no images. If a column does, give --path_column."
        )
        return [*self.source.warnings, *([warning] if idle and not self.source.has_images else [])]

    def start(self) -> "Job":
        """Claims the next version. Doing it twice gives the same claim."""
        claim = versions.claim(self.output, self.build_id, self.holds_lock)
        try:
            previous, staging = _manifest_before(claim), Staging(claim.staging)
            if previous and not self.has_history:
                raise ShardmillError(
                    f"Another build published to {self.output} after this one was set up. Run it again."
                )
            self._check_same_split(previous)
            entries = self.read_corrections()
            if fingerprint := corrections_file.fingerprint(entries):
                corrections_file.stage(staging.path(fingerprint), entries)
            reuses = bool(
                previous and self._has_same_images(previous) and can_reuse(self.output, self.options, previous)
            )
            is_sketched = previous is None or not self.finds_near_duplicates or has_sketches(self.output, previous)
            fields: dict[str, Any] = vars(self) | {
                "source": self.source.staged(staging),
                "shared_paths": self.shared_paths + shared_paths.visible([self.output]),
            }
            return Job(
                **fields,
                claim=claim,
                corrections_fingerprint=fingerprint,
                reuses_payloads=reuses,
                repeats_last_build=bool(
                    previous
                    and reuses
                    and has_same_settings(self.options, fingerprint, previous)
                    and self.has_same_parts(previous) is not False
                ),
                unchanged_origins=self._unchanged_origins(previous)
                if previous and reuses and is_sketched and self.source.is_surveyed
                else frozenset(),
                lacks_sketches=not is_sketched,
            )
        except BaseException:
            versions.release(claim)
            raise

    def recorded_input(self) -> InputInfo:
        """Returns the manifest's entry for the input."""
        info = self.source.recorded()
        for one in info.each_input().values():
            one.other_files = self.other_files.get(one.path)
        return info

    def has_same_input(self, previous: Manifest) -> bool:
        """Whether a name in the last version's index means the same file as it does now."""
        before, now = _roots(previous.source_info), _roots(self.source.recorded())
        shared = before.keys() & now.keys()
        return bool(shared) and all(before[name] == now[name] for name in shared)

    def _has_same_images(self, previous: Manifest) -> bool:
        """Whether an unchanged file still gives the same image. In a container, that depends on the recipe."""
        before, now = previous.source_info.each_input(), self.source.recorded().each_input()
        is_read_alike = all(
            before[name].image_choices == now[name].image_choices for name in before.keys() & now.keys()
        )
        if not previous.source_info.has_parts and self.source.kind == "webdataset":  # Only a flag said which image.
            is_read_alike = previous.options["path_column"] == self.options.path_column
        return is_read_alike and self.has_same_input(previous)

    def has_same_parts(self, previous: Manifest) -> bool | None:
        """Whether the last version's recipe read each input as this one does. None if it is from before recipes."""
        if not previous.source_info.has_parts:
            return None
        return (
            dict(zip(previous.source_info.each_input(), settings.stored_parts(previous), strict=True))
            == self.source.parts
        )

    def _has_same_side_files(self, previous: Manifest) -> bool:
        """Whether the tables and the lists of classes that give records their labels are unchanged."""
        inputs = previous.source_info.each_input().values()
        before = {path: version for one in inputs for path, version in (one.other_files or {}).items()}
        return all(before.get(path) == version for own in self.other_files.values() for path, version in own.items())

    def _unchanged_origins(self, previous: Manifest) -> frozenset[str]:
        """Returns the containers whose rows can come from the index, since none of their images will be opened."""
        before, options = previous.source_info, self.options
        is_read_alike = options.are_those_of(previous, "corrections") and before.split == self.split
        is_read_alike &= bool(self.has_same_parts(previous)) and self._has_same_side_files(previous)
        # The index does not say where in its container an image lies, which ordering and comparing need to know.
        needs_positions = options.split_by == "order" or options.duplicates == "drop"
        may_leak = self.split == "input" or self.keeps_test or previous.leaks or previous.dropped.get("leaks")
        needs_positions |= self.drops_leaks and bool(may_leak)
        # The index holds no cells, and an earlier release did not store all that listing finds.
        is_complete = previous.inventory is not None and not self.source.columns
        if before.containers_to_list is None or needs_positions or not (is_read_alike and is_complete):
            return frozenset()
        unchanged = self.source.containers.items() & before.containers.items()
        return frozenset(name for name, _ in unchanged).difference(before.containers_to_list)

    def _check_same_split(self, previous: Manifest | None) -> None:
        if previous is None or self.options.resplit or not self.source.is_surveyed:
            return
        compared = {name: (previous.options[name], getattr(self.options, name)) for name in ("seed", "split_by")}
        if self.options.split and self.source.has_own_test:
            compared["keep_test"] = (BuildOptions.recorded_in(previous)["keep_test"], self.options.keep_test)
        # An input may gain or lose its own split. Only a different flag is a mistake.
        if previous.options["split"] != self.options.split or "none" in (previous.source_info.split, self.split):
            compared["split"] = (previous.source_info.split, self.split)
        for name, (before, after) in compared.items():
            if before != after:
                raise UsageError(
                    f"--{name} is {after}, but version {previous.version} was built with {before}. Images keep "
                    "their split between versions, so repeat the earlier option, or add --resplit to split afresh."
                )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job(Request):
    """A build that has claimed its version. Every step gets it as its first argument."""

    claim: versions.Claim
    reuses_payloads: bool  # Whether an unchanged input may be taken from the last version's shards.
    repeats_last_build: bool  # Whether only a change in the input can make a new version.
    corrections_fingerprint: str
    unchanged_origins: frozenset[str]
    lacks_sketches: bool  # Whether the last version's large images must be read again in order to be searched.

    def start(self) -> "Job":
        """Returns the job itself, which has started already."""
        return self

    def with_source(self, source: Source) -> "Job":
        """Returns the job with its source once the workers have surveyed that."""
        job = dataclasses.replace(self, source=source)
        job._check_same_split(self.previous)
        return job

    @property
    def staging(self) -> Staging:
        """This build's scratch files."""
        return Staging(self.claim.staging)

    @property
    def previous(self) -> Manifest | None:
        """The version that was current when this build began."""
        return _manifest_before(self.claim)

    @property
    def corrections(self) -> list[CorrectionEntry]:
        """The corrections as they were when this build began. Correction number n is at position n - 1."""
        name = self.corrections_fingerprint
        return corrections_file.load_staged(self.staging.path(name)) if name else []

    @property
    def target(self) -> Target:
        """What the records say about their images."""
        return self.source.target

    @property
    def vocabulary(self) -> Vocabulary:
        """The classes that the last version has, that the input lists and that the corrections rename."""
        previous, name = self.previous, self.corrections_fingerprint
        published = previous.labels if previous and previous.target == self.target.name else []
        renamed = corrections_file.renamed_classes(self.staging.path(name)) if name else {}
        return Vocabulary(published, [one.class_list for one in self.source.inputs.values()], renamed)

    @property
    def shares(self) -> dict[str, Fraction]:
        """The share of each split. Where the input has its own split, the plan measures the shares instead."""
        if self.split == "none":
            return {"all": Fraction(1)}
        texts = (DEFAULT_SPLIT if self.split == "input" else self.split).split("/")
        numbers = list(map(Fraction, texts[:2] if self.keeps_test else texts))
        return {name: number / sum(numbers) for name, number in zip(SPLITS, numbers, strict=False)}

    def save(self, tables: Iterable[Rows]) -> list[RowBatch]:
        """Stages tables of InputRows, and returns a batch for each that is not empty."""
        return batches.save(self.staging, tables, with_sample=self.options.split_by == "order")

    def path(self, relative: str) -> str:
        """Returns the full form of a path within the output."""
        return storage.join(self.output, relative)


def opening_line(path: str, description: str) -> str:
    """Returns the sentence with which a summary says how the input is read."""
    return f"Read {path} as {description}."


def can_reuse(output: str, options: BuildOptions, previous: Manifest) -> bool:
    """Whether the last version's shards are whole, and hold the images as these options would store them."""
    # With another seed the old shards could not be read front to back.
    same = all(previous.options[name] == getattr(options, name) for name in (*ImageOptions.names(), "seed"))
    dataset = Dataset(output, previous)
    damage = storage.at(output).each(lambda shard: dataset.damage(shard, checksum=False), previous.shards)
    return same and previous.target == (options.target or "class") and not options.reread and not any(damage)


def has_sketches(output: str, previous: Manifest) -> bool:
    """Whether the last version has all that the search for altered copies keeps."""
    if previous.sketches is None:
        return False
    found = storage.at(output).each(storage.at(output).stat, (storage.join(output, one) for one in previous.sketches))
    return [entry and entry.size for entry in found] == list(previous.sketches.values())


def has_same_settings(options: BuildOptions, corrections_fingerprint: str, previous: Manifest) -> bool:
    """Whether the options and the corrections are those of the last version."""
    same_options = not options.resplit and options.are_those_of(previous)
    return same_options and previous.source_info.corrections == corrections_fingerprint


def _with_checked_label(entry: CorrectionEntry, source: Source) -> CorrectionEntry:
    """Returns a correction with the `label` that its image is to get. Raises if the target cannot be relabelled."""
    one, where = entry.correction, f"Row {entry.row} of {entry.path} says relabel"
    if one.action != "relabel":
        return entry
    if not (source.has_labels and source.has_images):
        raise ShardmillError(f"{where}, which applies only to images with labels. Edit the input instead.")
    if not one.is_about_an_image:
        return entry
    if not source.target.may_relabel_one_image:
        raise ShardmillError(f"{where} of one image. Edit its annotation instead, or drop it, or rename a whole class.")
    try:
        return entry._replace(label=source.corrected_label(one.source, one.new_label))
    except Rejected as reason:
        raise ShardmillError(f"{where}, but {reason}.") from None


def _roots(info: InputInfo) -> dict[str, tuple[str | None, ...]]:
    """Returns where the names of each input start from."""
    return {name: (one.kind, one.path, one.image_root) for name, one in info.each_input().items()}


@functools.lru_cache(maxsize=2)
def _manifest_before(claim: versions.Claim) -> Manifest | None:
    return Dataset.open(storage.join(claim.root, f"v{claim.after}")).manifest if claim.after else None
