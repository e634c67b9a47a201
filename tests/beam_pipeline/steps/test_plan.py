"""The logic of planning, on a few rows and with no pipeline."""

import collections

import pytest

from beam_pipeline.options import BuildOptions
from beam_pipeline.staging.row_types import Age, InputRow, Status
from beam_pipeline.steps.plan import by_hash, conflicts, layout
from beam_pipeline.steps.plan.statistics import MAX_DISTINCT, Statistics, commonest
from beam_pipeline.steps.plan.version_plan import VersionPlan
from beam_pipeline.steps.publish import checks
from beam_pipeline.steps.reconcile import history
from shardmill.format.index import Conflict
from shardmill.targets import TARGETS

CLASS = TARGETS["class"]


def table(*rows, **shared):
    defaults = {"status": Status.PRESENT} | shared
    return InputRow.concat(InputRow.new(1, **defaults | row) for row in rows)


def earlier(*rows):
    return table(*rows, status=Status.REMOVED, age=Age.LAST_VERSION)


def column(rows, name, by="source"):
    return dict(zip(rows[by].to_pylist(), rows[name].to_pylist(), strict=True))


def test_a_free_row_follows_where_its_cluster_was_before_where_it_is():
    rows = table(
        {"source": "new"},
        {"source": "pinned", "split": "train"},
        {"source": "pinned too", "split": "train"},
        {"source": "gone", "split": "eval", "status": Status.REMOVED, "age": Age.JUST_GONE},
        {"source": "stranger", "cluster": "b"},
        cluster="a",
    )
    splits = column(by_hash.inherit_cluster_splits(rows), "split")
    assert (splits["new"], splits["pinned"], splits["stranger"]) == ("eval", "train", "")


def test_free_clusters_are_sorted_by_their_labels():
    rows = table(
        {"cluster": "a", "label": "cat"},
        {"cluster": "b", "label": "dog"},
        {"cluster": "b", "label": "cat"},
        {"cluster": "c", "label": "cat", "split": "eval"},
        {"cluster": "d", "label": "cat"},
    )
    assert by_hash.free_clusters(rows) == {(("cat", 1),): [[0], [4]], (("cat", 1), ("dog", 1)): [[1, 2]]}


def test_a_picture_in_two_splits_stays_where_each_name_was():
    past = earlier({"source": "a", "digest": "x", "split": "train"}, {"source": "b", "digest": "x", "split": "eval"})
    present, _ = history.restore_splits(table({"source": "b"}, {"source": "a"}, digest="x"), past)
    assert column(present, "split") == {"a": "train", "b": "eval"}


def test_the_inputs_own_split_wins_and_the_move_is_marked():
    past = earlier({"source": "a", "digest": "x", "split": "train"})
    present, _ = history.restore_splits(table({"source": "a", "digest": "x", "split": "eval"}), past)
    assert (column(present, "split"), column(present, "conflicts")) == ({"a": "eval"}, {"a": Conflict.moved})


def test_copies_are_marked_by_how_they_differ():
    rows = table(
        {"source": "twin", "digest": "x"},
        {"source": "other twin", "digest": "x"},
        {"source": "leak", "digest": "y", "split": "eval"},
        {"source": "mislabelled", "digest": "y", "label": "dog"},
        {"source": "alone", "digest": "z"},
        {"source": "gone", "digest": "z", "status": Status.REMOVED},
        label="cat",
        split="train",
    )
    marks = column(conflicts.mark_pictures(rows), "conflicts")
    assert (marks["twin"], marks["alone"]) == (Conflict.duplicate, 0)
    assert marks["leak"] == Conflict.duplicate | Conflict.two_labels | Conflict.picture_in_two_splits


@pytest.mark.parametrize(
    "records, size, asked, before, expected",
    [
        (10, 1000, None, [10], [10]),
        (3, 1000, 5, [3], [1, 1, 1]),
        (90, 1000, 3, [25, 30, 35], [25, 30, 35]),
        (90, 1000, 3, [5, 30, 55], [30, 30, 30]),
        (6000, 1000, None, [6000], [2000, 2000, 2000]),
    ],
)
def test_shards_keep_their_boundaries_while_they_are_even(records, size, asked, before, expected):
    assert layout.shard_sizes(records, size, asked, before) == expected


@pytest.mark.parametrize(
    "train, held_out, expected",
    [
        ({"a": 7, "b": 7}, {"a": 3, "b": 3}, None),
        ({"a": 7, "b": 1}, {"a": 3}, "single record"),
        ({"a": 7}, {"a": 3}, "Every record has the label a"),
        ({"a": 7, "b": 2}, {"a": 3}, "no eval records, so the score says nothing about them: b"),
        ({"a": 2, "b": 2}, {}, "The eval split is empty"),
    ],
)
def test_checks_of_the_classes(train, held_out, expected):
    classes = {name: collections.Counter(counts) for name, counts in (("train", train), ("eval", held_out)) if counts}
    warnings = checks.warnings(
        VersionPlan(Statistics(classes), list(train), ["train", "eval"], CLASS, []), BuildOptions()
    )
    assert [expected in warning for warning in warnings] == ([True] if expected else [])


@pytest.mark.parametrize(
    "names, expected",
    [
        (["0.5", "1.25", "2"], "look like measurements"),
        (["clear water", "clear road", "haze road water", "road"], "several labels"),
        (["cat|dog", "cat", "dog"], "several labels"),
        (["0", "1", "2"], None),
        (["golden retriever", "labrador retriever", "pug"], None),
        (["red apple", "green apple", "red pepper", "green pepper"], None),
    ],
)
def test_checks_of_the_labels_names(names, expected):
    classes = {"train": collections.Counter(dict.fromkeys(names, 5))}
    warnings = checks.warnings(VersionPlan(Statistics(classes), names, ["train"], CLASS, []), BuildOptions())
    assert [expected in warning for warning in warnings] == ([True] if expected else [])


def test_a_new_copy_joins_a_record_rather_than_what_was_dropped_or_is_gone():
    rows = table(
        {"source": "new"},
        {"source": "kept", "split": "eval", "status": Status.REMOVED, "age": Age.LAST_VERSION},
        {"source": "dropped", "split": "train", "status": Status.REMOVED, "age": Age.LONG_GONE},
        cluster="a",
    )
    assert column(by_hash.inherit_cluster_splits(rows), "split")["new"] == "eval"


def test_an_edited_file_stays_where_it_was_although_its_set_leaks():
    past = earlier(*({"source": name, "digest": name, "set": "s", "split": name} for name in ("train", "eval")))
    present, _ = history.restore_splits(table({"source": "eval", "digest": "edited", "set": "s"}), past)
    assert column(present, "split") == {"eval": "eval"}


def test_statistics_stay_small_however_many_sizes_there_are():
    def partition(start):
        sizes = [10] * 5 + list(range(start, start + 1000))
        return Statistics.from_rows(
            InputRow.new(1005, status=Status.PRESENT, encoding="raw", original_width=sizes), CLASS
        )

    total = Statistics.total(map(partition, (100, 2000, 4000)))
    assert len(total.original_sizes) <= MAX_DISTINCT + 1 and total.original_sizes.total() == 3015
    assert commonest(total.original_sizes, 1) == {"10x0": 15}
