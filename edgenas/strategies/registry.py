"""Strategies by name. Importing this does not import torch."""

import inspect
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from pydantic import create_model

from edgenas.config import StrictModel, validate_values
from edgenas.errors import InputError, make_unknown_name_error
from edgenas.strategies.annealing import SimulatedAnnealing
from edgenas.strategies.base import Problem, Strategy
from edgenas.strategies.bees import BeeColony, HiveNas
from edgenas.strategies.genetic import GeneticAlgorithm
from edgenas.strategies.hybrid import HybridSearch
from edgenas.strategies.random_search import RandomSearch
from edgenas.strategies.reinforce import LstmSearch, TransformerSearch

_BUILT_IN: dict[str, type[Strategy]] = {
    "hybrid": HybridSearch,
    "transformer": TransformerSearch,
    "lstm": LstmSearch,
    "abc": BeeColony,
    "hivenas": HiveNas,
    "annealing": SimulatedAnnealing,
    "genetic": GeneticAlgorithm,
    "random": RandomSearch,
}
_strategies = dict(_BUILT_IN)

# Section VI-C of the Transformer-guided swarm paper. Random search, and the genetic algorithm, for which
# it gives no settings, get the hybrid's 20 * 16 + 15 * 40 evaluations.
PAPER_OPTIONS: dict[str, dict[str, object]] = {
    "hybrid": {
        "screen": "none",
        "controller": "transformer",
        "controller_iterations": 20,
        "batch": 16,
        "colony_iterations": 15,
        "bees": 20,
        "limit": 5,
        "patience": 15,
    },
    "transformer": {"iterations": 20, "batch": 16},
    "lstm": {"iterations": 20, "batch": 16},
    "abc": {"iterations": 30, "bees": 20, "limit": 5, "patience": 5},
    "hivenas": {},
    "annealing": {"iterations": 800, "temperature": 100.0, "cooling": 0.99},
    "genetic": {"generations": 46, "population": 20},
    "random": {"evaluations": 920},
}


def list_strategy_names() -> list[str]:
    return list(_strategies)


def register_strategy[StrategyClass: type[Strategy]](name: str) -> Callable[[StrategyClass], StrategyClass]:
    """A class decorator. The arguments of the class's `__init__` after the problem are its options."""
    if name in _BUILT_IN:
        raise InputError(f"{name!r} is a built-in strategy; choose another name")

    def register(strategy: StrategyClass) -> StrategyClass:
        _strategies[name] = strategy
        return strategy

    return register


def create_strategy[Candidate: Hashable](
    name: str, problem: Problem[Candidate], options: Mapping[str, object] = {}
) -> Strategy[Candidate]:
    if name not in _strategies:
        raise make_unknown_name_error("strategy", name, _strategies)
    strategy = _strategies[name]
    return strategy(
        problem, **dict(validate_values(_create_options_model(strategy), options, f"Strategy {name}"))
    )


def _create_options_model(strategy: type[Strategy]) -> type[StrictModel]:
    _, _, *parameters = inspect.signature(strategy.__init__, eval_str=True).parameters.values()
    fields: dict[str, Any] = {
        p.name: (Any if p.annotation is p.empty else p.annotation, ... if p.default is p.empty else p.default)
        for p in parameters
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }
    return create_model("Options", __base__=StrictModel, **fields)
