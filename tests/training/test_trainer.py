import weakref
from itertools import count

import numpy as np
import pytest
import torch

from edgenas.architecture.architecture import Architecture
from edgenas.data.dataset import Rows
from edgenas.training import shards, trainer
from edgenas.training.augment import augment
from edgenas.training.device_dataset import DeviceDataset
from edgenas.training.devices import fork_seeded_rng
from edgenas.training.network import DynamicNet
from edgenas.training.recipe import PERTURBATIONS, Augmentation, Recipe, make_default_recipe
from edgenas.training.trainer import Diverged, Trainer, predict_rows
from edgenas.training.zero_cost import ZERO_COST
from tests.samples import DESCRIPTIONS, random_inputs

COLOUR, ROWS = DESCRIPTIONS["colour"], np.arange(256)
DEFAULT = make_default_recipe(COLOUR, 256, 1e5, ("flip", "shift", "cutout"), 1)


def tinted(device="cpu"):
    """The class is the channel that is a little brighter."""
    targets = ROWS % 3
    inputs = random_inputs(COLOUR.input, 256) // 2 + (20 * np.eye(3)[targets][:, None, None]).astype(np.uint8)
    return DeviceDataset(Rows(inputs, targets), COLOUR, device)


def make(recipe=DEFAULT, cores=1, device="cpu", text="conv(8,pool=max) conv(8) gap dropout(0.2)"):
    net = DynamicNet(Architecture.parse(text).lower(COLOUR), COLOUR)
    return Trainer(net, tinted(device), ROWS, recipe, 0, cores)


def accuracy(trained):
    predictions = predict_rows(trained.net, trained.data, ROWS)
    return (predictions.predicted == predictions.targets).mean()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "recipe", [DEFAULT, Recipe(rate=0.01), Recipe(optimizer="sgd", rate=0.1, schedule="cosine")]
)
def test_each_optimiser_learns(recipe, device):
    with fork_seeded_rng(0, torch.device(device)):
        trained = make(recipe, device=device)
        trained.run(4000)
    assert accuracy(trained) > 0.95


def test_strided_and_wide_depthwise_convolutions_stay_in_float32(monkeypatch):
    types, convolve = [], torch.nn.functional.conv2d

    def recording(*given):
        types.append((output := convolve(*given)).dtype)
        return output

    monkeypatch.setattr(torch.nn.functional, "conv2d", recording)
    net = make(text="conv(8) sep(8,s=2) sep(8,k=5) sep(8) gap").net
    with torch.autocast("cpu", torch.bfloat16):
        net.body(torch.randn(2, 3, 8, 8))
    assert [index for index, kind in enumerate(types) if kind == torch.float32] == [1, 3]


def test_a_trainer_is_freed_without_the_garbage_collector():
    trainer = make()
    trainer.run(200)
    held = weakref.ref(trainer)
    del trainer
    assert held() is None


@pytest.mark.parametrize("cores", [1, 2])
def test_a_training_restored_from_a_snapshot_ends_with_the_same_weights(cores, monkeypatch):
    monkeypatch.setattr(shards, "_MIN_COST", 1)
    snapshots = []
    with fork_seeded_rng(0, torch.device("cpu")):
        whole = make(cores=cores)
        whole.run(1500, after_step=lambda: snapshots.append(whole.state_dict()))
        resumed = make(cores=cores)
        resumed.load_state_dict(snapshots[17])
        resumed.run(1500)
    assert resumed.shards == cores and accuracy(resumed) > 0.9
    np.testing.assert_equal(resumed.net.weights(), whole.net.weights())


def test_the_schedule_ends_with_the_seconds_when_they_run_out_first(monkeypatch):
    monkeypatch.setattr(trainer, "get_active_seconds", count().__next__)
    time_limited, rates = make(), []
    time_limited.run(
        1e9, seconds=40, after_step=lambda: rates.append(float(time_limited.optimizer.learning_rate))
    )
    assert len(rates) == 40 and rates[0] < max(rates) / 10 > rates[-1]


def test_a_diverged_training_is_noticed():
    diverging_recipe = make(Recipe(optimizer="sgd", rate=1e30), text="flatten fc(8,norm=0)")
    diverging_recipe.run(640)
    with pytest.raises(Diverged):
        accuracy(diverging_recipe)


def test_training_leaves_the_callers_random_state_alone():
    before = torch.get_rng_state()
    with fork_seeded_rng(0, torch.device("cpu")):
        make().run(64)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("change", sorted(set(Augmentation.model_fields) - {"shift_size", *PERTURBATIONS}))
def test_each_augmentation_changes_its_share_of_the_batch(change):
    with fork_seeded_rng(0, torch.device("cpu")):
        x = torch.randn(600, 3, 16, 16)
        changed = (augment(x, Augmentation(**{change: 0.3})) - x).abs().amax(dim=(1, 2, 3)) > 1e-3
    assert 0.23 < changed.float().mean() < 0.37


def test_a_flip_mirrors_images_and_never_reverses_time():
    image, series = torch.randn(4, 3, 5, 7), torch.randn(4, 3, 1, 7)
    assert torch.equal(augment(image, Augmentation(flip=1)), image.flip(3))
    assert torch.equal(augment(series, Augmentation(flip=1)), series)


@pytest.mark.parametrize("proxy", ZERO_COST)
def test_zero_cost_scores_tell_networks_apart(proxy):
    data, scores = tinted(), []
    for text in ("conv(2,s=2) gap", "conv(32) res(32) gap"):
        with fork_seeded_rng(0, data.device):
            net = DynamicNet(Architecture.parse(text).lower(COLOUR), COLOUR)
        scores.append(float(ZERO_COST[proxy](net, data.features(ROWS[:16]), data.targets[:16]).detach()))
    assert np.isfinite(scores).all() and scores[0] < scores[1]
