"""Tries each offer on the sample, and puts those that work into words."""

import collections
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from beam_pipeline.options import SPLITS, Flags
from beam_pipeline.sources.detect.proposals import AS_FOUND, Doubt, Offer, are_all_different, as_typed
from beam_pipeline.sources.recipe import recipe_file
from beam_pipeline.sources.recipe.parts import Part
from beam_pipeline.sources.source import Source
from shardmill.errors import ShardmillError
from shardmill.text import abbreviate, natural_key, printable

_MOST_TRIED, _MOST_OFFERED, _MOST_PARTS_SHOWN = 16, 8, 3


class Result(NamedTuple):
    """What the sample holds when it is read in one way."""

    target: str
    classes: collections.Counter[str]
    splits: list[str]
    is_grouped: bool
    parts: Sequence[Part]

    @classmethod
    def of(cls, source: Source, keeps_own_split: bool) -> "Result":
        """Returns what a source gives. Raises if it would reject all of its sample."""
        if not any(True for _ in source.examples()):
            raise ShardmillError(f"Each sampled item of {source.root} would be rejected.")
        splits = [split for split in SPLITS if split in source.splits and source.has_own_split and keeps_own_split]
        classes = source.sampled_classes() if source.has_labels else collections.Counter()
        return cls(source.target.name, classes, splits, source.has_groups, next(iter(source.parts.values())))

    def __str__(self) -> str:
        classes = abbreviate([name[:40] for name in sorted(self.classes, key=natural_key)], 4)
        kind = {"class": "classes", "tags": "tags", "number": "numbers"}.get(self.target)
        plural = self.target.replace("mask", "masks")
        lead = f"the {kind}" if kind else f"{plural} of"
        facts = [f"{lead} {classes}" if classes else "no labels" if kind else plural]
        facts += [f"the predefined splits {', '.join(self.splits)}"] if self.splits else []
        return "; ".join([*facts, "groups"] if self.is_grouped else facts)

    @property
    def is_useless(self) -> bool:
        """Whether nearly every image would be a class of its own, or none would have a tag or a number."""
        if self.target in ("tags", "number"):
            return not self.classes
        return self.target == "class" and are_all_different(self.classes)


Attempt = Callable[[Flags], Result]  # Reads the input with further flags. Raises ShardmillError if they fail.


def question(doubt: Doubt, attempt: Attempt) -> Doubt:
    """Returns the error to show: the problem, and each offer that works with the parts that it stands for."""
    lines, working = [], _working(doubt.offers, attempt)
    for (flags, meaning, _), result in working:
        lines.append(f"  {as_typed(flags)}   {f'{meaning}. It' if meaning else 'This'} gives {result}.")
        lines += [f"      - {recipe_file.in_one_line(part)}" for part in result.parts[:_MOST_PARTS_SHOWN]]
    ending = " Below each flag are the parts of its recipe. Give one of these:" if lines else ""
    return Doubt("\n".join(map(printable, [doubt.problem + ending, *lines])), (one for one, _ in working))


def warning(doubt: Doubt, attempt: Attempt) -> str:
    """Returns the problem, and a sentence for each offer that works."""
    working = _working(doubt.offers, attempt)
    return " ".join(
        [
            doubt.problem,
            *(f"{as_typed(one.flags)} {one.meaning or 'uses it'}, and gives {result}." for one, result in working),
        ]
    )


def _working(offers: Sequence[Offer], attempt: Attempt) -> list[tuple[Offer, Result]]:
    found: dict[str, tuple[Offer, Result]] = {}
    for one, result in _tried(offers[:_MOST_TRIED], attempt, may_extend=True):
        is_regex = "(?P<" in one.flags.get("labels", "")  # Two regexes may come to the same.
        found.setdefault(repr(result[:-1]) if is_regex else as_typed(one.flags), (one, result))
    return list(found.values())[:_MOST_OFFERED]


def _tried(offers: Sequence[Offer], attempt: Attempt, may_extend: bool) -> Iterator[tuple[Offer, Result]]:
    """Yields the offers that work. One that leads to another question is extended by the answers to that."""
    for one in offers:
        try:
            result = attempt(dict(one.flags))
        except Doubt as doubt:
            answers = [
                answer
                for answer in doubt.offers[:4]
                if may_extend and answer.flags.get("labels", answer.flags.get("label_column")) != "none"
            ]
            further = [Offer({**one.flags, **answer.flags}, answer.meaning or one.meaning) for answer in answers]
            yield from _tried(further, attempt, may_extend=False)
        except ShardmillError:
            continue
        else:
            if not result.is_useless or one.flags.get("choice") == AS_FOUND:
                yield one, result
