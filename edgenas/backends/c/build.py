"""One model.c and model.h, compiled on demand for this machine and for the target."""

from functools import cached_property
from typing import TYPE_CHECKING

from edgenas.backends.c.predictor import CPredictor
from edgenas.backends.c.project import make_test_inputs
from edgenas.backends.c.toolchain import build_firmware
from edgenas.backends.c.writer import HEADER_FILE, SOURCE_FILE
from edgenas.specs import ModelSpec

if TYPE_CHECKING:
    from edgenas.backends.c.emulator import Emulator, Profile


class Build:
    def __init__(self, source: bytes, header: bytes, model_spec: ModelSpec, cpu: str) -> None:
        self._files, self._model_spec, self._cpu = {SOURCE_FILE: source, HEADER_FILE: header}, model_spec, cpu

    @cached_property
    def predictor(self) -> CPredictor:
        return CPredictor(self._files, self._model_spec)

    @cached_property
    def emulator(self) -> "Emulator":
        # Imported here, so that require_tools can first report a missing package.
        from edgenas.backends.c.emulator import Emulator

        return Emulator(build_firmware(self._files, self._cpu), self._cpu)

    @cached_property
    def profile(self) -> "Profile":
        return self.emulator.profile(make_test_inputs(self._model_spec.input)[0], self._model_spec.task)
