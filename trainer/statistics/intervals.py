"""Confidence intervals, and the test of one model against another."""

import math

_Z_95 = 1.959964


def wilson_interval(right: int, count: int) -> list[float]:
    """Returns a 95% interval that stays sensible for few examples and for shares near 0 or 1."""
    middle = right + _Z_95**2 / 2
    reach = _Z_95 * math.sqrt(right * (count - right) / count + _Z_95**2 / 4)
    return [min(1.0, max(0.0, (middle + side * reach) / (count + _Z_95**2))) for side in (-1, 1)]


def paired_test(only_first: int, only_second: int) -> float:
    """Returns the p-value of McNemar's exact test, from the counts of images that only one model got right."""
    count = only_first + only_second
    log_counts = (
        math.lgamma(count + 1) - math.lgamma(k + 1) - math.lgamma(count - k + 1)
        for k in range(min(only_first, only_second) + 1)
    )
    return min(1.0, 2 * sum(math.exp(logarithm - count * math.log(2)) for logarithm in log_counts))
