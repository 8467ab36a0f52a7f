"""Back ends by name. Each is imported when a target selects it."""

from pkgutil import resolve_name

from edgenas.architecture.space_settings import SpaceSettings
from edgenas.backends.base import Backend
from edgenas.hardware.target import Target

BACKENDS = {"onnx": "edgenas.backends.onnx.backend:OnnxBackend", "c": "edgenas.backends.c.backend:CBackend"}
# For a back end that lacks some blocks: the function that takes them out of a search space.
_SPACE_FILTERS = {"c": "edgenas.backends.c.support:restrict_space"}


def create_backend(target: Target, remote: str | None = None, is_int8: bool = False) -> Backend:
    return resolve_name(BACKENDS[target.backend])(target, remote, is_int8)


def remove_unsupported_blocks(space: SpaceSettings, target: Target) -> SpaceSettings:
    return resolve_name(_SPACE_FILTERS[target.backend])(space) if target.backend in _SPACE_FILTERS else space
