"""Proposes parts for the IDX files of MNIST and its kin, and for the binary versions of CIFAR."""

import posixpath
import re

from beam_pipeline.sources import base, words
from beam_pipeline.sources.detect.proposals import Doubt, Proposal, offer
from beam_pipeline.sources.detect.sample import Sample
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.read.records.binary import IDX_IMAGES
from beam_pipeline.sources.recipe.parts import Part, merged
from shardmill.errors import ShardmillError, UsageError
from shardmill.text import abbreviate, natural_key

_CIFAR_FILE = re.compile(r"(data_batch_[0-9]+|test_batch)(\.bin)?|(train|test)\.bin|meta")
_CIFAR_VERSIONS = (r"data_batch_[0-9]+\.bin|test_batch\.bin", r"train\.bin|test\.bin")


def of_idx(sample: Sample) -> Proposal | None:
    """An unpacked file is preferred to its gzipped copy. EMNIST stores its images column by column."""
    folder, names = _home(sample, IDX_IMAGES)
    images = {match["set"]: name for name in sorted(names, reverse=True) if (match := IDX_IMAGES.fullmatch(name))}
    sets = sorted({"-".join(word for word in _words(name) if word not in words.SUBSETS) for name in images})
    if len(sets) > 1:
        raise ShardmillError(
            f"{sample.tree.path(folder)} holds several IDX sets ({abbreviate(sets)}), whose labels would collide. Give "
            "one images file, or a folder with one set."
        )
    subsets = {images[name]: next(filter(None, map(words.SUBSETS.get, _words(name))), None) for name in sorted(images)}
    return _proposal(sample, folder, subsets, is_transposed=sets[0].startswith("emnist")) if sets else None


def of_cifar(sample: Sample) -> Proposal | None:
    """Raises for the Python version."""
    folder, names = _home(sample, _CIFAR_FILE)
    for version in _CIFAR_VERSIONS:
        if own := sorted((name for name in names if re.fullmatch(version, name)), key=natural_key):
            return _proposal(sample, folder, {name: "test" if name.startswith("test") else "train" for name in own})
    if any(re.fullmatch(r"data_batch_[0-9]+|test_batch", name) for name in names) or {"train", "meta"} <= set(names):
        raise ShardmillError(
            f"{sample.path} is the Python version of CIFAR. Its pickles could run code, so they are never loaded. "
            "Download and unpack the binary version: cifar-10-binary.tar.gz or cifar-100-binary.tar.gz."
        )
    return None


def _proposal(sample: Sample, folder: str, subsets: dict[str, str | None], is_transposed: bool = False) -> Proposal:
    if sample.options.target not in (None, "class"):
        raise UsageError(
            f"--target={sample.options.target} does not fit {sample.path}, which has one class for each image."
        )
    ordered = sorted(subsets, key=lambda name: subsets[name] != "train")
    shared = Part(label="{label}", transposed=is_transposed)
    return Proposal(
        merged(
            (shared.but(records=patterns.escaped(folder + name), split=subsets[name]) for name in ordered), "records"
        )
    )


def _words(set_name: str) -> list[str]:
    return re.findall(r"[^-_.]+", set_name.lower().replace("t10k", "test"))


def _home(sample: Sample, pattern: re.Pattern[str]) -> tuple[str, list[str]]:
    """Returns the highest folder of the input that has a file whose name fits, and the input's files in that folder."""
    found = [path for path in sample.other_paths if pattern.fullmatch(posixpath.basename(path))]
    if not found or ("/" in found[0] and not sample.files.lacks_loose_images):
        return "", []
    if sample.tree.containers:
        raise ShardmillError(
            f"{sample.path} holds binary records, such as {found[0]}. Unpack it, and give its folder as --input."
        )
    first, *others = folders = sorted(set(map(base.folder_of, found)))
    if not all(other.startswith(first) for other in others):
        offers = [offer(input=sample.as_input(folder)) for folder in folders]
        raise Doubt(f"{sample.path} holds binary records in several folders.", offers)
    return first, [posixpath.basename(path) for path in sample.other_paths if base.folder_of(path) == first]
