"""Seeded simulations of patients who each have many scans."""

import numpy as np
import pytest

from trainer.objectives import OBJECTIVES
from trainer.statistics import intervals

TRIALS = 600


def patients(random, count):
    return np.repeat(np.arange(count), random.integers(10, 50, count))


def outcomes(random, clusters):
    """Whether a model is right, which it is for 80% of scans, but mostly by the patient."""
    return (random.random(len(clusters)) < random.beta(2, 0.5, clusters.max() + 1)[clusters]).astype(float)


@pytest.mark.parametrize("count", [10, 60])
def test_intervals_hold_the_truth_95_times_in_100(count):
    random, held = np.random.default_rng(0), []
    for _ in range(TRIALS):
        clusters = patients(random, count)
        errors = 5 + random.normal(size=count)[clusters] + random.normal(size=len(clusters)) / 2
        found = (
            intervals.share_interval(outcomes(random, clusters), clusters),
            intervals.mean(errors, clusters).interval(),
        )
        held.append([low <= truth <= high for (low, high), truth in zip(found, (0.8, 5), strict=True)])
    assert np.mean(held, axis=0) == pytest.approx([0.95, 0.95], abs=0.035)


@pytest.mark.parametrize("count", [10, 60])
def test_equal_models_differ_5_times_in_100(count):
    random, p_values = np.random.default_rng(0), []
    for _ in range(TRIALS):
        clusters = patients(random, count)
        p_values.append(intervals.sign_flip_test(outcomes(random, clusters) - outcomes(random, clusters), clusters))
    assert np.mean(np.array(p_values) < 0.05) == pytest.approx(0.05, abs=0.025)


def test_the_interval_of_the_mean_average_precision_allows_for_clusters():
    random, objective = np.random.default_rng(0), OBJECTIVES["tags"](["a", "b"])

    def score(count):
        clusters = patients(random, count)
        targets = (random.random((len(clusters), 2)) < 0.4).astype(float)
        skill = random.uniform(0, 2, (count, 1))[clusters]
        return objective.score(targets, (targets - 0.5) * skill + random.normal(size=targets.shape), clusters)

    truth = score(5000).value
    held = [low <= truth <= high for low, high in (score(10).confidence_interval for _ in range(300))]
    assert np.mean(held) == pytest.approx(0.95, abs=0.04)


def test_a_perfect_score_for_tags_on_few_images_is_still_in_doubt():
    targets = np.tile(np.eye(2), (10, 1))
    score = OBJECTIVES["tags"](["a", "b"]).score(targets, targets, np.arange(20))
    assert (score.value, score.confidence_interval) == (1, pytest.approx([0.839, 1], abs=1e-3))
