"""Says how sure a ratio is, given its rounds."""

import math
import statistics
from typing import NamedTuple

# Student's t for 99%, by degrees of freedom. It is higher than the usual 95%, since we look again after each round.
T_99 = {1: 63.66, 2: 9.92, 3: 5.84, 4: 4.6, 5: 4.03, 6: 3.71, 8: 3.36, 10: 3.17, 15: 2.95, 30: 2.75, 60: 2.66}


class Interval(NamedTuple):
    """The geometric mean of some ratios, with the bounds of its confidence interval.

    >>> [round(it, 2) for it in Interval.of([1.9, 2.0, 2.1, 2.0])]
    [1.77, 2.0, 2.25]
    >>> [Interval.of([1.9, 2.0, 2.1, 2.0]).verdict(goal, math.inf) for goal in (1.5, 1.9, 3)]
    ['met', 'unclear', 'MISSED']
    >>> Interval.of([5.0]).verdict(0, 10)
    'unclear'
    """

    low: float
    mean: float
    high: float

    @staticmethod
    def of(ratios: list[float]) -> "Interval":
        mean, freedom = statistics.geometric_mean(ratios), len(ratios) - 1
        if freedom == 0:
            return Interval(0, mean, math.inf)
        t = T_99[max(known for known in T_99 if known <= freedom)]
        factor = math.exp(t * statistics.stdev(map(math.log, ratios)) / math.sqrt(len(ratios)))
        return Interval(mean / factor, mean, mean * factor)

    def verdict(self, at_least: float, at_most: float) -> str:
        if at_least <= self.low and self.high <= at_most:
            return "met"
        return "MISSED" if self.high < at_least or at_most < self.low else "unclear"
