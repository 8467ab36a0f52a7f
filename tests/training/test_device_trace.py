"""Traces a training step on torch's meta device, which shows GPU faults without a GPU."""

from functools import cache
from importlib.resources import files

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.blocks import BLOCKS
from edgenas.architecture.quantization import QuantizationConfig, compute_quantization_params
from edgenas.data.dataset import Rows
from edgenas.training import device_dataset, network, trainer
from edgenas.training.device_dataset import DeviceDataset
from edgenas.training.network import DynamicNet
from edgenas.training.recipe import Augmentation, Recipe
from tests.samples import DESCRIPTIONS, EVERY_BLOCK, random_inputs

EVERY_AUGMENTATION = Augmentation(**dict.fromkeys(Augmentation.model_fields, 0.5))
SYNCHRONIZING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
aten = torch.ops.aten


class StepTrace(TorchDispatchMode):
    """Records each call, and fails on what a CUDA graph cannot capture."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        keywords = keywords or {}
        inputs = [each for each in tree_leaves((arguments, keywords)) if isinstance(each, torch.Tensor)]
        is_lookup = function is aten.index.Tensor and all(each.dtype != torch.bool for each in inputs)
        assert is_lookup or not SYNCHRONIZING_TAGS & set(function.tags), f"{function} synchronizes"
        # These have no meta kernel, and return nothing.
        result = None if function.name().startswith("aten::_fused_") else function(*arguments, **keywords)
        tensors = [*inputs, *(each for each in tree_leaves(result) if isinstance(each, torch.Tensor))]
        assert all(each.is_meta for each in tensors), f"{function} uses a tensor on the host"
        self.calls.append((function, arguments, tensors))
        return result


def trace_step(kind, optimizer="muon", quantized=False):
    model_spec = DESCRIPTIONS[kind]
    targets = np.arange(24) % 3 if model_spec.task.labels else np.linspace(4e4, 6e4, 24, dtype=np.float32)
    data = DeviceDataset(Rows(random_inputs(model_spec.input), targets), model_spec, "meta")
    net = DynamicNet(Architecture.parse(EVERY_BLOCK[kind]).lower(model_spec), model_spec)
    if quantized:
        net.grids = compute_quantization_params(
            net.graph, {node.id: (-1, 1) for node in net.graph.nodes}, QuantizationConfig()
        )
        net.max_weight_level = 127
    recipe = Recipe(optimizer=optimizer, label_smoothing=0.1, augmentation=EVERY_AUGMENTATION)
    training = trainer.Trainer(net, data, np.arange(24), recipe, 0)
    net.training, net.tracks_running_stats = True, False
    with StepTrace() as trace:
        training._step(training._augmenter)
    return trace.calls


@pytest.fixture(autouse=True)
def meta_device(monkeypatch):
    monkeypatch.setattr(device_dataset, "get_available_bytes", lambda device: 10**12)
    # Front ends then run inside the step.
    monkeypatch.setattr(device_dataset, "_MAX_PRECOMPUTED_BYTES", 0)


def test_the_traced_networks_hold_every_block():
    traced = {block.name for text in EVERY_BLOCK.values() for block in Architecture.parse(text).blocks}
    assert set(BLOCKS) - traced == {"input", "waveform"}


@pytest.mark.parametrize("kind", EVERY_BLOCK)
@pytest.mark.parametrize(("optimizer", "quantized"), [("muon", False), ("sgd", False), ("adam", True)])
def test_a_step_stays_on_the_device(kind, optimizer, quantized):
    calls = trace_step(kind, optimizer, quantized)
    assert any(function.name().startswith("aten::_fused_") for function, _, _ in calls)
    pools = [arguments for function, arguments, _ in calls if function is aten.avg_pool2d_backward.default]
    assert not any(any(arguments[4]) for arguments in pools), "avg_pool2d pads"


@pytest.mark.parametrize(
    ("activation", "message"),
    [
        (lambda x: x * x.max().item(), "synchronizes"),
        (lambda x: x + x[x > 0].sum(), "synchronizes"),
        (lambda x: x * torch.rand(()), "on the host"),
    ],
)
def test_the_trace_finds_planted_faults(activation, message, monkeypatch):
    monkeypatch.setitem(network._ACTIVATIONS, "relu", activation)
    with pytest.raises(AssertionError, match=message):
        trace_step("table")


@cache
def read_mps_operators():
    """The operators that torch's own table of kernels can run on MPS."""
    yaml = pytest.importorskip("yaml")
    text = files("torchgen").joinpath("packaged/ATen/native/native_functions.yaml").read_text()
    entries = {entry["func"].partition("(")[0]: entry for entry in yaml.load(text, yaml.CSafeLoader)}

    def has_kernel(entry):
        backends = " ".join(entry.get("dispatch", {}))
        if "MPS" in backends.replace(",", " ").split() or "Composite" in backends:
            return True
        return (
            has_kernel(entries[entry["structured_delegate"]])
            if "structured_delegate" in entry
            else not backends
        )

    return {f"aten::{name}" for name, entry in entries.items() if has_kernel(entry)}


@pytest.mark.parametrize("kind", EVERY_BLOCK)
def test_a_step_uses_only_what_mps_supports(kind, monkeypatch):
    for module in (network, trainer):
        monkeypatch.setattr(module, "get_memory_format", lambda device: torch.contiguous_format)
    calls = [*trace_step(kind), *trace_step(kind, "sgd", quantized=True)]
    assert not {function.name() for function, _, _ in calls} - read_mps_operators()
    assert not any(tensor.dtype == torch.float64 for _, _, tensors in calls for tensor in tensors)
