import pytest
import torch

from edgenas.training import muon
from edgenas.training.devices import fork_seeded_rng

SHAPES = [(8, 3, 3, 3), (24, 1, 3, 3), (40, 8, 1, 1), (5, 17), (16, 8, 1, 5), (12, 12)]


@pytest.mark.parametrize("memory_format", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize(("max_elements", "group_count"), [(10**6, 1), (2000, 2), (1, 6)])
def test_batched_updates_equal_single_updates(memory_format, max_elements, group_count, monkeypatch):
    def create_tensors(seed):
        with fork_seeded_rng(seed, torch.device("cpu")):
            tensors = [torch.randn(shape) for shape in SHAPES]
        return [each.contiguous(memory_format=memory_format) if each.dim() == 4 else each for each in tensors]

    monkeypatch.setattr(muon, "_MAX_BATCH_ELEMENTS", max_elements)
    expected, actual = ((create_tensors(0), create_tensors(1)) for _ in range(2))
    gradients, learning_rate = create_tensors(2), torch.tensor(0.1)
    for weight, velocity, gradient in zip(*expected, gradients, strict=True):
        muon.update_weight(weight, gradient, velocity, learning_rate, torch.float32)
    groups = muon.group_weights(gradients)
    for group in groups:
        batch = muon.MuonBatch(*([tensors[index] for index in group] for tensors in actual))
        batch.update([gradients[index] for index in group], learning_rate, torch.float32)
    assert len(groups) == group_count
    torch.testing.assert_close(actual, expected)
