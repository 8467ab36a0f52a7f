"""Lets a built-in strategy's candidates start from the weights of a similar trial."""

from collections import Counter
from collections.abc import Mapping, Sequence

from edgenas.architecture.architecture import Architecture
from edgenas.records import Trial
from edgenas.strategies.base import Outcome, Strategy, Suggestion

# The most blocks that a child may add to its parent, and the most that it may drop. A changed block is both.
_MAX_CHANGED_BLOCKS = 1


class InheritingStrategy(Strategy[Architecture]):
    """Only a trial that trained from scratch is a parent, so that no lineage wins by its age alone."""

    def __init__(self, inner: Strategy[Architecture], trials: Mapping[tuple[int, int], Trial]) -> None:
        self._inner, self._trials = inner, trials
        self._parents: dict[Architecture, Outcome[Architecture]] = {}
        # An architecture that is proposed again repeats its trial.
        self._told: dict[Architecture, Suggestion[Architecture]] = {}

    def ask(self) -> Sequence[Suggestion[Architecture]]:
        designs = [each.design if isinstance(each, Suggestion) else each for each in self._inner.ask()]
        self.phase = self._inner.phase
        return [self._told.get(each) or Suggestion(each, self._select_parent(each)) for each in designs]

    def tell(self, outcomes: Sequence[Outcome[Architecture]]) -> None:
        self._record_outcomes(outcomes)
        self._inner.tell(outcomes)

    def replay(self, outcomes: Sequence[Outcome[Architecture]]) -> None:
        self._record_outcomes(outcomes)
        self._inner.replay(outcomes)

    def figures(self) -> dict[str, float]:
        return self._inner.figures()

    def _record_outcomes(self, outcomes: Sequence[Outcome[Architecture]]) -> None:
        for outcome in outcomes:
            parent = self._trials[outcome.trial or 0, 0].parent
            self._told[outcome.design] = Suggestion(outcome.design, parent)
            if parent is None and outcome.reward is not None:
                self._parents[outcome.design] = outcome

    def _select_parent(self, child: Architecture) -> int | None:
        similar = [outcome for parent, outcome in self._parents.items() if _is_neighbor(parent, child)]
        return max(similar, key=lambda outcome: outcome.rank).trial if similar else None


def _is_neighbor(parent: Architecture, child: Architecture) -> bool:
    """The first block must be the same: it sets the resolution or the front end, or the first features."""
    old, new = (Counter(block.text for block in each.blocks) for each in (parent, child))
    changed_count = max((old - new).total(), (new - old).total())
    return parent.blocks[:1] == child.blocks[:1] and changed_count <= _MAX_CHANGED_BLOCKS
