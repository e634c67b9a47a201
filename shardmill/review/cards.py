"""What `review.html` and its script need to know about each picture, and about the page."""

import posixpath
import urllib.parse
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from shardmill import storage
from shardmill.format.manifest import InputInfo, Manifest
from shardmill.format.stored_corrections import Correction
from shardmill.options import as_list
from shardmill.targets import TARGETS

MOST_LABELS, MOST_CORRECTIONS = 10_000, 2000


class Card(NamedTuple):
    """One picture, or one correction. `source` is what a saved row calls it."""

    source: str
    digest: str
    label: str
    split: str = ""
    details: str = ""
    thumbnail: str = ""  # A data URI.
    original: str = ""  # A URL.
    suggestion: str = ""
    has_two_labels: bool = False  # Whether a copy of the picture has another label.
    fields: Mapping[str, Any] = {}  # They are saved with its label.
    doubted: Sequence[str] = ()  # The classes that an audit's finding is about, which the image may lack.


class Review(NamedTuple):
    """The settings of one page."""

    id: str  # The browser keeps decisions under it.
    target: str
    labels: list[str]
    may_relabel: bool = True
    saves_labels: bool = False  # Otherwise it saves corrections.
    corrections: Sequence[str] = ()  # The files and folders that --corrections names.
    in_use: Sequence[Correction] = ()
    in_use_cards: Sequence[Card] = ()

    def for_script(self, shown: Sequence[Card]) -> dict[str, Any]:
        """Returns what the script gets. Of the corrections in use, it needs those of the page's cards."""
        keys = {_key(card) for card in (*shown, *self.in_use_cards)}
        in_use = {_key(one): [one.action, one.new_label] for one in self.in_use if _key(one) in keys}
        return {
            "id": self.id,
            "target": self.target,
            "labels": self.labels[:MOST_LABELS],
            "savesLabels": self.saves_labels,
            "inUse": list(in_use.items()),
        }


def _key(one: Card | Correction) -> str:
    """review.js has the same rule."""
    return f"{one.source}\n{one.digest}" if one.source or one.digest else one.label


def for_version(manifest: Manifest, in_use: Sequence[Correction]) -> Review:
    """Returns the settings of a page about a version. Its report and its audits share their decisions."""
    info = manifest.source_info
    latest = [
        *(one for one in in_use if not one.is_about_an_image),
        *(one for one in reversed(in_use) if one.is_about_an_image),
    ]
    return Review(
        manifest.build_id,
        manifest.target,
        manifest.present_labels,
        may_relabel=manifest.has_labels and TARGETS[manifest.target].may_relabel_one_image,
        corrections=as_list(manifest.options.get("corrections")),
        in_use=in_use,
        in_use_cards=[
            Card(one.source, one.digest, one.label, original=original_url(info, one.source))
            for one in latest[:MOST_CORRECTIONS]
        ],
    )


def original_path(info: InputInfo, source: str) -> str:
    """Returns where a record's own file lies, or nothing if it is in a container."""
    if info.inputs:
        name, _, source = source.partition("/")
        return original_path(info.inputs[name], source) if name in info.inputs else ""
    if info.containers or not source:
        return ""
    path = source if storage.is_remote(source) else posixpath.join(info.image_root or info.path, source)
    scheme, separator, rest = path.partition("://") if storage.is_remote(path) else ("", "", path)
    return scheme + separator + posixpath.normpath(rest)


def original_url(info: InputInfo, source: str) -> str:
    """Returns the address of a record's own file, or nothing."""
    return url_of(original_path(info, source))


def url_of(path: str) -> str:
    """Returns the address at which a browser finds a file, or nothing. S3 has none that a signed-in reader can open."""
    for prefix, start in (("/", "file:///"), ("gs://", "https://storage.cloud.google.com/")):
        if path.startswith(prefix):
            return start + urllib.parse.quote(path.removeprefix(prefix), errors="surrogateescape")
    return ""
