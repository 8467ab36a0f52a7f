"""How a network is trained, and the defaults that follow from the data's shape and size."""

from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import Field

from edgenas.architecture.frontend_blocks import MIN_SPECTRUM_LENGTH
from edgenas.config import StrictModel
from edgenas.specs import InputSpec, ModelSpec, SensorSpec

GPU_PARALLELISM = 8
# Augmentation only slows a training that sees each sample fewer times than this.
AUGMENTED_EPOCHS = 4
# What the field does to a signal. A network has to be trained with these to tolerate them.
# Unlike the others, they are used however short the training is.
PERTURBATIONS = ("gain", "noise", "filter", "warp")
PERTURBATION_PROBABILITY = 0.8
DEFAULT_AUGMENTATIONS = {
    "image": ("flip", "shift", "cutout"),
    "sensor": ("shift", "cutout", "mixing", *PERTURBATIONS),
    "audio": ("shift", "cutout", *PERTURBATIONS),
    "table": (),
}
# These change the mean and variance of the features, so the norms' statistics are measured under them.
LEVEL_CHANGES = ("gain", "noise", "filter")
Fraction = Annotated[float, Field(ge=0, le=1)]


class Augmentation(StrictModel):
    """The probability of each change, for each sample."""

    flip: Fraction = 0
    shift: Fraction = 0
    # The largest shift, as a fraction of the side or the length.
    shift_size: Fraction = 0.125
    rotation: Fraction = 0
    zoom: Fraction = 0
    shear: Fraction = 0
    contrast: Fraction = 0
    saturation: Fraction = 0
    cutout: Fraction = 0
    # Series: scales each channel a little, and leaks a little of each channel into the others.
    mixing: Fraction = 0
    # Series: the amplitude, and added background noise.
    gain: Fraction = 0
    noise: Fraction = 0
    # Series: a change of pitch and tempo, and of the frequency response.
    warp: Fraction = 0
    filter: Fraction = 0

    def select(self, names: Collection[str]) -> "Augmentation":
        return Augmentation(**self.model_dump(include={*names, "shift_size"}))


class Recipe(StrictModel):
    # "muon" orthogonalizes the steps of layers that a norm follows, and gives the rest to AdamW.
    optimizer: Literal["muon", "adam", "sgd"] = "adam"
    rate: float = Field(1e-3, gt=0)
    muon_rate: float = Field(default=0.1, gt=0)
    schedule: Literal["linear", "cosine", "constant"] = "constant"
    # The rate at the end, as a fraction of `rate`.
    final_rate: Fraction = 0
    warm_up: float = Field(default=0, ge=0, lt=1)
    batch: int = Field(default=64, ge=2)
    weight_decay: float = Field(default=0, ge=0)
    label_smoothing: Fraction = 0
    augmentation: Augmentation = Augmentation()
    # The fraction of the training, at its end, that sees samples unchanged.
    plain_ending: Fraction = 0
    # Whether a regression that fits closely ends with an exact solution for its output layer.
    least_squares: bool = False
    # Epochs without a better validation loss after which training stops.
    patience: int | None = Field(default=None, ge=1)


class FixedRecipe(Recipe):
    """A recipe that the user gives in full, with its length."""

    epochs: float = Field(gt=0)
    # The fraction of the training rows that is used.
    data_share: float = Field(1, gt=0, le=1)


def list_augmentations(input_spec: InputSpec) -> tuple[str, ...]:
    """Return the names of the augmentations that are used unless they destroy the label."""
    names = DEFAULT_AUGMENTATIONS[input_spec.kind]
    if isinstance(input_spec, SensorSpec) and input_spec.length < MIN_SPECTRUM_LENGTH:
        # Gain and noise cost about a point on phone accelerometers, where mixing already varies the gain.
        return tuple(name for name in names if name not in PERTURBATIONS)
    return names


def list_perturbations(input_spec: InputSpec) -> list[str]:
    return [name for name in list_augmentations(input_spec) if name in PERTURBATIONS]


def choose_batch_size(model_spec: ModelSpec, rows: int, samples: float, parallelism: int) -> int:
    """Short trainings need many steps and long ones fast steps. `lanes` is the cores, or GPU_LANES."""
    if model_spec.input.kind == "table":
        return 32 if rows < 300 else 64 if rows < 2000 else 256 if rows < 200_000 else 1024
    largest = min(max(128, 64 * parallelism), max(16, rows // 8))
    return max(size for size in (16, 32, 64, 128, 256, 512) if size <= min(largest, max(64, samples / 1000)))


def make_default_recipe(
    model_spec: ModelSpec, rows: int, samples: float, allowed: Collection[str], parallelism: int
) -> Recipe:
    """Only the augmentations named in `allowed` are used."""
    kind, epochs = model_spec.input.kind, samples / rows
    batch = choose_batch_size(model_spec, rows, samples, parallelism)
    steps = samples / batch
    augmentation = Augmentation()
    if kind == "image" and epochs >= AUGMENTED_EPOCHS:
        shift_size = 0.07 if epochs < 60 else 0.1
        augmentation = Augmentation(
            flip=0.5, shift=epochs >= 8, shift_size=shift_size, cutout=0.5 * (epochs >= 60)
        )
    elif kind in ("sensor", "audio") and epochs >= AUGMENTED_EPOCHS:
        augmentation = Augmentation(shift=1, cutout=0.5 * (epochs >= 15), mixing=kind == "sensor")
    augmentation = augmentation.model_copy(
        update={name: 0 for name in DEFAULT_AUGMENTATIONS[kind] if name not in allowed}
        | {name: PERTURBATION_PROBABILITY for name in list_perturbations(model_spec.input) if name in allowed}
    )
    # Muon memorises a small table within a few epochs, where weight decay holds AdamW back.
    return Recipe(
        optimizer="adam" if kind == "table" and rows < 5000 else "muon",
        rate=(0.015 if kind == "table" else 0.03) * min(1, (1000 / steps) ** 0.35),
        muon_rate=0.13 * min(1, (200 / steps) ** 0.33),
        schedule="linear",
        warm_up=0.05,
        least_squares=True,
        batch=batch,
        weight_decay=min(0.6, 0.01 + (1500 / rows) ** 1.5) if kind == "table" else 0.02,
        label_smoothing=0.0 if kind == "table" else 0.1,
        augmentation=augmentation,
        plain_ending=0.05 if kind == "image" else 0,
    )


# The probability of each, where it keeps the label. Together they gave 3 points on photographs.
PRETRAINED_AUGMENTATIONS = {"zoom": 0.7, "rotation": 0.3, "contrast": 0.5, "saturation": 0.5}


def adapt_to_pretrained(
    recipe: Recipe, rows: int, samples: float, allowed: Collection[str], parallelism: int
) -> Recipe:
    """Small batches, and low rates unless there are many rows to learn from.

    On 3,000 photographs, a muon_rate of 0.05 lost 5 points against 0.006 to 0.025.
    """
    factor = min(max((min(rows, samples) / 3000) ** 0.45, 1), 3.3)
    batch = min(recipe.batch, (16 if samples < 6000 else 32 if factor < 2 else 64) * parallelism)
    extra = {
        name: probability
        for name, probability in PRETRAINED_AUGMENTATIONS.items()
        if name in allowed and samples >= 2 * AUGMENTED_EPOCHS * rows
    }
    update = {"batch": batch, "augmentation": recipe.augmentation.model_copy(update=extra)}
    return recipe.model_copy(update=update | {"rate": 0.004 * factor, "muon_rate": 0.012 * factor})
