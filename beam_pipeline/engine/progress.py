"""The progress bar of a local run."""

from typing import Any, Protocol, runtime_checkable

from tqdm import tqdm


@runtime_checkable
class Sized(Protocol):
    """A task that is worth showing."""

    @property
    def progress(self) -> tuple[str, int]:
        """What is being done, such as Reading, and to how many records."""


class Progress:
    """One bar at a time, on a terminal only."""

    def __init__(self, shown: bool) -> None:
        self._shown = shown
        self._bar: tqdm[Any] | None = None

    def expect(self, task: object) -> None:
        """Adds a task to the total. The first task of another activity starts a new bar."""
        if self._shown and isinstance(task, Sized):
            activity, records = task.progress
            if self._bar is None or activity != self._activity:
                self.close()
                self._bar = tqdm(desc=activity, total=0, unit="", leave=False, disable=None)
                self._activity: str = activity
            self._bar.total += records

    def done(self, task: object) -> None:
        """Moves the bar on."""
        if self._bar is not None and isinstance(task, Sized):
            self._bar.update(task.progress[1])

    def close(self) -> None:
        """Takes the bar off the screen."""
        if self._bar is not None:
            self._bar.close()
