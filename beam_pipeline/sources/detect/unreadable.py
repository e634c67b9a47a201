"""The errors for an input in which nothing was detected."""

from beam_pipeline.sources.detect.proposals import Doubt, offer
from beam_pipeline.sources.detect.sample import Sample
from beam_pipeline.sources.files import archives
from beam_pipeline.sources.tables import table_files
from shardmill.errors import ShardmillError
from shardmill.images import image_names

_ARRAYS = "holds arrays, and not image files. Load them in Python, and save each as a PNG in a folder for its label."
_UNREADABLE = {
    **dict.fromkeys((".npz", ".npy", ".h5", ".hdf5", ".mat"), _ARRAYS),
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "is a workbook. Save its sheet as CSV UTF-8, and give that as --input."),
    **dict.fromkeys(
        (".7z", ".rar"), "is an archive of a kind that cannot be read. Unpack it, and give its folder as --input."
    ),
    ".array_record": "is in the ArrayRecord format, which cannot be read. Prepare it with file_format='tfrecord'.",
}


def no_annotations(sample: Sample, unknown: str) -> ShardmillError:
    """Returns the error for an input that lacks the annotations that were asked for."""
    return ShardmillError(
        f"No {'masks' if sample.options.target == 'mask' else 'boxes'} with images were found in {sample.path}. "
        "Looked for Pascal VOC, YOLO, COCO, LabelMe and CVAT files, tables and records of boxes or masks, and masks "
        "named as their images, in a folder such as masks/ or with an ending such as _mask. If the images lie "
        f"elsewhere, give --image_root. For any other layout, write a recipe. {unknown}".strip()
    )


def why_nothing(sample: Sample) -> ShardmillError:
    """Returns the error that says best what the input holds instead of images."""
    names = sample.other_paths
    formats = filter(None, (image_names.UNSUPPORTED.get(image_names.extension(name)) for name in names))
    if unsupported := next(formats, None) or _dicom(sample):
        return ShardmillError(
            f"{sample.path} holds {unsupported} files, which Shardmill cannot read. Convert them to PNG or TIFF."
        )
    for name in names:
        extension = image_names.extension(name).partition("-")[0]  # As in .array_record-00000-of-00004.
        if sample.tree.containers and (
            archives.SUFFIX.search(name) or extension in (".tfrecord", ".tfrec", ".parquet")
        ):
            return ShardmillError(
                f"{sample.path} holds further containers, such as {name}. Unpack it, and give its folder."
            )
        if extension in _UNREADABLE:
            return ShardmillError(f"{sample.tree.path(name)} {_UNREADABLE[extension]}")
    if tables := [name for name in names if table_files.is_table(name) and not name.lower().endswith(".txt")]:
        offers = [offer("builds from that table", input=sample.as_input(name)) for name in tables]
        return Doubt(f"{sample.path} holds no images, but it holds a table ({tables[0]}).", offers)
    state = "holds no input" if names or sample.top.folders else "does not exist or is empty"
    return ShardmillError(
        f"{sample.path} {state}. Looked for images, archives, a table (CSV, TSV, Parquet or JSON Lines), WebDataset "
        "shards, TFRecords, and IDX or CIFAR files. Check --input, and that its disk is mounted."
    )


def _dicom(sample: Sample) -> str | None:
    """Returns "DICOM" if a file begins as one. Such files often have no extension."""
    unknown = [name for name in sample.other_paths if image_names.extension(name) not in image_names.OTHER_EXTENSIONS]
    return "DICOM" if any(sample.tree.start_of(name, 132).endswith(b"DICM") for name in unknown[:3]) else None
