"""What a build does with the fields of items beside their roles: it stores them, selects by them and passes them on."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import msgpack
import numpy as np
import pyarrow as pa

from beam_pipeline.options import BuildOptions
from beam_pipeline.sources import base
from beam_pipeline.sources.read import conditions
from beam_pipeline.sources.read.fields import Fields
from beam_pipeline.sources.tables import column_types
from beam_pipeline.staging import rows
from beam_pipeline.staging.rows import Rows
from shardmill.errors import ShardmillError
from shardmill.format import fields as stored_fields
from shardmill.format import index
from shardmill.format.manifest import Column


@dataclasses.dataclass(frozen=True)
class FieldUse:
    """`known` are the fields of all the inputs that a condition or a transform may use."""

    stored: Sequence[Column]
    known: Sequence[Column]
    date_orders: Mapping[str, str | None]  # Of this input's fields.
    options: BuildOptions

    def applied(self, listed: Rows, items: Fields, labels: list[str] | None, keeps_unknown: bool) -> Rows:
        """Returns ListedRows with what follows from their items' fields.

        A condition knows any `labels` as `label`. With `keeps_unknown`, a missing value does not leave an item out.
        """
        options, values = self.options, functools.cache(functools.partial(self._values, items))
        if self.stored:
            listed = rows.put(listed, cells=list(map(msgpack.packb, zip(*map(values, self.stored), strict=True))))
        if options.passes_fields_on and self.known:
            packed = list(map(msgpack.packb, zip(*map(values, self.known), strict=True)))
            listed = rows.put(listed, fields=packed, fields_hash=list(map(rows.hash_bytes, packed)))
        if options.where:
            compared = self._compared(options.where, listed, items, values, labels)
            is_chosen = conditions.holds("where", base.label_name(options.where), compared, keeps_unknown)
            listed = rows.put(listed, left_out=np.where(is_chosen, "", index.NOT_SELECTED))
        if options.holdout:
            compared = self._compared(options.holdout, listed, items, values, labels)
            is_chosen = conditions.holds("holdout", base.label_name(options.holdout), compared, if_unknown=False)
            listed = rows.put(listed, is_held_out=is_chosen.astype(np.int64))
        return listed

    def _compared(self, condition: str, listed: Rows, items: Fields, values: Any, labels: list[str] | None) -> pa.Table:
        """Returns all that a condition may name. SQL takes no notice of case, so an input's own spelling counts."""
        found = {"source": ("source", listed["source"])}
        for column in sorted(self.known, key=lambda column: column.name in items.schema.names):
            cells = values(column) if conditions.may_name(condition, column.name) else [None] * len(listed)
            cells = [_as_compared(stored_fields.from_cell(cell, column)) for cell in cells]
            found[column.name.lower()] = column.name, pa.array(cells, stored_fields.arrow_type(column))
        return pa.table(
            dict((found | ({} if labels is None else {"label": ("label", pa.array(labels, pa.string()))})).values())
        )

    def _values(self, items: Fields, column: Column) -> list[Any]:
        try:
            order = self.date_orders.get(column.name, self.options.date_order)
            return column_types.stored_values(items, column.name, column.kind, column.is_list, order)
        except (ValueError, OverflowError, pa.ArrowNotImplementedError) as error:
            raise ShardmillError(
                f"The field {column.name!r} was taken for the type {column.kind}, and has a value of another kind "
                f"({str(error)[:200]}). Correct that, or add as_text: [{column.name}] to the recipe's part."
            ) from None


def _as_compared(value: Any) -> Any:
    """A space after a site's name must not keep it from being held out."""
    return base.label_name(value.strip()) or None if isinstance(value, str) else value


def unpacked(packed: bytes, known: Sequence[Column]) -> dict[str, Any]:
    """Returns the `fields` of a row by their names, in Python's own types."""
    cells = msgpack.unpackb(packed) if packed else [None] * len(known)
    return {column.name: stored_fields.from_cell(cell, column) for column, cell in zip(known, cells, strict=True)}
