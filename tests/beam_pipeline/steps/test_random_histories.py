"""Random nights for every target and form of input, against fresh builds and against the generator's own truth.

SHARDMILL_TEST_SEEDS=100 runs more seeds. The events of a seed that fails are in its captured output.
"""

import collections
import os
import re

import numpy as np
import pytest
from helpers import index
from histories import shards
from histories.events import EVENTS, SCENARIOS, Nights
from histories.shards import Record, short_hash
from histories.truth import expected_records

from beam_pipeline.staging import partitions
from shardmill import Skip
from shardmill.format.index import OVER_THE_LIMIT

NIGHTS, EVENTS_A_NIGHT = 5, 9
SEEDS = range(int(os.environ.get("SHARDMILL_TEST_SEEDS", 10)))
TWO_LABELS = 2  # The bit in the index's `conflicts`.


def scenario(seed):
    target, form, archive, _ = SCENARIOS[seed % len(SCENARIOS)]
    return f"{seed}-{target}-{form.__name__}{archive}"


@pytest.mark.parametrize("seed", SEEDS, ids=scenario)
def test_any_night_holds_what_its_inputs_say(tmp_path, out, monkeypatch, seed):
    monkeypatch.setattr(partitions, "PARTITION_ROWS", 20)
    nights, last, last_records, first_splits, names = Nights(tmp_path / "in", seed), None, {}, {}, set()
    quiet_night = nights.draw.randrange(1, NIGHTS - 1)
    for night in range(NIGHTS):
        if night == quiet_night:
            events = nights.draw.choice([[], ["touch"]])
        else:
            possible = [event for event in EVENTS if night or event != "add_an_input"]
            events = nights.draw.sample(possible, EVENTS_A_NIGHT if night else 4)
        for event in events:
            getattr(nights, event)()
        has_changed = nights.write() or "toggle_duplicates" in events
        print(f"Night {night}: {events}, {nights.options}, {nights.class_rules}")

        manifest = nights.build(out)
        if not has_changed:
            assert manifest == last
            continue
        records, splits = shards.read(out, manifest)
        items = {nights.source(input, item): item for input, item in nights.items}
        check_records(nights, items, records)
        fresh = tmp_path / f"fresh{night}"
        assert records == shards.read(fresh, nights.build(fresh))[0]
        check_rejects(items, index(out))
        check_conflicts(nights, items, records, manifest, index(out))
        check_splits(items, splits, first_splits)
        check_labels(nights, manifest, last, names)
        if not last or manifest.version != last.version:
            check_changes(manifest.changes, records, last_records)
        last, last_records = manifest, records


def inverting(pixels, fields):
    if pixels[0, 0, 0] % 5 == 0:
        raise Skip("its corner says so")
    return 255 - pixels


@pytest.mark.parametrize("seed", SEEDS, ids=scenario)
def test_any_night_with_a_condition_a_limit_and_a_transform(tmp_path, out, monkeypatch, seed):
    """It holds what the same night holds without them, less what they leave out."""
    monkeypatch.setattr(partitions, "PARTITION_ROWS", 20)
    nights, chosen, first_splits = Nights(tmp_path / "in", seed), set(), {}
    for night in range(NIGHTS):
        possible = [event for event in EVENTS if event not in ("add_an_input", "toggle_duplicates")]
        for event in nights.draw.sample(possible, EVENTS_A_NIGHT if night else 4):
            getattr(nights, event)()
        nights.write()
        plain, limit = nights.options | {"duplicates": "keep"}, nights.draw.choice([4, 4, "auto"])
        nights.options = plain
        everything = shards.read(tmp_path / "plain", nights.build(tmp_path / "plain"))[0]
        nights.options = plain | {
            "where": "source NOT SIMILAR TO '.*[05]([.][a-z]+)?'",
            "transform": inverting,
            "limit": limit,
            "encoding": "png",
        }
        records, splits = shards.read(out, manifest := nights.build(out))
        assert nights.build(out).version == manifest.version
        nights.options, items = plain, {nights.source(input, item): item for input, item in nights.items}

        rows = [row for row in index(out) if row["status"] != "removed"]
        over = {row["source"] for row in rows if row["reason"] == OVER_THE_LIMIT}
        selected = {source for source in everything if not re.fullmatch(r".*[05]([.][a-z]+)?", source)} - over
        pixels = {source: np.frombuffer(items[source].picture.pixels, np.uint8) for source in selected}
        inverted = {source: short_hash((255 - one).tobytes()) for source, one in pixels.items() if one[0] % 5}
        assert records == {source: Record(one, everything[source].annotation) for source, one in inverted.items()}
        check_splits(items, splits, first_splits)
        if limit == "auto":
            assert not over
        elif nights.target != "class":
            assert len(records) <= limit and not chosen & over
        chosen = set(records) if limit != "auto" else set()


def check_records(nights, items, records):
    assert records.keys() <= {source for source, item in items.items() if not item.damage}
    choices, unsure = expected_records(nights)
    sources = {item: source for source, item in items.items()}
    expected = {}
    for annotation, candidates in choices:
        item = next((item for item in candidates if sources[item] in records), candidates[0])
        expected[sources[item]] = Record(short_hash(item.picture.pixels), annotation)
    for source, record in records.items():
        if items[source].picture.scene in unsure:
            expected[source] = Record(short_hash(items[source].picture.pixels), record.annotation)
    assert records == expected


def check_rejects(items, rows):
    """A damaged file that a correction drops may count as either."""
    rejected, dropped = ({row["source"] for row in rows if row["status"] == one} for one in ("rejected", "dropped"))
    assert rejected == {source for source, item in items.items() if item.damage} - dropped


def check_conflicts(nights, items, records, manifest, rows):
    def in_conflict(key):
        annotations = collections.defaultdict(set)
        for source, record in records.items():
            annotations[key(items[source].picture)].add(record.annotation)
        return {source for source in records if len(annotations[key(items[source].picture)]) > 1}

    marked = {row["source"] for row in rows if row["status"] == "present" and row["conflicts"] & TWO_LABELS}
    assert manifest.conflicts.get("two_labels", 0) == len(marked)
    assert marked <= in_conflict(lambda picture: picture.scene)
    if nights.options["duplicates"] == "drop":
        assert marked >= in_conflict(lambda picture: picture)


def check_splits(items, splits, first_splits):
    for source, split in splits.items():
        item = items[source]
        if item.part:
            assert split == {"train": "train", "test": "eval"}[item.part], source
        else:
            for key in filter(None, [item.picture.scene, item.group]):
                assert first_splits.setdefault(key, split) == split, source


def check_labels(nights, manifest, last, names):
    """`names` gathers each name that an input or a correction has given."""
    assert len(set(manifest.labels)) == len(manifest.labels)
    assert not last or manifest.labels[: len(last.labels)] == last.labels
    names.update(nights.class_rules.values(), *(input.classes for input in nights.inputs))
    names.update(*(rule.new or () for rule in nights.image_rules))
    if not all(input.names_its_classes for input in nights.inputs):
        names.update(map(str, range(8)))  # A gap between numbered classes is a class with no records.
    assert set(manifest.labels) <= names


def check_changes(changes, records, last_records):
    carried_over = changes["unchanged"] + changes["changed"] + changes["renamed"]
    assert carried_over + changes["added"] == len(records)
    assert carried_over + changes["removed"] == len(last_records)
    # A record whose name has only gained that of its input may count as unchanged too.
    same = records.items() & last_records.items()
    prefixed = {(source.partition("/")[2], record) for source, record in records.items()} & last_records.items()
    assert len(same) <= changes["unchanged"] <= len(same) + len(prefixed)
