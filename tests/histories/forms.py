"""The forms that an input can have on disk. Each gives its files, and the name that a build gives each item."""

import collections
import csv
import gzip
import io
import json
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from helpers import encoded, noise

from histories.model import BOXES, SIDE, STRIPES, Picture
from shardmill.format import examples, tfrecord

DAYS = ["monday", "tuesday", "friday"]


def as_csv(rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


def packed(suffix, files):
    """Equal files give equal bytes, so an archive is written again only if it has changed."""
    stream = io.BytesIO()
    if suffix == ".zip":
        with zipfile.ZipFile(stream, "w") as archive:
            for name, data in files.items():
                archive.writestr(zipfile.ZipInfo(name), data)
        return stream.getvalue()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return gzip.compress(stream.getvalue(), mtime=0) if suffix == ".tar.gz" else stream.getvalue()


class Input:
    """`classes` is its list of classes, whose order gives the ids in the forms that store ids."""

    first_classes = ["cat", "dog", "owl"]
    damages = ["image"]
    group_options = {"group": r"(p\d+)_"}  # Empty if the form has no groups.
    can_have_parts = names_its_classes = True
    has_lasting_names = True  # A row's number passes to another row.

    def __init__(self, home, name, target, archive=""):
        self.folder, self.target, self.archive, self.options = home / name, target, archive, {}
        self.classes, self.items = [] if target == "number" else list(self.first_classes), []

    @property
    def path(self):
        """What is given as --input."""
        return self.folder.with_suffix(self.archive)

    @property
    def name(self):
        return self.path.name

    def source(self, item):
        raise NotImplementedError

    def files(self):
        """Yields each file's path within the input, and its content."""
        raise NotImplementedError

    def on_disk(self):
        files = {name: data.encode() if isinstance(data, str) else data for name, data in self.files()}
        if self.archive:
            return {self.path: packed(self.archive, files)}
        return {self.folder / name: data for name, data in files.items()}

    def cell(self, annotation):
        """An annotation as a table or a correction spells it."""
        return json.dumps(annotation) if self.target == "tags" else annotation[0]


def _in_part(item, name):
    return f"{item.part}/{name}" if item.part else name


class Folders(Input):
    group_options = {"labels": r"(?P<label>\w+)/(?P<group>p\d+)_"}

    def source(self, item):
        return _in_part(item, f"{item.annotation[0]}/{item.name}")

    def files(self):
        return ((self.source(item), item.file) for item in self.items)


class Table(Input):
    """Where a file is missing, another folder has another picture of its name."""

    group_options = {"group": "patient"}

    def __init__(self, *given):
        super().__init__(*given)
        self.damages = ["image", "missing"] + ["annotation"] * (self.target != "tags")
        self.options = {"label_column": "label"} if self.archive else {}  # The days could be classes.

    @property
    def path(self):
        return super().path if self.archive else self.folder / f"{self.folder.name}.csv"

    def source(self, item):
        return f"{DAYS[item.day]}/{item.name}"

    def files(self):
        rows = [["path", "label", "patient", "split"]]
        for item in self.items:
            label = "" if item.damage == "annotation" else self.cell(item.annotation)
            rows.append([self.source(item), label, item.group, item.part])
            if item.damage == "missing":
                yield f"{DAYS[item.day - 1]}/{item.name}", Picture(-item.number).file
            else:
                yield f"{DAYS[item.day]}/{item.name}", item.file
        used = [0, 1] + [column for column in (2, 3) if rows[1][column]]
        yield f"{self.folder.name}.csv", as_csv([row[column] for column in used] for row in rows)


class AbsoluteTable(Table):
    def source(self, item):
        return str(self.folder / DAYS[item.day] / item.name)


class JsonTags(Table):
    first_classes = ["café", '12" pizza', "seal"]


class SemicolonTags(Table):
    first_classes = ["sea lion", "seal", "café"]

    def cell(self, annotation):
        return ";".join(annotation)


class SpacedTags(Table):
    def cell(self, annotation):
        return " ".join(annotation)


class Container(Input):
    """A shard for each part and day."""

    group_options = {}
    has_lasting_names = False

    def shard(self, item):
        return f"{item.part or self.folder.name}-{item.day:05}{self.suffix}"

    def shards(self):
        shards = collections.defaultdict(list)
        for item in self.items:
            shards[self.shard(item)].append(item)
        return shards

    def source(self, item):
        return f"{self.shard(item)}#{self.shards()[self.shard(item)].index(item)}"

    def ids(self, item):
        return [self.classes.index(name) for name in item.annotation]


class WebDataset(Container):
    suffix = ".tar"
    has_lasting_names = True

    def source(self, item):
        return f"{self.shard(item)}/{item.name}"

    def _label(self, item):
        if self.target == "class":
            return {f"{item.stem}.cls": b"%d" % self.ids(item)[0]}
        label = float(item.annotation[0]) if self.target == "number" else item.annotation
        return {f"{item.stem}.json": json.dumps({"label": label}).encode()}

    def files(self):
        if self.target == "class":
            yield "classnames.txt", "\n".join(self.classes)
        for name, items in self.shards().items():
            samples = ({item.name: item.file} | self._label(item) for item in items)
            yield name, packed(".tar", {member: data for sample in samples for member, data in sample.items()})


class PartOfAWebDataset(WebDataset):
    """The names of its classes lie above the input."""

    can_have_parts = False

    @property
    def path(self):
        return self.folder / "train"

    def files(self):
        return ((f"train/{name}" if name.endswith(".tar") else name, data) for name, data in super().files())


class TFRecords(Container):
    suffix = ".tfrecord"

    def files(self):
        yield "label.labels.txt", "\n".join(self.classes)
        for name, items in self.shards().items():
            stream = io.BytesIO()
            tfrecord.write(stream, [[_example(item.file, self.ids(item)) for item in items]], "none")
            yield name, stream.getvalue()


def _example(image, ids):
    """Joined Examples are one Example. Encoded together, the features would come in a random order."""
    features = {"image": pa.array([image], pa.large_binary()), "label": pa.array([ids], pa.large_list(pa.int64()))}
    return b"".join(examples.encode({name: values}, [], [])[0] for name, values in features.items())


class Parquet(Container):
    suffix = ".parquet"
    group_options = {"group": "patient"}

    def _label(self, item):
        if self.target == "number":
            return float(item.annotation[0])
        return self.ids(item)[0] if self.target == "class" else item.annotation

    def files(self):
        kind = {"class": pa.int64(), "number": pa.float64(), "tags": pa.list_(pa.string())}[self.target]
        features = {"label": {"names": self.classes, "_type": "ClassLabel"}} if self.target == "class" else {}
        about = {"huggingface": json.dumps({"info": {"features": features | {"image": {"_type": "Image"}}}})}
        for name, items in self.shards().items():
            columns = {
                "image": [{"bytes": item.file, "path": None} for item in items],
                "label": pa.array(map(self._label, items), kind),
            } | ({"patient": [item.group for item in items]} if items[0].group else {})
            stream = io.BytesIO()
            pq.write_table(pa.table(columns, metadata=about), stream, row_group_size=3)
            yield name, stream.getvalue()


class Sidecars(Input):
    """Each image has a file of its own, in a parallel folder."""

    damages = ["image", "annotation"]

    def source(self, item):
        return _in_part(item, f"images/{item.name}")

    def class_list(self):
        return {"data.yaml": f"names: {json.dumps(self.classes)}"}

    def files(self):
        yield from self.class_list().items()
        for item in self.items:
            yield self.source(item), item.file
            sidecar = self.sidecar(item.annotation)
            yield _in_part(item, self.pattern.format(item.stem)), "<broken" if item.damage == "annotation" else sidecar


def _boxes(annotation):
    return [(name, *box) for name, box in zip(annotation, BOXES, strict=True) if name]


class Voc(Sidecars):
    pattern = "annotations/{}.xml"

    def class_list(self):
        return {}

    def sidecar(self, annotation):
        corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
        objects = (
            f"<object><name>{{}}</name><bndbox>{corners}</bndbox></object>".format(*b) for b in _boxes(annotation)
        )
        return f"<annotation><size><width>{SIDE}</width><height>{SIDE}</height></size>{''.join(objects)}</annotation>"


class Yolo(Sidecars):
    pattern = "labels/{}.txt"

    def sidecar(self, annotation):
        return "\n".join(
            f"{self.classes.index(name)} {(a + c) / 2 / SIDE} {(b + d) / 2 / SIDE} {(c - a) / SIDE} {(d - b) / SIDE}"
            for name, a, b, c, d in _boxes(annotation)
        )


class Coco(Input):
    def source(self, item):
        return _in_part(item, f"images/{item.name}")

    def files(self):
        yield from ((self.source(item), item.file) for item in self.items)
        categories = [{"id": number, "name": name} for number, name in enumerate(self.classes, 1)]
        for items in ([item for item in self.items if item.part == part] for part in {one.part for one in self.items}):
            images = [{"id": item.number, "file_name": item.name, "width": SIDE, "height": SIDE} for item in items]
            boxes = [
                {"image_id": item.number, "category_id": self.classes.index(name) + 1, "bbox": [a, b, c - a, d - b]}
                for item in items
                for name, a, b, c, d in _boxes(item.annotation)
            ]
            document = {"images": images, "annotations": boxes, "categories": categories}
            yield _in_part(items[0], "instances.json"), json.dumps(document)


class GreyMasks(Sidecars):
    pattern = "masks/{}.png"

    def paint(self, name):
        return [self.classes.index(name)]

    def sidecar(self, annotation):
        stripes = np.array([[self.paint(name) for name in annotation]], np.uint8)
        return encoded(stripes.repeat(SIDE, 0).repeat(SIDE // STRIPES, 1))


class ColourMasks(GreyMasks):
    def paint(self, name):
        return noise(name, 1, 1).ravel().tolist()

    def class_list(self):
        return {"class_dict.csv": as_csv([["name", *"rgb"], *([name, *self.paint(name)] for name in self.classes)])}


class UnnamedMasks(GreyMasks):
    first_classes = ["0", "1", "3"]
    names_its_classes = False

    def paint(self, name):
        return [int(name)]

    def class_list(self):
        return {}


class BlackAndWhiteMasks(UnnamedMasks):
    first_classes = ["0", "1"]

    def paint(self, name):
        return [255 * int(name)]
