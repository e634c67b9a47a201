"""What the reader of one input offers, whatever its parts read."""

import abc
import collections
import contextlib
import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

from beam_pipeline.options import BuildOptions
from beam_pipeline.sources import base, words
from beam_pipeline.sources.files import patterns, tree
from beam_pipeline.sources.files.inputs import Input
from beam_pipeline.sources.files.tree import File
from beam_pipeline.sources.read import class_files, fields
from beam_pipeline.sources.read.annotations import parsing
from beam_pipeline.sources.read.annotations.parsing import Example, Item, Parser
from beam_pipeline.sources.read.field_use import FieldUse
from beam_pipeline.sources.read.fields import Fields
from beam_pipeline.sources.read.joined_tables import JoinedTable
from beam_pipeline.sources.read.roles import Roles
from beam_pipeline.sources.read.survey import Survey
from beam_pipeline.sources.recipe import parts as recipe_parts
from beam_pipeline.sources.recipe import regexes, templates
from beam_pipeline.sources.recipe.parts import Part
from beam_pipeline.staging import rows
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.joins import Keyed, Received
from beam_pipeline.staging.row_types import Kind, ListedRow
from beam_pipeline.staging.rows import Rows
from shardmill.errors import Rejected
from shardmill.options import as_list
from shardmill.targets import TARGETS
from shardmill.targets.boxes import BoxAnnotation
from shardmill.text import abbreviate

Task = TypeVar("Task")
_BOXES_SAMPLED = 40


class Reader(abc.ABC, Generic[Task]):
    """Executes the parts of one input, whose paths start at its tree. It travels in the job graph, so it lists nothing.

    The pipeline calls `tasks` once, `scan` for each task, `join` for each partition of each of the `joins`, and `read`
    for the rows that are new or changed. An image that lies inside a larger file has that file as its `container`. If
    the container can be read only in one pass, `scan` copies the bytes to staging and names the copy instead.
    """

    kind: str
    has_images = images_are_files = True  # Otherwise they lie in files of records.
    stores_columns = True  # Whether the fields that do not come from a path are stored by default.
    is_trial = False  # Whether only the start of each table is looked at.
    is_surveyed = True  # Otherwise its tables are too large for the launcher, and the workers survey them first.
    is_only_input = True
    borrows_fields = False  # Whether its fields are copies of some that the other inputs have, as in saved labels.
    joined_chunks: int | None = None  # How much of each joined table it holds. Without a limit it needs no `joins`.
    lists_every_file = False  # Whether `scan` also gives rows for the files that are not images.

    def __init__(self, files: Input, parts: Sequence[Part], options: BuildOptions) -> None:
        self.files, self.parts, self.options, self.root = files, parts, options, files.path
        self.target = TARGETS[recipe_parts.target_of(parts, options.target)]
        self.roles = [Roles(part, self.target, reads_splits=not options.split) for part in parts]
        # `prepare` finds the rest.
        self.empty_parts: list[int] = []  # The numbers of those that match nothing.
        self.subsets: set[str] = set()  # The predefined splits. An empty name stands for items that have none.
        self.class_list: Sequence[str] = ()  # The classes that the input lists, in its order.
        self._classes = collections.Counter[str]()  # Those that its tables or its annotations show.
        self.parsers: list[Parser] = []  # That of each part, if its items can have annotations.
        self.survey = Survey(self.root, options.needs_all_fields, self.stores_columns)
        self.field_use: FieldUse | None = None  # It is set once all the inputs have been surveyed.
        self.warnings: list[str] = []
        self.assumptions: list[str] = []  # Sentences on what the files do not say, such as what a box's numbers mean.
        self.containers: Mapping[str, str] = {}  # If all the images lie in containers: the size and stamp of each.

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("sample", "joined_tables")}

    def prepare(self) -> None:
        """Looks at a sample of the input, which shows most mistakes in the parts before a job is started."""
        for roles in self.roles:
            roles.classes = class_files.of_part(roles.part, self.files.tree, self.options.table_encoding)
        self._look()
        usable = self.sample.filter(rows.are_empty(self.sample, "problem"))
        stated = (part.split for number, part in enumerate(self.parts) if number not in self.empty_parts)
        self.survey.see_unjoined(rows.tuples(self.sample, "input_split", "problem"))
        self.subsets |= self.survey.subsets | {
            *usable["input_split"].to_pylist(),
            *filter(None, (words.subset(one) for one in stated if one and "{" not in one)),
        }
        alone = usable.filter(rows.are_empty(usable, "group"))["source"].to_pylist()
        if alone and all(part.group and part.regex and part.is_annotated for part in self.parts):
            self.warnings.append(f"The regex finds nothing in paths such as {alone[0]}, so those images have no group.")
        names = [name for roles in self.roles for name in roles.classes.names.values()]
        numbered = (re.fullmatch(r"(.*) \(\w+\)", name) for name in dict.fromkeys([*names, *self.class_list]))
        counts = collections.Counter(match[1] for match in numbered if match and match[0][-2].isdigit())
        if shared := sorted(name for name, count in counts.items() if count > 1):
            self.warnings.append(
                f"Several classes are called {abbreviate(shared)}. They stay apart, each with its number added."
            )

    def _look(self) -> None:
        """Finds out what `sample` needs."""

    @functools.cached_property
    def sample(self) -> Rows:
        """The ListedRows of some images, found without listing them all. Their places are not filled in."""
        return rows.select(ListedRow.concat(list(self._sampled())), "kind", Kind.INPUT)

    @abc.abstractmethod
    def _sampled(self) -> Iterable[Rows]: ...

    def _new_parsers(self) -> list[Parser]:
        return [Parser(roles.part, roles.classes, self.target) for roles in self.roles]

    def _describe_annotations(
        self, examples: list[Item], read: parsing.Read, listed: Mapping[int, Iterable[str]]
    ) -> None:
        self.class_list, self._classes, self.assumptions = parsing.describe(self.parsers, examples, read, listed)

    @abc.abstractmethod
    def sampled_fields(self, number: int) -> Fields:
        """Returns some items of one part. This needs no `prepare`."""

    def sampled_annotations(self, number: int) -> Iterable[Example]:
        """Returns some items of a part that has boxes or masks. This needs no `prepare`."""
        return ()

    def sampled_boxes(self, number: int) -> Iterator[tuple[BoxAnnotation, Callable[[], bytes]]]:
        """Yields the objects of a few items of a part, each with what opens its image. This needs no `prepare`."""
        parser = Parser(self.parts[number], class_files.Classes(), self.target)
        for one in base.sample_evenly(list(self.sampled_annotations(number)), _BOXES_SAMPLED):
            with contextlib.suppress(Rejected):
                yield one.boxes or parser.boxes(one.annotation()), one.image

    def matching_files(self) -> dict[str, int]:
        """Returns the tables or the files of records, each with the number of the first part that matches it."""
        found: dict[str, int] = {}
        for number, part in enumerate(self.parts):
            names = (name for text in part.patterns if not part.files for name in self.files.matching(text))
            found |= {name: number for name in names if name not in found and not is_excluded(part, name)}
        return found

    def sampled_classes(self) -> collections.Counter[str]:
        """Returns how often each class or number occurs in a bounded sample."""
        return self._classes or base.count_values(self.target, self.sample["input_label"].to_pylist())

    def sampled_images(self) -> Iterable[bytes]:
        """Returns the files of a few images, if they can be had cheaply."""
        usable = self.sample.filter(rows.are_empty(self.sample, "problem"))
        return self.images.sampled_images(usable["source"].to_pylist()) if self.images_are_files else ()

    def sampled_other_files(self) -> Iterable[str]:
        """Returns the names of some files that would be skipped."""
        return self.files.other_paths() if self.kind == "folder" and not self.files.file else ()

    @property
    def images(self) -> tree.Tree:
        """The tree in which the images have their names."""
        return self.files.tree

    @property
    def has_labels(self) -> bool:
        return self.parts[0].has_labels

    @property
    def has_groups(self) -> bool:
        return any(part.group or part.group_copies for part in self.parts)

    @property
    def is_sorted_by_label(self) -> bool:
        """If so, `--split_by=order` cuts each class by itself."""
        return False

    @abc.abstractmethod
    def tasks(self, staging: Staging) -> Iterable[Task]:
        """Cuts the listing into small picklable tasks, which run in parallel."""

    @abc.abstractmethod
    def scan(self, task: Task, staging: Staging) -> Iterator[Rows | Keyed]:
        """Yields a ListedRow for each input of the task, in tables of bounded size. A row's split is its subset.

        What first has to be matched with the results of other tasks is yielded for one of the `joins`.
        """

    @property
    def joins(self) -> set[int]:
        """The numbers of the joins that it may need."""
        return set()

    def join(self, received: Received) -> Iterator[Rows | Keyed]:
        """Takes one partition of a join, and yields what `scan` may."""
        raise NotImplementedError

    def read(self, table: Rows) -> Iterator[base.Image]:
        """Yields, for each row, a file's bytes, bare pixels, or the reason why there are none."""
        return self.images.read(table, others_may_be_there=self.kind == "folder")

    def annotations(self, table: Rows) -> Iterator[Any]:
        """Yields, for each row, what an AnnotatedTarget's `fit` takes, or a Rejected."""
        return parsing.read(table, self.parsers, self.read)

    def origin(self, task: Task) -> str:
        """Returns the one of `containers` that alone decides a task's rows. An unchanged one is not listed."""
        return ""

    @property
    def side_files(self) -> list[str]:
        """The names of the files that the parts name beside their items: classes, joined tables and lists."""
        joined = (one.table for part in self.parts for one in part.join)
        lists = (name for part in self.parts for name in part.split_lists)
        return [*(part.classes for part in self.parts if isinstance(part.classes, str)), *joined, *lists]

    @property
    def used_paths(self) -> frozenset[str]:
        """The files that it reads, other than images and those for which `scan` gives a row."""
        return frozenset(() if self.lists_every_file else map(self.files.tree.path, self.side_files))

    @property
    def watched_paths(self) -> list[str]:
        """Files and folders that hold all that the parts read, unless a row leads out of them. Empty if unknown."""
        texts = (text for part in self.parts for text in part.patterns)
        names = [one.literal or one.folder for one in map(patterns.pattern, texts)]
        own = self.files.tree.root if self.files.tree.containers else self.files.path
        return [own, *map(self.files.tree.path, [*self.side_files, *names])]

    def unlisted_paths(self) -> Iterable[str]:
        """Returns the input's files, unless listing accounts for them."""
        return () if self.lists_every_file else self.files.paths()

    def details(self) -> dict[str, Any]:
        """Returns what else the manifest should say about the input."""
        return {}

    @functools.cached_property
    def joined_tables(self) -> list[list[JoinedTable]]:
        """Those of each part."""
        settings = self.options.table_encoding, self.joined_chunks
        return [[JoinedTable.read(self.files.tree, one, *settings) for one in part.join] for part in self.parts]

    def joined(self, number: int, items: Fields, is_checked: bool = False) -> Fields:
        """Returns the items of one part with the columns of its joined tables."""
        for table in self.joined_tables[number] if self.parts[number].join else ():
            if is_checked:
                table.check(items)
            items = table.added_to(items, self.parts[number])
        return items

    def listed(self, number: int, items: Fields, files: Sequence[File]) -> Rows:
        """Returns a ListedRow for each of some items of one part, given the files of their images."""
        columns: dict[str, Any] = self.roles[number].columns(items, [file.source for file in files])
        columns["problem"] = [file.problem or own for file, own in zip(files, columns["problem"], strict=True)]
        return self.with_fields(
            number, ListedRow.new(len(files), **tree.columns(files) | columns, kind=Kind.INPUT), items
        )

    def with_fields(self, number: int, listed: Rows, items: Fields) -> Rows:
        """Returns the rows with what follows from their fields. Until their use is settled, those are only surveyed."""
        if not self.field_use:
            self.survey.see_columns(self.parts[number], items)
            return listed
        labels = listed["input_label"].to_pylist() if self._knows_its_class_as_label(number, items) else None
        return self.field_use.applied(listed, items, labels, keeps_unknown=self.borrows_fields)

    def _knows_its_class_as_label(self, number: int, items: Fields) -> bool:
        """A field called `label` keeps that name in a condition, unless it only numbers or misspells the classes."""
        roles, own = self.roles[number], [name for name in fields.names(items) if name.lower() == "label"]
        is_renamed = templates.only_field(roles.part.label) in own and bool(roles.classes.names or roles.part.rename)
        return (
            self.options.needs_all_fields and self.has_labels and self.target.is_one_class and (is_renamed or not own)
        )

    def meet(self, parts: Sequence[Sequence[Part]]) -> None:
        """Takes the parts of each of the inputs, among which are its own."""
        self.is_only_input = len(parts) == 1

    def use_fields(self, use: FieldUse) -> None:
        """Settles what is done with the fields. A condition is then tried on the sample, which shows its mistakes."""
        self.field_use = use
        if use.options.where or use.options.holdout:
            vars(self).pop("sample", None)
            _ = self.sample

    def check_fields(self, number: int, items: Fields) -> None:
        """Raises if a part names a field that a sample of its items lacks."""
        if len(items):
            fields.check_names(self.parts[number], self.field_names(number, items))

    def field_names(self, number: int, items: Fields) -> list[str]:
        """Returns the fields of a part, given some of its items."""
        regex = self.parts[number].regex
        return list(dict.fromkeys([*fields.names(items), *(regexes.fields(regex) if regex else ())]))


def is_excluded(part: Part, name: str) -> bool:
    """Whether a part leaves a file out on purpose."""
    return bool(part.exclude) and patterns.first_match(_with_their_contents(*as_list(part.exclude)), name) is not None


@functools.cache
def _with_their_contents(*texts: str) -> list[str]:
    """A plain path may be that of a folder, and one that ends in a slash is."""
    folders = (text for text in texts if text.endswith("/") or patterns.pattern(text).literal)
    return [*texts, *(text + "*" if text.endswith("**/") else f"{text.rstrip('/')}/**/*" for text in folders)]


def other_rows(files: Sequence[tuple[str, str]]) -> Rows:
    """Takes the name of each of some files that are no inputs, and why it is skipped, and returns their ListedRows."""
    names, reasons = [tree.as_utf8(name) for name, _ in files], [reason for _, reason in files]
    return ListedRow.new(len(files), source=names, kind=Kind.SKIPPED, skipped_as=reasons)


def with_valid_name(file: File) -> File:
    """Returns a file whose name can be stored. One that is not UTF-8 gets a problem."""
    if tree.is_utf8(file.source):
        return file
    return File(tree.as_utf8(file.source), problem=file.problem or "its name is not valid UTF-8; rename it")
