"""Conversion, pruning and the search from pretrained weights, which are made up here."""

from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

import edgenas
from edgenas.architecture.architecture import Architecture
from edgenas.architecture.pruned import PruningPlan, interpolate_widths, prune_architecture
from edgenas.architecture.quantization import QuantizationConfig, compute_quantization_params
from edgenas.data.dataset import Rows
from edgenas.pretrained import conversion
from edgenas.pretrained.loading import load_backbone
from edgenas.records import Rejection, RejectionReason
from edgenas.run.finalization import training as final_training
from edgenas.run.initial_weights import make_pretrained_checkpoint
from edgenas.storage.journal import read_events
from edgenas.training.device_dataset import DeviceDataset
from edgenas.training.devices import fork_seeded_rng
from edgenas.training.distillation import resize_output
from edgenas.training.inheritance import align_blocks, inherit_weights
from edgenas.training.int8 import equalize_channels, measure_ranges
from edgenas.training.network import DynamicNet
from edgenas.training.pruning import measure_importance, sort_channels
from edgenas.training.recipe import Recipe
from edgenas.training.trainer import Trainer
from edgenas.tuning.ranking import rank_trials
from tests.run.test_resume import StopsAt, read_outcome
from tests.samples import DESCRIPTIONS, EVERY_BLOCK, command, random_inputs

SMALL_MODEL = "mobilenetv3_small_050"


def make_timm_model(name):
    torch.manual_seed(0)
    model = timm.create_model(name)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
            module.weight.data.uniform_(0.5, 1.5)
            module.bias.data.normal_(0, 0.3)
    with torch.no_grad():
        model.train()(torch.randn(8, 3, 64, 64))
    return model.eval()


def make_images(side=24, channels=3):
    labels = np.arange(120) % 2
    pixels = np.random.default_rng(0).integers(0, 150, (120, side, side, channels))
    return (pixels + 100 * labels[:, None, None, None]).astype(np.uint8), labels


@pytest.fixture(scope="module")
def weights_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / f"{SMALL_MODEL}.safetensors"
    save_file(make_timm_model(SMALL_MODEL).state_dict(), path)
    return path


@pytest.mark.parametrize("name", ["mobilenetv2_035", SMALL_MODEL, "mobilenetv4_conv_small_035", "resnet18"])
def test_a_converted_model_computes_the_features_of_the_original(name):
    model, inputs = make_timm_model(name), torch.randn(2, 3, 64, 64)
    for module in model.modules():
        if hasattr(module, "conv_expand"):  # A gate that ignores its input is folded exactly.
            module.conv_expand.weight.data.zero_()
    expected = model.forward_features(inputs).mean((2, 3))
    architecture, weights = conversion.convert_timm_model(model, name)
    net, activations = DynamicNet(architecture.lower(conversion._SPEC), conversion._SPEC).eval(), []
    inherit_weights(net, weights)
    net.body(inputs, lambda node, x: activations.append(x))
    assert expected.std() > 0.01 and torch.allclose(activations[-2], expected, atol=2e-3)


@pytest.mark.parametrize("kind", EVERY_BLOCK)
def test_sorting_channels_changes_no_output(kind):
    spec = DESCRIPTIONS[kind]
    net, inputs = (
        DynamicNet(Architecture.parse(EVERY_BLOCK[kind]).lower(spec), spec).eval(),
        random_inputs(spec.input),
    )
    for parameter in net.parameters():
        parameter.data.add_(0.1 * torch.randn(parameter.shape, generator=torch.Generator().manual_seed(0)))
    data = DeviceDataset(Rows(inputs, np.arange(len(inputs)) % 3), spec, "cpu")
    before, weights = net(torch.tensor(inputs)), net.weights()
    sort_channels(net, measure_importance(net, data, np.arange(len(inputs))))
    assert any((weights[name] != after).any() for name, after in net.weights().items())
    assert torch.allclose(net(torch.tensor(inputs)), before, rtol=1e-4, atol=1e-4)


def test_equalizing_lets_int8_hold_a_channel_that_is_far_smaller_than_the_others():
    spec = DESCRIPTIONS["colour"]
    inputs, rows = random_inputs(spec.input), np.arange(24)
    data = DeviceDataset(Rows(inputs, rows % 3), spec, "cpu")
    with fork_seeded_rng(0, data.device):
        net = DynamicNet(Architecture.parse("conv(8) sep(8) flatten").lower(spec), spec)
    net.layers["block0_conv_norm"].weight.data = torch.logspace(-1.5, 1.3, 8)

    def compute_logits():
        net.grids = {}
        Trainer(net, data, rows, Recipe(), 0).update_batch_norm_stats()
        fp32 = net.body(data.features(rows))
        net.grids = compute_quantization_params(
            net.graph, measure_ranges(net, data, rows), QuantizationConfig()
        )
        net.max_weight_level = 127
        return fp32, (net.body(data.features(rows)) - fp32).norm() / fp32.norm()

    before, error_before = compute_logits()
    equalize_channels(net)
    after, error_after = compute_logits()
    assert (after - before).norm() < 0.05 * before.norm() and error_after < 0.05 and error_before > 0.2


def test_pruning_keeps_the_channels_that_matter():
    spec, (parent, child) = DESCRIPTIONS["colour"], map(Architecture.parse, ("conv(16) gap", "conv(8) gap"))
    net, pruned = (DynamicNet(each.lower(spec), spec).eval() for each in (parent, child))
    net.layers["output"].weight.data[:, ::2] = 0
    inputs = random_inputs(spec.input)
    data = DeviceDataset(Rows(inputs, np.arange(len(inputs)) % 3), spec, "cpu")
    sort_channels(net, measure_importance(net, data, np.arange(len(inputs))))
    inherit_weights(pruned, net.weights())
    assert torch.allclose(pruned(torch.tensor(inputs)), net(torch.tensor(inputs)), atol=1e-5)


@pytest.mark.parametrize("width", [12, 40, 56, 96])
def test_pruning_ends_at_the_requested_widths(width):
    source, target = (Architecture.parse(f"conv({each}) gap") for each in (64, width))
    stages = [interpolate_widths(source, target, {0: 0}, step / 8) for step in range(9)]
    widths = [stage.blocks[0].options["c"] for stage in stages]
    assert widths == sorted(widths, reverse=True) and widths[0] == max(64, width) and stages[-1] == target


def test_each_pruned_block_inherits_from_the_block_that_it_came_from():
    source = Architecture.parse(
        "conv(16,s=2) mb(24,s=2,h=64) mb(24,h=96) mb(48,h=96) mb(48,h=192) mb(48,h=160) mb(96,s=2,h=288) gap"
    )
    pruned = prune_architecture(source, PruningPlan("", 64, 1, 2, True, 0.5), 0.5)
    assert (
        pruned.text
        == "input(64) conv(16,s=2) mb(16,s=2,h=32) mb(16,h=48) mb(32,h=48) mb(32,h=96) conv(64,k=1) gap"
    )
    assert align_blocks(source, pruned) == {1: 0, 2: 1, 3: 2, 4: 3, 5: 4, 7: 7}


@pytest.mark.parametrize(("kernel", "is_frozen"), [(3, True), (7, False)])
def test_only_filters_that_were_inherited_whole_stay_frozen(weights_file, tmp_path, kernel, is_frozen):
    architecture = f"conv(16,s=2,act=hswish) mb(8,e=1,s=2) mb(16,k={kernel},s=2,h=32) gap"
    options = {"pretrained": weights_file, "device": "cpu"}
    short, long = (
        edgenas.train(make_images(), architecture, tmp_path / str(epochs), epochs=epochs, **options).network
        for epochs in (0.5, 1)
    )

    def is_equal(name):
        # Pruning reorders the channels.
        return torch.equal(*(net.layers[name].weight.flatten().sort()[0] for net in (short, long)))

    assert is_equal("block0_conv") and not is_equal("block2_project")
    frozen = make_pretrained_checkpoint(
        load_backbone(str(weights_file), print), Architecture.parse(architecture), short.model_spec, 1000
    ).frozen_layers
    assert ("block2_depthwise" in frozen) == is_frozen


def test_further_outputs_learn_the_teachers_features_and_are_then_removed():
    spec, rows = DESCRIPTIONS["colour"], np.arange(24)
    data = DeviceDataset(Rows(random_inputs(spec.input), rows % 3), spec, "cpu")
    data.teacher_features = torch.eye(2)[rows % 2]
    graph, errors = resize_output(Architecture.parse("conv(8) flatten").lower(spec), 5), []

    def record_error():
        predicted = trainer.net.body(data.features(rows))[:, 3:]
        errors.append((predicted - data.teacher_features).square().mean().item())

    with fork_seeded_rng(0, data.device):
        trainer = Trainer(DynamicNet(graph, spec), data, rows, Recipe(rate=0.003, schedule="linear"), 0)
        trainer.run(24 * 60, after_step=record_error)
    assert errors[-1] < 0.05 * errors[0]
    assert trainer.net.body(data.features(rows)).argmax(1).tolist() == (rows % 3).tolist()
    assert trainer.net.graph.nodes[-1].shape == (3,)


def test_a_search_compares_pruned_candidates_with_one_from_scratch(weights_file, tmp_path):
    options = {"trials": 4, "epochs": 2, "max_params": "30k", "workers": 1, "device": "cpu"}
    run = edgenas.search(make_images(), tmp_path / "run", pretrained=weights_file, **options)
    trials = rank_trials(read_events(run.folder / "trials.jsonl"))
    assert {trial.pretrained for trial in trials} == {None, weights_file.name} and run.trials == 4
    assert all(trial.measures.params <= 30_000 for trial in trials)
    assert str(weights_file.parent) not in (run.folder / "result.json").read_text()
    pruned = next(trial for trial in trials if trial.pretrained)
    exported = edgenas.open_run(edgenas.export(run.folder, pruned.trial, data=make_images()).parent)
    assert exported.pretrained.name == weights_file.name and edgenas.verify(exported.folder) <= 1e-4


def test_a_pruned_finalist_that_misses_the_latency_is_narrowed(weights_file, tmp_path, monkeypatch):
    checked = []

    def reject_first(checker, architecture, margin):
        checked.append(architecture.text)
        return None if checked[1:] else Rejection(reason=RejectionReason.OVER_LATENCY, value=2, limit=1)

    monkeypatch.setattr("edgenas.run.finalization.export._check_latency", reject_first)
    monkeypatch.setattr("edgenas.run.selection.trial_runner.TrialRunner._smooth_score", lambda *_: 50)
    options = {"trials": 2, "epochs": 0.3, "max_latency": "1s", "max_params": "30k", "workers": 1}
    run = edgenas.search(make_images(), tmp_path / "run", pretrained=weights_file, device="cpu", **options)
    best = rank_trials(read_events(run.folder / "trials.jsonl"))[0]
    assert checked == [best.architecture, str(run.architecture)]
    assert run.pretrained and run.trial == best.trial and run.params < best.measures.params


def test_a_search_among_plans_resumes_exactly(weights_file, tmp_path, monkeypatch):
    monkeypatch.setattr("edgenas.run.selection.search._PRUNING_HANDICAP", 1000)
    options = {
        "pretrained": weights_file,
        "trials": 7,
        "epochs": 0.3,
        "max_params": "30k",
        "workers": 1,
        "device": "cpu",
    }
    uninterrupted = edgenas.search(make_images(), tmp_path / "uninterrupted", **options)

    class StopsAfterFirstBatch(edgenas.Observer):
        def trial(self, trial):
            if trial.status == "trained" and trial.phase != "starting points":
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        edgenas.search(make_images(), tmp_path / "run", observer=StopsAfterFirstBatch(), **options)
    assert '"event":"batch"' in (tmp_path / "run" / "trials.jsonl").read_text()
    assert read_outcome(edgenas.resume(tmp_path / "run", data=make_images()).folder) == read_outcome(
        uninterrupted.folder
    )


def test_a_training_that_is_stopped_while_it_prunes_resumes_exactly(weights_file, tmp_path, monkeypatch):
    class StopsWhilePruning(StopsAt):
        def training(self, progress):
            self.phase(progress > 0.3)

    monkeypatch.setattr(final_training, "CHECKPOINT_SECONDS", 0)
    data, architecture = make_images(channels=1), "conv(8,s=2,act=hswish) mb(8,e=1,s=2) mb(16,s=2,h=16) gap"
    options = {"pretrained": weights_file, "epochs": 4, "device": "cpu"}
    uninterrupted = edgenas.train(data, architecture, tmp_path / "uninterrupted", **options)
    with pytest.raises(KeyboardInterrupt):
        edgenas.train(data, architecture, tmp_path / "run", observer=StopsWhilePruning(True), **options)
    assert (
        edgenas.resume(tmp_path / "run", data=data).model_path.read_bytes()
        == uninterrupted.model_path.read_bytes()
    )


def test_a_download_is_announced_once_and_cached(weights_file, monkeypatch):
    messages = []
    monkeypatch.setattr(
        huggingface_hub, "get_hf_file_metadata", lambda *_, **__: SimpleNamespace(size=6_420_754)
    )
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda *_, **__: messages.append("fetch") or weights_file
    )
    first, second = (
        load_backbone(name, messages.append) for name in (SMALL_MODEL, f"timm/{SMALL_MODEL.upper()}")
    )
    assert first == second and first.description.license == "apache-2.0"
    assert messages == [
        f"Downloading timm/{SMALL_MODEL}.lamb_in1k from huggingface.co: 6.4 MB, licence apache-2.0",
        "fetch",
    ]


def test_without_a_network_the_run_says_so_and_trains_from_scratch(tmp_path):
    x, y = make_images(48)
    np.savez(tmp_path / "data.npz", x=x, y=y)
    options = {"trials": 1, "epochs": 0.5, "max_params": "2k"}
    with pytest.warns(UserWarning, match="Cannot download.*Training from scratch"):
        assert edgenas.search(tmp_path / "data.npz", tmp_path / "default", **options).pretrained is None
    flags = ["--trials=1", "--epochs=0.5", "--max-params=2k", "--json", "--no-pretrained"]
    done = command("search", tmp_path / "data.npz", "--out", tmp_path / "off", *flags, check=True)
    assert "download" not in done.stderr.lower() and "--no-pretrained" in done.stdout


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("mobilenet_v9", {}, "not the name of a timm model"),
        ("test_vit", {}, "no block for"),
        ("mobilenetv3_rw", {}, "no block for"),
        ("missing.safetensors", {}, "no file at"),
        ("mobilenetv2_050", {}, "Cannot download"),
        (SMALL_MODEL, {"preset": "paper"}, "cannot be combined"),
    ],
)
def test_weights_that_cannot_be_used_are_refused(source, options, message, tmp_path):
    with pytest.raises(edgenas.InputError, match=message):
        edgenas.search(make_images(), tmp_path / "run", pretrained=source, trials=1, **options)
    assert not (tmp_path / "run").exists()
