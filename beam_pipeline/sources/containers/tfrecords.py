"""TFRecords of images, as TF-slim, TensorFlow Datasets or Shardmill itself writes them."""

import json
import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import Any

from beam_pipeline.sources import base, words
from beam_pipeline.sources.advice import AmbiguousInput, Choice
from beam_pipeline.sources.containers.shards import Record, ShardSource
from beam_pipeline.sources.evidence import Evidence
from beam_pipeline.sources.files.tree import File
from shardmill import storage
from shardmill.errors import Rejected, ShardmillError
from shardmill.format import examples, tfrecord
from shardmill.format.manifest import MANIFEST, Dataset
from shardmill.images import pictures
from shardmill.targets.tags import Tags
from shardmill.text import abbreviate

_SHARD = re.compile(r"(\.(tfrecords?|tfrec|record)|(?<!array_record)-[0-9]{5}-of-[0-9]{5})(\.gz|\.zz)?$", re.IGNORECASE)
_SLIM_NAME = re.compile(r"([0-9]+):(.*)")


class TfRecords(ShardSource):
    """A record is named FILE#NUMBER. One of Shardmill's own keeps its name, which holds from version to version."""

    kind, format_name = "tfrecord", "TFRecord"
    table_flags = ("label_column",)
    class_names: dict[str, dict[str, str]] = {}  # By the folder of the shards, and then by id.
    keeps_names = False

    def reading(self) -> dict[str, Any]:
        first, *others = self.class_names.values()
        differing = {"class_names_by_folder": self.class_names} if any(names != first for names in others) else {}
        return super().reading() | {"class_names": first} | differing

    def records(self, shard: str) -> Iterator[Record]:
        names = self.class_names[posixpath.dirname(shard)]
        for number, data in enumerate(tfrecord.read_or_skip(self.tree.path(shard))):
            file = File(f"{shard}#{number}")
            try:
                features = examples.decode(data) if data is not None else None
            except RuntimeError:
                features = None
            yield (
                self._record(file, features, names) if features else Record(file._replace(reason="it is damaged"), None)
            )

    def _record(self, file: File, features: examples.Features, names: dict[str, str]) -> Record:
        labels = [
            names.get(label, label)
            for label in examples.labels(features, self.label_key)
            if label not in self._no_label
        ]
        has_both = not self.label_key and examples.CLASS_NAME_KEY in features
        class_id = ",".join(examples.labels(features, examples.CLASS_ID_KEY)) if has_both else ""
        if self.keeps_names:
            file = File(features["source"][0].decode())
        record = Record(file, None, labels, list(features), examples.other_images(features), class_id)
        try:
            image = examples.image(features)
        except Rejected as reason:
            return record._replace(file=file._replace(reason=str(reason)))
        return record._replace(data=image if isinstance(image, bytes) else pictures.as_pnm(image))


def find(evidence: Evidence) -> TfRecords | None:
    """Returns the shards of this input."""
    shards = evidence.containers(_SHARD)
    if not shards:
        return None
    store = storage.at(evidence.path)
    if not evidence.file and b"build_id" in (store.read_if_present(storage.join(evidence.path, MANIFEST)) or b""):
        return _from_dataset(evidence, shards)
    source = TfRecords.from_shards(evidence, shards)
    source.class_names, source.warnings = _names_by_folder(evidence, source.parts)
    return source.checked()


def _from_dataset(evidence: Evidence, shards: dict[str, storage.Entry]) -> TfRecords:
    dataset = Dataset.open(evidence.path)
    manifest = dataset.manifest
    if not manifest.has_images:
        raise ShardmillError(f"{evidence.path} is a dataset without images. Build from its table instead.")
    if manifest.target != evidence.target.name and not evidence.options.is_unlabelled:
        choices = [Choice(f"--target={manifest.target}"), Choice("--labels=none", "stores the images alone")]
        raise AmbiguousInput(f"{evidence.path} is a dataset with the target {manifest.target}.", choices)
    for shard in manifest.shards:
        if damage := dataset.damage(shard, checksum=False):
            raise tfrecord.DamagedFile(dataset.path(shard.path), damage)
    current = {dataset.path(shard.path) for shard in manifest.shards}
    source = TfRecords.from_shards(
        evidence, {name: entry for name, entry in shards.items() if evidence.tree.path(name) in current}
    )
    names = {str(number): name for number, name in enumerate(manifest.labels)}
    source.class_names, source.keeps_names = dict.fromkeys(map(posixpath.dirname, source.parts), names), True
    source.has_labels &= manifest.has_labels
    source.label_key = source.label_key or evidence.target.key
    source.target = Tags(separator="") if isinstance(source.target, Tags) else source.target
    if manifest.columns or manifest.options["group"] or "group" in (manifest.options["labels"] or ""):
        source.warnings = [
            f"Only the images, labels and splits of {evidence.path} are read, not its groups or columns."
        ]
    return source.checked()


def _names_by_folder(evidence: Evidence, shards: Iterable[str]) -> tuple[dict[str, dict[str, str]], list[str]]:
    """Returns the class names for each folder of shards, and warnings. Raises if the folders are several datasets."""
    folders, warnings = {}, []
    for folder in dict.fromkeys(map(posixpath.dirname, shards)):
        found = _class_names(evidence.tree.path(folder), evidence.options.label_column)
        folders[folder], shared = base.distinct_class_names(found)
        warnings += shared
    named = next(filter(None, folders.values()), {})
    folders = {folder: names or (named if words.part_in_path(folder) else {}) for folder, names in folders.items()}
    datasets = [folder for folder in folders if not words.part_in_path(folder)]
    if len({frozenset(folders[folder].values()) for folder in datasets}) > 1 and not evidence.previous.kind:
        flags = [evidence.input_flag(folder) for folder in datasets if folder]
        raise AmbiguousInput(
            f"The folders {abbreviate(datasets, 3)} of {evidence.path} hold shards with different class names.",
            [Choice(" ".join(flags[:50]), "joins them by the names of their classes")]
            + [Choice(one, "reads that folder alone") for one in flags],
        )
    if len({re.sub(r"/[0-9]+\.[0-9]+\.[0-9]+$", "", folder) for folder in datasets}) < len(datasets):
        warnings.append(f"The folders {abbreviate(datasets, 3)} look like versions of one dataset, and were all read.")
    return folders, list(dict.fromkeys(warnings))


def _class_names(folder: str, key: str | None) -> dict[str, str]:
    """Returns the class names by number, from the files that TFDS and TF-slim put beside their shards."""

    def text(name: str) -> str:
        return (storage.at(folder).read_if_present(storage.join(folder, name)) or b"").decode("utf-8-sig", "replace")

    lines = (text(f"{key or 'label'}.labels.txt") or text("labels.txt")).splitlines()
    if not lines and (listed := re.search(r'"names":\s*(\[.*?"\s*\])', text("features.json"), re.DOTALL)):
        lines = json.loads(listed[1])
    pairs = (_SLIM_NAME.fullmatch(line) or (line, str(number), line) for number, line in enumerate(lines))
    return {pair[1]: pair[2].strip() for pair in pairs if pair[2].strip()}
