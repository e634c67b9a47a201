"""The joins that bring items and listed files together, so that no worker needs the names of all the files.

After those of any joined tables, they run in this order:

| Join | Key | Work |
|---|---|---|
| FOLDERS | A folder | Lists the folders that a table's rows name outside the input |
| FILES | A file's name | Sends each file that an item asks for to that item's key in ITEMS |
| ITEMS | An item's image | Makes the ListedRows, as if the files that were sent were all that there are |
| NAMES | A file's name | Finds the files that no item has claimed |
"""

import enum
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.sources import base
from beam_pipeline.sources.files import tree
from beam_pipeline.sources.files.tree import File, Tree, Walk
from beam_pipeline.sources.read import reader
from beam_pipeline.staging import rows
from beam_pipeline.staging.joins import Keyed, Received
from beam_pipeline.staging.row_types import FileRow
from beam_pipeline.staging.rows import Ints, Rows

FOLDERS, FILES, ITEMS, NAMES = range(1000, 1004)


class Claim(enum.IntEnum):
    """What a file is. Of several claims to one name, the lowest counts."""

    INPUT = 0
    USED = 1
    LEFT_OUT = 2  # It comes with a reason.
    LISTED = 3
    NEARBY = 4  # It was listed, but lies outside the input.


def walks(files: Tree, tops: list[str]) -> list[Walk]:
    """Returns the tasks that list some folders, with any files that lie beside the archives."""
    return [*files.walks(tops), *([Walk([""])] if files.containers else [])]


def in_chunks(walked: Iterable[File]) -> Iterator[list[File]]:
    """Takes what a walk gives, and yields its files under valid names. A hidden folder is not entered, and is one."""
    files = (one for one in walked if one.source[-1:] not in "/" or tree.is_hidden(one.source))
    return base.chunks(map(reader.with_valid_name, files), base.CHUNK_ROWS)


def keys(names: Iterable[str]) -> Ints:
    """Returns the key of each name, however its accents are spelled."""
    return rows.hashes([name if name.isascii() else base.label_name(name) for name in names])


def claims(names: Sequence[str], claim: Claim, reasons: Sequence[str] | str = "", hashes: Ints | None = None) -> Keyed:
    """Returns a claim to each of some files. Their `keys` may be given as `hashes`."""
    reason = pa.repeat(reasons, len(names)) if isinstance(reasons, str) else pa.array(reasons, pa.string())
    table = pa.table([pa.array(names, pa.string()), reason], ["source", "reason"])
    return Keyed(NAMES, ("claims", claim), table, keys(names) if hashes is None else hashes)


def unclaimed(received: Received) -> Iterator[tuple[str, Claim, str]]:
    """Yields each name of a partition of NAMES that is no input, with its lowest claim and any reason."""
    tables = [one.append_column("claim", [np.full(len(one), claim)]) for (claim,), one in received.of("claims")]
    if tables:
        table = rows.ordered(pa.concat_tables(tables), "claim", "reason")
        table = table.filter(rows.first_occurrences(table["source"]) & ~rows.isin(table, "claim", Claim.INPUT))
        yield from rows.tuples(rows.ordered(table, "source"), "source", "claim", "reason")


def requests(role: tuple[int, ...], texts: Sequence[str], homes: Ints, hashes: Ints | None = None) -> Keyed:
    """Asks for the files that some texts name. They are to be sent to the `homes`, which are keys of ITEMS."""
    table = pa.table([pa.array(texts, pa.string()), homes], ["text", "home"])
    return Keyed(FILES, ("requests", *role), table, keys(texts) if hashes is None else hashes)


def folder_marks(join: int, role: tuple[int, ...], names: Iterable[str]) -> Keyed:
    """Tells every partition of a join that the folders of these files hold such files."""
    return Keyed(join, ("folders", *role), pa.table([keys(set(map(base.folder_of, names)))], ["folder"]), None)


def are_in_marked_folders(received: Received, role: tuple[int, ...], names: Sequence[str]) -> list[bool]:
    """Returns which of these files lie in a folder of the `folder_marks`."""
    marks = [table["folder"].to_numpy() for table in received.tables.get(("folders", *role), ())]
    return np.isin(keys(map(base.folder_of, names)), np.concatenate([np.zeros(0, np.int64), *marks])).tolist()


def file_rows(received: Received) -> Rows:
    """Returns the FileRows that a partition has."""
    return FileRow.concat(table for _, table in received.of("files"))


def files_in(received: Received) -> Iterator[File]:
    """Yields the files that a partition has."""
    return tree.from_rows(file_rows(received))


def exact_answers(received: Received) -> Iterator[Keyed]:
    """Sends each file of a partition of FILES to the homes that asked for exactly its name."""
    files = file_rows(received)
    for _, asked in received.of("requests"):
        places = pc.index_in(asked["text"], files["source"].combine_chunks())
        yield Keyed(
            ITEMS, ("files",), files.take(places.drop_null()), asked["home"].filter(places.is_valid()).to_numpy()
        )
