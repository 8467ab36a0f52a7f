"""The anomaly score that normal samples exceed at no more than a requested rate."""

import numpy as np

# The rows' own rate is this fraction of the requested one, which covers the sampling error of the quantile.
_RATE_MARGIN = 0.7
# The tail's scale is estimated from this fraction of the scores.
_TAIL_FRACTION, _MIN_TAIL_COUNT = 0.1, 5
# An unseen group may score higher than the held-out ones, by this multiple of the spread among those.
_SPREAD_FACTOR = 2.5
_BLOCK_COUNT, _MIN_BLOCK_ROWS, _BLOCK_QUANTILE = 8, 10, 0.95
_RESOLUTION = 0.01


def fit_alarm_threshold(scores: np.ndarray, rate: float) -> float:
    """`scores` are those of held-out normal rows, with the rows of each group or period consecutive."""
    threshold = _estimate_quantile(scores.astype(np.float64), _RATE_MARGIN * rate)
    # Equal scores, such as those of an int8 model, must stay on one side after rounding.
    return round(threshold + _SPREAD_FACTOR * _measure_group_spread(scores) + _RESOLUTION, 4)


def _estimate_quantile(scores: np.ndarray, rate: float) -> float:
    """A new sample exceeds the k-th largest of n at the rate k / (n + 1). Beyond, the tail is exponential."""
    ordered, rank = np.sort(scores)[::-1], rate * (len(scores) + 1)
    if rank >= 1:
        return float(ordered[int(rank) - 1])
    tail = ordered[: max(_MIN_TAIL_COUNT, round(_TAIL_FRACTION * len(ordered)))]
    # The predictive distribution of an exponential with an estimated scale is a Pareto distribution.
    excess = np.sum(tail - tail[-1]) * ((len(tail) / rank) ** (1 / max(1, len(tail) - 1)) - 1)
    return float(max(ordered[0], tail[-1] + excess))


def _measure_group_spread(scores: np.ndarray) -> float:
    """Return how much more the upper quantiles differ among consecutive blocks than interleaved ones."""
    count = min(_BLOCK_COUNT, max(1, len(scores) // _MIN_BLOCK_ROWS))
    interleaved = [scores[start::count] for start in range(count)]
    quantiles = np.array(
        [
            [np.quantile(block, _BLOCK_QUANTILE) for block in each]
            for each in (np.array_split(scores, count), interleaved)
        ]
    )
    between, within = np.abs(quantiles - np.median(quantiles, axis=1, keepdims=True)).mean(axis=1)
    return max(0.0, float(between - within))
