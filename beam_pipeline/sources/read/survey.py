"""Streams an input's tables once before the job starts, since a column's type depends on all of its values."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Iterator

from beam_pipeline.sources import base
from beam_pipeline.sources.read import fields
from beam_pipeline.sources.read import roles as role_values
from beam_pipeline.sources.read.fields import Fields
from beam_pipeline.sources.read.roles import WHOLE, WHOLE_FLOAT, Roles
from beam_pipeline.sources.recipe.parts import BY_FOLDER, Part
from beam_pipeline.sources.tables import chunking, column_types, in_memory
from shardmill.errors import ShardmillError
from shardmill.format.manifest import Column

_MOST_CLASSES = 2000  # That are kept, since they travel in the job graph.


@dataclasses.dataclass
class Survey:
    """Takes the chunks of the tables at `where`, one after another."""

    where: str
    subsets: set[str] = dataclasses.field(default_factory=set)
    classes: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)  # The first few.
    _types: dict[str, column_types.ColumnType] = dataclasses.field(default_factory=dict)
    _dtypes: dict[str, str] = dataclasses.field(default_factory=dict)
    _unusable: dict[str, str] = dataclasses.field(default_factory=dict)
    _spellings: set[tuple[str, re.Pattern[str]]] = dataclasses.field(default_factory=set)
    _tag_cells: set[tuple[str, str]] = dataclasses.field(default_factory=set)

    def see(self, roles: Roles, items: Fields) -> None:
        """Takes in one chunk of a part's items."""
        part = roles.part
        if len(self.classes) < _MOST_CLASSES:
            self.classes.update(base.count_values(roles.target, (label for label, _ in roles.labels(items))))
        for role, template in (("label", None if part.keep_decimals else part.label), ("group", part.group)):
            values = set(fields.rendered(items, template))
            self._spellings |= {(role, form) for form in (WHOLE, WHOLE_FLOAT) if any(map(form.fullmatch, values))}
        if part.split and part.split != BY_FOLDER:
            self._see_splits(roles, items)
        if roles.target.name == "tags":
            self._see_tag_columns(part.label_columns, items)
        if not part.is_annotated:
            self.see_columns(part, items)

    def _see_splits(self, roles: Roles, items: Fields) -> None:
        """A split counts only if one of its rows has a label. A competition's test rows have none."""
        part, names = roles.part, roles.split_names(items)
        for name in sorted(set(names)):
            if roles.reads_splits and roles.subset(name) is None:
                raise ShardmillError(
                    f"The split {part.split} of {self.where} has the value {name!r}, which is not train, validation or "
                    f"test. Correct it, or say in a recipe what it means, as in rename: {{split: {{{name}: test}}}}, "
                    "or give --split_column=none to keep the column as a feature."
                )
        if part.annotation_files:
            are_labelled = list(map(bool, fields.paths(items, part.annotation_files[0])))
        else:
            are_labelled = [not reason for _, reason in roles.labels(items)]
        self.subsets.update(roles.subset(name) or "" for name, has in set(zip(names, are_labelled, strict=True)) if has)

    def _see_tag_columns(self, names: Iterable[str], items: Fields) -> None:
        for name in names:
            cells = {cell.lower().removesuffix(".0") for cell in fields.texts(items, name)}
            if odd := cells - role_values.TAG_YES - role_values.TAG_NO:
                raise ShardmillError(
                    f"Column {name!r} of {self.where} has the value {min(odd)!r}. A tag's column takes 1, true or "
                    "yes, and 0, -1, false, no or nothing. Correct it, or leave the column out of --label_column."
                )
            self._tag_cells.update((name, cell) for cell in cells)

    def see_columns(self, part: Part, items: Fields) -> None:
        """Takes in the columns of some items or of a joined table, less those that the part's roles consume."""
        is_plain = not (part.image or part.files)
        consumed = {*part.fields_in(items.schema.names, "image", "label", "split"), *part.label_columns}
        stored = (name for name in fields.columns(items) if is_plain or name not in consumed)
        for name in (name for name in stored if name not in self._unusable):
            self._dtypes[name] = (items.field(name).metadata or {}).get(in_memory.DTYPE, b"").decode()
            try:
                found = self._types.setdefault(name, column_types.ColumnType(name))
                found.see(items[name], column_types.is_untyped(items, name))
            except ShardmillError as error:
                if is_plain:
                    raise
                self._unusable[name] = f"A column is left out. {error}"
                del self._types[name]
        chunking.check_width(self.where, len(self._types))

    @property
    def columns(self) -> list[Column]:
        """The columns to store. Each has its own name as that of its feature."""
        return [
            Column(name, name, one.kind or "text", one.is_list, self._dtypes[name]) for name, one in self._types.items()
        ]

    @property
    def whole_numbers(self) -> frozenset[str]:
        """The roles that have both 1 and 1.0."""
        return frozenset(
            role for role, form in self._spellings if form is WHOLE and (role, WHOLE_FLOAT) in self._spellings
        )

    def warnings(self) -> Iterator[str]:
        """Yields what a user should know about how the columns are read."""
        for name in sorted(name for name, cell in self._tag_cells if cell == "0" and (name, "-1") in self._tag_cells)[
            :1
        ]:
            yield f"Column {name!r} has both 0 and -1, and both were read as no. -1 may mean that it is uncertain."
        yield from self._unusable.values()
        yield from filter(None, (one.warning() for one in self._types.values()))
