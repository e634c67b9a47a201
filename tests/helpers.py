"""Makes inputs, and reads outputs the way an outsider would."""

import collections
import contextlib
import gzip
import io
import re
import shlex
import struct
import subprocess
import sys
import time
import types
import zipfile
import zlib
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image, ImageEnhance, ImageOps

import beam_pipeline
import trainer.cli
from beam_pipeline.job import Request
from beam_pipeline.options import BuildOptions
from beam_pipeline.staging import joins
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.partitions import Partition
from shardmill import storage
from shardmill.format.manifest import Dataset
from shardmill.text import natural_key

ROOT = Path(__file__).parent.parent
SHORT = ["--preset=quick", "--steps=30", "--batch_size=16"]


def noise(seed, height=8, width=8, channels=3):
    random = np.random.default_rng(zlib.crc32(str(seed).encode()))
    return random.integers(0, 256, (height, width, channels), np.uint8)


def smooth(seed, height, width):
    """A picture that survives JPEG, with no symmetry."""
    return np.asarray(Image.fromarray(noise(seed, 3, 4)).resize((width, height), Image.BICUBIC))


def photo(seed, height=120, width=160):
    """A picture with detail at every scale, as a photo has, so that its copies can be recognised."""
    layers = (
        Image.fromarray(noise((seed, side), side, side)).resize((width, height), Image.BICUBIC)
        for side in (3, 6, 12, 24)
    )
    return np.average([np.asarray(layer) for layer in layers], 0, (4, 3, 2, 1)).astype(np.uint8)


EDITS = {
    "halved": lambda image: image.resize((image.width // 2, image.height // 2)),
    "squashed": lambda image: image.resize((image.height, image.height)),
    "recompressed": lambda image: Image.open(io.BytesIO(encoded(image, "JPEG", quality=50))),
    "grey": lambda image: image.convert("L"),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.2),
    "mirrored": ImageOps.mirror,
    "turned": lambda image: image.rotate(90, expand=True),
}


def edited(pixels, edit):
    return np.asarray(EDITS[edit](Image.fromarray(pixels)))


def photo_folders(root, count, labels=("cat", "dog")):
    for label in labels:
        for number in range(count):
            put(f"{root}/{label}/{number}.jpg", photo((label, number)))
    return root


def encoded(image, form="PNG", **settings):
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image[..., 0] if image.ndim == 3 and image.shape[2] == 1 else image)
    file = io.BytesIO()
    image.save(file, form, **settings)
    return file.getvalue()


def put(path, content=None):
    """Writes bytes, text or pixels; by default a picture that follows from the file's folder and name."""
    if content is None:
        content = noise(Path(path).parts[-2:])
    if isinstance(content, np.ndarray):
        content = encoded(content, "JPEG" if str(path).endswith(".jpg") else "PNG")
    with storage.at(str(path)).create(str(path), durable=False) as file:
        file.write(content.encode() if isinstance(content, str) else content)
    return path


def label_folders(root, **counts):
    for label, count in counts.items():
        for number in range(count):
            put(f"{root}/{label}/{number}.png")
    return root


def put_idx(folder, name, images, labels, packed=True, separator="-"):
    for role, array in (("images", images), ("labels", np.array(labels, np.uint8))):
        data = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.tobytes()
        path = f"{folder}/{name}-{role}{separator}idx{array.ndim}-ubyte"
        put(path + ".gz" * packed, gzip.compress(data) if packed else data)


def build_on_beam(data, output, **options):
    return beam_pipeline.build(data, output, **{"workers": 1} | options)


def build(data, output, **options):
    """A whole build whose graph runs inline, which is several times as fast. With `beam_args` it runs on Beam."""
    if "beam_args" in options:
        return build_on_beam(data, output, **options)
    import inline_runner  # It loads Beam, which not every program that uses this module needs.

    with mock.patch("beam_pipeline.launch.runners.Runner.run", inline_runner.run):
        return build_on_beam(data, output, **options)


def expanded(pattern):
    """The names that a shell would make of a/{b,c}/{0..2}.jpg."""
    found = re.search(r"\{(.*?)\}", pattern)
    if not found:
        return [pattern]
    first, dots, last = found[1].partition("..")
    choices = range(int(first), int(last) + 1) if dots else found[1].split(",")
    return [name for one in choices for name in expanded(f"{pattern[: found.start()]}{one}{pattern[found.end() :]}")]


def listed_rows(source, folder):
    """The ListedRows of a source, with its joins run one partition after another."""
    job, found = types.SimpleNamespace(staging=Staging(str(folder))), []
    source = source.staged(job.staging)
    source = source if source.is_surveyed else source.settled(list(map(source.surveyed, source.unsurveyed())))

    def staged(results):
        return joins.staged(job.staging, results, lambda tables: found.extend(tables) or [])

    waiting = [one for task in source.tasks(job.staging) for one in staged(source.scan(task, job.staging))]
    for _ in range(source.joins):
        tasks, places = joins.next_join(job, waiting), collections.defaultdict(list)
        waiting = [one for one in tasks if isinstance(one, joins.Waiting)]
        for piece in (piece for task in tasks if task not in waiting for piece in joins.by_key(job, task)):
            places[piece.partition].append(piece.where)
        waiting += [one for own in places.items() for one in staged(source.join(Partition(*own), job.staging))]
    assert not waiting
    return sorted(
        (row for one in found for row in one.to_pylist()), key=lambda row: (row["position"], natural_key(row["source"]))
    )


def listed(data, scratch, output=None, **options):
    """The request for an input, and the rows that it lists. No image is opened, and no pipeline runs."""
    request = Request.from_inputs(data if isinstance(data, list) else [data], output, BuildOptions.given(options))
    found = [row for row in listed_rows(request.source, scratch / "staging") if row["kind"] == "input"]
    for row in found:
        row |= {"label": row["input_label"], "split": row["input_split"] if request.split == "input" else ""}
        row |= {"status": "rejected" if row["problem"] else "unread", "reason": row["problem"]}
    return request, found


def outline(found):
    """Such as "cat dog: train 8, eval 2". Rows that the build would split count as free."""
    labels = sorted({row["label"] for row in found if row["status"] == "unread"})
    counts = collections.Counter(row["split"] or "free" if row["status"] == "unread" else "rejected" for row in found)
    names = (name for name in ("train", "eval", "test", "free", "rejected") if counts[name])
    return f"{' '.join(labels)}: {', '.join(f'{name} {counts[name]}' for name in names)}"


def index(output):
    dataset = Dataset.open(output)
    parts = (pq.ParquetFile(pa.BufferReader(storage.read(dataset.path(part)))) for part in dataset.manifest.index)
    return [row for part in parts for row in part.read().to_pylist()]


def splits(output, key="source"):
    return {row[key]: row["split"] for row in index(output) if row["status"] == "present"}


def rejects(output):
    return {row["source"]: row["reason"] for row in index(output) if row["status"] == "rejected"}


def sizes(manifest):
    return {name: split.records for name, split in manifest.splits.items()}


def read_with_tensorflow(output, split=None):
    """Every record, in order, as a dict of single values or lists."""
    import tensorflow as tf

    dataset = Dataset.open(output)
    shards = dataset.split(split).shards if split else dataset.manifest.shards
    compression = {"gzip": "GZIP", "zlib": "ZLIB", "none": ""}[dataset.manifest.compression]
    records = []
    for data in tf.data.TFRecordDataset([dataset.path(shard.path) for shard in shards], compression):
        features = tf.train.Example.FromString(data.numpy()).features.feature
        lists = {name: list(getattr(value, value.WhichOneof("kind")).value) for name, value in features.items()}
        records.append({name: values[0] if len(values) == 1 else values for name, values in lists.items()})
    return records


def pixels_of(record):
    return np.frombuffer(record["image"], np.uint8).reshape(record["height"], record["width"], record["channels"])


def splits_by(output, key):
    found = collections.defaultdict(set)
    for row in index(output):
        if row["status"] == "present":
            found[row[key]].add(row["split"])
    return found


def files_under(folder):
    return sorted(entry.name for entry in storage.at(str(folder)).walk(str(folder)))


def command(*words, **settings):
    """Runs Python. The limit that pytest sets on a whole test ends a command that hangs."""
    return subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, **settings)


def wait_for_child(parent, text):
    """Returns the first child of a running process that has this text in its command line."""
    while parent.poll() is None:
        for child in psutil.Process(parent.pid).children():
            with contextlib.suppress(psutil.NoSuchProcess):  # A child may end between the listing and the look.
                if text in " ".join(child.cmdline()):
                    return child
        time.sleep(0.01)
    raise AssertionError(f"The process ended without a child that runs {text}.")


def stripes(label, seed, side=16):
    """A picture that a model learns to tell apart in a few steps. `label` is rows or columns."""
    lines = np.indices((side, side))[["rows", "columns"].index(label)] * 8 // side % 2
    return (lines[..., None] * 150 + noise(seed, side, side) // 3).astype(np.uint8)


def striped_folder(folder, count=30):
    for label in ("rows", "columns"):
        for number in range(count):
            put(f"{folder}/{label}/{number}.png", stripes(label, (label, number), 16 + number % 3 * 8))
    return folder


def run(capsys, *words):
    """A command of the trainer, in this process: its exit status, output and errors."""
    status = trainer.cli.main([*map(str, words), "--verbose"])
    return status, *capsys.readouterr()


def scans(folder, patients):
    """A table of three pictures for each patient. Released samples were made from it, so it must not change."""
    lines = ["path,label,patient,age"]
    for patient in range(patients):
        label = ["rows", "columns"][patient % 2]
        for number in range(3):
            put(f"{folder}/images/{patient}_{number}.png", stripes(label, (patient, number), 8))
            lines.append(f"images/{patient}_{number}.png,{label},p{patient},{30 + patient}")
    return put(Path(folder) / "scans.csv", "\n".join(lines))


def two_inputs(folder, nights):
    """A folder, a zip and their corrections. A released sample was made from them, so they must not change."""
    for label in ("cat", "dog"):
        for number in range(5):
            put(f"{folder}/pets/{label}/{number}.png", photo((label, number), 32, 32))
    put(f"{folder}/pets/cat/twin.png", photo(("cat", 0), 32, 32))
    put(f"{folder}/pets/junk/0.png", photo("junk", 32, 32))
    for night in range(1, nights):
        put(f"{folder}/pets/dog/night{night}.png", photo(("night", night), 32, 32))
    if not Path(f"{folder}/more.zip").exists():
        with zipfile.ZipFile(f"{folder}/more.zip", "w") as archive:
            for name in expanded("{cat,dog}/{0..2}.png"):
                archive.writestr(name, encoded(photo(name, 32, 32)))
            archive.writestr("dog/twin.png", encoded(photo(("dog", 1), 32, 32)))
    rows = ["source,label,action,new_label", "pets/cat/1.png,cat,relabel,dog", "more.zip/dog/0.png,dog,drop,"]
    corrections = put(f"{folder}/fixes.csv", "\n".join([*rows, ",junk,drop,"]))
    return [f"{folder}/pets", f"{folder}/more.zip"], {"corrections": corrections, "duplicates": "drop", "size": 8}


def offers(message):
    """The flags of each line that a refusal offers, with the rest of that line."""
    lines = str(message).partition("Give one of these:\n")[2].splitlines()
    return [line.strip().split("   ", 1) for line in lines if line.startswith("  --")]


def as_options(flags):
    """The inputs and the keywords that flags stand for."""
    pairs = [word.removeprefix("--").split("=", 1) for word in shlex.split(flags)]
    return [value for name, value in pairs if name == "input"], {
        name: value for name, value in pairs if name != "input"
    }


def assert_shows_pictures(page, path):
    """The browser can draw each picture of the page, and nothing is wider than a phone."""
    page.goto(Path(path).as_uri())
    drawn = page.evaluate(
        """() => Promise.all([...document.images].filter(image => image.src).map(image => {
            image.loading = "eager";
            return image.decode().then(() => true, () => false);
        }))"""
    )
    assert drawn and all(drawn) and page.evaluate("document.documentElement.scrollWidth") <= 390
