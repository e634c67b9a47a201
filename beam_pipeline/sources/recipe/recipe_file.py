"""A whole recipe, and its YAML file. Every value is read as text, so loading runs no code and `no` stays a word."""

import collections
import dataclasses
import posixpath
import re
from collections.abc import Sequence
from typing import Any

import msgspec
import yaml

from beam_pipeline.options import BuildOptions, Flags
from beam_pipeline.sources.files.tree import NotText, Tree
from beam_pipeline.sources.recipe import checking
from beam_pipeline.sources.recipe.parts import Boxes, Join, Part
from shardmill import storage
from shardmill.errors import UsageError, suggestion
from shardmill.format import manifest, upgrade
from shardmill.options import as_list

NAME = manifest.RECIPE
_MOST_BYTES, _MOST_VALUES = 16 << 20, 1_000_000
_KEYS = ("format_version", "input", "parts")
_STYLE: dict[str, Any] = {"sort_keys": False, "allow_unicode": True, "width": 1 << 20}
_QUOTES = 'A value that begins with { or * needs quotes, as in label: "{finding}".'


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The parts of each input by its path, and the options that are not the defaults.

    A DataFrame or a collection has the path None. An input with no parts is yet to be detected.
    """

    inputs: dict[str | None, list[Part]] = dataclasses.field(default_factory=dict)
    options: Flags = dataclasses.field(default_factory=dict)

    def as_dict(self) -> dict[str, Any]:
        """Returns the content of its file."""
        alone = next(iter(self.inputs)) if len(self.inputs) == 1 else None
        parts = [part.but(input=None if alone else path) for path, own in self.inputs.items() for part in own]
        start = {"format_version": upgrade.RECIPE.version} | ({"input": alone} if alone else {})
        return start | {"parts": msgspec.to_builtins(parts)} | self.options

    def as_yaml(self) -> str:
        """Returns the text of its file."""
        return yaml.dump(self.as_dict(), Dumper=_Dumper, **_STYLE)


def in_one_line(part: Part) -> str:
    """Returns a part as YAML that fits into a message."""
    return yaml.dump(msgspec.to_builtins(part), Dumper=_Dumper, default_flow_style=True, **_STYLE).strip()


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def choose_scalar_style(self) -> str:
        return super().choose_scalar_style().replace("'", '"') if "\\" not in self.event.value else "'"  # type: ignore[union-attr]


class _Loader(yaml.BaseLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = collections.Counter(key.value for key, _ in node.value if isinstance(key.value, str))
        for key, _ in node.value:
            if isinstance(key.value, str) and keys[key.value] > 1:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def load(path: str) -> Recipe:
    """Returns the recipe in a file. Relative paths of inputs, images and corrections start at its folder."""
    folder, name = posixpath.split(path)
    entry = storage.at(path).stat(path)
    if not entry or entry.size > _MOST_BYTES:
        raise UsageError(f"--recipe={path} is not a file of at most 16 MB. Give a YAML file, such as DIR/v1/{NAME}.")
    try:
        with Tree(folder, "").open_text(name) as text:
            content = yaml.load(text, _Loader)
    except NotText:
        raise UsageError(f"{path} is not UTF-8 text, as a recipe must be. Save it as UTF-8.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{path} is not valid YAML: {' '.join(str(error).split())}. {_QUOTES}") from None
    if not isinstance(content, dict) or _is_too_large(content):
        raise UsageError(
            f"{path} is not a recipe. That has keys such as input and parts, and at most a million values."
        )
    try:
        return _recipe(content, path)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _is_too_large(content: object) -> bool:
    """YAML's aliases can make a small file stand for a huge one."""
    waiting, seen = [content], 0
    while waiting and seen <= _MOST_VALUES:
        value = waiting.pop()
        inner = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []
        waiting += inner
        seen += len(inner)
    return bool(waiting)


def _recipe(content: dict[str, Any], path: str) -> Recipe:
    def absolute(text: str) -> str:
        is_relative = not (storage.is_absolute(text) or text.startswith("~"))
        return storage.normalise(Tree(posixpath.dirname(path), "").path(text) if is_relative else text)

    version = _converted(content.get("format_version", 1), int, "format_version")
    content = upgrade.RECIPE.upgraded(content | {"format_version": version}, path)
    _refuse_unknown(
        content, [*_KEYS, *(name for name in BuildOptions.names() if name not in ("recipe", "choice"))], "The recipe"
    )
    options = {key: _converted(value, str | list[str], key) for key, value in content.items() if key not in _KEYS}
    for key in (key for key in ("group", "split") if "{" in str(options.get(key))):
        raise UsageError(f"The recipe has {key}: {options[key]} as an option. It belongs to a part, so indent it.")
    for key in options.keys() & {"corrections", "image_root"}:
        paths = [one if one in ("none", "auto") else absolute(one) for one in as_list(options[key])]
        options[key] = paths if paths[1:] else next(iter(paths), None)
    place, _, function = str(options.get("transform")).rpartition(":")
    options |= {"transform": f"{absolute(place)}:{function}"} if place.endswith(".py") else {}
    shared = list(map(absolute, as_list(_converted(content.get("input"), str | list[str] | None, "input"))))
    inputs: dict[str | None, list[Part]] = {one: [] for one in shared}
    for number, keys in enumerate(_converted(content.get("parts", []), list[dict[str, Any]], "parts"), 1):
        part = _part(keys, f"Part {number}")
        part = part.but(image_root=part.image_root and absolute(part.image_root))
        for one in [absolute(part.input)] if part.input else shared or [None]:  # type: ignore[list-item]
            inputs.setdefault(one, []).append(part.but(input=None))
    return Recipe(inputs, BuildOptions.given({key: value or None for key, value in options.items()}))


def _part(keys: dict[str, Any], where: str) -> Part:
    _refuse_unknown(keys, Part.__struct_fields__, where)
    joins = keys.get("join") if isinstance(keys.get("join"), list) else []
    for key, kind, value in [("boxes", Boxes, keys.get("boxes")), *(("join", Join, one) for one in joins or ())]:
        _refuse_unknown(
            value if isinstance(value, dict) else {}, kind.__struct_fields__, f"The {key} of {where.lower()}"
        )
    part: Part = _converted(keys, Part, where)
    for problem in checking.problems(part):
        raise UsageError(f"{where} {problem}")
    return part


def _refuse_unknown(keys: dict[str, Any], known: Sequence[str], where: str) -> None:
    for key in keys.keys() - set(known):
        alike = [one for one in known if one[:1] == key[:1]]  # Or `lable` would be taken for `table`.
        hint = suggestion(key, alike) or suggestion(key, known) or f" Its keys are {', '.join(known)}."
        if key in Part.__struct_fields__ and "parts" in known:
            hint = " It belongs to a part, so indent it below one."
        elif key in BuildOptions.names() and "files" in known:
            hint = " It is an option of the whole recipe, so put it at the start of a line."
        raise UsageError(f"{where} has the unknown key {key}.{hint}")


def _converted(value: object, kind: Any, where: str) -> Any:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        names = {"str": "text", "array": "a list", "object": "keys with values", "bool": "true or false"}
        problem = re.sub(r"\b(str|array|object|bool)\b", lambda word: names[word[0]], str(error))
        problem = problem.replace("`", "").replace("$.", "").replace(" | null", "").replace(" | ", " or ")
        raise UsageError(
            f"{where} has a wrong value. {problem}. {_QUOTES if 'got keys' in problem else ''}".strip()
        ) from None
