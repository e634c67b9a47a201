"""Finds the types of an input's fields before the job starts: from all of a table's rows, or else from a sample."""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Iterator

from beam_pipeline.sources import base
from beam_pipeline.sources.read import fields
from beam_pipeline.sources.read.fields import Fields
from beam_pipeline.sources.read.joined_tables import NO_ROW
from beam_pipeline.sources.read.roles import TAG_NO, TAG_YES, WHOLE, WHOLE_FLOAT, Roles
from beam_pipeline.sources.recipe.parts import BY_FOLDER, ROW_FORMATS, Part
from beam_pipeline.sources.tables import chunking, column_types, in_memory
from shardmill.errors import ShardmillError
from shardmill.format.manifest import Column

_MOST_CLASSES = 2000  # That are kept, since they travel in the job graph.


@dataclasses.dataclass
class Survey:
    """Takes the chunks of the tables at `where`, one after another."""

    where: str
    wants_all_fields: bool = False  # Otherwise only those that are stored get a type.
    stores_columns: bool = True  # Otherwise only the fields of paths are stored by default.
    lacks_joined_rows: bool = False  # Whether an item that has no row may have one further down a joined table.
    subsets: set[str] = dataclasses.field(default_factory=set)
    classes: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)  # The first few.
    _types: dict[str, column_types.ColumnType] = dataclasses.field(default_factory=dict)
    _stored: dict[str, None] = dataclasses.field(default_factory=dict)
    _as_text: set[str] = dataclasses.field(default_factory=set)
    _dtypes: dict[str, str] = dataclasses.field(default_factory=dict)
    _unusable: dict[str, str] = dataclasses.field(default_factory=dict)
    _spellings: set[tuple[str, str]] = dataclasses.field(default_factory=set)
    _tag_cells: set[tuple[str, str]] = dataclasses.field(default_factory=set)

    def see(self, roles: Roles, items: Fields) -> None:
        """Takes in one chunk of a part's items."""
        part = roles.part
        if len(self.classes) < _MOST_CLASSES:
            self.classes.update(base.count_values(roles.target, (label for label, _ in roles.labels(items))))
        for role, template in (("label", None if part.keep_decimals else part.label), ("group", part.group)):
            values = set(fields.rendered(items, template))
            self._spellings |= {
                (role, form.pattern) for form in (WHOLE, WHOLE_FLOAT) if any(map(form.fullmatch, values))
            }
        self.see_splits(roles, items)
        if roles.target.name == "tags":
            self._see_tag_columns(part.label_columns, items)
        self.see_columns(part, items)

    def see_splits(self, roles: Roles, items: Fields) -> None:
        """A split counts only if one of its rows has a label. A competition's test rows have none."""
        if not roles.part.split or roles.part.split == BY_FOLDER:
            return
        part, names = roles.part, roles.split_names(items)
        for name in sorted(set(names)):
            if roles.reads_splits and roles.subset(name) is None:
                raise ShardmillError(
                    f"The split {part.split} of {self.where} has the value {name!r}, which is not train, validation or "
                    f"test. Correct it, or say in a recipe what it means, as in rename: {{split: {{{name}: test}}}}, "
                    "or give --split_column=none to keep the column as a feature."
                )
        if not part.fields_in((), "label", "mask", "boxes.file").issubset(items.schema.names) and part.join:
            are_labelled = [True] * len(items)  # These are the rows of a joined table that gives only the split.
        elif part.annotation_files:
            are_labelled = list(map(bool, fields.paths(items, part.annotation_files[0])))
        else:
            are_labelled = [not reason for _, reason in roles.labels(items)]
        self.subsets.update(roles.subset(name) or "" for name, has in set(zip(names, are_labelled, strict=True)) if has)
        self.see_unjoined(zip(map(functools.cache(roles.subset), names), fields.problems(items), strict=True))

    def see_unjoined(self, items: Iterable[tuple[str | None, str]]) -> None:
        """Takes the subset and the problem of some items, and counts the subset of one whose row is yet to be seen."""
        if self.lacks_joined_rows:
            self.subsets.update(subset for subset, problem in items if subset and problem.startswith(NO_ROW))

    def _see_tag_columns(self, names: Iterable[str], items: Fields) -> None:
        for name in names:
            cells = {cell.lower().removesuffix(".0") for cell in fields.texts(items, name)}
            if odd := cells - TAG_YES - TAG_NO:
                raise ShardmillError(
                    f"Column {name!r} of {self.where} has the value {min(odd)!r}. A tag's column takes 1, true or "
                    "yes, and 0, -1, false, no or nothing. Correct it, or leave the column out of --label_column."
                )
            self._tag_cells.update((name, cell) for cell in cells)

    def see_columns(self, part: Part, items: Fields) -> None:
        """Takes in the fields of some items, or the columns of a joined table."""
        stored = self._to_store(part, items)
        self._stored |= dict.fromkeys(stored)
        self._as_text.update(part.as_text)
        is_needed = part.store is not None or not (part.image or part.files or part.records or part.saved_labels)
        for name in fields.names(items) if self.wants_all_fields else stored:
            if name in self._unusable:
                continue
            self._dtypes[name] = (items.field(name).metadata or {}).get(in_memory.DTYPE, b"").decode()
            try:
                found = self._types.setdefault(name, column_types.ColumnType(name))
                found.see(items[name], column_types.is_untyped(items, name))
            except ShardmillError as error:
                if is_needed and name in stored:
                    raise
                self._unusable[name] = f"A column is left out. {error}"
                del self._types[name]
        chunking.check_width(self.where, len(self._types))

    def _to_store(self, part: Part, items: Fields) -> list[str]:
        """By default a field is stored unless it only gives an image its label, its split or its files."""
        names, columns = fields.names(items), fields.columns(items)
        if part.store is not None:
            return [name for name in names if name in part.store]
        is_plain = part.table and not part.image
        consumed = {*part.fields_in(names, "image", "label", "split"), *part.label_columns, "0"}
        pairing = part.fields_in(names, "mask", "boxes.file") | {join.key for join in part.join}
        consumed |= pairing.intersection(columns) if part.is_annotated else set()
        consumed |= {name for name in pairing if any(_names_a_file(text, name) for text in part.patterns)}
        # In a table with a row for each box, a column says something about that box.
        if not self.stores_columns or part.boxes_format in ROW_FORMATS:
            consumed |= set(columns) - (part.fields_in(names, "group") if self.stores_columns else set())
        return [name for name in names if name not in consumed or (is_plain and name in columns)]

    @property
    def findings(self) -> str:
        """All that it has found, less the counts and examples. A chunk that leaves this unchanged adds nothing."""
        types = [
            (name, one.kind, one.is_list, one.rounded is None, sorted(map(sorted, one.date_orders)))
            for name, one in self._types.items()
        ]
        sets = self.subsets, self._unusable, self._spellings, self._tag_cells
        return repr([types, *(sorted(map(repr, found)) for found in sets)])

    @property
    def columns(self) -> list[Column]:
        """The fields to store. Each has its own name as that of its feature."""
        return [column for column in self.known_fields if column.name in self._stored]

    @property
    def known_fields(self) -> list[Column]:
        """All the fields that have got a type."""
        kinds = {name: "text" if name in self._as_text else one.kind or "text" for name, one in self._types.items()}
        return [Column(name, name, kinds[name], one.is_list, self._dtypes[name]) for name, one in self._types.items()]

    @property
    def times(self) -> dict[str, column_types.ColumnType]:
        """The fields whose values are mostly times, even if they are kept as text."""
        return {name: one for name, one in self._types.items() if one.kind == "time" or one.time_lead > 0}

    def date_orders(self, given: str | None) -> dict[str, str | None]:
        """Returns the order of the day and the month in each field of times. Raises if one is in doubt."""
        return {one.name: self._types[one.name].date_order(given) for one in self.known_fields if one.kind == "time"}

    @property
    def whole_numbers(self) -> frozenset[str]:
        """The roles that have both 1 and 1.0."""
        whole = (role for role, form in self._spellings if form == WHOLE.pattern)
        return frozenset(role for role in whole if (role, WHOLE_FLOAT.pattern) in self._spellings)

    def warnings(self) -> Iterator[str]:
        """Yields what a user should know about how the columns are read."""
        if mixed := [name for name, cell in self._tag_cells if cell == "0" and (name, "-1") in self._tag_cells]:
            name = min(mixed)
            yield f"Column {name!r} has both 0 and -1, and both were read as no. -1 may mean that it is uncertain."
        yield from (warning for name, warning in self._unusable.items() if name in self._stored)
        stored = (self._types[one.name] for one in self.columns if one.name not in self._as_text)
        yield from filter(None, (one.warning() for one in stored))


def _names_a_file(pattern: str, field: str) -> bool:
    return f"{{{field}}}" in pattern.rpartition("/")[2] or f"{{{field}**}}" in pattern
