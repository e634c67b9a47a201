"""What a detector gives: a proposal, or a doubt with the offers that might settle it."""

import collections
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from beam_pipeline.sources.recipe.parts import Part
from shardmill.errors import ShardmillError
from shardmill.options import as_list

AS_FOUND = "as_found"  # The value of --choice that takes a proposal whatever the checks say.
FEWEST_TO_JUDGE = 8  # Images.


class Offer(NamedTuple):
    """Flags to add, and what they do. If the flag is --choice, it may stand for whole `parts`."""

    flags: Mapping[str, Any]
    meaning: str = ""
    parts: Sequence[Part] = ()


def offer(meaning: str = "", **flags: Any) -> Offer:
    """Returns the offer of some flags."""
    return Offer(flags, meaning)


AS_TAGS = offer("gives each image any number of tags", target="tags")
WITHOUT_LABELS = offer("stores the images alone", labels="none")
AS_CLASSES = offer("leaves the annotations unused", target="class")


class Doubt(ShardmillError):
    """Something about an input that is unused or open to several readings. It stops a build only if it is raised."""

    def __init__(self, problem: str, offers: Iterable[Offer] = ()) -> None:
        super().__init__(problem)
        self.problem, self.offers = problem, list(offers)


def boxes_or_masks(where: str) -> Doubt:
    """Returns the question about an input that has both."""
    return Doubt(f"{where} has both boxes and masks.", [offer(target="boxes"), offer(target="mask")])


class Proposal(NamedTuple):
    """Parts whose paths start at the sample's tree, and what a user should know about them."""

    parts: Sequence[Part]
    warnings: Sequence[Doubt] = ()

    def with_warnings(self, *warnings: Doubt) -> "Proposal":
        """Returns the proposal with further warnings."""
        return self._replace(warnings=[*self.warnings, *warnings])


def as_typed(flags: Mapping[str, Any]) -> str:
    """Returns flags as they are typed in a shell."""
    return " ".join(f"--{name}={shlex.quote(one)}" for name, value in flags.items() for one in as_list(value))


def are_all_different(classes: collections.Counter[str]) -> bool:
    """Takes how often each class occurs in a sample, and returns whether nearly every image has a class of its own."""
    return classes.total() >= FEWEST_TO_JUDGE and len(classes) > 0.9 * classes.total()
