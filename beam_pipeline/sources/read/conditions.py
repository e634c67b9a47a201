"""`--where` and `--holdout`: SQL conditions, which DuckDB evaluates on a table of fields and on nothing else."""

import re

import numpy as np
import pyarrow as pa

from beam_pipeline.staging.rows import Mask
from shardmill.errors import UsageError, suggestion
from shardmill.text import abbreviate

_SEALED = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "memory_limit": "1GB",
    "threads": 1,
}
_ROW = "shardmill row"
_UNKNOWN = re.compile(r'Referenced (?:column|table) "(.*?)" (?:was )?not found')


def may_name(condition: str, field: str) -> bool:
    """Whether a field's name occurs in a condition, outside its texts."""
    outside = re.sub(r"'[^']*'", "", condition)
    return re.search(rf"(?<!\w){re.escape(field)}(?!\w)", outside, re.IGNORECASE) is not None


def holds(flag: str, condition: str, items: pa.Table, if_unknown: bool) -> Mask:
    """Returns for which items the condition of a flag is true. A missing value can make it unknown."""
    import duckdb  # Most builds have no condition, and it takes a tenth of a second to load.

    # A time with a zone can be compared with a value that names one.
    columns = [one.cast(pa.timestamp("us", "UTC")) if pa.types.is_timestamp(one.type) else one for one in items.columns]
    numbered = pa.table([*columns, np.arange(len(items))], [*items.column_names, _ROW])
    try:
        with duckdb.connect(config=_SEALED) as database:  # type: ignore[arg-type]
            database.execute("SET TimeZone = 'UTC'; SET lock_configuration = true")
            truth = duckdb.CoalesceOperator(
                duckdb.SQLExpression(condition).cast("BOOLEAN"), duckdb.ConstantExpression(if_unknown)
            )
            chosen = database.from_arrow(numbered).filter(truth).select(f'"{_ROW}"')
            return np.isin(np.arange(len(items)), [row for (row,) in chosen.fetchall()])
    except duckdb.Error as error:
        known = abbreviate([f"{field.name} ({_type_name(field.type)})" for field in items.schema], 30)
        if unknown := _UNKNOWN.search(str(error)):
            raise UsageError(
                f"--{flag} names the field {unknown[1]!r}, which the items do not have. They have {known}."
                f"{suggestion(unknown[1], items.column_names)} A value needs single quotes, as in site = 'north'."
            ) from None
        problem = str(error).partition("\n")[0][:300].rstrip(".")
        raise UsageError(f"--{flag}={condition} cannot be evaluated. {problem}. The fields are {known}.") from None


def _type_name(kind: pa.DataType) -> str:
    return {"string": "text", "int64": "int", "double": "float", "timestamp[us]": "time"}.get(str(kind), str(kind))
