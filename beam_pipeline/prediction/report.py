"""The `report.html` of a prediction, on which a person labels the images that the model is least sure of."""

import collections
from collections.abc import Iterator
from typing import Any

import xxhash

from beam_pipeline.prediction.job import IMAGES, PredictJob
from beam_pipeline.prediction.parts import ReviewCandidate
from beam_pipeline.sources.read import saved_labels
from beam_pipeline.sources.tables import column_types
from beam_pipeline.staging import rows
from beam_pipeline.staging.row_types import InputRow
from shardmill import overlays, pages, storage
from shardmill.errors import Rejected
from shardmill.images import decoding, pictures
from shardmill.images.options import ImageOptions
from shardmill.review import cards
from shardmill.review.cards import Card, Review
from shardmill.targets import TARGETS, AnnotatedTarget

_MOST_DRAWN = 120


def page(job: PredictJob, summary: dict[str, Any], candidates: list[ReviewCandidate]) -> bytes:
    """Returns the whole page. The images that it shows are copied out of containers, so a table can name them."""
    is_drawn = isinstance(TARGETS[job.description.target], AnnotatedTarget)  # Then there is no label to type.
    found = dict(_cards(job, candidates[:_MOST_DRAWN] if is_drawn else candidates))
    familiar, unfamiliar = (
        [found[one.source] for one in candidates if one.source in found and bool(one.row["unfamiliar"]) is side]
        for side in (False, True)
    )
    # Each later page in this folder finds the decisions that the browser has kept.
    page_id = xxhash.xxh3_64_hexdigest(f"{job.output} {job.description.target}".encode())
    review = Review(page_id, job.description.target, job.description.labels, saves_labels=True)
    return pages.render(
        __package__,
        "report.html",
        title="Predictions",
        summary=summary,
        familiar=familiar,
        unfamiliar=unfamiliar,
        review=review,
        is_drawn=is_drawn,
    )


def _cards(job: PredictJob, candidates: list[ReviewCandidate]) -> Iterator[tuple[str, Card]]:
    """Reads the images again, and yields the card of each by its source. One that has gone since is left out."""
    info, target = job.source.recorded(), TARGETS[job.description.target]
    by_batch: dict[storage.Range, dict[str, Any]] = collections.defaultdict(dict)
    for candidate in candidates:
        by_batch[candidate.where][candidate.source] = candidate.row
    side = overlays.SIDE if isinstance(target, AnnotatedTarget) else pages.LARGE_SIDE
    bit_depth = job.description.image_options.bit_depth
    thumbnail_options = ImageOptions(size=str(side), fit="pad", encoding="raw", bit_depth=bit_depth)
    for where, answers in by_batch.items():
        table = rows.select(job.staging.load(InputRow, [where]), "source", *answers)
        for (source, container), image in zip(
            rows.tuples(table, "source", "container"), job.source.read(table), strict=True
        ):
            if isinstance(image, Rejected):
                continue
            try:
                picture = pictures.prepare(image, thumbnail_options)
            except Rejected:
                continue
            answer = answers[source]
            if isinstance(target, AnnotatedTarget):
                drawn = overlays.thumbnail(
                    picture.pixels(), target.from_cells(answer, picture.geometry), job.description.labels
                )
                yield source, Card(source, answer["digest"], answer["predicted_text"], thumbnail=drawn)
                continue
            thumbnail = pages.thumbnail(picture.pixels(), pages.LARGE_SIDE)
            path = ("" if container else cards.original_path(info, source)) or _copied(job, image, picture)
            details = ", ".join(map("{} {:.0%}".format, answer["top_labels"][:2], answer["top_probabilities"]))
            details = details if path.endswith(source) else f"{details} ({source})"
            card = Card(path, answer["digest"], "", details=details, thumbnail=thumbnail, original=cards.url_of(path))
            yield source, card._replace(suggestion=answer["predicted_text"], fields=_as_saved(job, answer))


def _as_saved(job: PredictJob, answer: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields that a saved label keeps. JavaScript would round a large number, so single values are text."""
    cells = {column.name: answer[field.name] for column, field in job.field_columns.items()}
    kept = {
        name: cell for name, cell in cells.items() if cell is not None and name not in saved_labels.FIELDS - {"group"}
    }
    return {name: cell if isinstance(cell, list) else column_types.as_name(cell) for name, cell in kept.items()}


def _copied(job: PredictJob, image: Any, picture: pictures.Picture) -> str:
    """Saves an image in the output under the same digest, and returns its path. Saved labels may come to name it."""
    is_jpeg = isinstance(image, bytes) and image.startswith(decoding.JPEG_START)
    path = job.path(f"{IMAGES}/{picture.digest}.{'jpg' if is_jpeg else 'png'}")
    if not storage.at(path).stat(path):
        is_kept = is_jpeg or picture.deep_bits  # Encoding it again would leave only 8 bits.
        storage.write(path, image if is_kept else pictures.prepare(image, ImageOptions(encoding="png")).payload)
    return path
