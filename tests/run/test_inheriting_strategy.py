from edgenas.architecture.architecture import Architecture
from edgenas.records import Trial
from edgenas.run.selection.inheriting_strategy import InheritingStrategy
from edgenas.strategies.base import Outcome, Strategy


class ScriptedStrategy(Strategy):
    def __init__(self, texts):
        self.texts = iter(texts)

    def ask(self):
        return [Architecture.parse(next(self.texts))]

    def tell(self, outcomes):
        pass


def test_a_neighbor_inherits_only_from_a_trial_that_trained_from_scratch():
    expected_parents = [
        ("conv(8) conv(8) conv(8) gap", None),
        ("conv(8) conv(16) conv(8) gap", 1),
        # A neighbor of the child alone.
        ("conv(8) conv(16) conv(16) gap", None),
        # A neighbor of two parents, of which the later has the higher reward.
        ("conv(8) conv(8) conv(16) gap", 3),
        ("conv(16) conv(8) conv(8) gap", None),
        # A repeat keeps its parent, though there is now a better one.
        ("conv(8) conv(16) conv(8) gap", 1),
    ]
    trials = {}
    strategy = InheritingStrategy(ScriptedStrategy(text for text, _ in expected_parents), trials)
    for trial_id, (text, expected_parent) in enumerate(expected_parents, 1):
        (suggestion,) = strategy.ask()
        assert suggestion.parent == expected_parent, text
        trials[trial_id, 0] = Trial.model_construct(parent=suggestion.parent)
        strategy.tell([Outcome(suggestion.design, trial_id, trial=trial_id)])
