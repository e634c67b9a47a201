"""Keeps a later build to the specification of its input, and says where a first build would now choose otherwise."""

from collections.abc import Callable
from typing import Any

from beam_pipeline.sources.advice import AmbiguousInput, InputWarning
from beam_pipeline.sources.base import Source
from beam_pipeline.sources.last_version import LastVersion
from shardmill.errors import ShardmillError

# The choices that a source's description does not show.
_OTHERWISE = {
    "is_transposed": "turn EMNIST's images upright",
    "class_names": "take the names of the classes from classnames.txt",
    "has_digests": "decide afresh whether the column `digest` says which picture a row is about",
    "keeps_decimals": "take labels such as 1 and 1.0 for one class",
}
_AFRESH = {"table": "--path_column=auto", "annotated": "--annotations=auto"}


def read_with_saved_spec(read: Callable[[LastVersion], Source[Any]], last: LastVersion) -> Source[Any]:
    """Returns the source that keeps to the last version. `read` reads the input under the version that it is given."""
    if not last.spec.kind:
        return read(last)
    try:
        fresh = read(LastVersion())
    except ShardmillError:
        fresh = None
    if fresh and fresh.spec == last.spec:  # The usual night.
        return fresh
    afresh = f"To choose afresh, give {_AFRESH.get(last.spec.kind, '--labels=auto')}."
    try:
        source = read(last)
    except ShardmillError as error:
        if not fresh or isinstance(error, AmbiguousInput):
            raise
        raise type(error)(f"{error} A first build would read it as {fresh.description}. {afresh}") from None
    if otherwise := _difference(source, fresh):
        warning = f"The input is read as the last version read it. A first build would {otherwise}. {afresh}"
        source.warnings = [InputWarning(warning), *source.warnings]
    return source


def _difference(source: Source[Any], fresh: Source[Any] | None) -> str:
    """Returns what a first build would do otherwise, or nothing."""
    if fresh is None:
        return "stop and ask how to read it"
    kept, new = source.spec, fresh.spec
    differing = [name for name in new.__struct_fields__ if getattr(new, name) not in (None, getattr(kept, name))]
    if not differing:
        return ""
    return next(filter(None, map(_OTHERWISE.get, differing)), f"read it as {fresh.description}")
