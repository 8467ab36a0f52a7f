"""Small synthetic spaces, and a loop that runs a strategy on them."""

import numpy as np

from edgenas.strategies.base import Outcome

STOP = 0


class ChainSpace:
    """Two to eight blocks of kinds 1 to 6. Kind 6 may not come first."""

    vocabulary = ("stop", *"123456")
    max_tokens = 9

    def is_valid(self, candidate):
        return 2 <= len(candidate) <= 8 and candidate[0] != 6 and all(1 <= block <= 6 for block in candidate)

    def token_weights(self, prefix):
        weights = np.zeros(7)
        if prefix[-1:] != (STOP,):
            weights[STOP] = 2 * (len(prefix) >= 2)
            weights[1 : 7 if prefix else 6] = len(prefix) < 8
        return weights

    def sample(self, rng):
        tokens = ()
        while (weights := self.token_weights(tokens)).any():
            tokens += (rng.choices(range(7), weights.tolist())[0],)
        return self.decode(tokens)

    def mutate(self, candidate, rng, partner=None):
        while True:
            index = rng.randrange(len(candidate))
            block = rng.randint(1, 6)
            mutant = (
                candidate[:index]
                + rng.choice([(), (block,), (candidate[index], block)])
                + candidate[index + 1 :]
            )
            if mutant != candidate and self.is_valid(mutant):
                return mutant

    def crossover(self, first, second, rng):
        cut_index = rng.randrange(1, min(len(first), len(second)))
        return first[:cut_index] + second[cut_index:]

    def features(self, candidate):
        return np.array([1000.0 * len(candidate), *(candidate.count(kind) for kind in range(1, 7))])

    def encode(self, candidate):
        return (*candidate, STOP)

    def decode(self, tokens):
        return tuple(tokens[:-1])


class BoxSpace:
    """Real vectors within ±bound, with the standard ABC mutation along one coordinate."""

    def __init__(self, dimensions, bound):
        self.dimensions, self.bound = dimensions, bound

    def sample(self, rng):
        return tuple(rng.uniform(-self.bound, self.bound) for _ in range(self.dimensions))

    def mutate(self, candidate, rng, partner=None):
        partner = partner or self.sample(rng)
        index = rng.randrange(self.dimensions)
        value = candidate[index] + rng.uniform(-1, 1) * (candidate[index] - partner[index])
        return (*candidate[:index], max(-self.bound, min(value, self.bound)), *candidate[index + 1 :])


def score_chain(candidate):
    """Return at most 90, for eight blocks of kind 3."""
    return 50.0 + sum(5 - 3 * abs(block - 3) for block in candidate)


def run_search(strategy, objective=score_chain, proposal_count=100, budget_use=None):
    """Return the batches of outcomes, until the strategy stops or reaches `proposal_count`."""
    budget_use = budget_use or strategy.problem.budget_use
    batches, count = [], 0
    while count < proposal_count and (candidates := strategy.ask()):
        budget_uses = [budget_use(candidate) for candidate in candidates]
        batch = [
            Outcome(d, objective(d) if u <= 1 else None, u)
            for d, u in zip(candidates, budget_uses, strict=True)
        ]
        strategy.tell(batch)
        batches.append(batch)
        count += len(batch)
    return batches


def flatten_batches(batches):
    return [outcome for batch in batches for outcome in batch]


def get_best_outcome(batches):
    return max(flatten_batches(batches), key=lambda outcome: outcome.rank)
