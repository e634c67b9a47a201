"""Advice about an input. Each suggested flag is tried on the bounded sample before it is offered."""

import collections
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from shardmill.errors import ShardmillError
from shardmill.text import abbreviate, natural_key, printable

_MOST_TRIED, _MOST_OFFERED = 16, 8
_FEWEST_TO_JUDGE = 8


class Choice(NamedTuple):
    """Flags as they are typed in a shell, and what they do."""

    flags: str
    meaning: str = ""


AS_TAGS = Choice("--target=tags", "gives each image any number of tags")
WITHOUT_LABELS = Choice("--labels=none", "stores the images alone")


class InputWarning(NamedTuple):
    """Something about an input that is unused or in doubt, and the flags that might settle it."""

    problem: str
    choices: Sequence[Choice] = ()


class AmbiguousInput(ShardmillError):
    """An InputWarning that stops the build, since the input could be read in several ways."""

    def __init__(self, problem: str, choices: Iterable[Choice] = ()) -> None:
        super().__init__(problem)
        self.problem, self.choices = problem, list(choices)


class Result(NamedTuple):
    """What the sample holds when it is read in one way."""

    kind: str
    target: str
    classes: collections.Counter[str]
    splits: list[str]
    is_grouped: bool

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


def are_all_different(classes: collections.Counter[str]) -> bool:
    """Takes how often each class occurs in a sample, and returns whether nearly every image has a class of its own."""
    return classes.total() >= _FEWEST_TO_JUDGE and len(classes) > 0.9 * classes.total()


Trial = Callable[[str], Result]  # Reads the input with further flags. Raises ShardmillError if they fail.


def flag(name: str, value: str) -> str:
    """Returns a flag as it is typed in a shell."""
    return f"--{name}={shlex.quote(value)}"


def refusal(error: AmbiguousInput, trial: Trial) -> ShardmillError:
    """Returns the error to show: the problem, and a line for each choice that works."""
    lines = [
        f"  {flags}   {f'{meaning}. It' if meaning else 'This'} gives {result}."
        for (flags, meaning), result in _working(error.choices, trial)
    ]
    return ShardmillError("\n".join(map(printable, [error.problem + (" Give one of these:" if lines else ""), *lines])))


def tried(warning: InputWarning, trial: Trial, current: Callable[[], Result]) -> InputWarning:
    """Returns the warning with a sentence in place of each choice that works and changes the result."""
    offers = (
        f"{flags} {meaning or 'uses it'}, and gives {result}."
        for (flags, meaning), result in _working(warning.choices, trial)
        if result != current()
    )
    return InputWarning(" ".join([warning.problem, *offers]))


def _working(choices: Sequence[Choice], trial: Trial) -> list[tuple[Choice, Result]]:
    found: dict[object, tuple[Choice, Result]] = {}
    for choice, result in _tried(list(dict.fromkeys(choices))[:_MOST_TRIED], trial, may_extend=True):
        is_regex = "(?P<" in choice.flags  # Two regexes may come to the same.
        found.setdefault(repr(result) if is_regex else choice.flags, (choice, result))
    return list(found.values())[:_MOST_OFFERED]


def _tried(choices: Sequence[Choice], trial: Trial, may_extend: bool) -> Iterator[tuple[Choice, Result]]:
    """Yields the choices that work. One that leads to another question is extended by the answers to that."""
    for choice in choices:
        try:
            result = trial(choice.flags)
        except AmbiguousInput as error:
            further = [
                _followed_by(choice, one) for one in error.choices[:4] if may_extend and "=none" not in one.flags
            ]
            yield from _tried(further, trial, may_extend=False)
        except ShardmillError:
            continue
        else:
            if not result.is_useless:
                yield choice, result


def _followed_by(first: Choice, second: Choice) -> Choice:
    replaced = {word.partition("=")[0] for word in shlex.split(second.flags)}
    kept = [
        flag(*word[2:].split("=", 1)) for word in shlex.split(first.flags) if word.partition("=")[0] not in replaced
    ]
    return Choice(" ".join([*kept, second.flags]), second.meaning or first.meaning)
