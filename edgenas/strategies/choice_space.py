"""A search space of a few ordered choices."""

from collections.abc import Callable, Sequence
from random import Random
from typing import Any

import numpy as np


class ChoiceSpace[Candidate: tuple]:
    """A candidate is a tuple with one of `choices[i]` at index i. `get_features` gives further features."""

    def __init__(
        self,
        make_candidate: Callable[..., Candidate],
        choices: Sequence[Sequence[Any]],
        get_features: Callable[[Candidate], Sequence[float]],
    ) -> None:
        self._make_candidate, self._choices, self._get_features = make_candidate, choices, get_features
        self._tokens = [(index, value) for index, values in enumerate(choices) for value in values]
        self.vocabulary: Sequence[str] = [f"{index}={value}" for index, value in self._tokens]
        self.max_tokens = len(choices)

    def sample(self, rng: Random) -> Candidate:
        return self._make_candidate(*map(rng.choice, self._choices))

    def mutate(self, candidate: Candidate, rng: Random, partner: Candidate | None = None) -> Candidate:
        """Move one choice to an adjacent value."""
        values = list(candidate)
        index = rng.choice([index for index, each in enumerate(self._choices) if len(each) > 1])
        options, position = self._choices[index], self._choices[index].index(values[index])
        values[index] = rng.choice(
            [*options[max(0, position - 1) : position], *options[position + 1 : position + 2]]
        )
        return self._make_candidate(*values)

    def crossover(self, first: Candidate, second: Candidate, rng: Random) -> Candidate:
        return self._make_candidate(*map(rng.choice, zip(first, second, strict=True)))

    def features(self, candidate: Candidate) -> np.ndarray:
        positions = [options.index(value) for options, value in zip(self._choices, candidate, strict=True)]
        return np.array([*positions, *self._get_features(candidate)], float)

    def token_weights(self, prefix: tuple[int, ...]) -> np.ndarray:
        return np.array([index == len(prefix) for index, _ in self._tokens], float)

    def encode(self, candidate: Candidate) -> tuple[int, ...]:
        return tuple(self._tokens.index(token) for token in enumerate(candidate))

    def decode(self, tokens: Sequence[int]) -> Candidate:
        return self._make_candidate(*(self._tokens[token][1] for token in tokens))
