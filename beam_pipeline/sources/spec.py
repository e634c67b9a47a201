"""How one input is read. A first build guesses it, the manifest keeps it, and later builds apply it."""

import msgspec

from beam_pipeline.sources.folder.layout import Layout
from beam_pipeline.sources.table.image_paths import PathPattern


class TableSpec(msgspec.Struct, frozen=True):
    """One table, and the columns that have a role."""

    name: str
    image: str | None
    labels: tuple[str, ...]
    path_patterns: tuple[PathPattern, ...]  # Where its images lie.


class InputSpec(msgspec.Struct, frozen=True, omit_defaults=True):
    """A field is None or empty where the input has given no reason to choose, so a later build may still do so."""

    kind: str = ""  # Empty for an input that no version has read.

    # Folders
    layout: Layout | None = None

    # Tables
    tables: tuple[TableSpec, ...] = ()
    is_plain_table: bool = False
    features: tuple[str, ...] = ()  # The columns that are stored as they are.
    tag_separator: str | None = None
    keeps_decimals: bool = False  # Whether a label such as 1.0 is another than 1.
    groups_copies: bool | None = None
    has_digests: bool = False  # Whether its column `digest` says which picture a row is about.

    # Files of records
    is_transposed: bool | None = None
    splits: dict[str, str] = {}
    class_names: dict[str, dict[str, str]] = {}  # By the folder of the shards, and then by id.

    # Boxes and masks
    format: str = ""
    annotations: tuple[str, ...] = ()  # Their files or folders.
    pairing_patterns: tuple[tuple[str | None, str, str, str, str, str], ...] = ()  # From sidecar files to images.
    path_patterns: dict[str, tuple[PathPattern, ...]] = {}  # Where the images of each document lie.
    box_format: str | None = None
    is_black_and_white: bool | None = None

    @property
    def image_choices(self) -> tuple[bool, list[str | None]]:
        """The choices that decide which pixels a record of a container gives."""
        return bool(self.is_transposed), [one.image for one in self.tables[:1] if one.image and not one.path_patterns]

    def table(self, name: str) -> TableSpec | None:
        """Returns the table of this name, if it is one of those that are read."""
        return next((one for one in self.tables if one.name == name), None)
