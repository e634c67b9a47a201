"""Brings what an older release stored up to date as it is read. Both programs read through this module.

Adding to a format needs no new format version:

- A new option that a stored file lacks takes its default, or its value in EARLIER_BEHAVIOUR.
- A new field of the manifest or of a run takes the default of its dataclass field.
- A new column of the index is empty or zero.

Any other change needs a function in the format's `migrations`, which raises its version by one.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from shardmill.errors import ShardmillError
from shardmill.options import Options

T = TypeVar("T")
Fields = dict[str, Any]

# Options whose default is not what releases did before the option existed.
EARLIER_BEHAVIOUR: Fields = {}


@dataclasses.dataclass(frozen=True)
class Format:
    """A kind of JSON file that carries a `format_version`. The first migration takes version 1 to version 2."""

    migrations: tuple[Callable[[Fields], Fields], ...] = ()

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def upgraded(self, fields: Fields, path: str) -> Fields:
        """A file's fields as the current version has them. `path` is for the message about a newer file."""
        stored = fields["format_version"]
        if stored > self.version:
            raise ShardmillError(
                f"{path} has format version {stored}, and this Shardmill reads up to {self.version}. Upgrade Shardmill."
            )
        for migrate in self.migrations[stored - 1 :]:
            fields = migrate(fields)
        return fields | {"format_version": self.version}


DATASET = Format()
RUN = Format()


def options(kind: type[Options], stored: Mapping[str, Any]) -> Fields:
    """Stored options, with a value for each option of this kind that did not exist when they were stored."""
    missing = (field for field in dataclasses.fields(kind) if field.name not in stored)
    return {**stored, **{field.name: EARLIER_BEHAVIOUR.get(field.name, field.default) for field in missing}}


def instance(kind: type[T], stored: Mapping[str, Any]) -> T:
    """A dataclass from stored fields. Those that a later release added to the same format version are left out."""
    known = (field.name for field in dataclasses.fields(kind))  # type: ignore[arg-type]
    return kind(**{name: stored[name] for name in known if name in stored})


def columns(table: Any, schema: Any) -> Any:
    """An Arrow table with exactly the schema's columns. Those that it lacked are empty or zero."""
    import pyarrow as pa  # Not needed by `--help`, which imports this module.

    def column(field: Any) -> Any:
        if field.name in table.schema.names:
            return table[field.name]
        return pa.repeat(pa.scalar(0 if pa.types.is_integer(field.type) else "", field.type), len(table))

    return pa.table([column(field) for field in schema], schema=schema)
