"""Where a training's first weights come from: a trial's checkpoint, or a pretrained network."""

from collections.abc import Sequence

from edgenas.architecture.architecture import Architecture, Block
from edgenas.architecture.pruned import interpolate_widths
from edgenas.data.dataset import Dataset
from edgenas.errors import InputError
from edgenas.pretrained.loading import DEFAULT_MODELS, Backbone, DownloadFailed, load_backbone
from edgenas.records import Trial
from edgenas.run.observer import Observer
from edgenas.specs import ImageSpec, InputSpec, ModelSpec
from edgenas.storage.checkpoints import CheckpointStore
from edgenas.storage.events import PretrainedSources
from edgenas.storage.journal import Journal
from edgenas.storage.run_config import RunConfig
from edgenas.storage.settings import Settings
from edgenas.strategies.registry import PAPER_OPTIONS
from edgenas.training.inheritance import InitialCheckpoint, align_blocks

_MIN_IMAGE_SIDE = 48
# Pruning in more steps does better, but each step measures the channels' importance.
_SAMPLES_PER_PRUNING_STAGE, _MIN_PRUNING_STAGES, _MAX_PRUNING_STAGES = 1500, 2, 12
# A training that is longer than this has the samples to improve every layer.
_FROZEN_BLOCK_COUNT, _MAX_FROZEN_SAMPLES = 2, 200_000


def load_backbones(
    config: RunConfig, dataset: Dataset, journal: Journal, observer: Observer
) -> dict[str, Backbone]:
    """A resumed run gets the backbones that it started with. Only the default ones may be unavailable."""
    recorded, backbones = journal.find(PretrainedSources), {}
    # A run that was started in format 1 trains from scratch.
    requested = (
        _list_sources(config.settings, dataset.model_spec.input)
        if config.format > 1 or config.settings.arch
        else ()
    )
    try:
        for source in recorded.sources.values() if recorded else requested:
            backbone = load_backbone(source, observer.download)
            backbones[backbone.description.name] = backbone
    except (DownloadFailed, ModuleNotFoundError, OSError) as error:
        if recorded or config.settings.pretrained is not True:
            raise InputError(f"Cannot load the pretrained weights: {error}") from None
        observer.warn(f"{error}. {'Continuing without it' if backbones else 'Training from scratch'}")
    sources = {name: backbone.source for name, backbone in backbones.items()}
    journal.decide(PretrainedSources, lambda: PretrainedSources(sources=sources))
    return backbones


def _list_sources(settings: Settings, spec: InputSpec) -> Sequence[str]:
    is_image = isinstance(spec, ImageSpec) and spec.channels in (1, 3)
    # A registered strategy may depend on its candidates being architectures.
    is_default_search = settings.space == "auto" and settings.strategy in PAPER_OPTIONS
    can_use = is_image and is_default_search and not (settings.preset or settings.proxy or settings.final)
    if isinstance(settings.pretrained, bool):
        is_default = settings.pretrained and can_use and not settings.arch
        return DEFAULT_MODELS if is_default and max(spec.shape[:2]) >= _MIN_IMAGE_SIDE else ()
    if not can_use:
        raise InputError(
            "--pretrained requires grey or RGB images and a built-in strategy, and cannot be combined with "
            "--space, --preset, proxy or final"
        )
    return [settings.pretrained]


def load_trial_checkpoint(
    store: CheckpointStore, source: Trial | None, architecture: Architecture
) -> InitialCheckpoint | None:
    if source is None or not store.contains(source):
        return None
    return InitialCheckpoint(
        store.load(source), align_blocks(Architecture.parse(source.architecture), architecture)
    )


def make_pretrained_checkpoint(
    backbone: Backbone, architecture: Architecture, model_spec: ModelSpec, samples: float
) -> InitialCheckpoint:
    block_map = align_blocks(backbone.architecture, architecture)
    count = min(max(round(samples / _SAMPLES_PER_PRUNING_STAGE), _MIN_PRUNING_STAGES), _MAX_PRUNING_STAGES)
    stages = dict.fromkeys(
        interpolate_widths(backbone.architecture, architecture, block_map, index / count)
        for index in range(count + 1)
    )
    return InitialCheckpoint(
        (backbone.checkpoint,),
        block_map,
        tuple(stage.lower(model_spec) for stage in stages),
        _list_frozen_layers(backbone, architecture, model_spec) if samples <= _MAX_FROZEN_SAMPLES else (),
    )


def _list_frozen_layers(
    backbone: Backbone, architecture: Architecture, model_spec: ModelSpec
) -> tuple[str, ...]:
    """The first blocks and the depthwise filters are generic, and their gradients cost a third of a step."""

    def is_pruned_copy(block: Block, source: Block) -> bool:
        return all(
            value <= source.options[key] if key in ("c", "h", "s") else value == source.options[key]
            for key, value in block.options.items()
        )

    block_map = {
        index: source_index
        for index, source_index in align_blocks(backbone.architecture, architecture).items()
        if is_pruned_copy(architecture.blocks[index], backbone.architecture.blocks[source_index])
    }
    graph = architecture.lower(model_spec)
    return tuple(
        name
        for node_id, name in graph.get_layer_names().items()
        if (node := graph.nodes[node_id]).block in block_map
        and name != "output"
        and (node.groups > 1 or block_map[node.block] < _FROZEN_BLOCK_COUNT)
    )
