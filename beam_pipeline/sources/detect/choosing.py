"""The one place that chooses among the detectors' proposals. It reads from top to bottom."""

import functools
from collections.abc import Callable, Sequence

from beam_pipeline.sources import base
from beam_pipeline.sources.detect import binary_sets, saved_labels, shards, side_files, unreadable
from beam_pipeline.sources.detect.annotations import discovery, unknown_formats
from beam_pipeline.sources.detect.annotations import tables as annotation_tables
from beam_pipeline.sources.detect.folders import layouts
from beam_pipeline.sources.detect.proposals import AS_CLASSES, Doubt, Offer, Proposal, are_all_different, offer
from beam_pipeline.sources.detect.sample import Sample
from beam_pipeline.sources.detect.tables import selection
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.read import opening
from beam_pipeline.sources.recipe import describing
from beam_pipeline.sources.recipe.parts import Part, target_of
from beam_pipeline.sources.tables.table_files import RowsTree
from shardmill.errors import ShardmillError, UsageError
from shardmill.images import image_names
from shardmill.options import as_list
from shardmill.targets import TARGETS

Detector = Callable[[Sample], Proposal | None]
Outcome = Proposal | ShardmillError | None  # What a detector proposes, or why it cannot, or None for another's input.

# Their files leave no doubt about what they are, and may not lie inside an archive.
_OF_RECORDS: list[Detector] = [
    saved_labels.propose,
    binary_sets.of_idx,
    binary_sets.of_cifar,
    shards.of_tfrecords,
    shards.of_webdataset,
]


def propose(sample: Sample) -> Proposal:
    """Returns parts whose paths start at the input. Raises Doubt if it is not plain which are meant."""
    if isinstance(sample.tree, RowsTree) and sample.options.asks_for_annotations:
        raise UsageError(
            "Boxes and masks cannot be read from a DataFrame or a collection. Save the rows as a CSV or Parquet file "
            "beside the images, and give that folder as the input."
        )
    detectors = [selection.of_given_table] if isinstance(sample.tree, RowsTree) else _OF_RECORDS
    if found := next(filter(None, (detector(sample) for detector in detectors)), None):
        return found
    sample = Sample(sample.files.unpacked(), sample.options)
    is_asked_for = sample.options.asks_for_annotations
    classes = None if is_asked_for else _outcome(_of_classes, sample)
    annotations, unknown = None, ""
    if is_asked_for or (sample.options.leaves_target_open and _may_have_more(sample, classes)):
        # The folder above the input is looked at only if the input alone gives nothing.
        search = functools.partial(_of_annotations, may_look_above=not isinstance(classes, Proposal))
        annotations = _outcome(search, sample)
        unknown = "" if annotations else unknown_formats.problem(sample)
    chosen = _classes_or_annotations(sample, classes, annotations, unknown)
    return chosen._replace(parts=[_from_the_input(sample, part) for part in chosen.parts])


def _may_have_more(sample: Sample, classes: Outcome) -> bool:
    if not isinstance(classes, Proposal):
        return True
    return bool(classes.parts[0].image or classes.parts[0].files) and discovery.may_have_any(sample)


def _outcome(detector: Detector, sample: Sample) -> Outcome:
    try:
        return detector(sample)
    except ShardmillError as error:
        return error


def _of_annotations(sample: Sample, may_look_above: bool) -> Proposal | None:
    return annotation_tables.of_parquet_shards(sample) or discovery.propose(sample, may_look_above)


def _of_classes(sample: Sample) -> Proposal | None:
    """Labels of any kind but boxes and masks come from a table, from folders or from the names of the files."""
    options = sample.options
    if options.takes_every_image and image_names.has_image_extension(sample.file):
        return Proposal([Part(files=patterns.escaped(sample.file))])
    found = selection.of_given_table(sample) or selection.of_parquet_shards(sample)
    if found or sample.file or not sample.top.total:
        return found or binary_sets.of_idx(sample) or binary_sets.of_cifar(sample)
    if options.takes_every_image and not options.asks_for_a_table:
        return Proposal([Part(files=f"{patterns.escaped(sample.top.path)}**/*")])
    return _folders_or_tables(sample)


def _folders_or_tables(sample: Sample) -> Proposal:
    """Folders that are plainly classes are preferred to a table beside them, unless a flag asks for that."""
    options = sample.options
    tables, errors = selection.beside_images(sample) if options.asks_for_a_table or not options.labels else ([], [])
    asked = [one for one in tables if one.name.removeprefix(sample.files.within) in (options.choice or "").split(",")]
    folders = _outcome(layouts.propose, sample)
    parts = folders.parts if isinstance(folders, Proposal) else []
    labels = set(side_files.labels_of(parts, sample.top.image_paths(20)).values()) - {""}
    is_plain = len(labels) > 1 and parts[0].regex in (None, "filename")
    informative = [table for table in tables if table.first.num_columns > 1]  # A bare list of names gives no labels.
    wanted = informative or tables if options.asks_for_a_table else [] if is_plain else informative
    if chosen := asked or wanted:
        found = selection.proposal(sample, chosen)
        unused = side_files.about_many_images(
            sample, _classes(sample, found.parts), [one.name for one in chosen], tables
        )
        return found.with_warnings(*unused)
    if errors and options.asks_for_a_table:
        raise errors[0]
    if not isinstance(folders, Proposal):
        problems = [folders, *side_files.all_unused(sample, (), tables)]
        problems += [Doubt(f"A table beside them cannot be read: {error}") for error in errors[:1]]
        raise Doubt(" ".join(map(str, problems)), _offers(*problems))
    if options.labels or options.is_unlabelled:
        return folders
    repeated = [table.name for table in tables if side_files.repeats_the_labels(sample, parts, table)]
    return folders.with_warnings(*side_files.about_many_images(sample, labels, repeated, tables))


def _classes_or_annotations(sample: Sample, classes: Outcome, annotations: Outcome, unknown: str) -> Proposal:
    """Annotations are never left unused without a question. `unknown` describes any whose format is not detected."""
    if not isinstance(classes, Proposal):
        if isinstance(annotations, Proposal):
            return annotations
        if sample.options.asks_for_annotations and not annotations:
            raise unreadable.no_annotations(sample, unknown)
        if unknown:
            raise Doubt(f"{sample.path} cannot be read as it is. {unknown}", _offers(classes))
        raise annotations or classes or unreadable.why_nothing(sample)
    if isinstance(annotations, ShardmillError):
        raise Doubt(str(annotations), [*_offers(annotations), AS_CLASSES])
    if unknown:
        raise Doubt(f"{sample.path} can be read as classes, but has more than those. {unknown}", [AS_CLASSES])
    if not annotations or classes.parts[0].patterns[0] in annotations.parts[0].split_lists:
        return annotations or classes
    sampled = base.count_values(TARGETS["class"], _classes(sample, classes.parts))
    if len(sampled) < 2 or any(map(image_names.has_image_extension, sampled)) or are_all_different(sampled):
        return annotations
    target = target_of(annotations.parts, None)
    problem = (
        f"{sample.path} can be read as classes, and also as {describing.described(annotations.parts, '', target, {})}."
    )
    # A set of records is meant for classification, and so is a table whose label was named.
    if sample.options.label_column or classes.parts[0].records:
        return classes.with_warnings(Doubt(f"{problem} The classes were read.", [offer(target=target)]))
    raise Doubt(problem, [offer(target=target), AS_CLASSES])


def _classes(sample: Sample, parts: Sequence[Part]) -> list[str]:
    """Returns the label of each of some items."""
    reader = opening.unprepared(sample.files.whole_tree, parts, sample.options)
    rows = (row for number, roles in enumerate(reader.roles) for row in roles.values(reader.sampled_fields(number)))
    return [row[0] for row in rows if row]


def _offers(*outcomes: Outcome) -> list[Offer]:
    return [offered for one in outcomes if isinstance(one, Doubt) for offered in one.offers]


def _from_the_input(sample: Sample, part: Part) -> Part:
    """Returns a part whose paths start at the input, which may be a folder inside the archive that was sampled."""
    start = patterns.escaped(sample.files.within)
    if not start:
        return part

    def shortened(text: str) -> str:
        return text.removeprefix(start)

    are_inside = all(text.startswith(start) for text in as_list(part.files or part.image))
    part = part.with_paths(shortened if are_inside else str, shortened)
    return part if are_inside or part.image_root else part.but(image_root=sample.tree.root)
