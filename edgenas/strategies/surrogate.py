"""A Gaussian process on ranks, which the hybrid uses to select the candidates to train."""

from collections.abc import Hashable, Sequence

import numpy as np

from edgenas.strategies.base import Outcome, Problem

# The log-normal priors on the feature weights and on the noise all have a sigma of 1.
LOG_WEIGHT_PRIOR_MEAN = -1.5
LOG_NOISE_PRIOR_MEAN = -3.5
FIT_STEP_COUNT = 10
FIT_LEARNING_RATE = 0.3
# Starting points score far above most candidates, so the prior mean lies below their mean.
STARTING_POINT_MEAN_OFFSET = 2.0
# Budget use is clipped, so that an outlier does not dominate that feature's standardization.
MAX_BUDGET_USE = 1.5


def compute_centered_ranks(values: np.ndarray) -> np.ndarray:
    """Return ascending ranks scaled to (-0.5, 0.5). Ties get their average rank."""
    ordered = np.sort(values)
    positions = (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / 2
    return positions / len(values) - 0.5


class Posterior:
    """The posterior over candidates, given the features and scores of observed ones.

    The prior mean is `mean_offset` standard deviations below the observed mean.
    """

    def __init__(
        self, observed: np.ndarray, scores: np.ndarray, candidates: np.ndarray, mean_offset: float = 0.0
    ) -> None:
        points = _standardize_features(np.vstack([observed, candidates]))
        ranks = compute_centered_ranks(scores)
        targets = ranks / (ranks.std() or 1) + mean_offset
        scales, self.noise = _fit_hyperparameters(points[: len(observed)], targets)
        observed, self.candidates = np.split(points * scales, [len(observed)])
        precision = np.linalg.inv(
            _compute_matern_kernel(_compute_distances(observed, observed))
            + self.noise * np.eye(len(observed))
        )
        self.signal_variance = _estimate_signal_variance(targets, precision)
        self.cross_covariance = _compute_matern_kernel(_compute_distances(observed, self.candidates))
        self.solved_covariance = precision @ self.cross_covariance
        self.mean = targets @ self.solved_covariance
        self.variance = 1 - (self.cross_covariance * self.solved_covariance).sum(axis=0)

    def compute_ucb(self, kappa: float) -> np.ndarray:
        """Return the upper confidence bound: the mean plus `kappa` standard deviations."""
        return self.mean + kappa * np.sqrt(self.signal_variance * self.variance.clip(0))

    def condition_on_pending(self, index: int) -> None:
        """Update the variance as if candidate `index` were observed (GP-BUCB), to diversify a batch."""
        prior = _compute_matern_kernel(_compute_distances(self.candidates[[index]], self.candidates)[0])
        covariance = prior - self.cross_covariance[:, index] @ self.solved_covariance
        row = covariance / np.sqrt(self.variance[index] + self.noise)
        self.cross_covariance = np.vstack([self.cross_covariance, row])
        self.solved_covariance = np.vstack([self.solved_covariance, row])
        self.variance = self.variance - row**2


def fit_posterior[Candidate: Hashable](
    problem: Problem[Candidate], outcomes: Sequence[Outcome[Candidate]], candidates: Sequence[Candidate]
) -> Posterior | None:
    """Return None with fewer than two observations. Budget use is appended to the features."""
    # An untrained candidate ranks last, unless the current budget estimate already excludes it.
    observed = [o for o in outcomes if o.reward is not None or problem.budget_use(o.design) <= 1]
    if len(observed) < 2 or not candidates:
        return None
    inputs = [*(outcome.design for outcome in observed), *candidates]
    budget_uses = [min(problem.budget_use(candidate), MAX_BUDGET_USE) for candidate in inputs]
    features = np.column_stack(
        [np.array([problem.space.features(candidate) for candidate in inputs]), budget_uses]
    )
    scores = np.array([-np.inf if outcome.reward is None else outcome.reward for outcome in observed])
    mean_offset = STARTING_POINT_MEAN_OFFSET if problem.starting_points else 0.0
    return Posterior(features[: len(observed)], scores, features[len(observed) :], mean_offset)


def _standardize_features(points: np.ndarray) -> np.ndarray:
    """Drop constant features, and scale to a root-mean-square distance of 1 between points."""
    points = points[:, points.std(axis=0) > 1e-9]
    return (points - points.mean(axis=0)) / points.std(axis=0) / np.sqrt(2 * points.shape[1])


def _fit_hyperparameters(points: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the feature scales and the noise, by Adam-like ascent on the marginal likelihood."""
    # Offsets from the prior means: of the noise, of all weights together, then of each weight.
    offsets, momentum, squares = np.zeros((3, 2 + points.shape[1]))

    def get_hyperparameters() -> tuple[np.ndarray, float]:
        return np.exp((LOG_WEIGHT_PRIOR_MEAN + offsets[1] + offsets[2:]) / 2), np.exp(
            LOG_NOISE_PRIOR_MEAN + offsets[0]
        )

    for step in range(1, FIT_STEP_COUNT + 1):
        scales, noise = get_hyperparameters()
        scaled = points * scales
        distances = _compute_distances(scaled, scaled)
        precision = np.linalg.inv(_compute_matern_kernel(distances) + noise * np.eye(len(points)))
        alpha = precision @ targets
        covariance_gradient = (
            np.outer(alpha, alpha) / _estimate_signal_variance(targets, precision) - precision
        ) / 2
        distance_gradient = covariance_gradient * -(1 + distances) * np.exp(-distances) * 5 / 6
        weight_gradient = 2 * (
            distance_gradient.sum(1) @ scaled**2 - (scaled * (distance_gradient @ scaled)).sum(0)
        )
        gradient = (
            np.concatenate([[noise * covariance_gradient.trace(), weight_gradient.sum()], weight_gradient])
            - offsets
        )
        momentum += 0.4 * (gradient - momentum)
        squares += (gradient**2 - squares) / step
        offsets += FIT_LEARNING_RATE * momentum / np.sqrt(squares + 0.01)
    return get_hyperparameters()


def _estimate_signal_variance(targets: np.ndarray, precision: np.ndarray) -> float:
    """Return the maximum-likelihood signal variance."""
    return max(targets @ precision @ targets / len(targets), 1e-9)


def _compute_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return pairwise distances times sqrt(5), as the Matérn 5/2 kernel requires."""
    squares = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T
    return np.sqrt(5 * squares.clip(0))


def _compute_matern_kernel(distances: np.ndarray) -> np.ndarray:
    return (1 + distances + distances**2 / 3) * np.exp(-distances)
