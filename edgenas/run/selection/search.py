"""From the space to a ranked list of finalists: initialization, exploration, promotion and ensembling."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace

from edgenas.architecture.architecture import Architecture, make_block
from edgenas.architecture.costs import estimate_training_cost
from edgenas.architecture.references import read_architecture
from edgenas.architecture.scaled import list_scaled_architectures
from edgenas.architecture.space import BlockSpace
from edgenas.records import Trial
from edgenas.run.constraints import ConstraintChecker
from edgenas.run.context import RunContext
from edgenas.run.planning.budget import count_promotions
from edgenas.run.planning.planner import Planner
from edgenas.run.selection import initialization
from edgenas.run.selection.augmentation_probe import probe_augmentations
from edgenas.run.selection.inheriting_strategy import InheritingStrategy
from edgenas.run.selection.pretrained_search import PRETRAINED_COST_FACTOR, PlanResolver, PlanStrategy
from edgenas.run.selection.trial_runner import TrialRunner
from edgenas.storage import events
from edgenas.storage.journal import Journal
from edgenas.storage.settings import Settings
from edgenas.strategies.base import Outcome, Problem, Strategy, Suggestion
from edgenas.strategies.registry import PAPER_OPTIONS, create_strategy
from edgenas.training.recipe import PRETRAINED_AUGMENTATIONS
from edgenas.tuning.loop import Limits, SearchLoop, make_all_failed_error
from edgenas.tuning.ranking import is_saturated, rank_finalists, select_smallest_tie

# Trainings without progress that end a timed search.
PATIENCE = 120
MAX_ENSEMBLE_MEMBERS = 6
# Without a budget on its size, an ensemble has at most this many parameters, or this many for each row.
_MIN_ENSEMBLE_PARAMS, _ENSEMBLE_PARAMS_PER_ROW = 20_000, 3
# A small network that is this many tie margins behind may still tie at the next rung.
_NEAR_TIE_FACTOR = 3
# In points of reward.
_PRUNING_HANDICAP = 3
_FALLBACK_FACTORS = (0.85, 0.65)
# Of the highest training cost, for the augmentation probe of a search among pretrained networks.
_PROBE_COST_FRACTION = 0.2


class _FixedCandidate(Strategy[Architecture]):
    """Proposes the one architecture of `edgenas train`."""

    phase = "given"

    def __init__(self, suggestion: Suggestion[Architecture]) -> None:
        self._pending = [suggestion]

    def ask(self) -> Sequence[Suggestion[Architecture]]:
        return self._pending

    def tell(self, outcomes: Sequence[Outcome[Architecture]]) -> None:
        self._pending = []


def select_finalists(context: RunContext) -> list[Trial]:
    """Return the best first. For `edgenas train` without cross-validation, one trial with no score."""
    settings, journal, planner = context.config.settings, context.journal, context.planner
    model_spec = planner.dataset.model_spec
    searches_spectrum = context.config.format > 1 and not settings.preset
    space = BlockSpace(context.config.space, model_spec, planner.dataset.input_sizes, searches_spectrum)
    fixed = read_architecture(settings.arch, model_spec.input) if settings.arch else None
    _create_strategy(settings, Problem(space))  # Refuses wrong options before any time is spent.
    context.observer.phase("measuring")
    starts, max_cost = _initialize_search(context, space, fixed)
    resolver = None
    if context.backbones and not fixed:
        resolver = PlanResolver(
            context.backbones, planner.dataset, context.checker, PRETRAINED_COST_FACTOR * max_cost
        )
        resolver.restore(journal.decide(events.PretrainedStart, resolver.find_starting_plans))
    pruned_starts = resolver.starting_points if resolver else {}
    schedule, rungs = _plan_search(
        planner, [each.design for each in pruned_starts.values()] or starts, bool(pruned_starts)
    )
    runner = TrialRunner(
        planner,
        context.checker,
        context.evaluator,
        context.checkpoints,
        context.backbones,
        rungs.rungs,
        max_cost,
    )
    first = Suggestion(starts[0], pretrained=next(iter(context.backbones), None) if fixed else None)
    if fixed and planner.final_fold:
        return [runner.create_trial(first, 1, _FixedCandidate.phase)]

    if not journal.find(events.StageCompleted, stage="selection"):
        workers = journal.decide(
            events.WorkerCount, lambda: events.WorkerCount(count=planner.workers.executor.workers)
        )
        problem = Problem(
            space,
            settings.seed,
            runner.estimate_budget_fraction,
            starts,
            workers.count,
            rungs.expected_trainings,
        )
        limits = _get_limits(settings, journal.round, schedule)
        loop, starts = _run_exploration(context, runner, problem, resolver, first, limits)
        context.observer.phase("playoff")
        parallelism = planner.throughput.estimate_parallelism(workers.count)
        deadline = planner.get_promotion_deadline(schedule, is_saturated(loop.rank_rung(0)[0]))
        for rung in range(1, len(rungs.rungs)):
            count = count_promotions(len(loop.rank_rung(0)), rung, parallelism)
            loop.promote(_select_promotions(loop.rank_rung(rung - 1), count, starts, rungs), deadline)
        journal.append(events.StageCompleted(stage="selection"))
    if model_spec.input.kind == "table" and not (settings.arch or settings.final or settings.latency_weight):
        best_trial = rank_finalists(journal.events)[0]
        journal.decide(events.EnsembleChoice, lambda: _choose_ensemble(planner, context.checker, best_trial))
    best, *others = rank_finalists(journal.events)
    # A pruned network trains from its backbone, so a narrower one can stand in if it misses the latency.
    factors = (
        _FALLBACK_FACTORS if best.pretrained and not fixed and "latency_ms" in context.checker.budgets else ()
    )
    narrower = list_scaled_architectures(
        Architecture.parse(best.architecture), model_spec, factors, 8, "compute"
    )
    return [best, *(best.model_copy(update={"architecture": each.text}) for each in narrower), *others]


def _run_exploration(
    context: RunContext,
    runner: TrialRunner,
    problem: Problem[Architecture],
    resolver: PlanResolver | None,
    first: Suggestion[Architecture],
    limits: Limits,
) -> tuple[SearchLoop, list[Architecture]]:
    """Train the first rung, or replay it. Return the loop, and the starting points to promote."""
    settings, journal, starts = context.config.settings, context.journal, list(problem.starting_points)
    strategy = _FixedCandidate(first) if settings.arch else _create_strategy(settings, problem)
    if _can_inherit(context):
        strategy = InheritingStrategy(strategy, journal.trials)
    if not (is_explored := journal.find(events.StageCompleted, stage="exploration")):
        context.observer.phase("searching")
    if resolver and resolver.starting_points:
        suggestions = [next(iter(resolver.starting_points.values())), first]
        choice = journal.decide(
            events.SpaceChoice, lambda: _choose_space(runner, journal, suggestions, limits)
        )
        # The loser of that comparison is a trial that the strategy does not see.
        limits = replace(limits, trainings=limits.trainings - 1)
        # If the pruned network loses, it is compared again after a longer training.
        starts = [each.design for each in (suggestions[:1] if choice.is_pretrained else suggestions[::-1])]
        if choice.is_pretrained:
            plans = Problem(
                resolver.space,
                problem.seed,
                resolver.estimate_budget_fraction,
                list(resolver.starting_points),
                problem.workers,
                problem.trainings,
            )
            strategy = PlanStrategy(_create_strategy(settings, plans), resolver.resolve_plan)
    loop = SearchLoop(strategy, runner, journal)
    if not is_explored:
        _explore(loop, limits, first)
        journal.append(events.StageCompleted(stage="exploration"))
    return loop, starts


def _create_strategy[Candidate: Hashable](
    settings: Settings, problem: Problem[Candidate]
) -> Strategy[Candidate]:
    preset = PAPER_OPTIONS.get(settings.strategy, {}) if settings.preset == "paper" else {}
    return create_strategy(settings.strategy, problem, preset | settings.strategy_options)


def _can_inherit(context: RunContext) -> bool:
    """A table's trials also choose the training's length, and a registered strategy names its own parents."""
    settings = context.config.settings
    is_default = settings.strategy in PAPER_OPTIONS and not (
        settings.preset or settings.proxy or settings.arch
    )
    return is_default and context.config.format > 1 and not context.planner.lengths.is_length_tuned


def _plan_search(
    planner: Planner, starts: list[Architecture], is_pretrained: bool
) -> tuple[events.TimeSchedule, events.RungSchedule]:
    journal, by_cost = (
        planner.journal,
        sorted(starts, key=lambda each: estimate_training_cost(planner.lower(each))),
    )
    schedule = journal.decide(events.TimeSchedule, lambda: planner.plan_time(by_cost[-1], is_pretrained))
    rungs = journal.decide(
        events.RungSchedule, lambda: planner.plan_rungs(by_cost[len(by_cost) // 2], schedule, is_pretrained)
    )
    if rungs.compares_rungs != planner.lengths.is_length_tuned:  # Format 1 did not record it.
        rungs = journal.append(rungs.model_copy(update={"compares_rungs": True}))
    return schedule, rungs


def _choose_space(
    runner: TrialRunner, journal: Journal, suggestions: list[Suggestion[Architecture]], limits: Limits
) -> events.SpaceChoice:
    """Train the first starting point of each space. Only the final training of a pruned one is distilled."""
    loop = SearchLoop(_FixedCandidate(suggestions[0]), runner, journal)
    loop.evaluate(suggestions, "starting points", limits)
    best = max(
        loop.rank_rung(0),
        key=lambda trial: (trial.reward or 0) + _PRUNING_HANDICAP * bool(trial.pretrained),
        default=None,
    )
    return events.SpaceChoice(is_pretrained=bool(best and best.pretrained))


def _get_limits(settings: Settings, round_number: int, schedule: events.TimeSchedule) -> Limits:
    trials = settings.trials if round_number == 0 else None
    patience = math.inf if trials or settings.preset else PATIENCE * (1 + round_number)
    return Limits(schedule.exploration_deadline or math.inf, trials or math.inf, patience)


def _initialize_search(
    context: RunContext, space: BlockSpace, fixed: Architecture | None
) -> tuple[list[Architecture], float]:
    """Return the starting points, and the highest training cost that the time allows."""
    journal, planner, checker = context.journal, context.planner, context.checker
    if fixed and not journal.find(events.Initialization):
        initialization.require_fit(checker, fixed, "Over budget:")
    planner.throughput = journal.decide(
        events.ThroughputModel,
        lambda: initialization.measure_training_throughput(planner, context.evaluator, space, fixed),
    )
    found = journal.decide(
        events.Initialization,
        lambda: (
            events.Initialization(starting_points=[fixed.text])
            if fixed
            else initialization.find_starting_points(planner, checker, space)
        ),
    )
    checker.add_timings(found.timings)
    starts = [Architecture.parse(text) for text in found.starting_points]

    def run_probe() -> events.AugmentationProbe:
        architecture, extra_names = starts[0], PRETRAINED_AUGMENTATIONS if context.backbones else {}
        if context.backbones and not fixed:
            # Fine-tuning needs the time more.
            max_cost = _PROBE_COST_FRACTION * (found.max_training_cost or math.inf)
            architecture = min(
                starts, key=lambda each: max(estimate_training_cost(planner.lower(each)), max_cost)
            )
        augmentations, is_at_chance = probe_augmentations(
            planner, context.evaluator, architecture, extra_names
        )
        needs_detail = is_at_chance and not fixed and space.model_spec.input.kind == "image"
        fine = initialization.find_fine_starting_points(checker, space, starts) if needs_detail else []
        return events.AugmentationProbe(augmentations=augmentations, starting_points=fine)

    probe = journal.decide(events.AugmentationProbe, run_probe)
    planner.augmentations = probe.augmentations
    starts = list(dict.fromkeys([*map(Architecture.parse, probe.starting_points), *starts]))
    return starts, found.max_training_cost or math.inf


def _explore(loop: SearchLoop, limits: Limits, fallback: Suggestion[Architecture]) -> None:
    loop.explore(limits)
    if not loop.rank_rung(0):
        loop.evaluate([fallback], "starting points", Limits())
    if not loop.rank_rung(0):
        raise make_all_failed_error(list(loop.journal.trials.values()))


def _select_promotions(
    ranked: list[Trial], count: int, starts: list[Architecture], rungs: events.RungSchedule
) -> list[Trial]:
    """Short trainings favor shallow networks, so half of `count` goes to starting points.

    These are known to gain from long trainings: first the most dependable of them, and then the best.
    The smallest network that nearly ties with the best is promoted too.
    """
    start_texts = {start.text for start in starts}
    reserved = [trial for trial in ranked if trial.architecture in start_texts]
    reserved.sort(key=lambda trial: trial.architecture != starts[0].text and not rungs.compares_rungs)
    small = (
        [select_smallest_tie(ranked, rungs.tie_margin, _NEAR_TIE_FACTOR)]
        if ranked and rungs.tie_margin
        else []
    )
    chosen = [*ranked[:1], *small, *reserved[: count // 2], *ranked]
    return list({trial.trial: trial for trial in chosen}.values())[:count]


def _choose_ensemble(
    planner: Planner, checker: ConstraintChecker, best_trial: Trial
) -> events.EnsembleChoice:
    """On a table, budget and time that one network leaves unused are best spent on copies of it."""
    blocks, samples = (
        Architecture.parse(best_trial.architecture).blocks,
        planner.compute_final_samples(best_trial),
    )
    for members in range(MAX_ENSEMBLE_MEMBERS, 1, -1) if blocks else ():
        ensemble = Architecture.of([make_block("ensemble", members=members), *blocks])
        if planner.estimate_final_seconds(ensemble, samples) < planner.get_training_seconds_left():
            costs, rejection = checker.check(ensemble)
            is_bounded = checker.budgets.keys() & {"params", "size_bytes"}
            max_params = max(_MIN_ENSEMBLE_PARAMS, _ENSEMBLE_PARAMS_PER_ROW * planner.train_row_count)
            if not rejection and (is_bounded or costs.params <= max_params):
                return events.EnsembleChoice(
                    ensemble=best_trial.model_copy(update={"architecture": ensemble.text, "measures": costs})
                )
    return events.EnsembleChoice()
