"""What every kind of input offers to the pipeline."""

import abc
import collections
import itertools
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import msgspec

from beam_pipeline.sources.advice import Choice, InputWarning
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.rows import Rows
from shardmill.errors import Rejected
from shardmill.format.manifest import Column, InputInfo
from shardmill.images.decoding import Pixels
from shardmill.targets import TARGETS, Target, tags
from shardmill.text import abbreviate

if TYPE_CHECKING:
    from beam_pipeline.sources.files.tree import InputFiles
    from beam_pipeline.sources.spec import InputSpec

SAMPLED_IMAGES = 16
CHUNK_ROWS = 16_384

Task = TypeVar("Task")
T = TypeVar("T")
Image = bytes | Pixels | Rejected


class NotAnImage(Rejected):
    """Neither its name nor its first bytes are an image's, so it is skipped rather than rejected."""


class Example(NamedTuple):
    """One input as `--preview` shows it. The split is empty unless the input has its own."""

    source: str
    label: str
    split: str


class Source(abc.ABC, Generic[Task]):
    """Reads one input in the way that was chosen for it. It travels in the job graph, so it lists no images or rows.

    The pipeline calls `tasks` once, `scan` for each task, and `read` for the rows that are new or changed. An input
    that lies inside a larger file has that file as its `container`. If the container can be read only in one pass,
    `scan` copies the bytes to staging and names the copy instead.
    """

    kind: str
    root: str
    supported_flags: Sequence[str] = ()  # Those that it takes of the flags that apply only to some inputs.
    files: "InputFiles | None" = None  # None for a DataFrame, and for several inputs.
    has_images = True
    images_are_files = False  # Otherwise they lie in files of records.
    lists_every_file = False  # Whether `scan` also gives rows for the files that are not images.
    has_labels = True
    has_groups = False
    splits: Mapping[str, str] = {}  # The split of each subset that the input names.
    target: Target = TARGETS["class"]
    class_list: Sequence[str] = ()  # The classes that the input lists, in its order.
    tag_separator = tags.PUNCTUATION  # A regex. It is empty where the tags come as lists.
    is_sorted_by_label = False  # If so, `--split_by=order` cuts each class by itself.
    columns: list[Column] = []
    warnings: Sequence[InputWarning] = ()
    containers: Mapping[str, str] = {}  # If all the images lie in containers: the name and size and stamp of each.
    opened: Mapping[str, str] = {}  # The same for each file beside them that says how to read them, by its path.

    def warn(self, *problems: str, choices: Sequence[Choice] = ()) -> None:
        """Adds warnings. Their choices are offered once they have been tried."""
        self.warnings = [*self.warnings, *(InputWarning(problem, choices) for problem in problems)]

    def each_input(self) -> "Mapping[str, Source[Any]]":
        """Returns the source of each input by its name, which is empty if there is only one."""
        return {"": self}

    @property
    def has_own_split(self) -> bool:
        """Whether the input names more than one split."""
        return len(self.splits) > 1

    @property
    def aliases(self) -> list[tuple[str, str]]:
        """Other ways to begin a record's name, each with the beginning that it has in the index."""
        folders = self.root.split("/")
        names = ["+".join(folders[-count:]) for count in range(1, len(folders))]  # As one of several inputs.
        return [(f"{start}/", "") for start in (self.root, *names)]

    @property
    @abc.abstractmethod
    def description(self) -> str:
        """How the input is read, as words that follow "Read INPUT as"."""

    @property
    def assumptions(self) -> list[str]:
        """Sentences on what the files do not say themselves, such as what the numbers of a box mean."""
        return []

    @abc.abstractmethod
    def examples(self) -> Iterable[Example]:
        """Returns some of the inputs, found without listing them all."""

    def sampled_classes(self) -> collections.Counter[str]:
        """Returns how often each class or number occurs in a bounded sample."""
        return count_values(self.target, (example.label for example in self.examples()))

    def sampled_images(self) -> Iterable[bytes]:
        """Returns the files of a few images, if they can be had cheaply."""
        return ()

    def sampled_other_files(self) -> Iterable[str]:
        """Returns the names of some files that would be skipped."""
        return ()

    @abc.abstractmethod
    def tasks(self, staging: Staging) -> Iterable[Task]:
        """Cuts the listing into small picklable tasks, which run in parallel."""

    @abc.abstractmethod
    def scan(self, task: Task, staging: Staging) -> Iterator[Rows]:
        """Yields a ListedRow for each input of the task, in tables of bounded size."""

    @abc.abstractmethod
    def read(self, table: Rows) -> Iterator[Image]:
        """Yields, for each row, a file's bytes, bare pixels, or the reason why there are none."""

    @property
    def used_paths(self) -> frozenset[str]:
        """The files that it reads, other than images and those for which `scan` gives a row."""
        return frozenset()

    def unlisted_paths(self, image_folders: set[str]) -> Iterable[str]:
        """Returns the input's files, unless `scan` accounts for them. Its images lie in the `image_folders`."""
        return self.files.paths() if self.files and not self.lists_every_file else ()

    def image_path(self, name: str) -> str:
        """Returns the path of the image that has this name, as `unlisted_paths` would give it."""
        raise NotImplementedError

    def annotations(self, table: Rows) -> Iterator[Any]:
        """Yields, for each row, what an AnnotatedTarget's `fit` takes, or a Rejected."""
        raise NotImplementedError

    def labelled(self, values: Sequence[str]) -> tuple[str, str]:
        """Returns the label for the values that the input gives one image, and the reason why there is none."""
        try:
            return self.target.label(values, self.tag_separator) if self.has_labels else "", ""
        except Rejected as reason:
            return "", str(reason)

    def corrected_label(self, record: str, text: str) -> str:
        """Returns the label that a correction's text gives the record of this name. Raises Rejected."""
        return self.target.label([text], self.tag_separator or tags.PUNCTUATION)

    def origin(self, task: Task) -> str:
        """Returns the one of `containers` that alone decides a task's rows.

        While it is unchanged, the task is not run.
        """
        return ""

    def staged(self, staging: Staging) -> "Source[Task]":
        """Returns this source, with anything that lives only in this process's memory moved to staging."""
        return self

    @property
    @abc.abstractmethod
    def spec(self) -> "InputSpec":
        """The choices that were made. The next build gets them back, and keeps to them."""

    def details(self) -> dict[str, Any]:
        """Returns what else the manifest should say about it."""
        return {}

    def recorded(self) -> InputInfo:
        """Returns its entry in the manifest."""
        containers, spec = dict(self.containers), msgspec.to_builtins(self.spec)
        return InputInfo(self.kind, self.root, self.description, spec, containers=containers, **self.details())

    @property
    def schema(self) -> dict[str, str]:
        """The name and type of each feature of its records."""
        return {
            **{name: kind for name, (kind, _) in self.target.image_features.items() if self.has_images},
            **(self.target.features if self.has_labels else {}),
            "source": "bytes",
            **{column.feature: column.stored_as for column in self.columns},
        }


def label_name(text: str) -> str:
    """Returns one spelling for a name, since macOS and Linux store accents differently."""
    return unicodedata.normalize("NFC", text)


def count_values(target: Target, labels: Iterable[str]) -> collections.Counter[str]:
    """Returns how often each class occurs among some labels, or each number if they are numbers."""
    values = (target.classes(label) or [target.describe(label)] for label in labels if label)
    return collections.Counter(filter(None, itertools.chain.from_iterable(values)))


def distinct_class_names(names: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Takes class names by id, and adds the id to each name that several share. Returns them, and a warning if any."""
    names = {number: label_name(name.strip()) for number, name in names.items()}
    shared = sorted(name for name, count in collections.Counter(names.values()).items() if count > 1)
    warning = f"Several classes are called {abbreviate(shared)}. They stay apart, each with its number after its name."
    distinct = {number: f"{name} ({number})" if name in shared else name for number, name in names.items()}
    return distinct, [warning] if shared else []


def distinct_class_list(names: Iterable[str]) -> tuple[list[str], list[str]]:
    """Does what `distinct_class_names` does, for names whose ids are their positions."""
    distinct, warnings = distinct_class_names({str(number): name for number, name in enumerate(names)})
    return list(distinct.values()), warnings


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yields the items in lists of `size`."""
    remaining = iter(items)
    while chunk := list(itertools.islice(remaining, size)):
        yield chunk


def sample_evenly(items: Sequence[T], most: int) -> list[T]:
    """Returns at most so many items, taken evenly from first to last."""
    count = min(most, len(items))
    return [items[number * (len(items) - 1) // max(1, count - 1)] for number in range(count)]
