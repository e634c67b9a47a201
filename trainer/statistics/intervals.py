"""Confidence intervals, and the test of one model against another.

The records of a cluster, such as one patient's scans, tend to be right or wrong together. So the cluster is the unit
that is left out or flipped here. `clusters` has a number from 0 for each record.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array = NDArray[Any]
Statistic = Callable[[Array], float]  # Of the records that a mask chooses.
_Z_95 = 1.959964
_MOST_BLOCKS = 30  # The jackknife computes a statistic so many times.
_FLIPS, _MOST_FLIPPED = 10_000, 500


class Estimate(NamedTuple):
    """A value, its standard error by the jackknife, and that error's degrees of freedom."""

    value: float
    error: float
    freedom: float

    @property
    def reach(self) -> float:
        """Half the width of the 95% interval."""
        return float(special.stdtrit(self.freedom, 0.975)) * self.error

    def interval(self, most: float = math.inf) -> list[float]:
        """Returns the 95% interval of a value that cannot be negative."""
        return [max(0.0, self.value - self.reach), min(most, self.value + self.reach)]

    def p_value(self) -> float:
        """Returns the two-sided p-value of Student's test against 0."""
        if not self.error:
            return float(not self.value)
        return float(2 * special.stdtr(self.freedom, -abs(self.value) / self.error))


def numbered(clusters: Array) -> Array:
    """Returns names or numbers as numbers from 0 without gaps."""
    return np.unique(clusters, return_inverse=True)[1]


def mean(values: Array, clusters: Array) -> Estimate | None:
    """Returns the mean of a value for each record. None if there is only one cluster."""
    sizes, sums = np.bincount(clusters), np.bincount(clusters, values)
    if len(sizes) < 2:
        return None
    return _estimate(float(values.mean()), (sums.sum() - sums) / (len(values) - sizes), sizes)


def jackknife(statistic: Statistic, clusters: Array) -> Estimate | None:
    """Returns any statistic, leaving out a block of whole clusters at a time. None if there is only one cluster."""
    blocks = np.random.default_rng(0).permutation(clusters.max() + 1)[clusters] % _MOST_BLOCKS
    if len(sizes := np.bincount(blocks)) < 2:
        return None
    left_out = np.array([statistic(blocks != block) for block in range(len(sizes))])
    return _estimate(statistic(blocks >= 0), left_out, sizes)


def _estimate(value: float, left_out: Array, sizes: Array) -> Estimate:
    """The degrees of freedom follow from Kish's effective number of clusters."""
    effective = sizes.sum() ** 2 / np.sum(sizes.astype(float) ** 2)
    return Estimate(value, math.sqrt((len(sizes) - 1) * left_out.var()), max(1.0, effective - 1))


def wilson_interval(right: float, count: float) -> list[float]:
    """Returns a 95% interval that stays sensible for few examples and for shares near 0 or 1."""
    middle = right + _Z_95**2 / 2
    reach = _Z_95 * math.sqrt(right * (count - right) / count + _Z_95**2 / 4)
    return [min(1.0, max(0.0, round((middle + side * reach) / (count + _Z_95**2), 12))) for side in (-1, 1)]


def share_interval(is_right: Array, clusters: Array) -> list[float]:
    """Returns Wilson's interval at the effective sample size, after Korn and Graubard."""
    share, count, found = float(is_right.mean()), float(clusters.max() + 1), mean(is_right, clusters)
    if found and count < len(is_right) and 0 < share < 1:
        count = min(len(is_right), share * (1 - share) * (_Z_95 / max(found.reach, 1e-9)) ** 2)
    return wilson_interval(share * count, count)


def sign_flip_test(differences: Array, clusters: Array) -> float:
    """Returns the two-sided p-value that paired differences have a mean of 0, by flipping the signs of clusters.

    For single records that are right or wrong, this is McNemar's exact test.
    """
    sums = np.bincount(clusters, differences)
    sums = sums[sums != 0]
    if not len(sums):
        return 1.0
    if np.ptp(np.abs(sums)) == 0:
        return min(1.0, 2 * float(special.bdtr(min(np.sum(sums > 0), np.sum(sums < 0)), len(sums), 0.5)))
    if len(sums) > _MOST_FLIPPED:
        return float(2 * special.ndtr(-abs(sums.sum()) / np.linalg.norm(sums)))
    flipped = np.random.default_rng(0).choice([-1.0, 1.0], (_FLIPS, len(sums))) @ sums
    return float((np.sum(np.abs(flipped) >= abs(sums.sum()) * (1 - 1e-9)) + 1) / (_FLIPS + 1))
