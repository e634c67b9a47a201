"""The result of planning: which files to write, and what the manifest will say."""

import dataclasses

from beam_pipeline.steps.plan.statistics import Statistics
from shardmill.format.manifest import Column
from shardmill.storage import Range
from shardmill.targets import Target


@dataclasses.dataclass(frozen=True)
class RowSlice:
    """Consecutive rows of a staged table of InputRows."""

    where: Range
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start


@dataclasses.dataclass(frozen=True)
class ShardTask:
    """One shard to write, with its file of the index."""

    split: str
    path: str
    records: list[RowSlice]
    addition: int
    labels: list[str]
    # The side of each record that the report shows, in any shard, by its `order` and the class that it is a sample of.
    thumbnails: dict[tuple[int, str], int]

    @property
    def progress(self) -> tuple[str, int]:
        """For the progress bar."""
        return "Writing", sum(map(len, self.records))


@dataclasses.dataclass(frozen=True)
class IndexTask:
    """One file of the index to write, for rows that are not records or that have new stamps."""

    partition: int
    where: Range


@dataclasses.dataclass(frozen=True)
class VersionPlan:
    """The next version. If it would equal the last one, its only tasks are to note new stamps."""

    stats: Statistics
    labels: list[str]
    splits: list[str]
    target: Target
    columns: list[Column]
    is_new: bool = True
    tasks: list[ShardTask | IndexTask] = dataclasses.field(default_factory=list)

    @property
    def rows_hash(self) -> str:
        """As the manifest stores it."""
        return f"{self.stats.rows_hash:x}"
