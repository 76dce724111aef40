"""Exact tests that bound a classifier's errors. They assume only that the samples are random."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import betaincinv

LOOKS = {0: 0.45, 2: 0.2, 6: 0.15, 15: 0.1, 40: 0.05, 120: 0.05}
"""For each look at the growing sample: the errors that it tolerates, and its share of the failure probability."""


def compute_min_positives(row_count: int, sample_size: int, positive_count: int, alpha: float) -> int:
    """Bound the positives among `row_count` rows from below, given `positive_count` in a random sample of them.

    The Clopper-Pearson bound for sampling with replacement. It fails with probability `alpha` at most.
    """
    if not positive_count:
        return 0
    return math.ceil(row_count * betaincinv(positive_count, sample_size - positive_count + 1, alpha))


def compute_sampling_rate(max_errors: int, sampled_errors: int, alpha: float) -> float:
    """Return the rate for which P(at most `sampled_errors` precede unsampled error `max_errors + 1`) is `alpha`.

    That count has a negative binomial distribution, whose CDF is the regularized incomplete beta function.
    """
    return 1 - float(betaincinv(max_errors + 1, sampled_errors + 1, alpha))


def certify_prefix(
    row_count: int,
    find_errors: Callable[[np.ndarray], np.ndarray],
    max_errors: int,
    alpha: float,
    rng: np.random.Generator,
) -> int:
    """Return the length of a prefix of the rows whose unsampled rows include at most `max_errors` errors.

    The rows are ranked from most to least certain, and `find_errors` asks the model about the given ranks. A prefix is
    too long only if it includes unsampled error `max_errors + 1`, so one test at each look covers every prefix. The
    looks divide `alpha` between them, so the result is valid wherever sampling stops.
    """
    draws, length = rng.random(row_count), 0
    tolerances = np.array(list(LOOKS))
    rates = np.array([compute_sampling_rate(max_errors, count, alpha * share) for count, share in LOOKS.items()])
    for look, (tolerance, rate) in enumerate(zip(tolerances, rates, strict=True)):
        sample = np.flatnonzero(draws < rate)
        error_ranks = np.append(sample[find_errors(sample)], row_count)
        length = max(length, int(error_ranks[min(tolerance, len(error_ranks) - 1)]))
        # Continue if a later look is expected to leave more rows unasked.
        later_rates = rates[look + 1 :]
        error_counts = (tolerances[look + 1 :] + 1) * rate / later_rates + 1
        lengths = np.interp(error_counts, np.arange(len(error_ranks)) + 1, error_ranks)
        if not np.any(lengths * (1 - later_rates) > length * (1 - rate)):
            break
    return length
