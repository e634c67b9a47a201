"""TFRecords of images, as TF-slim, TensorFlow Datasets, the Object Detection API or Shardmill itself writes them."""

import json
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from beam_pipeline.sources import base, words
from beam_pipeline.sources.advice import WITHOUT_LABELS, AmbiguousInput, Choice
from beam_pipeline.sources.annotations import conventions
from beam_pipeline.sources.containers.annotated_shards import AnnotatedShards
from beam_pipeline.sources.containers.shards import Record, ShardSource
from beam_pipeline.sources.files.tree import File
from beam_pipeline.sources.input_sample import InputSample
from shardmill import storage
from shardmill.errors import Rejected, ShardmillError
from shardmill.format import examples, tfrecord
from shardmill.format.manifest import MANIFEST, Dataset
from shardmill.images import pictures
from shardmill.targets import mask
from shardmill.targets.boxes import SIDES, Box, BoxAnnotation
from shardmill.text import abbreviate

_SHARD = re.compile(r"(\.(tfrecords?|tfrec|record)|(?<!array_record)-[0-9]{5}-of-[0-9]{5})(\.gz|\.zz)?$", re.IGNORECASE)
_PBTXT_FIELD = re.compile(r"""(\w+)\s*:\s*(?:(["'])(.*?)\2|([0-9]+))""")
_SLIM_NAME = re.compile(r"([0-9]+):(.*)")


class TfRecords(ShardSource):
    """A record is named FILE#NUMBER. One of Shardmill's own keeps its name, which holds from version to version."""

    kind, format_name = "tfrecord", "TFRecord"
    supported_flags: Sequence[str] = ("label_column",)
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


class AnnotatedTfRecords(AnnotatedShards, TfRecords):
    """Records with the features of TensorFlow's Object Detection API, as Shardmill's own have."""

    supported_flags = ()
    has_masks = False

    def _record(self, file: File, features: examples.Features, names: dict[str, str]) -> Record:
        record = super()._record(file, features, names)._replace(labels=(), other_images=(), class_id="")
        if self.has_masks:
            return record._replace(annotation=next(iter(features.get(mask.FEATURE, ())), b""))
        return record._replace(annotation=msgspec.msgpack.encode(_boxes(features, names)))


def _boxes(features: examples.Features, names: dict[str, str]) -> BoxAnnotation:
    corners = [list(map(float, features.get(f"image/object/bbox/{side}", ()))) for side in SIDES]
    labels = examples.labels(features, "image/object/class/text")
    if not any(labels):
        labels = [names.get(one, one) for one in examples.labels(features, "image/object/class/label")] or labels
    flags = [
        list(map(bool, features.get(f"image/object/{name}", ()))) or [False] * len(labels)
        for name in ("is_crowd", "difficult")
    ]
    if {*map(len, corners), *map(len, flags)} != {len(labels)}:
        return BoxAnnotation(problem="its lists of corners and classes are not equally long")
    boxes = [Box(base.label_name(name), *rest) for name, *rest in zip(labels, *corners, *flags, strict=True)]
    return BoxAnnotation(boxes, is_relative=conventions.are_normalised(boxes))


def find_annotated(sample: InputSample) -> AnnotatedTfRecords | None:
    """Returns the shards of this input, if their records have boxes or masks."""
    if not (shards := sample.containers(_SHARD)):
        return None
    manifest = Dataset.open(sample.path).manifest if _is_a_dataset(sample) else None
    source = AnnotatedTfRecords.from_shards(sample, _current(sample, shards) if manifest else shards)
    source.keeps_names = manifest is not None
    source.class_names = {folder: _label_map(sample, folder) for folder in map(posixpath.dirname, source.subsets)}
    fields = {field for records in source._sample().values() for record in records for field in record.fields}
    if "image/object/bbox/xmin" in fields and sample.options.target != "mask":
        source.class_list = manifest.labels if manifest else list(next(iter(source.class_names.values())).values())
        return source.of_boxes(sample)
    source.has_masks = mask.FEATURE in fields and sample.options.target != "boxes"
    names = dict(enumerate(manifest.labels)) if manifest else {}
    return source.of_masks(sample, names, are_ids=manifest is not None) if source.has_masks else None


def _label_map(sample: InputSample, folder: str) -> dict[str, str]:
    """Returns the class names by id, from the `.pbtxt` file that lies nearest to a folder of shards."""
    maps = [path for path in sample.tree.top.other_paths() if path.endswith(".pbtxt") and "map" in path.lower()]
    nearest = max(maps, key=lambda path: len(posixpath.commonprefix([path, f"{folder}/"])), default=None)
    names = {}
    for item in re.findall(r"\{([^{}]*)\}", sample.text_at(sample.tree.path(nearest)) if nearest else ""):
        fields = {key: text or number for key, _, text, number in _PBTXT_FIELD.findall(item)}
        if fields.get("id", "").isdigit():
            names[fields["id"]] = fields.get("display_name") or fields.get("name") or fields["id"]
    return base.distinct_class_names(dict(sorted(names.items(), key=lambda entry: int(entry[0]))))[0]


def _is_a_dataset(sample: InputSample) -> bool:
    path = storage.join(sample.path, MANIFEST)
    return not sample.file and b"build_id" in (storage.at(path).read_if_present(path) or b"")


def _current(sample: InputSample, shards: dict[str, storage.Entry]) -> dict[str, storage.Entry]:
    """Returns the shards of a dataset's current version. Raises if one is damaged."""
    dataset = Dataset.open(sample.path)
    for shard in dataset.manifest.shards:
        if damage := dataset.damage(shard, checksum=False):
            raise tfrecord.DamagedFile(dataset.path(shard.path), damage)
    current = {dataset.path(shard.path) for shard in dataset.manifest.shards}
    return {name: entry for name, entry in shards.items() if sample.tree.path(name) in current}


def find(sample: InputSample) -> TfRecords | None:
    """Returns the shards of this input."""
    shards = sample.containers(_SHARD)
    if not shards:
        return None
    if _is_a_dataset(sample):
        return _from_dataset(sample, shards)
    source = TfRecords.from_shards(sample, shards)
    source.class_names, warnings = _names_by_folder(sample, source.subsets)
    source.warn(*warnings)
    return source.checked()


def _from_dataset(sample: InputSample, shards: dict[str, storage.Entry]) -> TfRecords:
    manifest = Dataset.open(sample.path).manifest
    if not manifest.has_images:
        raise ShardmillError(f"{sample.path} is a dataset without images. Build from its table instead.")
    if manifest.target != sample.target.name and not sample.options.is_unlabelled:
        choices = [Choice(f"--target={manifest.target}"), WITHOUT_LABELS]
        raise AmbiguousInput(f"{sample.path} is a dataset with the target {manifest.target}.", choices)
    source = TfRecords.from_shards(sample, _current(sample, shards))
    names = {str(number): name for number, name in enumerate(manifest.labels)}
    source.class_names, source.keeps_names = dict.fromkeys(map(posixpath.dirname, source.subsets), names), True
    source.has_labels &= manifest.has_labels
    source.label_key = source.label_key or sample.target.key
    source.tag_separator = ""
    if manifest.columns or manifest.options["group"] or "group" in (manifest.options["labels"] or ""):
        source.warn(f"Only the images, labels and splits of {sample.path} are read, not its groups or columns.")
    return source.checked()


def _names_by_folder(sample: InputSample, shards: Iterable[str]) -> tuple[dict[str, dict[str, str]], list[str]]:
    """Returns the class names for each folder of shards, and warnings. Raises if the folders are several datasets."""
    folders, warnings = {}, []
    for folder in dict.fromkeys(map(posixpath.dirname, shards)):
        found = _class_names(sample, sample.tree.path(folder))
        folders[folder], shared = base.distinct_class_names(found)
        warnings += shared
    named = next(filter(None, folders.values()), {})
    folders = {folder: names or (named if words.subset_in_path(folder) else {}) for folder, names in folders.items()}
    datasets = [folder for folder in folders if not words.subset_in_path(folder)]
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
