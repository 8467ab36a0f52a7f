"""Finds a pretrained network by name or path. A download is announced, converted once and cached."""

import hashlib
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from edgenas.architecture.architecture import Architecture
from edgenas.errors import EdgenasError, InputError
from edgenas.files import write_atomically
from edgenas.records import PretrainedWeights

DEFAULT_MODELS = ("mobilenetv3_small_100.lamb_in1k", "mobilenetv3_large_100.ra_in1k")
# Part of each cached file's name. Raise it when the conversion changes.
_CONVERSION_VERSION = 1
_CONNECT_SECONDS = 3
_WEIGHTS_FILE = "model.safetensors"


class DownloadFailed(EdgenasError):
    pass


class Backbone(NamedTuple):
    description: PretrainedWeights
    architecture: Architecture
    # A safetensors file, with tensors named as in a checkpoint.
    checkpoint: bytes
    # The timm model's name, or the path of the file.
    source: str


def load_backbone(source: str, notify: Callable[[str], None]) -> Backbone:
    """`source` is a timm model's name, or the path of a file named MODEL.safetensors."""
    from huggingface_hub import cached_assets_path

    name, path = _parse_source(source)
    key = hashlib.sha256(name.encode() + (path.read_bytes() if path else b"")).hexdigest()[:16]
    cached = cached_assets_path("edgenas", "backbones", f"v{_CONVERSION_VERSION}") / f"{key}.safetensors"
    if not cached.exists():
        write_atomically(cached, _convert_model(source, notify))
    with safe_open(cached, "numpy") as file:
        metadata = file.metadata()
    description = PretrainedWeights(name=metadata["name"], license=metadata["license"])
    return Backbone(
        description, Architecture.parse(metadata["architecture"]), cached.read_bytes(), str(path or name)
    )


def load_timm_model(source: str, notify: Callable[[str], None]) -> Any:
    """Return the original model, for inference. Raise InputError if it cannot be converted."""
    name, path = _parse_source(source)
    # A default model is looked up before timm is imported, so that a run with no network goes on at once.
    size_bytes = _get_download_size(f"timm/{name}") if name in DEFAULT_MODELS and not path else None

    import timm
    from safetensors.torch import load_file

    from edgenas.pretrained.conversion import SUPPORTED_FAMILIES, convert_timm_model

    try:
        config = timm.models.get_pretrained_cfg(name)
    except RuntimeError:
        config = None
    if config is None or not (path or config.hf_hub_id):
        raise InputError(
            f"--pretrained: {name!r} is not the name of a timm model. edgenas converts {SUPPORTED_FAMILIES}"
        )
    repository = config.hf_hub_id or ""
    model, license_name = timm.create_model(name).eval(), config.license or "unknown"
    # Refuses an unsupported model before it is downloaded.
    convert_timm_model(deepcopy(model), name)
    try:
        state = load_file(path or _download_weights(repository, size_bytes, license_name, notify))
        own = model.state_dict()
        classifier = {key: own[key] for key in own if key.startswith(f"{config.classifier}.")}
        model.load_state_dict(state | classifier)
    except (RuntimeError, SafetensorError):
        raise InputError(f"--pretrained: {path or name} does not hold the weights of {name}") from None
    return model


def _parse_source(source: str) -> tuple[str, Path | None]:
    """Return the timm model's name, and the file of its weights if `source` is one."""
    if (path := Path(source).expanduser()).suffix.lower() != ".safetensors":
        return source.strip().lower().removeprefix("timm/"), None
    if not path.is_file():
        raise InputError(f"--pretrained: there is no file at {path}")
    return path.stem, path


def _convert_model(source: str, notify: Callable[[str], None]) -> bytes:
    model = load_timm_model(source, notify)

    from edgenas.pretrained.conversion import convert_timm_model

    (name, path), config = _parse_source(source), model.pretrained_cfg
    architecture, weights = convert_timm_model(model, name)
    metadata = {
        "name": path.name if path else config["hf_hub_id"],
        "license": (not path and config.get("license")) or "unknown",
        "architecture": architecture.text,
    }
    return save(weights, metadata)


def _get_download_size(repository: str) -> int:
    """Return 0 if the file is in the cache of huggingface_hub."""
    import huggingface_hub as hub

    if isinstance(hub.try_to_load_from_cache(repository, _WEIGHTS_FILE), str):
        return 0
    try:
        url = hub.hf_hub_url(repository, _WEIGHTS_FILE)
        return hub.get_hf_file_metadata(url, token=False, timeout=_CONNECT_SECONDS).size or 1
    except Exception as error:  # The errors of the hub and of its HTTP client share no base class.
        raise _make_download_error(repository, error) from None


def _download_weights(
    repository: str, size_bytes: int | None, license_name: str, notify: Callable[[str], None]
) -> str:
    from huggingface_hub import hf_hub_download

    if size_bytes := _get_download_size(repository) if size_bytes is None else size_bytes:
        notify(
            f"Downloading {repository} from huggingface.co: {size_bytes / 1e6:.1f} MB, licence {license_name}"
        )
    try:
        return hf_hub_download(
            repository,
            _WEIGHTS_FILE,
            token=False,
            local_files_only=not size_bytes,
            etag_timeout=_CONNECT_SECONDS,
        )
    except Exception as error:
        raise _make_download_error(repository, error) from None


def _make_download_error(repository: str, error: Exception) -> DownloadFailed:
    cause = str(error).strip().partition("\n")[0][:120] or type(error).__name__
    return DownloadFailed(f"Cannot download {repository} from huggingface.co ({cause})")
