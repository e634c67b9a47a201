"""TFRecords of images, as TF-slim, TensorFlow Datasets or Shardmill itself writes them."""

import json
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from beam_pipeline.sources.containers.shards import Record, ShardSource
from beam_pipeline.sources.evidence import Evidence
from beam_pipeline.sources.files.tree import File
from shardmill import storage
from shardmill.errors import Rejected, ShardmillError
from shardmill.format import examples, tfrecord
from shardmill.format.manifest import MANIFEST, Dataset
from shardmill.images import pictures

_SHARD = re.compile(r"(\.(tfrecords?|tfrec|record)|-[0-9]{5}-of-[0-9]{5})(\.gz|\.zz)?$", re.IGNORECASE)
_SLIM_NAME = re.compile(r"([0-9]+):(.*)")


class TfRecords(ShardSource):
    """A record is named FILE#NUMBER. One of Shardmill's own keeps its name, which holds from version to version."""

    kind, format_name = "tfrecord", "TFRecord"
    class_names: dict[str, str] = {}
    keeps_names = False

    def reading(self) -> dict[str, Any]:
        return super().reading() | {"class_names": self.class_names}

    def records(self, shard: str) -> Iterator[Record]:
        for number, data in enumerate(tfrecord.read_or_skip(self.tree.path(shard))):
            file = File(f"{shard}#{number}")
            try:
                features = examples.decode(data) if data is not None else None
            except RuntimeError:
                features = None
            yield self._record(file, features) if features else Record(file._replace(reason="it is damaged"), None, "")

    def _record(self, file: File, features: examples.Features) -> Record:
        label = examples.label(features, self.label_key) or ""
        label = "" if label == "-1" else self.class_names.get(label, label)
        if self.keeps_names:
            file = File(features["source"][0].decode())
        try:
            image = examples.image(features)
        except Rejected as reason:
            return Record(file._replace(reason=str(reason)), None, label, list(features))
        return Record(file, image if isinstance(image, bytes) else pictures.as_pnm(image), label, list(features))


def find(evidence: Evidence) -> TfRecords | None:
    """Returns the shards of this input."""
    shards = evidence.containers(_SHARD)
    if not shards:
        return None
    store = storage.at(evidence.path)
    if not evidence.file and b"build_id" in (store.read_if_present(storage.join(evidence.path, MANIFEST)) or b""):
        return _from_dataset(evidence, shards)
    source = TfRecords.from_shards(evidence, shards)
    source.class_names = _class_names(posixpath.dirname(evidence.tree.path(next(iter(shards)))), source.label_key)
    return source.checked()


def _from_dataset(evidence: Evidence, shards: dict[str, storage.Entry]) -> TfRecords:
    dataset = Dataset.open(evidence.path)
    manifest = dataset.manifest
    if not manifest.has_images:
        raise ShardmillError(f"{evidence.path} is a dataset without images. Build from its table instead.")
    for shard in manifest.shards:
        if damage := dataset.damage(shard, checksum=False):
            raise tfrecord.DamagedFile(dataset.path(shard.path), damage)
    current = {dataset.path(shard.path) for shard in manifest.shards}
    source = TfRecords.from_shards(
        evidence, {name: entry for name, entry in shards.items() if evidence.tree.path(name) in current}
    )
    source.class_names, source.keeps_names = {str(number): name for number, name in enumerate(manifest.labels)}, True
    source.has_labels &= manifest.has_labels
    if manifest.columns or manifest.options["group"] or "group" in (manifest.options["labels"] or ""):
        source.warnings = [
            f"Only the images, labels and splits of {evidence.path} are read, not its groups or columns."
        ]
    return source.checked()


def _class_names(folder: str, key: str | None) -> dict[str, str]:
    """Returns the class names by number, from the files that TFDS and TF-slim put beside their shards."""

    def text(name: str) -> str:
        return (storage.at(folder).read_if_present(storage.join(folder, name)) or b"").decode("utf-8-sig", "replace")

    lines = (text(f"{key or 'label'}.labels.txt") or text("labels.txt")).splitlines()
    if not lines and (listed := re.search(r'"names":\s*(\[.*?"\s*\])', text("features.json"), re.DOTALL)):
        lines = json.loads(listed[1])
    pairs = (_SLIM_NAME.fullmatch(line) or (line, str(number), line) for number, line in enumerate(lines))
    return {pair[1]: pair[2].strip() for pair in pairs if pair[2].strip()}
