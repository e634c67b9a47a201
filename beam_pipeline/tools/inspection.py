"""`inspect`: counts, schema, class balance and the first records."""

import collections
import dataclasses
import itertools
from typing import Any

from beam_pipeline.dataset import summary
from beam_pipeline.tools.records import RecordFiles
from shardmill.format.examples import Features
from shardmill.text import aligned, natural_key, printable

_MOST_BYTES, _MOST_VALUES = 60, 8
_TYPES = {"i": "int64", "f": "float", "O": "bytes"}


@dataclasses.dataclass(frozen=True)
class Inspection:
    """What `inspect` found."""

    headline: str
    balance: str
    facts: dict[str, Any]
    schema: dict[str, str]
    examples: list[dict[str, Any]]

    def as_json(self) -> dict[str, Any]:
        """Returns what `inspect --json` prints."""
        return self.facts | {"schema": self.schema, "examples": self.examples}

    def as_text(self) -> str:
        """Returns the result as text for the terminal."""
        sections = [self.headline, self.balance, "Schema", aligned(list(self.schema.items()))]
        for number, example in enumerate(self.examples, 1):
            sections += [f"Record {number}", *(printable(f"  {name}: {value}") for name, value in example.items())]
        return "\n".join(filter(None, sections))


def inspect(records: RecordFiles, head: int) -> Inspection:
    """Describes a dataset from its manifest, and other files by reading them to their end."""
    examples = [_readable(records, features) for features in itertools.islice(records, head)]
    if not records.dataset:
        return _scanned(records, examples)
    manifest = records.dataset.manifest
    splits = {name: {"records": split.records, "classes": split.classes} for name, split in manifest.splits.items()}
    facts = {"version": manifest.version, "records": manifest.records, "splits": splits, "groups": manifest.groups}
    facts |= {"leaks": [vars(leak) for leak in manifest.leaks], "warnings": manifest.warnings}
    facts |= {"target": manifest.target, "histograms": manifest.histograms}
    headline = f"{records.dataset.folder}: {summary.headline(manifest)}, {manifest.compression}"
    balance = "\n".join([summary.counts(manifest), *summary.findings(manifest)])
    return Inspection(headline, balance, facts, manifest.schema, examples)


def _scanned(records: RecordFiles, examples: list[dict[str, Any]]) -> Inspection:
    schema: dict[str, str] = {}
    labels: collections.Counter[str | None] = collections.Counter()
    for features in records:
        schema |= {name: _TYPES[values.dtype.kind] for name, values in features.items() if len(values)}
        labels[records.label(features)] += 1
    classes = {label: labels[label] for label in sorted(filter(None, labels), key=natural_key)}
    balance = aligned(list(classes.items())[: summary.MAX_CLASSES])
    if len(classes) > summary.MAX_CLASSES:
        balance += f"\n  ({len(classes) - summary.MAX_CLASSES:,} more; --json lists all)"
    facts = {"records": labels.total(), "files": len(records.files), "classes": classes}
    headline = f"{labels.total():,} records in {len(records.files):,} files"
    return Inspection(headline, balance, facts, dict(sorted(schema.items())), examples)


def _readable(records: RecordFiles, features: Features) -> dict[str, Any]:
    shown: dict[str, Any] = {}
    for name, values in sorted(features.items()):
        first = [_short(value) for value in values[:_MOST_VALUES]]
        if len(values) > _MOST_VALUES:
            first.append(f"... {len(values):,} values")
        shown[name] = first[0] if len(first) == 1 else first
    if records.dataset and (label := records.label(features)):
        key = records.target.key
        shown[key] = (
            f"{shown[key]} ({label})" if key in shown and records.dataset.manifest.labels else shown.get(key, label)
        )
    return shown


def _short(value: Any) -> Any:
    if not isinstance(value, bytes):
        return float(str(value)) if value.dtype.kind == "f" else int(value)
    text = value[: 4 * _MOST_BYTES].decode(errors="replace")[:_MOST_BYTES]
    if not text.isprintable() or "\ufffd" in text:
        return f"<{len(value):,} bytes: {value[:12].hex(' ')}{' ...' if len(value) > 12 else ''}>"
    return text if len(text.encode()) == len(value) else f"{text}... <{len(value):,} bytes>"
