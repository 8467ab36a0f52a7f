"""A tabular NAS benchmark as a search space, and the trial accounting of one search on it."""

from collections.abc import Sequence
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd

from edgenas.errors import InputError, make_unknown_name_error
from edgenas.strategies.base import Outcome

Choices = tuple[int, ...]
SCORE_COLUMNS = ("mean_acc", "cifar10_test_200ep")
# A search that has made this many proposals for each allowed trial has stalled, and is stopped.
MAX_PROPOSALS_PER_TRIAL = 40


class ChoiceSpace:
    """One unordered choice at each position. A neighbor differs in one of them."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes = list(sizes)
        self.max_tokens = len(sizes)
        self.vocabulary = [str(choice) for choice in range(max(sizes))]
        self.one_hot = np.eye(max(sizes))

    def sample(self, rng: Random) -> Choices:
        return tuple(rng.randrange(size) for size in self.sizes)

    def mutate(self, candidate: Choices, rng: Random, partner: Choices | None = None) -> Choices:
        index = rng.randrange(len(candidate))
        choice = (candidate[index] + rng.randrange(1, self.sizes[index])) % self.sizes[index]
        return (*candidate[:index], choice, *candidate[index + 1 :])

    def crossover(self, first: Choices, second: Choices, rng: Random) -> Choices:
        return tuple(a if rng.random() < 0.5 else b for a, b in zip(first, second, strict=True))

    def features(self, candidate: Choices) -> np.ndarray:
        return self.one_hot.take(candidate, axis=0).ravel()

    def token_weights(self, prefix: Choices) -> np.ndarray:
        size = self.sizes[len(prefix)] if len(prefix) < self.max_tokens else 0
        return (np.arange(len(self.vocabulary)) < size).astype(float)

    def encode(self, candidate: Choices) -> Choices:
        return candidate

    def decode(self, tokens: Sequence[int]) -> Choices:
        return tuple(tokens)


class TabularBenchmark:
    """Every combination of choices with its score, under a budget at a quantile of a cost column."""

    def __init__(self, path: Path, cost: str, quantile: float) -> None:
        frame = pd.read_csv(path, dtype={"arch": str})
        score = next((name for name in SCORE_COLUMNS if name in frame), None)
        choices = (
            pd.DataFrame(map(list, frame["arch"])) if "arch" in frame else frame.filter(regex=r"^op\d+$")
        )
        if score is None or choices.empty:
            raise InputError(f"{path} needs `arch` or `op0`, `op1`... and one of: {', '.join(SCORE_COLUMNS)}")
        if cost not in frame:
            raise make_unknown_name_error("cost column", cost, frame.select_dtypes("number").columns)
        codes = choices.apply(lambda column: pd.factorize(column, sort=True)[0])
        self.space = ChoiceSpace((codes.max() + 1).tolist())
        rows = list(codes.itertuples(index=False, name=None))
        if len(set(rows)) != np.prod(self.space.sizes) or frame[[score, cost]].isna().any(axis=None):
            raise InputError(f"{path} must give a score and a cost for every combination of its choices")
        budget_use = frame[cost] / frame[cost].quantile(quantile)
        self.scores = dict(zip(rows, frame[score].tolist(), strict=True))
        self.budget_use = dict(zip(rows, budget_use.tolist(), strict=True))
        self.best_score = float(frame[score][budget_use <= 1].max())
        self.worst_score = float(frame[score].min())


class BenchmarkRun:
    """One search of a table. Only an unseen, feasible candidate counts as a trial."""

    def __init__(self, benchmark: TabularBenchmark, max_trials: int) -> None:
        self.benchmark = benchmark
        self.max_trials = max_trials
        self.trial_scores: dict[Choices, float] = {}
        self.proposal_count = 0

    @property
    def is_finished(self) -> bool:
        is_stalled = self.proposal_count >= MAX_PROPOSALS_PER_TRIAL * self.max_trials
        return (
            is_stalled
            or len(self.trial_scores) >= self.max_trials
            or self.benchmark.best_score in self.trial_scores.values()
        )

    def evaluate(self, candidate: Choices) -> Outcome[Choices]:
        self.proposal_count += 1
        budget_use = self.benchmark.budget_use[candidate]
        if budget_use > 1:
            return Outcome(candidate, None, budget_use)
        return Outcome(
            candidate, self.trial_scores.setdefault(candidate, self.benchmark.scores[candidate]), budget_use
        )

    def compute_regret(self) -> list[float]:
        """Return the regret after 1, 2, ... trials. A search that stopped early keeps its last regret."""
        scores = [*self.trial_scores.values(), *[self.benchmark.worst_score] * self.max_trials][
            : self.max_trials
        ]
        return (self.benchmark.best_score - np.maximum.accumulate(scores)).tolist()
