"""Says where a refused model's loss lies: in which slices, and whether among the images that were added since."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.format import fields, index
from shardmill.text import abbreviate, counted
from trainer.evaluation import slices
from trainer.evaluation.outcomes import Outcomes, Pair
from trainer.objectives.head import Array
from trainer.run import runs

_FEWEST_IMAGES, _MOST_VALUES, _SLICES_NAMED = 5, 200, 3
_STANDARD_ERRORS = 2  # By which a slice must stand out from the other images.


class _Slice(NamedTuple):
    """Some of the images, and how far their loss exceeds that of the others."""

    excess: float  # In standard errors.
    name: str
    chosen: Array


def explain(run: runs.Run, suffix: str, pair: Pair, earlier: Outcomes | None) -> Iterator[str]:
    """Takes the new run, both models' outcomes on today's labels, and the old model's on its own version."""
    table = _rows_of(run, suffix, pair.second.digests)
    names = {name: slices.as_names(table[name].to_pylist()) for name in fields.names_in(table.schema)}
    names.setdefault("folder", slices.top_folders(table["source"].to_pylist()))
    old, new = _losses(pair.first), _losses(pair.second)
    everything = np.ones(pair.images, bool)
    if worst := _standing_out(new - old, names, everything):
        yield f"The loss lies mostly in: {'; '.join(f'{one.name}, {_scores(pair, one.chosen)}' for one in worst)}."
    is_added = ~np.isin(pair.second.digests, earlier.digests) if earlier else ~everything
    if not (is_added.any() and (~is_added).any()):
        return
    added, others = _scores(pair, is_added), _scores(pair, ~is_added)
    yield f"On the newly added images, the score goes {added}. On the earlier ones it goes {others}."
    # Labels that were swapped in a new batch show as mistakes of the old model, which has not learnt them.
    if _excess(old, is_added) > _STANDARD_ERRORS:
        suspect = _standing_out(old, names, is_added)[:1]
        chosen = suspect[0].chosen if suspect else is_added
        worst_first = np.flatnonzero(chosen)[np.argsort(-old[chosen], kind="stable")][:3]
        place = f", most of all where {suspect[0].name}" if suspect else ""
        yield (
            f"The old model disagrees with the labels of the new images far more than with the others{place}. "
            f"Check labels such as those of {abbreviate(table['source'].take(worst_first).to_pylist(), 3)}."
        )


def _losses(outcomes: Outcomes) -> Array:
    objective, judged = outcomes.objective, (outcomes.targets, outcomes.answers)
    scores = objective.record_scores(*judged)
    return objective.errors(*judged) if scores is None else -objective.direction * scores.astype(float)


def _rows_of(run: runs.Run, suffix: str, digests: Array) -> pa.Table:
    """Returns the name and the fields of each of these images."""
    with run.reading(f"predictions{suffix}.parquet") as data:
        file = index.open_parquet(data)
        table = file.read(["source", "digest", *fields.names_in(file.schema_arrow)])
    places = {digest: row for row, digest in enumerate(table["digest"].to_pylist())}
    return table.take([places[digest] for digest in digests])


def _standing_out(losses: Array, names: dict[str, list[str]], among: Array) -> list[_Slice]:
    """Returns the slices of some images whose losses exceed those of all the others most surely, one for a field."""
    found = []
    for field, values in names.items():
        counts, column = collections.Counter(np.compress(among, values).tolist()), np.array(values)
        masks = {value: among & (column == value) for value, _ in counts.most_common(_MOST_VALUES)}
        own = [_Slice(_excess(losses, mask), f"{field} is {value}", mask) for value, mask in masks.items()]
        found.append(max(own, key=lambda one: one.excess))
    return sorted((one for one in found if one.excess > _STANDARD_ERRORS), key=lambda one: -one.excess)[:_SLICES_NAMED]


def _excess(losses: Array, chosen: Array) -> float:
    """Returns by how many standard errors the mean loss of some images exceeds that of the others."""
    inside, outside = losses[chosen], losses[~chosen]
    if len(inside) < _FEWEST_IMAGES or not len(outside) or not losses.std():
        return 0
    return float((inside.mean() - outside.mean()) / losses.std() / np.sqrt(1 / len(inside) + 1 / len(outside)))


def _scores(pair: Pair, chosen: Array) -> str:
    before, after = (pair.second.objective.format(one.chosen(chosen).value()) for one in pair[:2])
    return f"from {before} to {after} on {counted(int(chosen.sum()), 'image')}"
