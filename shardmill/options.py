"""Options declared once, as dataclass fields, for the command line, the Python API and the template."""

import dataclasses
import math
import re
from collections.abc import Callable
from typing import Any, TypeVar

from shardmill.errors import UsageError, suggestion

Parser = Callable[[str], Any]
T = TypeVar("T", bound="Options")


def option(default: Any, parse: Parser, help: str, repeatable: bool = False, rare: bool = False) -> Any:
    """Returns a field whose value goes through `parse`, which raises ValueError with what it expected.

    A repeatable option that is given several values holds a list of them. A `rare` one is listed last in the help.
    """
    metadata = {"parse": parse, "help": help, "repeatable": repeatable, "rare": rare}
    return dataclasses.field(default=default, metadata=metadata)


def parsed(name: str, value: object, parse: Parser) -> Any:
    """Returns the value of the option `name`, or a UsageError that says what was expected."""
    try:
        return parse(str(value))
    except ValueError as error:
        raise UsageError(f"--{name}={value} is not valid: expected {error}.") from None


@dataclasses.dataclass(frozen=True)
class Options:
    """Checks and normalises every field once, whether it came as text or as a Python value."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            given = value if field.metadata["repeatable"] and isinstance(value, list | tuple) else [value]
            checked = [parsed(field.name, one, field.metadata["parse"]) for one in given if one is not None]
            object.__setattr__(self, field.name, checked if checked[1:] else checked[0] if checked else field.default)

    @classmethod
    def names(cls) -> list[str]:
        """Returns the options' names, which are also their flags."""
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def from_keywords(cls: type[T], keywords: dict[str, Any]) -> T:
        """Returns these options, from a Python call in which an unknown name is a mistake."""
        for name in keywords.keys() - cls.names():
            raise UsageError(f"There is no option {name}.{suggestion(name, cls.names())}")
        return cls(**keywords)

    @classmethod
    def pick(cls: type[T], values: dict[str, Any]) -> T:
        """Returns these options, out of a mapping that holds others too."""
        return cls(**{name: values.get(name) for name in cls.names()})


def as_list(value: str | list[str] | None) -> list[str]:
    """Returns the values of a repeatable option."""
    return [value] if isinstance(value, str) else value or []


def switch(text: str) -> bool:
    """Parses an option that is on or off."""
    if text.lower() not in ("true", "false"):
        raise ValueError("true or false")
    return text.lower() == "true"


def one_of(*choices: str) -> Parser:
    """Returns a parser that takes these words, in any case."""

    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError("one of " + ", ".join(choices))
        return text.lower()

    return parse


def whole_number(least: int, most: int = 2**31 - 1) -> Parser:
    """Returns a parser that takes a whole number within these bounds."""

    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,18}", text) or not least <= int(text) <= most:
            raise ValueError(f"a whole number from {least} to {most:,}")
        return int(text)

    return parse


def positive_number(text: str) -> float:
    """Parses a finite number above 0."""
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise ValueError("a number above 0, such as 0.01")
    return number


def non_negative_number(text: str) -> float:
    """Parses a finite number that is 0 or more."""
    if not re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]{1,2})?", text):
        raise ValueError("a number that is 0 or more, such as 0.01")
    return float(text)


def probability(text: str) -> float:
    """Parses a number from 0 to 1."""
    if not re.fullmatch(r"0?\.[0-9]+|0\.?|1(\.0*)?|[1-9](\.[0-9]+)?e-[0-9]+", text):
        raise ValueError("a number from 0 to 1, such as 0.8")
    return float(text)


def image_size(text: str) -> str:
    """Parses a side or WIDTHxHEIGHT, and returns the second form."""
    match = re.fullmatch(r"([1-9][0-9]{0,3})(?:x([1-9][0-9]{0,3}))?", text.lower())
    if not match:
        raise ValueError("a side such as 224, or WIDTHxHEIGHT such as 320x240, below 10,000")
    return f"{match[1]}x{match[2] or match[1]}"


def width_and_height(size: str) -> tuple[int, int]:
    """Returns the two numbers of what `image_size` gave."""
    width, height = size.split("x")
    return int(width), int(height)
