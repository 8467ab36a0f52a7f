"""Chooses a warm start's network: the earlier one, or its widest version that fits the budgets."""

from bisect import bisect_left
from dataclasses import replace

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.scaled import NARROWING_FACTORS, list_scaled_architectures
from edgenas.records import RejectionReason, Trial
from edgenas.run.constraints import ConstraintChecker
from edgenas.run.context import RunContext
from edgenas.run.selection.initialization import require_fit
from edgenas.run.selection.search import select_finalists
from edgenas.storage.events import WarmStartChoice

_MIN_WIDTH = 2
# Narrower networks, in case the first misses a budget when it is measured thoroughly.
_FALLBACK_COUNT = 6
_WEIGHT_BUDGETS = (RejectionReason.OVER_PARAMS, RejectionReason.OVER_SIZE)


def select_narrowed_finalists(context: RunContext) -> list[Trial]:
    checker, config = context.checker, context.config
    source = Architecture.parse(config.settings.arch or "")
    choice = context.journal.decide(WarmStartChoice, lambda: _choose_architectures(checker, source))
    settings = config.settings.model_copy(update={"arch": choice.architectures[0]})
    best = select_finalists(replace(context, config=config.model_copy(update={"settings": settings})))[0]
    return [best, *(best.model_copy(update={"architecture": text}) for text in choice.architectures[1:])]


def _choose_architectures(checker: ConstraintChecker, source: Architecture) -> WarmStartChoice:
    rejection = checker.check(source)[1]
    is_too_large = rejection and rejection.reason in _WEIGHT_BUDGETS
    narrowed = list_scaled_architectures(
        source, checker.model_spec, NARROWING_FACTORS, _MIN_WIDTH, "parameters" if is_too_large else "compute"
    )
    candidates = [source, *narrowed]
    if rejection:
        require_fit(
            checker, candidates[-1], "--warm-start cannot narrow the network to the budgets. It ends at"
        )
        candidates = candidates[bisect_left(candidates, True, key=lambda each: not checker.check(each)[1]) :]
    return WarmStartChoice(architectures=[each.text for each in candidates[: 1 + _FALLBACK_COUNT]])
