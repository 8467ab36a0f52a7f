"""Autoregressive controllers and their REINFORCE update. The only strategy module that imports torch."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from random import Random

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from edgenas.strategies.base import Space

HIDDEN_SIZE = 64
LEARNING_RATE = 0.01
# Finite, so that a masked token's term in the entropy is 0 and not NaN.
MASKED_LOGIT = -1e9


class CausalTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(HIDDEN_SIZE, 4, 128, dropout=0.1, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.norm = nn.LayerNorm(HIDDEN_SIZE)

    def forward(self, embedded: Tensor) -> Tensor:
        length = embedded.shape[1]
        angles = torch.arange(length)[:, None] * 10_000 ** (-torch.arange(0, HIDDEN_SIZE, 2) / HIDDEN_SIZE)
        hidden = embedded + torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)
        mask = nn.Transformer.generate_square_subsequent_mask(length)
        for layer in self.layers:
            hidden = layer(hidden, mask, is_causal=True)
        return self.norm(hidden)


class Lstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.LSTM(HIDDEN_SIZE, HIDDEN_SIZE, num_layers=2, batch_first=True)
        self.norm = nn.LayerNorm(HIDDEN_SIZE)

    def forward(self, embedded: Tensor) -> Tensor:
        return self.norm(self.layers(embedded)[0])


BACKBONES = {"transformer": CausalTransformer, "lstm": Lstm}


@contextmanager
def _isolate_torch_state(seed: int) -> Iterator[None]:
    """Run on one thread with `seed`, then restore the caller's thread count and RNG state."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(thread_count)


class Controller[Candidate: Hashable]:
    """Its logits are the log of the space's token weights plus the network's, which start at zero."""

    def __init__(self, space: Space[Candidate], backbone: str, seed: int) -> None:
        self.space = space
        self.seed_rng = Random(seed)
        # In nats per token, over the last sampled batch.
        self.entropy = 0.0
        self.start_token = len(space.vocabulary)
        with _isolate_torch_state(self.seed_rng.getrandbits(32)):
            head = nn.Linear(HIDDEN_SIZE, len(space.vocabulary))
            nn.init.zeros_(head.weight)
            nn.init.zeros_(head.bias)
            self.network = nn.Sequential(
                nn.Embedding(self.start_token + 1, HIDDEN_SIZE), BACKBONES[backbone](), head
            )
        self.parameters: list[Tensor] = list(self.network.parameters())
        self.exp_avgs = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.exp_avg_sqs = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.step_counts = [torch.zeros(()) for _ in self.parameters]

    def sample(self, count: int, rng: Random) -> list[Candidate]:
        noise = np.random.default_rng(rng.getrandbits(64))
        sequences: list[tuple[int, ...]] = [()] * count
        unfinished, entropies = list(range(count)), list[float]()
        self.network.eval()
        with _isolate_torch_state(0), torch.no_grad():
            while True:
                priors = {
                    prefix: self._compute_log_prior(prefix) for prefix in (sequences[i] for i in unfinished)
                }
                prefixes = [prefix for prefix, prior in priors.items() if prior.max() > MASKED_LOGIT]
                if not prefixes:
                    self.entropy = float(np.mean(entropies))
                    return [self.space.decode(tokens) for tokens in sequences]
                network_logits = self.network(
                    torch.tensor([(self.start_token, *prefix) for prefix in prefixes])
                )
                logits = {
                    p: priors[p] + row for p, row in zip(prefixes, network_logits[:, -1].numpy(), strict=True)
                }
                unfinished = [i for i in unfinished if sequences[i] in logits]
                step_logits = torch.from_numpy(np.stack([logits[sequences[i]] for i in unfinished]))
                entropies += torch.special.entr(step_logits.softmax(1)).sum(1).tolist()
                for i, gumbel in zip(
                    unfinished, noise.gumbel(size=(len(unfinished), self.start_token)), strict=True
                ):
                    sequences[i] += (int((logits[sequences[i]] + gumbel).argmax()),)

    def update_policy(
        self, candidates: Sequence[Candidate], advantages: np.ndarray, beta: float, step_count: int = 1
    ) -> None:
        """Take Adam steps on -log P(candidate) * advantage - beta * entropy."""
        tokens, priors, loss_mask = self._collate_batch(candidates)
        advantage = torch.tensor(advantages, dtype=torch.float32)[:, None]
        self.network.train()
        with _isolate_torch_state(self.seed_rng.getrandbits(32)), torch.enable_grad():
            for _ in range(step_count):
                log_p = (self.network(tokens[:, :-1]) + priors).log_softmax(-1)
                token_log_p = log_p.gather(2, tokens[:, 1:, None])[..., 0]
                entropy = -(log_p.exp() * log_p).sum(-1)
                loss = ((-token_log_p * advantage - beta * entropy) * loss_mask).sum() / len(candidates)
                self._step_adam(list(torch.autograd.grad(loss, self.parameters)))

    def _compute_log_prior(self, prefix: tuple[int, ...]) -> np.ndarray:
        weights = np.asarray(self.space.token_weights(prefix), dtype=float)
        return np.log(weights, out=np.full(len(weights), MASKED_LOGIT), where=weights > 0)

    def _collate_batch(self, candidates: Sequence[Candidate]) -> tuple[Tensor, Tensor, Tensor]:
        """Return the padded tokens after a start token, each position's log prior, and the loss mask."""
        sequences = [self.space.encode(candidate) for candidate in candidates]
        length = max(map(len, sequences))
        tokens = np.zeros((len(candidates), length + 1), dtype=np.int64)
        tokens[:, 0] = self.start_token
        priors = np.zeros((len(candidates), length, self.start_token), dtype=np.float32)
        loss_mask = np.zeros((len(candidates), length), dtype=bool)
        for row, sequence in enumerate(sequences):
            tokens[row, 1 : len(sequence) + 1] = sequence
            for position, token in enumerate(sequence):
                priors[row, position] = self._compute_log_prior(sequence[:position])
                # A starting point may hold a token that sampling masks at this position.
                loss_mask[row, position] = priors[row, position, token] > MASKED_LOGIT
        return torch.from_numpy(tokens), torch.from_numpy(priors), torch.from_numpy(loss_mask)

    def _step_adam(self, gradients: list[Tensor]) -> None:
        # The functional form, because the optimizer class spends over a second importing torch's compiler.
        with torch.no_grad():
            adam(
                self.parameters, gradients, self.exp_avgs, self.exp_avg_sqs, [], self.step_counts,
                fused=True, amsgrad=False, beta1=0.9, beta2=0.999, lr=LEARNING_RATE, weight_decay=0.0,
                eps=1e-8, maximize=False,
            )  # fmt: skip
