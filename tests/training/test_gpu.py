"""What only a real CUDA GPU can show."""

import numpy as np
import pytest
import torch

from edgenas.architecture.architecture import Architecture
from edgenas.training.cuda_graph import WARM_UP_STEPS, CudaGraphRunner
from edgenas.training.device_check import find_device_fault
from edgenas.training.devices import fork_seeded_rng
from edgenas.training.network import DynamicNet
from edgenas.training.trainer import Trainer
from tests.samples import DESCRIPTIONS, EVERY_BLOCK, random_inputs
from tests.training.test_trainer import accuracy, make

pytestmark = pytest.mark.gpu
GPU = torch.device("cuda:0")


def test_the_gpu_passes_the_device_check():
    assert find_device_fault("cuda:0") is None


@pytest.mark.parametrize("kind", EVERY_BLOCK)
def test_every_block_has_the_gradients_of_the_cpu(kind):
    model_spec, gradients = DESCRIPTIONS[kind], []
    for device in ("cpu", GPU):
        with fork_seeded_rng(0, GPU):
            net = DynamicNet(Architecture.parse(EVERY_BLOCK[kind]).lower(model_spec), model_spec)
        features = net.frontend(torch.tensor(random_inputs(model_spec.input)))
        net.to(device, torch.float64).eval().body(
            features.to(device, torch.float64)
        ).square().sum().backward()
        gradients.append(torch.cat([parameter.grad.cpu().flatten() for parameter in net.parameters()]))
    torch.testing.assert_close(*gradients)


def test_a_step_is_captured_once_and_then_replayed():
    runner, total, calls = CudaGraphRunner(GPU), torch.zeros(1, device=GPU), []
    for _ in range(10):
        runner(lambda: calls.append(total.add_(1)))
    assert (total.item(), len(calls), runner.capture_error) == (10, WARM_UP_STEPS + 1, None)


def train_on_gpu():
    with fork_seeded_rng(0, GPU):
        trainer = make(device="cuda:0")
        trainer.run(4000)
    return trainer.capture_error, accuracy(trainer)


def get_reserved_bytes():
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved()


def test_training_continues_without_a_graph_when_capture_fails(monkeypatch):
    train_on_gpu()
    reserved_bytes, step = get_reserved_bytes(), Trainer._step

    def step_and_synchronize(self, augmentation):
        step(self, augmentation)
        torch.ones(50_000_000, device=GPU).sum().item()

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_step", step_and_synchronize)
        capture_error, score = train_on_gpu()
    assert "captur" in capture_error and score > 0.95
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    capture_error, score = train_on_gpu()
    assert capture_error is None and score > 0.95
    assert get_reserved_bytes() < reserved_bytes + 100_000_000


def test_memory_does_not_grow_from_one_training_to_the_next():
    reserved_bytes = [train_on_gpu() and get_reserved_bytes() for _ in range(6)]
    assert np.ptp(reserved_bytes[1:]) < 10_000_000
