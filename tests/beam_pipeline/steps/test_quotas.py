import collections
import random
from fractions import Fraction

import numpy as np
import pytest

from beam_pipeline.steps.plan import quotas
from shardmill.targets import TARGETS
from shardmill.targets.vocabulary import Vocabulary


def shares(*numbers):
    return {name: Fraction(number, 100) for name, number in zip(("train", "eval", "test"), numbers, strict=False)}


def per_class(allotted):
    counts = collections.defaultdict(int)
    for kind, units in allotted.items():
        for label, size in kind:
            counts[label] += size * np.array(units)
    return counts


@pytest.mark.parametrize("numbers", [(70, 30), (50, 50), (80, 10, 10), (34, 33, 33)])
def test_totals_are_exact_and_classes_within_one(numbers):
    draw = random.Random(0)
    for _ in range(150):
        totals = {f"c{n}": draw.randint(2, draw.choice([4, 50, 900])) for n in range(draw.randint(1, 12))}
        counts = per_class(
            quotas.allocate({((label, 1),): total for label, total in totals.items()}, {}, shares(*numbers))
        )
        assert sum(counts.values()).tolist() == quotas.apportion(sum(totals.values()), np.array(numbers)).tolist()
        for label, total in totals.items():
            assert counts[label].sum() == total
            assert np.abs(counts[label] - total * np.array(numbers) / 100).max() < 1


def test_sets_move_a_class_by_at_most_one_set():
    draw = random.Random(1)
    for _ in range(150):
        free = {((label, size),): draw.choice([0, 1, 3, 200]) for label in "abc" for size in (1, 2, 5)}
        allotted = quotas.allocate(free, {}, shares(70, 30))
        assert {kind: sum(units) for kind, units in allotted.items()} == free
        for counts in per_class(allotted).values():
            assert abs(counts[0] - 0.7 * counts.sum()) <= 5


def test_copies_are_shared_out_like_other_pictures():
    allotted = quotas.allocate({(("a", 1),): 800, (("a", 2),): 100}, {}, shares(70, 30))
    assert allotted == {(("a", 1),): [560, 240], (("a", 2),): [70, 30]}


def test_groups_come_as_near_as_they_can():
    free = {(("a", size),): 1 for size in (33, 25, 17, 13, 12)}
    assert per_class(quotas.allocate(free, {}, shares(70, 30)))["a"].tolist() == [70, 30]


def test_a_lone_image_trains_whatever_the_shares():
    allotted = quotas.allocate({(("lone", 1),): 1, (("many", 1),): 9}, {}, shares(20, 80))
    assert allotted == {(("lone", 1),): [1, 0], (("many", 1),): [1, 8]}


def test_new_images_restore_the_balance():
    assert quotas.allocate({(("a", 1),): 4}, {("a", "train"): 6}, shares(70, 30)) == {(("a", 1),): [1, 3]}


@pytest.mark.parametrize(
    "found, earlier, expected",
    [
        (["3", "1"], [], ["0", "1", "2", "3"]),
        (["c10", "c2"], [], ["c2", "c10"]),
        (["007", "1"], [], ["1", "007"]),
        (["1000", "2"], [], ["2", "1000"]),
        (["ant", "dog"], ["cat", "dog"], ["cat", "dog", "ant"]),
    ],
)
def test_label_ids(found, earlier, expected):
    assert TARGETS["class"].class_names(Vocabulary(earlier), found) == expected
