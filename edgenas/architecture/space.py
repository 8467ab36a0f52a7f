"""The search space of block sequences. Every architecture that it gives builds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache, lru_cache
from itertools import accumulate
from random import Random

import numpy as np

from edgenas.architecture.architecture import (
    Architecture,
    Block,
    get_block_parameters,
    make_block,
    read_block,
)
from edgenas.architecture.features import compute_features
from edgenas.architecture.frontend import get_feature_shape
from edgenas.architecture.frontend_blocks import FRONTEND_BLOCKS, list_frontends
from edgenas.architecture.mutations import FOUR_MUTATIONS, replace_block, replace_frontend
from edgenas.architecture.primitives import ACTIVATIONS, Graph, ShapeError
from edgenas.architecture.prior import compute_prior_weights
from edgenas.architecture.space_settings import SpaceSettings
from edgenas.errors import InputError, make_unknown_name_error
from edgenas.specs import ModelSpec, Shape

_ATTEMPTS = 50
_ACTIVATION_TOKEN_WEIGHT = 0.03


class BlockSpace:
    """Tokens are the blocks, then front ends, then `@activation` for the block before it, then `stop`."""

    def __init__(
        self,
        settings: SpaceSettings,
        model_spec: ModelSpec,
        input_sizes: Sequence[int] = (),
        searches_spectrum: bool = False,
    ) -> None:
        if settings.min_depth > settings.max_depth:
            raise InputError("The space's min_depth is above its max_depth")
        for activation in settings.activations:
            if activation not in ACTIVATIONS:
                raise make_unknown_name_error("activation", activation, ACTIVATIONS)
        self.settings = settings
        self.model_spec = model_spec
        self.stem = Architecture.parse(settings.stem or "linear").blocks
        self.families = [self._expand_operator(operator) for operator in settings.operators]
        self.blocks = list(dict.fromkeys(block for family in self.families for block in family))
        spectra = (
            list_frontends(model_spec.input) if searches_spectrum and not self._has_fixed_frontend() else []
        )
        # The blocks that one architecture starts with one of, the most dependable last.
        self.frontends = [make_block("input", size=size) for size in input_sizes] + [
            make_block("spectrum", **asdict(each)) if each else make_block("waveform")
            for each in spectra[::-1]
        ]
        self._block_tokens = self.blocks + self.frontends
        modifiers = [f"@{activation}" for activation in settings.activations[1:]]
        self.vocabulary: Sequence[str] = [*(block.text for block in self._block_tokens), *modifiers, "stop"]
        self.max_tokens = settings.max_depth * (2 if modifiers else 1) + 2
        self._ids = {token: index for index, token in enumerate(self.vocabulary)}
        self._stop = len(self.vocabulary) - 1
        self.get_output_shape = cache(self._get_output_shape)
        self.get_block_weights = cache(self._get_block_weights)
        self.with_default_activation = cache(self._with_default_activation)
        self._weights = cache(self._compute_state_weights)
        self._state = lru_cache(maxsize=50_000)(self._compute_state)
        self.features = lru_cache(maxsize=50_000)(self._features)
        if not self.get_block_weights(self.get_first_shape(self.frontends[-1:])).any():
            raise InputError(f"No block of the space can be applied to {model_spec.input.kind} data")

    def sample(self, rng: Random) -> Architecture:
        for _ in range(_ATTEMPTS):
            tokens: tuple[int, ...] = ()
            while (totals := self._weights(self._state(tokens))[1])[-1]:
                tokens += (rng.choices(range(len(totals)), cum_weights=totals)[0],)
            if self._is_valid(architecture := self.decode(tokens)):
                return architecture
        raise InputError("The space's blocks cannot be joined into a network for this data")

    def mutate(
        self, architecture: Architecture, rng: Random, partner: Architecture | None = None
    ) -> Architecture:
        for _ in range(_ATTEMPTS):
            frontend, body = self.split(architecture)
            if len(self.frontends) > 1 and rng.random() < 0.1:
                replace_frontend(self, frontend, body, rng)
            elif self.settings.mutation == "replace":
                replace_block(self, frontend, body, rng)
            else:
                rng.choices(list(FOUR_MUTATIONS), list(FOUR_MUTATIONS.values()))[0](self, frontend, body, rng)
            neighbor = Architecture.of([*frontend, *self.stem, *body])
            if neighbor != architecture and neighbor in self:
                return neighbor
        return architecture

    def crossover(self, first: Architecture, second: Architecture, rng: Random) -> Architecture:
        (frontend, head), (_, tail) = self.split(first), self.split(second)
        for _ in range(_ATTEMPTS):
            fraction = rng.random()
            body = head[: round(fraction * len(head))] + tail[round(fraction * len(tail)) :]
            if (child := Architecture.of([*frontend, *self.stem, *body])) in self:
                return child
        return first

    def token_weights(self, prefix: tuple[int, ...]) -> np.ndarray:
        return self._weights(self._state(prefix))[0]

    def encode(self, architecture: Architecture) -> tuple[int, ...]:
        frontend, body = self.split(architecture)
        tokens = [self._ids[block.text] for block in frontend]
        for block in body:
            tokens.append(self._ids[self.with_default_activation(block).text])
            if block != self.with_default_activation(block):
                tokens.append(self._ids[f"@{block.options['act']}"])
        return (*tokens, self._stop)

    def decode(self, tokens: Sequence[int]) -> Architecture:
        frontend: list[Block] = []
        body: list[Block] = []
        for token in tokens:
            if token < len(self._block_tokens):
                (body if token < len(self.blocks) else frontend).append(self._block_tokens[token])
            elif token != self._stop:
                body[-1] = body[-1].changed(act=self.vocabulary[token][1:])
        return Architecture.of([*frontend, *self.stem, *body])

    def __contains__(self, architecture: Architecture) -> bool:
        try:
            tokens = self.encode(architecture)
        except KeyError:
            return False
        legal = all(self.token_weights(tokens[:index])[token] for index, token in enumerate(tokens))
        return legal and self.decode(tokens) == architecture and self._is_valid(architecture)

    def split(self, architecture: Architecture) -> tuple[list[Block], list[Block]]:
        """The front end's block, if any, and the blocks that the search may change."""
        frontend_count = int(bool(self.frontends))
        return list(architecture.blocks[:frontend_count]), list(
            architecture.blocks[frontend_count + len(self.stem) :]
        )

    def get_first_shape(self, frontend: Sequence[Block]) -> Shape:
        """The shape that the first block after the stem receives."""
        start = Architecture.of([*frontend, *self.stem])
        graph = Graph()
        x = graph.input(get_feature_shape(start.resolve_input_spec(self.model_spec.input)))
        for block in self.stem:
            x = block.lower(graph, x)
        return x.shape

    def _has_fixed_frontend(self) -> bool:
        return bool(self.stem) and self.stem[0].name in FRONTEND_BLOCKS

    def _expand_operator(self, operator: str) -> list[Block]:
        name, options = read_block(operator)
        parameters = get_block_parameters(name)
        if "act" in parameters:
            options["act"] = self.settings.activations[0]
        if "c" not in parameters or "c" in options:
            return [make_block(name, **options)]
        widths = sorted({read_block(f"{name}(c={width})")[1]["c"] for width in self.settings.widths})
        return [make_block(name, c=width, **options) for width in widths]

    def _with_default_activation(self, block: Block) -> Block:
        return block.changed(act=self.settings.activations[0]) if "act" in block.options else block

    def _is_valid(self, architecture: Architecture) -> bool:
        try:
            architecture.lower(self.model_spec)
        except ShapeError:
            return False
        return True

    def _features(self, architecture: Architecture) -> np.ndarray:
        names = list(dict.fromkeys(block.name for block in self.blocks))
        return compute_features(architecture, architecture.lower(self.model_spec), names)

    def _get_output_shape(self, block: Block, shape: Shape) -> Shape | None:
        graph = Graph()
        try:
            return block.lower(graph, graph.input(shape)).shape
        except ShapeError:
            return None

    def _get_block_weights(self, shape: Shape, first: bool = True) -> np.ndarray:
        weights: dict[Block, float] = defaultdict(float)
        for family in self.families:
            outputs = {block: after for block in family if (after := self.get_output_shape(block, shape))}
            shaped = self.settings.sampling == "shaped"
            weights |= compute_prior_weights(outputs, shape, first) if shaped else dict.fromkeys(outputs, 1.0)
        return np.array([weights[block] for block in self.blocks])

    def _compute_state(self, prefix: tuple[int, ...]) -> tuple[Shape | None, int, bool] | None:
        """The shape (None until the front end is chosen), the depth, and whether @activation may follow."""
        if not prefix:
            return (None if self.frontends else self.get_first_shape([]), 0, False)
        state, token = self._state(prefix[:-1]), prefix[-1]
        if state is None or token == self._stop:
            return None
        shape, depth, _ = state
        if token >= len(self._block_tokens):
            return (shape, depth, False)
        block = self._block_tokens[token]
        if shape is None:
            return (self.get_first_shape([block]), 0, False)
        return (self.get_output_shape(block, shape), depth + 1, "act" in block.options)

    def _compute_state_weights(
        self, state: tuple[Shape | None, int, bool] | None
    ) -> tuple[np.ndarray, list[float]]:
        weights = np.zeros(len(self.vocabulary))
        if state is not None:
            shape, depth, modifiable = state
            if shape is None:
                weights[len(self.blocks) : len(self._block_tokens)] = 1
            else:
                blocks = self.get_block_weights(shape, depth == 0)
                if depth < self.settings.max_depth:
                    weights[: len(self.blocks)] = blocks
                if depth >= self.settings.min_depth or not weights.any():
                    weights[self._stop] = self._compute_stop_weight(
                        shape, blocks.sum() or 1.0, bool(weights.any())
                    )
                weights[len(self._block_tokens) : self._stop] = (
                    modifiable * _ACTIVATION_TOKEN_WEIGHT * weights.sum()
                )
        return weights, list(accumulate(weights.tolist()))

    def _compute_stop_weight(self, shape: Shape, block_total: float, can_grow: bool) -> float:
        if self.settings.sampling == "uniform":
            return 1.0
        if len(shape) > 1:
            # Ending here pools as the gap block does, and one network should have one name.
            return 0.0 if "gap" in self._ids and can_grow else 1e-3 * block_total
        return block_total * (0.3 if self.model_spec.input.kind == "table" else 3.0)
