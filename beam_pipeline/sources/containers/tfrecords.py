"""TFRecords of images, as TF-slim, TensorFlow Datasets or Shardmill itself writes them."""

import json
import posixpath
import re
from collections.abc import Iterable, Iterator

from beam_pipeline.sources import base, words
from beam_pipeline.sources.advice import AmbiguousInput, Choice
from beam_pipeline.sources.containers.shards import Record, ShardSource
from beam_pipeline.sources.files.tree import File
from beam_pipeline.sources.input_sample import InputSample
from shardmill import storage
from shardmill.errors import Rejected, ShardmillError
from shardmill.format import examples, tfrecord
from shardmill.format.manifest import MANIFEST, Dataset
from shardmill.images import pictures
from shardmill.text import abbreviate

_SHARD = re.compile(r"(\.(tfrecords?|tfrec|record)|(?<!array_record)-[0-9]{5}-of-[0-9]{5})(\.gz|\.zz)?$", re.IGNORECASE)
_SLIM_NAME = re.compile(r"([0-9]+):(.*)")


class TfRecords(ShardSource):
    """A record is named FILE#NUMBER. One of Shardmill's own keeps its name, which holds from version to version."""

    kind, format_name = "tfrecord", "TFRecord"
    table_flags = ("label_column",)
    keeps_names = False

    def records(self, shard: str) -> Iterator[Record]:
        names = self.class_names[posixpath.dirname(shard)]
        for number, data in enumerate(tfrecord.read_or_skip(self.tree.path(shard))):
            file = File(f"{shard}#{number}")
            try:
                features = examples.decode(data) if data is not None else None
            except RuntimeError:
                features = None
            yield (
                self._record(file, features, names)
                if features
                else Record(file._replace(problem="it is damaged"), None)
            )

    def _record(self, file: File, features: examples.Features, names: dict[str, str]) -> Record:
        labels = [
            names.get(label, label)
            for label in examples.labels(features, self.label_key)
            if label not in self._no_label
        ]
        has_both = len(labels) == 1 and not self.label_key and examples.CLASS_NAME_KEY in features
        class_id = ",".join(examples.labels(features, examples.CLASS_ID_KEY)) if has_both else ""
        if self.keeps_names:
            file = File(features["source"][0].decode())
        record = Record(file, None, labels, list(features), examples.other_images(features), class_id)
        try:
            image = examples.image(features)
        except Rejected as reason:
            return record._replace(file=file._replace(problem=str(reason)))
        return record._replace(data=image if isinstance(image, bytes) else pictures.as_pnm(image))


def find(sample: InputSample) -> TfRecords | None:
    """Returns the shards of this input."""
    shards = sample.containers(_SHARD)
    if not shards:
        return None
    store = storage.at(sample.path)
    if not sample.file and b"build_id" in (store.read_if_present(storage.join(sample.path, MANIFEST)) or b""):
        return _from_dataset(sample, shards)
    source = TfRecords.from_shards(sample, shards)
    source.class_names, source.warnings = _names_by_folder(sample, source.parts)
    return source.checked()


def _from_dataset(sample: InputSample, shards: dict[str, storage.Entry]) -> TfRecords:
    dataset = Dataset.open(sample.path)
    manifest = dataset.manifest
    if not manifest.has_images:
        raise ShardmillError(f"{sample.path} is a dataset without images. Build from its table instead.")
    if manifest.target != sample.target.name and not sample.options.is_unlabelled:
        choices = [Choice(f"--target={manifest.target}"), Choice("--labels=none", "stores the images alone")]
        raise AmbiguousInput(f"{sample.path} is a dataset with the target {manifest.target}.", choices)
    for shard in manifest.shards:
        if damage := dataset.damage(shard, checksum=False):
            raise tfrecord.DamagedFile(dataset.path(shard.path), damage)
    current = {dataset.path(shard.path) for shard in manifest.shards}
    source = TfRecords.from_shards(
        sample, {name: entry for name, entry in shards.items() if sample.tree.path(name) in current}
    )
    names = {str(number): name for number, name in enumerate(manifest.labels)}
    source.class_names, source.keeps_names = dict.fromkeys(map(posixpath.dirname, source.parts), names), True
    source.has_labels &= manifest.has_labels
    source.label_key = source.label_key or sample.target.key
    source.tag_separator = ""
    if manifest.columns or manifest.options["group"] or "group" in (manifest.options["labels"] or ""):
        source.warnings = [f"Only the images, labels and splits of {sample.path} are read, not its groups or columns."]
    return source.checked()


def _names_by_folder(sample: InputSample, shards: Iterable[str]) -> tuple[dict[str, dict[str, str]], list[str]]:
    """Returns the class names for each folder of shards, and warnings. Raises if the folders are several datasets."""
    folders, warnings = {}, []
    for folder in dict.fromkeys(map(posixpath.dirname, shards)):
        found = _class_names(sample, sample.tree.path(folder))
        folders[folder], shared = base.distinct_class_names(found)
        warnings += shared
    named = next(filter(None, folders.values()), {})
    folders = {folder: names or (named if words.part_in_path(folder) else {}) for folder, names in folders.items()}
    datasets = [folder for folder in folders if not words.part_in_path(folder)]
    if len({frozenset(folders[folder].values()) for folder in datasets}) > 1 and not sample.spec.kind:
        flags = [sample.input_flag(folder) for folder in datasets if folder]
        raise AmbiguousInput(
            f"The folders {abbreviate(datasets, 3)} of {sample.path} hold shards with different class names.",
            [Choice(" ".join(flags[:50]), "joins them by the names of their classes")]
            + [Choice(one, "reads that folder alone") for one in flags],
        )
    if len({re.sub(r"/[0-9]+\.[0-9]+\.[0-9]+$", "", folder) for folder in datasets}) < len(datasets):
        warnings.append(f"The folders {abbreviate(datasets, 3)} look like versions of one dataset, and were all read.")
    return folders, list(dict.fromkeys(warnings))


def _class_names(sample: InputSample, folder: str) -> dict[str, str]:
    """Returns the class names by number, from the files that TFDS and TF-slim put beside their shards."""

    def text(name: str) -> str:
        return sample.text_at(storage.join(folder, name))

    lines = (text(f"{sample.options.label_column or 'label'}.labels.txt") or text("labels.txt")).splitlines()
    if not lines and (listed := re.search(r'"names":\s*(\[.*?"\s*\])', text("features.json"), re.DOTALL)):
        lines = json.loads(listed[1])
    pairs = (_SLIM_NAME.fullmatch(line) or (line, str(number), line) for number, line in enumerate(lines))
    return {pair[1]: pair[2].strip() for pair in pairs if pair[2].strip()}
